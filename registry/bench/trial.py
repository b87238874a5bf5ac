"""One attempt at one trial: intent, a look for drift, the work, a second look, and the record."""

import json
import math
import os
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

from registry.bench import function_host
from registry.bench.cases import Case
from registry.bench.cohort import TrialKey
from registry.bench.config import Arm, Function, StepCall
from registry.bench.ledger import Ledger
from registry.bench.results.records import Trial
from registry.bench.snapshot import changed_items, hardware, keyed_digest, take_snapshot
from registry.bench.workspace import RunContext, check, partial_credit
from registry.client.verifier import DeniedError
from registry.errors import InputError, RegistryError, UnauthorizedError, UnreachableError
from registry.models.output import parse_output
from registry.models.reply import Reply, Usage
from registry.models.roles import scrub
from registry.runner.environment import step_environment
from registry.runner.execute import run_command
from registry.runner.process import Cancelled, Captured, cancelled_by
from registry.runner.run import run_step
from registry.runner.sandbox import can_confine
from registry.schemas.trace import Trace, stored_form
from registry.schemas.trial import UNSCORED, json_digest
from registry.text.config import Table, parse_json
from registry.workflow.engine import prepare_stubs, walk
from registry.workflow.graph import Graph
from registry.workflow.loader import at_digest
from registry.workflow.nodes import Node
from registry.workflow.run import new_state
from registry.workflow.state import GraphRun

# MERGED Judging an arm's work, once the arm has ended. Only this gets to see what is expected.

_CODE = "evaluator_failed"
_CONTRACT = 'It must exit with 0 and print {"passed": true or false}, whatever the arm\'s output.'


class Judgement(NamedTuple):
    """`measured` holds fields of the record. `reason` may quote the answer, so it stays here."""

    passed: bool
    measured: dict[str, Any]
    reason: str = ""


def judge(stage: RunContext, case: Case, output: Any, workspace: Path) -> Judgement:
    """Run a task's own checks, then the evaluator, which has the last word."""
    judgement = Judgement(False, {})
    if task := case.task:
        shell = partial(stage.workspaces.shell, workspace=workspace)
        after = check(task.verification, shell)
        after = after._replace(partial_credit=partial_credit(task.verification, shell))
        passed = all(after.tests) if after.tests else after.partial_credit == 1
        judgement = Judgement(passed, after.since(stage.untouched(case, task)))
    if not (call := stage.setup.bench.evaluator):
        return judgement
    checks = {"passed": judgement.passed, **judgement.measured} if case.task else None
    said = evaluate(stage, call, case, output, checks, workspace)
    return said._replace(measured=judgement.measured | said.measured)


def evaluate(
    stage: RunContext, call: StepCall, case: Case, output: Any, checks: Any, workspace: Path
) -> Judgement:
    """Ask the evaluator, which is not told whose output it is."""
    question = {"case": case.id, "category": case.category, "input": case.input}
    question |= {"expected": case.expected, "output": output, "checks": checks}
    outcome = run_step(
        stage.session,
        at_digest(call.step, stage.setup.digests),
        call.args,
        entry=call.entry,
        cwd=workspace,
        env=stage.keyless,
        streams=Captured(json.dumps(question).encode()),
        timeout=stage.setup.bench.budgets.command_seconds,
        confine="no-network" if can_confine(stage.env) else None,
    ).require_started()
    if outcome.exit_code:
        said = outcome.stderr.decode(errors="replace").strip()[-500:]
        message = f"The evaluator exited with {outcome.exit_code}. {said}".strip()
        raise RegistryError(message, code=_CODE, hint=_CONTRACT)
    source = "What the evaluator printed"
    table = Table(parse_json(outcome.stdout, source, code=_CODE), source, code=_CODE)
    table.only("passed", "score", "reason")
    score = table.number("score", None, low=0, high=1)
    return Judgement(table.boolean("passed"), {"score": score}, table.text("reason", ""))


# MERGED Having an arm do one case. Nothing here reads what is expected.

