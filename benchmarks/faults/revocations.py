"""Revoke on one replica and check at once on the other: COUNT approvals, and COUNT tokens.

Both replicas are kept busy with the very check that is about to be refused, and another name is
published after every other revocation, so that they follow several writes at once. The same is then
done through a cache with a lifetime of 50 ms, which this must catch.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.faults.callers import Approver, Caller, admin_token
from benchmarks.faults.command import Findings, Site, main
from benchmarks.faults.servers import Server

CACHE_SECONDS = 0.05
_LOAD_THREADS = 4
_CONTROL_ROUNDS = 100


class _Trial:
    """Asks whether `step` is allowed, through a cache of its own if `lifetime` is over 0."""

    def __init__(self, approver: Approver, digest: str, token: str, lifetime: float) -> None:
        self._approver, self._digest, self._token, self._lifetime = (
            approver,
            digest,
            token,
            lifetime,
        )
        self._cache: dict[tuple[str, str], tuple[float, int]] = {}

    def status(self, caller: Caller) -> int:
        key = (caller.url, self._token)
        until, status = self._cache.get(key, (0, 0))
        if time.monotonic() >= until:
            status = caller.check("step", key[1]).status
            self._cache[key] = (time.monotonic() + self._lifetime, status)
        return status

    def revoke_approval(self, here: Caller, there: Caller) -> bool:
        """Say whether the check after the revocation was stale."""
        self._await_allowed(there)
        here.revoke("step").required()
        if self._approver.log.head.seq % 4 < 2:
            here.publish("other", {"a.sh": f"echo {time.time_ns()}"}).required()
        stale = self._is_stale(there, 409)
        self._approver.approve(here, "step", self._digest).required()
        return stale

    def revoke_token(self, here: Caller, there: Caller) -> bool:
        made = here.send("POST", "/v1/tokens", {"name": "short", "scopes": ["read"]}).required()
        self._token = made["token"]
        self._await_allowed(there)
        here.send("DELETE", f"/v1/tokens/{made['id']}").required()
        stale = self._is_stale(there, 401)
        self._token = here.token
        return stale

    @contextmanager
    def loading(self, urls: list[str], findings: Findings) -> Iterator[None]:
        stop = threading.Event()

        def load(url: str) -> int:
            checks = 0
            with Caller(url, self._token) as caller:
                while not stop.wait(self._lifetime / 50):
                    self.status(caller)
                    checks += 1
            return checks

        with ThreadPoolExecutor(_LOAD_THREADS) as threads:
            loads = [threads.submit(load, urls[n % 2]) for n in range(_LOAD_THREADS)]
            try:
                yield
            finally:
                stop.set()
        checks = sum(each.result() for each in loads)
        findings.count("other checks meanwhile", 0 if self._lifetime else checks)

    def _await_allowed(self, caller: Caller) -> None:
        time.sleep(self._lifetime)
        for _ in range(1000):
            if self.status(caller) == self.status(caller) == 200:
                return
            time.sleep(0.005)
        raise RuntimeError("An approved step is not allowed.")

    def _is_stale(self, caller: Caller, refusal: int) -> bool:
        status = self.status(caller)
        if status not in (200, refusal):
            raise RuntimeError(f"The check answered {status}.")
        return status == 200


def run(site: Site, count: int) -> Findings:
    findings = Findings()
    with Server(site) as first, Server(site) as second:
        urls, token = [first.url, second.url], admin_token(site)
        with Caller(urls[0], token) as one, Caller(urls[1], token) as other:
            approver = Approver.first(one)
            digest = approver.release(one, "step")
            turns = [(one, other), (other, one)]
            trial = _Trial(approver, digest, token, 0)
            with trial.loading(urls, findings):
                for kind, revoke in _kinds(trial):
                    stale = sum(revoke(*turns[number % 2]) for number in range(count))
                    findings.count(f"{kind} revoked", count)
                    findings.count(f"{kind} still allowed", stale)
                    findings.expect(stale == 0, f"{stale} revoked {kind} were allowed.")
            control = _Trial(approver, digest, token, CACHE_SECONDS)
            with control.loading(urls, findings):
                _catch_cache(control, turns, min(count, _CONTROL_ROUNDS), findings)
    return findings


def _catch_cache(
    control: _Trial, turns: list[tuple[Caller, Caller]], least: int, findings: Findings
) -> None:
    """On a busy machine a revocation can outlast the cache, so this goes on until it is caught."""
    for kind, revoke in _kinds(control):
        rounds = stale = 0
        while rounds < least or (not stale and rounds < _CONTROL_ROUNDS):
            stale += revoke(*turns[rounds % 2])
            rounds += 1
        findings.count(f"with a 50 ms cache, {kind} revoked", rounds)
        findings.count(f"with a 50 ms cache, {kind} still allowed", stale)
        findings.expect(stale > 0, f"The cache of {kind} went unnoticed.")


def _kinds(trial: _Trial) -> list[tuple[str, Callable[[Caller, Caller], bool]]]:
    return [("approvals", trial.revoke_approval), ("tokens", trial.revoke_token)]


if __name__ == "__main__":
    sys.exit(main(run, __doc__))
