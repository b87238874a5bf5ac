"""Parsing Markdown, with a bound on what a small text can expand to."""

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

#: A table's missing cells are filled in, so 2 KB of text can make 200,000 tokens.
MAX_BLOCK_TOKENS = 50_000
#: Each use of a reference repeats its address and title.
MAX_LINK_CHARACTERS = 2**20


class _TooManyTokensError(Exception):
    pass


class _BoundedTokens(list[Token]):
    def append(self, token: Token) -> None:
        if len(self) >= MAX_BLOCK_TOKENS:
            raise _TooManyTokensError
        super().append(token)


def _bound_tokens(state: StateCore) -> None:
    state.tokens = _BoundedTokens()


_MARKDOWN = MarkdownIt("js-default").disable("image")
_MARKDOWN.core.ruler.before("block", "bound_tokens", _bound_tokens)


def parse_markdown(text: str) -> list[Token] | None:
    """Return the tokens, with no raw HTML and no images, or None if they would be too large."""
    try:
        tokens = _MARKDOWN.parse(text)
    except _TooManyTokensError:
        return None
    children = (child for token in tokens for child in token.children or ())
    linked = sum(len(str(value)) for child in children for value in child.attrs.values())
    return tokens if linked <= MAX_LINK_CHARACTERS else None


def render_markdown(tokens: list[Token]) -> str:
    html: str = _MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {})
    return html
