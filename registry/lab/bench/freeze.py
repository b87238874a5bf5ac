"""Freezes a cohort: validates it, shakes out each arm, and stores it under one digest."""

import os
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from registry.client.session import Session
from registry.content.schemas.trial import PROTOCOL
from registry.errors import ConflictError, RegistryError
from registry.lab.bench.arm_run import TrialInput, run_arm
from registry.lab.bench.cases import NO_CASE, Case
from registry.lab.bench.cohort import (
    BenchLock,
    Cohort,
    fetch_cohort,
    lock_path,
    parse_bench_lock,
    write_bench_lock,
)
from registry.lab.bench.config import Arm, find_bench
from registry.lab.bench.harness import harnessed, require_equipped
from registry.lab.bench.judge import Judge, Judgement, evaluate
from registry.lab.bench.protection import ProtectedFiles
from registry.lab.bench.results.records import list_sentence
from registry.lab.bench.snapshot import Snapshot, changed_items, take_snapshot
from registry.lab.bench.validate import (
    require_answers_hidden,
    require_declared_differences,
    require_feasible,
)
from registry.lab.bench.workspace import RunContext, refusal_sentence, stderr_tail
from registry.lab.graphs.shakeout import shake_out
from registry.lab.models.agents.agent_runs import refusals
from registry.lab.models.reply import BadOutputError
from registry.lab.models.role_call import call
from registry.lab.models.roles import Role

_SMOKE_CASES = 5
_SANDBOX_NOTES = {
    True: "Agents and the tasks' tests run in a sandbox, and reach only the hosts that are listed.",
    False: "The sandbox is off, so an agent could read answers and tokens, and reach any host.",
}
_UNPROVEN = "task_unproven"
_PROVIDERS_NOT_REPORTING_MODEL = ("codex", "command")


def freeze(
    session: Session,
    path: Path,
    *,
    new: bool = False,
    env: Mapping[str, str] = os.environ,
    warn: Callable[[str], None] = lambda _: None,
) -> tuple[Cohort, bool]:
    """Freeze a benchmark. Return the cohort, and whether it was created.

    Unchanged files give the same cohort again, unless `new` is set.
    """
    file = find_bench(path)
    lock_file = lock_path(file)
    seen = lock_file.read_bytes() if lock_file.exists() else None
    earlier = None if seen is None else parse_bench_lock(lock_file, seen)
    salt = earlier.salt if earlier and not new else os.urandom(16)
    snapshot = take_snapshot(session, file, salt, env)
    for warning in (*snapshot.warnings, *_task_caveats(snapshot)):
        warn(warning)
    require_feasible(snapshot)
    require_answers_hidden(session, snapshot)
    require_declared_differences(snapshot)
    context = RunContext(session, snapshot, env)
    for arm in snapshot.arms.values():
        _shake_out(context, arm)
    _try_evaluator(context)
    for case in snapshot.cases.values():
        if case.rules.protected:
            with context.workspace(case) as workspace:
                unmatched = ProtectedFiles(workspace, case.rules, ()).unmatched()
            for warning in list_sentence(f"In {case.id}, no file is protected by", unmatched):
                warn(warning)
        if case.rules.solution:
            _prove(context, case, case.rules.solution)
    body = _body(snapshot, _reported_models(context))
    if changed := changed_items(snapshot.items, take_snapshot(session, file, salt, env).items):
        message = f"These changed during the shakeout: {'; '.join(changed)}."
        raise ConflictError(message, code="cohort_drifted", hint="Freeze it again.", moved=changed)
    response = session.api.create_cohort(body)
    cohort = fetch_cohort(session, str(response.get("digest")))
    write_bench_lock(lock_file, BenchLock(cohort.digest, salt), seen)
    return cohort, bool(response.get("created"))


def _shake_out(context: RunContext, arm: Arm) -> None:
    require_equipped(context, arm)
    problems = []
    if arm.kind == "graph" and arm.graph:
        digests = context.snapshot.digests
        shakeout = shake_out(context.session, arm.graph, digests=digests, env=context.keyless)
        problems = [finding.text for finding in shakeout.findings if not finding.passed]
    elif arm.kind != "agent":
        problems = _smoke_test(context, arm)
    if problems:
        message = "\n".join([f"The arm {arm.name} fails its shakeout.", *problems])
        hint = "Fix the arm or its fixtures. Nothing was frozen."
        raise RegistryError(message, code="shakeout_failed", hint=hint)


def _smoke_test(context: RunContext, arm: Arm) -> list[str]:
    """Smoke-test a step or function: it must finish one case, even with a wrong answer."""
    problems, seconds = [], context.snapshot.bench.budgets.seconds
    for case in islice(context.snapshot.cases.values(), _SMOKE_CASES):
        with context.workspace(case) as workspace:
            trial = TrialInput(os.urandom(16).hex(), case.id, case.input, workspace, seconds)
            result = run_arm(context, arm, trial)
        if result.outcome is None:
            return []
        if result.code == "not_json":
            return [f"{case.id}: {result.detail}"]
        problems.append(f"{case.id}: {result.detail}")
    return problems


