"""Reading the rows of a CSV or JSON Lines file as people save it. Cells stay as typed."""

import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from registry.core.parsing import parse_json
from registry.errors import InputError
from registry.lab.bench.text_files import MAX_BYTES, Warn, read_text

_MAX_LABEL, _MAX_LISTED = 200, 40
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 30
_PADDING = " \t\n\xa0\u200b\u202f\u3000\ufeff"
_JSON_START = re.compile(r"\s*(\[\s*)?\{")
_STRING_OR_NAN = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|\bNaN\b')
_SUMMARY = re.compile(r"(grand )?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)
_SEPARATOR_LINE = re.compile(r'"?sep=([^" ])"?[,;\t]*', re.IGNORECASE)


class Columns(NamedTuple):
    """The columns of one kind of table. `input.NAME` counts as `input` if that is in `nested`.

    A JSON row may leave out a column that is `nullable`, or write Python's NaN for it. `chosen`
    maps a column to the heading that the user gave for it. It is None where none can be given.
    """

    code: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    aliases: Mapping[str, str]
    nested: tuple[str, ...] = ()
    nullable: tuple[str, ...] = ()
    chosen: Mapping[str, str] | None = None

    @property
    def hint(self) -> str:
        required, optional = ", ".join(self.required), ", ".join(self.optional)
        choice = "" if self.chosen is None else " Name others with --column ROLE=NAME."
        return f"The columns are {required}, and optionally {optional}.{choice}"

    def name_of(self, heading: str) -> str | None:
        """Return the column that a heading stands for, if any."""
        for name, given in (self.chosen or {}).items():
            if given and fold(given) == fold(heading):
                return name
        first, dot, rest = heading.strip(_PADDING).partition(".")
        name = fold(first)
        name = self.aliases.get(name, name)
        if name in (self.chosen or ()):
            return None
        if dot:
            return f"{name}.{rest}" if name in self.nested and rest else None
        return name if name in self.required + self.optional else None

    def missing(self, names: Iterable[str | None]) -> list[str]:
        present = {name.partition(".")[0] for name in names if name}
        chosen = {name: given for name, given in (self.chosen or {}).items() if given}
        needed = dict.fromkeys([*self.required, *chosen.keys() - self.nullable])
        return [repr(chosen[n]) if n in chosen else n for n in needed if n not in present]


class Row(NamedTuple):
    """`place` is the file and line, and `cells` the known columns. `delimiter` is None in JSON.

    Where columns can be chosen, `others` has the rest by heading.
    """

    place: str
    cells: dict[str, Any]
    code: str
    delimiter: str | None = None
    others: Mapping[str, Any] = MappingProxyType({})

    def error(self, problem: str, hint: str | None = None) -> InputError:
        """Build an error that names the file and the line."""
        return InputError(f"{self.place}: {problem}.", code=self.code, hint=hint)

    def label(self, column: str, default: str | None = None) -> str:
        """Return a name or an id, without the padding around it."""
        value = self.cells.get(column)
        if isinstance(value, list | dict):
            raise self.error(f"{column} must be text")
        text = "" if value is None else unicodedata.normalize("NFC", str(value)).strip(_PADDING)
        if not text and default is None:
            raise self.error(f"{column} is empty", "Fill it in, or remove the row.")
        if len(text) > _MAX_LABEL or re.search("[\0-\x1f\x7f\ud800-\udfff]", text):
            raise self.error(
                f"{column} must be one line of at most {_MAX_LABEL} printable characters"
            )
        return text or default or ""


def read_rows(path: Path, columns: Columns, warn: Warn | None) -> list[Row]:
    """Read every row that is not empty."""
    text = read_text(path, columns.code, warn)
    is_json = _JSON_START.match(text) or path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    read = _read_json if is_json else _read_csv
    headings, rows = read(text, str(path), columns) if text.strip() else ([], [])
    if not rows:
        raise InputError(f"{path} has no rows.", code=columns.code, hint=columns.hint)
    # An unread column may hold the answers, or mark the runs that failed.
    unread = [each for each in headings if each.strip(_PADDING) and not columns.name_of(each)]
    if warn and unread:
        warn(f"In {path.name}, these columns are not read: {quoted(unread)}. {columns.hint}")
    return rows


def _read_json(text: str, source: str, columns: Columns) -> tuple[list[str], list[Row]]:
    if columns.nullable:
        text = _STRING_OR_NAN.sub(lambda found: found[1] or "null", text)
    values = list(_json_values(text, source, columns.code))
    keys = {key: None for _, value in values if isinstance(value, dict) for key in value}
    nullable = set(columns.nullable) & set(map(columns.name_of, keys))
    columns = columns._replace(
        required=tuple(name for name in columns.required if name not in nullable),
        optional=(*columns.optional, *nullable),
    )
    rows = []
    named: dict[tuple[str, ...], list[str | None]] = {}
    for place, value in values:
        row = Row(place, {}, columns.code)
        if not isinstance(value, dict):
            raise row.error("this is not a JSON object", "Write one {...} on each line.")
        if (headings := tuple(value)) not in named:
            named[headings] = _column_names(list(value), columns, row)
        rows.append(_fill(row, columns, headings, named[headings], list(value.values())))
    return list(keys), rows


def _json_values(text: str, source: str, code: str) -> Iterator[tuple[str, Any]]:
    if text.lstrip().startswith("["):
        for number, value in enumerate(parse_json(text.encode(), source, code=code), 1):
            yield f"{source}, item {number}", value
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip(_PADDING):
            place = f"{source}, line {number}"
            try:
                yield place, parse_json(line.encode(), place, code=code)
            except InputError as error:
                message = re.sub(r"line 1 (column \d+) \(char \d+\)", r"\1", error.message)
                hint = error.hint or "Write one whole JSON object on each line."
                raise InputError(message, code=code, hint=hint) from error


def _read_csv(text: str, source: str, columns: Columns) -> tuple[list[str], list[Row]]:
    def row_at(index: int, delimiter: str | None = None) -> Row:
        return Row(f"{source}, line {index + 1}", {}, columns.code, delimiter)

    csv.field_size_limit(MAX_BYTES)
    lines = io.StringIO(text).readlines()
    start, delimiter = _find_header(lines, columns, row_at)
    # A header typed as "id, input" shows that the space belongs to the delimiter.
    padded = not re.search(f"{re.escape(delimiter)}[^ \n]", lines[start])
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=padded, strict=True)
    rows, row = [], row_at(start)
    try:
        headings = _trim(next(reader))
        names = _column_names(headings, columns, row)
        row = row_at(start + reader.line_num, delimiter)
        for cells in reader:
            # Files that were joined end to end repeat their header.
            if _trim(cells) and not _is_header(cells, names, columns):
                _check_width(row, names, cells)
                rows.append(_fill(row, columns, headings, names, cells))
            row = row_at(start + reader.line_num, delimiter)
    except csv.Error as error:
        hint = 'Put the whole cell in double quotes, and write each " inside it twice.'
        raise row.error("a quoted cell does not end where it should", hint) from error
    if rows and _SUMMARY.fullmatch(label := rows[-1].cells[columns.required[0]].strip()):
        hint = "Remove it. If it is a case, give it another id."
        raise rows[-1].error(f"the last row, {label!r}, looks like a summary", hint)
    return list(dict.fromkeys(headings)), rows


