"""Caching the server's last answers for offline use. `core/freshness.py` has the rules."""

import json
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

from registry.client.connection import Request, Response
from registry.client.files import write_atomically
from registry.client.marks import mark_outdated, read_unmarked, require_markable
from registry.core.bundle import digest_of
from registry.core.freshness import (
    CONTACT,
    LAST_USE,
    NEWEST,
    CachedAnswer,
    Clocks,
    OfflineAnswers,
    answers_to_cache,
)
from registry.core.names import Reference
from registry.core.verification import ServerAnswer
from registry.errors import UnreachableError

#: An unchanged answer is written again only this often, which can only make it seem older.
_REWRITE_SECONDS = 10


class OfflineState:
    """One small file for each subject. Each holds its own time, since copying resets an mtime."""

    def __init__(self, folder: Path, pin: str) -> None:
        self._folder = folder / pin.removeprefix("sha256:")

    def read(self, subject: str) -> CachedAnswer | None:
        try:
            value, at, boot, uptime = json.loads(read_unmarked(self._path(subject)) or b"")
            return CachedAnswer(value, Clocks(float(at), str(boot), float(uptime)))
        except (ValueError, TypeError):
            return None

    def write(self, subject: str, value: Any) -> None:
        """Cache an answer. If that fails, a different earlier answer no longer counts."""
        now, before = _read_clocks(), self.read(subject)
        if before and before.value == value and 0 <= now.time - before.at.time < _REWRITE_SECONDS:
            return
        try:
            data = json.dumps([value, *now]).encode()
            write_atomically(self._path(subject), data, mode=0o644)
        except OSError:
            if before and before.value != value:
                mark_outdated(self._path(subject))

    def suspend(self) -> None:
        """Stop offline use until a later contact has stored the whole log."""
        mark_outdated(self._path(CONTACT))

    def require_suspendable(self) -> None:
        require_markable(self._path(CONTACT))

    def _path(self, subject: str) -> Path:
        return self._folder / digest_of(subject.encode()).removeprefix("sha256:")


class NoTransport:
    """The transport of an offline session. It refuses every request."""

    def send(self, request: Request) -> Response:
        raise UnreachableError("This client is in offline mode.")

    def close(self) -> None:
        """There is nothing to close."""


def save_answer(
    state: OfflineState, reference: Reference, answer: ServerAnswer, seq: int, *, stored: bool
) -> None:
    """Cache an answer at the log's entry `seq`. `stored`: the log is on disk that far."""
    for subject, value in answers_to_cache(reference, answer, seq, stored=stored).items():
        state.write(subject, value)


def save_newest(state: OfflineState, name: str, digest: str | None, seq: int) -> None:
    """Cache a name's newest digest, as of the log's entry `seq`."""
    state.write(NEWEST.format(name), [digest, seq])


def load_answers(state: OfflineState, reference: Reference, max_age: int) -> OfflineAnswers:
    """Return the cached answers as they count now, and note the time of this use."""
    answers = OfflineAnswers(reference, state.read, _read_clocks(), max_age)
    state.require_suspendable()
    if answers.is_latest_use:
        state.write(LAST_USE, answers.contact_time)
    return answers


def _read_clocks() -> Clocks:
    if sys.platform == "linux":
        return Clocks(time.time(), _boot_id(), time.clock_gettime(time.CLOCK_BOOTTIME))
    return Clocks(time.time(), _boot_id(), time.monotonic())


@cache
def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""
