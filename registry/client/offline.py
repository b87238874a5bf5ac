"""Offline use: the server's last answers are cached, and count for a limited time."""

import json
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from registry.client.connection import Request, Response
from registry.client.files import write_atomically
from registry.client.http import text_in
from registry.client.marks import mark_outdated, read_unmarked, require_markable
from registry.core.bundle import digest_of
from registry.core.log import Log
from registry.core.names import Reference
from registry.core.times import format_duration, format_time, parse_time
from registry.core.verdict import CLOCK_TOLERANCE, Reason
from registry.errors import RegistryError, UnreachableError

#: An unchanged answer is written again only this often, which can only make it seem older.
_REWRITE_SECONDS = 10
_LOG, _CLOCK = "log", "clock"


class CachedAnswer(NamedTuple):
    """`uptime` dates an answer by a clock that cannot be set, and holds until the next boot."""

    value: Any
    time: float
    boot: str
    uptime: float

    def earliest_now(self) -> float:
        """Return the earliest that it can be now, whatever the wall clock says."""
        same_boot = self.boot and self.boot == _boot_id()
        return self.time + (max(_uptime() - self.uptime, 0) if same_boot else 0)


class OfflineState:
    """One small file for each subject. Times are in the files, since a copy resets their own."""

    def __init__(self, folder: Path, pin: str) -> None:
        self._folder = folder / pin.removeprefix("sha256:")

    def read(self, subject: str) -> CachedAnswer | None:
        try:
            value, at, boot, uptime = json.loads(read_unmarked(self._path(subject)) or b"")
            return CachedAnswer(value, float(at), str(boot), float(uptime))
        except (ValueError, TypeError):
            return None

    def write(self, subject: str, value: Any) -> None:
        """Cache an answer. If that fails, a different earlier answer no longer counts."""
        now, before = time.time(), self.read(subject)
        if before and before.value == value and 0 <= now - before.time < _REWRITE_SECONDS:
            return
        try:
            data = json.dumps(CachedAnswer(value, now, _boot_id(), _uptime())).encode()
            write_atomically(self._path(subject), data, mode=0o644)
        except OSError:
            if before and before.value != value:
                mark_outdated(self._path(subject))

    def suspend(self) -> None:
        """Stop offline use until a later contact has stored the whole log."""
        mark_outdated(self._path(_LOG))

    def require_suspendable(self) -> None:
        require_markable(self._path(_LOG))

    def _path(self, subject: str) -> Path:
        return self._folder / digest_of(subject.encode()).removeprefix("sha256:")


class NoTransport:
    """The transport of an offline session. It refuses every request."""

    def send(self, request: Request) -> Response:
        raise UnreachableError("This client is in offline mode.")

    def close(self) -> None:
        """There is nothing to close."""


def save_answer(
    state: OfflineState, reference: Reference, answer: dict[str, Any], seq: int, *, stored: bool
) -> None:
    """Cache what an offline verdict needs of an answer, whose log is verified up to `seq`.

    It counts as a contact only if that log is `stored`.
    """
    digest, health = text_in(answer, "digest"), text_in(answer, "health")
    if reference == Reference(reference.name):
        save_newest(state, reference.name, digest, seq)
    # Only in these verdicts does `valid_until` cover the health result too.
    if answer.get("reason") in (Reason.OK, Reason.HEALTH_FAILING) and health != "undeclared":
        state.write(f"health {digest}", [health, text_in(answer, "valid_until")])
    # A restored server says itself that it may lack revocations.
    if stored and answer.get("reason") != "restore_unconfirmed":
        state.write(_LOG, None)


def save_newest(state: OfflineState, name: str, digest: str | None, seq: int) -> None:
    """Cache a name's newest digest, as of the log's entry `seq`."""
    state.write(f"newest {name}", [digest, seq])


def load_answer(
    state: OfflineState, reference: Reference, log: Log, max_age: int
) -> tuple[dict[str, Any], int]:
    """Return an answer like the server's, and the time from which it is too old to use."""
    contact = state.read(_LOG)
    if contact is None:
        raise not_cached(reference)
    state.require_suspendable()
    now = _checked_clock(state, contact, reference)
    digest, since = reference.digest or log.record(reference.name).current, contact.time
    if reference == Reference(reference.name):
        digest, cached_at = _newest(state, reference, log)
        since = min(since, cached_at)
    if now >= since + max_age:
        raise RegistryError(
            f"The server last confirmed this at {format_time(since)}, which is over "
            f"{format_duration(max_age)} ago.",
            code="offline_too_long",
            hint=f"{_fetch_hint(reference)} (or accept more with --max-age)",
        )
    answer = {"reason": Reason.OK, "digest": digest, **_reported_health(state, digest, now)}
    return answer, int(since) + max_age


def not_cached(reference: Reference) -> RegistryError:
    message = f"This client does not hold all that {reference} needs offline."
    return RegistryError(message, code="not_cached", hint=_fetch_hint(reference))


def _checked_clock(state: OfflineState, contact: CachedAnswer, reference: Reference) -> float:
    """Return the time, unless the clock is behind one that this client has already seen."""
    now, earliest = time.time(), contact.earliest_now()
    # Only a use since the last contact counts, so going online recovers from a wrong clock.
    last_use = state.read(_CLOCK)
    if last_use and last_use.value == contact.time:
        earliest = max(earliest, last_use.earliest_now())
    if now < earliest - CLOCK_TOLERANCE:
        raise RegistryError(
            f"The clock says {format_time(now)}, and this client has already seen "
            f"{format_time(earliest)}, so it cannot tell how long it has been offline.",
            code="offline_too_long",
            hint=f"Correct the clock. {_fetch_hint(reference)}",
        )
    if now >= earliest or last_use is None or last_use.value != contact.time:
        state.write(_CLOCK, contact.time)
    return max(now, earliest)


def _newest(state: OfflineState, reference: Reference, log: Log) -> tuple[str | None, float]:
    match state.read(f"newest {reference.name}"):
        case CachedAnswer([str() | None as digest, int(seq)], cached_at):
            # A later signature towards making other content current shows that it is newer.
            for item, signed in log.record(reference.name).pending.items():
                if item.current and item.digest != digest and signed[-1].seq > seq:
                    return item.digest, cached_at
            return digest, cached_at
    raise not_cached(reference)


def _reported_health(state: OfflineState, digest: str | None, now: float) -> dict[str, str]:
    match state.read(f"health {digest}"):
        case CachedAnswer([str(health), str(until)]) if now < parse_time(until):
            return {"health": health, "valid_until": until}
    return {}


def _fetch_hint(reference: Reference) -> str:
    return f"While the server can be reached, run: registry fetch {reference}"


@cache
def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def _uptime() -> float:
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.monotonic()
