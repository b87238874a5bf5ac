"""Summaries of receipts, so that search and impact never read the receipts themselves."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

IDENTIFIER = sa.String().with_variant(sa.String(collation="C"), "postgresql")
USER = ["name", "digest", "caller", "reported_by"]
RUNS = (
    "(SELECT name, coalesce(digest, '') AS digest, substr(caller, 1, 400) AS caller, reported_by, "
    "started_at, started_at / 86400 AS day FROM receipts WHERE outcome != 'refused') AS runs"
)


def upgrade() -> None:
    _create("last_runs", USER, [], "last_at", "max(started_at)")
    _create("caller_days", USER, ["day"], "runs", "count(*)")
    _create("name_days", ["name"], ["day"], "runs", "count(*)")
    op.create_index("ix_last_runs_name_digest_last_at", "last_runs", ["name", "digest", "last_at"])


def _create(table: str, texts: list[str], numbers: list[str], value: str, total: str) -> None:
    op.create_table(
        table,
        *(sa.Column(each, IDENTIFIER, nullable=False) for each in texts),
        *(sa.Column(each, sa.BigInteger, nullable=False) for each in [*numbers, value]),
        sa.PrimaryKeyConstraint(*texts, *numbers, name=f"pk_{table}"),
        sqlite_with_rowid=False,
    )
    key = ", ".join([*texts, *numbers])
    op.execute(f"INSERT INTO {table} SELECT {key}, {total} FROM {RUNS} GROUP BY {key}")
