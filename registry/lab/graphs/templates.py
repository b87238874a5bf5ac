"""Placeholders such as `{{parse.commits}}`, which look up a value and compute nothing.

`StopError` is defined here because filling a template is the lowest layer that raises it.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from registry.content.schemas.trace import Outcome

MISSING: Any = object()

_PLACEHOLDER = re.compile(r"\{\{ *([\w-]+(?:\.[\w-]+)*)(\??) *\}\}")
_OPENING = re.compile(r"\{\{\s*([\w-]+)[^{}\n]*\}*")
_OPTION = re.compile(r"--?[A-Za-z]")


class StopError(Exception):
    """Ends an attempt. With `retry_in`, it may be retried after that many seconds.

    The engine records it in the trace, and never raises it to its caller.
    """

    def __init__(
        self, outcome: Outcome, code: str, detail: str, retry_in: float | None = None
    ) -> None:
        super().__init__(detail)
        self.outcome: Outcome = outcome
        self.code, self.detail, self.retry_in = code, detail, retry_in


def placeholders(template: Any) -> Iterator[tuple[str, bool]]:
    """Yield each placeholder's path, and whether it may be missing."""
    for text in _texts(template):
        yield from ((path, bool(mark)) for path, mark in _PLACEHOLDER.findall(text))


def malformed_placeholders(template: Any) -> Iterator[tuple[str, str]]:
    """Yield the first word and the full text of each `{{…` that is not a valid placeholder."""
    for text in _texts(template):
        for match in _OPENING.finditer(text):
            if not _PLACEHOLDER.match(text, match.start()):
                yield match[1], match[0]


def look_up(values: Any, path: str) -> Any:
    """Follow keys and list indexes, or return MISSING."""
    for key in path.split("."):
        if isinstance(values, list):
            values = {str(index): item for index, item in enumerate(values)}
        if not isinstance(values, Mapping) or key not in values:
            return MISSING
        values = values[key]
    return values


def fill(template: Any, values: Mapping[str, Any]) -> Any:
    """Fill in any value. A string that is one placeholder takes the type of what it names."""
    if isinstance(template, dict):
        return {key: fill(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [fill(item, values) for item in template]
    if not isinstance(template, str):
        return template
    whole = _PLACEHOLDER.fullmatch(template)
    return _value(whole, values) if whole else fill_text(template, values)


def fill_text(template: str, values: Mapping[str, Any]) -> str:
    """Fill in a text in one pass, so that placeholders inside values are not expanded."""
    return _PLACEHOLDER.sub(lambda match: as_text(_value(match, values)), template)


def fill_arguments(templates: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    """Fill in a step's arguments. Only the graph and the run's input may give it an option."""
    args = [fill_text(template, values) for template in templates]
    if any("\0" in arg for arg in args):
        raise StopError("bad_output", "bad_argument", "An argument would hold a NUL character.")
    for template, arg in zip(templates, args, strict=True):
        if template == "--":
            break
        roots = {path.partition(".")[0] for path, _ in placeholders(template)}
        if roots - {"input"} and _OPTION.match(arg) and not template.startswith("-"):
            detail = (
                f"The value of {template} would pass for an option. "
                f'In args, write "--NAME={template}", or put "--" before it.'
            )
            raise StopError("bad_output", "bad_argument", detail)
    return args


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _texts(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield template
    elif isinstance(template, dict | list | tuple):
        for item in template.values() if isinstance(template, dict) else template:
            yield from _texts(item)


def _value(match: re.Match[str], values: Mapping[str, Any]) -> Any:
    value = look_up(values, match[1])
    if value is MISSING and not match[2]:
        raise StopError("bad_output", "value_missing", f"There is no value for {match[0]}.")
    return "" if value is MISSING else value