_OUTPUT_LIMIT = 16 * 2**20
_TOO_SLOW = "It ran past the cohort's limit."
_FAILURES = {
    **dict.fromkeys(("rejected", "failed", "bad_output"), "incorrect"),
    **{same: same for same in ("timeout", "provider_error", "refused", "harness_error")},
}
_INSTRUCTIONS = {"claude-code": "CLAUDE.md", "gemini": "GEMINI.md"}


class TrialInput(NamedTuple):
    """All that an arm is given of a case. `id` is the attempt's."""

    id: str
    case: str
    input: Any
    workspace: Path
    seconds: float
    instructions: str | None = None


class TrialResult(NamedTuple):
    """`outcome` is None while there is an output to judge.

    `measured` holds fields of the record. `output` and `detail` never leave this machine.
    """

    outcome: str | None
    code: str = ""
    detail: str = ""
    output: Any = None
    measured: Mapping[str, Any] = MappingProxyType({})
    trace: Trace | None = None


def perform(stage: RunContext, arm: Arm, given: TrialInput) -> TrialResult:
    """Run the arm to its end, or to the time limit."""
    if given.instructions:
        for name in {_INSTRUCTIONS.get(r.provider, "AGENTS.md") for r in arm.roles if r.is_agent}:
            with (given.workspace / name).open("a") as file:
                file.write(f"\n{given.instructions}\n")
    if arm.graph:
        return _walk(stage, arm, arm.graph, given)
    assert arm.function
    return _call(stage, arm.function, given)


def without_words(trace: Trace) -> Trace:
    """Take out what the arm wrote. Where it passed, that may be the expected answer."""
    attempts = [
        replace(
            attempt,
            detail="",
            commands=[each | {"command": "(withheld)"} for each in attempt.commands],
        )
        for attempt in trace.attempts
    ]
    note = "It is a trial of a benchmark, so messages and the text of commands are withheld."
    return replace(trace, detail="", attempts=attempts, notes=(*trace.notes, note))


class _Deadline(threading.Event):
    """Cancels when the time is up, or when the whole run is stopped."""

    def __init__(self, seconds: float, stop: threading.Event) -> None:
        super().__init__()
        self._end, self._stop = time.monotonic() + seconds, stop

    def wait(self, timeout: float | None = None) -> bool:
        left = max(self._end - time.monotonic(), 0)
        return self._stop.wait(min(timeout or 0, left)) or time.monotonic() >= self._end


def _walk(stage: RunContext, arm: Arm, graph: Graph, given: TrialInput) -> TrialResult:
    run, began = _new_run(stage, arm, graph, given), time.monotonic()
    with suppress(Cancelled), cancelled_by(_Deadline(given.seconds, stage.stop)):
        walk(run)
    seconds = time.monotonic() - began
    if stage.stop.is_set():
        raise Cancelled
    if run.state.trace.outcome == "interrupted" or seconds > given.seconds:
        _out_of_time(run)
    trace = run.state.trace
    measured: dict[str, Any] = {"run_id": trace.id, "unmetered": bool(trace.unmetered)}
    # A recorded reply takes no time and costs nothing, which says nothing about the model.
    if arm.replies is None:
        measured |= {"seconds": seconds, "times": trace.seconds, "usage": Usage(**trace.usage)}
        measured["models"] = {role: ", ".join(said) for role, said in trace.models.items()}
    failure = None if trace.outcome == "succeeded" else _FAILURES.get(trace.outcome, "unknown")
    return TrialResult(failure, trace.code, trace.detail, run.state.output, measured, trace)


def _out_of_time(run: GraphRun) -> None:
    """Time that ran out on a provider's or the registry's failure is not the arm's fault."""
    last = run.state.trace.attempts[-1:]
    if last and last[0].outcome in UNSCORED:
        run.update(outcome=last[0].outcome, code=last[0].code, detail=last[0].detail)
    else:
        run.update(outcome="timeout", code="over_budget", detail=_TOO_SLOW)


