import base64
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.content.review.diff import DiffBudget, compare, find_hunks
from registry.core.bundle import Bundle, File

PIECES = [b"a\n", b"b\n", b"\n", b"a", b"\r", b"\r\n", b"\xff", b"\0", b"\xe2\x80\xa8", b"c\n" * 7]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join)


def change(old, new, path="a.sh"):
    return compare(Bundle([File(path, old)]), Bundle([File(path, new)])).changes[0]


def applied(old, hunks):
    source, result, done = io.BytesIO(old).readlines(), [], 0
    for hunk in json.loads(json.dumps([h.to_json() for h in hunks], ensure_ascii=False).encode()):
        assert hunk["old_start"] > done
        result += source[done : hunk["old_start"] - 1]
        done = hunk["old_start"] - 1
        for line in hunk["lines"]:
            text = base64.b64decode(line["base64"]) if "base64" in line else line["text"].encode()
            data = text + line["ending"].encode()
            if line["kind"] != "added":
                assert (source[done], line["old_number"]) == (data, done + 1)
                done += 1
            if line["kind"] != "removed":
                result.append(data)
                assert line["new_number"] == len(result)
    return b"".join(result + source[done:])


@settings(max_examples=200)
@given(TEXTS, TEXTS, TEXTS, TEXTS, st.sampled_from([0, 300, 10**6]))
def test_hunks_turn_the_old_bytes_into_the_new(one, two, three, shared, steps):
    old, new = one + shared + two + three, one + two + shared + three
    assert applied(old, find_hunks(old, new, DiffBudget(steps))) == new
    assert applied(one, find_hunks(one, two, DiffBudget(steps))) == two


def test_distant_edits_are_separate_hunks_with_three_lines_of_context():
    old = b"".join(b"%d\n" % n for n in range(1, 41))
    result = change(old, old.replace(b"\n10\n", b"\nten\n").replace(b"\n30\n", b"\n"))
    assert [hunk.header for hunk in result.hunks] == ["@@ -7,7 +7,7 @@", "@@ -27,7 +27,6 @@"]


def test_a_repetitive_file_is_replaced_whole_when_matching_costs_too_much():
    old, new = b"x\n" + b"a\n" * 900, b"a\nb\n" * 450
    hunks = find_hunks(old, new, DiffBudget(20_000))
    assert applied(old, hunks) == new
    assert hunks[0].count_of("removed") == 901


def test_one_edit_among_millions_of_lines():
    result = change(b"\n" * 2_000_000, b"\n" * 1_000_000 + b"x\n" + b"\n" * 1_000_000)
    assert (result.added, result.removed) == (1, 0)


def test_statuses_modes_and_unchanged_files():
    base = Bundle([File("gone", b"x"), File("mode", b"x"), File("same", b"x")])
    new = Bundle([File("empty", b""), File("mode", b"x", True), File("same", b"x")])
    result = compare(base, new)
    assert [(c.path, c.status, c.notes) for c in result.changes] == [
        ("empty", "added", ["mode 644", "empty file"]),
        ("gone", "removed", ["mode 644"]),
        ("mode", "changed", ["mode 644 → 755: now executable"]),
    ]
    assert json.loads(json.dumps(result.to_json()))["unchanged"] == ["same"]


def test_line_ends_and_hidden_characters_are_noted():
    assert change(b"a\n", b"a\r\n").notes == ["line ends LF → CRLF", "only line ends differ"]
    assert change(b"a\n", b"a\rb\n").hidden


JUNK = b"rm -r x\n" + bytes(range(256))


@pytest.mark.parametrize(
    "file",
    [
        File("a.sh", JUNK),
        File("a.ts", JUNK),
        File("SKILL.md", JUNK),
        File("a.png", b"#!/bin/sh\0\n" + JUNK),
        File("tool", JUNK, executable=True),
        File("sourced", b"\0" * 999 + b"\nrm -r x\n"),
    ],
    ids=lambda file: file.path,
)
def test_a_script_with_nul_bytes_is_still_shown(file):
    result = compare(None, Bundle([file])).changes[0]
    assert not result.binary
    assert applied(b"", result.hunks) == file.data


def test_a_binary_has_no_lines_until_it_becomes_text():
    image = b"\x89PNG\r\n\x1a\n\0\0"
    result = change(image, image + b"\1", "a.png")
    assert (result.binary, result.hunks, result.new.size) == (True, [], 11)
    assert applied(b"", change(image, b"rm x\n", "a.png").hunks) == b"rm x\n"


@pytest.mark.parametrize(
    ("file", "docs_only"),
    [
        (File("SKILL.md", b"x"), True),
        (File("LICENSE", b"x"), True),
        (File("a.md", b"x", True), False),
        (File("a.md", b"#!/bin/sh"), False),
        (File("requirements.txt", b"x"), False),
        (File("step.toml", b""), False),
    ],
)
def test_docs_only(file, docs_only):
    base, new = Bundle([File("a.py", b"")]), Bundle([File("a.py", b""), file])
    assert compare(base, new).docs_only == compare(new, base).docs_only == docs_only
    assert not compare(new, new).docs_only
