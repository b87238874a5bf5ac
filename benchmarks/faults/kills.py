"""Kill the server COUNT times with SIGKILL during publishes, approvals, reports and receipts."""

import itertools
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.faults.callers import Approver, Caller, admin_token, receipt_of
from benchmarks.faults.command import Findings, Site, main
from benchmarks.faults.servers import Server, fsck_complaint
from registry.core.bundle import Bundle, File
from registry.errors import UnreachableError


class _Writes:
    """Four kinds of write. Each is noted before it is sent, and again when it is acknowledged."""

    def __init__(self, caller: Caller) -> None:
        self.approver = Approver.first(caller)
        self.reported_on = self.approver.release(caller, "reported")
        self.published: dict[str, bool] = {}
        self.approved: dict[str, bool] = {}
        self.reported: dict[str, bool] = {}
        self.receipts: dict[str, bool] = {}
        self._numbers = itertools.count()

    def publish(self, caller: Caller) -> str:
        name = f"step-{next(self._numbers)}"
        self.published[name] = False
        caller.publish(name, _files(name)).required()
        self.published[name] = True
        return name

    def approve(self, caller: Caller) -> None:
        name = self.publish(caller)
        self.approved[name] = False
        # An approval that was cut off can commit just after the next one was drafted.
        while (reply := self.approver.approve(caller, name, _digest(name))).code == "head_moved":
            pass
        reply.required()
        self.approved[name] = True

    def report(self, caller: Caller) -> None:
        fingerprint = f"machine-{next(self._numbers)}"
        self.reported[fingerprint] = False
        caller.report(self.reported_on, fingerprint).required()
        self.reported[fingerprint] = True

    def send_receipt(self, caller: Caller) -> None:
        identity = f"{next(self._numbers):032}"
        self.receipts[identity] = False
        receipt = receipt_of(identity, "reported", self.reported_on)
        caller.send("POST", "/v1/receipts", receipt).required()
        self.receipts[identity] = True


def run(site: Site, count: int) -> Findings:
    findings, chance = Findings(), random.Random(0)
    with Server(site) as server, Caller(server.url, admin_token(site)) as caller:
        writes = _Writes(caller)
    for _ in range(count):
        _kill_while_writing(site, writes, chance.uniform(0, 0.1))
        findings.count("kills")
    with Server(site) as server, Caller(server.url, caller.token) as caller:
        _audit(caller, writes, findings)
    complaint = fsck_complaint(site)
    findings.expect(not complaint, complaint)
    return findings


def _kill_while_writing(site: Site, writes: _Writes, delay: float) -> None:
    # Several senders of receipts, so that they share commits.
    kinds = (writes.publish, writes.approve, writes.report, *[writes.send_receipt] * 3)
    under_way = threading.Semaphore(0)

    def keep_writing(url: str, write: Callable[[Caller], object]) -> None:
        with Caller(url, admin_token(site)) as caller:
            try:
                write(caller)
            finally:
                under_way.release()
            try:
                while True:
                    write(caller)
            except UnreachableError:
                return

    with ThreadPoolExecutor(len(kinds)) as threads, Server(site) as server:
        writers = [threads.submit(keep_writing, server.url, kind) for kind in kinds]
        for _ in kinds:
            under_way.acquire()
        time.sleep(delay)
    for writer in writers:
        writer.result()


def _audit(caller: Caller, writes: _Writes, findings: Findings) -> None:
    def judge(kind: str, subject: str, acknowledged: bool, stored: bool) -> None:
        findings.count(f"{kind} {'acknowledged' if acknowledged else 'cut off'}")
        findings.count("cut off, yet stored", stored and not acknowledged)
        findings.expect(stored or not acknowledged, f"Of the {kind}, {subject} was lost.")

    writes.approver.catch_up(caller)
    for name, acknowledged in writes.published.items():
        verdict = caller.check(name).json
        named = verdict["digest"] == _digest(name) and verdict["reason"] != "corrupt"
        has_content = caller.send("GET", f"/v1/bundles/{_digest(name)}").ok
        judge("publishes", name, acknowledged, named)
        findings.expect(named == has_content, f"{name} is half written.")
        if name in writes.approved:
            judge("approvals", name, writes.approved[name], verdict["allowed"])
        signed = writes.approver.log.record(name).current is not None
        findings.expect(verdict["allowed"] == signed, f"The log and the verdict differ on {name}.")
    for fingerprint, acknowledged in writes.reported.items():
        results = caller.send("GET", f"/v1/health?ref=reported&fingerprint={fingerprint}")
        judge("reports", fingerprint, acknowledged, len(results.required()["items"]) == 1)
    stored_ids = set(_receipt_ids(caller))
    for identity, acknowledged in writes.receipts.items():
        judge("receipts", identity, acknowledged, identity in stored_ids)


def _receipt_ids(caller: Caller) -> Iterator[str]:
    page = caller.send("GET", "/v1/receipts").required()
    while True:
        yield from (item["id"] for item in page["items"])
        if not page["next_cursor"]:
            return
        page = caller.send("GET", f"/v1/receipts?cursor={page['next_cursor']}").required()


def _files(name: str) -> dict[str, str]:
    return {f"part-{number}.txt": f"{name} {number}\n" * 100 for number in range(10)}


def _digest(name: str) -> str:
    return Bundle(File(path, text.encode()) for path, text in _files(name).items()).digest


if __name__ == "__main__":
    sys.exit(main(run, __doc__))
