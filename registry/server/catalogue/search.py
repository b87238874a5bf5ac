"""Full-text search of names, descriptions and docs: the indexed words, ranking and results.

Each database derives its own index from the table `search_texts`, in objects named `fulltext…`: an
FTS5 table updated by triggers, or generated vectors. So a backup needs only that table.
"""

import json
import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from sqlalchemy import (
    Column,
    Connection,
    ForeignKey,
    Integer,
    Table,
    Text,
    UniqueConstraint,
    delete,
    func,
    insert,
    select,
    text,
)

from registry.bundles.metadata import Metadata
from registry.bundles.scripts import scripts_in
from registry.bundles.step import read_step
from registry.errors import CorruptError, InputError
from registry.server.catalogue import store
from registry.server.catalogue.services import VersionStatus, version_status
from registry.server.catalogue.store import bundles, names
from registry.server.context import Context, Transaction
from registry.server.db.schema import Identifier, metadata
from registry.server.runs import usage
from registry.server.verdicts import services as verdicts_services
from registry.text.words import query_words, words_in
from registry.trust.bundle import Bundle
from registry.trust.names import Reference
from registry.trust.verdict import Reason, approval_status

FIELDS = ("name_words", "description_words", "docs_words")

search_texts = Table(
    "search_texts",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("name", Identifier, nullable=False),
    Column("digest", Identifier, ForeignKey(bundles.c.digest), nullable=False),
    Column("docs_size", Integer, nullable=False),
    Column("entries", Text, nullable=False),
    *(Column(field, Text, nullable=False) for field in FIELDS),
    UniqueConstraint("name", "digest"),
)

# A word that ends in a digit is neither stemmed nor dropped as a stop word. Keeping that spelling
# too lets `configurat` find `configuration`, and `up` find `set-up`.
_VERBATIM = "0"
_MAX_CHARACTERS = 100_000
_MAX_LISTED_IDS = 5000


_WEIGHTS = dict(zip(FIELDS, (5.0, 2.5, 1.0), strict=True))
_PREFIX_WEIGHT = 0.4
_SATURATION = 3.0
#: Docs with more distinct words than this match by chance more often.
_TYPICAL_DOCS_SIZE = 300


MAX_ENTRIES_LISTED = 20
_RECENT_VERSIONS = 5

# `run` settles unknown health by itself, by running the checks first.
RUNNABLE = (Reason.OK, Reason.HEALTH_UNKNOWN)


class Searchable(NamedTuple):
    """What is indexed of a bundle: the words of each field, and the names of its entries."""

    name_words: list[str]
    description_words: list[str]
    docs_words: list[str]
    entries: list[str]


class Indexed(NamedTuple):
    id: int
    name: str
    digest: str
    docs_size: int
    newest: str


_NEXT_ID = select(func.coalesce(func.max(search_texts.c.id), 0) + 1).scalar_subquery()
_ADD_TEXT = insert(search_texts).values(id=_NEXT_ID).inline()


def save_text(db: Connection, name: str, digest: str, found: Searchable) -> None:
    """Add a version's words, unless they are there."""
    if entries_of(db, name, digest) is not None:
        return
    row = {
        "name": name,
        "digest": digest,
        "docs_size": len(found.docs_words),
        "entries": json.dumps(found.entries),
        "name_words": _with_verbatim(found.name_words),
        "description_words": _with_verbatim(found.description_words),
        "docs_words": " ".join(found.docs_words)[:_MAX_CHARACTERS],
    }
    db.execute(_ADD_TEXT, row)


def keep_only(db: Connection, name: str, digests: Collection[str]) -> None:
    others = (search_texts.c.name == name) & search_texts.c.digest.not_in(digests)
    db.execute(delete(search_texts).where(others))


def erase_texts(db: Connection, digests: Collection[str]) -> None:
    """Remove these bundles' words, under every name."""
    db.execute(delete(search_texts).where(search_texts.c.digest.in_(digests)))
    if db.dialect.name == "sqlite":
        # FTS5 records a deletion by writing the words once more, until its segments are merged.
        db.execute(text("INSERT INTO fulltext (fulltext) VALUES ('rebuild')"))


