"""Reading a bundle from a JSON upload as a stream.

The strings of `text` and `base64` are decoded piece by piece, and replaced by numbers in quotes.
What remains is small, and is parsed like any other body. Streaming parsers such as ijson build each
string whole, at up to four bytes a character, before its size can be checked.
"""

import base64
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, TextIO

from registry.core.bundle import MAX_BUNDLE_BYTES, MAX_FILE_BYTES, MAX_FILES, Bundle, File
from registry.core.parsing import Table, parse_json
from registry.errors import InputError, TooLargeError

_SOURCE = "The request's body"

_CHUNK = 2**17
_MAX_OUTLINE = 8 * 2**20
_MAX_OTHER_STRING = 4096
# A file takes three keys and two strings, and no more commas and brackets than that.
_MAX_MARKS = 12 * MAX_FILES
_LONGEST_ESCAPE = len(r"\ud83d\ude00")
# As much of a string as can be decoded alone: it never ends inside an escape or a surrogate pair.
_PIECE = re.compile(
    r'(?s)(?:[^"\\]++|\\[^u]|\\u[dD][89abAB]\w\w\\u\w{4}'
    r"|\\u[dD][89abAB]\w\w(?=[^\\]|\\[^u])|\\u(?![dD][89abAB])\w{4})*+"
)


def read_json_upload(upload: BinaryIO) -> tuple[str | None, Bundle]:
    """Return the body's name, if it gives one, and its bundle."""
    encoding = json.detect_encoding(upload.read(4))
    upload.seek(0)
    text = io.TextIOWrapper(upload, encoding, newline="")
    try:
        outline, contents = _split(_Scanner(text))
    except UnicodeDecodeError:
        message = f"{_SOURCE} is not valid {encoding.removesuffix('-sig').upper()}."
        hint = "Send JSON in UTF-8, a tar.gz or a zip, as the whole body: curl --data-binary @FILE"
        raise InputError(message, hint=hint) from None
    finally:
        text.detach()
    document = parse_json(outline, _SOURCE)
    if not isinstance(document, dict):
        raise InputError(f"{_SOURCE} must be a JSON object, a tar.gz or a zip.")
    body = Table(document, _SOURCE).only("name", "files")
    return body.text("name", None), Bundle(_file(file, contents) for file in body.tables("files"))


class _Scanner:
    """Alternates between what lies outside strings and what lies inside one."""

    def __init__(self, text: TextIO) -> None:
        self._text, self._buffer, self._at = text, "", 0

    def outside(self) -> tuple[str, bool]:
        """Return the text up to the next string or the buffer's end, and if a string follows."""
        if self._at == len(self._buffer):
            self._refill()
        start, end = self._at, self._buffer.find('"', self._at)
        self._at = len(self._buffer) if end < 0 else end + 1
        return self._buffer[start : None if end < 0 else end], end >= 0

    def inside(self) -> Iterator[str]:
        """Yield the decoded pieces of the string that has just begun."""
        while True:
            piece = _PIECE.match(self._buffer, self._at)
            assert piece is not None
            self._at = piece.end()
            try:
                yield json.loads(f'"{piece[0]}"')
            except json.JSONDecodeError as error:
                raise _not_json(error.msg.removesuffix(" at").lower() + " in a string") from None
            if self._buffer.startswith('"', self._at):
                self._at += 1
                return
            if len(self._buffer) - self._at >= _LONGEST_ESCAPE or not self._refill():
                raise _not_json("a string has a bad escape, or does not end")

    def _refill(self) -> bool:
        more = self._text.read(_CHUNK)
        self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)


def _split(scanner: _Scanner) -> tuple[bytes, list[bytes | None]]:
    """Return the document without its files' contents, and those, or None where not valid."""
    outline = io.BytesIO()
    contents: list[bytes | None] = []
    key, marks, total = "", 0, 0
    while True:
        between, string_follows = scanner.outside()
        if not between and not string_follows:
            return outline.getvalue(), contents
        outline.write(between.encode())
        marks += string_follows + sum(map(between.count, ",[{"))
        if marks > _MAX_MARKS or outline.tell() > _MAX_OUTLINE:
            raise TooLargeError(f"{_SOURCE} holds more than a list of {MAX_FILES:,} files can.")
        if between.strip(": \t\r\n"):
            key = ""
        if not string_follows:
            continue
        if key in ("text", "base64"):
            content = _content(key, scanner.inside(), len(contents) + 1)
            if (total := total + len(content or b"")) > MAX_BUNDLE_BYTES:
                raise TooLargeError(f"The bundle is over {MAX_BUNDLE_BYTES >> 20} MiB unpacked.")
            outline.write(b'"%d"' % len(contents))
            contents.append(content)
            key = ""
        else:
            key = _short(scanner.inside())
            outline.write(json.dumps(key).encode())


def _short(pieces: Iterable[str]) -> str:
    text = ""
    for piece in pieces:
        if len(text := text + piece) > _MAX_OTHER_STRING:
            raise InputError(
                f"{_SOURCE} has a string of over {_MAX_OTHER_STRING:,} characters outside `text` "
                f"and `base64`: {text[:40]!r}…"
            )
    return text


def _content(key: str, pieces: Iterator[str], number: int) -> bytes | None:
    content = io.BytesIO()
    try:
        for data in map(str.encode, pieces) if key == "text" else _from_base64(pieces):
            content.write(data)
            if content.tell() > MAX_FILE_BYTES:
                raise TooLargeError(
                    f"File {number} of the list is over {MAX_FILE_BYTES >> 20} MiB."
                )
    except UnicodeDecodeError:
        raise
    except ValueError:
        # The file's path may come later, and the error should name it.
        for _ in pieces:
            pass
        return None
    return content.getvalue()


def _from_base64(pieces: Iterable[str]) -> Iterator[bytes]:
    held = ""
    for piece in pieces:
        held += "".join(piece.split())
        # The last group is always held back, since only that one may be padded.
        whole = max(0, (len(held) - 1) // 4 * 4)
        if held.find("=", 0, whole) >= 0:
            raise ValueError("Padding comes before the end.")
        yield base64.b64decode(held[:whole], validate=True)
        held = held[whole:]
    yield base64.b64decode(held, validate=True)


def _file(file: Table, contents: list[bytes | None]) -> File:
    file.only("path", "text", "base64", "executable")
    path, text, encoded = file.text("path"), file.text("text", None), file.text("base64", None)
    if (text is None) == (encoded is None):
        raise InputError(f"The file {path!r} needs either `text` or `base64`.")
    data = contents[int(text or encoded or 0)]
    if data is None:
        expected = "base64" if text is None else "Unicode text"
        raise InputError(f"The content of {path!r} is not valid {expected}.")
    return File(path, data, file.boolean("executable", False))


def _not_json(problem: str) -> InputError:
    return InputError(
        f"{_SOURCE} is not valid JSON: {problem}.",
        hint="Inside double quotes, write a line break as \\n, and each backslash twice.",
    )
