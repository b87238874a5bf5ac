"""Evidence for a review: checks that were reported, and files that are approved elsewhere."""

from collections.abc import Collection
from typing import Any

from registry.content.review.evidence import ReportedChecks
from registry.core.names import Reference
from registry.core.statements import Pair
from registry.core.times import format_time
from registry.core.verdict import Reason, approval_status
from registry.errors import NotFoundError
from registry.server.auth.tokens import Caller
from registry.server.catalogue import store as catalogue_store
from registry.server.catalogue.services import find_version
from registry.server.context import Context, Transaction
from registry.server.review import store

_MAX_ORIGINS = 50


def report(
    context: Context, caller: Caller, version: Pair, health: str, checks: list[dict[str, Any]]
) -> ReportedChecks:
    caller.require("publish" if "publish" in caller.scopes else "report", version.name)
    with context.write(only=()) as tx:
        if find_version(tx, Reference(*version)).purged_at:
            raise NotFoundError(f"The content of {version.digest} was purged.", code="purged")
        store.save_report(tx.db, version, caller.name, tx.now, health, checks)
        return ReportedChecks(caller.name, format_time(tx.now), health, checks)


def read(context: Context, version: Pair) -> tuple[list[ReportedChecks], list[Pair]]:
    with context.read() as tx:
        files = {each.digest for each in catalogue_store.read_listing(tx.db, version.digest).files}
        return store.reports_of(tx.db, version), approved_holders(tx, version, files)


def approved_holders(tx: Transaction, version: Pair, files: Collection[str]) -> list[Pair]:
    """Return a few approved versions, other than this one, that hold these files between them."""
    log, found = tx.require_log(), dict[str, Pair]()
    if not any(record.approvals for record in log.records.values()):
        return []  # A first import would list every holder of its libraries for each bundle.
    for file, holder in store.holders_of(tx.db, files):
        was_approved = holder.digest in log.record(holder.name).approvals
        if was_approved and file not in found and holder != version:
            status = approval_status(log, *holder, tx.now, as_current=False)
            found |= {file: holder} if status.reason == Reason.OK else {}
    return list(dict.fromkeys(found.values()))[:_MAX_ORIGINS]
