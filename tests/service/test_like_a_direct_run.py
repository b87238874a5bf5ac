"""With `--send` and `--collect`, a folder ends as a direct run leaves it, or is untouched.

Both sides are the real ones, and a real shell acts between them. Only the socket is left out.
"""

import json
import os
import random
import shutil
import subprocess
from contextlib import suppress

import pytest

from registry.errors import RegistryError
from registry.runner.remote import collect
from registry.runner.remote.collect import Transfer
from registry.service.folder import StepFolder
from registry.service.request import parse_request
from registry.service.secrets import Secrets

PATHS = ["a", "b", "d", "d/a", "d/e", "d/e/f", "é x", "d/new\nline"]
ACTIONS = {
    "write": "echo {n} > '{path}'",
    "empty": ": > '{path}'",
    "append": "printf '\\377{n}' >> '{path}'",
    "delete": "rm -r '{path}'",
    "rename": "mv '{path}' '{other}'",
    "mkdir": "mkdir -p '{path}'",
    "chmod": "chmod {mode} '{path}'",
    "nothing": ":",
    "fail": "exit 1",
}


def script_of(chance, count, kinds=tuple(ACTIONS)):
    return "\n".join(
        ACTIONS[chance.choice(kinds)].format(
            path=chance.choice(PATHS),
            other=chance.choice(PATHS),
            n=chance.random(),
            mode=chance.choice(["+x", "go-rwx", "g+w", "750"]),
        )
        for _ in range(count)
    )


def shell(script, folder):
    subprocess.run(["sh", "-c", script], cwd=folder, umask=0o022, capture_output=True, check=False)


def state_of(folder):
    return {
        path.relative_to(folder).as_posix(): (
            path.stat().st_mode,
            path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
    }


def answer_to(transfer, script, folder):
    folder.mkdir()
    request = {"ref": "step", "encoding": "base64"} | transfer.request_fields()
    step = StepFolder(folder, parse_request(json.dumps(request).encode()))
    step.fill([], has_secrets=False)
    shell(script, folder)
    ending = {"limit": None, "timed_out": False, "replayed": False}
    return json.loads(json.dumps(step.collect(Secrets()))) | ending


@pytest.fixture(autouse=True)
def _usual_umask_and_own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def try_seed(seed, root):
    """Return whether the run was refused."""
    chance, mine, direct = random.Random(seed), root / "mine", root / "direct"
    mine.mkdir(parents=True)
    shell(script_of(chance, 12, ["write", "write", "mkdir", "chmod"]), mine)
    shutil.copytree(mine, direct)
    start, script = state_of(mine), script_of(chance, chance.randint(1, 8))
    shell(script, direct)
    transfer = Transfer(mine, ["."], ["."])
    answer = answer_to(transfer, script, root / "service")

    for path in chance.sample(PATHS, chance.choice([0, 0, 1, 2])):
        with suppress(OSError):
            (mine / path).write_text("saved meanwhile")
    before, ended = state_of(mine), state_of(direct)
    saved = {path: item for path, item in before.items() if item != start.get(path)}
    touched = {path for path in {*start, *ended} if start.get(path) != ended.get(path)}
    gone = {path for path in touched if ended.get(path, (0, b""))[1] is not False}
    clashes = any(path in touched or path.rpartition("/")[0] in gone for path in saved)

    for attempt in ("first", "replay"):
        copy = json.loads(json.dumps(answer)) | {"replayed": attempt == "replay"}
        transfer.collect(copy)
        assert bool(copy["uncollected"]) == clashes, (seed, attempt, script, copy["uncollected"])
        assert state_of(mine) == (before if clashes else ended | saved), (seed, attempt, script)
    return clashes


def test_the_folder_ends_as_a_direct_run_leaves_it_or_is_untouched(tmp_path):
    refused = [try_seed(seed, tmp_path / str(seed)) for seed in range(100)]
    assert 0 < sum(refused) < 30


def test_a_save_while_changes_are_applied_takes_them_all_back(tmp_path, monkeypatch):
    mine, put = tmp_path / "mine", collect.put
    mine.mkdir()
    shell("mkdir d; echo old | tee a d/gone > z; chmod 700 d; chmod 600 d/gone", mine)
    transfer, before = Transfer(mine, ["."], ["."]), state_of(mine)
    answer = answer_to(transfer, "rm -r d; mkdir n; echo new | tee a n/a > z", tmp_path / "service")

    def save_first(folder, path, *args, **options):
        if path == "z":
            (mine / "z").write_text("saved")
        put(folder, path, *args, **options)

    monkeypatch.setattr(collect, "put", save_first)
    transfer.collect(answer)
    assert [each["code"] for each in answer["uncollected"]] == ["file_changed"]
    assert state_of(mine) == before | {"z": (before["z"][0], b"saved")}


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("truncate -s 17M big", "too_large"),
        ("seq 1001 | xargs touch", "too_large"),
        ("ln -s elsewhere link", "bad_link"),
        ("mkfifo pipe", "bad_path"),
    ],
)
def test_a_collected_path_that_the_step_could_not_see_whole_is_refused(tmp_path, script, code):
    shell(f"mkdir out; cd out; {script}", tmp_path)
    with pytest.raises(RegistryError) as caught:
        Transfer(tmp_path, [], ["out"])
    assert caught.value.code == code


@pytest.mark.parametrize(("script", "left"), [("echo new > a", []), ("echo new >> a", ["a"])])
def test_output_that_is_already_there_is_no_conflict_unless_it_was_appended(tmp_path, script, left):
    (mine := tmp_path / "mine").mkdir()
    shell("echo old > a", mine)
    transfer = Transfer(mine, [], ["a"])
    answer = answer_to(transfer, script, tmp_path / "service")
    shell(script, mine)
    before = state_of(mine)
    transfer.collect(answer)
    assert ([each["path"] for each in answer["uncollected"]], state_of(mine)) == (left, before)