def entries_of(db: Connection, name: str, digest: str) -> list[str] | None:
    version = (search_texts.c.name == name) & (search_texts.c.digest == digest)
    stored = db.scalar(select(search_texts.c.entries).where(version))
    return None if stored is None else list(json.loads(stored))


def count_texts(db: Connection) -> int:
    return db.scalar(select(func.count()).select_from(search_texts)) or 0


def ids_matching(db: Connection, field: str, word: str, *, as_prefix: bool) -> set[int]:
    """Return the texts whose field has the word in any inflection, or a word that starts so.

    `word` comes from `words_in`, so it holds nothing that either query language acts on.
    """
    if db.dialect.name == "sqlite":
        query = "SELECT group_concat(rowid) FROM fulltext WHERE fulltext MATCH :terms"
        terms = f'{field}: "{word}"{"*" * as_prefix}'
    else:
        query = (
            "SELECT string_agg(id::text, ',') FROM search_texts "
            f"WHERE fulltext_{field} @@ to_tsquery('english', :terms)"
        )
        terms = f"{word}:*" if as_prefix else word
        terms += f" | {word}{_VERBATIM}" * (word.isalpha() and field != "docs_words")
    ids = db.scalar(text(query), {"terms": terms})
    return set(map(int, ids.split(","))) if ids else set()


def prefer_index(db: Connection) -> None:
    """Disable sequential scans: PostgreSQL's planner ignores the cost of unpacking long vectors."""
    if db.dialect.name == "postgresql":
        db.execute(text("SET LOCAL enable_seqscan = off"))


def read_indexed(db: Connection, ids: Collection[int]) -> list[Indexed]:
    texts = search_texts.c
    query = select(texts.id, texts.name, texts.digest, texts.docs_size, names.c.digest)
    query = query.join_from(search_texts, names, names.c.name == texts.name)
    if len(ids) <= _MAX_LISTED_IDS:
        query = query.where(texts.id.in_(ids))
    return [Indexed(*row) for row in db.execute(query).all() if row[0] in ids]


def ranked(db: Connection, query: str) -> list[Indexed]:
    """Return every text that has any of the query's words, the best match first.

    The score follows BM25: a rare word counts for more, and repeats soon stop counting.
    PostgreSQL's own ranking ignores rarity, and ranking here gives one order on both databases.
    """
    words = query_words(query)
    prefer_index(db)
    total = count_texts(db)
    scores: dict[int, float] = defaultdict(float)
    matched: Counter[int] = Counter()
    for word in words:
        weights = _weights(db, word)
        rarity = math.log(1 + (total + 1) / (len(weights) + 0.5))
        matched.update(weights.keys())
        for text_id, weight in weights.items():
            scores[text_id] += rarity * weight / (weight + _SATURATION)
    typed = "-".join(query.lower().split())

    def order(found: Indexed) -> tuple[bool, bool, float, int, str]:
        score = scores[found.id] * math.sqrt(matched[found.id])
        score /= 1 + 0.1 * math.log(max(1, found.docs_size / _TYPICAL_DOCS_SIZE))
        name = found.name
        return name != typed, name.rpartition("/")[2] != typed, -score, len(name), name

    return sorted(read_indexed(db, scores), key=order)


class Hit(NamedTuple):
    """A version that matches. `status` is the reason that a check of `ref` gives.

    Unless `approved`, no one has vouched for its description or its entries' names.
    """

    version_status: VersionStatus
    ref: str
    status: str
    detail: str
    approved: bool
    entries: list[str]
    recent_runs: int
    cursor: str

    @property
    def runnable(self) -> bool:
        return self.status in RUNNABLE

    @property
    def command(self) -> str | None:
        """The command that runs its first entry, if it has one."""
        if not self.entries:
            return None
        is_implied = len(self.entries) == 1 or "default" in self.entries
        entry = [] if is_implied else [f"--entry={self.entries[0]}"]
        return shlex.join(["registry", "run", self.ref, *entry])


class _Candidate(NamedTuple):
    name: str
    digest: str
    is_newest: bool
    cursor: str


