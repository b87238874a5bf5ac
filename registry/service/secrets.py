"""Reading secrets from their files, and keeping their values out of what a caller gets back."""

import base64
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from registry.errors import InputError
from registry.text.config import decode_text

MASK = b"***"
MAX_SECRET_BYTES = 2**16
#: Shorter lines of a secret, such as a lone brace, are too common to mask.
_MIN_LINE_BYTES = 8
_HOLD_UNIT = 1024


def read_secret(path: Path) -> str:
    """Return a file's text, without the line end that editors and `echo` add."""
    try:
        if not path.is_file():
            raise InputError(f"The secret {path} is not a file.", code="bad_secret")
        with path.open("rb") as file:
            data = file.read(MAX_SECRET_BYTES + 1)
    except OSError as error:
        message = f"Cannot read the secret {path}: {error.strerror}."
        raise InputError(message, code="bad_secret") from None
    if len(data) > MAX_SECRET_BYTES:
        message = f"The secret {path} is over {MAX_SECRET_BYTES >> 10} KiB."
        raise InputError(message, code="bad_secret")
    value = decode_text(data, f"The secret {path}", code="bad_secret").rstrip("\n")
    if not value.strip():
        raise InputError(f"The secret {path} is empty.", code="bad_secret")
    return value


class Secrets:
    """The values given to one run: as they are, and as base64, JSON and URLs would write them."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        forms = sorted({form for value in values for form in _forms(value)}, key=len, reverse=True)
        self.pattern = re.compile(b"|".join(map(re.escape, forms))) if forms else None
        #: More than the longest form, and rounded so that it says little of a secret's length.
        self.reach = (len(forms[0]) // _HOLD_UNIT + 1) * _HOLD_UNIT if forms else 0

    def occur_in(self, data: bytes) -> bool:
        return bool(self.pattern and self.pattern.search(data))

    def masked(self, data: bytes) -> bytes:
        return self.pattern.sub(MASK, data) if self.pattern else data


class Masker:
    """Masks one stream, also where a secret is split between two writes.

    It holds back the end of an unfinished line, whatever that holds. Holding back only what could
    begin a secret would let a caller guess one byte by byte, through any step that echoes.
    """

    def __init__(self, secrets: Secrets) -> None:
        self._secrets, self._held = secrets, b""

    def feed(self, chunk: bytes) -> bytes:
        """Return what may be passed on. An empty chunk ends the stream."""
        data, pattern = self._held + chunk, self._secrets.pattern
        end = len(data)
        if chunk and pattern:
            end = max(data.rfind(b"\n") + 1, data.rfind(b"\r") + 1, end - self._secrets.reach)
            end = next((m.end() for m in pattern.finditer(data) if m.start() < end < m.end()), end)
        self._held = data[end:]
        return self._secrets.masked(data[:end])


def _forms(value: str) -> set[bytes]:
    """Return what to look for. No form spans lines, so a finished line is never held back."""
    whole = os.fsencode(value.strip())
    lines = [line.strip() for line in whole.split(b"\n")]
    forms = {line for line in lines if len(line) >= _MIN_LINE_BYTES} or set(filter(None, lines))
    encoded = [quote(whole, safe="").encode(), json.dumps(value.strip())[1:-1].encode()]
    # Within longer text, as in a Basic header's USER:SECRET, a group of three bytes can start at
    # any of three places. Only whole groups encode the same whatever follows them.
    for rest in (whole, whole[1:], whole[2:]):
        groups = rest[: len(rest) // 3 * 3]
        encoded += [base64.b64encode(rest).rstrip(b"="), base64.b64encode(groups)]
    return forms | {form for form in encoded if len(form) >= _MIN_LINE_BYTES}
