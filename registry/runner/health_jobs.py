"""Health checks outside a run: of a local folder, or of every approved name (a sweep)."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from registry.bundles.step import read_step
from registry.client import outbox
from registry.client.session import Session
from registry.errors import RegistryError
from registry.runner import gate
from registry.runner.checks import CheckReport, run_checks
from registry.runner.environment import missing_needs
from registry.runner.health import LocalHealth
from registry.runner.program import Program
from registry.trust.bundle import Bundle
from registry.trust.names import Reference, parse_name
from registry.trust.verdict import AWAITING_APPROVAL, REVOKED_OR_REJECTED, Reason

#: These reasons mean that a step may not or cannot run here, not that it is unhealthy.
_SKIPPED = (
    *AWAITING_APPROVAL,
    *REVOKED_OR_REJECTED,
    *(Reason.DEPENDENCY_BLOCKED, Reason.PACKAGES_UNLOCKED, Reason.CHECKS_REQUIRED),
    "needs_missing",
)


class SweepResult(NamedTuple):
    """One name's result. `error` is set if its checks could not run. No checks means no result."""

    name: str
    digest: str | None
    result: LocalHealth | None = None
    error: RegistryError | None = None

    @property
    def is_skipped(self) -> bool:
        return self.error is not None and self.error.code in _SKIPPED


def check_local(
    bundle: Bundle, env: Mapping[str, str], connect: Callable[[], Session]
) -> CheckReport:
    """Run a local bundle's checks, without reporting or caching the result.

    The bundle needs no approval, but its dependencies come from the registry and do.
    """
    step = read_step(bundle)
    dependencies = {}
    if step.needs.steps:
        with connect() as session:
            for alias, reference in step.needs.steps.items():
                dependencies[alias] = gate.require_trusted(session, reference).program
    program = Program(bundle, step, dependencies)
    if missing := missing_needs(program, None, env):
        raise RegistryError(f"It cannot run here: {'; '.join(missing)}.", code="needs_missing")
    return run_checks(program, env)


def sweep(session: Session, env: Mapping[str, str]) -> Iterator[SweepResult]:
    """Check and report each approved name in turn. An error in one does not stop the rest."""
    session.sync()
    outbox.flush(session)
    for item in list(session.api.scripts()):
        if item["approved_digest"]:
            yield _check_name(session, parse_name(item["name"]), item["approved_digest"], env)


def _check_name(session: Session, name: str, listed: str, env: Mapping[str, str]) -> SweepResult:
    try:
        verdict, result = gate.check_health(session, Reference(name, approved=True), env)
    except RegistryError as error:
        return SweepResult(name, listed, error=error)
    except OSError as error:
        return SweepResult(name, listed, error=RegistryError(f"{error}.", code="os_error"))
    return SweepResult(name, verdict.digest, result)
