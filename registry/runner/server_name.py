"""Reading the server name from the start of a TLS connection (RFC 8446, 4.1.2 and RFC 6066, 3)."""

import re

# A handshake record of TLS 1.0 or later, whose first message is a ClientHello.
_START = re.compile(rb"\x16\x03[\x01-\x04]..\x01", re.DOTALL)
_SOME_START = b"\x16\x03\x01\x00\x00\x01"
_MAX_BYTES = 2**15
_HANDSHAKE, _SERVER_NAME = b"\x16", b"\0\0"


def server_names(sent: bytes) -> list[str] | None:
    """Return the names that a client's first bytes ask for, or None if it takes more to tell.

    Any other protocol asks for none. A ClientHello that cannot be read raises ValueError.
    """
    if not _START.match(sent + _SOME_START[len(sent) :]):
        return []
    # The message may be split over any number of records.
    message, at = bytearray(), 0
    while len(message) < 4 + int.from_bytes(message[1:4]):
        end = at + 5 + int.from_bytes(sent[at + 3 : at + 5])
        if end > _MAX_BYTES or sent[at : at + 1] not in (_HANDSHAKE, b""):
            raise ValueError("too long, or interrupted")
        if end > len(sent):
            return None
        message += sent[at + 5 : end]
        at = end
    # After the version and the random bytes come the session, the ciphers and the compressions.
    rest = _split(bytes(message[1:]), 3)[0][34:]
    for width in (1, 2, 1):
        rest = _split(rest, width)[1]
    extensions, names = _split(rest, 2)[0] if rest else b"", []
    while extensions:
        kind, (body, extensions) = extensions[:2], _split(extensions[2:], 2)
        entries = _split(body, 2)[0] if kind == _SERVER_NAME else b""
        while entries:
            name, entries = _split(entries[1:], 2)
            names.append(name.lower().decode("latin-1").removesuffix("."))
    return names


def _split(data: bytes, width: int) -> tuple[bytes, bytes]:
    """Return the field whose length is in the first `width` bytes, and what follows it."""
    end = width + int.from_bytes(data[:width])
    if end > len(data):
        raise ValueError("cut short")
    return data[width:end], data[end:]
