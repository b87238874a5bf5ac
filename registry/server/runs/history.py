"""Searching receipts: which machines have a version, and which ran it.

The summaries say which caller reported which version, and when it last did. Only those pairs'
receipts are read, newest first, so a search costs no more as receipts pile up.
"""

from typing import Any, NamedTuple

from sqlalchemy import Connection, literal, select

from registry.server.context import Context
from registry.server.runs import store
from registry.server.runs.store import CALLER_LENGTH, StoredReceipt, receipts
from registry.server.runs.usage import last_outcomes, last_runs

#: The most rows of the summaries that one search reads. It is above the most receipts on a page.
MAX_ROWS = 5000


class ReceiptFilter(NamedTuple):
    name: str | None = None
    digest: str | None = None
    caller: str | None = None
    since: int = 0
    #: `outcome` filters the list of receipts, but not the list of machines.
    outcome: str | None = None


class Machine(NamedTuple):
    """One caller and one version. `last` has the latest time of `ran` and of each other outcome."""

    name: str
    digest: str | None
    caller: str
    reported_by: str
    last: dict[str, int]


class ReceiptHistory(NamedTuple):
    """Both lists have the latest first. `more` and `more_machines` say whether they were cut."""

    receipts: list[StoredReceipt]
    more: bool
    machines: list[Machine]
    more_machines: bool


def search(context: Context, wanted: ReceiptFilter, limit: int) -> ReceiptHistory:
    with context.read() as tx:
        rows = _summary_rows(tx.db, wanted)
        machines: dict[tuple[Any, ...], Machine] = {}
        for name, digest, caller, reported_by, outcome, last_at in rows[:MAX_ROWS]:
            key = name, digest or None, caller, reported_by
            machines.setdefault(key, Machine(*key, {})).last[outcome] = last_at
        numbers = _latest_numbers(tx.db, [*machines.values()], wanted, limit + 1)
        found = store.receipts_numbered(tx.db, numbers[:limit])
    return ReceiptHistory(found, len(numbers) > limit, [*machines.values()], len(rows) > MAX_ROWS)


def _summary_rows(db: Connection, wanted: ReceiptFilter) -> list[Any]:
    caller = wanted.caller and wanted.caller[:CALLER_LENGTH]
    equal = {"name": wanted.name, "digest": wanted.digest, "caller": caller}
    rows: list[Any] = []
    for table, outcome in ((last_runs, literal("ran")), (last_outcomes, last_outcomes.c.outcome)):
        c = table.c
        rows += db.execute(
            select(c.name, c.digest, c.caller, c.reported_by, outcome, c.last_at)
            .where(c.last_at >= wanted.since)
            .where(*(c[key] == value for key, value in equal.items() if value is not None))
            .order_by(c.last_at.desc())
            .limit(MAX_ROWS + 1)
        )
    return sorted(rows, key=lambda row: (-row.last_at, *row))


def _latest_numbers(
    db: Connection, machines: list[Machine], wanted: ReceiptFilter, limit: int
) -> list[int]:
    """Return the numbers of the latest receipts across these machines.

    It stops at the first machine whose receipts are all too old to make the list.
    """
    c = receipts.c
    latest: list[tuple[int, ...]] = []
    for machine in machines:
        floor = latest[-1][0] if len(latest) == limit else wanted.since
        if max(machine.last.values()) < floor:
            break
        rows = db.execute(
            select(c.started_at, c.number)
            .where(c.name == machine.name, c.digest == machine.digest, c.caller == machine.caller)
            .where(
                c.started_at >= floor, *([c.outcome == wanted.outcome] if wanted.outcome else [])
            )
            # The index's own order, which PostgreSQL does not infer when the digest is null.
            .order_by(c.digest.desc(), c.caller.desc(), c.started_at.desc(), c.number.desc())
            .limit(limit)
        )
        latest = sorted({*latest, *map(tuple, rows)}, reverse=True)[:limit]
    return [number for _, number in latest]
