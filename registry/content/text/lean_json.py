"""JSON through the C functions behind the `json` module, for the hook and the service's caller.

The module itself imports `re`, which takes a fifth as long as either of those commands.
"""

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Options:
    strict, object_hook, object_pairs_hook = True, None, None
    parse_float, parse_int, parse_constant = float, int, float


def load_object(data: bytes) -> "dict[str, Any]":
    """Raise ValueError unless this is one JSON object."""
    text = data.decode().strip()
    try:
        value, end = _json.make_scanner(_Options)(text, 0)  # type: ignore[arg-type]
    except (StopIteration, SystemError):
        # It has no error of its own to raise until `json` is imported.
        value = end = None
    if end != len(text) or not isinstance(value, dict):
        raise ValueError("It is not a JSON object.")
    return value


def dump(value: object) -> bytes:
    text = _json.encode_basestring_ascii
    encode = _json.make_encoder(None, _refuse, text, None, ":", ",", False, False, True)
    return "".join(encode(value, 0)).encode()


def _refuse(value: object) -> None:
    raise TypeError(f"{type(value).__name__} is not a JSON type.")
