"""Which names and digests each recent write touched, so that other cached verdicts survive it."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

IDENTIFIER = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "change_journal",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("parent", IDENTIFIER, nullable=False),
        sa.Column("revision", IDENTIFIER, nullable=False),
        sa.Column("subjects", sa.Text, nullable=False),
        sa.Column("head", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("number", name="pk_change_journal"),
    )
    op.create_index("ix_change_journal_parent", "change_journal", ["parent"])
