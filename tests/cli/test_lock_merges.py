"""`lock` mends a merge conflict in its file, and loses nothing that a user wrote there."""

import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.commands import run_command
from tests.support.projects import CHECK
from tests.support.repositories import git, new_repository

LOCK = Path("registry.lock")


def locked():
    return [f"{name}@{digest}" for name, digest in tomllib.loads(LOCK.read_text())["names"].items()]


def merge(ours, theirs, style="merge"):
    """Commit the lock, make one change on each of two branches, and merge them."""
    git(new_repository(Path.cwd()), "add", LOCK)
    git(".", "commit", "-qm", "Lock")
    for start, change in ((["-b", "theirs"], theirs), (["main"], ours)):
        git(".", "checkout", "-q", *start)
        change()
        git(".", "commit", "-qam", "Change")
    git(".", "-c", f"merge.conflictStyle={style}", "merge", "theirs", check=False)
    assert "<<<<<<<" in LOCK.read_text()


@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_both_branches_keep_what_they_added_moved_and_dropped(project, style):
    (a, _), (b, old_b), (c, old_c) = project.add("a"), project.add("b"), project.add("c")
    project("lock", a, b, c)
    wanted = {}

    def theirs():
        wanted["a"], wanted["d"] = project.add("a", files={"n.md": ""})[1], project.add("d")[1]
        project("lock", *wanted.values())

    def ours():
        wanted["e"] = project.add("e")[1]
        project("lock", wanted["e"])
        LOCK.write_text(LOCK.read_text().replace('"{}" = "{}"\n'.format(*old_b.split("@")), ""))

    merge(ours, theirs, style)
    project.add("c", CHECK)
    for command in (["check", "--locked"], ["run", "--locked", a], ["fetch"]):
        done = project(*command)
        assert (done.code, "merge conflict at line 4" in done.err, project.ran) == (64, True, [])
    if style == "diff3":
        git(".", "add", LOCK)  # The ancestor is now only between the markers.
    assert project("lock").code == 0
    assert locked() == [wanted["a"], old_c, wanted["d"], wanted["e"]]
    assert project("check", "--locked").code == 0


def test_without_an_ancestor_a_name_that_one_side_lacks_is_not_guessed_at(project):
    (a, kept), (b, dropped) = project.add("a"), project.add("b")
    project("lock", a)
    ours = LOCK.read_text()
    project("lock", b)
    LOCK.write_text(conflict := f"<<<<<<< HEAD\n{ours}=======\n{LOCK.read_text()}>>>>>>> theirs\n")
    assert (project("lock", "--json").json["code"], LOCK.read_text()) == ("bad_lock", conflict)
    assert (project("lock", b).code, locked()) == (0, [kept, dropped])


def test_a_name_that_both_moved_is_never_settled_in_passing(project):
    name, _ = project.add("a")
    project("lock", name)
    versions = []

    def move():
        versions.append(project.add("a", files={"n.md": str(len(versions))})[1])
        project("lock", name)

    merge(move, move)
    conflict = LOCK.read_text()
    assert name in project("lock", project.add("b")[0], "--json").json["detail"]
    assert LOCK.read_text() == conflict
    assert (project("lock", versions[0]).code, locked()) == (0, versions[:1])
    LOCK.write_text(conflict)
    assert (project("lock").code, locked()) == (0, versions[1:])


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [("seq = ", "seq = 999", "log_rollback"), ("[names]", "=======", "bad_lock")],
)
def test_a_side_that_cannot_be_trusted_leaves_the_file_alone(project, old, new, code):
    project("lock", project.add()[0])
    text = LOCK.read_text()
    conflict = f"<<<<<<< HEAD\n{text}=======\n{text.replace(old, new)}>>>>>>> theirs\n"
    LOCK.write_text(conflict)
    assert (project("lock", "--json").json["code"], LOCK.read_text()) == (code, conflict)


def test_comments_stay_and_the_head_moves_only_with_a_digest(project):
    name, _ = project.add("b")
    project("lock", name)
    text = LOCK.read_text().replace("[names]\n", "[names]\n# Why b\n").rstrip() + " # held\n# End\n"
    LOCK.write_bytes(edited := text.replace("\n", "\r\n").encode())
    other, _ = project.add("a")
    assert (project("lock").code, project("lock", name).code, LOCK.read_bytes()) == (0, 0, edited)
    project("lock", other)
    *_, a, above, b, end, _ = LOCK.read_bytes().decode().split("\r\n")
    assert (other in a, above, b.endswith("# held"), end) == (True, "# Why b", True, "# End")


def test_commands_at_the_same_time_lose_no_name(project):
    references = [project.add(name)[1] for name in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        codes = pool.map(lambda each: run_command("lock", each, env=project.env).code, references)
    assert (list(codes), locked()) == ([0] * 4, references)
