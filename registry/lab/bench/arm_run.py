"""Runs one arm on one case, within its time limit, and measures it."""

import json
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from registry.client.files import write_bundle
from registry.content.schemas.trace import MAX_ATTEMPTS, Attempt, Trace
from registry.content.schemas.trial import UNSCORED
from registry.core.step import Host
from registry.errors import InputError, UnreachableError
from registry.lab.bench import function_host
from registry.lab.bench.config import Arm, Function
from registry.lab.bench.harness import STAND_INS, harnessed
from registry.lab.bench.workspace import RunContext, stderr_tail
from registry.lab.graphs.graph import Graph
from registry.lab.graphs.graph_runs import new_state
from registry.lab.graphs.nodes import Node
from registry.lab.graphs.run_state import GraphRun
from registry.lab.graphs.traversal import prepare_stubs, walk
from registry.lab.models.reply import Obstacle, Reply, Usage
from registry.lab.models.structured_output import parse_output
from registry.runner.execute import run_command
from registry.runner.output_limit import OUTPUT_LIMIT
from registry.runner.process import Cancelled, Captured, Outcome, cancelled_by
from registry.runner.sandbox import can_confine
from registry.runner.variables import step_environment

_TIMEOUT_DETAIL = "It ran past the cohort's limit."
_OUTCOMES = {
    **dict.fromkeys(("rejected", "failed", "bad_output"), "incorrect"),
    **{same: same for same in ("timeout", "provider_error", "refused", "harness_error")},
}


class TrialInput(NamedTuple):
    """The part of a case that an arm may see. `id` is the attempt's id."""

    id: str
    case: str
    input: Any
    workspace: Path
    seconds: float
    hosts: tuple[Host, ...] = ()


class TrialResult(NamedTuple):
    """The result of running an arm. `outcome` is None until its output is judged.

    `measured` holds record fields. `output`, `detail` and `checks` are never uploaded.
    """

    outcome: str | None
    code: str = ""
    detail: str = ""
    output: Any = None
    measured: Mapping[str, Any] = MappingProxyType({})
    trace: Trace | None = None
    checks: tuple[Mapping[str, Any], ...] = ()


def run_arm(context: RunContext, arm: Arm, trial: TrialInput) -> TrialResult:
    """Run an arm on one case, until it ends or reaches the time limit."""
    if arm.graph:
        return _run_graph(context, arm, arm.graph, trial)
    assert arm.function
    return _run_function(context, arm.function, trial)


class _Deadline(threading.Event):
    """A cancellation event that fires at the time limit, or when the whole run is stopped."""

    def __init__(self, seconds: float, stop: threading.Event) -> None:
        super().__init__()
        self._end, self._stop = time.monotonic() + seconds, stop

    def wait(self, timeout: float | None = None) -> bool:
        left = max(self._end - time.monotonic(), 0)
        return self._stop.wait(min(timeout or 0, left)) or time.monotonic() >= self._end


def _run_graph(context: RunContext, arm: Arm, graph: Graph, trial: TrialInput) -> TrialResult:
    with harnessed(context, arm, trial.workspace, trial.hosts) as (harness, gateway):
        run, started = _new_run(context, arm, graph, trial), time.monotonic()
        run.harness = harness
        with suppress(Cancelled), cancelled_by(_Deadline(trial.seconds, context.stop)):
            walk(run)
        seconds = time.monotonic() - started
    if context.stop.is_set():
        raise Cancelled
    if run.state.trace.outcome == "interrupted" or seconds > trial.seconds:
        _record_timeout(run)
    if gateway:
        run.update(attempts=_with_calls(run.state.trace.attempts, gateway.calls))
        if gateway.outage:
            harness.obstacles.append(Obstacle(UnreachableError.code, gateway.outage))
    # An obstacle leaves even a pass unscored. Retrying only failures would favour the arm.
    if harness.obstacles and run.state.trace.outcome not in UNSCORED:
        run.update(outcome="harness_error", **harness.obstacles[0]._asdict())
    trace = run.state.trace
    measured: dict[str, Any] = {"run_id": trace.id, "unmetered": bool(trace.unmetered)}
    measured["steps_used"] = gateway and tuple(sorted(gateway.used))
    measured["refused_hosts"] = tuple(sorted(harness.refused))
    # A recorded reply takes no time and costs nothing, which says nothing about the model.
    if arm.replies is None:
        measured |= {"seconds": seconds, "times": trace.seconds, "usage": Usage(**trace.usage)}
        measured["models"] = {role: ", ".join(names) for role, names in trace.models.items()}
    failure = None if trace.outcome == "succeeded" else _OUTCOMES.get(trace.outcome, "unknown")
    return TrialResult(failure, trace.code, trace.detail, run.state.output, measured, trace)


