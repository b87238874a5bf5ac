"""Parsing a table's column of numbers, with either decimal mark. Ambiguous ones are refused."""

import re
import unicodedata
from collections.abc import Sequence

from registry.lab.bench.tables import Row

_LARGEST = 1e100

_WORDS = dict.fromkeys(("true", "pass", "passed", "yes"), 1.0) | dict.fromkeys(
    ("false", "fail", "failed", "no"), 0.0
)
_ABSENT = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_FORMATS = {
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
    return [mark for mark, pattern in _FORMATS.items() if pattern.fullmatch(text)]


def _number(row: Row, column: str, text: str, column_marks: set[str], grouped: bool) -> float:
    """Parse one cell, given the column's decimal marks and whether it also groups thousands."""
    if text in _WORDS:
        return _WORDS[text]
    marks = _marks_of(text)
    if not marks:
        raise row.error(f"{column} is {text[:40]!r}, which is not a number", "Write it like 0.75.")
    mark = marks[0]
    if (ambiguous := _AMBIGUOUS.fullmatch(text)) and isinstance(row.cells[column], str):
        # With no other evidence, a point is decimal in the formats that programs write.
        likely = column_marks or ({"."} if row.delimiter in (",", None) else set())
        if len(likely) != 1 or not (grouped or ambiguous[1] in likely):
            problem = f"in {column} {text!r}, {ambiguous[1]!r} may mark decimals or thousands"
            hint = f"Write {text.replace(ambiguous[1], '')} or {text}0, whichever is meant."
            raise row.error(problem, hint)
        [mark] = likely
    number = float(re.sub(rf"[^\de+{mark}-]", "", text).replace(",", "."))
    if abs(number) > _LARGEST:
        raise row.error(f"{column} is too large")
    return number
