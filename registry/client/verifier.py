"""The client's own verdict. The server's word can refuse, and only the verified log can allow."""

import time
from typing import Any

from registry.bundles.step import Step, read_step, requirements_of
from registry.client import offline
from registry.client.http import text_in
from registry.client.log import follow
from registry.client.session import Session
from registry.errors import (
    CorruptError,
    InputError,
    NotFoundError,
    RegistryError,
    UnreachableError,
)
from registry.trust.bundle import Bundle
from registry.trust.log import Log
from registry.trust.names import DIGEST, Reference
from registry.trust.statements import Head
from registry.trust.times import LATEST, parse_time
from registry.trust.verdict import Decision, HealthResult, Requirements, decide

#: The reasons that leave trust settled: only health stands in the way, if anything.
TRUSTED = ("ok", "health_failing", "health_unknown")

_ATTEMPTS = 3


class DeniedError(RegistryError):
    """A reference may not run. `code` is the verdict's reason."""

    def __init__(self, verdict: Decision) -> None:
        super().__init__(verdict.detail, code=verdict.reason, hint=verdict.next)
        self.verdict = verdict

    def __reduce__(self) -> tuple[type["DeniedError"], tuple[Decision]]:
        return DeniedError, (self.verdict,)


class Verifier:
    """The evidence on one reference at one verified head, and the verdicts drawn from it.

    Of the server's `answer` only these count: the newest digest, reported health, and a refusal.
    """

    def __init__(
        self, session: Session, reference: Reference, head: Head, answer: dict[str, Any]
    ) -> None:
        self.reference = reference
        #: Each verified bundle that the verdict rests on, by digest.
        self.steps: dict[str, tuple[Bundle, Step]] = {}
        self.lookup_seconds = 0.0
        #: When an offline answer becomes too old.
        self.good_until: int | None = None
        self._session, self._head, self._answer = session, head, answer
        self._reason = text_in(answer, "reason") or "unknown"
        self._observed: HealthResult | None = None
        self._damage: RegistryError | None = None

    @property
    def reported_health(self) -> str:
        return text_in(self._answer, "health") or "unknown"

    def verdict(self, observed: HealthResult | None = None) -> Decision:
        """Judge now: with a health result of the caller's own, or else with the reported one."""
        self._observed = observed or self._reported()
        verdict = decide(self, self.reference, time.time())
        verdict = verdict._replace(review_url=text_in(self._answer, "review_url"))
        if self.good_until is not None:
            until = min(verdict.valid_until or LATEST, self.good_until)
            verdict = verdict._replace(valid_until=until)
        if self._damage and self._damage.code == "not_cached":
            missing = offline.not_cached(self.reference)
            return verdict.refused(missing.code, missing.message, missing.hint)
        if verdict.reason == "corrupt" and self._damage:
            return verdict.refused("corrupt", self._damage.message, self._damage.hint)
        if verdict.reason not in TRUSTED:
            verdict = verdict._replace(health=self.reported_health)
        overruled = verdict.reason in TRUSTED or self._answer.get("digest") is None
        if self._reason not in TRUSTED and overruled:
            detail, next_step = text_in(self._answer, "detail"), text_in(self._answer, "next")
            return verdict.refused(self._reason, detail or "The server refuses it.", next_step)
        return verdict

    def log(self, name: str) -> Log:
        return self._session.log_at(self._head, name)

    def newest(self, name: str) -> str | None:
        if self.reference.approved and self._reason != "unknown":
            return self.log(name).record(name).current or ""
        digest = text_in(self._answer, "digest") or ""
        return digest if DIGEST.fullmatch(digest) else None

    def holds(self, name: str, digest: str) -> bool:
        return (name, digest) != self.reference[:2] or self._reason != "unknown"

    def is_damaged(self, digest: str) -> bool:
        return self._reason == "corrupt" and digest == self._answer.get("digest")

    def declared(self, digest: str) -> Requirements | None:
        if digest not in self.steps:
            try:
                bundle = self._session.bundle(digest)
                self.steps[digest] = bundle, read_step(bundle)
            except (CorruptError, NotFoundError, InputError) as error:
                self._damage = error
                return None
        return requirements_of(self.steps[digest][1])

    def observed(self, digest: str) -> HealthResult | None:
        return self._observed

    def _reported(self) -> HealthResult | None:
        if self.reported_health not in ("healthy", "failing"):
            return None
        until = text_in(self._answer, "valid_until")
        # The server has just judged freshness by its own clock, which may be behind this one.
        stale_at = max(parse_time(until), int(time.time()) + 2) if until else LATEST
        return HealthResult(self.reported_health, stale_at)


def verify(session: Session, reference: Reference, fingerprint: str | None = None) -> Verifier:
    """Ask the server about a reference, and bring the verified log up to its head."""
    if session.max_offline_age is not None:
        return _verify_offline(session, reference, session.max_offline_age)
    kept = session.log_store()
    lookup_seconds = 0.0
    for _ in range(_ATTEMPTS):
        known = kept.head()
        started = time.perf_counter()
        answer = session.remote.get(
            "/v1/check", ref=str(reference), fingerprint=fingerprint, also=(404, 409)
        )
        lookup_seconds += time.perf_counter() - started
        head = follow(session.remote, kept, known, answer)
        if head._asdict() == answer["head"]:
            break
    if session.lock:
        hint = "Tell the operator: the server may be withholding entries, or have been restored."
        session.lock.require_reached(kept, head, hint)
    if fingerprint is None:
        offline.save_answer(session.offline_state(), reference, answer, head.seq)
    examination = Verifier(session, reference, head, answer)
    examination.lookup_seconds = lookup_seconds
    return examination


def _verify_offline(session: Session, reference: Reference, max_age: int) -> Verifier:
    kept = session.log_store()
    head = kept.head()
    if head is None:
        raise offline.not_cached(reference)
    if session.lock:
        hint = "While the server can be reached, run: registry fetch --locked"
        session.lock.require_reached(kept, head, hint)
    log = session.log_at(head, reference.name)
    answer, good_until = offline.load_answer(session.offline_state(), reference, log, max_age)
    examination = Verifier(session, reference, head, answer)
    examination.good_until = good_until
    return examination


def check(session: Session, reference: Reference, fingerprint: str | None = None) -> Decision:
    """Return the verified verdict. Whatever goes wrong on the way is a refusal."""
    try:
        return verify(session, reference, fingerprint).verdict()
    except RegistryError as error:
        return refusal_for(error, reference)


def refusal_for(error: RegistryError, reference: Reference) -> Decision:
    """Put an error that stopped a check in the form of a verdict."""
    if isinstance(error, DeniedError):
        return error.verdict
    reason = "unreachable" if isinstance(error, UnreachableError) else error.code
    return Decision(reason, reference.name, error.message, reference.digest, next=error.hint)
