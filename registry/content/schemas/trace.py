"""The trace of a graph run, and the totals derived from it. It holds no input or output.

The server validates a request against these classes. A misspelt key is refused, at any depth.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Any, Literal, get_args

# Before Python 3.12, pydantic validates only this TypedDict.
from typing_extensions import TypedDict

from registry.content.schemas.fields import Digest, Line, Name, Time, Within
from registry.core.canonical_json import MAX_INTEGER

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

_NODE_KINDS = "step|gate|model|agent"
_USAGE_KEYS = ("input_tokens", "cached_tokens", "output_tokens", "cost")
# A request that the provider rejects uses no tokens.
_REJECTED_CODES = (
    *("provider_rate_limited", "provider_overloaded", "provider_unauthorized"),
    *("provider_quota", "provider_rejected"),
)

_Amount = Annotated[float, Within(ge=0, le=1e15)]
_Count = Annotated[int, Within(ge=0, le=MAX_INTEGER)]
_Text = Annotated[str, Within(max_length=2000)]
_Texts = Annotated[tuple[_Text, ...], Within(max_length=1000)]
_Node = Annotated[str, Within(pattern=f"^{NODE_NAME}$")]


class TraceUsage(TypedDict):
    """Null is unknown. `input_tokens` includes `cached_tokens`, and `cost` is in US dollars."""

    input_tokens: _Count | None
    cached_tokens: _Count | None
    output_tokens: _Count | None
    cost: _Amount | None


class TraceCommand(TypedDict):
    command: _Text
    exit_code: int | None
    failed: bool | None


class TraceEdit(TypedDict):
    path: _Text
    change: Line
    reported: bool


class TraceNode(TypedDict):
    name: _Node
    kind: Annotated[str, Within(pattern=f"^({_NODE_KINDS})$")]
    effect: bool


class TraceRoute(TypedDict):
    source: _Node
    to: _Node
    label: _Text


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One attempt at a node, or a call of its observer. `started` counts from the run's start.

    `code` is the cause of a failure, or the answer of a gate, an observer or a person.
    """

    node: _Node | Literal[""]
    kind: Annotated[str, Within(pattern=f"^({_NODE_KINDS}|resolve|observer|answer)$")]
    started: _Amount
    outcome: Outcome = "interrupted"
    code: _Text = ""
    detail: _Text = ""
    seconds: dict[Phase, _Amount] = field(default_factory=dict)
    step: Line | None = None
    receipt: Line | None = None
    role: _Text | None = None
    model: _Text | None = None
    usage: TraceUsage | None = None
    commands: list[TraceCommand] = field(default_factory=list)
    edits: list[TraceEdit] = field(default_factory=list)

    @property
    def total_seconds(self) -> float:
        return sum(self.seconds.values())


@dataclass(frozen=True, kw_only=True)
class Trace:
    """What a run did. `taken` holds indexes into `routes`, and `revision` counts its resumes."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    id: Annotated[str, Within(pattern=f"^{RUN_ID}$")]
    name: Name
    graph: Digest
    reference: Line | None
    started_at: Time
    revision: _Count = 0
    outcome: Outcome = "interrupted"
    code: _Text = ""
    detail: _Text = ""
    nodes: Annotated[list[TraceNode], Within(min_length=1, max_length=MAX_NODES)]
    routes: Annotated[list[TraceRoute], Within(max_length=MAX_ROUTES)]
    digests: dict[Line, Digest] = field(default_factory=dict)
    taken: Annotated[list[_Count], Within(max_length=MAX_ATTEMPTS)] = field(default_factory=list)
    attempts: Annotated[list[Attempt], Within(max_length=MAX_ATTEMPTS)] = field(
        default_factory=list
    )
    unmetered: _Texts = ()
    notes: _Texts = ()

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
        calls: list[Mapping[str, Any]] = [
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
            # Only providers charge, so this share is 1 if the run cost nothing and otherwise 0.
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
