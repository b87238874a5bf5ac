"""The JSON record of one attempt at a trial, which the server and its clients check alike."""

import json
from collections.abc import Mapping
from typing import Any

from registry.errors import InputError
from registry.text.config import Table
from registry.trust.bundle import digest_of

PROTOCOL = 1
#: These say how well the arm did. Running out of time counts against it.
SCORED = ("passed", "incorrect", "timeout")
#: These say nothing about the arm, so they are never scored as wrong answers.
UNSCORED = ("provider_error", "refused", "harness_error", "unknown")
OUTCOMES = SCORED + UNSCORED

_LARGEST = 10**15


def check_record(values: object, source: str = "A trial's record") -> dict[str, Any]:
    """Return the record with every field present, or raise InputError."""
    table = Table(_without_nulls(values), source, code="bad_trial")
    if table.integer("protocol") != PROTOCOL:
        raise table.error("protocol", f"is not {PROTOCOL}", "Upgrade script-registry.")
    if table.text("outcome") not in OUTCOMES:
        raise table.error("outcome", f"must be one of {', '.join(OUTCOMES)}")
    times = table.table("times")
    record: dict[str, Any] = {
        "protocol": PROTOCOL,
        "times": {part: times.number(part, low=0, high=_LARGEST) for part in times},
        "usage": _usage(table.table("usage")),
        "unmetered": table.boolean("unmetered", False),
        "models": table.text_map("models"),
        "warm": table.boolean("warm", None),
        "drift": list(table.texts("drift")),
        "run_id": table.text("run_id", None),
    }
    for key in ("cohort", "case", "arm", "outcome"):
        record[key] = table.text(key)
    for key in ("category", "detail", "hardware", "input_fingerprint", "revision"):
        record[key] = table.text(key, "")
    for key in ("repeat", "attempt"):
        record[key] = table.integer(key, low=1, high=_LARGEST)
    for key in ("score", "partial_credit"):
        record[key] = table.number(key, None, low=0, high=1)
    for key in ("lint_findings", "regressions", "security_findings"):
        record[key] = table.integer(key, None, low=-_LARGEST, high=_LARGEST)
    for key in ("started_at", "seconds"):
        record[key] = table.number(key, None, low=0, high=_LARGEST)
    table.only(*record)
    return record


def _usage(table: Table) -> dict[str, float | None]:
    usage = {"cost": table.number("cost", None, low=0, high=_LARGEST)}
    for key in ("input_tokens", "cached_tokens", "output_tokens"):
        usage[key] = table.integer(key, None, low=0, high=_LARGEST)
    table.only(*usage)
    return usage


def _without_nulls(value: object) -> object:
    """A `Table` reads a key that is absent as its default."""
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(item) for key, item in value.items() if item is not None}


# MERGED How a cohort, and an attempt at one of its trials, are named. Server and runner must agree.

MAX_TRIALS = 1_000_000


def json_digest(value: Any) -> str:
    """Return the digest of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
    try:
        return digest_of(text.encode())
    except UnicodeEncodeError:
        raise InputError("A text holds half of a surrogate pair, which is no character.") from None


def attempt_key(attempt: Mapping[str, Any]) -> str:
    """Return what an intent and its record share within a cohort."""
    return json_digest([attempt[part] for part in ("case", "arm", "repeat", "attempt")])[-32:]
