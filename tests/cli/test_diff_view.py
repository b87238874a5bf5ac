import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry.cli.diff_view import print_comparison
from registry.content.review.diff import compare
from registry.core.bundle import Bundle, File


class Terminal(io.StringIO):
    def isatty(self):
        return True


def render(old, new, stream=None):
    stream, bundle = stream or io.StringIO(), Bundle(new)
    print_comparison(compare(Bundle(old) if old else None, bundle), bundle, stream)
    stream.seek(0)
    return stream.read()


@pytest.mark.parametrize(
    ("data", "encoding", "hidden"),
    [
        ("Café au lait\n".encode("cp1252"), "Windows-1252", False),
        (b"Caf\xe9 " + "\u202e\n".encode(), "Windows-1252", True),
        ("Café au lait\n".encode("utf-16"), "UTF-16", True),
    ],
)
def test_another_encoding_is_named_and_excuses_no_hidden_character(data, encoding, hidden):
    shown = render(None, [File("README.md", data)])
    assert (encoding in shown, "⟨0xE9⟩" in shown, "hidden" in shown) == (True, True, hidden)


def test_a_change_shows_modes_line_ends_and_hints_on_changed_lines():
    old, new = File("a.sh", b"wget x\nb\n"), File("a.sh", b"wget x\nb\r\ncurl y", True)
    permissions, diff = render([old], [new]).split("\n\n", 1)
    assert permissions.startswith("Files:")
    assert diff.splitlines() == [
        "== changed: a.sh",
        "   mode 644 → 755: now executable",
        "   line ends LF → mixed",
        "@@ -1,2 +1,3 @@",
        "   1    1  │wget x",
        "   2      -│b",
        "        2 +│b⟨CRLF⟩",
        "        3 +│curl y",
        "          ! no newline at the end of the file",
        "          ! uses the network",
        "",
        "1 file differs (+2 -1), 0 unchanged.",
    ]


def test_binaries_and_docs_are_labelled():
    assert "is binary, 2 bytes, sha256:" in render([], [File("a.bin", b"\0\xff")])
    assert "as instructions" in render([], [File("SKILL.md", b"x")])


PIECES = ["\x1b[2J", "\x9b", "\r", "\n", "\x85", "\u2028", "\u202e", "\x08", "== added: b", "@@"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_content_cannot_drive_the_terminal_or_pass_for_a_header(text):
    lines = render([], [File("\u202ea.sh", text.encode())]).split("\n")
    assert all(line.isprintable() for line in lines)
    assert [line for line in lines if line.startswith("==")] == ["== added: ⟨U+202E⟩a.sh"]


def test_long_lines_wrap_behind_the_gutter(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "40")
    text = render([], [File("a.sh", b"x" * 28 + b"== added: b\n")], Terminal())
    assert "\n           ┆== added: b\n" in text
    assert "\x1b" not in text


def test_colour_is_for_terminals(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    files = [File("a.sh", b"x\nif true; then :; fi\nif '\x1b[8m'\n")]
    coloured = render([], files, Terminal())
    assert "\x1b[32mx" in coloured
    assert "\x1b[35mif" in coloured
    assert "\x1b[8m" not in coloured
    assert re.sub("\x1b\\[\\d+m", "", coloured) == render([], files)


def test_an_ascii_stream_loses_nothing():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    assert "+|\\xe9<U+200B>" in render([], [File("a", "é\u200b\n".encode())], stream)
