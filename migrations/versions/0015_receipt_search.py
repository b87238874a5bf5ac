"""What finds receipts by digest and caller, and keeps installs and hooks apart from runs."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

IDENTIFIER = sa.String().with_variant(sa.String(collation="C"), "postgresql")
KEY = ["name", "digest", "caller", "reported_by", "outcome"]
NO_SIGHTING = sa.text("outcome NOT IN ('installed', 'allowed', 'blocked')")


def upgrade() -> None:
    # PostgreSQL cannot index a longer one. The receipt's body keeps all of it.
    op.execute("UPDATE receipts SET caller = substr(caller, 1, 400) WHERE length(caller) > 400")
    op.create_table(
        "last_outcomes",
        *(sa.Column(each, IDENTIFIER, nullable=False) for each in KEY),
        sa.Column("last_at", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint(*KEY, name="pk_last_outcomes"),
        sqlite_with_rowid=False,
    )
    key = "name, coalesce(digest, ''), caller, reported_by, outcome"
    op.execute(
        f"INSERT INTO last_outcomes SELECT {key}, max(started_at) FROM receipts "
        f"WHERE outcome = 'refused' GROUP BY {key}"
    )
    for table in ("last_runs", "last_outcomes"):
        for column in ("digest", "caller"):
            op.create_index(f"ix_{table}_{column}", table, [column])
    columns = ["name", "digest", "caller", "started_at"]
    op.create_index(f"ix_receipts_{'_'.join(columns)}", "receipts", columns)
    op.drop_index("ix_receipts_name_started_at", "receipts")
    op.create_index(
        "ix_receipts_name_started_at",
        "receipts",
        ["name", "started_at"],
        sqlite_where=NO_SIGHTING,
        postgresql_where=NO_SIGHTING,
    )
