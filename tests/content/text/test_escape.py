import unicodedata

import pytest

from registry.content.text.escape import escape_hidden, escape_lines, escape_runs, has_hidden


def test_every_control_format_and_separator_character_is_escaped():
    points = map(chr, [*range(0x20000), *range(0xE0000, 0xE0200)])
    kinds = {"Cc", "Cf", "Cs", "Co", "Zl", "Zp", "Zs"}
    hidden = [c for c in points if unicodedata.category(c) in kinds and c != " "]
    assert set(escape_hidden("a".join(hidden))).isdisjoint(hidden)


@pytest.mark.parametrize(
    "text", ["Привет", "日本語\u3000です", "می\u200cشود", "⚠\ufe0f 👩\u200d💻", "e\u0301"]
)
def test_ordinary_writing_stays(text):
    assert escape_hidden(text) == text


@pytest.mark.parametrize("text", ["a\u200db", "⚠\ufe0f\ufe0f", "x\ufe0f", "a\u3164", "rm\u3000x"])
def test_the_same_characters_are_hidden_out_of_context(text):
    assert has_hidden(text)


def test_only_the_form_for_lines_keeps_newlines_and_tabs():
    assert escape_hidden("a\n\t") == "a⟨U+000A⟩⟨U+0009⟩"
    assert escape_lines("a\n\t\r\x1b") == "a\n\t⟨U+000D⟩⟨U+001B⟩"


def test_runs_mark_what_was_hidden():
    runs = [("a", False), ("⟨U+202E⟩", True), ("b", False), ("⟨0xFF⟩", True)]
    assert list(escape_runs("a\u202eb\udcff")) == runs
