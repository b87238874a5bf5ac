"""Syntax highlighting: a file's lines as runs of text to colour."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from pygments import token
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name

from registry.content.bundles.file_types import suffix_of
from registry.content.review.line_marks import Marked
from registry.content.text.escape import escape_runs
from registry.core.bundle import File

#: Each run is a class and its text. The classes are "", "hidden", and those of `_CLASSES`.
Runs = list[tuple[str, str]]
Lexed = Mapping[int | None, Runs]

# Lexers are regular expressions that run on untrusted text, so input and time are limited.
_MAX_BYTES, _MAX_LINE_BYTES, _TIMEOUT = 128 * 2**10, 1000, 3

_LEXERS = {
    ".py": "python",
    ".sh": "bash",
    ".bash": "bash",
    ".zsh": "bash",
    ".js": "javascript",
    ".mjs": "javascript",
    ".cjs": "javascript",
    ".ts": "typescript",
    ".rb": "ruby",
    ".pl": "perl",
    ".sql": "sql",
    ".toml": "toml",
    ".json": "json",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".md": "markdown",
}
_BY_SHEBANG = {b"python": "python", b"node": "javascript", b"sh": "bash"}
_CLASSES = (
    (token.Comment, "c"),
    (token.Keyword, "k"),
    (token.Operator.Word, "k"),
    (token.String, "s"),
    (token.Number, "n"),
    (token.Name.Function, "f"),
    (token.Name.Class, "f"),
    (token.Name.Tag, "f"),
    (token.Generic.Heading, "f"),
    (token.Generic.Subheading, "f"),
)


class Run(NamedTuple):
    """Text to show, its class, and whether it is what changed within its line."""

    kind: str
    text: str
    is_changed: bool


class Syntax:
    """Lexes the files of one page or diff. Past its deadline, lines are left plain."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._deadline = clock, clock() + _TIMEOUT

    def lex(self, file: File | None) -> Lexed:
        """Return the runs of each line, by its number."""
        name = _lexer_name(file) if file and len(file.data) <= _MAX_BYTES else None
        if not file or not name or max(map(len, file.data.split(b"\n"))) > _MAX_LINE_BYTES:
            return {}
        text = file.data.decode(errors="surrogateescape").replace("\r\n", "\n")
        lines: list[Runs] = [[]]
        for _, kind, value in _lexer(name).get_tokens_unprocessed(text + "\n"):
            if self._clock() > self._deadline:
                break
            first, *rest = value.split("\n")
            lines[-1].append((_class_of(kind), first))
            lines += [[(_class_of(kind), part)] for part in rest]
        return dict(enumerate(lines, 1))


def runs_of(marked: Marked, old: Lexed, new: Lexed) -> list[Run]:
    """Return all of a line's text, with hidden characters escaped."""
    line = marked.line
    runs = old.get(line.old_number, []) if line.kind == "removed" else new.get(line.new_number, [])
    # A lexer may drop or change text, so its runs count only if they add up to the exact line.
    if line.hidden or "".join(text for _, text in runs) != line.text:
        runs = [("hidden" if hidden else "", text) for text, hidden in escape_runs(line.text)]
    return [
        Run(kind, "".join(run.text for run in same), is_changed)
        for (kind, is_changed), same in groupby(_split(runs, marked), itemgetter(0, 2))
    ]


def _split(runs: Runs, marked: Marked) -> Iterator[Run]:
    """Cut runs where a changed span starts or ends."""
    edges = [edge for span in reversed(marked.spans) for edge in reversed(span)]
    at = 0
    for kind, text in runs:
        while text:
            while edges and edges[-1] <= at:
                edges.pop()
            # An escape stands for one character, however long it is.
            taken = len(text) if kind == "hidden" or not edges else min(len(text), edges[-1] - at)
            yield Run(kind, text[:taken], len(edges) % 2 == 1)
            text, at = text[taken:], at + (1 if kind == "hidden" else taken)


def _lexer_name(file: File) -> str | None:
    first_line = file.data.partition(b"\n")[0] if file.data.startswith(b"#!") else b""
    by_shebang = (name for word, name in _BY_SHEBANG.items() if word in first_line)
    return next(by_shebang, None) or _LEXERS.get(suffix_of(file.path))


@cache
def _lexer(name: str) -> Lexer:
    # Markdown would otherwise let a code fence choose any lexer at all.
    return get_lexer_by_name(name, handlecodeblocks=False)


@cache
def _class_of(kind: Any) -> str:
    return next((css for parent, css in _CLASSES if token.is_token_subtype(kind, parent)), "")
