"""What lets a step run and what stops it, against a real server."""

import json
import os
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from registry.core.names import Reference
from registry.core.times import DAY, HOUR
from registry.core.verdict import MAX_DEPENDENCY_DEPTH
from registry.runner.run import run_step
from tests.support.commands import COMMAND
from tests.support.programs import require
from tests.support.projects import CHECK, SCRIPTS, needs, shift_clock
from tests.support.registries import http_client, reasons, set_rule
from tests.support.steps import wait_until

# Each run of it, as a check or not, adds a line to the file that $TALLY names.
TALLYING = {"s.sh": 'echo x >> "$TALLY"\n' + SCRIPTS["shell"]["s.sh"]}


def neuter(file="s.sh", find="exit 3", replace=":"):
    return f'[[neuter]]\ncheck = "guard"\nfile = "{file}"\nfind = "{find}"\nreplace = "{replace}"\n'


def tally(project):
    path = project.folder / "tally"
    project.env["TALLY"] = str(path)
    return lambda: len(path.read_text().split()) if path.exists() else 0


@pytest.mark.parametrize("language", SCRIPTS)
def test_a_step_runs_only_while_it_is_approved(project, language):
    (file,) = SCRIPTS[language]
    toml = CHECK + neuter(file, "3", "0")
    name, _ = project.add(toml=toml, language=language, approve=False)
    assert project.refusal(name)["reason"] == "not_approved"
    project.registry.approve(name)
    assert (project("run", name).code, project.ran) == (0, [language])
    assert reasons(project.registry, name) == ("ok", "ok")
    project.registry.revoke(name)
    assert project.refusal(name)["reason"] == "revoked"


def test_dependencies_run_to_the_limit_and_no_deeper(project):
    refs = [project.add("d0", approve=False)[1]]
    for depth in range(1, MAX_DEPENDENCY_DEPTH + 2):
        calls = {"s.sh": f'sh "$REGISTRY_STEP_D{depth - 1}/s.sh"\n'}
        toml = needs(**{f"d{depth - 1}": refs[-1]})
        refs.append(project.add(f"d{depth}", toml, files=calls, approve=False)[1])
    project.registry.approve(*refs)
    assert (project("run", refs[-2]).code, project.ran) == (0, ["shell"])
    verdict = project.refusal(refs[-1], "--wait")
    assert (verdict["reason"], verdict["chain"]) == ("dependency_blocked", refs[-2::-1])
    assert "deep" in verdict["detail"]


@pytest.mark.parametrize("why", ["not_approved", "revoked", "expired"])
def test_a_dependency_blocks_all_above_it(project, monkeypatch, why):
    _, base = project.add("base", approve=False)
    _, middle = project.add("middle", needs(base=base), language="node")
    top, _ = project.add("top", needs(middle=middle), language="python")
    if why != "not_approved":
        project.registry.approve(base, expires=int(time.time()) + 3600)
        assert project("run", top).code == 0
    if why == "revoked":
        project.registry.revoke(base)
    if why == "expired":
        shift_clock(monkeypatch, 7200)
    verdict = project.refusal(top)
    assert (verdict["reason"], verdict["chain"]) == ("dependency_blocked", [middle, base])
    assert verdict["detail"].endswith(f"({why})")
    assert reasons(project.registry, top) == ("dependency_blocked",) * 2


@pytest.mark.parametrize(
    ("level", "too_little", "enough"),
    [("required", None, CHECK), ("proven", CHECK, CHECK + neuter())],
    ids=["required", "proven"],
)
def test_policy_can_ask_for_checks(project, level, too_little, enough):
    set_rule(project.registry, prefix=project.prefix, checks=level)
    name, _ = project.add(toml=too_little)
    assert project.refusal(name)["reason"] == "checks_required"
    assert reasons(project.registry, name) == ("checks_required",) * 2
    project.add(toml=enough)
    assert (project("run", name).code, project.ran) == (0, ["shell"])


@pytest.mark.parametrize(
    ("find", "replace", "cause"),
    [
        ("absent", "", "neuter_no_match"),
        ("e", "", "neuter_many_matches"),
        ("echo shell", "echo other", "neuter_survived"),
        ("exit 3", "(", "neuter_breaks_script"),
    ],
)
def test_a_failed_neuter_reaches_the_servers_verdict(project, find, replace, cause):
    name, _ = project.add(toml=CHECK + neuter(find=find, replace=replace))
    assert project.refusal(name)["reason"] == "health_failing"
    assert reasons(project.registry, name) == ("health_failing",) * 2
    with http_client(project.registry) as http:
        (result,) = http.get("/v1/health", params={"ref": name}).json()["items"]
    assert result["checks"][0]["cause"] == cause


def test_a_changed_environment_forces_new_checks(project):
    count, tool = tally(project), project.folder / "bin/tool"
    tool.parent.mkdir()
    tool.write_text("#!/bin/sh\n")
    tool.chmod(0o755)
    project.env["PATH"] += f":{tool.parent}"
    name, _ = project.add(toml='[needs]\ncommands = ["tool"]\n' + CHECK, files=TALLYING)
    assert [(project("run", name).code, count()) for _ in range(2)] == [(0, 2), (0, 3)]
    tool.write_text("#!/bin/sh\n# upgraded\n")
    assert (project("run", name).code, count()) == (0, 5)


def test_a_remembered_pass_counts_for_a_day_and_not_from_the_future(project):
    count = tally(project)
    name, _ = project.add(toml=CHECK, files=TALLYING)
    assert (project("run", name).code, count()) == (0, 2)
    (path,) = Path(os.environ["REGISTRY_HOME"]).rglob("health/*.json")
    for age, runs in [(DAY - HOUR, 3), (-HOUR, 5), (DAY, 7)]:
        remembered = json.loads(path.read_text()) | {"observed_at": time.time() - age}
        path.write_text(json.dumps(remembered))
        assert (project("run", name).code, count()) == (0, runs)


