"""Syncing a plain folder reports the names that it once gave, and only those."""

import shutil

import pytest

from tests.support.repositories import git, new_repository
from tests.support.skill_trees import skill_doc, write_files


@pytest.fixture
def registry_command(cli, sqlite_registry):
    return lambda *words: cli(*words, env=sqlite_registry.env)


@pytest.fixture
def sync(registry_command):
    """Sync a folder as `team`, and return the exit code and the live names that are gone."""

    def run(root, *options):
        done = registry_command("sync", root, "--prefix", "team", "--json", *options)
        return done.code, [each["name"] for each in done.json["gone"] if each["live"]]

    return run


def skills(folder, *paths):
    return write_files(folder, {f"{p}/SKILL.md": skill_doc("x") + folder.name for p in paths})


def clone(folder, remote, *paths):
    skills(new_repository(folder), *paths)
    git(folder, "add", "-A")
    git(folder, "remote", "add", "origin", remote)
    return folder


def test_another_clone_finds_what_was_removed(sync, registry_command, sqlite_registry, tmp_path):
    first = clone(tmp_path / "a", "https://ann:sesame@git.example/x.git", "steps/old", "steps/new")
    assert sync(first / "steps") == (0, [])
    sqlite_registry.approve("team/old", "team/new")
    second = shutil.copytree(first, tmp_path / "b")
    git(second, "remote", "set-url", "origin", "git@git.example:x")
    git(second, "rm", "-rf", "steps/old")
    assert sync(second / "steps") == (0, ["team/old"])
    assert sync(second / "steps", "--check") == (1, ["team/old"])
    registry_command("revoke", "team/old", "--reason", "Gone")
    assert sync(second / "steps", "--check") == (0, [])
    stored = registry_command("show", "team/new", "--json").out
    assert not [each for each in ("sesame", "git.example", str(tmp_path)) if each in stored]


def test_a_folder_outside_git_finds_what_was_removed(sync, registry_command, tmp_path):
    mine, other = skills(tmp_path / "mine", "old", "new"), skills(tmp_path / "other", "theirs")
    # What was first published with no source gains one.
    registry_command("publish", mine / "old", "--name", "team/old")
    assert sync(mine) == sync(other) == (0, [])
    shutil.rmtree(mine / "old")
    assert (sync(mine), sync(other)) == ((0, ["team/old"]), (0, []))


def test_no_other_folder_or_repository_is_blamed(sync, tmp_path):
    ours = clone(tmp_path / "a", "git.example:a", "steps/one", "steps/moved", "tools/two")
    theirs = clone(tmp_path / "b", "git.example:b", "steps/three", "steps/moved")
    same = clone(tmp_path / "c", "git.example:a", "steps/one")
    untracked = skills(ours / "mine", "four"), skills(same / "mine", "five")
    for root in (ours / "steps", ours / "tools", theirs / "steps", *untracked):
        assert sync(root) == (0, [])
    shutil.rmtree(ours / "steps/moved")
    assert sync(ours / "steps") == sync(ours, "--dry-run") == (0, [])


def test_a_name_that_moves_to_another_folder_is_followed(sync, tmp_path):
    ours = clone(tmp_path / "a", "git.example:a", "steps/one", "steps/two")
    sync(ours / "steps")
    git(ours, "mv", "steps", "tools")
    assert sync(ours / "tools") == (0, [])
    shutil.rmtree(ours / "tools/two")
    assert sync(ours / "tools") == (0, ["team/two"])


def test_a_folder_leaves_the_commit_of_the_same_content_in_place(sync, registry_command, tmp_path):
    ours = clone(tmp_path / "a", "git.example:a", "one")
    git(ours, "commit", "-qm", "One")
    assert sync(f"{ours}#HEAD") == sync(ours) == (0, [])
    [version] = registry_command("show", "team/one", "--json").json["versions"]
    assert version["source"]["commit"] == git(ours, "rev-parse", "HEAD")
