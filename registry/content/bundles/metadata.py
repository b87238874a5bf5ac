"""A bundle's description and docs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, takewhile
from typing import NamedTuple

from registry.content.bundles.file_types import has_doc_name, is_binary, suffix_of
from registry.content.text.encoding import Decoded, decode
from registry.content.text.escape import escape_hidden
from registry.content.text.front_matter import FrontMatter, read_front_matter
from registry.core.bundle import Bundle, File
from registry.core.scripts import scripts_in
from registry.core.step import read_step
from registry.errors import InputError

MAX_DESCRIPTION_CHARACTERS = 1024
# PostgreSQL refuses a search vector over 1 MiB, and this many characters stay below that.
MAX_DOCS_CHARACTERS = 100_000

_NOT_PROSE = re.compile(r"#|!\[|\[!\[|<|\||\.\. |:\w+:|= |\[[^\]]*\]:|[-=*_~]{3,}\s*$")
_DIRECTIVE = re.compile(r"#!|#.{0,20}coding[:=]|\W+(?:shellcheck|SPDX-|Copyright|eslint|ruff:)")
_PREAMBLE = re.compile(r"(?:#|//|set -.*|[\"']use strict[\"'];?)?")


class Metadata(NamedTuple):
    """Text for people and for search. None of it holds a NUL or a surrogate."""

    description: str
    docs_path: str | None
    docs: str


def read_metadata(bundle: Bundle) -> Metadata:
    """Describe any bundle, however malformed its files are."""
    docs = sorted((file for file in bundle if _is_searchable(file)), key=_sort_key)
    main = main_doc(bundle)
    matter = front_matter_of(main) if main else FrontMatter({}, "")
    found = (one_line(text) for text in _descriptions(bundle, matter, docs))
    return Metadata(
        description=next(filter(None, found), ""),
        docs_path=main.path if main else None,
        docs=_join_docs(docs),
    )


def main_doc(bundle: Bundle) -> File | None:
    """Return the doc that a bundle's page shows."""
    docs = (file for file in bundle if has_doc_name(file.path) and _rank(file) < 3)
    return min(docs, key=_sort_key, default=None)


def front_matter_of(doc: File) -> FrontMatter:
    return read_front_matter(_text(doc))


def _is_searchable(file: File) -> bool:
    return has_doc_name(file.path) or (suffix_of(file.path) == ".txt" and not is_binary(file))


def _rank(file: File) -> int:
    """SKILL.md is 0, a README 1, other docs 2, and licences and changelogs 3."""
    name = file.path.rpartition("/")[2].lower()
    if name == "skill.md":
        return 0
    stem = name.partition(".")[0]
    return 1 if stem == "readme" else 3 if stem.startswith(("licen", "notice", "change")) else 2


def _sort_key(file: File) -> tuple[int, int, int, str]:
    return file.path.count("/"), _rank(file), file.path.count("."), file.path


def decode_start(file: File) -> Decoded:
    """Decode as much of a doc as is ever searched."""
    return decode(file.data[: 4 * MAX_DOCS_CHARACTERS])


def _text(file: File) -> str:
    text = decode_start(file).text
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", " ")


def _join_docs(docs: list[File]) -> str:
    text = ""
    for file in docs:
        if len(text) < MAX_DOCS_CHARACTERS:
            text += _text(file).strip() + "\n\n"
    return text[:MAX_DOCS_CHARACTERS].strip()


def _descriptions(bundle: Bundle, matter: FrontMatter, docs: list[File]) -> Iterator[str]:
    with suppress(InputError):
        yield read_step(bundle).description or ""
    yield matter.fields.get("description") or ""
    readme = next((file for file in docs if _rank(file) == 1 and "/" not in file.path), None)
    if readme:
        yield _first_paragraph(front_matter_of(readme).body)
    yield _first_paragraph(matter.body)
    scripts = scripts_in(bundle)
    if len(scripts) == 1 and (script := bundle.get(scripts[0])):
        yield leading_comment(_text(script))


def one_line(text: str, limit: int = MAX_DESCRIPTION_CHARACTERS) -> str:
    """Return the text as one line that hides nothing, cut to a length."""
    line = escape_hidden(" ".join(text.split())[: limit + 1])
    return line if len(line) <= limit else line[: limit - 1] + "…"


def _first_paragraph(body: str) -> str:
    paragraph: list[str] = []
    fenced = False
    for line in map(str.strip, body.split("\n")):
        is_fence = line.startswith(("```", "~~~"))
        fenced ^= is_fence
        if re.fullmatch(r"={3,}|-{3,}", line) and len(paragraph) == 1:
            paragraph = []
        elif line and not (fenced or is_fence or _NOT_PROSE.match(line)):
            paragraph.append(line.removeprefix("> "))
        elif paragraph:
            break
    return re.sub(r"\[([^\[\]]*+)\]\([^()]*+\)", r"\1", " ".join(paragraph))


def leading_comment(source: str) -> str:
    """Return the first paragraph of a script's docstring or opening comment."""
    source = re.sub(r"(?m)^# /// \w+\n(?:#.*\n){0,200}?# ///$", "", source[:8192])
    # A single comment above `set -e` describes that line, not the script.
    source = re.sub(r"(?im)^#.{0,30}\b(?:error|fail).{0,30}\nset -", "set -", source)
    lines = [line.strip() for line in source.split("\n") if not _DIRECTIVE.match(line)]
    lines = list(dropwhile(_PREAMBLE.fullmatch, lines))
    start = "\n".join(lines)
    if block := re.match(r"[rRuU]?(\"\"\"|''')(.*?)\1|/\*(.*?)\*/", start, re.DOTALL):
        comment = (block[2] or block[3] or "").split("\n")
    else:
        comment = list(takewhile(lambda line: line.startswith(("#", "//")), lines))
    words = (line.strip("#/*=- \t") for line in comment)
    return " ".join(takewhile(bool, dropwhile(lambda line: not line, words)))
