"""Measuring a run for its receipt, and delivering receipts to the server.

A receipt that the server does not take promptly waits in an outbox, and goes with a later run's. A
token's scopes never change, so a refusal to take its reports is cached and not retried.
"""

import hmac
import json
import os
import pwd
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from registry.client.endpoints import Endpoints
from registry.client.files import temporary_beside, write_atomically
from registry.client.http import StdlibTransport
from registry.client.session import Session
from registry.client.settings import Settings
from registry.errors import ForbiddenError, RegistryError
from registry.home import Home
from registry.schemas.receipt import Receipt, ReceiptSeconds
from registry.trust.bundle import digest_of

_KEY_BYTES = 32

MAX_QUEUED = 1000
#: How many queued receipts go with a new one. A small batch keeps the request quick.
_BATCH_SIZE = 25
#: A run waits three times its lookup time for the server to take a receipt, within these seconds.
SEND_TIMEOUT = (0.25, 2.0)


class Stopwatch:
    """Adds up the seconds spent in each phase of a run, including a phase that raises."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(ReceiptSeconds._fields, 0.0)

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[phase] += time.perf_counter() - started

    def cap(self, phase: str, seconds: float, *, rest: str) -> None:
        """Limit a phase to `seconds`, and move the excess to the phase `rest`."""
        excess = max(self.seconds[phase] - seconds, 0)
        self.seconds[phase] -= excess
        self.seconds[rest] += excess

    def rounded(self) -> ReceiptSeconds:
        return ReceiptSeconds(**{phase: round(spent, 6) for phase, spent in self.seconds.items()})


def local_caller() -> str:
    """Return USER@HOST."""
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = str(os.getuid())
    return ascii(f"{user}@{os.uname().nodename}")[1:-1]


def input_fingerprint(home: Home, args: Sequence[str], stdin: bytes) -> str:
    """Return an HMAC of the arguments and any piped input, under this home's secret key.

    A plain hash would let anyone who can read the server confirm a guess.
    """
    mac = hmac.new(_input_key(home), json.dumps(list(args)).encode() + b"\n", "sha256")
    mac.update(stdin)
    return f"hmac-sha256:{mac.hexdigest()}"


def may_report(settings: Settings, name: str = "") -> bool:
    """Return False if the server has refused this token's reports, on this name or on all."""
    # Unlike Path.exists, os.access does not raise on an unreadable folder.
    return not any(os.access(_forbidden_marker(settings, each), os.F_OK) for each in {"", name})


def note_forbidden(settings: Settings, name: str = "") -> None:
    """Record that the token may not report on this name, or on any if no name is given."""
    with suppress(OSError):
        write_atomically(_forbidden_marker(settings, name), b"")


def submit(session: Session, receipt: Receipt) -> None:
    """Send a receipt, or put it in the outbox for a later run to send. This never raises."""
    # An unauthorized token could never send the receipt, so it is not queued either.
    if receipt.reason == "unauthorized" or not may_report(session.settings, receipt.name):
        return
    if receipt.offline or receipt.reason in ("unreachable", "wrong_registry", "no_pin"):
        _queue(session.settings, receipt)
    else:
        _send_or_queue(session, receipt)


def flush(session: Session) -> None:
    """Send the whole outbox, stopping at the first batch that fails.

    Receipts queued under other tokens go too, since a replaced token will never send them.
    """
    queued = _outbox(session.settings)
    for start in range(0, len(queued), _BATCH_SIZE):
        if not _send_batch(session.settings, session.api, queued[start : start + _BATCH_SIZE], []):
            return


def _input_key(home: Home) -> bytes:
    """Return the home's key. If none can be stored, a one-time key still hides the input."""
    path = home.data / "input-key"
    new_key = os.urandom(_KEY_BYTES)
    with suppress(OSError):
        if not path.exists():
            temporary = temporary_beside(path)
            write_atomically(temporary, new_key)
            # Unlike a rename, a link fails if another run was first.
            with suppress(OSError):
                os.link(temporary, path)
            temporary.unlink()
        if len(key := path.read_bytes()) == _KEY_BYTES:
            return key
        path.unlink()
    return new_key


