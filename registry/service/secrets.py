"""Reading secrets from their files, and keeping their values out of what a caller gets back."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote

from registry.core.parsing import decode_text
from registry.errors import InputError

MASK = b"***"
MAX_SECRET_BYTES = 2**16
#: Shorter lines of a secret, such as a lone brace, are too common to mask.
_MIN_LINE_BYTES = 8
_HOLD_UNIT = 1024

#: What wrapping puts into encoded text: white space, or a line end as JSON writes it.
_BREAK = re.compile(rb"(?:\\n|[ \t\r\n])+")
#: The end of a line that encoded text may continue from. Encoders wrap at 60, 64 or 76.
_FULL_LINE = re.compile(rb"[\w+/-]{60}\r?\n?\Z")
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
#: The characters that URL encoding leaves alone: in most encoders, in Python, and in JavaScript.
_UNQUOTED = ("", "/", "!*'()")

#: The shortest value that is masked when a secret labels it as a password.
_MIN_PASSWORD = 6
_PASSWORDS = (
    re.compile(r"://[^\s/:@]*:([^\s/@]+)@"),
    re.compile(r"""(?i)(?:pass|pwd|secret|token|key)[\w-]{0,20}["']? *[=:] *["']?([^\s"';&]+)"""),
)
#: Fields of a JSON credential that steps print in the normal course of their work.
_PUBLIC_FIELDS = frozenset(
    {"type", "project_id", "client_email", "universe_domain", "region", "host", "user", "username"}
)


def read_secret(path: Path) -> str:
    """Return a file's text, without the line end that editors and `echo` add to a single line.

    Text of several lines keeps its last one, without which an SSH key does not load.
    """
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
    text = decode_text(data, f"The secret {path}", code="bad_secret")
    if not text.strip():
        raise InputError(f"The secret {path} is empty.", code="bad_secret")
    return text if "\n" in text.strip() else text.rstrip("\n")


class Secrets:
    """The values given to one run, and the values inside those, as they are and encoded."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        parts = {part.strip() for value in values for part in _parts(value)}
        self._plain = {form for part in parts for form in _plain_forms(part)}
        self._wrappable = {form for part in parts for form in _wrappable_forms(part)}
        longest = max(map(len, self._plain | self._wrappable), default=0)
        #: How much output to hold back: more than the longest form takes when wrapped. It is
        #: rounded up, so that it reveals little about the secret's length.
        self.reach = longest and (2 * longest // _HOLD_UNIT + 1) * _HOLD_UNIT

    def occur_in(self, data: bytes) -> bool:
        return bool(self.spans(data))

    def masked(self, data: bytes) -> bytes:
        return _masked(data, self.spans(data))

    def spans(self, data: bytes) -> list[tuple[int, int]]:
        """Return the start and end of each occurrence, in order. They may overlap."""
        found = _find(self._plain, data)
        if self._wrappable:
            joined = data.replace(b"\\n", b"").translate(None, b" \t\r\n")
            inner = _find(self._wrappable, joined)
            place = _places(data, {at for start, end in inner for at in (start, end - 1)})
            found += [(place[start], place[end - 1] + 1) for start, end in inner]
        return sorted(found)


class Masker:
    """Masks one stream, also where a secret is split between two writes.

    It holds back an unfinished line, and lines that look like wrapped base64, whatever they hold.
    Holding back only what could begin a secret would let a caller guess one byte by byte, through
    any step that echoes.
    """

    def __init__(self, secrets: Secrets) -> None:
        self._secrets, self._held = secrets, b""

    def feed(self, chunk: bytes) -> bytes:
        """Return what may be passed on. An empty chunk ends the stream."""
        data = self._held + chunk
        end, spans = len(data), self._secrets.spans(data)
        if chunk:
            earliest = max(end - self._secrets.reach, 0)
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            while end > earliest and (line := _FULL_LINE.search(data, max(end - 62, 0), end)):
                end = data.rfind(b"\n", 0, line.start()) + 1
            end = max(end, earliest)
            for start, stop in spans:
                end = stop if start < end < stop else end
        self._held = data[end:]
        return _masked(data[:end], [span for span in spans if span[0] < end])


def _masked(data: bytes, spans: list[tuple[int, int]]) -> bytes:
    kept, done = [], 0
    for start, end in spans:
        if start >= done:
            kept.append(data[done:start])
        done = max(done, end)
    return MASK.join([*kept, data[done:]])


def _find(forms: set[bytes], data: bytes) -> list[tuple[int, int]]:
    spans = []
    for form in forms:
        end = 0
        while (start := data.find(form, end)) >= 0:
            spans.append((start, end := start + len(form)))
    return spans


def _places(data: bytes, offsets: set[int]) -> dict[int, int]:
    """Map offsets in the data without its breaks to offsets in the data."""
    places, skipped, breaks = {}, 0, _BREAK.finditer(data)
    following = next(breaks, None)
    for offset in sorted(offsets):
        while following and following.start() <= offset + skipped:
            skipped, following = skipped + len(following[0]), next(breaks, None)
        places[offset] = offset + skipped
    return places


def _parts(value: str) -> list[str]:
    """Return a secret, the strings of one that is JSON, and any password in a URL or a setting."""
    parts = [value]
    with suppress(ValueError, RecursionError):
        parts += [text for text in _strings(json.loads(value)) if len(text) >= _MIN_LINE_BYTES]
    found = [each for part in parts for pattern in _PASSWORDS for each in pattern.findall(part)]
    return parts + [each for each in (*found, *map(unquote, found)) if len(each) >= _MIN_PASSWORD]


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = [each for key, each in value.items() if key not in _PUBLIC_FIELDS]
    if isinstance(value, list):
        for each in value:
            yield from _strings(each)
    elif isinstance(value, str):
        yield value.strip().encode(errors="replace").decode()


def _plain_forms(value: str) -> set[bytes]:
    """Return each line, and the whole as URLs, JSON, Python and a shell's trace write it."""
    lines = [line.strip() for line in os.fsencode(value).split(b"\n")]
    forms = {line for line in lines if len(line) >= _MIN_LINE_BYTES} or set(filter(None, lines))
    urls = {encode(value, safe) for encode in (quote, quote_plus) for safe in _UNQUOTED}
    urls |= {re.sub("%..", lambda escape: escape[0].lower(), url) for url in urls}
    texts = {json.dumps(value, ensure_ascii=each)[1:-1] for each in (True, False)}
    texts |= {text.replace("/", "\\/") for text in texts}
    texts |= {repr(value)[1:-1], value.replace("'", "'\\''")}
    return forms | {os.fsencode(form) for form in urls | texts if len(form) >= _MIN_LINE_BYTES}


def _wrappable_forms(value: str) -> set[bytes]:
    """Return the value in hexadecimal and in both alphabets of base64."""
    whole = os.fsencode(value)
    forms = {whole.hex().encode(), whole.hex().upper().encode()}
    # Within longer text, as in a Basic header's USER:SECRET, a group of three bytes can start at
    # any of three places. Only whole groups encode the same whatever follows them.
    for rest in (whole, whole[1:], whole[2:]):
        groups = rest[: len(rest) // 3 * 3]
        forms |= {base64.b64encode(rest).rstrip(b"="), base64.b64encode(groups)}
    forms |= {form.translate(_URL_SAFE) for form in forms}
    return {form for form in forms if len(form) >= _MIN_LINE_BYTES}
