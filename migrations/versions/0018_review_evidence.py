"""Checks reported before an approval, graphs' steps as dependencies, and each trial's run."""

import json
from contextlib import suppress

import sqlalchemy as sa
from alembic import op

from registry.bundles.graph_steps import GRAPH_FILE, graph_steps
from registry.errors import RegistryError
from registry.server.catalogue.store import add_dependencies, read_bundle

revision = "0018"
down_revision = "0017"

IDENTIFIER = sa.String().with_variant(sa.String(collation="C"), "postgresql")
KEY = ("name", "digest", "reported_by")


def upgrade() -> None:
    op.create_table(
        "reported_checks",
        *(sa.Column(each, IDENTIFIER, nullable=False) for each in KEY),
        sa.Column("reported_at", sa.BigInteger, nullable=False),
        sa.Column("health", sa.Text, nullable=False),
        sa.Column("checks", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint(*KEY, name="pk_reported_checks"),
    )
    db = op.get_bind()
    graphs = sa.text("SELECT digest FROM bundles WHERE listing LIKE :line")
    for digest in db.scalars(graphs, {"line": f"% {GRAPH_FILE}\n%"}).all():
        with suppress(RegistryError):
            add_dependencies(db, digest, graph_steps(read_bundle(db, digest)))

    op.add_column("attempts", sa.Column("run_id", IDENTIFIER))
    op.create_index("ix_attempts_run_id", "attempts", ["run_id"])
    recorded = sa.text("SELECT number, record FROM attempts WHERE record IS NOT NULL")
    runs = [{"n": n, "id": json.loads(text).get("run_id")} for n, text in db.execute(recorded)]
    if runs:
        db.execute(sa.text("UPDATE attempts SET run_id = :id WHERE number = :n"), runs)
