"""The page of one digest: its names and approvals, what needs it, and which machines have it."""

from typing import NamedTuple

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from registry.core.approvals import ApprovedItem, Refusal
from registry.core.names import Reference
from registry.core.statements import Pair
from registry.errors import NotFoundError
from registry.server.catalogue import store
from registry.server.catalogue.services import (
    VersionStatus,
    find_digest,
    find_version,
    version_status,
)
from registry.server.context import Context
from registry.server.http.pages import page_router, render
from registry.server.http.routing import TheContext
from registry.server.log.revocations import impact_of
from registry.server.runs import history

router = page_router()


class NamedVersion(NamedTuple):
    """The digest under one name. `approval` is its last one, even if that was revoked since."""

    status: VersionStatus
    approval: ApprovedItem | None
    refusals: list[Refusal]


@router.get("/digest/{text}")
def digest_page(request: Request, context: TheContext, text: str) -> Response:
    if (digest := find_digest(context, text)) is None:
        hint = "Give at least its first twelve digits. The log may know one that is not stored."
        raise NotFoundError(f"No single bundle has the digest {text[:100]}.", hint=hint)
    with context.read() as tx:
        log, names = tx.require_log(), store.names_holding(tx.db, digest)
        holders = [
            NamedVersion(
                version_status(tx, find_version(tx, Reference(name, digest)), as_current=False),
                log.record(name).approvals.get(digest),
                log.record(name).standing_refusals(digest, log.trust),
            )
            for name in names
        ]
        dependents = impact_of(tx, [Pair(name, digest) for name in names]).dependents
    seen = history.search(context, history.ReceiptFilter(digest=digest), 1)
    return render(
        request, "digest.html", whole=digest, holders=holders, dependents=dependents, seen=seen
    )


def redirect_to_digest(context: Context, text: str) -> Response | None:
    digest = find_digest(context, text)
    return RedirectResponse(f"/digest/{digest}", 303) if digest else None
