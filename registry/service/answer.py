"""An answer as JSON, in pieces. Written whole, a step's output would be in memory several times."""

import json
from collections.abc import Iterator

_PIECE = 2**16


def json_pieces(value: object) -> Iterator[bytes]:
    """Yield a value's JSON in pieces of 64 KiB or somewhat more, and then the rest."""
    piece = bytearray()
    for text in _texts(value):
        piece += text.encode(errors="backslashreplace")
        if len(piece) >= _PIECE:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)


def json_size(value: object) -> int:
    return sum(map(len, json_pieces(value)))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for number, (key, each) in enumerate(value.items()):
            yield f"{',' if number else '{'}{json.dumps(key)}:"
            yield from _texts(each)
        yield "}"
    elif isinstance(value, str):
        yield '"'
        for start in range(0, len(value), _PIECE):
            yield json.dumps(value[start : start + _PIECE], ensure_ascii=False)[1:-1]
        yield '"'
    else:
        yield json.dumps(value)
