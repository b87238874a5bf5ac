"""Every link in the manual leads somewhere, and every command line in it parses."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from registry.cli.parser import build_parser, command_names
from tests.support.manual import PAGES, command_lines, rejected
from tests.support.programs import ROOT

MARKDOWN = MarkdownIt().enable("table")

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def parser():
    return build_parser(command_names())


def tokens_of(page):
    return MARKDOWN.parse(page.read_text(encoding="utf-8"))


def links_in(page):
    for block in tokens_of(page):
        for token in (block, *(block.children or ())):
            yield from filter(None, (token.attrGet("href"), token.attrGet("src")))
            if token.type in ("html_block", "html_inline"):
                yield from re.findall(r'(?:href|src)="([^"]*)"', token.content)


def anchors_in(page):
    """The ids that GitHub gives to headings."""
    tokens = tokens_of(page)
    titles = (tokens[n + 1].content for n, each in enumerate(tokens) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    for link in links_in(page):
        parts = urlsplit(link)
        if not parts.scheme:
            target = page.parent / unquote(parts.path) if parts.path else page
            if not target.exists() or (parts.fragment and parts.fragment not in anchors_in(target)):
                yield link


def bad_commands(page, parser):
    return rejected(command_lines(page), parser)


@every_page
def test_links_and_anchors_resolve(page):
    assert list(broken_links(page)) == []


@every_page
def test_command_lines_parse(page, parser):
    assert list(bad_commands(page, parser)) == []


def test_mistakes_are_found(tmp_path, parser):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `real` title\n\n"
        '[a](#a-real-title) [b](#other) ![c](gone.png) <img src="lost.png"> `[d](code.md)`\n\n'
        "```sh test=label\n"
        "registry run x -- --any  # fine\n"
        "A=1 registry check x \\\n  --fast\n"
        "id=$(registry tokens list)\n"
        "```\n"
    )
    assert list(broken_links(page)) == ["#other", "gone.png", "lost.png"]
    assert [line.split()[1] for line in bad_commands(page, parser)] == ["check", "tokens"]
