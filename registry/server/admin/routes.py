"""Routes for probes, metrics, status and repairing the log after a restore."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from registry.content.schemas.fields import Line
from registry.core.names import parse_digest
from registry.core.statements import LogEntry
from registry.core.times import format_time
from registry.errors import CorruptError, UnreachableError
from registry.server.admin import recovery
from registry.server.admin.status import current_status, require_ready
from registry.server.http.routing import (
    RESPONSES,
    Body,
    HeadOut,
    TheCaller,
    TheContext,
    TheWorker,
    api_router,
)

VERSION = version("script-registry")


MAX_ENTRIES = 1000

# Outside /v1, where load balancers and Prometheus look. Only /metrics needs a token.
probes_router = APIRouter(tags=["server"], responses=RESPONSES)
status_router = api_router("server")
repairs_router = api_router("log")


class ProbeOut(BaseModel):
    status: str = "ok"


@probes_router.get("/healthz")
async def probe_process() -> ProbeOut:
    """Answer whenever the process is up."""
    return ProbeOut()


@probes_router.get("/readyz")
async def probe_readiness(worker: TheWorker) -> ProbeOut:
    """Answer 200 only if the database answers and its log verifies."""
    try:
        await worker.probes.run(require_ready, worker.context)
    except CorruptError:
        raise UnreachableError("The stored log does not verify.", code="corrupt") from None
    return ProbeOut()


@probes_router.get(
    "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
def read_metrics(worker: TheWorker, _: TheCaller) -> Response:
    """Give counts of requests and verdicts, summed over this server's workers."""
    headers = {"Cache-Control": "no-store"}
    return Response(worker.metrics.as_text(), 200, headers, "text/plain; version=0.0.4")


class StatusOut(BaseModel):
    """`pin` is unverified. Get yours from a person whom you trust."""

    public_url: str
    version: str
    time: str
    pin: str | None
    head: HeadOut | None
    restored: bool
    caller: str
    scopes: list[str]


@status_router.get("/status")
def read_status(context: TheContext, caller: TheCaller) -> StatusOut:
    """Describe the registry and the caller."""
    found = current_status(context)
    return StatusOut(
        public_url=context.settings.public_url,
        version=VERSION,
        time=format_time(found.time),
        pin=found.pin,
        head=HeadOut.of(found.head) if found.head else None,
        restored=found.restored,
        caller=caller.name,
        scopes=sorted(caller.scopes),
    )


class KeptEntry(Body):
    statement: str
    signature: dict[str, Any] | None


class Push(Body):
    entries: list[KeptEntry] = Field(max_length=MAX_ENTRIES)


class PushedOut(BaseModel):
    """`missing` lists approved content, as NAME@DIGEST, that must be published again."""

    added: int
    head: HeadOut
    restored: bool
    missing: list[str]


class Confirmation(Body):
    """`head` is the hash of the log's last entry."""

    head: Line


class ConfirmedOut(BaseModel):
    head: HeadOut
    changed: bool


@repairs_router.post("/log/push")
def push_entries(context: TheContext, caller: TheCaller, body: Push) -> PushedOut:
    """Verify and store entries that the log lacks. It needs the `revoke` scope."""
    entries = [LogEntry.from_json(dict(each)) for each in body.entries]
    added, head, restored, missing = recovery.push(context, caller, entries)
    return PushedOut(
        added=added, head=HeadOut.of(head), restored=restored, missing=list(map(str, missing))
    )


@repairs_router.post("/log/confirm")
def confirm_head(context: TheContext, caller: TheCaller, body: Confirmation) -> ConfirmedOut:
    """Let a restored registry answer checks and take entries again. It needs the `admin` scope."""
    head, changed = recovery.confirm(context, caller, parse_digest(body.head))
    return ConfirmedOut(head=HeadOut.of(head), changed=changed)
