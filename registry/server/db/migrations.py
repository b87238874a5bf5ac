"""Bringing a database up to this release's schema."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import (
    Connection,
    Integer,
    LargeBinary,
    MetaData,
    Row,
    TableClause,
    column,
    func,
    inspect,
    select,
    table,
)
from sqlalchemy.dialects.postgresql import TSVECTOR

import registry
from registry.errors import InputError
from registry.server.db.engine import Database
from registry.server.db.schema import metadata

# MERGED The tables that a database really has, whichever release made them.

_VERSION = table("alembic_version", column("version_num"))
# A stamp must never come back, since caches go by it.
_OWN_TO_A_DATABASE = (_VERSION.name, "stamp")
_VIRTUAL = "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE%'"
_SHADOWS = ("", "_config", "_content", "_data", "_docsize", "_idx")


def is_empty(db: Connection) -> bool:
    return not inspect(db).get_table_names()


def schema_version(db: Connection) -> str | None:
    """Return the last migration applied, or None if this is not a registry's database."""
    return db.scalar(select(_VERSION)) if inspect(db).has_table(_VERSION.name) else None


def stored_tables(db: Connection) -> dict[str, TableClause]:
    """Return the tables in an order that loads. Search indexes refill by themselves."""
    inspector = inspect(db)
    virtual = db.exec_driver_sql(_VIRTUAL).scalars() if db.dialect.name == "sqlite" else ()
    skipped = {*_OWN_TO_A_DATABASE, *(name + suffix for name in virtual for suffix in _SHADOWS)}
    ordered = [name for name, _ in inspector.get_sorted_table_and_fkc_names() if name]
    tables = {}
    # With `state` last, the triggers that count changes have no row to update during a load.
    for name in sorted(ordered, key=lambda name: name == "state"):
        if name not in skipped:
            columns = [
                column(each["name"], each["type"])
                for each in inspector.get_columns(name)
                if not each.get("computed") and not isinstance(each["type"], TSVECTOR)
            ]
            tables[name] = table(name, *columns)
    return tables


def binary_columns(source: TableClause) -> list[str]:
    return [each.name for each in source.c if isinstance(each.type, LargeBinary)]


def stream_rows(db: Connection, source: TableClause) -> Iterator[Row[Any]]:
    """Yield every row in order of its key, holding few at a time."""
    key = inspect(db).get_pk_constraint(source.name)["constrained_columns"]
    query = select(source).order_by(*(source.c[name] for name in key))
    # One file can be 16 MiB, and one listing or trace a few MiB.
    page = 1 if binary_columns(source) else 20
    with db.execute(query.execution_options(yield_per=page)) as rows:
        yield from rows


@contextmanager
def revision_held(db: Connection) -> Iterator[None]:
    """Draw no stamp during a load. The caller must write to `state` afterwards, to draw one.

    PostgreSQL would draw one for each row, each slower than the last.
    """
    if db.dialect.name != "postgresql":
        yield
        return
    db.exec_driver_sql("ALTER TABLE state DISABLE TRIGGER USER")
    yield  # A failure rolls the transaction back, and that statement with it.
    db.exec_driver_sql("ALTER TABLE state ENABLE TRIGGER USER")


def reset_sequences(db: Connection, loaded: TableClause) -> None:
    """Make PostgreSQL number new rows after the loaded ones, as SQLite does by itself."""
    if db.dialect.name != "postgresql":
        return
    quoted = db.dialect.identifier_preparer.quote(loaded.name)
    for each in loaded.c:
        if isinstance(each.type, Integer) and (
            sequence := db.scalar(select(func.pg_get_serial_sequence(quoted, each.name)))
        ):
            following = (db.scalar(select(func.max(each))) or 0) + 1
            db.execute(select(func.setval(sequence, following, False)))


def migrate(database: Database) -> None:
    """Apply what is missing, in one transaction. Servers that start together take turns."""
    with database.read() as db:
        if schema_version(db) == _last_revision():
            return
    with database.write() as db:
        upgrade(db)


def upgrade(db: Connection, revision: str = "head") -> None:
    """Apply migrations up to `revision`, inside the caller's write transaction."""
    # Alembic costs a worker 8 MB for life, and most starts have nothing to migrate.
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config()
    config.set_main_option("script_location", str(_scripts()).replace("%", "%%"))
    config.attributes["connection"] = db
    try:
        command.upgrade(config, revision)
    except CommandError as error:
        raise InputError(
            f"This release cannot use the database's schema: {error}.",
            code="newer_database",
            hint="A newer release has probably used it. Upgrade script-registry.",
        ) from error


def _last_revision() -> str:
    """Each migration's file starts with its revision, and those count up."""
    return max(file.name.partition("_")[0] for file in _scripts().glob("versions/[0-9]*.py"))


def _scripts() -> Path:
    package = Path(registry.__file__).parent
    installed = package / "_migrations"
    return installed if installed.is_dir() else package.parent / "migrations"


_MODULES_WITH_TABLES = (
    "admin.webhook",
    "auth.store",
    "bench.store",
    "catalogue.search",
    "catalogue.store",
    "db.state",
    "log.store",
    "runs.store",
    "verdicts.store",
)


def complete_metadata() -> MetaData:
    """Return the metadata with every feature's tables in it."""
    for module in _MODULES_WITH_TABLES:
        importlib.import_module(f"registry.server.{module}")
    return metadata
