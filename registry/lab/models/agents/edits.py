"""Finds an agent's edits by comparing its workspace before and after the call."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from registry.client.user_files import replace_seen
from registry.content.bundles.ignore import IgnoreRules
from registry.core.bundle import MAX_FILE_BYTES
from registry.lab.models.reply import Edit
from registry.lab.models.roles import REDACTED


class FileState(NamedTuple):
    """A file at one moment. `content` changes when the file does."""

    mode: int
    content: str
    holds_key: bool = False


def snapshot_files(workspace: Path, keys: Sequence[str]) -> dict[str, FileState]:
    """Snapshot all files but those that bundles ignore, such as .git. Links are not followed."""
    found = {}
    for path in _paths(workspace):
        with suppress(OSError):
            found[path] = _file_state(workspace / path, keys)
    return found


def edits_between(
    before: dict[str, FileState],
    after: dict[str, FileState],
    written: Iterable[str],
    workspace: Path,
) -> tuple[Edit, ...]:
    """Return the files that differ, and those that the tool says it wrote."""
    reported = {_relative(path, workspace) for path in written if path}
    differing = {path for path in before | after if before.get(path) != after.get(path)}
    return tuple(
        Edit(path, _change(before.get(path), after.get(path)), path in reported)
        for path in sorted(differing | reported)
    )


def remove_new_keys(
    before: dict[str, FileState], after: dict[str, FileState], keys: Sequence[str], workspace: Path
) -> list[str]:
    """Redact keys from files that held none before, and return those paths.

    A file that was only moved is still the user's own.
    """
    held = {path for path, state in before.items() if state.holds_key}
    moved = {before[path].content for path in held - after.keys()}
    leaks = sorted(
        path
        for path, state in after.items()
        if state.holds_key and path not in held and state.content not in moved
    )
    for path in leaks:
        file = workspace / path
        data = seen = file.read_bytes()
        for key in keys:
            data = data.replace(os.fsencode(key), REDACTED.encode())
        if file.stat().st_nlink == 1:
            replace_seen(file, data, seen=seen)
        else:
            # Replace the file, since it may be a hard link to the user's own key file.
            replace_seen(file, None, seen=seen)
            replace_seen(file, data, seen=None, mode=stat.S_IMODE(after[path].mode))
    return leaks


def _paths(workspace: Path) -> Iterator[str]:
    ignored, folders = IgnoreRules(), [""]
    while folders:
        folder = folders.pop()
        with suppress(OSError), os.scandir(workspace / folder) as entries:
            for entry in entries:
                path, is_folder = folder + entry.name, entry.is_dir(follow_symlinks=False)
                if ignored.reason(path, is_folder=is_folder):
                    continue
                if is_folder:
                    folders.append(f"{path}/")
                else:
                    yield path


def _file_state(file: Path, keys: Sequence[str]) -> FileState:
    status = file.lstat()
    if stat.S_ISLNK(status.st_mode):
        return FileState(status.st_mode, str(file.readlink()))
    if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES:
        with suppress(PermissionError):
            data = file.read_bytes()
            holds_key = any(os.fsencode(key) in data for key in keys)
            return FileState(status.st_mode, hashlib.sha256(data).hexdigest(), holds_key)
    return FileState(status.st_mode, f"{status.st_size} {status.st_mtime_ns}")


def _relative(path: str, workspace: Path) -> str:
    absolute = Path(os.path.normpath(workspace / path))
    return str(absolute.relative_to(workspace) if absolute.is_relative_to(workspace) else absolute)


def _change(before: FileState | None, after: FileState | None) -> str:
    if before is None:
        return "unseen" if after is None else "added"
    if after is None:
        return "removed"
    return "unchanged" if before == after else "changed"
