"""The text of a file that a spreadsheet, an editor or a shell saved."""

import re
from collections.abc import Callable
from pathlib import Path

from registry.errors import InputError
from registry.text.config import decode_text

MAX_BYTES = 256 * 2**20

Warn = Callable[[str], object]

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UTF8_SEQUENCE = re.compile(rb"[\xc2\xc3][\x80-\xbf]|[\xe2\xef][\x80-\xbf]{2}")
# What other scripts and the Mac's and DOS's old encodings look like when read as Windows-1252.
_NOT_WESTERN = re.compile(rb"[\xc0-\xff]{4}|[\x81-\x83\x86-\x8b\x8d-\x90\x98\x9a\x9b\x9d-\x9f]")


def read_bytes(path: Path, code: str) -> bytes:
    """Read a file or a pipe, with errors that name it."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", code=code) from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB.", code=code)
    return data


def read_text(path: Path, code: str, warn: Warn | None) -> str:
    """Read Unicode. Windows-1252 can only be guessed, so it is read only with someone to `warn`."""
    data = read_bytes(path, code)
    if data.startswith(_WORKBOOKS):
        hint = 'In the spreadsheet, choose Save As and "CSV UTF-8".'
        raise InputError(f"{path} is a workbook or an archive, not text.", code=code, hint=hint)
    data = _with_mark(data)
    try:
        text = decode_text(data, str(path), code=code)
    except InputError:
        if warn is None or not _looks_western(data):
            raise
        legacy = data.decode("cp1252")
        text = decode_text(legacy.encode(), str(path), code=code)
        number, word = _first_accent(text)
        warn(
            f"{path} is not UTF-8, and was read as Windows-1252: line {number} has {word!r}. "
            "If that is wrong, save the file as UTF-8."
        )
    # Old DOS programs end a file with Ctrl-Z.
    return text.removesuffix("\x1a")


def _with_mark(data: bytes) -> bytes:
    """Give UTF-16 the byte-order mark that some programs leave out."""
    if re.match(rb"(?:[\x01-\x7f]\x00){2}", data):
        return b"\xff\xfe" + data
    return b"\xfe\xff" + data if re.match(rb"(?:\x00[\x01-\x7f]){2}", data) else data


def _looks_western(data: bytes) -> bool:
    return not (b"\0" in data or _UTF8_SEQUENCE.search(data) or _NOT_WESTERN.search(data))


def _first_accent(text: str) -> tuple[int, str]:
    at = next(index for index, character in enumerate(text) if not character.isascii())
    before, after = text[max(at - 15, 0) : at], text[at : at + 15]
    return text.count("\n", 0, at) + 1, before.rpartition("\n")[2] + after.partition("\n")[0]
