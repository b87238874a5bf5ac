"""The source of a plain folder, by which a later sync knows the names that it gave.

Its address is a hash, so it holds no credential and no path of this machine.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from registry.client.git import ask_git
from registry.content.bundles.source import NO_COMMIT, Source, public_address
from registry.errors import InputError


def folder_source(root: Path) -> Source:
    """Identify a tracked folder by its remote, so that every clone agrees, and any other by path.

    An untracked folder, such as an ignored `.claude/skills`, is another one in each clone.
    """
    top, remote = root.resolve(), None
    if _git(root, "ls-files") and (found := _git(root, "rev-parse", "--show-toplevel")):
        top, remote = Path(found), _remote(Path(found))
    address = f"folder:{_hash(remote or _on_this_machine(top))}"
    return Source(address, NO_COMMIT, os.path.relpath(root.resolve(), top))


def clone_address(path: Path) -> str:
    """Identify a repository on this machine, whose commits are synced."""
    return f"clone:{_hash(_on_this_machine(path))}"


def _hash(identity: str) -> str:
    return hashlib.sha256(os.fsencode(identity)).hexdigest()[:32]


def _remote(top: Path) -> str | None:
    """Return a remote's host and path, which are the same over SSH and HTTPS."""
    names = _git(top, "remote").split() or ["origin"]
    url = _git(top, "config", f"remote.{'origin' if 'origin' in names else names[0]}.url")
    if url.startswith("file://") or ":" not in url.partition("/")[0]:
        return _on_this_machine((top / url.removeprefix("file://")).resolve())
    with suppress(InputError):
        address = re.sub(r"^[\w+.-]+://([^/]*?)(?::\d*)?/", r"\1:", public_address(url))
        return address.replace(":/", ":").removesuffix(".git").lower()
    return None


def _on_this_machine(path: Path) -> str:
    return f"{os.uname().nodename}\0{path}".removesuffix("/.git")


def _git(folder: Path, *args: str) -> str:
    return os.fsdecode(ask_git(folder, *args) or b"").removesuffix("\n")
