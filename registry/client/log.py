"""The client's copy of the log: stored with an index by name, and updated from the server.

The copy is there so that a shorter or forked log is noticed. It is not trusted: whatever is read
from it is verified from the pin again.
"""

import json
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from registry.client.endpoints import Endpoints, Json
from registry.errors import ConflictError, RegistryError, TrustError
from registry.trust.log import Log
from registry.trust.statements import Head, LogEntry, Statement

# Entries on keys and policy are indexed under this, which is not a name.
_TRUST = ""
# The file's `user_version`, as SQLite starts it. Any later layout must set another.
_FORMAT = 0
_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (
    seq INTEGER PRIMARY KEY, statement BLOB NOT NULL, signature TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS mentions (
    name TEXT NOT NULL, seq INTEGER NOT NULL, PRIMARY KEY (name, seq)) WITHOUT ROWID;
"""
_EXCERPT = """
SELECT statement, signature FROM entries WHERE seq <= ? AND seq IN (
    SELECT seq FROM mentions WHERE name IN (SELECT value FROM json_each(?))) ORDER BY seq
"""


class LogStore:
    """One file for each pin. Many processes can share it, and it can be read without writing."""

    def __init__(self, folder: Path, pin: str) -> None:
        self.pin = pin
        self.path = folder / f"{pin.removeprefix('sha256:')}.db"

    def head(self) -> Head | None:
        if not self.path.exists():
            return None
        with self._open() as db:
            return _head(db)

    def hash_at(self, seq: int) -> str | None:
        with self._open() as db:
            row = db.execute("SELECT statement FROM entries WHERE seq = ?", (seq,)).fetchone()
            return None if row is None else _entry(row[0], "null").hash

    def entries(self, after: int = 0) -> list[LogEntry]:
        """Return the entries after a sequence number, as they are stored."""
        with self._open() as db:
            query = "SELECT statement, signature FROM entries WHERE seq > ? ORDER BY seq"
            return [_entry(*row) for row in db.execute(query, (after,))]

    def excerpt(self, head: Head, names: Collection[str]) -> Log:
        """Verify and return the entries on trust and on these names, up to a stored head."""
        with self._open() as db:
            rows = db.execute(_EXCERPT, (head.seq, json.dumps([_TRUST, *names]))).fetchall()
        try:
            return Log.replay_excerpt(self.pin, head, (_entry(*row) for row in rows), set(names))
        except TrustError as error:
            raise self._damaged(error.message) from error

    def add(self, first_seq: int, entries: Sequence[LogEntry]) -> None:
        """Store verified entries. Another process may have stored some of them already."""
        with self._open() as db, db:
            db.execute("BEGIN IMMEDIATE")
            _insert(db, first_seq, entries)

    def switch_branch(self, abandoned: Head, shared: int, entries: Sequence[LogEntry]) -> None:
        """Put verified entries in place of those after entry `shared`, which end at `abandoned`."""
        with self._open() as db, db:
            db.execute("BEGIN IMMEDIATE")
            if _head(db) != abandoned:
                raise ConflictError(
                    "Another process changed the stored log meanwhile.",
                    code="head_moved",
                    hint="Run the command again.",
                )
            db.execute("DELETE FROM entries WHERE seq > ?", (shared,))
            db.execute("DELETE FROM mentions WHERE seq > ?", (shared,))
            _insert(db, shared + 1, entries)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as db:
                self._require_known_format(db)
                db.executescript(_SCHEMA)
                yield db
        except (OSError, sqlite3.OperationalError) as error:
            raise RegistryError(
                f"Cannot store the verified log in {self.path}: {error}.",
                code="home_unusable",
                hint="Set REGISTRY_HOME to a folder that you can write to.",
            ) from error
        except sqlite3.DatabaseError as error:
            raise self._damaged(f"{error}.") from error

    def _require_known_format(self, db: sqlite3.Connection) -> None:
        if db.execute("PRAGMA user_version").fetchone()[0] != _FORMAT:
            raise TrustError(
                f"The log stored in {self.path} has a format that this release does not know.",
                code="unknown_format",
                hint="Upgrade script-registry, or give this release a REGISTRY_HOME of its own.",
            )

    def _damaged(self, cause: str) -> TrustError:
        return TrustError(
            f"The log stored in {self.path} does not verify. {cause}",
            hint="Find out what changed that file. Deleting it fetches the log again, and forgets "
            "what this client has seen.",
        )


def forked(seq: int) -> TrustError:
    """Return the error for a server whose log has forked from the stored one."""
    return TrustError(
        f"The server's log differs, by entry {seq}, from the one that this client verified.",
        code="log_rollback",
        hint="Tell the operator. If the registry was restored, run: registry log rejoin",
    )


def follow(api: Endpoints, store: LogStore, known: Head | None, answer: Json) -> Head:
    """Verify and store the log up to the head in a server's answer, and return the new head.

    `known` is the head that was stored before the server was asked. A later one may come from
    another process's later request, and would make an honest server look behind.
    """
    claimed = claimed_head(api, store, answer)
    if known is not None and (claimed is None or claimed.seq < known.seq):
        raise TrustError(
            f"The server's log has {claimed.seq if claimed else 0} entries, and this client has "
            f"already verified {known.seq}.",
            code="log_rollback",
            hint="Tell the operator. If the registry was restored, run: registry log push"
            if claimed
            else "Tell the operator. If its trust was reset, you will need its new pin.",
        )
    if claimed is None:
        raise _bad_log("It has no entries.")
    if claimed == known:
        return claimed
    if known is not None and claimed.seq == known.seq:
        raise forked(known.seq)
    head = _fetch_new(api, store, known, claimed.seq)
    if head is None or store.hash_at(claimed.seq) != claimed.hash:
        raise _bad_log("It does not lead to the head that the server names.")
    return head


def claimed_head(api: Endpoints, store: LogStore, answer: Json) -> Head | None:
    """Return the head that an answer names, unverified. Refuse one from another registry."""
    if answer.get("pin") not in (None, store.pin):
        raise TrustError(
            f"{api.url} is not the registry that the pin names.",
            code="wrong_registry",
            hint="Check the address. If its trust was reset, get the new pin from an approver and "
            f"run: registry login {api.url} --pin PIN",
        )
    return None if answer.get("head") is None else _read_head(answer["head"])


def replay_from_start(api: Endpoints, store: LogStore) -> tuple[Log, list[LogEntry]]:
    """Fetch and verify the server's whole log, without reading or changing the stored one."""
    claimed = claimed_head(api, store, api.status())
    log, entries = None, []
    for page in _pages_after(api, 0):
        log = Log.replay(store.pin, page) if log is None else log.extended(page)
        entries += page
    if log is None or claimed is None:
        raise _bad_log("It has no entries.")
    if claimed.seq > len(entries) or entries[claimed.seq - 1].hash != claimed.hash:
        raise _bad_log("It does not lead to the head that the server names.")
    return log, entries


def verify_from_start(api: Endpoints, store: LogStore) -> Log:
    """Verify the server's whole log again, and that it holds all that was verified before."""
    known = store.head()
    log, _ = replay_from_start(api, store)
    follow(api, store, known, {"head": log.head._asdict()})
    return log


def _pages_after(api: Endpoints, seq: int) -> Iterator[list[LogEntry]]:
    """Yield the server's entries after a sequence number, unverified, a page at a time."""
    while True:
        page = api.log_page(seq)
        items = page.get("items")
        if not isinstance(items, list) or not items:
            return
        try:
            entries = [LogEntry.from_json(item) for item in items]
        except TrustError as error:
            raise _bad_log(error.message) from error
        yield entries
        if page.get("next_cursor") is None:
            return
        seq += len(items)


def _fetch_new(api: Endpoints, store: LogStore, known: Head | None, last: int) -> Head | None:
    log = None if known is None else store.excerpt(known, ())
    for entries in _pages_after(api, known.seq if known else 0):
        log = _extend(store.pin, log, entries)
        store.add(log.head.seq - len(entries) + 1, entries)
        if log.head.seq >= last:
            break
    return None if log is None else log.head


def _extend(pin: str, log: Log | None, entries: list[LogEntry]) -> Log:
    try:
        return Log.replay(pin, entries, ()) if log is None else log.extended(entries)
    except TrustError as error:
        if log is None and entries[0].hash != pin:
            raise
        if log is not None and _follows_another(entries[0], log.head):
            raise forked(log.head.seq) from error
        raise _bad_log(
            error.message, error.hint if error.code == "unknown_format" else None
        ) from error


def _follows_another(entry: LogEntry, head: Head) -> bool:
    try:
        statement = Statement.decode(entry.data)
    except TrustError:
        return False
    return statement.seq == head.seq + 1 and statement.prev != head.hash


def _read_head(value: object) -> Head:
    try:
        return Head.from_json(value)
    except TrustError as error:
        raise _bad_log(error.message) from error


def _bad_log(cause: str, hint: str | None = None) -> TrustError:
    usual = "Tell the operator: the server or its database may have been tampered with."
    return TrustError(f"The server's log does not verify. {cause}", hint=hint or usual)


def _head(db: sqlite3.Connection) -> Head | None:
    row = db.execute("SELECT seq, statement FROM entries ORDER BY seq DESC LIMIT 1").fetchone()
    return None if row is None else Head(row[0], _entry(row[1], "null").hash)


def _insert(db: sqlite3.Connection, first_seq: int, entries: Sequence[LogEntry]) -> None:
    for seq, entry in enumerate(entries, first_seq):
        stored = db.execute("SELECT statement FROM entries WHERE seq = ?", (seq,)).fetchone()
        if stored is not None and stored[0] != entry.data:
            raise forked(seq)
        statement = Statement.decode(entry.data)
        names = statement.names | ({_TRUST} if statement.concerns_trust else set())
        row = (seq, entry.data, json.dumps(entry.signature))
        db.execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", row)
        db.executemany("INSERT OR IGNORE INTO mentions VALUES (?, ?)", [(n, seq) for n in names])


def _entry(statement: object, signature: str) -> LogEntry:
    data = statement if isinstance(statement, bytes) else str(statement).encode()
    try:
        return LogEntry(data, json.loads(signature))
    except (ValueError, TypeError):
        return LogEntry(data, {})
