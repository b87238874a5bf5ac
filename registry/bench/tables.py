"""Rows of CSV or JSON Lines as people save them. Cells stay as they were typed."""

import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from registry.bench.text_files import MAX_BYTES, Warn, read_text
from registry.errors import InputError
from registry.text.config import parse_json

_MAX_LABEL = 200

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 30
_PADDING = " \t\n\xa0\u200b\u202f\u3000\ufeff"
_JSON_START = re.compile(r"\s*(\[\s*)?\{")
_STRING_OR_NAN = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|\bNaN\b')
_SUMMARY = re.compile(r"(grand )?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)
_SEPARATOR_LINE = re.compile(r'"?sep=([^" ])"?[,;\t]*', re.IGNORECASE)


class Columns(NamedTuple):
    """What a kind of file holds. `input.NAME` counts as `input` if that is in `nested`.

    A JSON row may leave out a column that is `nullable`, or write Python's NaN for it.
    """

    code: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    aliases: Mapping[str, str]
    nested: tuple[str, ...] = ()
    nullable: tuple[str, ...] = ()

    def name_of(self, heading: str) -> str | None:
        """Return the column that a heading stands for, if any."""
        first, dot, rest = heading.strip(_PADDING).partition(".")
        name = _folded(first)
        name = self.aliases.get(name, name)
        if dot:
            return f"{name}.{rest}" if name in self.nested and rest else None
        return name if name in self.required + self.optional else None

    def missing(self, names: Iterable[str | None]) -> list[str]:
        present = {name.partition(".")[0] for name in names if name}
        return [name for name in self.required if name not in present]


class Row(NamedTuple):
    """`cells` has the known columns, and `unread` names the rest. `delimiter` is None in JSON."""

    place: str
    cells: dict[str, Any]
    code: str
    delimiter: str | None = None
    unread: tuple[str, ...] = ()

    def error(self, problem: str, hint: str | None = None) -> InputError:
        """Return, to be raised, an error that names the file and the line."""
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
    if _JSON_START.match(text) or path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        rows = list(_json_rows(text, str(path), columns))
    else:
        rows = list(_csv_rows(text, str(path), columns)) if text.strip() else []
        if rows and _SUMMARY.fullmatch(label := rows[-1].cells[columns.required[0]].strip()):
            hint = "Remove it. If it is a case, give it another id."
            raise rows[-1].error(f"the last row, {label!r}, looks like a summary", hint)
    if not rows:
        raise InputError(f"{path} has no rows.", code=columns.code, hint=_needs(columns))
    # One of them may hold the answers, or mark the runs that failed.
    if warn and (unread := list(dict.fromkeys(name for row in rows for name in row.unread))):
        warn(f"In {path.name}, these columns are not read: {_quoted(unread)}. {_needs(columns)}")
    return rows


def _json_rows(text: str, source: str, columns: Columns) -> Iterator[Row]:
    if columns.nullable:
        text = _STRING_OR_NAN.sub(lambda found: found[1] or "null", text)
    values = list(_json_values(text, source, columns.code))
    keys = {key for _, value in values if isinstance(value, dict) for key in value}
    excused = set(columns.nullable) & set(map(columns.name_of, keys))
    columns = columns._replace(
        required=tuple(name for name in columns.required if name not in excused),
        optional=(*columns.optional, *excused),
    )
    for place, value in values:
        row = Row(place, {}, columns.code)
        if not isinstance(value, dict):
            raise row.error("this is not a JSON object", "Write one {...} on each line.")
        names = _names(list(value), columns, row)
        cells = {name: cell for name, cell in zip(names, value.values(), strict=True) if name}
        yield row._replace(cells=cells, unread=_unread(value, columns))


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


def _csv_rows(text: str, source: str, columns: Columns) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)
    lines = text.split("\n")
    start, delimiter = _find_header(lines, source, columns)
    # A header typed as "id, input" shows that the space belongs to the delimiter.
    padded = not re.search(f"{re.escape(delimiter)}[^ ]", lines[start])
    stream = io.StringIO("\n".join(lines[start:]))
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=padded, strict=True)
    names: list[str | None] = []
    unread: tuple[str, ...] = ()
    while True:
        row = Row(f"{source}, line {start + reader.line_num + 1}", {}, columns.code, delimiter)
        try:
            cells = next(reader, None)
        except csv.Error as error:
            hint = 'Put the whole cell in double quotes, and write each " inside it twice.'
            raise row.error("a quoted cell does not end where it should", hint) from error
        if cells is None:
            return
        if not names:
            names, unread = _names(_without_empty_end(cells), columns, row), _unread(cells, columns)
        elif any(cell.strip(_PADDING) for cell in cells) and not _is_header(cells, names, columns):
            yield row._replace(cells=_cells(cells, names, row), unread=unread)


