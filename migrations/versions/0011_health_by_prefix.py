"""A health result counts only under the prefix of the token that reported it."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

IDENTIFIER = sa.String().with_variant(sa.String(collation="C"), "postgresql")
KEY = ["digest", "fingerprint", "prefix"]


def upgrade() -> None:
    triggers: list[str] = []
    if op.get_bind().dialect.name == "sqlite":
        # SQLite changes a key by making the table again, which drops its triggers.
        query = "SELECT sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = :table"
        triggers = list(op.get_bind().scalars(sa.text(query), {"table": "health_results"}))
    with op.batch_alter_table("health_results") as table:
        table.add_column(sa.Column("prefix", IDENTIFIER, nullable=False, server_default=""))
        table.drop_constraint("pk_health_results", type_="primary")
        table.create_primary_key("pk_health_results", KEY)
    for trigger in triggers:
        op.execute(trigger)
    op.execute(
        "UPDATE health_results SET prefix = coalesce("
        "(SELECT max(prefix) FROM tokens WHERE 'token ' || name = reported_by), '')"
    )
