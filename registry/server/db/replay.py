"""The verified log that a worker keeps in memory, in step with each transaction's snapshot."""

import threading
import time
from collections import deque
from typing import NamedTuple

from sqlalchemy import Connection

from registry.bundles.step import read_step, requirements_of
from registry.errors import CorruptError, InputError, NotFoundError, TrustError
from registry.server.catalogue.store import read_bundle
from registry.server.db.engine import return_free_pages
from registry.server.db.state import State
from registry.server.log.store import entries_after, entry_at
from registry.trust.log import Log
from registry.trust.times import MINUTE
from registry.trust.verdict import Requirements

# Transactions that overlap an append see different heads, so a few recent logs are kept.
_KEPT = 8


class LogCache:
    """There is no table of approvals to tamper with: they exist only as replayed entries."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rewrites: int | None = None
        self._recent: deque[Log] = deque(maxlen=_KEPT)
        self._damage: tuple[State, str] | None = None

    def at(self, db: Connection, state: State) -> Log | None:
        """Return the log as this transaction sees it, or None before genesis."""
        if state.head is None and state.last_seq is None:
            return None
        with self._lock:
            if state.rewrites != self._rewrites:
                self._rewrites = state.rewrites
                self._recent.clear()
            if self._damage is None or self._damage[0] != state:
                try:
                    return self._find(db, state)
                except TrustError as error:
                    self._damage = (state, error.message)
            raise CorruptError(
                f"The stored log does not verify. {self._damage[1]}",
                hint="The operator should run `registry fsck`, and restore a backup.",
            )

    def _find(self, db: Connection, state: State) -> Log:
        if state.head is None or state.head.seq != state.last_seq:
            raise TrustError("Entries were added or removed behind the server's back.")
        for log in self._recent:
            if log.head == state.head:
                return log
        log = self._catch_up(db, state.head.seq)
        if log.head != state.head:
            raise TrustError("Its last entry is not the one that was appended.")
        self._recent.appendleft(log)
        return log

    def _catch_up(self, db: Connection, last: int) -> Log:
        for log in self._recent:
            stored = entry_at(db, log.head.seq) if log.head.seq < last else None
            if stored is not None and stored.hash == log.head.hash:
                return log.extended(entry for _, entry in entries_after(db, log.head.seq))
        genesis = entry_at(db, 1)
        pin = "" if genesis is None else genesis.hash
        return Log.replay(pin, (entry for _, entry in entries_after(db, 0)))


# MERGED What a worker remembers of bundles whose stored bytes it has re-hashed.

# Edits through SQL are noticed at once. Damage beneath the database is noticed within this time.
TRUSTED_FOR = 10 * MINUTE

_MOST = 20_000
_LARGE_BYTES = 4 * 2**20


class _Intact(NamedTuple):
    rewrites: int
    doubts: int
    until: float
    declared: Requirements


class IntegrityCache:
    """Only intact bundles are remembered, so a repair takes effect at once.

    `doubts` counts the times that damage was noticed. Whatever was found before one is void.
    """

    def __init__(self) -> None:
        self.doubts = 0
        self._intact: dict[str, _Intact] = {}
        self._damaged: set[str] = set()
        # A bundle is hashed in memory, so only one is at a time.
        self._turn = threading.Lock()

    def inspect(
        self, db: Connection, rewrites: int, digest: str
    ) -> tuple[Requirements | None, float]:
        """Return what a bundle declares, or None if it is missing or damaged.

        The number is for how many more seconds that finding may be relied on.
        """
        intact = self._known(rewrites, digest)
        if intact is None:
            with self._turn:
                intact = self._known(rewrites, digest) or self._hash(db, rewrites, digest)
        return (intact.declared, intact.until - time.monotonic()) if intact else (None, 0)

    def forget(self) -> None:
        """Doubt every bundle, and every verdict that is kept, because damage has been noticed."""
        self.doubts += 1

    def _known(self, rewrites: int, digest: str) -> _Intact | None:
        known = self._intact.get(digest)
        if known and known[:2] == (rewrites, self.doubts) and time.monotonic() < known.until:
            return known
        return None

    def _hash(self, db: Connection, rewrites: int, digest: str) -> _Intact | None:
        doubts = self.doubts
        if len(self._intact) + len(self._damaged) >= _MOST:
            self._intact.clear()
            self._damaged.clear()
        try:
            declared = _declared_in(db, digest)
        except CorruptError:
            # Other bundles may share the damaged file.
            if digest not in self._damaged:
                self._damaged.add(digest)
                self.forget()
            return None
        except (InputError, NotFoundError):
            return None
        self._damaged.discard(digest)
        intact = _Intact(rewrites, doubts, time.monotonic() + TRUSTED_FOR, declared)
        self._intact[digest] = intact
        return intact


def _declared_in(db: Connection, digest: str) -> Requirements:
    bundle = read_bundle(db, digest)
    declared, size = requirements_of(read_step(bundle)), sum(len(file.data) for file in bundle)
    del bundle
    if size > _LARGE_BYTES:
        return_free_pages()
    return declared
