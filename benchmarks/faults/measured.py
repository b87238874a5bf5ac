"""A freshly started server whose memory is capped and measured. Linux only."""

import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.faults.callers import Caller, admin_token
from benchmarks.faults.command import Site
from benchmarks.faults.servers import environment
from tests.support.commands import server_process

MIB = 2**20
WORKER_BYTES = 200 * 10**6
#: RLIMIT_DATA also counts what is only reserved, such as each thread's stack.
CAP_BYTES = 512 * MIB


class Memory:
    def __init__(self, pid: int) -> None:
        self._proc = Path(f"/proc/{pid}")

    def resident(self) -> int:
        return self._read("VmRSS")

    def peak(self) -> int:
        """Return the most that was resident since the last call."""
        peak = self._read("VmHWM")
        (self._proc / "clear_refs").write_text("5")
        return peak

    def _read(self, field: str) -> int:
        found = re.search(rf"{field}:\s+(\d+) kB", (self._proc / "status").read_text())
        assert found is not None
        return int(found[1]) * 1024


@contextmanager
def measured_server(site: Site, **settings: str) -> Iterator[tuple[Caller, Memory]]:
    # A forked server would not count the pages of libraries that it has yet to touch.
    with server_process(site.folder, env=environment(site) | settings) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        with Caller(server.url, admin_token(site)) as caller:
            yield caller, Memory(server.process.pid)
