"""The last result of each bundle's checks in each environment."""

import json
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Double, ForeignKey, Index, Table, Text, select

from registry.server.catalogue.store import bundles
from registry.server.db.schema import Identifier, insert_into, metadata

health_results = Table(
    "health_results",
    metadata,
    Column("digest", Identifier, ForeignKey(bundles.c.digest), primary_key=True),
    Column("fingerprint", Identifier, primary_key=True),
    Column("health", Text, nullable=False),
    Column("observed_at", Double, nullable=False),
    Column("reported_by", Text, nullable=False),
    Column("checks", Text, nullable=False),
    Index(None, "digest", "observed_at"),
)


class Result(NamedTuple):
    digest: str
    fingerprint: str
    health: str
    observed_at: float
    reported_by: str
    checks: list[Any]


def save_result(db: Connection, result: Result) -> None:
    """Store the result, unless a later one is already stored."""
    row = result._asdict() | {"checks": json.dumps(result.checks)}
    upsert = insert_into(db, health_results).on_conflict_do_update(
        index_elements=["digest", "fingerprint"],
        set_=row,
        where=health_results.c.observed_at < result.observed_at,
    )
    db.execute(upsert.values(row))


def results_of(db: Connection, digest: str, fingerprint: str | None, limit: int) -> list[Result]:
    """Return results for one environment or for all, the last observed first."""
    query = select(health_results).where(health_results.c.digest == digest)
    if fingerprint is not None:
        query = query.where(health_results.c.fingerprint == fingerprint)
    rows = db.execute(query.order_by(health_results.c.observed_at.desc()).limit(limit))
    return [Result(*row)._replace(checks=json.loads(row.checks)) for row in rows]
