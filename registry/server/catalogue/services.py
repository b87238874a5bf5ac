"""Reading what is published: names, versions, bundles and files, and what waits for review."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

from registry.content.bundles.archives import write_archive
from registry.content.review.approval_rules import resolve
from registry.core.bundle import Listing
from registry.core.log import Log
from registry.core.names import Reference, start_of_digest
from registry.core.times import DAY
from registry.core.verdict import (
    AWAITING_APPROVAL,
    ApprovalStatus,
    Reason,
    approval_status,
    pending_signers,
)
from registry.errors import CorruptError, NotFoundError
from registry.server.catalogue import store
from registry.server.catalogue.store import Version
from registry.server.context import Context, Transaction

#: An approval that expires sooner than this is offered for renewal.
RENEWAL_WINDOW = 14 * DAY


class VersionStatus(NamedTuple):
    """A version and its approval status. Unlike a verdict, it ignores content and health."""

    version: Version
    approval: ApprovalStatus
    approved_digest: str | None

    @property
    def reference(self) -> Reference:
        """What to review, for a version in the queue."""
        return Reference(self.version.name, approved=self.version.digest == self.approved_digest)


class _Settled(NamedTuple):
    """Digests by name that the queue can skip, valid for `log` from `since` to `until`."""

    log: Log
    since: float
    until: float
    digests: dict[str, str]


_settled_cache: WeakKeyDictionary[Context, _Settled] = WeakKeyDictionary()


def find_version(tx: Transaction, reference: Reference) -> Version:
    """Return the version that a reference means now."""
    digest = resolve(tx.require_log(), reference, store.newest_digest(tx.db, reference.name))
    version = store.find_version(tx.db, reference.name, digest) if digest else None
    if version is None:
        raise NotFoundError(f"Nothing is published as {reference}.", hint="Search the catalogue.")
    return version


class Dependent(NamedTuple):
    """A version, and the digest of the needed name that it would run now."""

    name: str
    digest: str
    needed: str


def needed_digest(tx: Transaction, reference: Reference) -> str | None:
    """Return what a dependency means now. Only a graph's steps can lack a digest."""
    if reference.digest or tx.log is None:
        return reference.digest
    return resolve(tx.log, reference, store.newest_digest(tx.db, reference.name))


def dependents_of(tx: Transaction, name: str) -> list[Dependent]:
    """Return every version that needs a name, graphs included."""
    found = store.dependents_of(tx.db, name)
    digests = {each: needed_digest(tx, each) for each in {reference for _, reference in found}}
    return [Dependent(*above, digests[reference] or "") for above, reference in found]


def version_status(tx: Transaction, version: Version, *, as_current: bool = True) -> VersionStatus:
    current = tx.log.record(version.name).current if tx.log else None
    return VersionStatus(
        version, _approval_status(tx, version.name, version.digest, as_current), current
    )


def list_versions(
    context: Context, name: str, before: int | None, limit: int
) -> list[VersionStatus]:
    """Return a name's versions, the newest first."""
    with context.read() as tx:
        newest = store.newest_digest(tx.db, name)
        if newest is None:
            raise NotFoundError(f"Nothing is published as {name}.")
        versions = store.versions_of(tx.db, name, before, limit)
        return [
            version_status(tx, version, as_current=version.digest == newest) for version in versions
        ]


def list_from_source(context: Context, url: str, after: str, limit: int) -> list[VersionStatus]:
    """Return the versions that claim to come from a repository. `after` is a NAME@DIGEST."""
    name, _, digest = after.partition("@")
    with context.read() as tx:
        versions = store.versions_from(tx.db, url, (name, digest), limit)
        return [version_status(tx, version, as_current=False) for version in versions]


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
    with context.read() as tx, _clearing_cache_on_damage(context):
        return store.read_listing(tx.db, digest), store.names_holding(tx.db, digest)


def read_archive(context: Context, digest: str) -> bytes:
    """Return a verified bundle as a tar.gz."""
    with context.read() as tx, _clearing_cache_on_damage(context):
        bundle = store.read_bundle(tx.db, digest)
    return write_archive(bundle)


def read_file(context: Context, digest: str, at_most: int | None = None) -> bytes | None:
    """Return a file's bytes, or None if there are more than `at_most`."""
    with context.read() as tx, _clearing_cache_on_damage(context):
        if at_most is not None and store.blob_size(tx.db, digest) > at_most:
            return None
        return store.read_blob(tx.db, digest)


def settled_digests(tx: Transaction) -> Mapping[str, str]:
    """Return each name's current digest, if its approval stands and is not due for renewal."""
    if tx.log is None:
        return {}
    _settled_cache[tx.context] = settled = _settle(tx.log, tx.now, _settled_cache.get(tx.context))
    return settled.digests


def _settle(log: Log, now: float, cached: _Settled | None) -> _Settled:
    """Recompute only the names that changed. Replay reuses the state objects of the others."""
    if cached and cached.log.trust == log.trust and cached.since <= now <= cached.until:
        before, until = cached.log.records, cached.until
        digests = dict(cached.digests)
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
        status = approval_status(log, name, record.current, now, as_current=True)
        due = float("inf") if status.changes_at is None else status.changes_at - RENEWAL_WINDOW
        if status.reason == Reason.OK and now <= due:
            digests[name], until = record.current, min(until, due)
    return _Settled(log, now, until, digests)


@contextmanager
def _clearing_cache_on_damage(context: Context) -> Iterator[None]:
    """Damage on disk does not change the revision, so clear the integrity cache on meeting it."""
    try:
        yield
    except CorruptError:
        context.bundles.invalidate()
        raise


def _approval_status(tx: Transaction, name: str, digest: str, as_current: bool) -> ApprovalStatus:
    if tx.log is None:
        return ApprovalStatus(Reason.NOT_APPROVED, "This registry has no approver yet.")
    return approval_status(tx.log, name, digest, tx.now, as_current=as_current)


def _to_sign(tx: Transaction, name: str, newest: str) -> str | None:
    """Return the digest that the queue lists for a name, if any."""
    status = _approval_status(tx, name, newest, as_current=True)
    if status.reason == Reason.OK:
        return newest if _needs_renewal(status, tx.now) else None
    if status.reason in AWAITING_APPROVAL or tx.log is None:
        return newest
    if pending_signers(tx.log, name, newest, tx.now, as_current=False).people:
        return newest
    # The newest is refused, and callers of NAME@approved still rely on the current approval.
    current = tx.log.record(name).current
    if current and _needs_renewal(_approval_status(tx, name, current, as_current=True), tx.now):
        return current
    return None


def _needs_renewal(status: ApprovalStatus, now: float) -> bool:
    if status.reason != Reason.OK:
        return status.reason == Reason.EXPIRED
    return status.changes_at is not None and status.changes_at < now + RENEWAL_WINDOW


def find_digest(context: Context, text: str) -> str | None:
    """Return the one stored digest that pasted text means, if it is such text."""
    if (start := start_of_digest(text)) is None:
        return None
    with context.read() as tx:
        found = store.digests_starting(tx.db, start)
    return found[0] if len(found) == 1 else None
