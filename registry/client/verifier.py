"""The client's own verdict: the server can refuse, and only the verified log can allow."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from registry.client import offline
from registry.client.endpoints import Json
from registry.client.http import text_in
from registry.client.log import LogStore, follow
from registry.client.session import Session
from registry.core.bundle import Bundle
from registry.core.declared import requirements_of
from registry.core.log import Log
from registry.core.names import DIGEST, Reference
from registry.core.statements import Head
from registry.core.step import Step, read_step
from registry.core.times import LATEST, parse_time
from registry.core.verdict import Decision, HealthResult, Reason, Requirements, decide
from registry.errors import CorruptError, InputError, NotFoundError, RegistryError, UnreachableError

#: The reasons that are given to approved content. At most its health stands in the way.
TRUSTED = (Reason.OK, Reason.HEALTH_FAILING, Reason.HEALTH_UNKNOWN)

_ATTEMPTS = 3
_CLOCK_AHEAD = "Check this machine's clock: by the server's, the approval has not expired."
_LOCK_AHEAD = "Tell the operator: the server may be withholding entries, or have been restored."
_LOCK_AHEAD_OFFLINE = "While the server can be reached, run: registry fetch --locked"


class DeniedError(RegistryError):
    """A reference may not run. `code` is the verdict's reason."""

    def __init__(self, verdict: Decision) -> None:
        super().__init__(verdict.detail, code=verdict.reason, hint=verdict.next)
        self.verdict = verdict

    def __reduce__(self) -> tuple[type["DeniedError"], tuple[Decision]]:
        return DeniedError, (self.verdict,)


class Verifier(NamedTuple):
    """Gives verdicts on one reference at one verified head of the log."""

    reference: Reference
    #: Decides now. It takes the caller's own `HealthResult`, or else uses the reported one.
    verdict: Callable[..., Decision]
    #: Each bundle that a verdict has fetched and verified, by digest.
    steps: Mapping[str, tuple[Bundle, Step]]
    #: Returns the verified log of a name.
    log: Callable[[str], Log]
    reported_health: str
    lookup_seconds: float


def verify(session: Session, reference: Reference, fingerprint: str | None = None) -> Verifier:
    """Verify a reference, in the eight steps below.

    Steps 1 to 4 run once, and raise if they fail. Steps 5 to 8 run on each call of the result's
    `verdict`, so a runner can decide again with its own health result.
    """
    max_age = session.max_offline_age

    # 1. Open the stored log under the pin, on which every source of a pin must agree.
    store = session.log_store()

    # 2. Ask the server, and verify its log up to the head that it names. A log that is shorter
    #    than the stored one, or forks from it, is refused. Offline, take the stored head.
    if max_age is None:
        answer, head, lookup_seconds = _ask_server(session, store, reference, fingerprint)
    elif stored_head := store.head():
        answer, head, lookup_seconds = {}, stored_head, 0.0
    else:
        raise offline.not_cached(reference)

    # 3. Under a lock file, the log must hold the entry at which the lock was made.
    if lock := session.lock:
        lock.require_reached(store, head, _LOCK_AHEAD if max_age is None else _LOCK_AHEAD_OFFLINE)

    # 4. Offline, use the server's last answer, unless it is too old. Online, save this one.
    expires = None
    if max_age is not None:
        log = session.log_at(head, reference.name)
        answer, expires = offline.load_answer(session.offline_state(), reference, log, max_age)
    elif fingerprint is None:
        state = session.offline_state()
        offline.save_answer(state, reference, answer, head.seq, stored=not store.is_behind)

    evidence = _Evidence(session, reference, head, answer)
    server_reason, reported_health = evidence.server_reason, evidence.reported_health

    def verdict(observed: HealthResult | None = None) -> Decision:
        # 5. Decide from the verified log, and from content that matches its digest. This is the
        #    only step that can allow.
        evidence.health = observed or evidence.reported_result()
        own = decide(evidence, reference, time.time())
        until = own.valid_until if expires is None else min(own.valid_until or LATEST, expires)
        own = own._replace(valid_until=until, review_url=text_in(answer, "review_url"))

        # 6. If content could not be read, refuse with the cause.
        if error := evidence.content_error:
            if error.code == "not_cached":
                missing = offline.not_cached(reference)
                return own.refused(missing.code, missing.message, missing.hint)
            if own.reason == Reason.CORRUPT:
                return own.refused(Reason.CORRUPT, error.message, error.hint)

        # 7. A refusal by the log stands. The server's reason replaces it only if the server
        #    resolved no digest. Health was not judged, so the reported health is passed on.
        is_trusted = own.reason in TRUSTED
        result = own if is_trusted else own._replace(health=reported_health)
        if own.reason == Reason.EXPIRED and server_reason in TRUSTED and max_age is None:
            result = result._replace(next=_CLOCK_AHEAD)
        if server_reason in TRUSTED or (not is_trusted and answer.get("digest") is not None):
            return result

        # 8. The server's refusal stands too, even for a reason that this release does not know.
        detail = text_in(answer, "detail") or "The server refuses it."
        return result.refused(server_reason, detail, text_in(answer, "next"))

    return Verifier(
        reference, verdict, evidence.steps, evidence.log, reported_health, lookup_seconds
    )


