"""The record of one run or refusal. It holds a fingerprint of the input, and never the input."""

import hmac
import json
import os
import pwd
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from registry.client.files import temporary_beside, write_atomically
from registry.client.http import HttpApi, StdlibTransport
from registry.client.session import Session
from registry.client.settings import Settings
from registry.errors import ForbiddenError, RegistryError
from registry.home import Home
from registry.runner.process import Outcome
from registry.trust.bundle import digest_of

_KEY_BYTES = 32


class Receipt(NamedTuple):
    """`outcome` is succeeded, failed, timed_out, interrupted or refused.

    `reason` is `ok`, or why it was refused. `exit_code` is the step's own, if it ran to an end.
    """

    id: str
    name: str
    digest: str | None
    entry: str | None
    approvals: list[dict[str, Any]]
    head_seq: int | None
    caller: str
    input_fingerprint: str
    offline: bool
    started_at: str
    outcome: str
    reason: str
    exit_code: int | None
    seconds: dict[str, float]

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def outcome_word(outcome: Outcome) -> str:
    if outcome.timed_out:
        return "timed_out"
    return "failed" if outcome.exit_code else "succeeded"


def local_caller() -> str:
    """Return USER@HOST."""
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = str(os.getuid())
    return ascii(f"{user}@{os.uname().nodename}")[1:-1]


def input_fingerprint(home: Home, args: Sequence[str], stdin: bytes) -> str:
    """Cover the arguments and any input that the runner feeds in, under this home's secret key.

    A plain hash would let any reader of the server confirm a guess.
    """
    mac = hmac.new(_key(home), json.dumps(list(args)).encode() + b"\n", "sha256")
    mac.update(stdin)
    return f"hmac-sha256:{mac.hexdigest()}"


def _key(home: Home) -> bytes:
    """Return the home's key. Where none can be kept, one used once still hides the input."""
    path = home.data / "input-key"
    fresh = os.urandom(_KEY_BYTES)
    with suppress(OSError):
        if not path.exists():
            draft = temporary_beside(path)
            write_atomically(draft, fresh)
            # Unlike a rename, a link fails if another run was first.
            with suppress(OSError):
                os.link(draft, path)
            draft.unlink()
        if len(key := path.read_bytes()) == _KEY_BYTES:
            return key
        path.unlink()
    return fresh


# MERGED Remembering what a token may not report. Its scopes never change, so asking once is enough.


def may_report(settings: Settings, name: str = "") -> bool:
    """Say False only if the server has refused this token's reports, or those on this name."""
    # Unlike Path.exists, this takes an unreadable folder for a no.
    return not any(os.access(_marker(settings, each), os.F_OK) for each in {"", name})


def note_forbidden(settings: Settings, name: str = "") -> None:
    """Remember that the token may not report on this name, or without one, at all."""
    with suppress(OSError):
        write_atomically(_marker(settings, name), b"")


def tag_of(*parts: str | None) -> str:
    """Return a short file name that stands for these values, and does not reveal a token."""
    return digest_of(ascii(("registry-tag-v1", *parts)).encode())[-24:]


def _marker(settings: Settings, name: str) -> Path:
    return settings.home.cache / "forbidden" / tag_of(settings.url, settings.token, name)


# MERGED Getting receipts to the server: at once if it answers promptly, or else with a later run's.

MOST_KEPT = 1000
#: How many kept receipts go with a new one. Few, so that the request stays quick.
_BATCH = 25
#: How long the end of a run waits for the server: a few times its last answer, within these.
PATIENCE = (0.25, 2.0)