def _find_header(
    lines: list[str], columns: Columns, row_at: Callable[[int], Row]
) -> tuple[int, str]:
    """Return the index of the first line that has the required columns, and its delimiter."""
    stated = _SEPARATOR_LINE.fullmatch(lines[0].strip(" \n"))
    tried = []
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for delimiter in (stated[1] if stated else "") + _DELIMITERS:
            cells = _split(line, delimiter)
            if missing := columns.missing(map(columns.name_of, cells)):
                tried.append((len(missing), -len(cells), index, missing, cells))
                continue
            # Sorting a sheet can move its header down, below rows that are no title.
            for above, title in enumerate(lines[:index]):
                if sum(map(bool, _split(title, delimiter))) == len(cells) and title[0] != "#":
                    hint = "Move the header to the top."
                    raise row_at(above).error("this looks like a row above the header", hint)
            return index, delimiter
    _, _, index, missing, cells = min(tried)
    problem = f"the header lacks {' and '.join(missing)}. It has {quoted(cells)}"
    raise row_at(index).error(problem, columns.hint)


def _column_names(headings: list[str], columns: Columns, row: Row) -> list[str | None]:
    """Return each heading's column, or None. Refuse missing, repeated and misspelt columns."""
    names = [columns.name_of(heading) for heading in headings]
    known = [name for name in names if name]
    if missing := columns.missing(names):
        raise row.error(f"{missing[0]} is missing", columns.hint)
    for name in known:
        if known.count(name) > 1 or ("." in name and name.partition(".")[0] in known):
            raise row.error(f"more than one column gives {name.partition('.')[0]}", "Keep one.")
    absent = [name for name in columns.optional if name not in (*known, *(columns.chosen or ()))]
    for heading in (heading for heading in headings if not columns.name_of(heading)):
        # Ignoring a misspelt `expected` or `outcome` would silently change the result.
        if close := difflib.get_close_matches(fold(heading), absent, 1, 0.8):
            hint = f"Did you mean {close[0]!r}? If not, give it a name less like that."
            if columns.chosen is not None:
                option = f"--column {close[0]}="
                hint = f"Did you mean {close[0]!r}? Give {option}{heading[:100]}, or else {option}"
            raise row.error(f"{heading[:100]!r} is not a known column", hint)
    return names


