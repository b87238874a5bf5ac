"""Who made each token, and which invitations were withdrawn."""

import re

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

_CREATED = re.compile(r"(.*) \(([0-9a-f]+)\): ")


def upgrade() -> None:
    identifier = sa.String().with_variant(sa.String(collation="C"), "postgresql")
    op.add_column("tokens", sa.Column("made_by", sa.Text))
    op.add_column("tokens", sa.Column("made_with", identifier))
    op.add_column("invitations", sa.Column("withdrawn_at", sa.BigInteger))
    _fill_makers(op.get_bind())


def _fill_makers(db: sa.Connection) -> None:
    """Read makers from the activity. It gives a making token's name: take the latest live one."""
    owners = {row.id: row.owner for row in db.execute(sa.text("SELECT id, owner FROM tokens"))}
    events = "SELECT actor, action, subject FROM events WHERE action LIKE 'token.%' ORDER BY id"
    live: dict[str, str] = {}
    makers: dict[str, str | None] = {}
    for actor, action, subject in db.execute(sa.text(events)).all():
        if not (found := _CREATED.match(f"{subject}: ")):
            continue
        name, token = found.groups()
        if action == "token.revoke":
            live.pop(token, None)
            continue
        parent = next((each for each in reversed(live) if f"token {live[each]}" == actor), None)
        if parent:
            makers[token] = owners.get(parent) or makers[parent]
        else:
            makers[token] = None if actor == "operator" or actor.startswith("token ") else actor
        live[token] = name
        db.execute(
            sa.text("UPDATE tokens SET made_by = :person, made_with = :parent WHERE id = :id"),
            {"person": makers[token], "parent": parent, "id": token},
        )
