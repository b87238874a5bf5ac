"""The gate that every run passes: first trust, then needs, then health."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from registry.bundles.scripts import EntryPoint, choose_entry
from registry.client.session import Session
from registry.client.verifier import TRUSTED, DeniedError, Verifier, refusal_for, verify
from registry.errors import InputError, RegistryError
from registry.runner import health
from registry.runner.environment import fingerprint, missing_needs
from registry.runner.execute import execute
from registry.runner.health import LocalHealth
from registry.runner.process import Outcome, Streams
from registry.runner.program import Program
from registry.runner.receipts import Stopwatch
from registry.trust.names import Reference
from registry.trust.verdict import Decision


class VerifiedBundle(NamedTuple):
    """Approved content that has been verified here. Its checks may run, and nothing else yet."""

    examination: Verifier
    verdict: Decision
    program: Program


class RunnableStep(NamedTuple):
    """A step that has just passed the gate. Only `clear` makes one, and only one can be run."""

    verdict: Decision
    program: Program
    entry: EntryPoint
    env: Mapping[str, str]

    def run(
        self,
        args: Sequence[str],
        *,
        cwd: Path,
        streams: Streams,
        timeout: float | None = None,
        confine: str | None = None,
    ) -> Outcome:
        """Execute a private copy of the very bytes that were verified."""
        return execute(
            self.program,
            self.entry,
            args,
            cwd=cwd,
            env=self.env,
            streams=streams,
            timeout=timeout,
            confine=confine,
        )


def check(session: Session, reference: Reference, env: Mapping[str, str]) -> Decision:
    """Say whether a reference may run here, going by reported health. It runs nothing."""
    try:
        trusted = require_trusted(session, reference)
        _require_needs(trusted, None, env)
    except DeniedError as refusal:
        return refusal.verdict
    if not (session.is_offline and trusted.program.step.checks):
        return trusted.verdict
    digest = trusted.program.bundle.digest
    own = health.fresh_result(session, digest, fingerprint(trusted.program, env))
    verdict = trusted.examination.verdict(own.observed) if own else trusted.verdict
    if verdict.reason in ("health_unknown", "health_failing"):
        return verdict._replace(next=f"{verdict.next} --offline")
    return verdict


def pass_gate(
    session: Session,
    reference: Reference,
    entry: str | None,
    env: Mapping[str, str],
    watch: Stopwatch | None = None,
) -> RunnableStep:
    """Return the step ready to run, or raise RefusedError. Health is this environment's own."""
    watch = watch or Stopwatch()
    trusted = require_trusted(session, reference, watch)
    program, verdict = trusted.program, trusted.verdict
    with watch.timing("verification"):
        chosen = choose_entry(program.bundle, program.step, entry)
        _require_needs(trusted, chosen, env)
    if program.step.checks:
        with watch.timing("health"):
            verdict = _with_own_health(session, trusted, env)
    if not verdict.allowed:
        raise DeniedError(verdict)
    return RunnableStep(verdict, program, chosen, env)


def check_health(
    session: Session, reference: Reference, env: Mapping[str, str]
) -> tuple[Decision, LocalHealth | None]:
    """Run an approved step's checks now, and report them. Without checks there is no result."""
    trusted = require_trusted(session, reference)
    _require_needs(trusted, None, env)
    if not trusted.program.step.checks:
        return trusted.verdict, None
    result = health.measure_health(session, trusted.program, fingerprint(trusted.program, env), env)
    return trusted.verdict, health.report(session, result)


def require_trusted(
    session: Session, reference: Reference, watch: Stopwatch | None = None
) -> VerifiedBundle:
    """Return approved content with its dependencies, whatever its health, or raise RefusedError."""
    watch = watch or Stopwatch()
    with _refusing(reference):
        with watch.timing("lookup"):
            examination = verify(
                session, session.lock.resolve(reference) if session.lock else reference
            )
        watch.cap("lookup", examination.lookup_seconds, rest="verification")
        with watch.timing("verification"):
            verdict = examination.verdict()
    if verdict.reason not in TRUSTED or verdict.digest is None:
        raise DeniedError(verdict)
    return VerifiedBundle(examination, verdict, _program(examination, verdict.digest, {}))


def _with_own_health(session: Session, trusted: VerifiedBundle, env: Mapping[str, str]) -> Decision:
    program, examination = trusted.program, trusted.examination
    environment = fingerprint(program, env)
    result = health.fresh_pass(session, program.bundle.digest, environment)
    if result and examination.reported_health != "healthy" and not session.is_offline:
        result = _reconciled(session, examination.reference, result)
    if result is None:
        result = health.report(session, health.measure_health(session, program, environment, env))
        # Checks take time, and a revocation that came meanwhile must still stop the run.
        examination = _trusted_again(session, trusted)
    verdict = examination.verdict(result.observed)
    failed = [f"{each['name']}: {each['detail']}" for each in result.checks if not each["passed"]]
    if verdict.reason == "health_failing":
        return verdict._replace(detail=f"Its checks fail here. {' '.join(failed[:3])}")
    return verdict


def _reconciled(session: Session, reference: Reference, passed: LocalHealth) -> LocalHealth | None:
    """Keep a pass unless the server has since heard worse of this very environment, or nothing."""
    if passed.unreported:
        return health.report(session, passed)
    with _refusing(reference):
        heard = verify(session, reference, passed.fingerprint).reported_health
    return passed if heard == "healthy" else None


def _trusted_again(session: Session, before: VerifiedBundle) -> Verifier:
    now = require_trusted(session, before.examination.reference)
    if now.verdict.digest != before.verdict.digest:
        detail = "The name moved to other content while its checks ran."
        raise DeniedError(now.verdict.refused("content_changed", detail, "Run it again."))
    return now.examination


def _require_needs(
    trusted: VerifiedBundle, entry: EntryPoint | None, env: Mapping[str, str]
) -> None:
    if missing := missing_needs(trusted.program, entry, env):
        detail = f"It cannot run here: {'; '.join(missing)}."
        next_step = "Provide what is missing. If the bundle is at fault, publish a corrected one."
        raise DeniedError(trusted.verdict.refused("needs_missing", detail, next_step))


def _program(examination: Verifier, digest: str, built: dict[str, Program]) -> Program:
    if digest not in built:
        bundle, step = examination.steps[digest]
        needed = {
            alias: _program(examination, reference.digest or "", built)
            for alias, reference in step.needs.steps.items()
        }
        built[digest] = Program(bundle, step, needed)
    return built[digest]


@contextmanager
def _refusing(reference: Reference) -> Iterator[None]:
    """Whatever keeps the runner from knowing is a refusal. Bad input stays what it is."""
    try:
        yield
    except InputError:
        raise
    except RegistryError as error:
        raise DeniedError(refusal_for(error, reference)) from error