def search(
    context: Context, query: str, *, runnable: bool = False, cursor: str = "", limit: int = 100
) -> list[Hit]:
    """Return one hit a name: the best first, or for an empty query all in order of name.

    A name whose edit waits is also found by its approved content, as `NAME@approved`. To go on
    after a hit, pass its `cursor`.
    """
    with context.read() as tx:
        find = _matching if query.strip() else _all_names
        return list(islice(_hits(tx, find(tx, query, runnable, cursor), runnable), limit))


def searchable(name: str, bundle: Bundle, described: Metadata) -> Searchable:
    """Return the words to index for a bundle."""
    # A script that is published with its libraries is the one that the name ends with.
    scripts = sorted(scripts_in(bundle), key=lambda path: not f"/{name}".endswith(f"/{path}"))
    entries = (list(read_step(bundle).entries) or scripts)[:MAX_ENTRIES_LISTED]
    docs = words_in(" ".join([*entries, described.docs]))
    return Searchable(words_in(name), words_in(described.description), docs, entries)


def index(tx: Transaction, name: str, digest: str, found: Searchable) -> None:
    """Make a name's newest content searchable, and drop what is neither current nor recent."""
    save_text(tx.db, name, digest, found)
    with suppress(CorruptError):  # With a damaged log it is unknown which to keep.
        current = _current(tx, name)
        # A review that began before this publish can still make an earlier version current.
        recent = (each.digest for each in store.versions_of(tx.db, name, None, _RECENT_VERSIONS))
        waiting = takewhile(lambda each: each != current, recent)
        keep_only(tx.db, name, {digest, current or digest, *waiting})


def _with_verbatim(words: Sequence[str]) -> str:
    return " ".join([*words, *(word + _VERBATIM for word in words if word.isalpha())])


def _weights(db: Connection, word: str) -> dict[int, float]:
    weights: dict[int, float] = defaultdict(float)
    for field, weight in _WEIGHTS.items():
        whole = ids_matching(db, field, word, as_prefix=False)
        for text_id in whole:
            weights[text_id] += weight
        # Nearly every doc has a word that starts with any one or two letters.
        if len(word) > 2 or field == "name_words":
            for text_id in ids_matching(db, field, word, as_prefix=True) - whole:
                weights[text_id] += weight * _PREFIX_WEIGHT
    return weights


def _matching(tx: Transaction, query: str, runnable: bool, cursor: str) -> Iterator[_Candidate]:
    if cursor and not (cursor.isascii() and cursor.isdigit()):
        raise InputError("The cursor is not one of this search.", hint="Start again without it.")
    found = ranked(tx.db, query)
    by_newest = {each.name for each in found if each.digest == each.newest}
    for position, each in islice(enumerate(found, 1), min(int(cursor or 0), len(found)), None):
        is_newest = each.digest == each.newest
        if each.name in by_newest and not runnable:
            is_shown = is_newest
        else:
            is_shown = each.digest == _current(tx, each.name)
        if is_shown:
            yield _Candidate(each.name, each.digest, is_newest, str(position))


def _all_names(tx: Transaction, _query: str, runnable: bool, cursor: str) -> Iterator[_Candidate]:
    for name, newest in store.newest_digests(tx.db).items():
        if name > cursor and (digest := _current(tx, name) if runnable else newest):
            yield _Candidate(name, digest, digest == newest, name)


def _hits(tx: Transaction, candidates: Iterable[_Candidate], runnable: bool) -> Iterator[Hit]:
    for name, digest, is_newest, cursor in candidates:
        version = store.find_version(tx.db, name, digest)
        if version is None:
            continue
        found, reference = version_status(tx, version), Reference(name, approved=not is_newest)
        status, detail = found.approval.reason.value, found.approval.detail
        if status == Reason.OK:
            verdict = verdicts_services.decide_from_database(tx, reference)
            status, detail = verdict.reason, verdict.detail
        own = approval_status(tx.log, name, digest, tx.now, as_current=False) if tx.log else None
        approved = own is not None and own.reason == Reason.OK
        entries = entries_of(tx.db, name, digest) or []
        runs = usage.recent_runs(tx.db, name, tx.now)
        hit = Hit(found, str(reference), status, detail, approved, entries, runs, cursor)
        if hit.runnable or not runnable:
            yield hit


def _current(tx: Transaction, name: str) -> str | None:
    return tx.log.record(name).current if tx.log else None