def deliver(session: Session, receipt: dict[str, Any]) -> None:
    """Send a receipt and some kept ones in one request, or keep it. This never raises."""
    settings, remote = session.settings, session.remote
    if not may_report(settings, receipt["name"]):
        return
    settled, over = threading.Event(), threading.Event()
    abandoned = threading.Event()

    def send() -> None:
        # The session may be closed under a request that was given up on.
        with suppress(Exception):
            if _send(settings, remote, _own(settings, _kept(settings))[:_BATCH], [receipt]):
                settled.set()
        over.set()
        if abandoned.is_set():
            remote.close()

    try:
        # A thread bounds the whole wait, where a socket's timeout bounds only each part of it.
        with suppress(RuntimeError):
            threading.Thread(target=send, daemon=True).start()
            over.wait(min(max(3 * receipt["seconds"]["lookup"], PATIENCE[0]), PATIENCE[1]))
    finally:
        if not over.is_set() and isinstance(session.transport, StdlibTransport):
            # Its one connection is still in use, and must not answer a later request.
            abandoned.set()
            session.use(StdlibTransport(settings.url))
        if over.is_set() and abandoned.is_set():
            remote.close()
        if not settled.is_set():
            queue_receipt(settings, receipt)


def queue_receipt(settings: Settings, receipt: dict[str, Any]) -> None:
    """Put a receipt by for later, dropping the oldest beyond the limit. A read-only home cannot."""
    if not may_report(settings, receipt["name"]):
        return
    name = f"{time.time_ns():020}-{receipt['id']}.{tag_of(settings.token)}"
    with suppress(OSError):
        write_atomically(_folder(settings) / name, json.dumps(receipt).encode())
        for path in _kept(settings)[:-MOST_KEPT]:
            path.unlink(missing_ok=True)


def flush(session: Session) -> None:
    """Send every kept receipt, for as long as the server takes them.

    Those kept under other tokens go too, since a token that was replaced will never send them.
    """
    kept = _kept(session.settings)
    for start in range(0, len(kept), _BATCH):
        if not _send(session.settings, session.remote, kept[start : start + _BATCH], []):
            return


def _send(settings: Settings, remote: HttpApi, kept: list[Path], new: list[dict[str, Any]]) -> bool:
    """Say whether the server has had its last word on these. Sending twice stores once."""
    readable = {path: receipt for path in kept if (receipt := _read(path))}
    items = [*readable.values(), *new]
    try:
        results = remote.post("/v1/receipts/batch", {"items": items}).get("results")
    except RegistryError as error:
        if not (isinstance(error, ForbiddenError) and error.code == "missing_scope"):
            return False
        note_forbidden(settings)
        kept = _own(settings, _kept(settings))
    else:
        if not isinstance(results, list) or len(results) != len(items):
            return False
        for item, result in zip(items, results, strict=True):
            if result == "outside_prefix":
                note_forbidden(settings, item["name"])
        # The token that made a receipt may report what this one may not.
        answers = zip(readable, results, strict=False)
        refused = [path for path, result in answers if result == "outside_prefix"]
        kept = [path for path in kept if path not in refused] + _own(settings, refused)
    for path in kept:
        with suppress(OSError):
            path.unlink()
    return True


def _kept(settings: Settings) -> list[Path]:
    """List what is kept for this server, oldest first."""
    try:
        return sorted(_folder(settings).glob("[0-9]*"))
    except OSError:
        return []


def _own(settings: Settings, kept: list[Path]) -> list[Path]:
    """Choose what was kept under this token or none. The sender shows beside who ran."""
    tags = tuple(tag_of(token) for token in (settings.token, None))
    return [path for path in kept if path.name.endswith(tags)]


def _read(path: Path) -> dict[str, Any] | None:
    try:
        receipt = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return receipt if isinstance(receipt, dict) else None


def _folder(settings: Settings) -> Path:
    return settings.home.data / "outbox" / tag_of(settings.url)


# MERGED Where the time of one run goes.

PHASES = ("lookup", "verification", "health", "startup", "execution")


class Stopwatch:
    """Adds up the seconds of each phase, also of one that ends in a refusal."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(PHASES, 0.0)

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[phase] += time.perf_counter() - started

    def cap(self, phase: str, seconds: float, *, rest: str) -> None:
        """Leave a phase only the part that was truly its own, and give the rest to another."""
        over = max(self.seconds[phase] - seconds, 0)
        self.seconds[phase] -= over
        self.seconds[rest] += over
