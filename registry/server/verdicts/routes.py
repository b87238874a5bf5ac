"""Verdicts. Only an allowed one is a 200, so `curl -f` fails closed."""

import json
from time import perf_counter
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.types import ASGIApp, Receive, Scope, Send

from registry.errors import InputError, TooLargeError, UnreachableError
from registry.server.http.routing import (
    Body,
    HeadOut,
    TheCaller,
    TheContext,
    TheWorker,
    api_router,
    problem_for,
)
from registry.server.verdicts import services
from registry.server.verdicts.store import Result
from registry.server.worker import Worker
from registry.trust.names import parse_digest, parse_reference
from registry.trust.times import DAY, format_time

MAX_REFS = 1000
FINGERPRINT = r"^[^\x00-\x1f\x7f]{1,200}$"

check_router = api_router("check")


class ApprovalOut(BaseModel):
    by: str
    time: str
    expires: str | None
    seq: int


class VerdictOut(BaseModel):
    """`reason` is stable, and more may be added. `detail` and `next` are for people."""

    allowed: bool
    reason: str
    name: str
    detail: str
    digest: str | None
    approved_digest: str | None
    approvals: list[ApprovalOut]
    health: str
    valid_until: str | None
    chain: list[str]
    pin: str | None
    head: HeadOut | None
    review_url: str | None
    next: str | None


class CheckMany(Body):
    refs: list[str] = Field(min_length=1, max_length=MAX_REFS)
    fingerprint: str | None = Field(default=None, pattern=FINGERPRINT)


class VerdictsOut(BaseModel):
    allowed: bool
    verdicts: list[VerdictOut]


@check_router.get(
    "/check",
    response_model=VerdictOut,
    responses={
        404: {"model": VerdictOut, "description": "Unknown"},
        409: {"model": VerdictOut, "description": "Refused"},
    },
)
async def check(
    request: Request,
    worker: TheWorker,
    ref: Annotated[str, Query(description="NAME, NAME@approved or NAME@sha256:…")],
    fingerprint: Annotated[str | None, Query(pattern=FINGERPRINT)] = None,
) -> Response:
    """Say whether a reference may run now. With a fingerprint, only that one's health counts."""
    # The framework reads only the last, and a 200 would seem to allow them all.
    if any(len(request.query_params.getlist(key)) > 1 for key in ("ref", "fingerprint")):
        raise InputError(
            "A check takes one `ref`, and at most one `fingerprint`.",
            hint='For several references, POST {"refs": […]} to /v1/check.',
        )
    # Once this answer is kept, `FastCheck` gives it to those who ask the same.
    query = request.scope["query_string"]
    answer = await worker.answers.judge(query, parse_reference(ref), fingerprint)
    worker.metrics.count_verdict(answer.reason, cached=False)
    return Response(answer.body, answer.status, media_type="application/json")


@check_router.post(
    "/check",
    response_model=VerdictsOut,
    responses={409: {"model": VerdictsOut, "description": "At least one is refused"}},
)
def check_many(context: TheContext, worker: TheWorker, body: CheckMany) -> JSONResponse:
    """Judge several references at one head of the log."""
    judged = services.check(context, [parse_reference(ref) for ref in body.refs], body.fingerprint)
    for verdict in judged:
        worker.metrics.count_verdict(verdict.reason, cached=False)
    allowed = all(verdict.allowed for verdict in judged)
    answer = {"allowed": allowed, "verdicts": [verdict.to_json() for verdict in judged]}
    return JSONResponse(answer, 200 if allowed else 409)


# MERGED Reading and reporting the results of a bundle's checks.

MAX_CHECKS_BYTES = 256 * 2**10

health_router = api_router("health")


class HealthReport(Body):
    """`age` is how many seconds ago the checks ran."""

    digest: str
    fingerprint: str = Field(pattern=FINGERPRINT)
    health: Literal["healthy", "failing"]
    checks: list[dict[str, Any]] = Field(default_factory=list)
    age: float = Field(default=0, ge=0, le=365 * DAY)


class HealthResultOut(BaseModel):
    digest: str
    fingerprint: str
    health: str
    observed_at: str
    reported_by: str
    checks: list[dict[str, Any]]

    @classmethod
    def of(cls, result: Result) -> "HealthResultOut":
        observed_at = format_time(result.observed_at)
        return cls.model_validate(result._asdict() | {"observed_at": observed_at})


class HealthOut(BaseModel):
    """`items` holds the last result of each environment, the latest first."""

    name: str
    digest: str | None
    health: str
    items: list[HealthResultOut]


@health_router.get("/health")
def read_health(
    context: TheContext,
    ref: str,
    fingerprint: Annotated[str | None, Query(pattern=FINGERPRINT)] = None,
) -> HealthOut:
    """Give a reference's health, and the results behind it."""
    verdict, results = services.read(context, parse_reference(ref), fingerprint)
    items = [HealthResultOut.of(result) for result in results]
    return HealthOut(name=verdict.name, digest=verdict.digest, health=verdict.health, items=items)


@health_router.post("/health")
def report_health(context: TheContext, caller: TheCaller, body: HealthReport) -> HealthResultOut:
    """Report what a bundle's checks gave in one environment. It needs the `report` scope."""
    try:
        size = len(json.dumps(body.checks, ensure_ascii=False).encode())
    except UnicodeEncodeError:
        raise InputError("`checks` holds text that is not valid Unicode.") from None
    if size > MAX_CHECKS_BYTES:
        raise TooLargeError(f"`checks` is over {MAX_CHECKS_BYTES >> 10} KiB.")
    digest = parse_digest(body.digest)
    result = services.report(
        context, caller, digest, body.fingerprint, body.health, body.checks, body.age
    )
    return HealthResultOut.of(result)


# MERGED GET /v1/check from ready bytes, ahead of the framework. All else goes on to the usual route.

_PATH = "/v1/check"


class FastCheck:
    """Answers only if both the token and the verdict hold at a stamp read for this request."""

    def __init__(self, app: ASGIApp, worker: Worker) -> None:
        self._app, self._worker = app, worker

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        worker = self._worker
        is_check = scope.get("path") == _PATH and scope.get("method") == "GET"
        if not is_check or scope["query_string"] not in worker.answers:
            await self._app(scope, receive, send)
            return
        start = perf_counter()
        try:
            stamp = await worker.stamps.read()
        except UnreachableError as error:
            worker.metrics.count_request("GET", _PATH, error.http_status, perf_counter() - start)
            await problem_for(error)(scope, receive, send)
            return
        answer = worker.answers.ready(scope["query_string"], stamp)
        if answer is None or not worker.authenticator.remembers(scope, stamp):
            await self._app(scope, receive, send)
            return
        status, headers, body, reason = answer
        worker.metrics.count_request("GET", _PATH, status, perf_counter() - start)
        worker.metrics.count_verdict(reason, cached=True)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
