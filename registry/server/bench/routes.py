"""The /v1/cohorts routes: cohorts, their attempts' intents and records, and their reports."""

import time
from typing import Annotated, Any, Literal, Self

from fastapi import Path, Response
from pydantic import BaseModel, ConfigDict, Field, model_validator

from registry.content.schemas.fields import Line, Name
from registry.content.schemas.report import Report
from registry.content.schemas.trial import MAX_TRIALS, attempt_key, check_record
from registry.core.times import format_optional_time, format_time
from registry.server.bench import services
from registry.server.bench.store import StoredAttempt, StoredCohort
from registry.server.http.routing import (
    Body,
    Limit,
    NameFilter,
    NumberCursor,
    Page,
    TheCaller,
    TheContext,
    already_stored,
    api_router,
    page_of,
)

router = api_router("cohorts")

_Count = Annotated[int, Field(ge=1, le=MAX_TRIALS)]


class CohortIn(Body):
    """`cases` maps each id to its category. `frozen` must be the same before and after a trial."""

    protocol: Literal[1]
    name: Name
    arms: list[Line] = Field(min_length=2, max_length=100)
    baseline: Line
    cases: dict[Line, Line] = Field(min_length=1)
    repeats: _Count
    seed: int
    weights: dict[Line, Annotated[float, Field(ge=0, le=1e6)]]
    measure: Line
    notes: list[Line] = Field(max_length=1000)
    frozen: dict[Line, Any]
    reported_models: dict[Line, Line | None]

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if self.baseline not in self.arms or len(set(self.arms)) != len(self.arms):
            raise ValueError("the arms must differ, and the baseline must be one of them")
        if len(self.arms) * len(self.cases) * self.repeats > MAX_TRIALS:
            raise ValueError(f"a cohort has at most {MAX_TRIALS:,} trials")
        return self


class ListedCohortOut(BaseModel):
    digest: str
    name: str
    frozen_at: str
    frozen_by: str

    @classmethod
    def of(cls, stored: StoredCohort) -> Self:
        return cls.model_validate(stored._asdict() | {"frozen_at": format_time(stored.frozen_at)})


class CohortOut(ListedCohortOut):
    body: dict[str, Any]


class Intent(Body):
    """`id` is drawn afresh for each attempt. Its record is due within `seconds`."""

    case: Line
    arm: Line
    repeat: _Count
    attempt: _Count
    id: str = Field(pattern=r"^[0-9a-f]{32}$")
    runner: Line
    seconds: int = Field(ge=0, le=10**9)
    fast: bool = False


class AttemptOut(BaseModel):
    """`overdue` means that, by the server's clock, the record came late or is still missing."""

    key: str
    intent: dict[str, Any]
    intended_at: str
    intended_by: str
    record: dict[str, Any] | None
    recorded_at: str | None
    recorded_by: str | None
    overdue: bool
    deliveries: int
    conflicting: dict[str, Any] | None

    @classmethod
    def of(cls, stored: StoredAttempt) -> "AttemptOut":
        due = stored.intended_at + stored.intent["seconds"]
        formatted = {
            "intended_at": format_time(stored.intended_at),
            "recorded_at": format_optional_time(stored.recorded_at),
            "overdue": (stored.recorded_at or time.time()) >= due,
        }
        return cls.model_validate(stored._asdict() | formatted)


class FrozenOut(BaseModel):
    digest: str
    created: bool


class WrittenOut(BaseModel):
    key: str
    created: bool


class NewReport(Body):
    """`report` is what `registry bench report --json` prints."""

    model_config = ConfigDict(allow_inf_nan=False)

    report: Report


class ReportOut(BaseModel):
    cohort: str
    computed_at: str
    computed_by: str


@router.post("/cohorts", status_code=201, responses=already_stored(FrozenOut))
def freeze_cohort(
    context: TheContext, caller: TheCaller, body: CohortIn, response: Response
) -> FrozenOut:
    """Store a cohort under its digest. It needs the `report` scope."""
    digest, created = services.freeze(context, caller, body.model_dump())
    response.status_code = 201 if created else 200
    return FrozenOut(digest=digest, created=created)


@router.get("/cohorts")
def list_cohorts(
    context: TheContext, name: NameFilter = None, cursor: NumberCursor = None, limit: Limit = 100
) -> Page[ListedCohortOut]:
    """List cohorts, the last to be frozen first."""
    rows = services.list_cohorts(context, name, cursor, limit + 1)
    return page_of(rows, limit, ListedCohortOut.of, lambda row: row.number)


@router.get("/cohorts/{digest}")
def read_cohort(context: TheContext, digest: str) -> CohortOut:
    """Return what was frozen. It holds no case's input or expected answer."""
    return CohortOut.of(services.read_cohort(context, digest))


@router.post("/cohorts/{digest}/intents", status_code=201, responses=already_stored(WrittenOut))
def record_intent(
    context: TheContext, caller: TheCaller, digest: str, body: Intent, response: Response
) -> WrittenOut:
    """Claim an attempt before it starts. It is a 409 if another harness has claimed it."""
    intent = body.model_dump()
    created = services.record_intent(context, caller, digest, intent)
    response.status_code = 201 if created else 200
    return WrittenOut(key=attempt_key(intent), created=created)


@router.post("/cohorts/{digest}/records", status_code=201, responses=already_stored(WrittenOut))
def record_trial(
    context: TheContext, caller: TheCaller, digest: str, body: dict[str, Any], response: Response
) -> WrittenOut:
    """Store an attempt's record once. A different one is a 409, and is kept beside the first."""
    record = check_record(body)
    created = services.record_trial(context, caller, digest, record)
    response.status_code = 201 if created else 200
    return WrittenOut(key=attempt_key(record), created=created)


@router.get("/cohorts/{digest}/attempts")
def list_attempts(
    context: TheContext, digest: str, cursor: NumberCursor = None, limit: Limit = 100
) -> Page[AttemptOut]:
    """List every attempt, in the order of their intents."""
    rows = services.list_attempts(context, digest, cursor, limit + 1)
    return page_of(rows, limit, AttemptOut.of, lambda row: row.number)


@router.get("/cohorts/{digest}/attempts/{key}")
def read_attempt(
    context: TheContext, digest: str, key: Annotated[str, Path(pattern=r"^[0-9a-f]{32}$")]
) -> AttemptOut:
    """Read one attempt back."""
    return AttemptOut.of(services.read_attempt(context, digest, key))


@router.post("/cohorts/{digest}/report")
def store_report(context: TheContext, caller: TheCaller, digest: str, body: NewReport) -> ReportOut:
    """Store a report for the cohort's page. It needs the `report` scope, and is not recomputed."""
    stored = services.save_report(context, caller, digest, body.report)
    return ReportOut.model_validate(
        stored._asdict() | {"computed_at": format_time(stored.computed_at)}
    )
