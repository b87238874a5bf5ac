"""Reading the files of cases and results that a spreadsheet, an editor or a shell saved."""

import re
from collections.abc import Callable
from pathlib import Path

from registry.content.text.encoding import Decoded, detect_encoding
from registry.core.parsing import decode_text
from registry.errors import InputError

MAX_BYTES = 256 * 2**20

Warn = Callable[[str], object]

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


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
    """Read a text file. Windows-1252 is only ever a guess, so it is refused without `warn`."""
    data = read_bytes(path, code)
    if data.startswith(_WORKBOOK_SIGNATURES):
        hint = 'In the spreadsheet, choose Save As and "CSV UTF-8".'
        raise InputError(f"{path} is a workbook or an archive, not text.", code=code, hint=hint)
    encoding = detect_encoding(data)
    guessed = encoding == "cp1252"
    text = decode_text(
        data, str(path), code=code, encoding=None if guessed and not warn else encoding
    )
    if guessed and warn:
        warning, example = Decoded(text, encoding).warning, _first_non_ascii(text)
        warn(f"{path} {warning}: {example}. If that is wrong, save the file as UTF-8.")
    # Old DOS programs end a file with Ctrl-Z.
    return text.removesuffix("\x1a")


def _first_non_ascii(text: str) -> str:
    at = next(re.finditer(r"[^\0-\x7f]", text)).start()
    before = text[max(at - 15, 0) : at].rpartition("\n")[2]
    after, line = text[at : at + 15].partition("\n")[0], text.count("\n", 0, at) + 1
    return f"line {line} has {before + after!r}"
