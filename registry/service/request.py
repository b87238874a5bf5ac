"""A request for a run, which is the same JSON on the socket and over HTTP."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from registry.client.lockfile import LOCK_NAME, Lock
from registry.core.bundle import digest_of
from registry.core.names import Reference, parse_digest, parse_reference
from registry.core.parsing import Table, parse_json
from registry.core.statements import Head
from registry.errors import InputError, TooLargeError
from registry.runner.remote.transfer import MAX_FILES, inner_path, require_within_limits

_SOURCE = "The request"
_MAX_KEY_LENGTH = 200
#: Parsing costs memory by the value, and a request of megabytes needs few of them.
_MAX_VALUES = 1_000_000


class RunRequest(NamedTuple):
    """A caller's request to run a step.

    `encoding` is how `stdin`, files and output are written in JSON: `text` or `base64`.
    `existing` is what the caller has at the paths to collect, which the step gets if it may.
    `modes` has the mode of each file, and of each folder.
    """

    ref: Reference
    args: tuple[str, ...] = ()
    entry: str | None = None
    stdin: bytes = b""
    files: Mapping[str, bytes] = {}
    existing: Mapping[str, bytes] = {}
    modes: Mapping[str, int] = {}
    collect: tuple[str, ...] = ()
    timeout: float | None = None
    wait: float | None = None
    lock: Lock | None = None
    idempotency_key: str | None = None
    encoding: str = "text"

    @property
    def fingerprint(self) -> str:
        """A digest of what is asked for.

        A retry may differ in how long it waits, and in what the first try left in its folder.
        """
        files = sorted((path, digest_of(data)) for path, data in self.files.items())
        asked = [str(self.ref), self.args, self.entry, digest_of(self.stdin), files, self.collect]
        asked.append(self.encoding)
        return digest_of(json.dumps(asked).encode())

    def encode(self, name: str, data: bytes | bytearray) -> dict[str, str]:
        """Return an answer's field. Bytes that text cannot hold are also in NAME_base64."""
        if self.encoding == "base64":
            return {name: base64.b64encode(data).decode()}
        try:
            return {name: data.decode()}
        except UnicodeDecodeError:
            exact = base64.b64encode(data).decode()
            return {name: data.decode(errors="replace"), f"{name}_base64": exact}


def parse_request(data: bytes, idempotency_key: str | None = None) -> RunRequest:
    """Read a request's body. `idempotency_key` is that of a header, if there is one."""
    if sum(map(data.count, (b",", b"[", b"{"))) > _MAX_VALUES:
        raise TooLargeError(f"{_SOURCE} holds too many values.", hint="Send large input as base64.")
    document = parse_json(data, _SOURCE)
    if isinstance(document, dict) and idempotency_key is not None:
        if document.get("idempotency_key") not in (None, idempotency_key):
            raise InputError("The header and the body give different idempotency keys.")
        document["idempotency_key"] = idempotency_key
    return read_request(document)


def read_request(document: object) -> RunRequest:
    """Check a request's fields. Null stands for a field that is left out."""
    if isinstance(document, dict):
        document = {key: value for key, value in document.items() if value is not None}
    instead = {"name": "ref", "arguments": "args", "input": "stdin", "send": "files"}
    top = Table(document, _SOURCE).only(*RunRequest._fields, instead=instead)
    encoding, key = top.text("encoding", "text"), top.text("idempotency_key", None)
    if encoding not in ("text", "base64"):
        raise top.error("encoding", 'must be "text" or "base64"')
    if key is not None and not (0 < len(key) <= _MAX_KEY_LENGTH and key.isprintable()):
        raise top.error("idempotency_key", f"must be one line of 1 to {_MAX_KEY_LENGTH} characters")
    if any("\0" in arg for arg in top.texts("args")):
        raise top.error("args", "cannot hold a NUL character")
    sent, found, modes = map(top.table, ("files", "existing", "modes"))
    require_within_limits(len({*sent, *found, *modes}), 0)
    files, existing = (
        {inner_path(path): _content(table, path, encoding) for path in table}
        for table in (sent, found)
    )
    if "." in files:
        raise InputError("The folder itself cannot be sent as a file.", code="bad_path")
    require_within_limits(0, sum(map(len, (*files.values(), *existing.values()))))
    if len(top.texts("collect")) > MAX_FILES:
        raise top.error("collect", f"lists over {MAX_FILES:,} paths")
    reference = parse_reference(top.text("ref"))
    return RunRequest(
        ref=reference,
        args=top.texts("args"),
        entry=top.text("entry", None),
        stdin=_content(top, "stdin", encoding),
        files=files,
        existing=existing,
        modes={inner_path(path): modes.integer(path, low=0, high=0o177777) for path in modes},
        collect=tuple(dict.fromkeys(map(inner_path, top.texts("collect")))),
        timeout=top.number("timeout", None, low=0.001),
        wait=top.number("wait", None, low=0),
        lock=_lock(top.table("lock"), reference) if "lock" in top else None,
        idempotency_key=key,
        encoding=encoding,
    )


def _content(table: Table, key: str, encoding: str) -> bytes:
    text = table.text(key, "")
    try:
        return base64.b64decode(text, validate=True) if encoding == "base64" else text.encode()
    except ValueError:
        raise table.error(key, f"is not valid {encoding}") from None


def _lock(table: Table, reference: Reference) -> Lock:
    """Rebuild the caller's lock file, which can only narrow what runs."""
    head = table.only("pin", "head", "digest").table("head")
    is_listed = table.values.get("digest") is not None
    return Lock(
        Path(LOCK_NAME),
        parse_digest(table.text("pin")),
        Head(head.integer("seq", low=1, high=2**53), parse_digest(head.text("hash"))),
        {reference.name: parse_digest(table.text("digest"))} if is_listed else {},
    )
