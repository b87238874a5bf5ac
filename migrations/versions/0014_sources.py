"""Where each version came from, by its publisher's word."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    for column in ("source_url", "source_commit", "source_path"):
        op.add_column("versions", sa.Column(column, sa.Text))
    op.create_index("ix_versions_source_url", "versions", ["source_url"])
