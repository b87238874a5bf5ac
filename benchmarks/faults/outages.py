"""Fill the disk, and stop or crash PostgreSQL, COUNT times each, under one running server.

A disk is full when RLIMIT_FSIZE lets the database's processes write nothing. Linux only.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from benchmarks.faults.callers import Approver, Caller, admin_token
from benchmarks.faults.command import Findings, Site, main
from benchmarks.faults.servers import Server, fsck_complaint
from tests.support.databases import KINDS, Postgres

_RECOVERY_SECONDS = 60
_SET_LIMIT = """
import contextlib, resource, sys
for pid in sys.argv[2:]:
    with contextlib.suppress(ProcessLookupError):
        hard = resource.prlimit(int(pid), resource.RLIMIT_FSIZE)[1]
        resource.prlimit(int(pid), resource.RLIMIT_FSIZE, (0 if sys.argv[1] else hard, hard))
"""


def run(site: Site, count: int) -> Findings:
    findings = Findings()
    with Server(site) as server, Caller(server.url, admin_token(site)) as caller:
        approver = Approver.first(caller)
        approver.release(caller, "approved")
        for number in range(count):
            outages = {"full disks": _full_disk(site, server)}
            if site.cluster:
                outages["stops"] = _stopped(site.cluster, crash=False)
                outages["crashes"] = _stopped(site.cluster, crash=True)
            for kind, outage in outages.items():
                name = f"{kind[:4]}-{number}"
                approver.release(caller, name)
                findings.expect(caller.check(name).ok and caller.check("approved").ok, "Refused.")
                caller.revoke(name).required()
                with outage:
                    _try_everything(caller, name, kind != "full disks", findings)
                _await_recovery(caller, name, findings)
                findings.count(kind)
        findings.expect(server.process.is_alive(), "The server stopped.")
    complaint = fsck_complaint(site)
    findings.expect(not complaint, complaint)
    return findings


def _try_everything(caller: Caller, revoked: str, is_down: bool, findings: Findings) -> None:
    """On a full disk reads may go on, as long as they are right."""
    writes = [caller.publish(f"{revoked}-new", {"a.sh": "true"}), caller.revoke("approved")]
    must_fail = [*writes]
    for reply, right in ((caller.check(revoked), 409), (caller.check("approved"), 200)):
        if is_down or reply.status != right:
            must_fail.append(reply)
    if is_down:
        must_fail.append(caller.send("GET", "/readyz"))
    for reply in must_fail:
        is_clear = (reply.status, reply.code) == (503, "database_unavailable")
        # PostgreSQL can stop during a commit, and then nobody knows whether that held.
        is_clear |= reply in writes and (reply.status, reply.code) == (500, "outcome_unknown")
        findings.count("clear errors", is_clear)
        findings.expect(is_clear, f"During {revoked}, the server answered {reply}.")
    findings.expect(caller.send("GET", "/healthz").ok, "The server did not stay alive.")


def _await_recovery(caller: Caller, revoked: str, findings: Findings) -> None:
    start = time.monotonic()
    while (reply := caller.publish(f"{revoked}-new", {"a.sh": "true"})).status == 503:
        if time.monotonic() - start > _RECOVERY_SECONDS:
            break
        time.sleep(0.05)
    findings.highest("slowest recovery, seconds", time.monotonic() - start)
    findings.expect(reply.status == 201, f"After {revoked}, a publish was answered {reply}.")
    reasons = [caller.check(name).json.get("reason") for name in (revoked, "approved")]
    findings.expect(reasons == ["revoked", "ok"], f"After {revoked}, the verdicts were {reasons}.")


@contextmanager
def _stopped(cluster: Postgres, *, crash: bool) -> Iterator[None]:
    cluster.stop(crash)
    yield
    cluster.start()


@contextmanager
def _full_disk(site: Site, server: Server) -> Iterator[None]:
    if site.cluster is None:
        assert server.process.pid is not None
        _limit_files([server.process.pid], full=True)
        yield
        _limit_files([server.process.pid], full=False)
        return
    with psycopg.connect(site.database_url) as db:
        ((folder,),) = db.execute("SHOW data_directory")
        children = [pid for (pid,) in db.execute("SELECT pid FROM pg_stat_activity")]
    postmaster = int(Path(folder, "postmaster.pid").read_text().split()[0])
    _limit_files([postmaster, *children], full=True)
    yield
    # PostgreSQL stops when it cannot write its WAL, as it does on a real disk.
    site.cluster.restart(crash=True)


def _limit_files(pids: list[int], *, full: bool) -> None:
    """Act as the processes' own user, which needs no special right."""
    owner = Path(f"/proc/{pids[0]}").stat()
    become = f"import os; os.setgid({owner.st_gid}); os.setuid({owner.st_uid})"
    code = _SET_LIMIT.replace("for pid", f"{become}\nfor pid") if os.geteuid() == 0 else _SET_LIMIT
    subprocess.run([sys.executable, "-c", code, "full" * full, *map(str, pids)], check=True)


if __name__ == "__main__":
    sys.exit(main(run, __doc__, KINDS))
