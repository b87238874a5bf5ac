"""A bounded cache whose entries hold for one stamp of the database, and for a span of time."""

import asyncio
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

from registry.server.db.engine import Database, PreparedQuery
from registry.server.db.executor import TimedExecutor
from registry.server.db.state import READ_STAMP

Value = TypeVar("Value")


class Validity(NamedTuple):
    """How long what a transaction read stays true. `doubts` counts damage that was noticed."""

    stamp: str | None
    doubts: int
    since: float
    until: float

    def holds(self, stamp: str | None, doubts: int) -> bool:
        return (
            stamp is not None
            and stamp == self.stamp
            and doubts == self.doubts
            and self.since <= time.time() < self.until
        )


class RevisionCache(Generic[Value]):
    """The oldest entries leave once the sizes add up to over `room`. For one thread only."""

    def __init__(self, room: int) -> None:
        self._free = room
        self._entries: OrderedDict[bytes, tuple[Value, Validity, int]] = OrderedDict()

    def __contains__(self, key: bytes) -> bool:
        return key in self._entries

    def get(self, key: bytes, stamp: str | None, doubts: int) -> Value | None:
        """Return the value if it holds now. `stamp` must be read after the request arrived."""
        entry = self._entries.get(key)
        return entry[0] if entry and entry[1].holds(stamp, doubts) else None

    def put(self, key: bytes, value: Value, validity: Validity, size: int = 1) -> None:
        if replaced := self._entries.pop(key, None):
            self._free += replaced[2]
        self._entries[key] = (value, validity, size)
        self._free -= size
        while self._free < 0:
            self._free += self._entries.popitem(last=False)[1][2]


# MERGED Reading the database's stamp for every request, at the cost of one query for many.

PATIENCE_SECONDS = 5


class RevisionReader:
    """Callers share a read only if all of them asked before it began.

    Joining a read that is under way would miss a revocation that was acknowledged meanwhile.
    """

    def __init__(self, database: Database) -> None:
        self._query = PreparedQuery(database, READ_STAMP)
        # One thread reads. The others take over from a connection that hangs.
        self._lane = TimedExecutor(4, PATIENCE_SECONDS)
        self._waiting: list[asyncio.Future[str | None]] = []
        self._reading: asyncio.Task[None] | None = None

    def read(self) -> asyncio.Future[str | None]:
        """Return the stamp as it is at some moment after this call."""
        loop = asyncio.get_running_loop()
        self._waiting.append(answer := loop.create_future())
        if self._reading is None:
            self._reading = loop.create_task(self._read_for_all())
        return answer

    def close(self) -> None:
        self._lane.close()
        self._query.close()

    async def _read_for_all(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting, []
                await self._read_for(batch)
        finally:
            self._reading = None

    async def _read_for(self, batch: list[asyncio.Future[str | None]]) -> None:
        try:
            stamp = await self._lane.run(self._query.value)
        except Exception as error:
            for answer in batch:
                with suppress(asyncio.InvalidStateError):
                    answer.set_exception(error)
        else:
            for answer in batch:
                if not answer.cancelled():
                    answer.set_result(stamp)
