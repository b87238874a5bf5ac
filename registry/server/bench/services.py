"""Stores and reads cohorts, attempts and reports. Clients compute the reports."""

import time
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Connection

from registry.content.schemas.report import Report
from registry.content.schemas.trial import attempt_key, json_digest
from registry.core.names import parse_digest
from registry.errors import ConflictError, InputError, NotFoundError
from registry.server.auth.tokens import Caller
from registry.server.bench import store
from registry.server.bench.store import StoredAttempt, StoredCohort, StoredReport
from registry.server.context import Context


class Overview(NamedTuple):
    """A cohort, its report if it has one, and how many records it has now."""

    cohort: StoredCohort
    report: StoredReport | None
    records: int

    @property
    def unreported(self) -> int:
        return self.records - (self.report.records if self.report else 0)


class _StoredPlan(NamedTuple):
    name: str
    cases: frozenset[str]
    arms: list[str]
    repeats: int


def freeze(context: Context, caller: Caller, body: dict[str, Any]) -> tuple[str, bool]:
    """Store a cohort. Return its digest, and whether it is new."""
    caller.require("report", body["name"])
    digest = json_digest(body)
    with context.database.write(exclusive=False) as db:
        return digest, store.save_cohort(db, digest, body, caller.name, int(time.time()))


def list_cohorts(
    context: Context, name: str | None, before: int | None, limit: int
) -> list[StoredCohort]:
    """Return cohorts, the last to be frozen first."""
    with context.read() as tx:
        return store.cohorts_before(tx.db, name, before, limit)


def read_cohort(context: Context, digest: str) -> StoredCohort:
    with context.read() as tx:
        return _require_cohort(tx.db, digest)


def record_intent(context: Context, caller: Caller, digest: str, intent: dict[str, Any]) -> bool:
    """Claim an attempt for one harness. Return whether the claim is new."""
    caller.require("report")
    plan = _plan_of(context, parse_digest(digest))
    caller.require("report", plan.name)
    _require_planned(plan, intent)
    with context.database.write(exclusive=False) as db:
        key, now = attempt_key(intent), int(time.time())
        result = store.save_intent(db, digest, key, intent, caller.name, now)
    if result == "conflict":
        hint = "See who has it: registry bench reconcile"
        raise ConflictError("Another harness has this attempt.", code="attempt_taken", hint=hint)
    return result == "stored"


def record_trial(context: Context, caller: Caller, digest: str, body: dict[str, Any]) -> bool:
    """Store an attempt's record. Return whether it is new."""
    caller.require("report")
    if body["cohort"] != digest:
        raise InputError("The record names another cohort.", code="bad_trial")
    json_digest(body)  # This raises for text that could be stored but not sent back.
    with context.database.write(exclusive=False) as db:
        caller.require("report", _require_name(db, digest))
        key, now = attempt_key(body), int(time.time())
        result = store.save_record(db, digest, key, body, caller.name, now)
    # Raise after the commit, so that the conflicting record is stored.
    if result == "no_intent":
        hint = "Send the intent before the trial starts."
        raise ConflictError("No intent was recorded for this attempt.", code="no_intent", hint=hint)
    if result == "conflict":
        message = "This attempt has a different record. Both are kept, and the cohort is invalid."
        hint = "Find what sent the other one, then: registry bench freeze --new"
        raise ConflictError(message, code="record_conflict", hint=hint)
    return result == "stored"


def list_attempts(
    context: Context, digest: str, after: int | None = None, limit: int | None = None
) -> list[StoredAttempt]:
    """Return a cohort's attempts, in the order of their intents."""
    with context.read() as tx:
        _require_name(tx.db, digest)
        return store.attempts_after(tx.db, digest, after, limit)


def read_attempt(context: Context, digest: str, key: str) -> StoredAttempt:
    with context.read() as tx:
        found = store.find_attempt(tx.db, parse_digest(digest), key)
    if found is None:
        raise NotFoundError("There is no such attempt.")
    return found


def save_report(context: Context, caller: Caller, digest: str, report: Report) -> StoredReport:
    """Store a report, unless the stored one covers more records."""
    caller.require("report")
    cohort = read_cohort(context, digest)
    caller.require("report", cohort.name)
    if report.cohort != cohort.digest:
        raise InputError("The report names another cohort.", code="bad_report")
    with context.database.write(exclusive=False) as db:
        # Too high a count would hide later records, and keep every later report out.
        if not 0 <= report.records <= store.count_records(db, cohort.digest):
            raise InputError("The report counts records that are not stored.", code="bad_report")
        stored = StoredReport(cohort.digest, int(time.time()), caller.name, report.records, report)
        if not store.save_report(db, stored):
            raise ConflictError("A report of more records is stored.", code="report_outdated")
    return stored


def read_overview(context: Context, digest: str) -> Overview:
    cohort = read_cohort(context, digest)
    with context.read() as tx:
        return _overview(tx.db, cohort)


def list_overviews(context: Context, before: int | None, limit: int) -> list[Overview]:
    """Return cohorts' overviews, the last to be frozen first."""
    cohorts = list_cohorts(context, None, before, limit)
    with context.read() as tx:
        return [_overview(tx.db, cohort) for cohort in cohorts]


def _require_cohort(db: Connection, digest: str) -> StoredCohort:
    if (found := store.find_cohort(db, parse_digest(digest))) is None:
        raise _not_found(digest)
    return found


def _require_name(db: Connection, digest: str) -> str:
    if (name := store.name_of(db, parse_digest(digest))) is None:
        raise _not_found(digest)
    return name


def _not_found(digest: str) -> NotFoundError:
    hint = "Freeze it on this registry: registry bench freeze"
    return NotFoundError(f"There is no cohort {digest}.", hint=hint)


@lru_cache(maxsize=4)
def _plan_of(context: Context, digest: str) -> _StoredPlan:
    """Return a cohort's plan. It is cached by digest, so a large cohort is read only once."""
    body = read_cohort(context, digest).body
    return _StoredPlan(body["name"], frozenset(body["cases"]), body["arms"], body["repeats"])


def _require_planned(plan: _StoredPlan, intent: dict[str, Any]) -> None:
    known = intent["case"] in plan.cases and intent["arm"] in plan.arms
    if not known or intent["repeat"] > plan.repeats:
        raise InputError("The cohort has no such case, arm or repeat.", code="unplanned_trial")


def _overview(db: Connection, cohort: StoredCohort) -> Overview:
    report = store.find_report(db, cohort.digest)
    return Overview(cohort, report, store.count_records(db, cohort.digest))
