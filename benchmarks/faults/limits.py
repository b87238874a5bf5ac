"""Send COUNT requests over each limit to a server under a memory cap, and time the refusals."""

import gzip
import io
import sys
import tarfile
import time
import zipfile
from collections.abc import Iterator
from typing import Any

import httpx

from benchmarks.faults.callers import Approver, Caller, session_cookie
from benchmarks.faults.command import Findings, Site, main
from benchmarks.faults.measured import MIB, WORKER_BYTES, measured_server
from registry.server.http.rate_limit import BURST

# The processor's time is not the machine's, so only a refusal that crawls is a miss.
_SLOWEST_SECONDS = 20
_PUBLISH = "/v1/versions?name=over"


def run(site: Site, count: int) -> Findings:
    findings = Findings()
    with measured_server(site) as (caller, memory):
        for limit, target, body, code in _over_limits():
            for _ in range(count):
                start = time.monotonic()
                reply = caller.send("POST", target, body)
                seconds = time.monotonic() - start
                findings.highest(f"{limit}, slowest refusal, ms", seconds * 1000)
                findings.expect(reply.code == code, f"{limit}: {reply}")
                findings.expect(seconds < _SLOWEST_SECONDS, f"{limit}: {seconds:.0f} seconds.")
        _exceed_headers(caller, findings)
        _show_costly_docs(site, caller, findings)
        _exceed_rates(caller, findings)
        findings.count("peak memory, MB", (peak := memory.peak()) / 1e6)
        findings.expect(peak < WORKER_BYTES, f"The worker held {peak:,} bytes.")
        findings.expect(caller.check("over").status == 404, "Something was stored.")
        findings.expect(caller.publish("fine", {"a.sh": "true"}).ok, "A valid token is locked out.")
    return findings


def _over_limits() -> Iterator[tuple[str, str, Any, str]]:
    many = [{"path": str(number), "text": ""} for number in range(10_001)]
    yield "upload size", _PUBLISH, bytes(97 * MIB), "too_large"
    yield "body size", "/v1/check", bytes(5 * MIB), "too_large"
    yield "body size with no session", "/sign-in", bytes(MIB), "too_large"
    yield "files", _PUBLISH, {"files": many}, "too_large"
    yield "JSON size", _PUBLISH, {"files": [{"path": "a", "text": "." * 8 * MIB}]}, "too_large"
    yield "file size", _PUBLISH, _zip({"a": bytes(17 * MIB)}), "too_large"
    yield "unpacked tar.gz", _PUBLISH, _tar_bomb(), "too_large"
    yield "unpacked zip", _PUBLISH, _zip(dict.fromkeys("abcde", bytes(16 * MIB))), "too_large"
    yield "nesting", "/v1/check", b"[" * 100_000, "bad_input"
    yield "nesting in an upload", _PUBLISH, b"[" * 100_000, "bad_input"
    yield "values", "/v1/check", b"[" + b"{}," * MIB + b"{}]", "too_large"
    yield "values in an upload", _PUBLISH, b"[" + b"{}," * 2 * MIB + b"{}]", "too_large"
    yield "batch size", "/v1/check", {"refs": ["a"] * 1001}, "bad_input"
    yield "script block", _PUBLISH, _zip({"a.py": _dotted_script(15_000)}), "bad_step"
    scripts = {f"{number}.py": _dotted_script(150) for number in range(200)}
    yield "script blocks", _PUBLISH, _zip(scripts), "bad_step"
    yield "TOML tables", _PUBLISH, _zip({"step.toml": _dotted_keys(2500)}), "bad_step"


def _exceed_headers(caller: Caller, findings: Findings) -> None:
    start = time.monotonic()
    reply = caller.send("GET", "/v1/status", token="a" * 50 * MIB)
    findings.count("header size, refusal, ms", (time.monotonic() - start) * 1000)
    findings.expect(reply.code == "headers_too_large", f"header size: {reply}")


def _show_costly_docs(site: Site, caller: Caller, findings: Findings) -> None:
    headers = {"Cookie": session_cookie(site, caller, Approver.first(caller))}
    for name, text in {
        "brackets": "[" * 99_000,
        "cells": "|a" * 5000 + "\n" + "|-" * 5000 + "\n" + "a\n" * 5000,
        "front-matter": "---\na: " + "[" * 15_000 + "\n---\n",
    }.items():
        caller.publish(name, {"SKILL.md": text}).required()
        page = httpx.get(f"{caller.url}/catalogue/{name}", headers=headers, timeout=60)
        seconds = page.elapsed.total_seconds()
        findings.highest("costly Markdown or YAML, slowest page, ms", seconds * 1000)
        findings.expect(page.status_code == 200 and seconds < _SLOWEST_SECONDS, f"{name}: {page}")


def _exceed_rates(caller: Caller, findings: Findings) -> None:
    for kind, method, target in (
        ("unknown tokens", "GET", "/v1/check?ref=over"),
        ("sign-in attempts", "POST", "/sign-in/challenge"),
    ):
        codes = (caller.send(method, target, token="wrong").code for _ in range(10 * BURST))
        accepted = next((n for n, code in enumerate(codes) if code == "rate_limited"), None)
        findings.expect(accepted is not None, f"There is no limit on {kind}.")
        findings.count(f"{kind} before a 429", accepted or 0)


def _tar_bomb() -> bytes:
    """Return a gibibyte of zeros in 64 files, as gzip members that follow one another."""
    zeros, members = gzip.compress(bytes(16 * MIB)), []
    for number in range(64):
        header = tarfile.TarInfo(str(number))
        header.size = 16 * MIB
        members += [gzip.compress(header.tobuf()), zeros]
    return b"".join(members) + gzip.compress(bytes(1024))


def _dotted_keys(lines: int, start: str = "") -> bytes:
    return "".join(f"{start}k{number}{'.a' * 190}=1\n" for number in range(lines)).encode()


def _dotted_script(lines: int) -> bytes:
    return b"# /// script\n%s# ///\n" % _dotted_keys(lines, "# ")


def _zip(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path, data in files.items():
            archive.writestr(path, data)
    return packed.getvalue()


if __name__ == "__main__":
    sys.exit(main(run, __doc__))
