"""What a report is computed from: trial records, the cohort's plan, and their export file.

This module also decides which records count, and when a set of them is invalid.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from registry.client.user_files import replace_seen
from registry.content.schemas.trial import MAX_TRIALS, PROTOCOL, UNSCORED, check_record
from registry.core.parsing import Table, did_you_mean, parse_json
from registry.errors import ConflictError, InputError
from registry.lab.bench.text_files import read_bytes
from registry.lab.models.reply import Usage, at, json_or_none

#: The `detail` of an `unknown` attempt that has an intent and no record.
NO_RECORD = "no_record"

# The parts of `times` that are the registry's own overhead.
_OVERHEAD = ("lookup", "verification", "health", "startup")

#: AWB's weights.
DEFAULT_WEIGHTS: Mapping[str, float] = MappingProxyType(
    {
        "correctness": 0.55,
        "cost": 0.15,
        "speed": 0.10,
        "code_quality": 0.10,
        "reliability": 0.05,
        "security": 0.03,
        "efficiency": 0.02,
    }
)
MEASURES = (*DEFAULT_WEIGHTS, "composite")
EXPORT_FORMAT = "registry-bench-export-v1"

_CODE = "bad_export"
_MAX_LISTED = 5


class Trial(NamedTuple):
    """The record of one attempt. Unmeasured values are None; `repeat` and `attempt` start at 1.

    `score` is the evaluator's, from 0 to 1: without one, a pass is 1 and anything else 0.
    `partial_credit` is the share of a task's points. The three counts are what the arm added to
    those of the untouched workspace. `seconds` is the arm's wall time, without the evaluator, and
    `times` splits it as the trace does. `drift` names each frozen item that changed.
    `steps_used` names those that the agent ran, in an arm that has `steps`. `refused_hosts` are
    those that the agent or the task's checks asked the sandbox for, and did not reach.
    """

    cohort: str
    case: str
    arm: str
    repeat: int
    attempt: int
    outcome: str
    category: str = ""
    detail: str = ""
    score: float | None = None
    partial_credit: float | None = None
    lint_findings: int | None = None
    regressions: int | None = None
    security_findings: int | None = None
    started_at: float | None = None
    seconds: float | None = None
    times: Mapping[str, float] = MappingProxyType({})
    usage: Usage = Usage()
    unmetered: bool = False
    models: Mapping[str, str] = MappingProxyType({})
    hardware: str = ""
    warm: bool | None = None
    drift: tuple[str, ...] = ()
    input_fingerprint: str = ""
    revision: str = ""
    run_id: str | None = None
    steps_used: tuple[str, ...] | None = None
    refused_hosts: tuple[str, ...] = ()

    @property
    def identity(self) -> tuple[str, str, str, int, int]:
        return self.cohort, self.case, self.arm, self.repeat, self.attempt

    @property
    def is_recorded(self) -> bool:
        return (self.outcome, self.detail) != ("unknown", NO_RECORD)

    @property
    def overhead(self) -> float | None:
        """The seconds that the registry itself took."""
        return sum(self.times.get(part, 0.0) for part in _OVERHEAD) if self.times else None

    def to_json(self) -> dict[str, Any]:
        nested = {
            "times": dict(self.times),
            "usage": self.usage._asdict(),
            "models": dict(self.models),
            "drift": list(self.drift),
        }
        values = {"protocol": PROTOCOL} | self._asdict() | nested
        del values["steps_used"], values["refused_hosts"]
        if self.refused_hosts:
            values["refused_hosts"] = [*self.refused_hosts]
        return values if self.steps_used is None else values | {"steps_used": [*self.steps_used]}

    @classmethod
    def from_json(cls, values: object, source: str = "A trial's record") -> "Trial":
        """Read and check what `to_json` wrote."""
        record = check_record(values, source)
        del record["protocol"]
        record.update(usage=Usage(**record["usage"]), drift=tuple(record["drift"]))
        for key in record.keys() & {"steps_used", "refused_hosts"}:
            record[key] = tuple(record[key])
        return cls(**record)


class Plan(NamedTuple):
    """What a cohort set out to run: every case, on every arm, `repeats` times.

    `cases` maps each id to its category. `measure` is the score that decides the conclusion.
    """

    cohort: str
    name: str
    arms: tuple[str, ...]
    baseline: str
    cases: Mapping[str, str]
    repeats: int = 1
    weights: Mapping[str, float] = DEFAULT_WEIGHTS
    fast: bool = False
    measure: str = "correctness"


class CohortExport(NamedTuple):
    """A cohort's results: every attempt, both sides of any conflict, and the `frozen` document."""

    plan: Plan
    trials: tuple[Trial, ...]
    frozen: Mapping[str, Any] = MappingProxyType({})

    def to_json(self) -> dict[str, Any]:
        plan = self.plan
        nested = {"arms": list(plan.arms), "cases": dict(plan.cases), "weights": dict(plan.weights)}
        return {
            "format": EXPORT_FORMAT,
            "plan": plan._asdict() | nested,
            "frozen": dict(self.frozen),
            "trials": [trial.to_json() for trial in self.trials],
        }

    @classmethod
    def from_json(cls, values: object, source: str) -> "CohortExport":
        table = Table(values, source, code=_CODE)
        if table.values.get("format") != EXPORT_FORMAT:
            hint = "Write one with: registry bench report COHORT --export FILE"
            raise table.error("format", f"is not {EXPORT_FORMAT}, so this is no export", hint)
        table.only("format", "plan", "frozen", "trials")
        trials = tuple(
            Trial.from_json(each.values, f"{source}, trial {number}")
            for number, each in enumerate(table.tables("trials"), 1)
        )
        return cls(_read_plan(table.table("plan")), trials, table.table("frozen").values)


