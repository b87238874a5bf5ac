"""Publish COUNT bundles, the largest of each format by turns, and measure the worker's memory.

Each is published, published again, and checked, which hashes it anew.
"""

import io
import json
import random
import sys
import tarfile
import zipfile
from collections.abc import Callable

from benchmarks.faults.command import Findings, Site, main
from benchmarks.faults.measured import MIB, WORKER_BYTES, measured_server
from registry.core.bundle import MAX_BUNDLE_BYTES, MAX_FILE_BYTES, Bundle, File
from registry.server.catalogue.json_upload import MAX_JSON_BYTES

Files = dict[str, bytes]


def run(site: Site, count: int) -> Findings:
    findings = Findings()
    with measured_server(site) as (caller, memory):
        caller.publish("warm", {"a.sh": "true"}).required()
        findings.count("at the start, MB", memory.resident() / 1e6)
        for number in range(count):
            kind, make, pack = _FORMATS[number % len(_FORMATS)]
            files = make(random.Random(number))
            digest, body = Bundle(File(*file) for file in files.items()).digest, pack(files)
            for step in ("publish", "repeat", "check"):
                memory.peak()
                before = memory.resident()
                target = f"/v1/versions?name=large-{number}"
                if step == "check":
                    reply = caller.check(f"large-{number}")
                    findings.expect(reply.json.get("reason") == "not_approved", f"{kind}: {reply}")
                else:
                    reply = caller.send("POST", target, body)
                added = memory.peak() - before
                findings.highest(f"{kind}, {step} adds, MiB", added / MIB)
                findings.expect(reply.json.get("digest") == digest, f"{kind}: {reply}")
                findings.expect(added <= 2 * MAX_BUNDLE_BYTES, f"{kind}: a {step} added too much.")
                findings.highest("most held afterwards, MB", (held := memory.resident()) / 1e6)
                findings.expect(held < WORKER_BYTES, f"{kind}: a {step} left {held:,} bytes.")
    return findings


def _largest_files(chance: random.Random) -> Files:
    count = MAX_BUNDLE_BYTES // MAX_FILE_BYTES
    return {f"{number}.bin": chance.randbytes(MAX_FILE_BYTES) for number in range(count)}


def _wide_text(chance: random.Random) -> Files:
    """One emoji makes Python keep a whole string at four bytes a character."""
    starts = {f"{n}.txt": f"\N{SNAKE}{chance.random()}\n".encode() for n in range(4)}
    return {path: start.ljust(MAX_JSON_BYTES // 4 - 100, b".") for path, start in starts.items()}


def _most_files(chance: random.Random) -> Files:
    return {f"{n}.bin": chance.randbytes(MAX_BUNDLE_BYTES // 10_000) for n in range(10_000)}


def _as_text(files: Files) -> bytes:
    listed = [{"path": path, "text": data.decode()} for path, data in files.items()]
    return json.dumps({"files": listed}).encode()


def _as_tar(files: Files) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=0) as archive:
        for path, data in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def _as_zip(files: Files) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        for path, data in files.items():
            archive.writestr(path, data)
    return packed.getvalue()


_FORMATS: list[tuple[str, Callable[[random.Random], Files], Callable[[Files], bytes]]] = [
    ("tar.gz", _largest_files, _as_tar),
    ("zip", _largest_files, _as_zip),
    ("JSON text", _wide_text, _as_text),
    ("tar.gz of 10,000 files", _most_files, _as_tar),
]

if __name__ == "__main__":
    sys.exit(main(run, __doc__))
