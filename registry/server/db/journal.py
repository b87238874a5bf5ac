"""The change journal: which names and digests a write touched, so that caches keep the rest.

A write is journalled only if it lists them, with `Context.write(only=...)`. Any other change, such
as a trust change, a hand edit or a restore, leaves a gap between two revisions, and a worker that
meets a gap drops all that it has cached.
"""

import json
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Table, Text, delete, insert

from registry.core.statements import Head
from registry.server.db.schema import Identifier, Serial, metadata

_ROWS = 1000
_MAX_REMEMBERED = 50_000

change_journal = Table(
    "change_journal",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("parent", Identifier, nullable=False, index=True),
    Column("revision", Identifier, nullable=False),
    Column("subjects", Text, nullable=False),
    Column("head", Text, nullable=False),
)

_ADD = insert(change_journal).returning(change_journal.c.number)
#: The journalled writes after a revision, in order. There may be gaps between them.
CHANGES_SINCE = (
    "SELECT parent, revision, subjects, head FROM change_journal "
    "WHERE number >= (SELECT min(number) FROM change_journal WHERE parent = ?) ORDER BY number"
)


class JournalWrite(NamedTuple):
    """One write, from the revision `parent` to `revision`. `head` is the log's head after it."""

    parent: str
    revision: str
    subjects: Collection[str]
    head: Head | None


def add_change(db: Connection, change: JournalWrite) -> None:
    encoded = {"subjects": json.dumps(list(change.subjects)), "head": json.dumps(change.head)}
    number = db.execute(_ADD, change._asdict() | encoded).scalar_one()
    if number % _ROWS == 0:
        db.execute(delete(change_journal).where(change_journal.c.number < number - _ROWS))


def read_changes(rows: Iterable[Any]) -> list[JournalWrite]:
    """Read the rows of `CHANGES_SINCE`."""
    changes = []
    for parent, revision, subjects, stored_head in rows:
        head = json.loads(stored_head)
        changes.append(JournalWrite(parent, revision, json.loads(subjects), head and Head(*head)))
    return changes


class RevisionHistory:
    """The unbroken run of revisions that one worker has followed. Not thread-safe."""

    def __init__(self) -> None:
        self.latest: str | None = None
        self._positions: dict[str | None, int] = {}
        self._heads: dict[str | None, Head | None] = {}
        self._changed_at: dict[str, int] = {}

    def advance(self, revision: str | None, changes: Iterable[JournalWrite]) -> None:
        """Follow the changes to `revision`, or start again from it if they do not lead there."""
        for change in changes:
            if self.latest == revision or change.parent != self.latest:
                break
            self.latest = change.revision
            self._positions[change.revision] = position = len(self._positions)
            self._heads[change.revision] = change.head
            self._changed_at.update(dict.fromkeys(change.subjects, position))
        size = len(self._positions) + len(self._changed_at)
        if self.latest != revision or size > _MAX_REMEMBERED:
            self.latest, self._positions = revision, {revision: 0}
            self._heads, self._changed_at = {}, {}

    def is_unchanged(self, subjects: Iterable[str], then: str | None, now: str | None) -> bool:
        """Say whether it is certain that no write between two revisions touched these subjects."""
        if then is None or now is None:
            return False
        if then == now:
            return True
        start = self._positions.get(then)
        if start is None or self._positions.get(now, -1) < start:
            return False
        return all(self._changed_at.get(subject, 0) <= start for subject in subjects)

    def head_at(self, revision: str | None) -> Head | None:
        """Return the log's head at a revision that a journalled write led to."""
        return self._heads.get(revision)
