"""Entries in the search index, which is made again from the stored bundles, and embeddings."""

from contextlib import suppress

import sqlalchemy as sa
from alembic import op

from registry.bundles.metadata import read_metadata
from registry.bundles.step import read_step
from registry.errors import RegistryError
from registry.server.catalogue.index import indexed_row
from registry.server.catalogue.store import read_bundle

revision = "0016"
down_revision = "0015"

IDENTIFIER = sa.String().with_variant(sa.String(collation="C"), "postgresql")

OLD_FIELDS = ("name_words", "description_words", "docs_words")
FIELDS = {"summary": ("name_words", "summary_words"), "docs": ("main_words", "docs_words")}
WRITTEN = ("size", "graph", "entries", "sketch", *FIELDS["summary"], *FIELDS["docs"])


def upgrade() -> None:
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    if is_sqlite:
        for action in ("insert", "delete", "update"):
            op.execute(f"DROP TRIGGER fulltext_{action}")
        op.execute("DROP TABLE fulltext")
    else:
        for field in OLD_FIELDS:
            op.drop_column("search_texts", f"fulltext_{field}")
    for change in (
        "RENAME COLUMN docs_size TO size",
        "RENAME COLUMN description_words TO summary_words",
        "ADD COLUMN graph INTEGER NOT NULL DEFAULT 0",
        "ADD COLUMN sketch TEXT NOT NULL DEFAULT '[[], []]'",
        "ADD COLUMN main_words TEXT NOT NULL DEFAULT ''",
    ):
        op.execute(f"ALTER TABLE search_texts {change}")
    _index_again(op.get_bind())
    for part, fields in FIELDS.items():
        for statement in _fts5_index(f"fulltext_{part}", fields) if is_sqlite else _gin(fields):
            op.execute(statement)
    op.create_table(
        "search_embeddings",
        *(sa.Column(each, IDENTIFIER, nullable=False) for each in ("name", "digest", "model")),
        sa.Column("vectors", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("name", "digest", "model", name="pk_search_embeddings"),
        sa.ForeignKeyConstraint(
            ["name", "digest"],
            ["search_texts.name", "search_texts.digest"],
            name="fk_search_embeddings_name_digest",
            ondelete="CASCADE",
        ),
    )


def _index_again(db: sa.Connection) -> None:
    """Damaged content keeps the words that it had, and offers no entry."""
    db.execute(sa.text("UPDATE search_texts SET entries = '[]'"))
    columns = ", ".join(f"{column} = :{column}" for column in WRITTEN)
    update = sa.text(f"UPDATE search_texts SET {columns} WHERE name = :name AND digest = :digest")
    for name, digest in db.execute(sa.text("SELECT name, digest FROM search_texts")).all():
        with suppress(RegistryError):
            bundle = read_bundle(db, digest)
            db.execute(update, indexed_row(name, bundle, read_step(bundle), read_metadata(bundle)))


def _fts5_index(table: str, fields: tuple[str, ...]) -> list[str]:
    columns = ", ".join(fields)
    new, old = (", ".join(f"{row}.{c}" for c in ("id", *fields)) for row in ("new", "old"))
    add = f"INSERT INTO {table} (rowid, {columns}) VALUES ({new});"
    drop = f"INSERT INTO {table} ({table}, rowid, {columns}) VALUES ('delete', {old});"
    return [
        f"CREATE VIRTUAL TABLE {table} USING fts5({columns}, content = 'search_texts', "
        "content_rowid = 'id', tokenize = 'porter ascii')",
        f"INSERT INTO {table} ({table}) VALUES ('rebuild')",
        f"CREATE TRIGGER {table}_insert AFTER INSERT ON search_texts BEGIN {add} END",
        f"CREATE TRIGGER {table}_delete AFTER DELETE ON search_texts BEGIN {drop} END",
        f"CREATE TRIGGER {table}_update AFTER UPDATE ON search_texts BEGIN {drop} {add} END",
    ]


def _gin(fields: tuple[str, ...]) -> list[str]:
    # A vector for each field lets the index alone say where a word is. None needs positions.
    return [
        statement
        for field in fields
        for statement in (
            f"ALTER TABLE search_texts ADD COLUMN fulltext_{field} tsvector "
            f"GENERATED ALWAYS AS (strip(to_tsvector('english', {field}))) STORED",
            f"CREATE INDEX fulltext_{field}_index ON search_texts USING gin (fulltext_{field}) "
            "WITH (fastupdate = off)",
        )
    ]
