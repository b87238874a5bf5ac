"""A coding task's own checks: its tests, linters and points."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from registry.lab.bench.cases import Verification
from registry.runner.process import Outcome

_NOT_STARTED = (126, 127)
_FILE_AND_LINE = re.compile(rb"(?m)^.*?[\w/-]\.\w+:\d+")

Shell = Callable[[str], Outcome]


class TaskChecks(NamedTuple):
    """A task's results: whether each test command passed, and counts (None if unmeasured)."""

    tests: tuple[bool, ...]
    lint: int | None
    security: int | None
    partial_credit: float | None = None

    def since(self, before: "TaskChecks") -> dict[str, Any]:
        """Return the record fields for what the arm changed since `before`."""
        broken = [was and not now for was, now in zip(before.tests, self.tests, strict=True)]
        return {
            "partial_credit": self.partial_credit,
            "regressions": sum(broken) if broken else None,
            "lint_findings": _added(before.lint, self.lint),
            "security_findings": _added(before.security, self.security),
        }


def run_checks(verification: Verification, shell: Shell) -> TaskChecks:
    """Run the tests, lint and security commands."""
    return TaskChecks(
        tuple(shell(command).exit_code == 0 for command in verification.test_commands),
        _findings(verification.lint_commands, shell),
        _findings(verification.security_commands, shell),
    )


def partial_credit(verification: Verification, shell: Shell) -> float | None:
    """Return the fraction of the task's points that the workspace earns."""
    criteria = verification.partial_credit
    earned = sum(each.points for each in criteria if shell(each.check).exit_code == 0)
    total = sum(each.points for each in criteria)
    return earned / total if total else None


def _findings(commands: Sequence[str], shell: Shell) -> int | None:
    """Count output lines with a FILE:LINE. A failing command counts as at least one finding."""
    outcomes = [shell(command) for command in commands]
    if not outcomes or any(each.timed_out or each.exit_code in _NOT_STARTED for each in outcomes):
        return None
    return sum(
        max(
            len(_FILE_AND_LINE.findall(each.stdout + b"\n" + each.stderr)), int(each.exit_code != 0)
        )
        for each in outcomes
    )


def _added(before: int | None, after: int | None) -> int | None:
    return None if before is None or after is None else after - before