def _with_calls(attempts: list[Attempt], calls: list[Attempt]) -> list[Attempt]:
    """Put an agent's registry calls before its own attempt, and subtract their time from it."""
    merged, left = [], calls[: MAX_ATTEMPTS - len(attempts)]
    agents = [each for each in attempts if each.kind == "agent"]
    for attempt in attempts:
        if attempt.kind == "agent":
            later = agents[agents.index(attempt) + 1 :]
            own = [call for call in left if not later or call.started < later[0].started]
            left = [call for call in left if call not in own]
            waited = attempt.seconds.get("model_wait", 0) - sum(c.total_seconds for c in own)
            seconds = dict(attempt.seconds)
            seconds["model_wait"] = round(max(waited, 0), 6)
            merged += [*own, replace(attempt, seconds=seconds)]
        else:
            merged.append(attempt)
    return merged


def _record_timeout(run: GraphRun) -> None:
    """Record a timeout, unless the time went on a failure of the provider or the registry."""
    last = run.state.trace.attempts[-1:]
    if last and last[0].outcome in UNSCORED:
        run.update(outcome=last[0].outcome, code=last[0].code, detail=last[0].detail)
    else:
        run.update(outcome="timeout", code="over_budget", detail=_TIMEOUT_DETAIL)


def _new_run(context: RunContext, arm: Arm, graph: Graph, trial: TrialInput) -> GraphRun:
    stubs = None
    if arm.has_effects and context.snapshot.bench.effects != "real":
        stubs = trial.workspace.with_name(STAND_INS)
        prepare_stubs(stubs, graph.nodes)
    session = context.session
    state = new_state(session, graph, trial.input, trial.id, trial.workspace, arm.models, stubs)
    state.trace.digests.update({each: context.snapshot.digests[each] for each in arm.references})
    # Name the trace after the cohort, so that a token limited to that prefix can upload it.
    state.trace = replace(state.trace, name=context.snapshot.bench.name)
    # An arm gets its own providers' keys, and no other arm's.
    own = {name: context.env[name] for name in arm.models.key_variables if name in context.env}
    # An attempt is never resumed, and outputs left on the disk could be read by a later one.
    run = GraphRun(session, graph, state, arm.models, context.keyless | own, save=lambda _: None)
    if arm.replies is not None:
        run.recorded = partial(_recorded_reply, arm.replies.get(trial.case, {}))
    return run


def _recorded_reply(replies: Mapping[str, str], node: Node, _workspace: Path) -> Reply:
    if node.name not in replies:
        raise InputError(f"No reply of {node.name} is recorded for this case.", code="no_reply")
    return Reply(replies[node.name], parse_output(replies[node.name], node.output_schema))


def _run_function(context: RunContext, function: Function, trial: TrialInput) -> TrialResult:
    folder, confined = trial.workspace.with_name("source"), can_confine(context.env)
    write_bundle(folder, function.source)
    host = [sys.executable, "-I", "-B", function_host.__file__]
    outcome = run_command(
        [*host, str(folder), function.file, function.name],
        cwd=trial.workspace,
        env=step_environment(context.keyless),
        streams=Captured(json.dumps(trial.input).encode(), OUTPUT_LIMIT),
        timeout=trial.seconds,
        confine="no-network" if confined else None,
    )
    times = {"startup": outcome.startup_seconds, "execution": outcome.execution_seconds}
    measured: dict[str, Any] = {"seconds": sum(times.values()), "times": times}
    measured |= {"usage": Usage(0, 0, 0, 0.0 if confined else None), "unmetered": not confined}
    if outcome.timed_out:
        return TrialResult("timeout", "over_budget", _TIMEOUT_DETAIL, None, measured)
    if outcome.exit_code == function_host.NOT_JSON:
        return TrialResult("harness_error", "not_json", _last_line(outcome), None, measured)
    if not outcome.exit_code:
        with suppress(ValueError):
            return TrialResult(None, output=json.loads(outcome.stdout), measured=measured)
    return TrialResult("incorrect", "function_failed", _last_line(outcome), None, measured)


def _last_line(outcome: Outcome) -> str:
    return stderr_tail(outcome).rpartition("\n")[2] or "It gave no result."
