"""The trace of a graph run, and the totals derived from it. It holds no input or output."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, get_args

Phase = Literal["lookup", "verification", "health", "startup", "execution", "model_wait", "routing"]
Outcome = Literal[
    "succeeded",
    "rejected",
    "failed",
    "bad_output",
    "refused",
    "provider_error",
    "timeout",
    "harness_error",
    "needs_answer",
    "interrupted",
]

PHASES: tuple[Phase, ...] = get_args(Phase)
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
#: A run that ended in any other way can be resumed.
FINAL = ("succeeded", "rejected")
END = "end"
RUN_ID = r"[0-9A-Za-z][0-9A-Za-z_-]{7,99}"
NODE_NAME = r"[a-z][a-z0-9_-]{0,39}"
MAX_NODES, MAX_ROUTES, MAX_ATTEMPTS = 100, 500, 2000
MODEL_KINDS = ("model", "agent")

_USAGE_KEYS = ("input_tokens", "cached_tokens", "output_tokens", "cost")
# A request that the provider rejects uses no tokens.
_REJECTED_CODES = (
    *("provider_rate_limited", "provider_overloaded", "provider_unauthorized"),
    *("provider_quota", "provider_rejected"),
)


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One attempt at a node, or a call of its observer. `started` counts from the run's start.

    `code` is the cause of a failure, or the answer of a gate, an observer or a person.
    """

    node: str
    kind: str
    started: float
    outcome: Outcome = "interrupted"
    code: str = ""
    detail: str = ""
    seconds: dict[Phase, float] = field(default_factory=dict)
    step: str | None = None
    receipt: str | None = None
    role: str | None = None
    model: str | None = None
    usage: dict[str, Any] | None = None
    commands: list[dict[str, Any]] = field(default_factory=list)
    edits: list[dict[str, Any]] = field(default_factory=list)

    @property
    def total_seconds(self) -> float:
        return sum(self.seconds.values())


@dataclass(frozen=True, kw_only=True)
class Trace:
    """What a run did. `taken` holds indexes into `routes`, and `revision` counts its resumes."""

    id: str
    name: str
    graph: str
    reference: str | None
    started_at: str
    revision: int = 0
    outcome: Outcome = "interrupted"
    code: str = ""
    detail: str = ""
    nodes: list[dict[str, Any]]
    routes: list[dict[str, str]]
    digests: dict[str, str] = field(default_factory=dict)
    taken: list[int] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    unmetered: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def seconds(self) -> dict[Phase, float]:
        """The time of each phase, over all attempts."""
        return {phase: sum(a.seconds.get(phase, 0.0) for a in self.attempts) for phase in PHASES}

    @property
    def total_seconds(self) -> float:
        return sum(self.seconds.values())

    @property
    def usage(self) -> dict[str, Any]:
        """Tokens, and their cost in US dollars. A total is None unless every call reported it."""
        calls = [
            each.usage or {}
            for each in self.attempts
            if each.kind == "agent" or (each.kind == "model" and each.code not in _REJECTED_CODES)
        ]
        columns: dict[str, list[Any]] = {key: [c.get(key) for c in calls] for key in _USAGE_KEYS}
        totals = {key: None if None in column else sum(column) for key, column in columns.items()}
        return totals | {"cost": None} if self.unmetered else totals

    @property
    def models(self) -> dict[str, tuple[str, ...]]:
        """For each role, the models that its provider reported using."""
        reported = sorted({(a.role, a.model) for a in self.attempts if a.role and a.model})
        return {role: tuple(model for by, model in reported if by == role) for role, _ in reported}

    @property
    def deterministic_share(self) -> dict[str, float | None]:
        """The fraction of time, calls and cost that went to no model or agent."""
        calls = [a for a in self.attempts if (a.step or a.role) and a.kind != "resolve"]
        deterministic = [each for each in self.attempts if each.kind not in MODEL_KINDS]
        total, cost = self.total_seconds, self.usage["cost"]
        return {
            "time": sum(each.total_seconds for each in deterministic) / total if total else None,
            "calls": sum(bool(each.step) for each in calls) / len(calls) if calls else None,
            # Only providers charge, so the share of cost is all or nothing.
            "cost": None if cost is None else float(cost == 0),
        }

    @property
    def path(self) -> list[str]:
        """The first node, and where each route led."""
        return [self.nodes[0]["name"], *(self.routes[index]["to"] for index in self.taken)]

    def to_json(self) -> dict[str, Any]:
        """Return the fields and the derived totals."""
        derived = ("seconds", "total_seconds", "usage", "deterministic_share", "path")
        models = {role: list(reported) for role, reported in self.models.items()}
        return stored_form(self) | {"models": models} | {f: getattr(self, f) for f in derived}


def stored_form(trace: Trace) -> dict[str, Any]:
    """Return the fields alone, as `POST /v1/runs` takes them."""
    return asdict(trace) | {"unmetered": list(trace.unmetered), "notes": list(trace.notes)}


def read_trace(values: Mapping[str, Any]) -> Trace:
    """Read a stored trace, ignoring any field that a later release has added."""
    known = _fields_of(Trace, values)
    known["attempts"] = [Attempt(**_fields_of(Attempt, each)) for each in known["attempts"]]
    known["unmetered"], known["notes"] = tuple(known["unmetered"]), tuple(known["notes"])
    return Trace(**known)


def dollars(cost: float) -> str:
    """Format a cost, with enough digits that a small one does not round to zero."""
    places = 1 - math.floor(math.log10(cost)) if cost > 0 else 0
    return f"${cost:,.{min(max(places, 4), 12)}f}"


def span(seconds: float) -> str:
    """Format a duration."""
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.2f} s"


def summary(trace: Trace) -> dict[str, str]:
    """Format a run's totals for a page or a terminal."""
    usage = trace.usage
    tokens = {key: "unknown" if n is None else f"{n:,}" for key, n in usage.items()}
    shares = (
        f"{part}: {'unknown' if share is None else format(share, '.0%')}"
        for part, share in trace.deterministic_share.items()
    )
    unknown = "unmetered" if trace.unmetered else "unknown"
    return {
        "Time": span(trace.total_seconds),
        "Tokens": f"{tokens['input_tokens']} in, {tokens['output_tokens']} out",
        "Cost": unknown if usage["cost"] is None else dollars(usage["cost"]),
        "Deterministic share": ", ".join(shares),
    }


def _fields_of(kind: type[Any], values: Mapping[str, Any]) -> dict[str, Any]:
    return {each.name: values[each.name] for each in fields(kind) if each.name in values}
