"""Storing receipts. All that are waiting go into one commit, and none is acknowledged before it."""

import asyncio
import json
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from registry.errors import RateLimitError
from registry.server.auth.tokens import Caller
from registry.server.db.engine import LOCK_WAIT_SECONDS, Database
from registry.server.db.executor import TimedExecutor
from registry.server.runs import store, usage
from registry.trust.names import under_prefix
from registry.trust.times import parse_time

MAX_WAITING = 5000

_COLUMNS = ("id", "name", "digest", "outcome", "caller")

Row = dict[str, Any]


class _Request(NamedTuple):
    rows: list[Row]
    results: asyncio.Future[list[str]]


class ReceiptWriter:
    """A group commit for one worker. It belongs to the event loop."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # One thread writes. The other takes over from a connection that hangs.
        self._executor = TimedExecutor(2, LOCK_WAIT_SECONDS + 5)
        self._waiting: list[_Request] = []
        self._waiting_rows = 0
        self._writing: asyncio.Task[None] | None = None

    def close(self) -> None:
        self._executor.close()

    async def record(self, caller: Caller, receipts: Sequence[Row]) -> list[str]:
        """Return `stored`, `duplicate`, `conflict` or `outside_prefix` for each valid receipt."""
        caller.require("report")
        allowed = [under_prefix(receipt["name"], caller.prefix) for receipt in receipts]
        rows = [row_of(each, caller.name) for each, ok in zip(receipts, allowed, strict=True) if ok]
        results = iter(await self._queue(rows) if rows else ())
        return [next(results) if ok else "outside_prefix" for ok in allowed]

    def _queue(self, rows: list[Row]) -> asyncio.Future[list[str]]:
        if self._waiting_rows + len(rows) > MAX_WAITING:
            raise RateLimitError(
                f"Over {MAX_WAITING:,} receipts are waiting for the database.",
                code="too_many_receipts",
                hint="Try again shortly.",
            )
        loop = asyncio.get_running_loop()
        self._waiting.append(request := _Request(rows, loop.create_future()))
        self._waiting_rows += len(rows)
        if self._writing is None:
            self._writing = loop.create_task(self._write_all())
        return request.results

    async def _write_all(self) -> None:
        try:
            while self._waiting:
                requests, self._waiting, self._waiting_rows = self._waiting, [], 0
                await self._write(requests)
        finally:
            self._writing = None

    async def _write(self, requests: list[_Request]) -> None:
        rows = [row for request in requests for row in request.rows]
        try:
            results = iter(await self._executor.run(save, self._database, rows))
        except Exception as error:
            for request in requests:
                if not request.results.cancelled():
                    request.results.set_exception(error)
            return
        for request in requests:
            own = [next(results) for _ in request.rows]
            if not request.results.cancelled():
                request.results.set_result(own)


def row_of(receipt: Row, reported_by: str) -> Row:
    row = {key: receipt[key] for key in _COLUMNS}
    # A runner's clock that is ahead must not keep its run the latest for ever.
    row["started_at"] = min(parse_time(receipt["started_at"]), int(time.time()))
    return row | {"reported_by": reported_by, "body": json.dumps(receipt, sort_keys=True)}


def save(database: Database, rows: Sequence[Row]) -> list[str]:
    """Store rows in one transaction, each id once, and return what became of each."""
    first = {row["id"]: row for row in reversed(rows)}
    with database.write(exclusive=False) as db:
        # In order of id, so that two overlapping batches cannot deadlock.
        added = store.add_receipts(db, [first[key] for key in sorted(first)])
        usage.count_runs(db, (first[key] for key in added))
        bodies = store.receipt_bodies(db, first.keys() - added)
    results = []
    for row in rows:
        if row["id"] in added and row is first[row["id"]]:
            results.append("stored")
        else:
            is_same = bodies.get(row["id"], first[row["id"]]["body"]) == row["body"]
            results.append("duplicate" if is_same else "conflict")
    return results
