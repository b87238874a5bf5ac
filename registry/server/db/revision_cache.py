"""Caches that are invalidated by the database's revision, and a batched reader of the revision."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from registry.server.db.engine import Database
from registry.server.db.executor import TimedExecutor
from registry.server.db.journal import CHANGES_SINCE, JournalWrite, RevisionHistory, read_changes
from registry.server.db.state import READ_REVISION

Value = TypeVar("Value")


TIMEOUT_SECONDS = 5


class Validity(NamedTuple):
    """When a cached value is usable: for a span of time, while what it was read from is unchanged.

    `subjects` are the names and digests that it was read from.
    """

    revision: str | None
    generation: int
    since: float
    until: float
    subjects: tuple[str, ...] = ()

    def is_valid(self, history: RevisionHistory, revision: str | None, generation: int) -> bool:
        return (
            history.is_unchanged(self.subjects, self.revision, revision)
            and generation == self.generation
            and self.since <= time.time() < self.until
        )


class RevisionCache(Generic[Value]):
    """Evicts the oldest entries once their sizes exceed `capacity`. Not thread-safe."""

    def __init__(self, history: RevisionHistory, capacity: int) -> None:
        self._history, self._free = history, capacity
        self._entries: OrderedDict[bytes, tuple[Value, Validity, int]] = OrderedDict()

    def __contains__(self, key: bytes) -> bool:
        return key in self._entries

    def get(self, key: bytes, revision: str | None, generation: int) -> Value | None:
        """Return the value if still valid. `revision` must be read after the request arrived."""
        entry = self._entries.get(key)
        return (
            entry[0] if entry and entry[1].is_valid(self._history, revision, generation) else None
        )

    def put(self, key: bytes, value: Value, validity: Validity, size: int = 1) -> None:
        if replaced := self._entries.pop(key, None):
            self._free += replaced[2]
        self._entries[key] = (value, validity, size)
        self._free -= size
        while self._free < 0:
            self._free += self._entries.popitem(last=False)[1][2]


class RevisionReader:
    """Reads the revision for many requests with one query.

    Requests share a query only if they all arrived before it began. Joining one in progress
    could miss a revocation that was acknowledged meanwhile.
    """

    def __init__(self, database: Database) -> None:
        self.history = RevisionHistory()
        self._database = database
        # One thread reads. The others take over from a connection that hangs.
        self._executor = TimedExecutor(4, TIMEOUT_SECONDS)
        self._waiting: list[asyncio.Future[str | None]] = []
        self._reading: asyncio.Task[None] | None = None

    def read(self) -> asyncio.Future[str | None]:
        """Return the revision, as read at some moment after this call."""
        loop = asyncio.get_running_loop()
        self._waiting.append(future := loop.create_future())
        if self._reading is None:
            self._reading = loop.create_task(self._read_for_all())
        return future

    def close(self) -> None:
        self._executor.close()

    async def _read_for_all(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting, []
                await self._read_for(batch)
        finally:
            self._reading = None

    async def _read_for(self, batch: list[asyncio.Future[str | None]]) -> None:
        known, database = self.history.latest, self._database
        try:
            found = _read_since(database.read_at_once, known)
            found = found or await self._executor.run(_read_since, database.read_directly, known)
            assert found is not None
            revision, changes = found
        except Exception as error:
            for future in batch:
                with suppress(asyncio.InvalidStateError):
                    future.set_exception(error)
        else:
            self.history.advance(revision, changes)
            for future in batch:
                if not future.cancelled():
                    future.set_result(revision)


def _read_since(
    read: Callable[..., list[Any] | None], known: str | None
) -> tuple[str | None, list[JournalWrite]] | None:
    """Return the revision and the changes that led to it, or None if `read` would have to wait."""
    if (rows := read(READ_REVISION)) is None:
        return None
    ((revision,),) = rows
    changes = read(CHANGES_SINCE, known) if known and known != revision else []
    return None if changes is None else (revision, read_changes(changes))