def _new_run(stage: RunContext, arm: Arm, graph: Graph, given: TrialInput) -> GraphRun:
    stand_ins = None
    if arm.has_effects and stage.setup.bench.effects != "real":
        stand_ins = given.workspace.with_name("stand-ins")
        prepare_stubs(stand_ins, graph.nodes)
    session = stage.session
    state = new_state(session, graph, given.input, given.id, given.workspace, arm.models, stand_ins)
    state.trace.digests.update({each: stage.setup.digests[each] for each in graph.references})
    # A token that may report on the cohort may then report this trace too.
    state.trace = replace(state.trace, name=stage.setup.bench.name)
    # Another arm's key is no business of this one.
    own = {name: stage.env[name] for name in arm.models.key_variables if name in stage.env}
    # An attempt is never resumed, and outputs left on the disk could be read by a later one.
    run = GraphRun(session, graph, state, arm.models, stage.keyless | own, save=lambda _: None)
    if arm.replies is not None:
        run.recorded = partial(_recorded, arm.replies.get(given.case, {}))
    return run


def _recorded(replies: Mapping[str, str], node: Node, _workspace: Path) -> Reply:
    if node.name not in replies:
        raise InputError(f"No reply of {node.name} is recorded for this case.", code="no_reply")
    return Reply(replies[node.name], parse_output(replies[node.name], node.output_schema))


