"""Matching by meaning: embeddings of descriptions and entries, from the model in the settings.

A thread of each worker loads the model, embeds what is new and keeps every vector in memory.
No request waits for it. Vectors are stored, so that a restart or another worker reuses them.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sqlalchemy import (
    Column,
    ForeignKeyConstraint,
    LargeBinary,
    Table,
    bindparam,
    select,
    text,
)

from registry.content.text.words import words_in
from registry.server.catalogue.index import MAX_ENTRIES_LISTED, search_texts, stored_entries
from registry.server.catalogue.store import bundles
from registry.server.context import Context
from registry.server.db.schema import Identifier, metadata
from registry.server.db.state import read_revision

if TYPE_CHECKING:
    from registry.server.catalogue.vectors import Model, Vectors

#: A name and a digest.
Key = tuple[str, str]
#: The versions nearest to a query, in order, and how similar each is to it, then its entries.
Nearest = dict[Key, list[float]]

search_embeddings = Table(
    "search_embeddings",
    metadata,
    Column("name", Identifier, primary_key=True),
    Column("digest", Identifier, primary_key=True),
    Column("model", Identifier, primary_key=True),
    Column("vectors", LargeBinary, nullable=False),
    ForeignKeyConstraint(
        ["name", "digest"], [search_texts.c.name, search_texts.c.digest], ondelete="CASCADE"
    ),
)

_POLL_SECONDS, _RETRY_SECONDS = 1, 300
_BATCH = 100
#: Until then a search says that it matches by words alone.
_LOADING = "Matching by words alone, until the search model has loaded."
_NO_EXTRA = "Matching by words alone: the server lacks the `search` extra."
_NO_MODEL = (
    "Matching by words alone: the search model did not load. The server's log has the cause."
)

_texts, _stored = search_texts.c, search_embeddings.c
_DESCRIBED = (
    select(_texts.name, _texts.digest, bundles.c.description, _texts.entries, _stored.vectors)
    .join_from(search_texts, bundles)
    .outerjoin(
        search_embeddings,
        (_stored.name == _texts.name)
        & (_stored.digest == _texts.digest)
        & (_stored.model == bindparam("model")),
    )
    .where(_texts.name.in_(bindparam("names")))
)
_SAVE = text(
    "INSERT INTO search_embeddings (name, digest, model, vectors) "
    "SELECT name, digest, :model, :vectors FROM search_texts "
    "WHERE name = :name AND digest = :digest ON CONFLICT DO NOTHING"
)

logger = logging.getLogger(__name__)


class Embeddings:
    """One worker's model and vectors. `notice` says why matching by meaning is incomplete."""

    def __init__(self, context: Context) -> None:
        self._context, self._source = context, context.settings.search_model
        self._stop = threading.Event()
        self._model: Model | None = None
        self._vectors: Vectors | None = None
        self._revision: str | None = None
        self.notice = _LOADING if self._source else None

    @property
    def is_ready(self) -> bool:
        return self._vectors is not None

    def nearest(self, query: str) -> Nearest:
        model, vectors = self._model, self._vectors
        return vectors.nearest(model.embed([query])) if model and vectors else {}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Keep the vectors current in the background, if a model is set."""
        thread = threading.Thread(target=self._keep_current, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            if self._model:  # A download cannot be interrupted, and holds nothing to close.
                thread.join()

    def _keep_current(self) -> None:
        while self._source and not self._stop.is_set():
            try:
                self._model = self._model or self._load(self._source)
                self._update(self._model)
            except ImportError as error:
                self.notice = _NO_EXTRA
                logger.warning("%s %s. Install it: pip install '.[search]'", _NO_EXTRA, error)
                return
            except Exception as error:
                self.notice = self.notice if self._model else _NO_MODEL
                logger.warning("Embedding with %s failed: %s", self._source, error)
            self._stop.wait(_POLL_SECONDS if self._model else _RETRY_SECONDS)

    def _load(self, source: str) -> "Model":
        from registry.server.catalogue.vectors import Model

        return Model(source)

    def _update(self, model: "Model") -> None:
        """Drop the vectors of what has left the index, and add those of what has entered it."""
        from registry.server.catalogue.vectors import Vectors

        with self._context.database.read() as db:
            revision = read_revision(db)
            if revision == self._revision and self._vectors:
                return
            keys = {
                (name, digest) for name, digest in db.execute(select(_texts.name, _texts.digest))
            }
        vectors = (self._vectors or Vectors.empty(model)).keeping(keys)
        missing = sorted(keys.difference(vectors.keys))
        for start in range(0, len(missing), _BATCH):
            added = dict(self._read_or_embed(model, set(missing[start : start + _BATCH])))
            if self._stop.is_set():
                return
            self._vectors = vectors = vectors.adding(added)
            left = len(missing) - start - _BATCH
            self.notice = (
                f"{left:,} versions are still matched by words alone." if left > 0 else None
            )
        self._vectors, self._revision, self.notice = vectors, revision, None

    def _read_or_embed(self, model: "Model", keys: set[Key]) -> Iterator[tuple[Key, bytes]]:
        with self._context.database.read() as db:
            wanted = {"model": model.fingerprint, "names": [name for name, _ in keys]}
            rows = [row for row in db.execute(_DESCRIBED, wanted) if (row[0], row[1]) in keys]
        new = []
        for name, digest, description, entries, vectors in rows:
            if vectors is None and not self._stop.is_set():
                vectors = model.embed(_sentences(name, description, entries))
                new.append({"name": name, "digest": digest, "vectors": vectors})
            yield (name, digest), vectors
        if new:
            with self._context.database.write(exclusive=False) as db:
                db.execute(_SAVE, [row | {"model": model.fingerprint} for row in new])


def _sentences(name: str, description: str, entries: str) -> list[str]:
    """Return what is embedded of a version: itself, and then each entry."""
    label = " ".join(words_in(name.rpartition("/")[2]))
    listed = stored_entries(entries)[:MAX_ENTRIES_LISTED]
    return [
        f"{label}: {description}",
        *(f"{label}, {' '.join(words_in(each.stem))}: {each.description}" for each in listed),
    ]
