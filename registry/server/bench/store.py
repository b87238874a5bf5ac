"""Tables and queries for cohorts, attempts and reports.

A cohort's row never changes. An attempt's intent and record are each written once. Only the latest
report of a cohort is stored.
"""

import json
from dataclasses import asdict
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    ForeignKey,
    Select,
    Table,
    Text,
    UniqueConstraint,
    func,
    select,
    update,
)

from registry.content.schemas.report import Report
from registry.server.db.schema import Identifier, Serial, insert_into, metadata

_JSON_COLUMNS = ("intent", "record", "conflicting")
_REPORT = TypeAdapter(Report)


cohorts = Table(
    "cohorts",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("digest", Identifier, nullable=False, unique=True),
    Column("name", Identifier, nullable=False),
    Column("frozen_at", BigInteger, nullable=False),
    Column("frozen_by", Text, nullable=False),
    Column("body", Text, nullable=False),
)


attempts = Table(
    "attempts",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("cohort", Identifier, ForeignKey("cohorts.digest"), nullable=False),
    Column("key", Identifier, nullable=False),
    Column("intent", Text, nullable=False),
    Column("intended_at", BigInteger, nullable=False),
    Column("intended_by", Text, nullable=False),
    Column("record", Text),
    Column("recorded_at", BigInteger),
    Column("recorded_by", Text),
    Column("deliveries", BigInteger, nullable=False),
    Column("conflicting", Text),
    Column("run_id", Identifier, index=True),
    UniqueConstraint("cohort", "key"),
)


bench_reports = Table(
    "bench_reports",
    metadata,
    Column("cohort", Identifier, primary_key=True),
    Column("computed_at", BigInteger, nullable=False),
    Column("computed_by", Text, nullable=False),
    Column("records", BigInteger, nullable=False),
    Column("body", Text, nullable=False),
)


class StoredCohort(NamedTuple):
    """`body` is the document that `digest` covers. `frozen_by` names the token that sent it."""

    number: int
    digest: str
    name: str
    frozen_at: int
    frozen_by: str
    body: dict[str, Any]


class StoredAttempt(NamedTuple):
    """`deliveries` counts arrivals of the record. `conflicting` is the first one that differed."""

    number: int
    cohort: str
    key: str
    intent: dict[str, Any]
    intended_at: int
    intended_by: str
    record: dict[str, Any] | None
    recorded_at: int | None
    recorded_by: str | None
    deliveries: int
    conflicting: dict[str, Any] | None
    run_id: str | None


class StoredReport(NamedTuple):
    """A cohort's latest report. `records` is how many records it covers."""

    cohort: str
    computed_at: int
    computed_by: str
    records: int
    body: Report


def save_cohort(db: Connection, digest: str, body: dict[str, Any], by: str, now: int) -> bool:
    """Store a cohort. Return whether it is new."""
    row = {"digest": digest, "name": body["name"], "frozen_at": now, "frozen_by": by}
    insert = insert_into(db, cohorts).on_conflict_do_nothing().returning(cohorts.c.number)
    return db.execute(insert, row | {"body": json.dumps(body)}).first() is not None


def find_cohort(db: Connection, digest: str) -> StoredCohort | None:
    return next(iter(_read_cohorts(db, select(cohorts).where(cohorts.c.digest == digest))), None)


def name_of(db: Connection, digest: str) -> str | None:
    """Return a cohort's name, without reading its document."""
    name: str | None = db.scalar(select(cohorts.c.name).where(cohorts.c.digest == digest))
    return name


def cohorts_before(
    db: Connection, name: str | None, before: int | None, limit: int
) -> list[StoredCohort]:
    """Return cohorts, the last to be frozen first."""
    query = select(cohorts).order_by(cohorts.c.number.desc()).limit(limit)
    if name is not None:
        query = query.where(cohorts.c.name == name)
    if before is not None:
        query = query.where(cohorts.c.number < before)
    return _read_cohorts(db, query)


