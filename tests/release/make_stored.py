"""Makes a small populated registry with this release: `python -m tests.release.make_stored NAME`.

Run it once for each release that changes a stored format, and never again for that NAME.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from registry.client.settings import save
from registry.core.statements import Remove
from registry.home import Home
from registry.testing.keys import SoftwareKey
from registry.testing.registry import LocalRegistry
from tests.support.commands import ROOT, run_command
from tests.support.registries import EDITED, HELLO, change_trust, enrol, set_rule

STORED = Path(__file__).parent / "stored"
REFERENCES = ["hello", "hello@approved", "prod/half-signed", "withdrawn"]
# It fails until READY is set, which leaves a run for later releases to resume.
WAITING = {"wait.sh": '#!/bin/sh\n[ -n "$READY" ] && echo ready\n'}
AGENT = """\
[roles.coder]
provider = "command"
command = ["sh", "-c", "registry run hello || true"]
"""
GRAPH = """\
start = "wait"
nodes.wait = { kind = "step", step = "waiting", next = "end" }
"""


def make(folder):
    with LocalRegistry() as registry, tempfile.TemporaryDirectory() as scratch:
        home, work = Path(scratch, "home"), Path(scratch, "work")
        database = {"REGISTRY_DATABASE_URL": registry.context.settings.database_url}
        save(Home.at(home), registry.url, token=registry.token, pin=registry.pin)
        shutil.copytree(ROOT / "examples/amount-parsers", work / "bench")
        (work / "graph.toml").write_text(GRAPH)

        def command(*words, codes=(0,)):
            env = {"REGISTRY_HOME": str(home), **database}
            done = run_command(*words, env=env, cwd=work)
            assert done.code in codes, done.err
            return done

        _populate(registry)
        command("lock", "hello@approved")
        command("fetch", "--locked")
        cohort = command("bench", "freeze", "bench", "--json").json["cohort"]
        command("bench", "run", "bench")
        report = command("bench", "report", cohort, "--export", "export.json", "--json").json
        stopped = command("graph", "run", "graph.toml", "--workspace", "/", "--json", codes=(1,))
        command("install", "hello@approved", "--to", str(Path(scratch, "installed")))
        command("bench", "init", "reuse", "--step=hello")
        (work / "reuse/models.toml").write_text(AGENT)
        command("bench", "run", "reuse", "--freeze", "--assume-cost=0")
        reuse = command("bench", "report", "reuse", "--json").json["comparisons"][0]["reuse"]
        command("log", "export", "log-export")
        expected = {
            "pin": registry.pin,
            "head": command("status", "--json").json["head"],
            "reasons": {
                ref: command("check", ref, "--json", codes=(0, 77)).json["reason"]
                for ref in REFERENCES
            },
            "run": stopped.json["id"],
            "cohort": cohort,
            "results": results_of(report),
            "reuse": reuse,
        }
        command("backup", "backup")

        shutil.copytree(work, folder, ignore=shutil.ignore_patterns(".gitignore", "__pycache__"))
        shutil.copytree(home, folder / "home", ignore=shutil.ignore_patterns("workspaces"))
        (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")
        with closing(sqlite3.connect(registry.folder / "registry.db")) as db:
            db.execute("VACUUM INTO ?", (str(folder / "registry.db"),))


def results_of(report):
    return [[each["candidate"], each["conclusion"]] for each in report["comparisons"]]


def _populate(registry):
    bob = enrol(registry, "Bob", key=SoftwareKey(algorithm="EdDSA"))
    enrol(registry, "Cat")
    change_trust(registry, lambda trust: Remove(trust.last_change, "Cat"))
    set_rule(registry, prefix="prod", quorum=2)
    registry.publish("amount-parsers/same-amount", ROOT / "examples/amount-parsers/same-amount")
    for name in ("hello", "prod/half-signed", "withdrawn"):
        registry.publish(name, HELLO)
    registry.publish("waiting", WAITING)
    registry.approve("amount-parsers/same-amount", "waiting", "prod/half-signed", "withdrawn")
    registry.approve("hello", key=bob)
    registry.publish("hello", EDITED)
    registry.revoke("withdrawn")


if __name__ == "__main__":
    make(STORED / sys.argv[1])
