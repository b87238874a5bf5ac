"""An in-memory cache of the verified log, at the head that each transaction sees."""

import threading
from collections import deque

from sqlalchemy import Connection

from registry.core.log import Log
from registry.errors import CorruptError, TrustError
from registry.server.db.state import State
from registry.server.log.store import entries_after, entry_at

# Transactions that overlap an append see different heads, so several logs are cached.
_MAX_CACHED = 8


class LogCache:
    """Replays and caches the log. Approvals exist only here: there is no table to tamper with."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rewrites: int | None = None
        self._recent: deque[Log] = deque(maxlen=_MAX_CACHED)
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

    def offer(self, log: Log, rewrites: int) -> None:
        """Keep a log that a writer has verified and stored, so that it is not verified again."""
        with self._lock:
            if rewrites == self._rewrites:
                self._recent.appendleft(log)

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
