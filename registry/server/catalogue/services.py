"""Reading what is published: names, versions, bundles and files, and what waits for review."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

from registry.errors import CorruptError, NotFoundError
from registry.server.catalogue import store
from registry.server.catalogue.store import Version
from registry.server.context import Context, Transaction
from registry.trust.approvals import NameState
from registry.trust.bundle import Listing
from registry.trust.log import Log
from registry.trust.names import Reference
from registry.trust.times import DAY
from registry.trust.verdict import ApprovalStatus, approval_status

# MERGED The approved versions that need no signature now or soon, so that the queue can skip them.

#: An approval that expires sooner than this is offered for renewal.
RENEWAL_WINDOW = 14 * DAY


class _Settled(NamedTuple):
    """`digests` is by name. It holds for `log`, at any time from `since` to `until`."""

    log: Log
    since: float
    until: float
    digests: dict[str, str]


_latest: WeakKeyDictionary[Context, _Settled] = WeakKeyDictionary()


def settled_digests(tx: Transaction) -> Mapping[str, str]:
    """Return each name's current digest, if its approval stands and is not due for renewal."""
    if tx.log is None:
        return {}
    _latest[tx.context] = settled = _settle(tx.log, tx.now, _latest.get(tx.context))
    return settled.digests


def _settle(log: Log, now: float, known: _Settled | None) -> _Settled:
    """Judge again only the names that the log has touched: replay shares the others' records."""
    if known and known.log.trust == log.trust and known.since <= now <= known.until:
        before, until = known.log.records, known.until
        digests = dict(known.digests)
    else:
        before, until, digests = {}, float("inf"), {}
    for name in before.keys() - log.records.keys():
        digests.pop(name, None)
    for name, record in log.records.items():
        if record is before.get(name):
            continue
        digests.pop(name, None)
        if record.current is None:
            continue
        found = approval_status(log, name, record.current, now, as_current=True)
        due = float("inf") if found.changes_at is None else found.changes_at - RENEWAL_WINDOW
        if found.reason == "ok" and now <= due:
            digests[name], until = record.current, min(until, due)
    return _Settled(log, now, until, digests)


_WAITING = ("not_approved", "content_changed", "quorum_pending", "expired", "approval_void")


class VersionStatus(NamedTuple):
    """A version with what the log alone says of it. Only a check also weighs content and health."""

    version: Version
    standing: ApprovalStatus
    approved_digest: str | None

    @property
    def reference(self) -> Reference:
        """What to review, for a version in the queue."""
        return Reference(self.version.name, approved=self.version.digest == self.approved_digest)


def version_status(tx: Transaction, version: Version, *, as_current: bool = True) -> VersionStatus:
    current = tx.log.record(version.name).current if tx.log else None
    return VersionStatus(version, _standing(tx, version.name, version.digest, as_current), current)


def list_versions(
    context: Context, name: str, before: int | None, limit: int
) -> list[VersionStatus]:
    """Return a name's versions, the newest first."""
    with context.read() as tx:
        newest = store.newest_digest(tx.db, name)
        if newest is None:
            raise NotFoundError(f"Nothing is published as {name}.")
        found = store.versions_of(tx.db, name, before, limit)
        return [
            version_status(tx, version, as_current=version.digest == newest) for version in found
        ]


def list_waiting(context: Context, after: str, limit: int) -> list[VersionStatus]:
    """Return, in order of name, each name's version that needs a signature now or soon."""
    with context.read() as tx:
        waiting: list[VersionStatus] = []
        for name, newest in store.newest_other_than(tx.db, settled_digests(tx)):
            if len(waiting) < limit and name > after and (digest := _to_sign(tx, name, newest)):
                version = store.find_version(tx.db, name, digest)
                waiting += (
                    [version_status(tx, version)] if version and not version.purged_at else []
                )
        return waiting


def describe_bundle(context: Context, digest: str) -> tuple[Listing, list[str]]:
    """Return a bundle's verified file list, and the names that hold it."""
    with context.read() as tx, _noticing_damage(context):
        return store.read_listing(tx.db, digest), store.names_holding(tx.db, digest)


def read_file(context: Context, digest: str) -> bytes:
    with context.read() as tx, _noticing_damage(context):
        return store.read_blob(tx.db, digest)


@contextmanager
def _noticing_damage(context: Context) -> Iterator[None]:
    """Damage beneath the database moves no counter, so what was found intact is doubted anew."""
    try:
        yield
    except CorruptError:
        context.bundles.forget()
        raise


def _standing(tx: Transaction, name: str, digest: str, as_current: bool) -> ApprovalStatus:
    if tx.log is None:
        return ApprovalStatus("not_approved", "This registry has no approver yet.")
    return approval_status(tx.log, name, digest, tx.now, as_current=as_current)


def _to_sign(tx: Transaction, name: str, newest: str) -> str | None:
    record = tx.log.record(name) if tx.log else NameState()
    found = _standing(tx, name, newest, as_current=True)
    if found.reason == "ok":
        return newest if _needs_renewal(found, tx.now) else None
    if found.reason in _WAITING or any(item.digest == newest for item in record.pending):
        return newest
    # The newest is refused, and callers of NAME@approved still rely on the current approval.
    current = record.current
    if current and _needs_renewal(_standing(tx, name, current, as_current=True), tx.now):
        return current
    return None


def _needs_renewal(found: ApprovalStatus, now: float) -> bool:
    if found.reason != "ok":
        return found.reason == "expired"
    return found.changes_at is not None and found.changes_at < now + RENEWAL_WINDOW