def _tag(*parts: str | None) -> str:
    """Return a short hash of these values, for a file name that must not reveal a token."""
    return digest_of(ascii(("registry-tag-v1", *parts)).encode())[-24:]


def _forbidden_marker(settings: Settings, name: str) -> Path:
    return settings.home.cache / "forbidden" / _tag(settings.url, settings.token, name)


def _send_or_queue(session: Session, receipt: Receipt) -> None:
    """Send a receipt with some queued ones. Queue it unless the server answers in time."""
    settings, api = session.settings, session.api
    delivered, finished = threading.Event(), threading.Event()
    abandoned = threading.Event()
    timeout = min(max(3 * receipt.seconds.lookup, SEND_TIMEOUT[0]), SEND_TIMEOUT[1])

    def send() -> None:
        # The session may be closed while an abandoned request is still in flight.
        with suppress(Exception):
            backlog = _of_this_token(settings, _outbox(settings))[:_BATCH_SIZE]
            if _send_batch(settings, api, backlog, [receipt.to_json()]):
                delivered.set()
        finished.set()
        if abandoned.is_set():
            api.close()

    try:
        # A thread bounds the whole wait, where a socket's timeout bounds only each part of it.
        with suppress(RuntimeError):
            threading.Thread(target=send, daemon=True).start()
            finished.wait(timeout)
    finally:
        if not finished.is_set() and isinstance(session.transport, StdlibTransport):
            # Its one connection is still in use, and must not answer a later request.
            abandoned.set()
            session.use(StdlibTransport(settings.url))
        if finished.is_set() and abandoned.is_set():
            api.close()
        if not delivered.is_set():
            _queue(settings, receipt)


def _queue(settings: Settings, receipt: Receipt) -> None:
    """Add a receipt to the outbox, dropping the oldest past the limit. Write errors are ignored."""
    if not may_report(settings, receipt.name):
        return
    name = f"{time.time_ns():020}-{receipt.id}.{_tag(settings.token)}"
    with suppress(OSError):
        write_atomically(_outbox_folder(settings) / name, json.dumps(receipt.to_json()).encode())
        for path in _outbox(settings)[:-MAX_QUEUED]:
            path.unlink(missing_ok=True)


def _send_batch(
    settings: Settings, api: Endpoints, queued: list[Path], new: list[dict[str, Any]]
) -> bool:
    """Send one batch, and return whether the answer is final. The server ignores duplicates."""
    readable = {path: receipt for path in queued if (receipt := _read(path))}
    items = [*readable.values(), *new]
    try:
        results = api.send_receipts(items).get("results")
    except RegistryError as error:
        if not (isinstance(error, ForbiddenError) and error.code == "missing_scope"):
            return False
        note_forbidden(settings)
        queued = _of_this_token(settings, _outbox(settings))
    else:
        if not isinstance(results, list) or len(results) != len(items):
            return False
        for item, result in zip(items, results, strict=True):
            if result == "outside_prefix":
                note_forbidden(settings, item["name"])
        # Another token's receipt stays queued if refused: that token may cover its name.
        answers = zip(readable, results, strict=False)
        refused = [path for path, result in answers if result == "outside_prefix"]
        queued = [path for path in queued if path not in refused]
        queued += _of_this_token(settings, refused)
    for path in queued:
        with suppress(OSError):
            path.unlink()
    return True


def _outbox(settings: Settings) -> list[Path]:
    """List this server's outbox, oldest first."""
    try:
        return sorted(_outbox_folder(settings).glob("[0-9]*"))
    except OSError:
        return []


def _of_this_token(settings: Settings, queued: list[Path]) -> list[Path]:
    """Select the receipts queued under this token or none, since the server shows the sender."""
    tags = tuple(_tag(token) for token in (settings.token, None))
    return [path for path in queued if path.name.endswith(tags)]


def _read(path: Path) -> dict[str, Any] | None:
    try:
        receipt = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return receipt if isinstance(receipt, dict) else None


def _outbox_folder(settings: Settings) -> Path:
    return settings.home.data / "outbox" / _tag(settings.url)