def _cells(cells: list[str], names: list[str | None], row: Row) -> dict[str, Any]:
    if len(_without_empty_end(cells)) > len(names):
        hint = f"Put double quotes around a cell that holds {row.delimiter!r}."
        raise row.error(f"there are {len(cells)} cells, and the header has {len(names)}", hint)
    if lacking := [name for name in names[len(cells) :] if name]:
        hint = f"Remove the line if it is no row. An empty cell still needs its {row.delimiter!r}."
        raise row.error(f"the row ends before its {lacking[0]}", hint)
    return {name: cell for name, cell in zip(names, cells, strict=False) if name}


def _is_header(cells: list[str], names: list[str | None], columns: Columns) -> bool:
    """Files that were joined end to end repeat their header."""
    pairs = zip(cells, names, strict=False)
    return len(cells) >= len(names) and all(columns.name_of(cell) == name for cell, name in pairs)


def _find_header(lines: list[str], source: str, columns: Columns) -> tuple[int, str]:
    """Return the first line that has the required columns, and its delimiter."""
    stated = _SEPARATOR_LINE.fullmatch(lines[0].strip(" "))
    tried = []
    for index, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for delimiter in (stated[1] if stated else "") + _DELIMITERS:
            cells = _split(line, delimiter)
            missing = columns.missing(map(columns.name_of, cells))
            if not missing:
                _refuse_rows_above(lines[:index], delimiter, len(cells), source, columns.code)
                return index, delimiter
            tried.append((len(missing), -len(cells), index, missing, cells))
    _, _, index, missing, cells = min(tried)
    found = _quoted(cells)
    row = Row(f"{source}, line {index + 1}", {}, columns.code)
    raise row.error(f"the header lacks {' and '.join(missing)}. It has {found}", _needs(columns))


def _refuse_rows_above(
    lines: list[str], delimiter: str, width: int, source: str, code: str
) -> None:
    """Sorting a sheet can move its header down, and what is then above it is no title."""
    for number, line in enumerate(lines, 1):
        if sum(map(bool, _split(line, delimiter))) == width and not line.startswith("#"):
            row = Row(f"{source}, line {number}", {}, code)
            raise row.error("this looks like a row above the header", "Move the header to the top.")


def _names(headings: list[str], columns: Columns, row: Row) -> list[str | None]:
    names = [columns.name_of(heading) for heading in headings]
    known = [name for name in names if name]
    if missing := columns.missing(names):
        raise row.error(f"{missing[0]} is missing", _needs(columns))
    for name in known:
        if known.count(name) > 1 or ("." in name and name.partition(".")[0] in known):
            raise row.error(f"more than one column gives {name.partition('.')[0]}", "Keep one.")
    absent = [name for name in columns.optional if name not in known]
    for heading in (heading for heading in headings if not columns.name_of(heading)):
        # Ignoring a misspelt `expected` or `outcome` would change the result without a word.
        if close := difflib.get_close_matches(_folded(heading), absent, 1, 0.8):
            hint = f"Did you mean {close[0]!r}? If not, give it a name less like that."
            raise row.error(f"{heading[:100]!r} is not a known column", hint)
    return names


