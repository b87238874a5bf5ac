"""Matching a call's words to the declared arguments, and values to patterns."""

import argparse
import random
import re

import pytest

from registry.core.arguments import match_arguments, usage_of
from registry.core.patterns import Pattern
from registry.errors import InputError
from tests.support.steps import program_of


def declared(text):
    toml = f'[entry.default]\nscript = "s.sh"\narguments = {text}'
    return program_of({"s.sh": "", "step.toml": toml}).step.entries["default"].arguments


API = declared("""[
  { name = "path", pattern = "/zones(/[a-z0-9-]+)?" },
  { flag = "--env", choices = ["staging", "prod"] },
  { flag = "--dry-run", type = "switch" },
  { flag = "--count", type = "integer" },
  { flag = "--offset", pattern = '-?\\d+' },
  { flag = "-m", many = true },
  { name = "files", type = "path", many = true, required = false },
]""")


@pytest.mark.parametrize(
    ("words", "passed"),
    [
        ("/zones", "/zones"),
        ("--env=prod /zones/a-1 a --dry-run b", "/zones/a-1 --env prod --dry-run a b"),
        ("-m x=1 /zones -m y --count 12", "/zones --count 12 -m x=1 -m y"),
        ("/zones --offset -5", "/zones --offset -5"),
        ("/zones --offset=-5 ./-a ./@b ./~", "/zones --offset=-5 ./-a ./@b ./~"),
    ],
)
def test_the_step_gets_the_words_in_the_declared_order(words, passed):
    assert match_arguments(API, words.split()).words == tuple(passed.split())


@pytest.mark.parametrize(
    "words",
    [
        *("", "/other", "/zones/a/b", "/zones\n", "x/zones", "/zones --", "-- /zones", "/zones -"),
        *("/zones --en prod", "/zones --env test", "/zones --env", "/zones --env=", "/zones -mx"),
        *("/zones --env prod --env=prod", "/zones --dry-run --dry-run", "/zones --dry-run=no"),
        *("/zones -m --dry-run", "/zones -m -K", "/zones -m @file", "/zones -m=x", "/zones -m \0"),
        *("/zones --count -1", "/zones --count 1\n", "/zones --count 1_0", "/zones --count \u0663"),
        *("/zones --offset \u0663", "/zones @file", "/zones ~/a", "/zones ~root", "/zones a\nb"),
        *("/zones file:///etc/passwd", "/zones --output=x", "/zones "),
    ],
)
def test_anything_else_is_refused_with_the_usage(words):
    with pytest.raises(InputError) as refused:
        match_arguments(API, words.split(" ") if words else [])
    assert refused.value.code == "bad_arguments"
    assert refused.value.details["usage"] == usage_of(API)
    assert usage_of(API) in refused.value.hint


def test_none_anything_and_undeclared():
    words = ("--", "-x", "@f", "")
    assert match_arguments(declared('"any"'), words).words == words
    assert match_arguments(None, words).words == words
    with pytest.raises(InputError):
        match_arguments(declared("[]"), [""])


@pytest.mark.parametrize(
    ("pattern", "value", "matches"),
    [
        *((".*", "-x", False), ("[a-z-]+", "-x", False), ("-?[a-z]+", "-x", True)),
        *((r"\S+", "@f", False), ("@?.*", "@f", True), (r"[+-]?\d", "-1", True)),
        *(("[^/]+", "a\nb", False), (r"[\w\s]+", "a\rb", False), (".+", "a\u2028", False)),
        *((r"(.|\n)+", "a\nb", True), (r"[^\n]+", "a\n", False), ("^a$|^b$", "b", True)),
        ("(a+)+b", "a" * 2000, False),
    ],
    ids=lambda each: str(each)[:12],
)
def test_a_pattern_lets_an_option_or_a_line_end_through_only_if_spelt(pattern, value, matches):
    assert Pattern(pattern).matches(value) is matches


def test_a_value_too_long_to_check_is_refused():
    with pytest.raises(InputError, match="too long"):
        match_arguments(declared('[{ name = "a", pattern = "(a?){500}a*" }]'), ["a" * 10**5])


def test_a_pattern_that_is_read_means_what_it_does_to_re():
    rng, read = random.Random(25), 0
    pieces = [*"aab1.()()|*+?[]^$-}", "(?:", "{2}", "{1,2}", "{0,}", "{0}", r"\d", r"\W", "[^a]"]
    pieces += ["[a-b]", "[b-a]", r"[\d-a]", r"[\x31-a]", r"\.", "[a-]"]
    for _ in range(4000):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 6)))
        try:
            pattern = Pattern(text)
        except ValueError:
            continue
        read += 1
        for _ in range(8):
            value = "".join(rng.choices("aab1.", k=rng.randint(0, 4)))
            assert pattern.matches(value) == bool(re.fullmatch(text, value, re.ASCII)), (
                text,
                value,
            )
    assert read > 500


def test_a_parser_finds_the_paths_that_were_checked():
    arguments = declared("""[
      { flag = "--out", type = "path" }, { flag = "--note" }, { flag = "-v", type = "switch" },
      { name = "title" }, { name = "files", type = "path", many = true }, { name = "last" },
    ]""")
    parser = argparse.ArgumentParser(fromfile_prefix_chars="@")
    for name, options in {"--out": {}, "--note": {}, "-v": {"action": "store_true"}}.items():
        parser.add_argument(name, **options)
    for name, count in {"title": None, "files": "+", "last": None}.items():
        parser.add_argument(name, nargs=count)
    pieces = [*"abcdefgh", "", "--out", "--out=o", "--ou=/x", "--note", "--note=--out=/x", "-v"]
    pieces += ["--note=", "--", "-", "@f", "-vv", "x=--out"]
    rng, taken = random.Random(25), 0
    for _ in range(5000):
        try:
            words, paths = match_arguments(arguments, rng.choices(pieces, k=rng.randint(3, 6)))
        except InputError:
            continue
        taken += 1
        parsed = parser.parse_args(words)
        assert [path for _, path in paths] == [*filter(None, [parsed.out]), *parsed.files]
        assert match_arguments(arguments, words) == (words, paths)
    assert taken > 200
