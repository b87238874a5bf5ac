"""A home that is full or read-only: online use goes on, and offline use does not go back."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from registry.client.log_copy import LogStore
from registry.core.statements import LogEntry, Pair, Refuse, Signer
from registry.errors import TrustError
from tests.support.commands import COMMAND
from tests.support.history import V1, History
from tests.support.programs import require
from tests.support.projects import CHECK, SCRIPTS, shift_clock


def home():
    return Path(os.environ["REGISTRY_HOME"])


@pytest.fixture
def read_only(project, tmp_path):
    """Run `registry` with the home mounted read-only, and give its exit code and errors."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    home().mkdir(exist_ok=True)

    def run(*words, also=(), **env):
        mounts = [word for path in (home(), *also) for word in ("--ro-bind", path, path)]
        command = [require("bwrap"), "--dev-bind", "/", "/", *mounts, *COMMAND, *words]
        env = os.environ | project.env | {"TMPDIR": str(scratch)} | env
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        return done.returncode, done.stderr

    run.scratch = scratch
    return run


def is_refused(done, reason):
    return done[0] == 77 and f"({reason})" in done[1]


@contextmanager
def small_disk(project, folder):
    """Give a shell for which `folder` is a small disk that holds a copy of the home."""
    folder.mkdir()
    command = [require("bwrap"), "--dev-bind", "/", "/", "--size", "1000000", "--tmpfs", folder]
    env = os.environ | project.env | {"REGISTRY_HOME": str(folder)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "sh"], env=env, **pipes) as shell:

        def run(line):
            line = line.replace("registry", " ".join(map(str, COMMAND)), 1)
            print(f"said=$({line} 2>&1 </dev/null); echo $? $said", file=shell.stdin, flush=True)
            code, _, said = shell.stdout.readline().strip().partition(" ")
            return int(code), said

        assert run(f'cp -R "{home()}/." "$REGISTRY_HOME"')[0] == 0
        yield run


def test_a_revocation_seen_on_a_full_disk_stops_offline_use(project, tmp_path):
    (name, _), (other, _) = project.add(), project.add("other")
    project("fetch", name, other)
    with small_disk(project, tmp_path / "disk") as shell:
        assert shell('dd if=/dev/zero of="$REGISTRY_HOME/filler" count=4000')[0] != 0
        project.registry.revoke(name)
        assert is_refused(shell(f"registry run {name}"), "revoked")
        shell('rm "$REGISTRY_HOME/filler"')
        assert is_refused(shell(f"registry run --offline {name}"), "not_cached")
        assert shell(f"registry fetch {other}")[0] == 0
        assert is_refused(shell(f"registry run --offline {name}"), "revoked")
    assert project.ran == []


def test_a_log_that_was_not_stored_is_no_contact(project):
    """The folder of answers can be written to here, and the log cannot."""
    name, _ = project.add()
    project("fetch", name)
    project.registry.revoke(name)
    logs = home() / "data/logs"
    command = [require("bwrap"), "--dev-bind", "/", "/", "--ro-bind", logs, logs, *COMMAND]
    assert subprocess.run([*command, "run", name], env=os.environ | project.env).returncode == 77
    assert project.refusal(name, "--offline")["reason"] == "not_cached"


@pytest.mark.parametrize("news", ["revoked", "content_changed", "health_failing"])
def test_news_seen_with_a_read_only_home_stops_offline_use(project, read_only, news):
    files = {"s.sh": '[ -z "$BROKEN" ] || exit 9\n' + SCRIPTS["shell"]["s.sh"]}
    name, _ = project.add(toml=CHECK, files=files)
    assert project("health", name).code == project("fetch", name).code == 0
    if news == "revoked":
        project.registry.revoke(name)
    elif news == "content_changed":
        project.add(files={"more": ""}, approve=False)
    assert read_only("health", name, BROKEN="1")[0] == (1 if news == "health_failing" else 77)
    done = read_only("run", "--offline", name, BROKEN="1")
    assert is_refused(done, news if news == "health_failing" else "not_cached"), done
    assert project.ran == []


def test_with_nowhere_to_leave_a_mark_nothing_is_allowed_offline(project, read_only):
    name, _ = project.add()
    project("fetch", name)
    project.registry.revoke(name)
    for words in (["check"], ["check", "--offline"]):
        assert is_refused(read_only(*words, name, also=[read_only.scratch]), "home_unusable")


def test_a_read_only_home_runs_online_whatever_it_holds(project, read_only):
    name, _ = project.add()
    assert read_only("run", name) == (0, "")
    assert project("run", name).code == 0
    other, _ = project.add("other")
    assert read_only("run", other) == (0, "")
    assert is_refused(read_only("fetch", name), "home_unusable")
    assert project.ran == ["shell"] * 3


def test_a_read_only_home_still_refuses_a_shorter_or_forked_log(project, read_only):
    name, ref = project.add()
    project("fetch", name)
    store = LogStore(home() / "data/logs", project.registry.pin)
    log = store.excerpt(store.head(), ())
    refusal = Refuse("revoked", "", (Pair(name, ref.partition("@")[2]),))
    store.add(log.head.seq + 1, [LogEntry(log.draft(Signer("ci", None), refusal, 0), None)])
    for other in "abc":
        assert is_refused(read_only("run", name), "log_rollback")
        project.add(other)
    assert project.ran == []


def test_a_home_that_cannot_be_made(project, tmp_path):
    name, _ = project.add()
    (tmp_path / "file").touch()
    assert project("run", name, REGISTRY_HOME=tmp_path / "file/home").code == 0
    assert project.ran == ["shell"]


def test_entries_in_memory_hold_one_branch_and_are_stored_later(tmp_path):
    history = History()
    history.release(V1)
    ours = history.entries[1]
    theirs = ours._replace(data=ours.data.replace(b'"note":""', b'"note":"x"'))
    (tmp_path / "logs").touch()
    store = LogStore(tmp_path / "logs", history.pin)
    store.add(1, history.entries)
    assert (store.is_behind, store.head()) == (True, history.log.head)
    with pytest.raises(TrustError) as caught:
        store.add(2, [theirs])
    assert caught.value.code == "log_rollback"
    (tmp_path / "logs").unlink()
    store.catch_up()
    assert LogStore(tmp_path / "logs", history.pin).entries() == history.entries


def test_a_slow_clock_is_named(project, monkeypatch):
    name, _ = project.add()
    shift_clock(monkeypatch, -3600)
    verdict = project.refusal(name)
    assert verdict["reason"] == "not_approved"
    assert ("clock" in verdict["next"], "approve " in verdict["next"]) == (True, False)
