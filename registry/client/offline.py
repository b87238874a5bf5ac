"""Standing in for the server's answer with what it last said, for a limited time."""

import json
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from registry.client.files import write_atomically
from registry.client.http import Response, text_in
from registry.errors import RegistryError, UnreachableError
from registry.trust.bundle import digest_of
from registry.trust.log import Log
from registry.trust.names import Reference
from registry.trust.times import DAY, format_duration, format_time, parse_time
from registry.trust.verdict import CLOCK_TOLERANCE

# MERGED What the server last said, and when: all that an offline verdict has beyond log and content.

#: An unchanged answer is written again only this often, which can only make it seem older.
_PRECISION = 10


class CachedAnswer(NamedTuple):
    """One answer. `uptime` dates it by a clock that cannot be set, within the start `boot`."""

    value: Any
    time: float
    boot: str
    uptime: float

    def least_now(self) -> float:
        """Return the earliest that it can be now, whatever the wall clock says."""
        same_boot = self.boot and self.boot == _boot()
        return self.time + (max(_uptime() - self.uptime, 0) if same_boot else 0)


class OfflineState:
    """One small file for each subject. Times are in the files, since a copy resets their own."""

    def __init__(self, folder: Path, pin: str) -> None:
        self._folder = folder / pin.removeprefix("sha256:")

    def read(self, subject: str) -> CachedAnswer | None:
        try:
            value, at, boot, uptime = json.loads(self._path(subject).read_bytes())
            return CachedAnswer(value, float(at), str(boot), float(uptime))
        except (OSError, ValueError, TypeError):
            return None

    def note(self, subject: str, value: Any) -> None:
        """Remember an answer, if the home can be written to."""
        now, before = time.time(), self.read(subject)
        if before and before.value == value and 0 <= now - before.time < _PRECISION:
            return
        try:
            data = json.dumps(CachedAnswer(value, now, _boot(), _uptime())).encode()
            write_atomically(self._path(subject), data, mode=0o644)
        except OSError:
            if before and before.value != value:
                # On a full disk, no answer is safer than one that is known to be out of date.
                with suppress(OSError):
                    self._path(subject).unlink()

    def _path(self, subject: str) -> Path:
        return self._folder / digest_of(subject.encode()).removeprefix("sha256:")


@cache
def _boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def _uptime() -> float:
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.monotonic()


if TYPE_CHECKING:
    from registry.client.session import Session

DEFAULT_MAX_AGE = 7 * DAY

_LOG, _CLOCK = "log", "clock"


class NoTransport:
    """What an offline session has in place of a connection."""

    def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        raise UnreachableError("This client was told to stay offline.")

    def close(self) -> None:
        """There is nothing to close."""


def save_answer(seen: OfflineState, reference: Reference, answer: dict[str, Any], seq: int) -> None:
    """Keep what an offline verdict needs of an answer, whose log is verified up to `seq`."""
    digest, health = text_in(answer, "digest"), text_in(answer, "health")
    if reference == Reference(reference.name):
        seen.note(f"newest {reference.name}", [digest, seq])
    # Only in these verdicts does `valid_until` cover the health result too.
    if answer.get("reason") in ("ok", "health_failing") and health != "undeclared":
        seen.note(f"health {digest}", [health, text_in(answer, "valid_until")])
    # A restored server says itself that it may lack revocations.
    if answer.get("reason") != "restore_unconfirmed":
        seen.note(_LOG, None)


def note_published(session: "Session", name: str, digest: str) -> None:
    """Let an offline verdict know of content that this client has just published."""
    with suppress(RegistryError):  # Publishing needs no pin.
        head = session.log_store().head()
        session.offline_state().note(f"newest {name}", [digest, head.seq if head else 0])


def load_answer(
    seen: OfflineState, reference: Reference, log: Log, max_age: int
) -> tuple[dict[str, Any], int]:
    """Return an answer like the server's, and the time from which it is too old to use."""
    contact = seen.read(_LOG)
    if contact is None:
        raise not_cached(reference)
    now = _checked_clock(seen, contact, reference)
    digest, since = reference.digest or log.record(reference.name).current, contact.time
    if reference == Reference(reference.name):
        digest, noted_at = _newest(seen, reference, log)
        since = min(since, noted_at)
    if now >= since + max_age:
        raise RegistryError(
            f"The server last confirmed this at {format_time(since)}, which is over "
            f"{format_duration(max_age)} ago.",
            code="offline_too_long",
            hint=f"{_fetch(reference)} (or accept more with --max-age)",
        )
    answer = {"reason": "ok", "digest": digest, **_reported_health(seen, digest, now)}
    return answer, int(since) + max_age


def not_cached(reference: Reference) -> RegistryError:
    message = f"This client does not hold all that {reference} needs offline."
    return RegistryError(message, code="not_cached", hint=_fetch(reference))


def _checked_clock(seen: OfflineState, contact: CachedAnswer, reference: Reference) -> float:
    """Return the time, unless the clock is behind one that this client has already seen."""
    now, least = time.time(), contact.least_now()
    # Only a use since the last contact counts, so going online recovers from a wrong clock.
    used = seen.read(_CLOCK)
    if used and used.value == contact.time:
        least = max(least, used.least_now())
    if now < least - CLOCK_TOLERANCE:
        raise RegistryError(
            f"The clock says {format_time(now)}, and this client has already seen "
            f"{format_time(least)}, so it cannot tell how long it has been offline.",
            code="offline_too_long",
            hint=f"Correct the clock. {_fetch(reference)}",
        )
    if now >= least or used is None or used.value != contact.time:
        seen.note(_CLOCK, contact.time)
    return max(now, least)


def _newest(seen: OfflineState, reference: Reference, log: Log) -> tuple[str | None, float]:
    noted = seen.read(f"newest {reference.name}")
    match noted:
        case CachedAnswer([str() | None as digest, int(seq)], noted_at):
            # A later signature towards making other content current shows that it is newer.
            for item, signed in log.record(reference.name).pending.items():
                if item.current and item.digest != digest and signed[-1].seq > seq:
                    return item.digest, noted_at
            return digest, noted_at
    raise not_cached(reference)


def _reported_health(seen: OfflineState, digest: str | None, now: float) -> dict[str, str]:
    match seen.read(f"health {digest}"):
        case CachedAnswer([str(health), str(until)]) if now < parse_time(until):
            return {"health": health, "valid_until": until}
    return {}


def _fetch(reference: Reference) -> str:
    return f"While the server can be reached, run: registry fetch {reference}"
