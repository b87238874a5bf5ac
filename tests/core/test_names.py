"""Reading the names, digests and references that people type."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry.core.names import (
    Reference,
    is_name,
    name_part_from,
    parse_digest,
    parse_name,
    parse_prefix,
    parse_reference,
    short,
    under_prefix,
)
from registry.errors import InputError

DIGEST = "sha256:" + "0123456789abcdef" * 4

parts = st.builds(str.__add__, st.sampled_from("az09"), st.text("az09._-", max_size=5))
names = st.lists(parts, min_size=1, max_size=4).map("/".join)


def refusal_code(parse, text):
    with pytest.raises(InputError) as refusal:
        parse(text)
    assert refusal.value.hint
    return refusal.value.code


@given(names, st.sampled_from([{}, {"approved": True}, {"digest": DIGEST}]))
def test_a_reference_reads_back_in_either_case(name, selector):
    reference = Reference(name, **selector)
    assert parse_reference(str(reference)) == reference
    assert parse_reference(str(reference).upper()) == reference


def test_references_are_written_as_they_are_typed():
    assert str(Reference("team/x")) == "team/x"
    assert str(Reference("team/x", approved=True)) == "team/x@approved"
    assert str(Reference("team/x", DIGEST)) == f"team/x@{DIGEST}"


@pytest.mark.parametrize(
    "text",
    [
        *["", "/", "/a", "a/", "a//b", "a/b/c/d/e"],
        *[".a", "-a", "_a", "a/..", "a/-b"],
        *["a b", " a", "a\n", "a\x00", "a\\b", "a:b", "a@b", "café"],
        pytest.param("\u212a", id="the Kelvin sign, whose lower case is k"),
        pytest.param("\u0663", id="a digit outside ASCII"),
    ],
)
def test_a_bad_name_is_refused(text):
    assert refusal_code(parse_name, text) == "bad_name"
    assert not is_name(text)


def test_a_name_has_at_most_255_characters():
    assert parse_name("a" * 255) == "a" * 255
    assert refusal_code(parse_name, "a" * 256) == "bad_name"


def test_a_stored_name_is_lower_case():
    assert is_name("team/x")
    assert not is_name("Team/x")


@pytest.mark.parametrize(
    "text",
    ["", DIGEST[7:], DIGEST[:-1], DIGEST + "0", DIGEST + "\n", DIGEST[:-1] + "g", short(DIGEST)],
)
def test_only_a_whole_digest_is_read(text):
    assert refusal_code(parse_digest, text) == "bad_digest"


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("a@", "bad_reference"),
        ("a@latest", "bad_reference"),
        ("a@approved@approved", "bad_reference"),
        (f"a@{DIGEST[7:]}", "bad_reference"),
        (f"a@{short(DIGEST)}", "bad_digest"),
        ("@approved", "bad_name"),
        (f"../a@{DIGEST}", "bad_name"),
        (DIGEST, "bad_name"),
    ],
)
def test_a_bad_reference_is_refused(text, code):
    assert refusal_code(parse_reference, text) == code


@pytest.mark.parametrize("parse", [parse_name, parse_digest, lambda t: parse_reference(f"a@{t}")])
def test_a_refusal_quotes_its_input_short_and_escaped(parse):
    with pytest.raises(InputError) as refusal:
        parse("\x1b[2J" + "a" * 10_000)
    assert refusal.value.message.isprintable()
    assert len(refusal.value.message) < 400


@pytest.mark.parametrize(
    ("text", "prefix"),
    [("", ""), ("*", ""), ("/", ""), ("Team", "team"), ("team/", "team"), ("team/a/*", "team/a")],
)
def test_prefixes_are_read(text, prefix):
    assert parse_prefix(text) == prefix


@pytest.mark.parametrize("text", ["team//", "*/a", "a/*/b", "**"])
def test_a_bad_prefix_is_refused(text):
    assert refusal_code(parse_prefix, text) == "bad_name"


def test_a_prefix_covers_whole_parts():
    names = ["team", "team/x", "team/x/y", "teammate", "team-b/x", "other/team"]
    assert [name for name in names if under_prefix(name, "team")] == names[:3]
    assert all(under_prefix(name, "") for name in names)


@pytest.mark.parametrize(
    ("label", "part"),
    [
        ("append_row.v2", "append_row.v2"),
        ("My Skill (copy)", "my-skill-copy"),
        ("Résumé", "resume"),
        (".hidden", "hidden"),
        ("a/b", "a-b"),
        ("日本語", ""),
    ],
)
def test_a_label_becomes_a_part_of_a_name(label, part):
    assert name_part_from(label) == part


@given(st.text(max_size=10))
def test_any_label_gives_one_valid_part_or_nothing(label):
    part = name_part_from(label)
    assert part == "" or (is_name(part) and "/" not in part)


def test_a_short_digest_has_twelve_hex_digits():
    assert short(DIGEST) == "sha256:0123456789ab"
