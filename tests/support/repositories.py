"""Real Git repositories, and the variables that Git gives a hook."""

import os
import subprocess

from tests.support.programs import require


def git(folder, *words, env=None, check=True):
    """Run Git as Ada, and return what it prints."""
    who = ["-c", "user.name=Ada", "-c", "user.email=ada@example.org"]
    command = [require("git"), *who, "-C", folder, *words]
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()


def new_repository(folder):
    """Make a repository whose one commit, on `main`, holds `mine.txt`."""
    folder.mkdir(exist_ok=True)
    (folder / "mine.txt").write_text("mine\n")
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "mine.txt")
    git(folder, "commit", "-qm", "First")
    return folder


def hook_variables(repository):
    return {"GIT_DIR": f"{repository}/.git", "GIT_INDEX_FILE": f"{repository}/.git/index"}
