"""Descriptions and search words, read again from the stored bundles' help text."""

from contextlib import suppress

import sqlalchemy as sa
from alembic import op

from registry.bundles.metadata import read_metadata
from registry.bundles.step import read_step
from registry.errors import RegistryError
from registry.server.catalogue.index import indexed_row
from registry.server.catalogue.store import read_bundle

revision = "0019"
down_revision = "0018"

WRITTEN = ("size", "entries", "sketch", "name_words", "summary_words", "main_words", "docs_words")


def upgrade() -> None:
    """Damaged content keeps the description and the words that it had."""
    db = op.get_bind()
    columns = ", ".join(f"{column} = :{column}" for column in WRITTEN)
    index = sa.text(f"UPDATE search_texts SET {columns} WHERE name = :name AND digest = :digest")
    describe = sa.text("UPDATE bundles SET description = :description WHERE digest = :digest")
    names: dict[str, list[str]] = {}
    for name, digest in db.execute(sa.text("SELECT name, digest FROM search_texts")):
        names.setdefault(digest, []).append(name)
    for digest in db.scalars(sa.text("SELECT digest FROM bundles WHERE purged_at IS NULL")).all():
        with suppress(RegistryError):
            bundle = read_bundle(db, digest)
            about = read_metadata(bundle)
            db.execute(describe, {"description": about.description, "digest": digest})
            for name in names.get(digest, ()):
                db.execute(index, indexed_row(name, bundle, read_step(bundle), about))
    # The server embeds the new descriptions when it starts.
    op.execute("DELETE FROM search_embeddings")
