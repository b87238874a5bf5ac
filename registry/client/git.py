"""Keeping Git away from the caller's repository, in folders that are not the caller's.

Git tells a hook which repository it serves through variables. A command that inherits them works
on that repository from any folder, so `git add -A` in a scratch folder replaces the user's commit.
"""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

#: What `git rev-parse --local-env-vars` lists, and two more that a server's hooks get.
REPOSITORY_VARIABLES = frozenset(
    {
        *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE"),
        *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_SHALLOW_FILE"),
        *("GIT_CONFIG", "GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT", "GIT_GRAFT_FILE"),
        *("GIT_NO_REPLACE_OBJECTS", "GIT_REPLACE_REF_BASE", "GIT_PREFIX"),
        *("GIT_INTERNAL_SUPER_PREFIX", "GIT_QUARANTINE_PATH", "GIT_NAMESPACE"),
    }
)
_CEILING = "GIT_CEILING_DIRECTORIES"
_QUERY_SECONDS = 30


def without_repository(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables with which Git finds its repository from the current folder."""
    return {name: value for name, value in env.items() if name not in REPOSITORY_VARIABLES}


def scratch_environment(env: Mapping[str, str], parent: str | Path) -> dict[str, str]:
    """Return the variables for commands in scratch folders below `parent`.

    Git's search for a repository stops there, since TMPDIR may lie inside the caller's.
    """
    ceilings = filter(None, [os.path.realpath(parent), env.get(_CEILING)])
    return without_repository(env) | {_CEILING: os.pathsep.join(ceilings)}


def ask_git(folder: Path, *args: str) -> bytes | None:
    """Return the output of a query on the repository that holds a folder, or None if it fails."""
    return _query(folder, args, without_repository(os.environ))


def staged_otherwise(folder: Path) -> list[str]:
    """List a folder's files whose staged change is not what is on disk.

    Unlike the other functions here, it uses the caller's repository, and the index of the commit in
    progress.
    """
    args = ("status", "--porcelain", "-z", "--no-renames", "-uno", "--", os.path.realpath(folder))
    status = _query(Path(), ("--no-optional-locks", *args), os.environ) or b""
    # Each is `XY PATH`, where X says how the index differs from HEAD and Y how the disk does.
    entries = os.fsdecode(status).split("\0")[:-1]
    return [each[3:] for each in entries if " " not in each[:2]]


def _query(folder: Path, args: tuple[str, ...], env: Mapping[str, str]) -> bytes | None:
    # A repository's own settings could name a program as its file monitor.
    command = ["git", "-C", str(folder), "-c", "core.fsmonitor=", "--literal-pathspecs", *args]
    try:
        done = subprocess.run(
            command, env=env, input=b"", capture_output=True, timeout=_QUERY_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout
