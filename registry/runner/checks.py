"""Runs a step's checks, then its neuters, and says whether the step is healthy."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from registry.bundles.scripts import EntryPoint, choose_entry
from registry.bundles.step import Check, Neuter
from registry.errors import InputError
from registry.runner.environment import missing_to_start
from registry.runner.execute import Captured, Outcome, execute_copy, require_needs
from registry.runner.neuter import (
    NeuterError,
    apply_neuter,
    confirm_change,
    crash_of,
    require_valid_syntax,
)
from registry.runner.program import PrivateCopy, Program, private_copy

_DEFAULT_TIMEOUT = 60.0
MAX_OUTPUT_BYTES = 16 * 2**20
MAX_DETAIL_LENGTH = 300


class CheckReport(NamedTuple):
    """`health` is undeclared, healthy or failing. `checks` holds one JSON object a check."""

    health: str
    checks: list[dict[str, Any]]


class _Attempt(NamedTuple):
    """One run of a check. `problem` is None if it passed."""

    outcome: Outcome
    problem: str | None


def run_checks(program: Program, env: Mapping[str, str]) -> CheckReport:
    """Run every check, and every neuter of those that pass. A missing need raises."""
    checks = program.step.checks
    if not checks:
        return CheckReport("undeclared", [])
    for check in checks:
        require_needs(program, _entry(program, check), {**env, **check.env})
    attempts = {check.name: _attempt(program, check, env) for check in checks}
    if program.step.neuters:
        spared = [
            check if attempts[check.name].problem else _sparing_real_data(program, check, env)
            for check in checks
        ]
        program = program._replace(step=program.step._replace(checks=tuple(spared)))
    results = [_judge(program, check, attempts, env) for check in program.step.checks]
    return CheckReport("healthy" if all(r["passed"] for r in results) else "failing", results)


def _sparing_real_data(program: Program, check: Check, env: Mapping[str, str]) -> Check:
    """Point needed paths at the scratch folder, wherever the check passes that way too.

    A script without its guard would do to real data just what the guard is there to prevent.
    """
    needed = {name for member in program.closure() for name in member.step.needs.env}
    for name in sorted(needed - check.env.keys()):
        if env.get(name, "").startswith("/"):
            stand_in = "." if os.path.isdir(env[name]) else Path(env[name]).name  # noqa: PTH112
            moved = check._replace(env={**check.env, name: stand_in})
            if _attempt(program, moved, env).problem is None:
                check = moved
    return check


def _judge(
    program: Program, check: Check, attempts: Mapping[str, _Attempt], env: Mapping[str, str]
) -> dict[str, Any]:
    outcome, problem = attempts[check.name]
    if problem:
        return _result(check, "timed_out" if outcome.timed_out else "check_failed", problem)
    neuters = [neuter for neuter in program.step.neuters if neuter.check == check.name]
    try:
        for neuter in neuters:
            _prove(program, check, neuter, attempts, env)
    except NeuterError as error:
        return _result(check, error.cause, error.detail)
    return _result(check, None, "", proven=bool(neuters))


def _result(check: Check, cause: str | None, detail: str, proven: bool = False) -> dict[str, Any]:
    return {
        "name": check.name,
        "passed": cause is None,
        "proven": proven,
        "cause": cause,
        "detail": detail[:MAX_DETAIL_LENGTH],
    }


def _prove(
    program: Program,
    check: Check,
    neuter: Neuter,
    attempts: Mapping[str, _Attempt],
    env: Mapping[str, str],
) -> None:
    """Raise NeuterError unless the change makes the check fail in a script that still works."""
    change = apply_neuter(program.bundle, neuter)
    neutered = program._replace(bundle=change.bundle)
    require_valid_syntax(change, env)
    if not _can_start(neutered, check, env):
        raise NeuterError("neuter_breaks_script", f"With {change} changed, it cannot start.")
    with private_copy(neutered, env) as copy:
        confirm_change(change, copy.bundle_folder)
        attempt = _attempt_in(copy, check, env)
    if attempt.problem is None:
        raise NeuterError("neuter_survived", f"The check still passes with {change} changed.")
    # Only a check of the same entry, which passed before, can show that the script still works.
    witnesses = [
        other
        for other in program.step.checks
        if other is not check
        and attempts[other.name].problem is None
        and _entry(program, other) == _entry(program, check)
    ]
    if not witnesses:
        if crash := crash_of(change, attempts[check.name].outcome, attempt.outcome):
            raise NeuterError(
                "neuter_breaks_script",
                f"With {change} changed, {crash}. Change less, or add a check that still passes.",
            )
    elif all(_attempt(neutered, other, env).problem for other in witnesses):
        raise NeuterError(
            "neuter_breaks_script",
            f"With {change} changed, every check of this entry fails. "
            "Change less, or add a check that still passes.",
        )


def _can_start(program: Program, check: Check, env: Mapping[str, str]) -> bool:
    try:
        return not missing_to_start(program, _entry(program, check), {**env, **check.env})
    except InputError:
        return False


def _entry(program: Program, check: Check) -> EntryPoint:
    return choose_entry(program.bundle, program.step, check.entry)


def _attempt(program: Program, check: Check, env: Mapping[str, str]) -> _Attempt:
    with private_copy(program, env) as copy:
        return _attempt_in(copy, check, env)


def _attempt_in(copy: PrivateCopy, check: Check, env: Mapping[str, str]) -> _Attempt:
    scratch = copy.root / "scratch"
    scratch.mkdir()
    for path, text in check.files.items():
        (scratch / path).parent.mkdir(parents=True, exist_ok=True)
        (scratch / path).write_bytes(text.encode())
    entry = _entry(copy.program, check)
    timeout = entry.timeout or _DEFAULT_TIMEOUT
    outcome = execute_copy(
        copy,
        entry,
        check.args,
        cwd=scratch,
        env={**env, **check.env},
        streams=Captured(check.stdin.encode(), MAX_OUTPUT_BYTES),
        timeout=timeout,
    )
    if outcome.timed_out:
        return _Attempt(outcome, f"It ran past its limit of {timeout:g} seconds.")
    return _Attempt(outcome, _mismatch(check, outcome, scratch))


def _mismatch(check: Check, outcome: Outcome, scratch: Path) -> str | None:
    """Describe a failure by what step.toml expects. Output can hold secrets, so none is quoted."""
    if outcome.exit_code != check.exit:
        return f"It exited with {outcome.exit_code}, not {check.exit}."
    for stream, output, expected in (
        ("Standard output", outcome.stdout, check.stdout_contains),
        ("Standard error", outcome.stderr, check.stderr_contains),
    ):
        if expected and expected.encode() not in output:
            return f"{stream} does not contain {expected[:100]!r}."
    for path, text in check.expect_files.items():
        if problem := _file_mismatch(scratch / path, text.encode()):
            return f"The file {path!r} {problem}."
    return None


def _file_mismatch(path: Path, expected: bytes) -> str | None:
    try:
        if not path.is_file():
            return "is missing"
        with path.open("rb") as file:
            found = file.read(len(expected) + 1)
    except OSError:
        return "cannot be read"
    if found == expected:
        return None
    pairs = enumerate(zip(found, expected, strict=False))
    same = next((n for n, (a, b) in pairs if a != b), min(len(found), len(expected)))
    line = expected.count(b"\n", 0, same) + 1
    return f"differs from the expected text at line {line}"
