"""Telling entries from libraries and tests, and reading what each does and takes."""

import pytest

from registry.content.bundles.entries import find_entries
from registry.content.bundles.metadata import read_metadata
from registry.core.bundle import Bundle, File
from registry.core.step import read_step

RUNS = "print('ran')\n"


def entries(files):
    bundle = Bundle([File(path, text.encode()) for path, text in files.items()])
    return find_entries(bundle, read_step(bundle), read_metadata(bundle).docs)


def names(files):
    return [entry.name for entry in entries(files)]


def test_libraries_tests_and_templates_are_no_entries():
    files = {
        "main.py": "import settings\nprint(settings.X)\n",
        "settings.py": "X = 1\n",
        "shapes.py": "class Square: ...\n",
        "go.sh": '. "$(dirname "$0")/common.sh"\n',
        "common.sh": "X=1\n",
        "tool.js": "import './format.js'\n",
        "format.js": "export const x = 1\n",
        **dict.fromkeys(["test_main.py", "tests/a.py", "templates/b.py", "pkg/__init__.py"], RUNS),
    }
    assert sorted(names(files)) == ["go.sh", "main.py", "tool.js"]


def test_an_imported_script_with_a_main_guard_is_an_entry():
    files = {"a.py": "import b\nb.f()\n", "b.py": "def f(): ...\nif __name__ == '__main__': f()\n"}
    assert sorted(names(files)) == ["a.py", "b.py"]


@pytest.mark.parametrize(
    ("docs", "source"),
    [
        ("`python -m scripts.x`", RUNS),
        ("", f"from scripts import y\n{RUNS}"),
        ("", f"from . import y\n{RUNS}"),
    ],
)
def test_a_script_is_offered_as_a_module_where_it_must_be_one(docs, source):
    assert names({"SKILL.md": docs, "scripts/x.py": source}) == ["scripts.x"]


def test_what_the_docs_call_comes_first_and_is_the_main_entry():
    files = {f"scripts/{letter}.py": RUNS for letter in "abz"}
    assert [entry.is_main for entry in entries(files)] == [False] * 3
    first, *others = entries(files | {"SKILL.md": "Run `uv run {baseDir}/scripts/z.py IN`."})
    assert (first.name, first.usage, first.is_main) == ("scripts/z.py", "IN", True)
    assert not any(entry.is_main for entry in others)


@pytest.mark.parametrize(
    ("line", "usage"),
    [
        ("$ python go.py <in> [--fast] | tee log", "<in> [--fast]"),
        ("cd x && ./go.py a \\\n  b  # why", "a b"),
        ("registry run tool -- --all > out.txt", "--all"),
        ("go.py --lines)", "--lines"),
        ("python go.py $(rm -rf ~)", ""),
        ("python go.py --help", ""),
        ("go.py - the script", ""),
    ],
)
def test_usage_comes_from_the_lines_that_call_it(line, usage):
    (entry,) = entries({"go.py": RUNS, "README.md": f"```sh\n{line}\n```\n"})
    assert entry.usage == usage


@pytest.mark.parametrize(
    ("source", "description", "usage"),
    [
        ('#!/usr/bin/python3\n"""Sort it.\n\nUsage: go FILE\n"""\nprint()', "Sort it.", "FILE"),
        ("#!/bin/sh\nset -eu\n# go - Sort it.\n# Usage: $0 <file>\n", "Sort it.", "<file>"),
        ("#!/bin/sh\n# Exit on error\nset -e\nsort\n", "", ""),
        ("#!/bin/sh\n# a\u202eb\n", "a⟨U+202E⟩b", ""),
    ],
)
def test_a_script_describes_itself(source, description, usage):
    (entry,) = entries({"go": source})
    assert (entry.description, entry.usage) == (description, usage)


def test_what_is_declared_wins():
    toml = '[entry.sort]\nscript = "a.py"\ndescription = "Sorts"\nusage = "FILE"\n'
    (entry,) = entries({"step.toml": toml, "a.py": '"""Other."""\n', "b.py": RUNS})
    assert entry.to_json("tool") == {
        "name": "sort",
        "description": "Sorts",
        "usage": "FILE",
        "arguments": [],
        "command": "registry run tool",
    }