def read_export(path: Path) -> CohortExport:
    """Read and check an export."""
    try:
        document = parse_json(read_bytes(path, _CODE), str(path), code=_CODE)
    except InputError as error:
        error.hint = "Give a cohort or its export. For a table of scores: registry bench compare"
        raise
    return CohortExport.from_json(document, str(path))


def write_export(path: Path, export: CohortExport) -> None:
    """Write an export to a new or empty file, or over an earlier export."""
    data = json.dumps(export.to_json(), indent=1).encode() + b"\n"
    try:
        seen = path.read_bytes() if path.is_file() else None
        is_other = at(json_or_none(seen), "format") != EXPORT_FORMAT if seen else seen is None
        if is_other and path.exists():
            message = f"{path} exists, and is not an export."
            raise ConflictError(message, code="exists", hint="Name a new file.")
        replace_seen(path.resolve(), data, seen=seen)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "it is not a file's name"
        raise InputError(f"Cannot write {path}: {reason}.", code=_CODE) from error


def read_weights(parent: Table) -> Mapping[str, float]:
    """Read a table's `weights`. They replace the default whole, and need not add up to 1."""
    if "weights" not in parent:
        return DEFAULT_WEIGHTS
    table = parent.table("weights").only(*DEFAULT_WEIGHTS)
    weights = {name: table.number(name, low=0, high=10**6) for name in table}
    if not any(weights.values()):
        raise parent.error("weights", "must give some score a weight above 0")
    return weights


def read_measure(parent: Table) -> str:
    measure = parent.text("measure", "correctness")
    if measure not in MEASURES:
        problem = f"must be one of {', '.join(MEASURES)}"
        raise parent.error("measure", problem, did_you_mean(measure, MEASURES))
    return measure


def distinct(trials: Iterable[Trial]) -> list[Trial]:
    """Sort records and drop exact duplicates. Both sides of a conflict stay."""
    versions: dict[tuple[object, ...], list[Trial]] = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: trial.identity):
        if trial not in versions[trial.identity]:
            versions[trial.identity].append(trial)
    return [trial for each in versions.values() for trial in each]


def counted(trials: Iterable[Trial]) -> list[Trial]:
    """Return one attempt for each trial: the first with a score, or else the last.

    Trying again after a wrong answer therefore gains an arm nothing.
    """
    chosen: dict[tuple[str, str, int], Trial] = {}
    for trial in sorted(trials, key=lambda trial: trial.attempt):
        key = trial.case, trial.arm, trial.repeat
        if key not in chosen or chosen[key].outcome in UNSCORED:
            chosen[key] = trial
    return list(chosen.values())


def is_planned(plan: Plan, trial: Trial) -> bool:
    return (
        trial.cohort == plan.cohort
        and trial.case in plan.cases
        and trial.arm in plan.arms
        and trial.repeat <= plan.repeats
    )


def find_problems(plan: Plan, trials: Sequence[Trial]) -> list[str]:
    """Return the reasons why these records support no conclusion. Pass them deduplicated."""
    planned = [trial for trial in trials if is_planned(plan, trial)]
    drifted = sorted({item for trial in trials for item in trial.drift})
    problems = [
        *list_sentence("Drift", drifted),
        *list_sentence("Missing records", _missing(plan, planned)),
        *list_sentence("Conflicting records", _conflicts(planned)),
        *list_sentence(
            "Records that the cohort did not plan",
            [_label(trial) for trial in trials if not is_planned(plan, trial)],
        ),
    ]
    warmth = [trial.warm for trial in counted(planned) if trial.outcome not in UNSCORED]
    if True in warmth and False in warmth:
        cold, warm = warmth.count(False), warmth.count(True)
        problems.append(f"Cold and warm trials are mixed: {cold:,} cold, {warm:,} warm.")
    return problems


def list_sentence(heading: str, items: Sequence[str]) -> list[str]:
    """Return one sentence that names the first few items, or none if there are none."""
    more = f"; and {len(items) - _MAX_LISTED:,} more" if len(items) > _MAX_LISTED else ""
    return [f"{heading}: {'; '.join(items[:_MAX_LISTED])}{more}."] if items else []


def _read_plan(table: Table) -> Plan:
    table.only(*Plan._fields)
    arms, cases = table.texts("arms"), table.text_map("cases")
    if len(set(arms)) != len(arms) or len(arms) < 2:
        raise table.error("arms", "must name two or more different arms")
    if table.text("baseline") not in arms:
        raise table.error("baseline", "is not one of the arms")
    if not cases:
        raise table.error("cases", "is empty")
    return Plan(
        table.text("cohort"),
        table.text("name"),
        arms,
        table.text("baseline"),
        cases,
        table.integer("repeats", low=1, high=MAX_TRIALS // (len(arms) * len(cases))),
        read_weights(table),
        table.boolean("fast"),
        read_measure(table),
    )


def _missing(plan: Plan, trials: Sequence[Trial]) -> list[str]:
    """List trials without a record. An unrecorded retry is missing too, since it would count."""
    present = {(t.case, t.arm, t.repeat) for t in counted(trials) if t.is_recorded}
    return [
        f"{case} on {arm}, repeat {repeat}"
        for case, arm, repeat in product(plan.cases, plan.arms, range(1, plan.repeats + 1))
        if (case, arm, repeat) not in present
    ]


def _conflicts(trials: Sequence[Trial]) -> list[str]:
    first: dict[tuple[object, ...], Trial] = {}
    return sorted({_label(t) for t in trials if first.setdefault(t.identity, t) != t})


def _label(trial: Trial) -> str:
    return f"{trial.case} on {trial.arm}, repeat {trial.repeat}, attempt {trial.attempt}"
