"""Runs migrations on the server's own connection, or on REGISTRY_DATABASE_URL for `alembic`."""

from contextlib import closing

from alembic import context
from sqlalchemy import Connection

from registry.server.db.engine import Database
from registry.server.db.migrations import complete_metadata
from registry.server.settings import read_settings


def _is_declared(name: str | None, _kind: object, _parents: object) -> bool:
    """The full-text index differs by database, so it is in a migration and not in the metadata."""
    return not (name or "").startswith("fulltext")


def _run(db: Connection) -> None:
    context.configure(
        connection=db,
        target_metadata=complete_metadata(),
        transactional_ddl=True,
        include_name=_is_declared,
    )
    context.run_migrations()


if "connection" in context.config.attributes:
    _run(context.config.attributes["connection"])
else:
    with closing(Database(read_settings().database_url)) as database, database.write() as db:
        _run(db)
