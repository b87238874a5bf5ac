"""From a reference to a verdict or a receipt: what every command and API calls."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from registry.client.lockfile import Lock
from registry.client.offline import DEFAULT_MAX_AGE
from registry.client.session import Session
from registry.client.verifier import DeniedError, refusal_for
from registry.errors import InputError, RegistryError, TimedOutError
from registry.runner import gate, process, receipts
from registry.runner.gate import require_trusted
from registry.runner.process import Captured, Outcome, Streams
from registry.runner.receipts import Receipt, Stopwatch
from registry.trust.names import Reference
from registry.trust.times import format_time
from registry.trust.verdict import Decision

# MERGED Waiting for an approval, and for nothing else.

#: A rejection or revocation is an approver's answer, so it ends the wait.
AWAITED = ("not_approved", "content_changed", "quorum_pending", "expired", "approval_void")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class WaitTimedOutError(TimedOutError):
    """No approval came in time. `verdicts` are the last given, and `verdict` the first refusal."""

    def __init__(self, verdicts: list[Decision]) -> None:
        verdict = next(each for each in verdicts if not each.allowed)
        message = f"{verdict.name} was not approved in time. {verdict.detail}"
        super().__init__(message, hint=verdict.next)
        self.details, self.verdict, self.verdicts = verdict.to_json(), verdict, verdicts

    def __reduce__(self) -> tuple[type["WaitTimedOutError"], tuple[list[Decision]]]:
        return WaitTimedOutError, (self.verdicts,)


def _awaits_approval(verdict: Decision) -> bool:
    """Say whether an approval, of the content or of a dependency, is what is missing."""
    if verdict.reason == "dependency_blocked":
        # The verdict ends its detail with the blocking dependency's own reason.
        return verdict.detail.endswith(tuple(f"({reason})" for reason in AWAITED))
    return verdict.reason in AWAITED


def await_approvals(
    judge: Callable[[], list[Decision]], seconds: float, on_wait: Callable[[Decision], None] | None
) -> list[Decision]:
    """Return once all are allowed, or one is refused for good. Else raise WaitTimedOutError.

    `on_wait` hears of each review link once. A wait that has begun outlasts a server's restart.
    """
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
    awaited: list[Decision] = []
    told: set[str | None] = set()
    while True:
        verdicts = judge()
        refused = [verdict for verdict in verdicts if not verdict.allowed]
        if refused and all(map(_awaits_approval, refused)):
            awaited = verdicts
            for verdict in refused:
                if on_wait and verdict.review_url not in told:
                    told.add(verdict.review_url)
                    on_wait(verdict)
        elif not (awaited and any(verdict.reason == "unreachable" for verdict in refused)):
            return verdicts
        if (left := deadline - time.monotonic()) <= 0:
            raise WaitTimedOutError(awaited)
        process.pause(min(pause, left))
        pause = min(pause * 1.5, _LONGEST_PAUSE)


class CheckOptions(NamedTuple):
    """How a reference is judged. `max_age` bounds `offline`. Both it and `wait` are in seconds.

    `on_wait` is told each verdict whose review link is being waited on.
    """

    offline: bool = False
    max_age: int = DEFAULT_MAX_AGE
    lock: Lock | None = None
    wait: float | None = None
    on_wait: Callable[[Decision], None] | None = None

    def applied_to(self, session: Session) -> Session:
        if self.offline and self.wait is not None:
            raise InputError("No approval can arrive offline, so there is nothing to wait for.")
        return session.under(self.lock, self.max_age if self.offline else None)


class StepRun(NamedTuple):
    """What came of a run. It has either an `outcome`, or the `error` that kept it from starting."""

    verdict: Decision
    receipt: Receipt
    outcome: Outcome | None
    error: RegistryError | None

    def require_started(self) -> Outcome:
        """Return the outcome, whatever its exit code, or raise what kept it from starting."""
        if self.outcome is None:
            raise self.error or DeniedError(self.verdict)
        return self.outcome


_USUAL, _NO_INPUT = CheckOptions(), Captured()


def check_step(
    session: Session,
    reference: Reference,
    *,
    env: Mapping[str, str] = os.environ,
    options: CheckOptions = _USUAL,
) -> Decision:
    """Say whether a reference may run here. A wait that runs out raises WaitTimedOutError."""
    return check_steps(session, [reference], env=env, options=options)[0]


def check_steps(
    session: Session,
    references: Sequence[Reference],
    *,
    env: Mapping[str, str] = os.environ,
    options: CheckOptions = _USUAL,
) -> list[Decision]:
    """Do the same for several. While it waits for one, it judges the others again too."""
    view = options.applied_to(session)

    def judge() -> list[Decision]:
        verdicts: list[Decision] = []
        for reference in references:
            if verdicts and verdicts[-1].reason == "unreachable":
                # Each further attempt could take as long to fail.
                verdicts.append(verdicts[-1]._replace(name=reference.name, digest=reference.digest))
            else:
                verdicts.append(gate.check(view, reference, env))
        return verdicts

    return (
        judge() if options.wait is None else await_approvals(judge, options.wait, options.on_wait)
    )


def run_step(
    session: Session,
    reference: Reference,
    args: Sequence[str] = (),
    *,
    entry: str | None = None,
    cwd: Path | None = None,
    env: Mapping[str, str] = os.environ,
    streams: Streams = _NO_INPUT,
    timeout: float | None = None,
    confine: str | None = None,
    options: CheckOptions = _USUAL,
    on_receipt: Callable[[Receipt], None] | None = None,
) -> StepRun:
    """Pass the gate, execute, and send a receipt. A refusal is returned too, with its receipt.

    `on_receipt` gets the receipt before it is sent, even when the run is interrupted.
    """
    attempt = _Attempt(session, reference, args, streams, options)
    try:
        cleared = attempt.clear(entry, env)
        with attempt.watch.timing("execution"):
            attempt.outcome = cleared.run(
                args, cwd=cwd or Path.cwd(), streams=streams, timeout=timeout, confine=confine
            )
    except RegistryError as error:
        attempt.refuse(error)
    finally:
        receipt = attempt.receipt()
        try:
            if on_receipt:
                on_receipt(receipt)
        finally:
            _hand_in(session, receipt)
    return StepRun(attempt.verdict, receipt, attempt.outcome, attempt.error)


class _Attempt:
    """What is known of a run so far, so that any ending can be given a receipt."""

    def __init__(
        self,
        session: Session,
        reference: Reference,
        args: Sequence[str],
        streams: Streams,
        options: CheckOptions,
    ) -> None:
        self._session, self._reference, self._terms = session, reference, options
        stdin = streams.stdin if isinstance(streams, Captured) else b""
        self._input = receipts.input_fingerprint(session.settings.home, args, stdin or b"")
        self._started_at = time.time()
        self._entry: str | None = None
        self.watch = Stopwatch()
        self.verdict = Decision("interrupted", reference.name, digest=reference.digest)
        self.outcome: Outcome | None = None
        self.error: RegistryError | None = None

    def clear(self, entry: str | None, env: Mapping[str, str]) -> gate.RunnableStep:
        if self._terms.wait is not None:
            check_step(self._session, self._reference, env=env, options=self._terms)
            self._started_at = time.time()
        view = self._terms.applied_to(self._session)
        cleared = gate.pass_gate(view, self._reference, entry, env, self.watch)
        self.verdict, self._entry = cleared.verdict, cleared.entry.name
        return cleared

    def refuse(self, error: RegistryError) -> None:
        self.error = error
        self.watch.cap("execution", 0, rest="startup")
        if isinstance(error, WaitTimedOutError | DeniedError):
            self.verdict = error.verdict
        elif self.verdict.allowed:
            self.verdict = self.verdict.refused(error.code, error.message, error.hint)
        else:
            self.verdict = refusal_for(error, self._reference)

    def receipt(self) -> Receipt:
        verdict, outcome, seconds = self.verdict, self.outcome, self.watch.seconds
        ending = "refused" if self.error else "interrupted"
        if outcome is not None:
            ending = receipts.outcome_word(outcome)
            seconds |= {"startup": outcome.startup_seconds, "execution": outcome.execution_seconds}
        return Receipt(
            id=os.urandom(16).hex(),
            name=verdict.name,
            digest=verdict.digest,
            entry=self._entry,
            approvals=[{"by": each["by"], "seq": each["seq"]} for each in verdict.approvals],
            head_seq=verdict.head.seq if verdict.head else None,
            caller=receipts.local_caller(),
            input_fingerprint=self._input,
            offline=self._terms.offline or self._session.is_offline,
            started_at=format_time(self._started_at),
            outcome=ending,
            reason=verdict.reason,
            exit_code=outcome.exit_code if outcome and not outcome.timed_out else None,
            seconds={phase: round(spent, 6) for phase, spent in seconds.items()},
        )


def _hand_in(session: Session, receipt: Receipt) -> None:
    if receipt.reason == "unauthorized":
        return  # The token that it would be kept for does not work.
    if receipt.offline or receipt.reason in ("unreachable", "wrong_registry", "no_pin"):
        receipts.queue_receipt(session.settings, receipt.to_json())
    else:
        receipts.deliver(session, receipt.to_json())


# MERGED Filling the cache ahead of time, so that a later check or run can do without the server.


class Fetched(NamedTuple):
    """`bundles` are the digests that are now cached: its own, then its dependencies'."""

    verdict: Decision
    bundles: list[str]


def fetch(session: Session, reference: Reference) -> Fetched:
    """Cache approved content, whatever its health. A refusal has no bundles. Nothing is run."""
    try:
        trusted = require_trusted(session, reference)
    except DeniedError as refusal:
        return Fetched(refusal.verdict, [])
    try:
        # Writing to the cache fails quietly, so only reading it back shows that it worked.
        require_trusted(session.under(max_offline_age=DEFAULT_MAX_AGE), reference)
    except DeniedError as refusal:
        if refusal.code not in ("not_cached", "offline_too_long"):
            return Fetched(refusal.verdict, [])
        detail = "It is approved, but could not be kept for use offline."
        next_step = "Set REGISTRY_HOME to a folder that you can write to, and that has room."
        return Fetched(trusted.verdict.refused("home_unusable", detail, next_step), [])
    return Fetched(trusted.verdict, [each.bundle.digest for each in trusted.program.closure()])
