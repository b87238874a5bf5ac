"""What `--send` and `--collect` do to the caller's folder, through the real service."""

import base64
import json
import re
import stat
import subprocess
from pathlib import Path

import pytest

from registry import Client
from registry.errors import RegistryError
from registry.runner.remote.call import Runner
from registry.runner.remote.unix_call import Streams
from registry.service.idempotency import KeyStore
from tests.support.hosts import HOME, SHELL, TRUSTED

FINGERPRINT_IN_0_2 = "sha256:cf4b0792e76ff3961aacf7a3410ec9b47c0f29e6a4f79ffbaaeafe5017bc1545"
PNG = b"\x89PNG\r\n\x1a\n\xff"
WRITE_PNG = r"printf '\211PNG\r\n\032\n\377'"


@pytest.fixture
def run(service, tmp_path, monkeypatch):
    """Run shell code from `tmp_path`. Return the codes of what was not collected."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path.parent))

    def run(script, ref="team/shell", send=(), collect=(".",), folder=tmp_path, **fields):
        runner, request = Runner(service.url, service.ci_token), {"ref": ref, "args": [script]}
        run.answer = runner.run(
            request | fields, Streams(), send=send, collect=collect, folder=folder
        )
        return [each["code"] for each in run.answer["uncollected"]]

    return run


def texts(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_a_declared_file_that_the_step_never_wrote_is_untouched(service, run, tmp_path):
    service.approve("team/notes", SHELL | {"step.toml": '[sandbox]\nwrite = ["notes.md"]\n'})
    assert run(":", "team/notes", collect=["notes.md"]) == ["no_such_path"]
    (tmp_path / "notes.md").write_text("mine\n")
    for script, path in ((":", "notes.md"), ("exit 3", "notes.md"), (":", ".")):
        assert run(script, "team/notes", collect=[path]) == []
        assert texts(tmp_path) == {"notes.md": "mine\n"}
    answer = service.post({"ref": "team/notes", "args": [": > notes.md"], "collect": ["."]})
    assert answer.json()["files"] == {"notes.md": ""}


def test_a_step_appends_to_a_file_that_is_only_collected(run, tmp_path):
    for _ in range(2):
        assert run("mkdir -p out; echo a | tee -a log >> out/log", collect=["log", "out"]) == []
    assert texts(tmp_path) == {"log": "a\na\n", "out/log": "a\na\n"}


def test_a_file_that_the_step_did_not_see_is_not_replaced(run, tmp_path):
    (tmp_path / "log").write_text("mine\n")
    assert run("ls > a; echo line >> log") == ["file_changed"]
    assert texts(tmp_path) == {"log": "mine\n"}
    aside = re.search(r"/\S+(?=\.$)", run.answer["uncollected"][0]["detail"])[0]
    assert texts(Path(aside)) == {"a": "a\n", "log": "line\n"}


def test_collecting_shows_a_step_with_secrets_nothing_that_sending_could_not(
    service, run, tmp_path
):
    lists = TRUSTED["step.toml"] + '[sandbox]\nread = ["in"]\nwrite = ["out"]\n'
    service.approve("team/lists", SHELL | {"step.toml": lists})
    for path in ("in", "out/planted"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text("true\n")
    (tmp_path / "in").chmod(0o755)
    script = "ls out > out/seen; [ -x in ] || echo inert >> in"
    with pytest.raises(RegistryError) as caught:
        run(script, "team/lists", collect=["in", "out"])
    assert caught.value.code == "unexpected_file"
    (tmp_path / "out/planted").unlink()
    assert run(script, "team/lists", collect=["in", "out"]) == []
    assert texts(tmp_path) == {"in": "true\ninert\n", "out/seen": "seen\n"}
    assert stat.S_IMODE((tmp_path / "in").stat().st_mode) == 0o755


def test_what_is_saved_during_a_run_stays(service, tmp_path):
    class Saving(Streams):
        def read_all(self, limit):
            (tmp_path / "other").write_text("newer")
            return b""

    for name in ("own", "other"):
        (tmp_path / name).write_text("old")
    request = {"ref": "team/shell", "args": ["printf step > own"]}
    Runner(service.url, service.ci_token).run(
        request, Saving(), send=["."], collect=["."], folder=tmp_path
    )
    assert texts(tmp_path) == {"own": "step", "other": "newer"}


def test_a_replay_never_reverts_later_work(run, tmp_path):
    (tmp_path / "log").write_text("0\n")
    for _ in range(2):
        assert run("echo 1 >> log", collect=["log"], idempotency_key="append") == []
        assert texts(tmp_path) == {"log": "0\n1\n"}
    (tmp_path / "log").write_text("later")
    assert run("echo 1 >> log", collect=["log"], idempotency_key="append") == ["file_changed"]
    assert (run.answer["replayed"], texts(tmp_path)) == (True, {"log": "later"})


def test_a_result_that_0_2_stored_is_replayed_as_safely(service, run, tmp_path):
    options = {"collect": ["out"], "idempotency_key": "stored"}
    run("echo first > out", **options)
    keys = KeyStore(service.host.path(f"{HOME}/data/runner/keys"))
    stored = keys.path_of("token:ci", "stored")
    record = json.loads(stored.read_text())
    assert record["request"] == FINGERPRINT_IN_0_2
    del record["result"]["changes"], record["result"]["input"]
    stored.write_text(json.dumps(record))
    (tmp_path / "out").unlink()
    assert (run("echo first > out", **options), texts(tmp_path)) == ([], {"out": "first\n"})
    (tmp_path / "out").write_text("later")
    assert run("echo first > out", **options) == ["file_changed"]
    assert texts(tmp_path) == {"out": "later"}


@pytest.mark.parametrize(
    "folder", [".git", "sub/.GIT", ".g\u200cit", ".git. ", "GIT~1", ".hg", ".husky", ".claude"]
)
def test_what_the_callers_tools_would_run_is_not_collected(run, tmp_path, folder):
    script = f"mkdir -p '{folder}/hooks'; echo x | tee fine > '{folder}/hooks/pre-commit'"
    assert (run(script), list(tmp_path.iterdir())) == (["protected_path"], [])


def test_naming_settings_collects_them_but_never_a_repositorys_own_files(run, tmp_path):
    assert run("mkdir .vscode; echo x > .vscode/tasks.json", collect=[".vscode"]) == []
    assert run("mkdir .git; echo x > .git/config", collect=[".git/config"]) == ["protected_path"]
    for name in ("HEAD", "objects", "refs", "hooks"):
        (tmp_path / "bare" / name).mkdir(parents=True)
    assert run("echo x > update", folder=tmp_path / "bare/hooks") == ["protected_path"]
    assert texts(tmp_path) == {".vscode/tasks.json": "x\n"}


@pytest.mark.parametrize("start", ["", "--object-format=sha256", "; git config index.version 4"])
def test_a_step_may_look_at_a_checkout_but_not_stage_in_it(run, tmp_path, start):
    script = f"git init -q --template= {start}; echo a | tee a {'b' * 200} c; git add .; touch d"
    subprocess.run(f"{script}; git add -N d", shell=True, cwd=tmp_path, check=True)
    index = (tmp_path / ".git/index").read_bytes()
    assert run("git status; git diff; echo new >> a", send=["."]) == []
    for staging in ("git rm --cached c", "git update-index --chmod=+x c", "git mv c e"):
        assert run(staging, send=["."]) == ["protected_path"]
    assert ((tmp_path / "a").read_text(), (tmp_path / ".git/index").read_bytes()) == (
        "a\nnew\n",
        index,
    )


def test_empty_files_count_against_the_size_of_a_folder(service):
    with service.another("disk_mb = 1\nseconds = 10") as small:
        for folder in (".", "/tmp"):
            script = f"cd {folder}; seq 1100 | xargs touch; sleep 60"
            assert small.run("team/shell", "--json", "--", script).json["limit"] == "disk_mb"


def test_an_odd_file_costs_only_itself(run, tmp_path):
    script = "mkdir out; cd out; touch 'a\nb' '1\u202fPM' z $(printf '\\377'); ln -s z l; mkfifo p"
    left = run(f"{script}; truncate -s 17M big", collect=["out"])
    assert sorted(left) == ["bad_link", "bad_path", "bad_path", "too_large"]
    assert sorted(texts(tmp_path / "out")) == ["1\u202fPM", "a\nb", "z"]


@pytest.mark.parametrize(
    ("script", "fields"),
    [
        ("mv in/a done", {}),
        ("mv in/a in/$(printf '\\377')", {}),
        (": > in/a; sleep 60", {"timeout": 1}),
    ],
    ids=["moved out", "renamed oddly", "cut off"],
)
def test_nothing_is_removed_for_work_that_comes_back_in_part(run, tmp_path, script, fields):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("mine")
    assert "incomplete" in run(script, collect=["in"], **fields)
    assert texts(tmp_path) == {"in/a": "mine"}


def test_a_new_file_has_the_mode_that_the_step_chose_or_the_usual_one(run, tmp_path):
    (tmp_path / "usual").touch()
    assert run("touch plain key; chmod 600 key") == []
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    assert (modes["plain"], modes["key"]) == (modes["usual"], 0o600)


def test_bytes_that_are_not_text_come_back_whole_in_the_text_encoding(service):
    body = {"ref": "team/shell", "args": [f"{WRITE_PNG} | tee a.png"], "collect": ["."]}
    answer = service.post(body | {"files": {"same.txt": "é"}}).json()
    assert answer["files"] == {"same.txt": "é"}
    assert [(each["path"], each["code"]) for each in answer["uncollected"]] == [
        ("a.png", "not_text")
    ]
    assert base64.b64decode(answer["files_base64"]["a.png"]) == PNG
    assert base64.b64decode(answer["stdout_base64"]) == PNG


def test_a_link_to_collect_is_refused_before_the_step_runs(run, tmp_path):
    (tmp_path / "out").symlink_to("elsewhere")
    with pytest.raises(RegistryError) as caught:
        run("mkdir out", collect=["out"])
    assert caught.value.code == "bad_link"


def test_a_run_whose_files_did_not_come_back_is_not_ok(service, tmp_path, monkeypatch):
    monkeypatch.setenv("REGISTRY_RUNNER", service.url)
    with Client(token=service.ci_token) as client:
        result = client.run("team/shell", [":"], collect=["absent"], cwd=tmp_path)
    assert (result.exit_code, result.ok, list(result.uncollected)) == (0, False, ["absent"])


def test_a_second_append_is_not_taken_for_the_first(run, tmp_path):
    assert [run("echo line >> log") for _ in range(2)] == [[], ["file_changed"]]
