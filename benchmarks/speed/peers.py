"""The programs that we are measured against: an OCI registry, oras, cosign and sandbox-runtime."""

import hashlib
import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from benchmarks.speed.figures import FailedError, expect
from benchmarks.speed.filling import SCRIPT
from benchmarks.speed.stage import output_of
from tests.support.databases import free_port

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"

_TOOLS = Path(__file__).parents[2] / ".tools"
_FROM_CONDA = (
    "micromamba create -y -p .tools/peers -c conda-forge oras cosign 'nodejs>=22.12' ripgrep"
)
_HOW_TO_GET = {
    "docker-registry": "mkdir -p .tools && (cd .tools && apt-get download docker-registry && "
    "dpkg -x docker-registry_*.deb docker-registry)",
    **dict.fromkeys(("oras", "cosign", "node", "rg"), _FROM_CONDA),
    "srt": "npm install --prefix .tools/srt @anthropic-ai/sandbox-runtime@0.0.84",
    "socat": "apt-get install socat",
    "wrk": "apt-get install wrk",
    "postgres": "apt-get install postgresql",
}
# A detached signature under a local key: cosign then has no service to ask.
_SIGN = "--use-signing-config=false --new-bundle-format=false --tlog-upload=false"
_VERIFY = "--new-bundle-format=false --insecure-ignore-tlog --offline"


class MissingPeerError(Exception):
    """A peer program is not installed. The message says how to get it."""


def find_peer(name: str) -> str:
    """Look in .tools, on PATH, and where Debian puts PostgreSQL."""
    own = ("peers/bin", "docker-registry/usr/bin", "srt/node_modules/.bin")
    folders = [*(_TOOLS / each for each in own), *os.get_exec_path()]
    folders += Path("/usr/lib/postgresql").glob("*/bin")
    if found := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return found
    raise MissingPeerError(f"{name} is missing. In the project's folder: {_HOW_TO_GET[name]}")


@contextmanager
def oci_registry(folder: Path) -> Iterator[str]:
    """Serve with no authentication and no log, and yield HOST:PORT."""
    address = f"127.0.0.1:{free_port()}"
    settings = {
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {
            "cache": {"blobdescriptor": "inmemory"},
            "filesystem": {"rootdirectory": str(folder / "storage")},
        },
        "http": {"addr": address, "secret": os.urandom(16).hex()},
    }
    (folder / "config.yml").write_text(json.dumps(settings))
    words = [find_peer("docker-registry"), "serve", str(folder / "config.yml")]
    log = folder / "docker-registry.log"
    with log.open("w") as file, subprocess.Popen(words, env={}, stdout=file, stderr=file) as server:
        try:
            _await_answer(address, server, log)
            yield address
        finally:
            server.terminate()


def push(address: str, reference: str, folder: Path, files: list[str]) -> str:
    """Push files with oras, and return the manifest's digest."""
    words = [find_peer("oras"), "push", "--plain-http", f"{address}/{reference}", *files]
    digest = output_of(words, folder).rpartition("Digest: ")[2].strip()
    expect(digest.startswith("sha256:"), f"oras push printed {digest}")
    return digest


def tag_manifests(address: str, folder: Path, count: int) -> list[str]:
    """Store `count` different manifests, each under a tag, and return their paths."""
    (folder / "hello.sh").write_bytes(SCRIPT)
    push(address, "hello:first", folder, ["hello.sh"])
    paths = [f"/v2/hello/manifests/tag-{number}" for number in range(count)]
    headers = {"Accept": MANIFEST_TYPE, "Content-Type": MANIFEST_TYPE}
    with httpx.Client(base_url=f"http://{address}", headers=headers, trust_env=False) as http:
        manifest = http.get("/v2/hello/manifests/first").raise_for_status().json()
        for path in paths:
            own = manifest | {"annotations": {"path": path}}
            http.put(path, content=json.dumps(own), timeout=60).raise_for_status()
    return paths


class Pipeline:
    """Resolving a tag, verifying a signature and a hash, then running the script, in one shell."""

    def __init__(self, address: str, folder: Path) -> None:
        self._folder = folder
        self._env = {"ORAS": find_peer("oras"), "COSIGN": find_peer("cosign"), "AT": address}
        (folder / "hello.sh").write_bytes(SCRIPT)
        (folder / "sums").write_text(f"{hashlib.sha256(SCRIPT).hexdigest()}  hello.sh\n")
        self._digest = push(address, "hello:signed", folder, ["hello.sh"])
        self._shell(
            'export COSIGN_PASSWORD=""',
            '"$COSIGN" generate-key-pair',
            f'"$COSIGN" sign-blob --yes --key cosign.key {_SIGN} --output-signature sig hello.sh',
        )

    def run(self, _round: int) -> None:
        printed = self._shell(
            '"$ORAS" resolve --plain-http "$AT/hello:signed"',
            f'"$COSIGN" verify-blob --key cosign.pub --signature sig {_VERIFY} hello.sh',
            "sha256sum --check --quiet sums",
            "sh hello.sh",
        )
        expect(printed == f"{self._digest}\nhello\n", printed)

    def _shell(self, *lines: str) -> str:
        return output_of(["/bin/sh", "-ec", "\n".join(lines)], self._folder, self._env)


def _await_answer(address: str, server: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            httpx.get(f"http://{address}/v2/", trust_env=False, verify=False).raise_for_status()
            return
        time.sleep(0.05)
    raise FailedError(f"docker-registry did not start: {log.read_text()}")