def _try_evaluator(context: RunContext) -> None:
    """Run the evaluator on an empty output. A crash would leave wrong answers unscored."""
    if evaluator := context.snapshot.bench.evaluator:
        case = next(iter(context.snapshot.cases.values()))
        figures = ("partial_credit", "regressions", "lint_findings", "security_findings")
        checks = case.task and {"passed": False, **dict.fromkeys(figures)}
        with context.workspace(case) as workspace:
            evaluate(context, evaluator, case, "", checks, workspace)


def _prove(context: RunContext, case: Case, solution: str) -> None:
    """Refuse a task that passes untouched, or that fails after its solution."""
    with context.workspace(case) as workspace:
        if Judge(context, case, workspace).judge("").passed:
            hint = "Add a test that fails until the task is done. Nothing was frozen."
            raise RegistryError(f"{case.id} passes untouched.", code=_UNPROVEN, hint=hint)
    with context.workspace(case) as workspace:
        judge = Judge(context, case, workspace)
        env = {**context.workspaces.env, "TASK_FOLDER": str(case.folder)}
        solved = context.workspaces._replace(env=env).set_up(solution, workspace, case.hosts)
        if solved.exit_code:
            said = [*refusal_sentence(refusals(solved)), stderr_tail(solved)]
            reason = f"It exited with {solved.exit_code}. {' '.join(said)}"
            judgement = Judgement(False, {}, reason)
        else:
            judgement = judge.judge(solved.stdout.decode(errors="replace"))
    if not judgement.passed:
        output = next((each["output"] for each in judgement.checks if each["exit_code"]), "")
        message = f"{case.id} fails after its solution. {judgement.reason}\n{output[-1000:]}"
        hint = "Fix the solution or the tests. Nothing was frozen."
        raise RegistryError(message.strip(), code=_UNPROVEN, hint=hint)


def _task_caveats(snapshot: Snapshot) -> Iterator[str]:
    """Name the tasks that are not proven, and the limits that are not enforced."""
    tasks = {case.id: case.rules for case in snapshot.cases.values() if case.task}
    yield from list_sentence(
        "These tasks have no solution, so nothing shows that their tests can pass and can fail",
        [task for task, rules in tasks.items() if not rules.solution],
    )
    yield from list_sentence(
        "max_iterations is ignored, since agents count turns differently. It is set in",
        [task for task, rules in tasks.items() if rules.max_iterations],
    )
    if any(rules.max_input_tokens or rules.max_output_tokens for rules in tasks.values()):
        yield from list_sentence(
            "The tasks' limits on tokens are ignored for arms that report none",
            [
                name
                for name, arm in snapshot.arms.items()
                if arm.replies is not None or any(role.provider == "command" for role in arm.roles)
            ],
        )


def _reported_models(context: RunContext) -> dict[str, str | None]:
    """Call each role once to learn which dated model its alias resolves to."""
    by_role: dict[str, str | None] = {}
    reported = {}
    for arm in context.snapshot.arms.values():
        for role in arm.roles:
            if (key := repr(role.to_json())) not in by_role:
                by_role[key] = _reported_model(context, arm, role)
            reported[f"arm {arm.name}: role {role.name} reported model"] = by_role[key]
    return reported


def _reported_model(context: RunContext, arm: Arm, role: Role) -> str | None:
    if role.provider in _PROVIDERS_NOT_REPORTING_MODEL:
        return None
    seconds = context.snapshot.bench.budgets.command_seconds
    with context.workspace(NO_CASE) as folder, harnessed(context, arm, folder) as (harness, _):
        try:
            return call(
                role, "Say OK.", env=context.env, timeout=seconds, workspace=folder, harness=harness
            ).model
        except BadOutputError as error:
            return error.reply.model


def _body(snapshot: Snapshot, reported_models: Mapping[str, str | None]) -> dict[str, Any]:
    bench = snapshot.bench
    return {
        "protocol": PROTOCOL,
        **{key: getattr(bench, key) for key in ("name", "baseline", "repeats", "seed", "measure")},
        "arms": list(bench.arms),
        "cases": {case.id: case.category for case in snapshot.cases.values()},
        "weights": dict(bench.weights),
        "notes": _notes(snapshot),
        "frozen": dict(snapshot.items),
        "reported_models": dict(reported_models),
    }


def _notes(snapshot: Snapshot) -> list[str]:
    notes = []
    for name, arm in snapshot.arms.items():
        if arm.replies is not None:
            notes.append(
                f"The arm {name} plays recorded replies. No model is called, "
                "so its speed and cost are not measured."
            )
        if arm.function:
            notes.append(f"The arm {name} is local Python code, which no one has approved.")
        if arm.has_effects and snapshot.bench.effects == "real":
            notes.append(f"The effects of the arm {name} go to their real destinations.")
    if any(arm.has_agent for arm in snapshot.arms.values()):
        notes.append(_SANDBOX_NOTES[snapshot.bench.sandbox])
    if any(case.task for case in snapshot.cases.values()):
        notes.append(
            f"Workspaces are {snapshot.bench.workspaces}. "
            "The tasks' own commands are local code, which no one has approved."
        )
    return [*notes, *_task_caveats(snapshot)]
