"""The receipt of a run, a refusal, an install or a hook's decision. It never holds the input.

The runner builds these records, and the server's request models inherit their fields. Every
`registry run` imports this module, so it uses neither pydantic nor dataclasses.
"""

from typing import Annotated, Any, Literal, dataclass_transform

from registry.content.schemas.fields import Digest, Line, Name, Time, Within
from registry.core.canonical_json import MAX_INTEGER

ReceiptOutcome = Literal[
    "succeeded", "failed", "timed_out", "interrupted", "refused", "installed", "allowed", "blocked"
]
#: The outcomes of an install and of a hook. They show that a machine has a copy, not a run.
COPY_OUTCOMES = ("installed", "allowed", "blocked")

_Seq = Annotated[int, Within(ge=1, le=MAX_INTEGER)]
_Seconds = Annotated[float, Within(ge=0, le=1e10)]


@dataclass_transform(kw_only_default=True)
class _Record:
    def __init__(self, **given: Any) -> None:
        vars(self).update(given)

    def to_json(self) -> dict[str, Any]:
        return {name: _as_json(getattr(self, name)) for name in type(self).__annotations__}


def _as_json(value: object) -> object:
    if isinstance(value, tuple):
        return list(map(_as_json, value))
    return value.to_json() if isinstance(value, _Record) else value


class ReceiptApproval(_Record):
    """Who approved the step, and in which log entry."""

    by: Line
    seq: _Seq


class ReceiptSeconds(_Record):
    """The time spent in each phase of the run."""

    lookup: _Seconds = 0.0
    verification: _Seconds = 0.0
    health: _Seconds = 0.0
    startup: _Seconds = 0.0
    execution: _Seconds = 0.0


class Receipt(_Record):
    """`reason` is `ok` or why it was refused. `exit_code` is the step's own, if it finished.

    In a hook's receipt, `entry` names the hook. `environments` name a run's locked packages,
    `secrets` the variables that a runner service gave it, and `hosts` what its sandbox reached.
    """

    id: Annotated[str, Within(pattern=r"^[0-9a-zA-Z_-]{16,64}$")]
    name: Name
    caller: Line
    started_at: Time
    outcome: ReceiptOutcome
    reason: Line = "ok"
    exit_code: Annotated[int, Within(ge=0, le=255)] | None = None
    digest: Digest | None = None
    entry: Line | None = None
    approvals: tuple[ReceiptApproval, ...]
    head_seq: _Seq | None = None
    input_fingerprint: Line | None = None
    offline: bool = False
    seconds: ReceiptSeconds
    environments: Annotated[tuple[Line, ...], Within(max_length=1000)] = ()
    secrets: Annotated[tuple[Line, ...], Within(max_length=1000)] = ()
    hosts: Annotated[tuple[Line, ...], Within(max_length=100)] = ()