def _unread(headings: Iterable[str], columns: Columns) -> tuple[str, ...]:
    return tuple(each for each in headings if each.strip(_PADDING) and not columns.name_of(each))


def _quoted(headings: list[str]) -> str:
    return ", ".join(repr(each[:30]) for each in headings[:12])


def _split(line: str, delimiter: str) -> list[str]:
    return _without_empty_end(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))


def _without_empty_end(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip(_PADDING):
        end -= 1
    return cells[:end]


def _folded(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", heading[:100]).casefold())


def _needs(columns: Columns) -> str:
    required, optional = ", ".join(columns.required), ", ".join(columns.optional)
    return f"The columns are {required}, and optionally {optional}."


# MERGED A column of numbers in any common spelling. One that could mean two things is refused.

_LARGEST = 1e100

_WORDS = dict.fromkeys(("true", "pass", "passed", "yes"), 1.0) | dict.fromkeys(
    ("false", "fail", "failed", "no"), 0.0
)
_ABSENT = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group} '])\d{{3}}(\2\d{{3}})*)"
        rf"([{mark}]\d*)?(e[+-]?\d+)?",
        re.ASCII,
    )
    for mark, group in ((".", ","), (",", "."))
}


def read_numbers(rows: Sequence[Row], column: str) -> list[float | None]:
    """Return each row's number, or None where it has none. 85% is 0.85."""
    texts = [_text(row, column) for row in rows]
    percent = any(text.endswith("%") for text in texts)
    digits = [text.removesuffix("%").rstrip() for text in texts]
    marks = {found[0] for text in digits if len(found := _marks_of(text)) == 1}
    grouped = any("," in text and "." in text for text in digits)
    numbers: list[float | None] = []
    for row, text, plain in zip(rows, texts, digits, strict=True):
        if text in _ABSENT:
            numbers.append(None)
        elif percent and text == plain:
            hint = "Write all of them as percentages, or none."
            raise row.error(f"{column} is {text[:40]!r}, and other rows have percentages", hint)
        else:
            numbers.append(_number(row, column, plain, marks, grouped) / (100 if percent else 1))
    return numbers


def _text(row: Row, column: str) -> str:
    value = row.cells.get(column)
    text = unicodedata.normalize("NFKC", "" if value is None else str(value)).strip().lower()
    return text.replace("\u2212", "-").replace("\u2019", "'").removeprefix("'")


def _marks_of(text: str) -> list[str]:
    """Return the decimal marks with which the text is a number."""
    return [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(text)]


def _number(row: Row, column: str, text: str, shown: set[str], grouped: bool) -> float:
    """`shown` has the column's decimal marks, and `grouped` says if it also marks thousands."""
    if text in _WORDS:
        return _WORDS[text]
    marks = _marks_of(text)
    if not marks:
        raise row.error(f"{column} is {text[:40]!r}, which is not a number", "Write it like 0.75.")
    mark = marks[0]
    if (ambiguous := _AMBIGUOUS.fullmatch(text)) and isinstance(row.cells[column], str):
        # With no other evidence, a point is decimal in the formats that programs write.
        likely = shown or ({"."} if row.delimiter in (",", None) else set())
        if len(likely) != 1 or not (grouped or ambiguous[1] in likely):
            problem = f"in {column} {text!r}, {ambiguous[1]!r} may mark decimals or thousands"
            hint = f"Write {text.replace(ambiguous[1], '')} or {text}0, whichever is meant."
            raise row.error(problem, hint)
        [mark] = likely
    number = float(re.sub(rf"[^\de+{mark}-]", "", text).replace(",", "."))
    if abs(number) > _LARGEST:
        raise row.error(f"{column} is too large")
    return number
