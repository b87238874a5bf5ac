"""Field types of receipts and traces, with the limits that the server holds them to.

They use pydantic's protocol for annotations without importing it, since a run loads this module.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any

from registry.core.names import DIGEST, MAX_NAME_LENGTH, NAME
from registry.core.times import format_time, parse_time

ONE_LINE = r"^[^\x00-\x1f\x7f]*$"


class Within:
    """Limits on a field, named as in pydantic's `Field`."""

    def __init__(self, **limits: float | str) -> None:
        self._limits = limits

    def __get_pydantic_core_schema__(self, source: Any, handler: Callable[[Any], Any]) -> Any:
        return handler(source) | self._limits


class _InUtc:
    """Reads a time, and writes it in the one form that is stored."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Callable[[Any], Any]) -> Any:
        function = {"type": "no-info", "function": _normal_time}
        return {"type": "function-after", "function": function, "schema": handler(source)}


@lru_cache(maxsize=256)
def _normal_time(text: str) -> str:
    """Receipts that arrive together mostly name the same few seconds."""
    return format_time(parse_time(text))


#: A short string that is safe to put in a column of either database.
Line = Annotated[str, Within(max_length=1000, pattern=ONE_LINE)]
Name = Annotated[str, Within(pattern=f"^{NAME.pattern}$", max_length=MAX_NAME_LENGTH)]
Digest = Annotated[str, Within(pattern=f"^{DIGEST.pattern}$")]
Time = Annotated[Line, _InUtc()]
