"""The checks that were reported of a version before its approval, and the holders of a file."""

import json
from collections.abc import Collection, Iterator

from sqlalchemy import BigInteger, Column, Connection, Table, Text, select

from registry.content.review.evidence import ReportedChecks
from registry.core.statements import Pair
from registry.core.times import format_time
from registry.server.catalogue.store import bundle_blobs, versions
from registry.server.db.schema import Identifier, insert_into, metadata

reported_checks = Table(
    "reported_checks",
    metadata,
    Column("name", Identifier, primary_key=True),
    Column("digest", Identifier, primary_key=True),
    Column("reported_by", Identifier, primary_key=True),
    Column("reported_at", BigInteger, nullable=False),
    Column("health", Text, nullable=False),
    Column("checks", Text, nullable=False),
)

_MAX_REPORTS, _FILES_A_QUERY, _HOLDERS_A_QUERY = 5, 100, 2000


def save_report(
    db: Connection, version: Pair, by: str, now: float, health: str, checks: object
) -> None:
    """Store a report in place of the same token's last one."""
    row = {"reported_at": int(now), "health": health, "checks": json.dumps(checks)}
    upsert = insert_into(db, reported_checks).on_conflict_do_update(
        index_elements=["name", "digest", "reported_by"], set_=row
    )
    db.execute(upsert.values(**version._asdict(), reported_by=by, **row))


def reports_of(db: Connection, version: Pair) -> list[ReportedChecks]:
    """Return the latest few reports. Failures come first, so that no later pass can bury one."""
    c = reported_checks.c
    query = select(c.reported_by, c.reported_at, c.health, c.checks).filter_by(**version._asdict())
    rows = db.execute(query.order_by(c.health, c.reported_at.desc()).limit(_MAX_REPORTS))
    return [
        ReportedChecks(by, format_time(at), health, json.loads(text))
        for by, at, health, text in rows
    ]


def holders_of(db: Connection, files: Collection[str]) -> Iterator[tuple[str, Pair]]:
    """Yield files with versions that hold them, the latest first, up to a limit for each query."""
    listed = sorted(files)
    for start in range(0, len(listed), _FILES_A_QUERY):
        query = (
            select(bundle_blobs.c.blob, versions.c.name, versions.c.digest)
            .join_from(bundle_blobs, versions, versions.c.digest == bundle_blobs.c.bundle)
            .where(bundle_blobs.c.blob.in_(listed[start : start + _FILES_A_QUERY]))
            .order_by(versions.c.published_at.desc(), versions.c.name)
            .limit(_HOLDERS_A_QUERY)
        )
        yield from ((blob, Pair(name, digest)) for blob, name, digest in db.execute(query).all())
