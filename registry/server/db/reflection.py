"""Reading and loading the tables that a database has, whichever release made them."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import (
    Connection,
    Integer,
    LargeBinary,
    Row,
    TableClause,
    column,
    func,
    inspect,
    select,
    table,
)
from sqlalchemy.dialects.postgresql import TSVECTOR

# Left out of backups: restoring an old revision would make stale cache entries valid again.
# Embeddings are computed again.
_NOT_COPIED = ("alembic_version", "change_journal", "search_embeddings", "stamp")
_VIRTUAL = "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE%'"
_SHADOWS = ("", "_config", "_content", "_data", "_docsize", "_idx")


def is_empty(db: Connection) -> bool:
    return not inspect(db).get_table_names()


def stored_tables(db: Connection) -> dict[str, TableClause]:
    """Return the tables in foreign-key order, without the search indexes that derive from them."""
    inspector = inspect(db)
    virtual = db.exec_driver_sql(_VIRTUAL).scalars() if db.dialect.name == "sqlite" else ()
    skipped = {*_NOT_COPIED, *(name + suffix for name in virtual for suffix in _SHADOWS)}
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


def stream_rows(db: Connection, source: TableClause) -> Generator[Row[Any]]:
    """Yield every row in order of its key, holding few at a time."""
    key = inspect(db).get_pk_constraint(source.name)["constrained_columns"]
    query = select(source).order_by(*(source.c[name] for name in key))
    # One file can be 16 MiB, and one listing or trace a few MiB.
    page = 1 if binary_columns(source) else 20
    with db.execute(query.execution_options(yield_per=page)) as rows:
        yield from rows


@contextmanager
def revision_trigger_disabled(db: Connection) -> Iterator[None]:
    """Disable the revision trigger for a bulk load. The caller must write to `state` afterwards.

    PostgreSQL would otherwise update the revision for each row, each time more slowly.
    """
    if db.dialect.name != "postgresql":
        yield
        return
    db.exec_driver_sql("ALTER TABLE state DISABLE TRIGGER USER")
    yield  # After a failure, the rollback enables the trigger again.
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
