"""Reading a description and a usage from what a script's author wrote for people."""

import pytest

from registry.content.bundles.entries import find_entries
from registry.content.bundles.metadata import read_metadata
from registry.core.bundle import Bundle, File
from registry.core.step import read_step

HEADER = """#!/bin/sh
#  vim:ts=4:et
# shellcheck disable=SC2034
#
#  Author: A. Writer
#  Date: 2020-01-01
#
#  This program is free software: you can share it, and it comes
#  with no promises.
#
#  Write to me if you like it.

"""
DEFAULT = '[entry.default]\nscript = "bin/go.sh"\n'
LIBRARY = {"lib/x.sh": "# Shared.\n", "lib/README.md": "The library.", "step.toml": DEFAULT}
ARGPARSE = """import argparse
p = argparse.ArgumentParser(prog="go", description="Sorts " "lines.")
p.add_argument("-r", "--reverse", action="store_true", help="don't (ever) ascend")
p.add_argument("files", nargs="+")
p.add_argument("--key", required=True)
p.parse_args()
"""
SCRIPTS = [
    ("go.sh", HEADER + "# Sorts lines.\n\nsort\n", ""),
    ("go.sh", HEADER + 'x=1\nusage_description="\nSorts lines.\n\nMore"\nusage_args="<f>"', "<f>"),
    ("go.sh", HEADER + "usage() {\n cat <<EOF\nUsage: ${0##*/} F\n\nSorts lines.\nEOF\n}\n", "F"),
    ("go.sh", 'usage() {\n echo "Usage: $(basename $0) F"\n echo "Sorts lines."\n}\n', "F"),
    ("go.py", ARGPARSE, "<files>... --key <key> [--reverse]"),
    (
        "go.py",
        '@click.command()\n@click.argument("f")\ndef go(f):\n  """Sorts lines."""\ngo()',
        "<f>",
    ),
    ("go.py", 'import typer\napp = typer.Typer(help="Sorts lines.")\napp()', ""),
    ("go.py", '# coding: utf-8\n"""Usage:\n    go.py <f>\n\nSorts lines.\n"""\nprint()', "<f>"),
    ("go.js", "program.name('go').description('Sorts lines.').parse()", ""),
    ("go.js", "yargs.usage('Usage: $0 <f>\\n\\nSorts lines.').parse()", "<f>"),
    (
        "go.pl",
        "sort;\n=head1 NAME\n\ngo - Sorts lines.\n\n=head1 SYNOPSIS\n\nB<go> F\n\n=cut\n",
        "F",
    ),
]


def bundle_of(files):
    return Bundle(File(path, text.encode()) for path, text in files.items())


@pytest.mark.parametrize(("path", "source", "usage"), SCRIPTS, ids=range(len(SCRIPTS)))
def test_help_text_gives_the_description_and_the_usage(path, source, usage):
    bundle = bundle_of({path: source})
    (entry,) = find_entries(bundle, read_step(bundle), "")
    assert read_metadata(bundle).description == entry.description == "Sorts lines."
    assert entry.usage == usage


def test_neither_a_header_nor_a_library_describes_a_script():
    assert read_metadata(bundle_of({"bin/go.sh": HEADER + "sort\n", **LIBRARY})) == ("", None, "")


@pytest.mark.parametrize(
    "page", ["% GO(1)\n\n# NAME\n\n**go** - Sorts lines.\n", "go(1) -- Sorts lines.\n====\n\nMore."]
)
def test_a_man_page_describes_its_script(page):
    about = read_metadata(bundle_of({"bin/go.sh": "sort\n", "man/go.md": page, **LIBRARY}))
    assert (about.description, about.docs_path) == ("Sorts lines.", "man/go.md")


@pytest.mark.parametrize(("line", "expected"), [("sort", "The tree."), ("cat $d/../README.md", "")])
def test_a_readme_that_a_script_reads_from_another_folder_is_its_data(line, expected):
    files = {"bin/go.sh": f"#  S o r t e r\n{line}\n", "README.md": "The tree.", **LIBRARY}
    assert read_metadata(bundle_of(files)).description == expected