def save_intent(
    db: Connection, cohort: str, key: str, intent: dict[str, Any], by: str, now: int
) -> str:
    """Return `stored`, or if the attempt is taken, `duplicate` or `conflict`."""
    text = json.dumps(intent, sort_keys=True)
    row = {"cohort": cohort, "key": key, "intent": text, "intended_at": now, "intended_by": by}
    insert = insert_into(db, attempts).on_conflict_do_nothing().returning(attempts.c.number)
    if db.execute(insert, row | {"deliveries": 0}).first():
        return "stored"
    stored = db.scalar(select(attempts.c.intent).filter_by(cohort=cohort, key=key))
    return "duplicate" if stored == text else "conflict"


def save_record(
    db: Connection, cohort: str, key: str, record: dict[str, Any], by: str, now: int
) -> str:
    """Return `stored`, `duplicate`, `conflict` or `no_intent`. A stored record never changes."""
    text = json.dumps(record, sort_keys=True)
    if db.scalar(select(attempts.c.number).filter_by(cohort=cohort, key=key)) is None:
        return "no_intent"
    row = update(attempts).filter_by(cohort=cohort, key=key)
    first = row.where(attempts.c.record.is_(None))
    first = first.values(record=text, recorded_at=now, recorded_by=by, run_id=record.get("run_id"))
    if db.execute(first.values(deliveries=1)).rowcount:
        return "stored"
    again = row.where(attempts.c.record == text)
    if db.execute(again.values(deliveries=attempts.c.deliveries + 1)).rowcount:
        return "duplicate"
    db.execute(row.where(attempts.c.conflicting.is_(None)).values(conflicting=text))
    return "conflict"


def attempt_of_run(db: Connection, run_id: str) -> StoredAttempt | None:
    return next(iter(_read_attempts(db, select(attempts).filter_by(run_id=run_id).limit(1))), None)


def find_attempt(db: Connection, cohort: str, key: str) -> StoredAttempt | None:
    return next(iter(_read_attempts(db, select(attempts).filter_by(cohort=cohort, key=key))), None)


def attempts_after(
    db: Connection, cohort: str, after: int | None = None, limit: int | None = None
) -> list[StoredAttempt]:
    """Return a cohort's attempts, in the order of their intents."""
    query = select(attempts).filter_by(cohort=cohort).where(attempts.c.number > (after or 0))
    return _read_attempts(db, query.order_by(attempts.c.number).limit(limit))


def count_records(db: Connection, cohort: str) -> int:
    """Count a cohort's records, with both sides of a conflict. Each new one raises the count."""
    count = func.count(attempts.c.record) + func.count(attempts.c.conflicting)
    return db.execute(select(count).where(attempts.c.cohort == cohort)).scalar_one()


def save_report(db: Connection, stored: StoredReport) -> bool:
    """Store a report unless the stored one covers more records. Return whether it was stored."""
    row = stored._asdict() | {"body": json.dumps(asdict(stored.body))}
    upsert = insert_into(db, bench_reports).on_conflict_do_update(
        index_elements=["cohort"], set_=row, where=bench_reports.c.records <= stored.records
    )
    return db.execute(upsert.values(row).returning(bench_reports.c.cohort)).first() is not None


def find_report(db: Connection, cohort: str) -> StoredReport | None:
    row = db.execute(select(bench_reports).filter_by(cohort=cohort)).first()
    if row is None:
        return None
    return StoredReport(*row)._replace(body=_REPORT.validate_python(json.loads(row.body)))


def _read_cohorts(db: Connection, query: Select[Any]) -> list[StoredCohort]:
    rows = db.execute(query).mappings()
    return [StoredCohort(**{**row, "body": json.loads(row["body"])}) for row in rows]


def _read_attempts(db: Connection, query: Select[Any]) -> list[StoredAttempt]:
    return [
        StoredAttempt(**{**row, **{key: json.loads(row[key] or "null") for key in _JSON_COLUMNS}})
        for row in db.execute(query).mappings()
    ]
