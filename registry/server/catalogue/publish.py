"""Publishing: storing a bundle and making it a name's newest. It never approves anything."""

from collections.abc import Collection
from typing import NamedTuple

from registry.bundles.ignore import refuse_forbidden_paths
from registry.bundles.metadata import read_metadata
from registry.bundles.packages import locked_packages
from registry.bundles.scripts import require_small_blocks
from registry.bundles.secrets import refuse_secrets
from registry.bundles.source import Source
from registry.bundles.step import read_step
from registry.bundles.warnings import bundle_warnings
from registry.errors import ConflictError, CorruptError
from registry.server.auth.tokens import Caller
from registry.server.catalogue import search, store
from registry.server.catalogue.aliases import refuse_alias_conflicts
from registry.server.context import Context, Transaction
from registry.server.db.state import IdempotentRequest
from registry.trust.bundle import Bundle
from registry.trust.verdict import Reason, approval_status

#: As the expected digest, says that the name must be new.
NOTHING = "none"


class StoredVersion(NamedTuple):
    name: str
    digest: str
    changed: bool
    warnings: list[str]


def publish(
    context: Context,
    caller: Caller,
    name: str,
    bundle: Bundle,
    *,
    expect: str | None = None,
    idempotency_key: str | None = None,
    allowed_secrets: Collection[str] = (),
    source: Source | None = None,
) -> StoredVersion:
    """Store the bundle as the name's newest. Publishing damaged content again repairs it."""
    caller.require("publish", name)
    refuse_forbidden_paths(bundle)
    refuse_secrets(bundle, allowed_secrets)
    require_small_blocks(bundle)
    step = read_step(bundle)
    locked_packages(bundle, step)
    needs, described = step.needs.steps.values(), read_metadata(bundle)
    words = search.searchable(name, bundle, described)
    warnings = list(map(str, bundle_warnings(bundle)))
    with context.write(only=(name, bundle.digest)) as tx:
        request = IdempotentRequest(
            tx.db, caller.id, idempotency_key, "publish", name, bundle.digest
        )
        changed = request.stored_response()
        if changed is None:
            _refuse_purged(tx, bundle.digest)
            refuse_alias_conflicts(tx.db, name, step.needs.steps)
            store.save_bundle(tx.db, bundle, described.description, needs)
            changed = _move(tx, caller, name, bundle.digest, expect)
            if source:
                _claim_source(tx, caller, name, bundle.digest, source, moved=changed)
            search.index(tx, name, bundle.digest, words)
            request.store_response(changed, tx.now)
        warnings = [*_refusal_warnings(tx, name, bundle.digest), *warnings]
    return StoredVersion(name, bundle.digest, changed, warnings)


def make_newest(tx: Transaction, caller: Caller, name: str, digest: str) -> bool:
    """Move a name to stored content, and say whether that changed anything."""
    caller.require("publish", name)
    bundle = store.read_bundle(tx.db, digest)
    changed = _move(tx, caller, name, digest, None)
    search.index(tx, name, digest, search.searchable(name, bundle, read_metadata(bundle)))
    return changed


def _move(tx: Transaction, caller: Caller, name: str, digest: str, expect: str | None) -> bool:
    newest = store.newest_digest(tx.db, name)
    if newest == digest:
        return False
    if expect not in (None, newest or NOTHING):
        raise ConflictError(
            f"The newest content of {name} is {newest or NOTHING}, not {expect}.",
            code="unexpected_newest",
            hint=f"Someone else has published. See what changed with: registry diff {name}",
            newest=newest,
        )
    store.set_newest(tx.db, name, digest, caller.name, tx.now)
    tx.record_event(caller.name, "publish", f"{name}@{digest}")
    return True


def _claim_source(
    tx: Transaction, caller: Caller, name: str, digest: str, source: Source, *, moved: bool
) -> None:
    """Store where content came from. Unchanged content keeps the commit at which it arrived."""
    version = store.find_version(tx.db, name, digest)
    if not moved and version and source.is_same_place(version.source):
        return
    store.set_source(tx.db, name, digest, source)
    if not moved:
        tx.record_event(caller.name, "source", f"{name}@{digest}")


def _refuse_purged(tx: Transaction, digest: str) -> None:
    stored = store.find_bundle(tx.db, digest)
    if stored is not None and stored.purged_at is not None:
        raise ConflictError(
            "Exactly this content was purged, and cannot be stored again.",
            code="purged",
            hint="Take out whatever leaked, then publish.",
        )


def _refusal_warnings(tx: Transaction, name: str, digest: str) -> list[str]:
    try:
        found = approval_status(tx.log, name, digest, tx.now, as_current=False) if tx.log else None
    except CorruptError:
        return []  # A damaged log refuses every check, and stops no publish.
    if found is None or found.reason not in (Reason.REVOKED, Reason.REJECTED):
        return []
    return [f"This content stays refused until an approval lifts that. {found.detail}"]
