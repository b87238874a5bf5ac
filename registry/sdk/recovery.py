"""Recovering after a restore: pushing lost entries, confirming the head, and rejoining a fork."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from registry.client.log_copy import LogStore, claimed_head, replay_from_start
from registry.client.session import Session
from registry.content.review.describe import describe
from registry.core.governance import Enrolled
from registry.core.heads import forked
from registry.core.log import Log
from registry.core.names import short
from registry.core.statements import MAX_ITEMS, Head, LogEntry, Pair, Refuse, Signer, Statement
from registry.errors import ConflictError, TrustError
from registry.sdk.log_export import write_export

# Well under the server's limits on a request.
_BATCH_ENTRIES, _BATCH_BYTES = 500, 2**20
_SUPERSEDED = "Newer content was approved on an abandoned branch of the log."


class PushResult(NamedTuple):
    """`missing` lists approved content, as NAME@DIGEST, that must be published again."""

    added: int
    head: Head
    restored: bool
    missing: list[str]


class RejoinResult(NamedTuple):
    """`repeated` and `superseded` were refused on the server. `dropped` must be signed again."""

    head: Head
    abandoned: Path | None = None
    repeated: Sequence[str] = ()
    superseded: Sequence[str] = ()
    dropped: Sequence[str] = ()


class _Branch(NamedTuple):
    log: Log
    entries: list[LogEntry]

    def statements(self, after: int) -> list[Statement]:
        return [Statement.decode(entry.data) for entry in self.entries[after:]]


class _LostRefusal(NamedTuple):
    signer: Signer
    body: Refuse
    time: float


def push(session: Session) -> PushResult:
    """Send the stored entries that the server lacks. Sending them again changes nothing."""
    store = session.log_store()
    known, claimed = store.head(), claimed_head(session.api, store, session.api.status())
    lacking = []
    if known and claimed and claimed.seq < known.seq:
        if store.hash_at(claimed.seq) != claimed.hash:
            raise forked(claimed.seq)
        lacking = store.entries(claimed.seq)
    answers = _send(session, lacking)
    added, last = sum(answer["added"] for answer in answers), answers[-1]
    return PushResult(added, session.sync(), last["restored"], last["missing"])


def confirm(session: Session, head_hash: str) -> dict[str, Any]:
    """End a restore at exactly this head, unless this client itself has seen further."""
    try:
        store = session.log_store()
    except TrustError as error:
        if error.code != "no_pin":
            raise
    else:
        known, claimed = store.head(), claimed_head(session.api, store, session.api.status())
        is_ahead = known and claimed and claimed.seq < known.seq
        if is_ahead and claimed and store.hash_at(claimed.seq) == claimed.hash:
            raise ConflictError(
                f"This client holds entries after {claimed.seq} that the server lacks.",
                code="log_rollback",
                hint="Send them first: registry log push",
            )
    return session.api.confirm_log(head_hash)


def rejoin(session: Session) -> RejoinResult:
    """Follow the server's branch, once it refuses whatever this client's branch refused."""
    store = session.log_store()
    own_entries = store.entries()
    theirs = _Branch(*replay_from_start(session.api, store))
    shared = _shared_length(own_entries, theirs.entries)
    if shared in (len(own_entries), len(theirs.entries)):
        return RejoinResult(session.sync())
    own = _Branch(Log.replay(store.pin, own_entries), own_entries)
    caller = _require_confirmed(session)
    _require_keys_removed(own, theirs, shared)
    lost = own.statements(shared)
    repeats = [each for statement in lost if (each := _repeat(statement, theirs.log, shared))]
    superseded = _superseded(own.log, theirs.log, shared)
    refusals = [*repeats, *_rejections(caller, superseded)]
    if refusals:
        theirs = _append(session, theirs.log, refusals)
    folder = _archive(store, own)
    store.switch_branch(own.log.head, shared, theirs.entries[shared:])
    return RejoinResult(
        theirs.log.head,
        folder,
        [str(pair) for repeat in repeats for pair in repeat.body.items],
        [str(pair) for pair in superseded],
        [describe(each, own.log.trust) for each in lost if not isinstance(each.body, Refuse)],
    )


def _send(session: Session, entries: Sequence[LogEntry]) -> list[dict[str, Any]]:
    """Send entries in one request or more, and return the answers."""
    return [session.api.push_log([each.to_json() for each in batch]) for batch in _batches(entries)]


def _batches(entries: Sequence[LogEntry]) -> Iterator[list[LogEntry]]:
    batch: list[LogEntry] = []
    size = 0
    for entry in entries:
        if batch and (len(batch) == _BATCH_ENTRIES or size + len(entry.data) > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(entry)
        size += len(entry.data)
    yield batch


def _shared_length(one: list[LogEntry], other: list[LogEntry]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((n for n, (a, b) in pairs if a.data != b.data), min(len(one), len(other)))


def _require_confirmed(session: Session) -> str:
    """Return the caller's name, or refuse: new entries now would fork clients yet to push."""
    status = session.api.status()
    if status["restored"]:
        raise ConflictError(
            "The server was restored, and its head is not confirmed yet.",
            code="restore_unconfirmed",
            hint="Rejoin as soon as an admin has run `registry log confirm`.",
        )
    return str(status["caller"])


