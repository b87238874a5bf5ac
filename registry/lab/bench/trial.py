"""Runs one attempt at a trial: claims it, runs the arm, judges the output and records it.

Drift is checked before and after.
"""

import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from registry.client.verifier import DeniedError
from registry.content.schemas.trace import Trace, stored_form
from registry.content.schemas.trial import json_digest
from registry.errors import RegistryError, UnauthorizedError, UnreachableError
from registry.lab.bench.arm_run import TrialInput, TrialResult, run_arm
from registry.lab.bench.cases import Case, Rules
from registry.lab.bench.cohort import TrialKey
from registry.lab.bench.config import Arm
from registry.lab.bench.judge import Judge
from registry.lab.bench.ledger import Ledger
from registry.lab.bench.results.records import Trial
from registry.lab.bench.snapshot import changed_items, hardware, keyed_digest, take_snapshot
from registry.lab.bench.workspace import RunContext
from registry.lab.graphs.loader import at_digest
from registry.lab.models.reply import Usage
from registry.lab.models.roles import redact_keys
from registry.runner.gate import require_trusted
from registry.runner.process import cancelled_by

_INSTRUCTION_FILES = {"claude-code": "CLAUDE.md", "gemini": "GEMINI.md"}
_GRACE_SECONDS = 120
_GIT_COMMANDS = 2
_NOTHING_RAN = {"usage": Usage(0, 0, 0, 0.0)}


class AttemptResult(NamedTuple):
    """A finished attempt. Only `record` is uploaded, since the rest may hold the answer.

    `commands` are those that an agent ran, and `checks` those of the task, with their output.
    """

    id: str
    record: Trial
    output: Any
    detail: str
    commands: tuple[Mapping[str, Any], ...] = ()
    checks: tuple[Mapping[str, Any], ...] = ()


