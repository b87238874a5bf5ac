"""The receipt of a run, a refusal, an install or a hook's decision. It never holds the input.

The runner builds these tuples, and the server derives its validation from their annotations.
Every `registry run` imports this module, so it uses neither pydantic nor dataclasses.
"""

from typing import Annotated, Any, Literal, NamedTuple

from registry.core.canonical_json import MAX_INTEGER


class Limits(NamedTuple):
    """Constraints on a field, named as in pydantic's `Field`."""

    ge: float | None = None
    le: float | None = None
    max_length: int | None = None
    pattern: str | None = None


ReceiptOutcome = Literal[
    "succeeded", "failed", "timed_out", "interrupted", "refused", "installed", "allowed", "blocked"
]
#: The outcomes of an install and of a hook. They show that a machine has a copy, and are no runs.
SIGHTINGS = ("installed", "allowed", "blocked")

# A string annotation names one of the text formats that all of the server's routes share.
_Line = Annotated[str, "line"]
_Seq = Annotated[int, Limits(ge=1, le=MAX_INTEGER)]
_Seconds = Annotated[float, Limits(ge=0, le=1e10)]


class ReceiptApproval(NamedTuple):
    """Who approved the step, and in which log entry."""

    by: _Line
    seq: _Seq


class ReceiptSeconds(NamedTuple):
    """The time spent in each phase of the run."""

    lookup: _Seconds = 0.0
    verification: _Seconds = 0.0
    health: _Seconds = 0.0
    startup: _Seconds = 0.0
    execution: _Seconds = 0.0


class Receipt(NamedTuple):
    """`reason` is `ok` or why it was refused. `exit_code` is the step's own, if it finished.

    In a hook's receipt, `entry` names the hook. `environments` name a run's locked packages,
    and `secrets` the variables that a runner service gave it.
    """

    id: Annotated[str, Limits(pattern=r"^[0-9a-zA-Z_-]{16,64}$")]
    name: Annotated[str, "name"]
    caller: _Line
    started_at: Annotated[str, "time"]
    outcome: ReceiptOutcome
    reason: _Line = "ok"
    exit_code: Annotated[int, Limits(ge=0, le=255)] | None = None
    digest: Annotated[str, "digest"] | None = None
    entry: _Line | None = None
    approvals: Annotated[tuple[ReceiptApproval, ...], Limits(max_length=100)] = ()
    head_seq: _Seq | None = None
    input_fingerprint: _Line | None = None
    offline: bool = False
    seconds: ReceiptSeconds = ReceiptSeconds()
    environments: Annotated[tuple[_Line, ...], Limits(max_length=1000)] = ()
    secrets: Annotated[tuple[_Line, ...], Limits(max_length=1000)] = ()

    def to_json(self) -> dict[str, Any]:
        approvals = [each._asdict() for each in self.approvals]
        names = {"environments": list(self.environments), "secrets": list(self.secrets)}
        return self._asdict() | names | {"approvals": approvals, "seconds": self.seconds._asdict()}
