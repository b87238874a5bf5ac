"""Delivering receipts to the server.

A receipt that the server does not take promptly waits in an outbox, and goes with a later one. A
token's scopes never change, so a refusal to take its reports is cached and not retried.
"""

import json
import os
import pwd
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from registry.client.endpoints import Endpoints
from registry.client.files import locked, temporary_beside, write_atomically
from registry.client.session import Session
from registry.client.settings import Settings
from registry.content.schemas.receipt import COPY_OUTCOMES, Receipt
from registry.core.bundle import digest_of
from registry.errors import ForbiddenError, RegistryError

#: How many queued receipts go with a new one. A small batch keeps the request quick.
_BATCH_SIZE = 25
#: A run waits for the server to take its receipt for three times as long as its lookup took, kept
#: within these bounds in seconds.
SEND_TIMEOUT = (0.25, 2.0)
_NO_SCOPE = "The registry has no receipt of this, since the token lacks the `report` scope."


def local_caller() -> str:
    """Return USER@HOST."""
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = str(os.getuid())
    return ascii(f"{user}@{os.uname().nodename}")[1:-1]


def may_report(settings: Settings) -> bool:
    """Return False if the server has refused this token's reports."""
    # Unlike Path.exists, os.access does not raise on an unreadable folder.
    return not os.access(_forbidden_marker(settings), os.F_OK)


def note_forbidden(settings: Settings) -> None:
    """Record that the token may not report."""
    with suppress(OSError):
        write_atomically(_forbidden_marker(settings), b"")


def submit(session: Session, receipt: Receipt) -> str | None:
    """Send or queue a receipt, and return a warning if the server refuses it. This never raises."""
    # An unauthorized token could never send the receipt, so it is not queued either.
    if receipt.reason == "unauthorized":
        return None
    if not may_report(session.settings):
        return _NO_SCOPE
    if receipt.offline or receipt.reason in ("unreachable", "wrong_registry", "no_pin"):
        _queue(session.settings, receipt)
        return None
    result = _send_or_queue(session, receipt)
    if result in (None, "stored", "duplicate"):
        return None
    return _NO_SCOPE if result == "missing_scope" else f"The receipt was refused ({result})."


@contextmanager
def unless_finished(settings: Settings, receipt: Receipt) -> Iterator[None]:
    """Leave this receipt to be sent if the process dies within the block, as by `kill -9`.

    The process holds a lock on its file, which ends when it does. Write errors are ignored.
    """
    name = f"{time.time_ns():020}-{receipt.id}.{_tag(settings.token)}"
    path = _running_folder(settings) / name
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(locked(draft := temporary_beside(path), create=True))
            stack.callback(_discard, draft, path)
            draft.write_bytes(json.dumps(receipt.to_json()).encode())
            draft.rename(path)
        yield


def _discard(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _queue_cut_off(settings: Settings) -> None:
    """Move to the outbox the receipts that were left by processes which died during a run."""
    for path in _running_folder(settings).glob("[0-9]*"):
        with suppress(OSError), locked(path, shared=True, wait=False) as is_abandoned:
            if is_abandoned:
                _outbox_folder(settings).mkdir(parents=True, exist_ok=True)
                path.rename(_outbox_folder(settings) / path.name)


def flush(session: Session) -> None:
    """Send the whole outbox, stopping at the first batch that fails.

    Receipts queued under other tokens go too, since a replaced token will never send them.
    """
    queued = _outbox(session.settings)
    for start in range(0, len(queued), _BATCH_SIZE):
        batch = queued[start : start + _BATCH_SIZE]
        if _send_batch(session.settings, session.api, batch, []) is None:
            return


def _tag(*parts: str | None) -> str:
    """Return a short hash of these values, for a file name that must not reveal a token."""
    return digest_of(ascii(("registry-tag-v1", *parts)).encode())[-24:]


def _forbidden_marker(settings: Settings) -> Path:
    return settings.home.cache / "forbidden" / _tag(settings.url, settings.token, "")


def _send_or_queue(session: Session, receipt: Receipt) -> str | None:
    """Send a receipt with some queued ones, and return its result. Queue it if no answer comes."""
    settings, api = session.settings, session.api
    finished = threading.Event()
    results: list[str] = []
    timeout = min(max(3 * receipt.seconds.lookup, SEND_TIMEOUT[0]), SEND_TIMEOUT[1])

    def send() -> None:
        # Failing to send a receipt must not end a finished run with a traceback.
        with suppress(Exception):
            backlog = _of_this_token(settings, _outbox(settings))[:_BATCH_SIZE]
            results.extend(_send_batch(settings, api, backlog, [receipt.to_json()]) or ())
        finished.set()

    try:
        # A thread bounds the whole wait, where a socket's timeout bounds only each part of it.
        with suppress(RuntimeError):
            threading.Thread(target=send, daemon=True).start()
            finished.wait(timeout)
    finally:
        if not results:
            _queue(settings, receipt)
    return results[-1] if results else None


def _queue(settings: Settings, receipt: Receipt) -> None:
    """Add a receipt to the outbox. Write errors are ignored."""
    if not may_report(settings):
        return
    key = receipt.id
    if receipt.outcome in COPY_OUTCOMES:
        # A hook reports the same decision again and again, so only the latest is queued.
        key = _tag(receipt.name, receipt.digest, receipt.outcome, receipt.reason, receipt.entry)
    ending = f"-{key}.{_tag(settings.token)}"
    with suppress(OSError):
        path = _outbox_folder(settings) / f"{time.time_ns():020}{ending}"
        write_atomically(path, json.dumps(receipt.to_json()).encode())
        if receipt.outcome in COPY_OUTCOMES:
            for earlier in sorted(path.parent.glob(f"[0-9]*{ending}"))[:-1]:
                earlier.unlink(missing_ok=True)


def _send_batch(
    settings: Settings, api: Endpoints, queued: list[Path], new: list[dict[str, Any]]
) -> list[str] | None:
    """Send one batch, and return each result if they are final. The server ignores duplicates."""
    items = [*filter(None, map(_read, queued)), *new]
    try:
        results = api.send_receipts(items).get("results")
    except RegistryError as error:
        if not (isinstance(error, ForbiddenError) and error.code == "missing_scope"):
            return None
        note_forbidden(settings)
        results = [error.code] * len(items)
        queued = _of_this_token(settings, _outbox(settings))
    else:
        if not isinstance(results, list) or len(results) != len(items):
            return None
    _discard(*queued)
    return list(map(str, results))


def _outbox(settings: Settings) -> list[Path]:
    """List this server's outbox, oldest first."""
    try:
        _queue_cut_off(settings)
        return sorted(_outbox_folder(settings).glob("[0-9]*"))
    except OSError:
        return []


def _of_this_token(settings: Settings, queued: list[Path]) -> list[Path]:
    """Select the receipts queued under this token or none, since the server records the sender."""
    tags = tuple(_tag(token) for token in (settings.token, None))
    return [path for path in queued if path.name.endswith(tags)]


def _read(path: Path) -> dict[str, Any] | None:
    try:
        receipt = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return receipt if isinstance(receipt, dict) else None


def _running_folder(settings: Settings) -> Path:
    return settings.home.data / "running" / _tag(settings.url)


def _outbox_folder(settings: Settings) -> Path:
    return settings.home.data / "outbox" / _tag(settings.url)