def _call(stage: RunContext, function: Function, given: TrialInput) -> TrialResult:
    folder, confined = given.workspace.with_name("source"), can_confine(stage.env)
    for file in function.source:
        (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
        (folder / file.path).write_bytes(file.data)
    host = [sys.executable, "-I", "-B", function_host.__file__]
    outcome = run_command(
        [*host, str(folder), function.file, function.name],
        cwd=given.workspace,
        env=step_environment(stage.keyless),
        streams=Captured(json.dumps(given.input).encode(), _OUTPUT_LIMIT),
        timeout=given.seconds,
        confine="no-network" if confined else None,
    )
    times = {"startup": outcome.startup_seconds, "execution": outcome.execution_seconds}
    measured: dict[str, Any] = {"seconds": sum(times.values()), "times": times}
    measured |= {"usage": Usage(0, 0, 0, 0.0 if confined else None), "unmetered": not confined}
    if outcome.timed_out:
        return TrialResult("timeout", "over_budget", _TOO_SLOW, None, measured)
    if not outcome.exit_code:
        with suppress(ValueError):
            return TrialResult(None, output=json.loads(outcome.stdout), measured=measured)
    said = outcome.stderr.decode(errors="replace").strip().rpartition("\n")[2][-500:]
    return TrialResult("incorrect", "function_failed", said or "It gave no result.", None, measured)


_GRACE_SECONDS = 120
_GIT_COMMANDS = 2
_NOTHING_RAN = {"usage": Usage(0, 0, 0, 0.0)}


class Attempted(NamedTuple):
    """`output` and `detail` may hold the expected answer, so the registry gets neither."""

    id: str
    record: Trial
    output: Any
    detail: str


class TrialRunner(NamedTuple):
    """Makes attempts, from any thread."""

    stage: RunContext
    ledger: Ledger
    salt: bytes
    fast: bool

    def attempt(self, slot: TrialKey, number: int) -> Attempted | None:
        """Make the attempt and have it recorded, unless another runner has claimed it."""
        attempt_id, case = os.urandom(16).hex(), self.stage.setup.cases[slot.case]
        with self.ledger.holding(attempt_id), cancelled_by(self.stage.stop):
            before = self._drift()
            if not self.ledger.intend(slot, number, attempt_id, self._due_in(case), self.fast):
                return None
            started_at = time.time()
            if before:
                work = TrialResult(
                    "harness_error", "drift", "It was not started.", measured=_NOTHING_RAN
                )
                drift = before
            else:
                work, drift = self._watched(slot, self._work(slot, case, attempt_id))
            record = self._record(slot, number, work)._replace(started_at=started_at, drift=drift)
            self.ledger.keep(attempt_id, record)
            if work.trace:
                # The record is what counts, so a trace that cannot be stored does not hold it up.
                with suppress(RegistryError):
                    trace = stored_form(without_words(work.trace))
                    self.stage.session.remote.post("/v1/runs", trace, retry=True)
            self.ledger.deliver(attempt_id, record)
        detail = scrub(work.detail, self.stage.keys, self.stage.env)
        return Attempted(attempt_id, record, work.output, detail)

    def _drift(self) -> tuple[str, ...]:
        stage = self.stage
        try:
            now = take_snapshot(stage.session, stage.setup.bench.path, self.salt, stage.env)
        except (UnreachableError, UnauthorizedError, DeniedError):
            raise
        except RegistryError as error:
            return (f"{error.details.get('item', 'bench.toml')} (no longer readable)",)
        return changed_items(self.ledger.cohort.items, now.items)

    def _watched(self, slot: TrialKey, work: TrialResult) -> tuple[TrialResult, tuple[str, ...]]:
        """Look for drift after the work. A trial that cannot be looked at is not scored."""
        frozen = self.ledger.cohort.body["reported_models"]
        said = work.measured.get("models", {})
        named = {f"arm {slot.arm}: role {role} reported model": said[role] for role in said}
        swapped = tuple(item for item, model in named.items() if frozen.get(item) != model)
        try:
            return work, (*self._drift(), *swapped)
        except RegistryError as error:
            return _failed(work, error), swapped

    def _work(self, slot: TrialKey, case: Case, attempt_id: str) -> TrialResult:
        """Return the work, judged."""
        stage, work = self.stage, TrialResult(None, measured=_NOTHING_RAN)
        instructions = case.task.instructions if case.task else None
        try:
            with stage.workspace(case, attempt_id) as folder:
                given = TrialInput(
                    attempt_id, case.id, case.input, folder, self._limit(case), instructions
                )
                work = TrialResult(None)
                work = perform(stage, stage.setup.arms[slot.arm], given)
                if work.outcome:
                    return work
                passed, measured, reason = judge(stage, case, work.output, folder)
        except (RegistryError, OSError) as error:
            return _failed(work, error)
        outcome = "passed" if passed else "incorrect"
        return work._replace(outcome=outcome, detail=reason, measured={**work.measured, **measured})

    def _record(self, slot: TrialKey, number: int, work: TrialResult) -> Trial:
        setup = self.stage.setup
        case = setup.cases[slot.case]
        fields: Mapping[str, Any] = {
            "category": case.category,
            "detail": work.code,
            "hardware": hardware(),
            "warm": self.stage.warm if case.task else None,
            "input_fingerprint": keyed_digest(self.salt, case.input),
            "revision": json_digest([setup.items["runner code"], setup.items_of(slot.arm)]),
            **work.measured,
        }
        return Trial(self.ledger.cohort.digest, *slot, number, work.outcome or "unknown", **fields)

    def _limit(self, case: Case) -> float:
        own = case.task.timeout_seconds if case.task else None
        return min(self.stage.setup.bench.budgets.seconds, own or math.inf)

    def _due_in(self, case: Case) -> int:
        """Return the longest that the attempt can take."""
        commands = 1
        if task := case.task:
            # Once for the arm's workspace, and once for the untouched one.
            own = len(task.setup_commands) + sum(map(len, task.verification))
            commands += 2 * (_GIT_COMMANDS + own)
        judging = commands * self.stage.setup.bench.budgets.command_seconds
        return math.ceil(self._limit(case) + judging + _GRACE_SECONDS)


def _failed(work: TrialResult, error: RegistryError | OSError) -> TrialResult:
    """The outcome is not the arm's doing, but what it spent is kept."""
    work = work._replace(outcome="harness_error", detail=str(error))
    if not isinstance(error, RegistryError):
        return work._replace(code="os_error")
    refused = isinstance(error, DeniedError) and error.code != "unreachable"
    return work._replace(outcome="refused" if refused else "harness_error", code=error.code)