def check(session: Session, reference: Reference, fingerprint: str | None = None) -> Decision:
    """Return the verified verdict. Any error on the way becomes a refusal."""
    try:
        return verify(session, reference, fingerprint).verdict()
    except RegistryError as error:
        return refusal_for(error, reference)


def refusal_for(error: RegistryError, reference: Reference) -> Decision:
    """Turn an error that stopped a check into a verdict."""
    if isinstance(error, DeniedError):
        return error.verdict
    reason = "unreachable" if isinstance(error, UnreachableError) else error.code
    return Decision(reason, reference.name, error.message, reference.digest, next=error.hint)


def _ask_server(
    session: Session, store: LogStore, reference: Reference, fingerprint: str | None
) -> tuple[Json, Head, float]:
    """Return the server's answer, the verified head, and the seconds that the answer took."""
    seconds = 0.0
    for _ in range(_ATTEMPTS):
        known = store.head()
        started = time.perf_counter()
        answer = session.api.check(str(reference), fingerprint)
        seconds += time.perf_counter() - started
        head = follow(session.api, store, known, answer)
        # If the log grew while it was being fetched, the answer is out of date.
        if head._asdict() == answer["head"]:
            break
    return answer, head, seconds


class _Evidence:
    """What `decide` reads. The server supplies only the newest digest, health, and refusals."""

    def __init__(self, session: Session, reference: Reference, head: Head, answer: Json) -> None:
        self._session, self._reference, self._head, self._answer = session, reference, head, answer
        self.server_reason = text_in(answer, "reason") or Reason.UNKNOWN
        self.reported_health = text_in(answer, "health") or "unknown"
        self.health: HealthResult | None = None
        self.steps: dict[str, tuple[Bundle, Step]] = {}
        self.content_error: RegistryError | None = None

    def log(self, name: str) -> Log:
        return self._session.log_at(self._head, name)

    def newest(self, name: str) -> str | None:
        if self._reference.approved and self.server_reason != Reason.UNKNOWN:
            return self.log(name).record(name).current or ""
        digest = text_in(self._answer, "digest") or ""
        return digest if DIGEST.fullmatch(digest) else None

    def holds(self, name: str, digest: str) -> bool:
        return (name, digest) != self._reference[:2] or self.server_reason != Reason.UNKNOWN

    def is_damaged(self, digest: str) -> bool:
        return self.server_reason == Reason.CORRUPT and digest == self._answer.get("digest")

    def requirements(self, digest: str) -> Requirements | None:
        if digest not in self.steps:
            try:
                bundle = self._session.bundle(digest)
                self.steps[digest] = bundle, read_step(bundle)
            except (CorruptError, NotFoundError, InputError) as error:
                self.content_error = error
                return None
        return requirements_of(*self.steps[digest])

    def health_result(self, digest: str) -> HealthResult | None:
        return self.health

    def reported_result(self) -> HealthResult | None:
        if self.reported_health not in ("healthy", "failing"):
            return None
        until = text_in(self._answer, "valid_until")
        # The server has just judged freshness by its own clock, which may be behind this one.
        stale_at = max(parse_time(until), int(time.time()) + 2) if until else LATEST
        return HealthResult(self.reported_health, stale_at)
