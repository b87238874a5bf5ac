"""Stall COUNT downloads of each kind, trickle headers and uploads, and wait until all are dropped.

Meanwhile other callers must be served, and the worker must stay small.
"""

import random
import select
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from urllib.parse import urlsplit

from benchmarks.faults.callers import Approver, Caller, session_cookie
from benchmarks.faults.command import Findings, Site, main
from benchmarks.faults.measured import MIB, WORKER_BYTES, measured_server
from registry.content.bundles.archives import write_archive
from registry.core.bundle import MAX_FILE_BYTES, Bundle, File, digest_of

_PATIENCE_SECONDS = 60
_SKILL = "---\nname: large\ndescription: A large skill.\n---\n"


def run(site: Site, count: int) -> Findings:
    findings = Findings()
    with measured_server(site, REGISTRY_PUBLIC_PREFIXES="large") as (caller, memory):
        for kind, request in _downloads(site, caller):
            memory.peak()
            with ExitStack() as stack:
                readers = [stack.enter_context(_connect(caller, request)) for _ in range(count)]
                start = time.monotonic()
                findings.expect(caller.send("GET", "/v1/log").ok, f"{kind}: the log is not served.")
                findings.highest("another read meanwhile, ms", (time.monotonic() - start) * 1000)
                statuses = {reader.recv(12) for reader in readers}
                findings.expect(statuses == {b"HTTP/1.1 200"}, f"{kind}: {statuses}")
                findings.count(f"{kind}, peak memory, MB", (peak := memory.peak()) / 1e6)
                findings.expect(peak < WORKER_BYTES, f"{kind}: the worker held {peak:,} bytes.")
                if kind == "file":
                    _trickle(caller, readers, findings)
    return findings


def _downloads(site: Site, caller: Caller) -> Iterator[tuple[str, str]]:
    data, approver = random.Random(0).randbytes(MAX_FILE_BYTES), Approver.first(caller)
    files = [
        File("a.bin", data),
        File("a.txt", b"A line of text.\n" * 5000),
        File("SKILL.md", _SKILL.encode()),
    ]
    archive = write_archive(Bundle(files))
    digest = caller.send("POST", "/v1/versions?name=large", archive).required()["digest"]
    approver.approve(caller, "large", digest).required()
    token, cookie = f"Authorization: Bearer {caller.token}", session_cookie(site, caller, approver)
    (skill,) = caller.send("GET", "/.well-known/agent-skills/index.json").required()["skills"]
    for kind, target, header in (
        ("file", f"/v1/blobs/{digest_of(data)}", token),
        ("file in a browser", f"/download/{digest}/a.bin", f"Cookie: {cookie}"),
        ("page", f"/files/{digest}/a.txt", f"Cookie: {cookie}"),
        ("public skill", skill["url"], "Accept: */*"),
    ):
        host = urlsplit(caller.url).netloc
        yield kind, f"GET {target} HTTP/1.1\r\nHost: {host}\r\n{header}\r\n\r\n"


def _trickle(caller: Caller, readers: list[socket.socket], findings: Findings) -> None:
    """Send a byte a second on each slow request, until they and the readers are all dropped."""
    upload = (
        f"POST /v1/versions?name=slow HTTP/1.1\r\nAuthorization: Bearer {caller.token}\r\n"
        f"Content-Length: {8 * MIB}\r\n\r\n{' ' * MIB}"
    )
    with ExitStack() as stack:
        slow = {_connect(caller, upload): "body_stalled" for _ in range(8)}
        slow |= {_connect(caller, "GET / HTTP/1.1\r\na: "): "headers_stalled" for _ in readers}
        for peer in slow:
            stack.enter_context(peer)
        start = time.monotonic()
        findings.expect(caller.publish("beside", {"a": "a\n" * MIB}).ok, "A publish failed.")
        findings.count("a 2 MiB publish beside 8 slow uploads, s", time.monotonic() - start)
        while (slow or readers) and time.monotonic() < start + _PATIENCE_SECONDS:
            time.sleep(1)
            for peer in select.select(list(slow), [], [], 0)[0]:
                code = slow.pop(peer)
                findings.expect(code.encode() in peer.recv(4096), f"No {code} came.")
                findings.highest(f"{code} after, s", time.monotonic() - start)
            for peer in slow:
                peer.sendall(b" ")
            if readers:
                readers = [reader for reader in readers if _is_open(reader)]
                findings.highest("last stalled download dropped after, s", time.monotonic() - start)
    findings.expect(not slow and not readers, f"{len(slow) + len(readers)} were never dropped.")


def _connect(caller: Caller, request: str) -> socket.socket:
    peer = socket.create_connection(("127.0.0.1", urlsplit(caller.url).port), 120)
    peer.sendall(request.encode())
    return peer


def _is_open(reader: socket.socket) -> bool:
    """A reader with unread data learns of the end only by writing. HTTP ignores a blank line."""
    try:
        reader.sendall(b"\r\n")
    except ConnectionError:
        return False
    return True


if __name__ == "__main__":
    sys.exit(main(run, __doc__))
