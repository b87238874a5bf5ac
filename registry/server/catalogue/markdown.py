"""Parsing Markdown, with bounds on its time and on what a small text can expand to."""

from time import thread_time

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

#: A table's missing cells are filled in, so 2 KB of text can make 200,000 tokens.
MAX_BLOCK_TOKENS = 50_000
#: Each use of a reference repeats its address and title.
MAX_LINK_CHARACTERS = 2**20
#: Of processor time. 100 KB of opening brackets would take ten.
MAX_SECONDS = 1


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


def render_markdown(tokens: list[Token]) -> str:
    html: str = _MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {})
    return html
