"""Judges what an arm has done, by a task's checks and by the evaluator.

Only this module reads the expected answer.
"""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from registry.core.parsing import Table, parse_json
from registry.errors import RegistryError
from registry.lab.bench.cases import Case, Task
from registry.lab.bench.config import StepCall
from registry.lab.bench.protection import ProtectedFiles
from registry.lab.bench.results.records import list_sentence
from registry.lab.bench.task_checks import TaskChecks, partial_credit, run_checks
from registry.lab.bench.workspace import RunContext, refusal_sentence, stderr_tail
from registry.lab.graphs.loader import at_digest
from registry.lab.models.agents.agent_runs import refusals
from registry.lab.models.reply import truncate_middle
from registry.lab.models.roles import redact_keys
from registry.runner.process import Captured, Outcome
from registry.runner.run import run_step
from registry.runner.sandbox import can_confine

_CODE = "evaluator_failed"
_CONTRACT = 'It must exit with 0 and print {"passed": true or false}, whatever the arm\'s output.'
_MAX_OUTPUT = 8000


class Judgement(NamedTuple):
    """`measured` holds record fields. `reason` and `checks`, which has each of a task's commands
    with its output, may quote the answer, so they are never uploaded.
    """

    passed: bool
    measured: dict[str, Any]
    reason: str = ""
    checks: tuple[Mapping[str, Any], ...] = ()
    code: str = ""
    refused: frozenset[str] = frozenset()


class Judge:
    """Judges one workspace. Create it before the arm starts, while the workspace is untouched."""

    def __init__(self, context: RunContext, case: Case, workspace: Path) -> None:
        self._context, self._case, self._workspace = context, case, workspace
        self._protection = _protection(context, case, workspace)
        self._checks: list[Mapping[str, Any]] = []
        self._refused: set[str] = set()

    def judge(self, output: Any) -> Judgement:
        """Run the task's checks, then the evaluator. If there is an evaluator, it decides."""
        context, case = self._context, self._case
        if edits := self._protection.forbidden_edits():
            (reason,) = list_sentence("It changed files outside allowed_edit_paths", edits)
            return Judgement(False, {}, reason, code="edit_not_allowed")
        judgement = self._check(case.task) if case.task else Judgement(False, {})
        if not (call := context.snapshot.bench.evaluator):
            return judgement
        checks = {"passed": judgement.passed, **judgement.measured} if case.task else None
        final = evaluate(context, call, case, output, checks, self._workspace)
        measured = judgement.measured | final.measured
        return judgement._replace(passed=final.passed, measured=measured, reason=final.reason)

    def _check(self, task: Task) -> Judgement:
        restored, verification = self._protection.restore(), task.verification
        shell = partial(self._shell, task)
        after = run_checks(verification, shell)
        after = after._replace(partial_credit=partial_credit(verification, shell))
        passed = all(after.tests) if after.tests else after.partial_credit == 1
        results = zip(verification.test_commands, after.tests, strict=True)
        sentences = [
            *list_sentence("These tests fail", [test for test, passes in results if not passes]),
            *list_sentence("These protected paths were put back", restored),
            *refusal_sentence(self._refused),
        ]
        measured = after.since(_initial_checks(self._context, self._case, task))
        checks, refused = tuple(self._checks), frozenset(self._refused)
        return Judgement(passed, measured, " ".join(sentences), checks, refused=refused)

    def _shell(self, task: Task, command: str) -> Outcome:
        context = self._context
        outcome = context.run_check(command, self._workspace, task)
        self._refused |= refusals(outcome)
        text = (outcome.stdout + outcome.stderr).decode(errors="replace")
        output = truncate_middle(redact_keys(text, context.keys, context.env), _MAX_OUTPUT)
        self._checks.append({"command": command, "exit_code": outcome.exit_code, "output": output})
        return outcome


def evaluate(
    context: RunContext, call: StepCall, case: Case, output: Any, checks: Any, workspace: Path
) -> Judgement:
    """Run the evaluator step. It does not learn which arm produced the output."""
    question = {"case": case.id, "category": case.category, "input": case.input}
    question |= {"expected": case.expected, "output": output, "checks": checks}
    outcome = run_step(
        context.session,
        at_digest(call.step, context.snapshot.digests),
        call.args,
        entry=call.entry,
        cwd=workspace,
        env=context.keyless,
        streams=Captured(json.dumps(question).encode()),
        timeout=context.snapshot.bench.budgets.command_seconds,
        confine="no-network" if can_confine(context.env) else None,
    ).require_started()
    if outcome.exit_code:
        message = f"The evaluator exited with {outcome.exit_code}. {stderr_tail(outcome)}".strip()
        raise RegistryError(message, code=_CODE, hint=_CONTRACT)
    source = "What the evaluator printed"
    table = Table(parse_json(outcome.stdout, source, code=_CODE), source, code=_CODE)
    table.only("passed", "score", "reason")
    score = table.number("score", None, low=0, high=1)
    return Judgement(table.boolean("passed"), {"score": score}, table.text("reason", ""))


def _protection(context: RunContext, case: Case, workspace: Path) -> ProtectedFiles:
    return ProtectedFiles(workspace, case.rules, context.snapshot.hidden.get(case.id, ()))


def _initial_checks(context: RunContext, case: Case, task: Task) -> TaskChecks:
    """Return the task's results in a fresh workspace, before any arm has worked."""
    if case.id not in context.initial_checks:
        with context.workspace(case) as workspace:
            _protection(context, case, workspace).restore()
            shell = partial(context.run_check, workspace=workspace, task=task)
            context.initial_checks[case.id] = run_checks(task.verification, shell)
    return context.initial_checks[case.id]
