"""A program that follows an earlier release's manual keeps working.

A release's folder holds only what no earlier release showed, so nothing runs twice.
"""

import pytest

from registry.cli.parser import build_parser, command_names
from tests.release.shown import MANUALS, PROMPT, offered, recorded, shown_on
from tests.support.manual import code_blocks, rejected


@pytest.mark.parametrize(
    "page", sorted(MANUALS.glob("*/*.md")), ids=lambda page: f"{page.parent.name}-{page.stem}"
)
def test_the_examples_still_run(page, approver_terminal):
    """Blocks run in order. `sh exit=N` must exit so, and `text` is part of the last output."""
    terminal, printed = approver_terminal, ""
    for (language, *options), text in code_blocks(page):
        if language == "text":
            assert text.strip() in printed
        elif language == "python":
            (terminal.folder / "example.py").write_text(text)
            program = "pytest -q" if "def test_" in text else "python"
            printed = terminal.run(f"{program} example.py")
        else:
            printed = terminal.run(text, int(options[0].removeprefix("exit=")) if options else 0)


def test_every_command_line_still_parses():
    lines = [line.removeprefix(PROMPT) for line in recorded() if line.startswith(PROMPT)]
    assert lines
    assert list(rejected(lines, build_parser(command_names()))) == []


def test_every_command_flag_route_and_python_name_is_still_there():
    assert {line for line in recorded() if not line.startswith(PROMPT)} - offered().keys() == set()


def test_only_what_a_page_shows_is_recorded(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "Prose may say publish. `GET /v1/blobs/{hash}`, `Verdict` and its `reason`.\n\n"
        "```sh\nregistry digest . --json\n```\n"
    )
    assert set(shown_on(page, offered())) - {"registry"} == {
        *("GET /v1/blobs/{}", "registry digest", "registry digest --json"),
        *("registry.Verdict", "registry.Verdict.reason", "registry.Verdict.digest"),
        "$ registry digest . --json",
    }