def _is_header(cells: list[str], names: list[str | None], columns: Columns) -> bool:
    known = ((cell, name) for cell, name in zip(cells, names, strict=False) if name)
    return len(cells) >= len(names) and all(columns.name_of(cell) == name for cell, name in known)


def _check_width(row: Row, names: list[str | None], cells: list[str]) -> None:
    if len(_trim(cells)) > len(names):
        hint = f"Put double quotes around a cell that holds {row.delimiter!r}."
        raise row.error(f"there are {len(cells)} cells, and the header has {len(names)}", hint)
    if lacking := [name for name in names[len(cells) :] if name]:
        hint = f"Remove the line if it is no row. An empty cell still needs its {row.delimiter!r}."
        raise row.error(f"the row ends before its {lacking[0]}", hint)


def _fill(
    row: Row, columns: Columns, headings: Sequence[str], names: list[str | None], cells: list[Any]
) -> Row:
    row = row._replace(cells={n: cell for n, cell in zip(names, cells, strict=False) if n})
    if columns.chosen is None:
        return row
    rest = zip(headings, names, cells, strict=False)
    return row._replace(others={h.strip(_PADDING): cell for h, name, cell in rest if not name})


def _split(line: str, delimiter: str) -> list[str]:
    return _trim(next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True)))


def _trim(cells: list[str]) -> list[str]:
    """Drop the empty cells at the end of a row."""
    return cells[: max((n for n, cell in enumerate(cells, 1) if cell.strip(_PADDING)), default=0)]


def quoted(headings: list[str]) -> str:
    """List names for a message."""
    more = f", and {len(headings) - _MAX_LISTED:,} more" if headings[_MAX_LISTED:] else ""
    return ", ".join(repr(each[:60]) for each in headings[:_MAX_LISTED]) + more


def fold(heading: str) -> str:
    """Return a heading without its case and separators."""
    plain = unicodedata.normalize("NFKC", heading.strip(_PADDING)[:100])
    return re.sub(r"[\s_-]+", "_", plain.casefold())
