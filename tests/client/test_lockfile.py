"""A lock file in a folder above counts only inside a Git work tree."""

import subprocess

import pytest

from registry.client.lockfile import LOCK_NAME, find_lock
from tests.support.programs import require


@pytest.fixture
def below(tmp_path):
    (tmp_path / "project/below").mkdir(parents=True)
    (tmp_path / "project" / LOCK_NAME).touch()
    return tmp_path / "project/below"


@pytest.mark.parametrize("options", [[], ["--separate-git-dir=../elsewhere"]])
def test_it_is_found_at_the_top_of_a_work_tree(below, options):
    subprocess.run([require("git"), "-C", below.parent, "init", "-q", *options], check=True)
    assert find_lock(below) == below.parent / LOCK_NAME


@pytest.mark.parametrize("make", ["mkdir", "touch"])
def test_an_empty_dot_git_is_not_a_repository(below, make):
    getattr(below.parent / ".git", make)()
    assert find_lock(below) == below / LOCK_NAME