def test_failing_elsewhere_does_not_block_here(project):
    name, ref = project.add(toml=CHECK)
    assert project("run", name).code == 0
    report = {"digest": ref.partition("@")[2], "fingerprint": "elsewhere", "health": "failing"}
    with http_client(project.registry) as http:
        http.post("/v1/health", json=report).raise_for_status()
    assert project("check", name, "--json").json["reason"] == "health_failing"
    assert (project("run", name).code, project.ran) == (0, ["shell"] * 2)


@pytest.mark.parametrize("need", ['commands = ["no-such-tool"]', 'env = ["NOT_SET"]'])
def test_a_missing_need_is_not_bad_health(project, need):
    name, _ = project.add(toml=f"[needs]\n{need}\n{CHECK}")
    assert project.refusal(name)["reason"] == "needs_missing"
    assert project("health", name, "--json").json["reason"] == "needs_missing"
    assert "/v1/health" not in project.front.posts()
    assert reasons(project.registry, name)[0] == "health_unknown"


def test_the_checks_of_unapproved_content_never_run(project):
    count = tally(project)
    name, _ = project.add(toml=CHECK, files=TALLYING, approve=False)
    for command in ("run", "health", "check", "fetch", "lock"):
        done = project(command, name)
        assert (done.code, "not_approved" in done.err, count()) == (77, True, 0)
    project.registry.approve(name)
    assert (project("health", name).code, count()) == (0, 1)


@pytest.mark.parametrize("reason", ["revoked", "content_changed"])
def test_a_change_during_the_checks_stops_the_run(project, reason):
    started, resume = project.folder / "started", project.folder / "resume"
    pause = f"touch '{started}'; until [ -e '{resume}' ]; do sleep 0.02; done\n"
    name, _ = project.add(toml=CHECK, files={"s.sh": pause + SCRIPTS["shell"]["s.sh"]})

    def meanwhile():
        try:
            wait_until(started.exists)
            project.registry.revoke(name) if reason == "revoked" else project.add()
        finally:
            resume.touch()

    thread = threading.Thread(target=meanwhile)
    thread.start()
    assert project.refusal(name)["reason"] == reason
    thread.join()


def test_a_required_sandbox_confines_the_step_or_refuses_it(project):
    require("bwrap")
    files = {"s.sh": "echo x > other.txt\n" + SCRIPTS["shell"]["s.sh"]}
    name, _ = project.add(toml='[sandbox]\nwrite = ["ran.txt"]\n', files=files)
    only_bash = project.folder / "bin"
    only_bash.mkdir()
    (only_bash / "bash").symlink_to(shutil.which("bash"))
    verdict = project.refusal(name, PATH=only_bash)
    assert (verdict["reason"], "sandbox" in verdict["detail"]) == ("needs_missing", True)
    assert (project("run", name).code, project.ran) == (0, ["shell"])
    assert not (project.folder / "other.txt").exists()


@pytest.mark.parametrize(
    ("language", "file", "script"),
    [
        ("python", "s.py", "import os\nopen(os.environ['DUMP'], 'a').write(str(os.environ))"),
        ("shell", "s.sh", 'env >> "$DUMP"'),
        (
            "node",
            "s.js",
            "e = process.env; require('fs').appendFileSync(e.DUMP, JSON.stringify(e))",
        ),
    ],
)
def test_the_token_reaches_neither_step_nor_check(project, language, file, script):
    name, _ = project.add(toml='[[check]]\nname = "c"', language=language, files={file: script})
    dump = project.folder / "dump"
    assert project("run", name, DUMP=dump).code == 0
    assert dump.read_text().count("REGISTRY_URL") == 2
    assert project.registry.token not in dump.read_text()


def test_running_leaves_the_cache_and_the_digest_untouched(project):
    script = (
        "import contextlib, sibling\nprint(sibling.WORD)\n"
        "with contextlib.suppress(OSError):\n    open(sibling.__file__, 'w').write('WORD = 2')\n"
    )
    name, ref = project.add(language="python", files={"s.py": script, "sibling.py": "WORD = 1"})
    project("fetch", name)
    cache = Path(os.environ["REGISTRY_HOME"], "cache")

    def snapshot():
        return {p: (p.stat().st_mtime_ns, p.read_bytes()) for p in cache.rglob("*") if p.is_file()}

    before = snapshot()
    assert [project("run", ref, "--entry", "s.py").out for _ in range(2)] == ["1\n"] * 2
    assert before
    assert snapshot() == before


def test_many_processes_share_one_cold_home(project):
    _, base = project.add("base")
    name, _ = project.add(toml=needs(base=base) + CHECK)
    command = [*COMMAND, "run", name]
    runs = [subprocess.Popen(command, env=os.environ | project.env) for _ in range(6)]
    assert [run.wait() for run in runs] == [0] * 6
    assert project("fetch", name).code == 0
    receipts = project.receipts(name, 6)
    assert (len(project.ran), len(receipts)) == (6, 6)
    assert len({receipt["input_fingerprint"] for receipt in receipts}) == 1


def test_many_threads_share_one_session(project):
    name, _ = project.add(toml=CHECK)
    with project.registry.session(home=project.folder / "own") as session:
        with ThreadPoolExecutor(6) as pool:
            runs = [*pool.map(lambda _: run_step(session, Reference(name)), range(12))]
        assert {run.require_started().exit_code for run in runs} == {0}
        assert (len(project.ran), len(project.receipts(name, 12))) == (12, 12)
