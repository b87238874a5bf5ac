"""A lock file narrows what runs to its digests, its registry and a log no older than its own."""

import re
import tomllib
from pathlib import Path

import pytest

from registry.sdk import lockfile_updates as lock
from tests.support.projects import CHECK, SCRIPTS

LOCK = Path("registry.lock")
OTHER = "sha256:" + "0" * 64


def locked():
    return [f"{name}@{digest}" for name, digest in tomllib.loads(LOCK.read_text())["names"].items()]


def edit(pattern, replacement):
    LOCK.write_text(re.sub(pattern, replacement, LOCK.read_text(), count=1))


def test_adding_keeps_the_rest_and_refreshing_moves_all(project):
    (a, old_a), (b, old_b) = project.add("a.v1"), project.add("b", CHECK)
    assert project("lock", b).code == 0
    _, new_b = project.add("b")
    assert (project("lock", a).code, locked()) == (0, [old_a, old_b])
    project.add("a.v1", files={"NOTES.md": "waits"}, approve=False)
    assert ("moved" in project("lock").out, locked()) == (True, [old_a, new_b])
    first = LOCK.read_bytes()
    LOCK.unlink()
    project("lock", b, f"{a}@approved")
    assert LOCK.read_bytes() == first


def test_one_refusal_leaves_the_file_as_it_was(project):
    (a, old), (b, _), (c, _) = project.add("a"), project.add("b"), project.add("c", approve=False)
    project("lock", a)
    before = LOCK.read_bytes()
    assert project("lock", b, c, "--json").json["reason"] == "not_approved"
    _, new = project.add("a", CHECK)
    assert project("lock", old, new).code == 64
    assert LOCK.read_bytes() == before


@pytest.mark.parametrize("language", SCRIPTS)
def test_the_locked_digest_runs_until_it_is_revoked(project, language):
    name, old = project.add(language=language)
    project("lock", name)
    _, new = project.add(files={"s.sh": "echo new >> ran.txt"})
    assert (project("run", "--locked", name).code, project.ran) == (0, [language])
    assert project.refusal("--locked", new)["reason"] == "not_locked"
    assert project.refusal("--locked", project.add("other")[0])["reason"] == "not_locked"
    project.registry.revoke(old)
    assert project.refusal("--locked", name)["reason"] == "revoked"


def test_all_of_the_file_is_checked_and_fetched_with_its_pin_alone(project):
    (a, _), (b, _) = project.add("a"), project.add("b")
    project("lock", a, b)
    project.env |= {"REGISTRY_PIN": "", "REGISTRY_HOME": project.folder / "fresh"}
    assert project.refusal(a)["reason"] == "no_pin"
    assert project("fetch", "--locked").code == 0
    assert (project("run", "--locked", "--offline", b).code, project.ran) == (0, ["shell"])
    project.registry.revoke(a)
    done = project("check", "--locked", "--json")
    assert (done.code, [v["reason"] for v in done.json["verdicts"]]) == (77, ["revoked", "ok"])
    done = project("fetch", "--json")
    assert (done.code, [item["fetched"] for item in done.json["items"]]) == (77, [False, True])


def test_a_hand_edit_approves_nothing(project):
    name, old = project.add()
    project("lock", name)
    _, new = project.add(toml=CHECK, approve=False)
    edit(old[-64:], new[-64:])
    assert project.refusal("--locked", name)["reason"] == "not_approved"


@pytest.mark.parametrize(
    ("pattern", "replacement", "reason"),
    [
        (r'pin = "\S+"', f'pin = "{OTHER}"', "wrong_registry"),
        (r"seq = \d+", "seq = 99999", "log_rollback"),
        (r'hash = "\S+"', f'hash = "{OTHER}"', "log_rollback"),
    ],
)
def test_another_registry_or_an_older_log_is_refused(project, pattern, replacement, reason):
    name, _ = project.add()
    project("lock", name)
    edit(pattern, replacement)
    before = LOCK.read_bytes()
    assert project.refusal("--locked", name)["reason"] == reason
    assert project.refusal("--locked", "--offline", name)["reason"] == reason
    assert (project("lock", "--json").json["code"], LOCK.read_bytes()) == (reason, before)


def test_it_is_found_from_below_only_within_a_work_tree(project, monkeypatch):
    name, _ = project.add()
    project("lock", name)
    (project.folder / "below").mkdir()
    monkeypatch.chdir("below")
    assert project("check", "--locked", "--json").json["code"] == "no_lock"
    (project.folder / ".git").mkdir()
    (project.folder / ".git/HEAD").touch()
    assert project("check", "--locked").code == 0


@pytest.mark.parametrize(
    ("pattern", "replacement", "named"),
    [
        ("format = 1", "format = 2", "format"),
        ("format = 1", "<<<<<<< HEAD", "merge conflict"),
        ("format = 1", "format", "TOML"),
        (r"\[names\]", "[steps]", "steps"),
        (r'"p\d+/step" = .*', "", "no names"),
        (r'"p\d+/step"', '"a b"', "not a name"),
        (r'step" = "sha256:.', 'step" = "sha256:', "not a digest"),
        (r"\[names\]", f'[names]\na = "{OTHER}"\nA = "{OTHER}"', "twice"),
    ],
)
def test_a_mistake_in_it_is_named(project, pattern, replacement, named):
    project("lock", project.add()[0])
    edit(pattern, replacement)
    done = project("check", "--locked", "--json")
    assert (done.code, done.json["code"], named in done.json["detail"]) == (64, "bad_lock", True)


def test_a_lock_file_that_is_saved_meanwhile_is_kept(project, monkeypatch):
    def verify(*args):
        LOCK.write_text("what a checkout wrote")
        return real_verify(*args)

    (a, _), (b, _), real_verify = project.add("a"), project.add("b"), lock.verify
    project("lock", a)
    monkeypatch.setattr(lock, "verify", verify)
    assert project("lock", b, "--json").json.get("code") == "file_changed"
    assert LOCK.read_text() == "what a checkout wrote"
