"""The record of one attempt at a trial, and the ids of cohorts and attempts.

The server and its clients validate and identify records with this same code.
"""

import json
from collections.abc import Mapping
from typing import Any

from registry.core.bundle import digest_of
from registry.core.parsing import Table
from registry.errors import InputError

PROTOCOL = 1
#: Outcomes that measure the arm. A timeout counts against it.
SCORED = ("passed", "incorrect", "timeout")
#: Outcomes that say nothing about the arm, and are never scored as wrong answers.
UNSCORED = ("provider_error", "refused", "harness_error", "unknown")
OUTCOMES = SCORED + UNSCORED

_MAX_NUMBER = 10**15

MAX_TRIALS = 1_000_000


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
        "times": {part: times.number(part, low=0, high=_MAX_NUMBER) for part in times},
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
        record[key] = table.integer(key, low=1, high=_MAX_NUMBER)
    for key in ("score", "partial_credit"):
        record[key] = table.number(key, None, low=0, high=1)
    for key in ("lint_findings", "regressions", "security_findings"):
        record[key] = table.integer(key, None, low=-_MAX_NUMBER, high=_MAX_NUMBER)
    for key in ("started_at", "seconds"):
        record[key] = table.number(key, None, low=0, high=_MAX_NUMBER)
    # These are left out where they do not apply, so that earlier releases' records stay the same.
    for key in ("steps_used", "refused_hosts"):
        if key in table:
            record[key] = list(table.texts(key))
    table.only(*record)
    return record


def json_digest(value: Any) -> str:
    """Return the digest of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
    try:
        return digest_of(text.encode())
    except UnicodeEncodeError:
        raise InputError("A text holds half of a surrogate pair, which is no character.") from None


def attempt_key(attempt: Mapping[str, Any]) -> str:
    """Return the key that links an attempt's intent to its record within a cohort."""
    return json_digest([attempt[part] for part in ("case", "arm", "repeat", "attempt")])[-32:]


def _usage(table: Table) -> dict[str, float | None]:
    usage = {"cost": table.number("cost", None, low=0, high=_MAX_NUMBER)}
    for key in ("input_tokens", "cached_tokens", "output_tokens"):
        usage[key] = table.integer(key, None, low=0, high=_MAX_NUMBER)
    table.only(*usage)
    return usage


def _without_nulls(value: object) -> object:
    """Drop null values, so that `Table` gives their keys the default."""
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(item) for key, item in value.items() if item is not None}
