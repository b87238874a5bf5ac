"""Commands meant for a scratch folder never reach the repository of whoever called."""

import shlex

import pytest

from registry.client.git import REPOSITORY_VARIABLES
from registry.lab.graphs.graph import build_graph
from registry.lab.graphs.shakeout import shake_out
from registry.runner.checks import run_checks
from tests.support.commands import COMMAND
from tests.support.graphs import GRAPH
from tests.support.repositories import git, hook_variables, new_repository
from tests.support.steps import program_of, step_env

STAGES = "touch theirs.txt; git init -q; git add -A"
CHECK = '[[check]]\nname = "stages"\nargs = ["check"]\n'


@pytest.fixture
def repository(tmp_path_factory):
    return new_repository(tmp_path_factory.mktemp("repository"))


def test_every_variable_that_git_calls_local_is_known(tmp_path):
    assert set(git(tmp_path, "rev-parse", "--local-env-vars").split()) <= REPOSITORY_VARIABLES


def test_a_check_under_a_hook_leaves_the_commit_alone(project, repository, tmp_path):
    script = f'if [ "$1" = check ]; then {STAGES}; else echo "$GIT_INDEX_FILE" > ran.txt; fi\n'
    name, _ = project.add(toml=CHECK, files={"s.sh": script})
    hook, linked = repository / ".git/hooks/pre-commit", tmp_path / "linked"
    hook.write_text(f"#!/bin/sh\nexec {shlex.join([*COMMAND, 'run', name])}\n")
    hook.chmod(0o755)
    git(repository, "worktree", "add", "-q", linked)
    (linked / "new.txt").touch()
    git(linked, "add", "new.txt")
    git(linked, "commit", "-qm", "Second", env=project.env)
    assert git(linked, "ls-tree", "--name-only", "HEAD").split() == ["mine.txt", "new.txt"]
    # The step itself runs in the caller's folder, and needs the index that is being committed.
    assert (linked / "ran.txt").read_text().endswith("/worktrees/linked/index\n")


def test_a_check_finds_no_repository_above_its_folder(repository):
    program = program_of({"s.sh": "touch theirs.txt; ! git add -A\n", "step.toml": CHECK})
    health, _ = run_checks(program, step_env(TMPDIR=str(repository)))
    assert (git(repository, "ls-files"), health) == ("mine.txt", "healthy")


def test_a_neuter_leaves_the_index_alone(repository):
    neuter = '[[neuter]]\ncheck = "stages"\nfile = "s.sh"\nfind = "exit 0"\nreplace = ":"\n'
    program = program_of({"s.sh": f"exit 0\n{STAGES}; exit 3\n", "step.toml": CHECK + neuter})
    health, _ = run_checks(program, step_env(**hook_variables(repository)))
    assert (git(repository, "ls-files"), health) == ("mine.txt", "healthy")


def test_a_shakeout_leaves_the_index_alone(workshop, repository):
    workshop.add_steps(draft=f"{STAGES}; cat")
    env = step_env(**hook_variables(repository))
    found = shake_out(workshop.session, build_graph(GRAPH), env=env)
    assert (git(repository, "ls-files"), found.passed) == ("mine.txt", True)
