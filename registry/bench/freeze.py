"""Freezing: check the benchmark, shake out each arm, and store all of it under one digest."""

import os
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from registry.bench.cases import Case
from registry.bench.cohort import (
    BenchLock,
    Cohort,
    fetch_cohort,
    lock_path,
    read_bench_lock,
    write_bench_lock,
)
from registry.bench.config import Arm, find_bench
from registry.bench.snapshot import Snapshot, changed_items, take_snapshot
from registry.bench.trial import TrialInput, evaluate, perform
from registry.bench.validate import (
    require_answers_apart,
    require_feasible,
    require_stated_differences,
)
from registry.bench.workspace import RunContext
from registry.client.session import Session
from registry.errors import ConflictError, RegistryError
from registry.models.call import call, require_ready
from registry.models.reply import BadOutputError
from registry.models.roles import Role
from registry.schemas.trial import PROTOCOL
from registry.workflow.shakeout import shake_out

_SMOKE_CASES = 5
_SILENT_ON_THEIR_MODEL = ("codex", "command")
_NO_CASE = Case("", "", "")


def freeze(
    session: Session,
    path: Path,
    *,
    new: bool = False,
    env: Mapping[str, str] = os.environ,
    warn: Callable[[str], None] = lambda _: None,
) -> tuple[Cohort, bool]:
    """Return the cohort, and whether it is new. Unless `new`, what has not changed stays one."""
    file = find_bench(path)
    salt = os.urandom(16) if new or not lock_path(file).exists() else read_bench_lock(file).salt
    setup = take_snapshot(session, file, salt, env)
    for warning in setup.warnings:
        warn(warning)
    require_feasible(setup)
    require_answers_apart(session, setup)
    require_stated_differences(setup)
    stage = RunContext(session, setup, env)
    for arm in setup.arms.values():
        _shake_out(stage, arm)
    _try_evaluator(stage)
    body = _body(setup, _reported_models(stage))
    if changed := changed_items(setup.items, take_snapshot(session, file, salt, env).items):
        message = f"These changed during the shakeout: {'; '.join(changed)}."
        raise ConflictError(message, code="cohort_drifted", hint="Freeze it again.", moved=changed)
    answer = session.remote.post("/v1/cohorts", body, retry=True)
    cohort = fetch_cohort(session, str(answer.get("digest")))
    write_bench_lock(file, BenchLock(cohort.digest, salt))
    return cohort, bool(answer.get("created"))


def _shake_out(stage: RunContext, arm: Arm) -> None:
    for role in arm.roles:
        require_ready(role, stage.env)
    problems = []
    if arm.kind == "graph" and arm.graph:
        digests = stage.setup.digests
        shakeout = shake_out(stage.session, arm.graph, digests=digests, env=stage.keyless)
        problems = [finding.text for finding in shakeout.findings if not finding.passed]
    elif arm.kind != "agent":
        problems = _smoke(stage, arm)
    if problems:
        message = "\n".join([f"The arm {arm.name} fails its shakeout.", *problems])
        hint = "Mend the arm or its fixtures. Nothing was frozen."
        raise RegistryError(message, code="shakeout_failed", hint=hint)


def _smoke(stage: RunContext, arm: Arm) -> list[str]:
    """A single step or function has one route. It may be wrong, but it must reach the end once."""
    problems, seconds = [], stage.setup.bench.budgets.seconds
    for case in islice(stage.setup.cases.values(), _SMOKE_CASES):
        with stage.workspace(case) as workspace:
            given = TrialInput(os.urandom(16).hex(), case.id, case.input, workspace, seconds)
            work = perform(stage, arm, given)
        if work.outcome is None:
            return []
        problems.append(f"{case.id}: {work.detail}")
    return problems


def _try_evaluator(stage: RunContext) -> None:
    """One that crashes on a bad output would turn an arm's wrong answers into unscored trials."""
    if evaluator := stage.setup.bench.evaluator:
        case = next(iter(stage.setup.cases.values()))
        figures = ("partial_credit", "regressions", "lint_findings", "security_findings")
        checks = case.task and {"passed": False, **dict.fromkeys(figures)}
        with stage.workspace(case) as workspace:
            evaluate(stage, evaluator, case, "", checks, workspace)


def _reported_models(stage: RunContext) -> dict[str, str | None]:
    """Providers answer an alias with a dated name, and only a call shows which."""
    asked: dict[str, str | None] = {}
    reported = {}
    for arm in stage.setup.arms.values():
        for role in arm.roles:
            if (key := repr(role.to_json())) not in asked:
                asked[key] = _model_behind(stage, role)
            reported[f"arm {arm.name}: role {role.name} reported model"] = asked[key]
    return reported


def _model_behind(stage: RunContext, role: Role) -> str | None:
    if role.provider in _SILENT_ON_THEIR_MODEL:
        return None
    seconds = stage.setup.bench.budgets.command_seconds
    with stage.workspace(_NO_CASE) as folder:
        try:
            return call(role, "Say OK.", env=stage.env, timeout=seconds, workspace=folder).model
        except BadOutputError as error:
            return error.reply.model


def _body(setup: Snapshot, reported_models: Mapping[str, str | None]) -> dict[str, Any]:
    bench = setup.bench
    return {
        "protocol": PROTOCOL,
        **{key: getattr(bench, key) for key in ("name", "baseline", "repeats", "seed", "measure")},
        "arms": list(bench.arms),
        "cases": {case.id: case.category for case in setup.cases.values()},
        "weights": dict(bench.weights),
        "notes": _notes(setup),
        "frozen": dict(setup.items),
        "reported_models": dict(reported_models),
    }


def _notes(setup: Snapshot) -> list[str]:
    notes = []
    for name, arm in setup.arms.items():
        if arm.replies is not None:
            notes.append(
                f"The arm {name} plays recorded replies. No model is called, "
                "so its speed and cost are not measured."
            )
        if arm.function:
            notes.append(f"The arm {name} is local Python code, which no one has approved.")
        if arm.has_effects and setup.bench.effects == "real":
            notes.append(f"The effects of the arm {name} go to their real destinations.")
    if any(case.task for case in setup.cases.values()):
        notes.append(
            f"Workspaces are {setup.bench.workspaces}. "
            "The tasks' own commands are local code, which no one has approved."
        )
    return notes
