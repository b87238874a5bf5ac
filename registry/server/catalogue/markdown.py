"""Rendering a bundle's docs, with bounds on the time and on what a small text can expand to."""

import posixpath
import re
from collections import Counter
from itertools import pairwise
from time import thread_time
from typing import NamedTuple
from urllib.parse import quote, unquote

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markupsafe import Markup

from registry.content.bundles.file_types import MARKDOWN_SUFFIXES, suffix_of
from registry.content.text.encoding import decode
from registry.content.text.escape import escape_lines
from registry.content.text.front_matter import read_front_matter
from registry.core.bundle import Bundle, File

MAX_RENDERED_BYTES = 100_000
#: A table's missing cells are filled in, so 2 KB of text can make 200,000 tokens.
MAX_BLOCK_TOKENS = 50_000
#: Each use of a reference repeats its address and title.
MAX_LINK_CHARACTERS = 2**20
#: Seconds of processor time. Unlimited, 100 KB of opening brackets would take ten.
MAX_SECONDS = 1


class Docs(NamedTuple):
    """A bundle's docs for reading. A review shows their exact bytes instead."""

    html: Markup
    encoding_warning: str | None


class _TooCostlyError(Exception):
    pass


class _BoundedTokens(list[Token]):
    def append(self, token: Token) -> None:
        if len(self) >= MAX_BLOCK_TOKENS:
            raise _TooCostlyError
        super().append(token)


def _bound_tokens(state: StateCore) -> None:
    state.tokens = _BoundedTokens()


def _bound_time(state: StateInline, _silent: bool) -> bool:
    if thread_time() > state.env["deadline"]:
        raise _TooCostlyError
    return False


_MARKDOWN = MarkdownIt("js-default").disable("image")
_MARKDOWN.core.ruler.before("block", "bound_tokens", _bound_tokens)
_MARKDOWN.inline.ruler.before("text", "bound_time", _bound_time)


def parse_markdown(text: str) -> list[Token] | None:
    """Return the tokens, with no raw HTML and no images, or None if they cost too much."""
    try:
        tokens = _MARKDOWN.parse(text, {"deadline": thread_time() + MAX_SECONDS})
    except _TooCostlyError:
        return None
    children = (child for token in tokens for child in token.children or ())
    linked = sum(len(str(value)) for child in children for value in child.attrs.values())
    return tokens if linked <= MAX_LINK_CHARACTERS else None


def render_docs(bundle: Bundle, file: File) -> Docs | None:
    """Render docs with no raw HTML and no images, or return None if they are too long."""
    if len(file.data) > MAX_RENDERED_BYTES:
        return None
    decoded = decode(file.data)
    text = decoded.text.replace("\r\n", "\n")
    if suffix_of(file.path) not in MARKDOWN_SUFFIXES:
        return Docs(Markup("<pre>{}</pre>").format(escape_lines(text)), decoded.warning)
    tokens = parse_markdown(read_front_matter(text).body)
    if tokens is None:
        return None
    _add_anchors(tokens)
    for token in tokens:
        # The CSP forbids inline styles, and the page has the first two levels of heading.
        token.attrs.pop("style", None)
        if token.type in ("heading_open", "heading_close"):
            token.tag = f"h{min(int(token.tag[1]) + 2, 6)}"
        for child in token.children or ():
            if child.type == "link_open":
                _rewrite_link(child, bundle, file)
    # Escape last, because rendering turns an entity such as &#x202E; into a character.
    html = escape_lines(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))
    return Docs(Markup(html), decoded.warning)


def _add_anchors(tokens: list[Token]) -> None:
    """Give each heading the id that GitHub would, after a prefix that no other id here has."""
    seen: Counter[str] = Counter()
    for opening, inline in pairwise(tokens):
        if opening.type == "heading_open":
            title = "".join(child.content for child in inline.children or ())
            slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            opening.attrs["id"] = f"doc-{slug}-{seen[slug]}" if seen[slug] else f"doc-{slug}"
            seen[slug] += 1


def _rewrite_link(link: Token, bundle: Bundle, docs: File) -> None:
    """Keep a link only if it leads to the web, to a section, or to a file of the bundle."""
    target = str(link.attrs.pop("href"))
    relative, _, section = map(unquote, target.partition("#"))
    # Skills write their own folder as {baseDir}.
    folder = "" if relative.startswith("{baseDir}/") else posixpath.dirname(docs.path)
    path = posixpath.normpath(posixpath.join(folder, relative.removeprefix("{baseDir}/")))
    anchor = f"#doc-{quote(section.lower())}" if section else "#docs"
    if target.startswith(("https://", "http://")):
        link.attrs.update(href=target, rel="nofollow noopener", title=target)
    elif not relative:
        link.attrs["href"] = anchor
    elif bundle.get(path) and suffix_of(path) in MARKDOWN_SUFFIXES:
        link.attrs["href"] = f"?doc={quote(path)}{anchor}"
    elif bundle.get(path):
        link.attrs["href"] = f"/files/{bundle.digest}/{quote(path)}"