class TrialRunner(NamedTuple):
    """Runs attempts. It can be called from several threads."""

    context: RunContext
    ledger: Ledger
    salt: bytes
    fast: bool

    def attempt(self, slot: TrialKey, number: int) -> AttemptResult | None:
        """Run and record one attempt. Return None if another harness has claimed it."""
        attempt_id, case = os.urandom(16).hex(), self.context.snapshot.cases[slot.case]
        with self.ledger.hold(attempt_id), cancelled_by(self.context.stop):
            before = self._drift()
            if not self.ledger.claim(slot, number, attempt_id, self._due_in(case), self.fast):
                return None
            started_at = time.time()
            if before:
                detail, drift = "It was not started.", before
                result = TrialResult("harness_error", "drift", detail, measured=_NOTHING_RAN)
            else:
                result, drift = self._check_drift_after(
                    slot, self._run_and_judge(slot, case, attempt_id)
                )
            record = self._record(slot, number, result)._replace(started_at=started_at, drift=drift)
            self.ledger.save_pending(attempt_id, record)
            if result.trace:
                # The trace is optional: failing to store it must not block the record.
                with suppress(RegistryError):
                    trace = stored_form(redact_trace(result.trace))
                    self.context.session.api.store_run(trace)
            self.ledger.deliver(attempt_id, record)
        detail = redact_keys(result.detail, self.context.keys, self.context.env)
        attempts = result.trace.attempts if result.trace else ()
        commands = tuple(command for attempt in attempts for command in attempt.commands)
        return AttemptResult(attempt_id, record, result.output, detail, commands, result.checks)

    def _drift(self) -> tuple[str, ...]:
        context = self.context
        self._require_steps_approved()
        try:
            now = take_snapshot(
                context.session, context.snapshot.bench.path, self.salt, context.env
            )
        except (UnreachableError, UnauthorizedError, DeniedError):
            raise
        except RegistryError as error:
            return (f"{error.details.get('item', 'bench.toml')} (no longer readable)",)
        return changed_items(self.ledger.cohort.items, now.items)

    def _require_steps_approved(self) -> None:
        """A step that was revoked ends the run. It is no drift, since it may be approved again."""
        session, snapshot = self.context.session, self.context.snapshot
        try:
            for step in {step for arm in snapshot.arms.values() for step in arm.steps}:
                require_trusted(session, at_digest(step, snapshot.digests))
        except DeniedError as refusal:
            detail = f"{refusal.verdict.name}: {refusal.message}"
            raise DeniedError(refusal.verdict._replace(detail=detail)) from None

    def _check_drift_after(
        self, slot: TrialKey, result: TrialResult
    ) -> tuple[TrialResult, tuple[str, ...]]:
        """Check for drift after the arm has run. If the check fails, the trial is unscored."""
        frozen = self.ledger.cohort.body["reported_models"]
        models = result.measured.get("models", {})
        named = {f"arm {slot.arm}: role {role} reported model": models[role] for role in models}
        swapped = tuple(item for item, model in named.items() if frozen.get(item) != model)
        try:
            return result, (*self._drift(), *swapped)
        except RegistryError as error:
            return _failed(result, error), swapped

    def _run_and_judge(self, slot: TrialKey, case: Case, attempt_id: str) -> TrialResult:
        context, result = self.context, TrialResult(None, measured=_NOTHING_RAN)
        arm = context.snapshot.arms[slot.arm]
        try:
            with context.workspace(case, attempt_id) as folder:
                _write_instructions(case, arm, folder)
                judge = Judge(context, case, folder)
                seconds = self._timeout(case)
                trial = TrialInput(attempt_id, case.id, case.input, folder, seconds, case.hosts)
                result = TrialResult(None)  # If the arm raises, its cost is unknown, not zero.
                result = _within_limits(run_arm(context, arm, trial), case.rules)
                if result.outcome:
                    return result
                judgement = judge.judge(result.output)
        except (RegistryError, OSError) as error:
            return _failed(result, error)
        refused = tuple(sorted(judgement.refused.union(result.measured.get("refused_hosts", ()))))
        return result._replace(
            outcome="passed" if judgement.passed else "incorrect",
            code=judgement.code,
            detail=judgement.reason,
            measured={**result.measured, **judgement.measured, "refused_hosts": refused},
            checks=judgement.checks,
        )

    def _record(self, slot: TrialKey, number: int, result: TrialResult) -> Trial:
        snapshot = self.context.snapshot
        case = snapshot.cases[slot.case]
        fields: Mapping[str, Any] = {
            "category": case.category,
            "detail": result.code,
            "hardware": hardware(),
            "warm": self.context.warm if case.task else None,
            "input_fingerprint": keyed_digest(self.salt, case.input),
            "revision": json_digest([snapshot.items["runner code"], snapshot.items_of(slot.arm)]),
            **result.measured,
        }
        return Trial(
            self.ledger.cohort.digest, *slot, number, result.outcome or "unknown", **fields
        )

    def _timeout(self, case: Case) -> float:
        own = case.task.timeout_seconds if case.task else None
        return min(self.context.snapshot.bench.budgets.seconds, own or math.inf)

    def _due_in(self, case: Case) -> int:
        """Return the most seconds that the attempt can take."""
        commands = 1
        if task := case.task:
            # Once for the arm's workspace, and once for the initial checks.
            own = len(task.setup_commands) + sum(map(len, task.verification))
            commands += 2 * (_GIT_COMMANDS + own)
        judging = commands * self.context.snapshot.bench.budgets.command_seconds
        return math.ceil(self._timeout(case) + judging + _GRACE_SECONDS)


def redact_trace(trace: Trace) -> Trace:
    """Remove the text that the arm wrote, which may contain the expected answer."""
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


def _write_instructions(case: Case, arm: Arm, workspace: Path) -> None:
    if case.task and case.task.instructions:
        agents = (role.provider for role in arm.roles if role.is_agent)
        for name in {_INSTRUCTION_FILES.get(provider, "AGENTS.md") for provider in agents}:
            path = workspace / name
            # The repository or its set-up may have linked this to a file of the user's.
            if not path.resolve().is_relative_to(workspace):
                linked = path.read_bytes() if path.is_file() else b""
                path.unlink()
                path.write_bytes(linked)
            with path.open("a") as file:
                file.write(f"\n{case.task.instructions}\n")


def _within_limits(result: TrialResult, rules: Rules) -> TrialResult:
    """Count a finished arm that used more tokens than its task allows as over its budget."""
    usage = result.measured.get("usage", Usage())
    for kind, used, limit in (
        ("input", usage.input_tokens, rules.max_input_tokens),
        ("output", usage.output_tokens, rules.max_output_tokens),
    ):
        if not result.outcome and limit and used and used > limit:
            detail = f"It used {used:,} {kind} tokens, and the task allows {limit:,}."
            return result._replace(outcome="timeout", code="over_budget", detail=detail)
    return result


def _failed(result: TrialResult, error: RegistryError | OSError) -> TrialResult:
    """Mark a result as a failure that is not the arm's, keeping its measurements."""
    result = result._replace(outcome="harness_error", detail=str(error))
    if not isinstance(error, RegistryError):
        return result._replace(code="os_error")
    refused = isinstance(error, DeniedError) and error.code != UnreachableError.code
    return result._replace(outcome="refused" if refused else "harness_error", code=error.code)