def _require_keys_removed(own: _Branch, theirs: _Branch, shared: int) -> None:
    removed = [each for each in own.log.trust.keys.values() if each.removed is not None]
    if trusted := [each for each in removed if _is_still_trusted(each, theirs, shared)]:
        named = "; ".join(_how_removed(each, shared) for each in trusted)
        raise TrustError(
            f"This client's branch removed keys that the server still trusts: {named}.",
            code="key_still_trusted",
            hint="Have the governors remove them alike on the server, from a client that follows "
            "it or in the browser. Then rejoin.",
            keys=[each.key.id for each in trusted],
        )


def _is_still_trusted(removed: Enrolled, theirs: _Branch, shared: int) -> bool:
    there = theirs.log.trust.keys.get(removed.key.id)
    if there is None or there.removed is None:
        return there is not None
    if removed.compromised_since is None:
        return False
    void_from = there.compromised_since or len(theirs.entries) + 1
    return any(
        statement.signer.key == removed.key.id and statement.seq < void_from
        for statement in theirs.statements(_suspect_from(removed.compromised_since, shared) - 1)
    )


def _suspect_from(since: int, shared: int) -> int:
    """Translate `since` to the server's branch. After the fork, all of that branch is suspect."""
    return min(since, shared + 1)


def _how_removed(removed: Enrolled, shared: int) -> str:
    since = removed.compromised_since
    how = "retired" if since is None else f"compromised since entry {_suspect_from(since, shared)}"
    return f"{removed.person}'s key {short(removed.key.id)} ({how})"


def _repeat(statement: Statement, server: Log, shared: int) -> _LostRefusal | None:
    """Repeat a refusal with its author, time and note, so other clients of the branch know it."""
    body = statement.body
    if not isinstance(body, Refuse):
        return None
    identity = (body.label, statement.signer.name, statement.time, body.note)

    def is_repeated(pair: Pair) -> bool:
        refusals = server.record(pair.name).refusals.get(pair.digest, ())
        return any(r.seq > shared and (r.label, r.by, r.time, r.note) == identity for r in refusals)

    items = tuple(pair for pair in body.items if not is_repeated(pair))
    proposals = tuple(each for each in body.proposals if each in server.trust.proposals)
    remaining = body._replace(items=items, proposals=proposals)
    return _LostRefusal(statement.signer, remaining, statement.time) if items or proposals else None


def _superseded(own: Log, server: Log, shared: int) -> list[Pair]:
    """Return the server's current versions that this client's branch replaced after the fork."""
    return [
        Pair(name, mover.item.digest)
        for name, record in sorted(server.records.items())
        if (mover := record.moved_by)
        and mover.seq <= shared
        and own.record(name).current != mover.item.digest
        and not record.lifts(mover.item.digest, server.trust)
        and not own.record(name).lifts(mover.item.digest, own.trust)
    ]


def _rejections(caller: str, pairs: list[Pair]) -> Iterator[_LostRefusal]:
    for start in range(0, len(pairs), MAX_ITEMS):
        body = Refuse("rejected", _SUPERSEDED, tuple(pairs[start : start + MAX_ITEMS]))
        yield _LostRefusal(Signer(caller, None), body, time.time())


def _append(session: Session, log: Log, refusals: list[_LostRefusal]) -> _Branch:
    """Push them as entries, since the server may never have seen the content that they name."""
    entries = []
    for refusal in refusals:
        entries.append(LogEntry(log.draft(*refusal), None))
        log = log.extended(entries[-1:])
    _send(session, entries)
    branch = _Branch(*replay_from_start(session.api, session.log_store()))
    if branch.entries[log.head.seq - 1 : log.head.seq] != entries[-1:]:
        raise TrustError("The server accepted the refusals, and its log does not hold them.")
    return branch


def _archive(store: LogStore, branch: _Branch) -> Path:
    folder = store.path.parent / "abandoned" / branch.log.head.hash.removeprefix("sha256:")
    if not folder.exists():
        write_export(folder, branch.log, branch.entries)
    return folder
