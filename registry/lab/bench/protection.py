"""Keeps an arm from passing a coding task by changing its tests or files outside its scope.

Whatever is in a workspace afterwards is the arm's doing, so no link in it is followed.
"""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from registry.content.bundles.ignore import IgnoreRules
from registry.core.bundle import File
from registry.lab.bench.cases import Rules
from registry.lab.models.agents.edits import edits_between, snapshot_files
from registry.runner.cleanup import remove_folder

#: What is protected, if it exists before the arm starts, unless a task says `protected: []`.
_USUAL_TESTS = (
    *("**/test", "**/tests", "**/__tests__", "**/conftest.py"),
    *("**/test_*.*", "**/*_test.*", "**/*.test.*", "**/*.spec.*"),
)
# Python would load these in place of the test runner. A comparison of files leaves bytecode out.
_SHADOWS = ("**/*.pyc", "unittest.py", "unittest", "pytest.py", "pytest", "_pytest.py", "_pytest")

_Matcher = Callable[[str], bool]


class _SavedFile(NamedTuple):
    """A file's bytes, or where a link leads."""

    mode: int
    data: bytes


class ProtectedFiles:
    """Remembers a workspace before the arm starts, in memory, which the arm cannot change."""

    def __init__(self, workspace: Path, rules: Rules, hidden: Iterable[File]) -> None:
        self._workspace, self._hidden = workspace, tuple(hidden)
        self._is_allowed = _matcher(rules.allowed_edit_paths)
        self._is_listed = _matcher((*_SHADOWS, *(rules.protected or ())))
        self._is_ignored = _git_ignored(workspace)
        is_test = _matcher(() if rules.protected == () else _USUAL_TESTS)
        self._protected = rules.protected or ()
        self._saved = {
            path: _read(workspace / path)
            for path in self._files()
            if self._is_listed(path) or (is_test(path) and not self._is_free(path))
        }
        self._before = snapshot_files(workspace, ()) if rules.allowed_edit_paths else None

    def unmatched(self) -> list[str]:
        """Return the protected paths that name no file of the untouched workspace."""
        return [path for path in self._protected if not any(map(_matcher([path]), self._saved))]

    def forbidden_edits(self) -> list[str]:
        """Return the changed paths outside `allowed_edit_paths`, except what Git ignores."""
        if self._before is None:
            return []
        for _ in self._files():
            pass  # The walk restores access to folders that the arm made unreadable.
        edits = edits_between(
            self._before, snapshot_files(self._workspace, ()), (), self._workspace
        )
        return [edit.path for edit in edits if not self._is_free(edit.path)]

    def restore(self) -> list[str]:
        """Put protected paths back and add the hidden tests. Return the paths that had changed."""
        added = [p for p in self._files() if self._is_listed(p) and p not in self._saved]
        for path in added:
            (self._workspace / path).unlink()
        changed = [path for path, saved in self._saved.items() if self._write(path, saved)]
        for file in self._hidden:
            mode = stat.S_IFREG | (0o755 if file.executable else 0o644)
            self._write(file.path, _SavedFile(mode, file.data))
        return sorted(path for path in (*added, *changed) if not path.endswith(".pyc"))

    def _is_free(self, path: str) -> bool:
        return self._is_allowed(path) or self._is_ignored(path)

    def _files(self) -> Iterator[str]:
        """Yield every path but folders. Enter ignored folders, such as .venv, only if protected."""
        built_in, folders = IgnoreRules(), [""]
        while folders:
            folder = folders.pop()
            _open_folder(self._workspace / folder)
            with os.scandir(self._workspace / folder) as entries:
                for entry in entries:
                    path = folder + entry.name
                    if not entry.is_dir(follow_symlinks=False):
                        yield path
                    elif self._is_listed(f"{path}/") or not built_in.reason(path, is_folder=True):
                        folders.append(f"{path}/")

    def _write(self, path: str, saved: _SavedFile) -> bool:
        """Make a path hold this, whatever stands in the way. Return whether it held other bytes."""
        target = self._workspace
        for name in path.split("/")[:-1]:
            target /= name
            if target.is_symlink() or not target.is_dir():
                _remove(target)
                target.mkdir()
            _open_folder(target)
        # Python would load bytecode from there in place of the file.
        _remove(target / "__pycache__")
        target = self._workspace / path
        with suppress(OSError):
            status = target.lstat()
            alike = (status.st_mode, status.st_size) == (saved.mode, len(saved.data))
            # Through a second hard link, an allowed file could change this one later.
            if alike and status.st_nlink == 1 and _read(target) == saved:
                return False
        _remove(target)
        if stat.S_ISLNK(saved.mode):
            target.symlink_to(os.fsdecode(saved.data))
        else:
            target.write_bytes(saved.data)
            target.chmod(stat.S_IMODE(saved.mode))
        return True


def _matcher(patterns: Sequence[str]) -> _Matcher:
    """Match each path from the workspace's top, with Git's wildcards, and all that is below it."""
    return GitIgnoreSpec.from_lines(f"/{pattern}" for pattern in patterns).match_file


def _git_ignored(workspace: Path) -> _Matcher:
    with suppress(OSError, ValueError):
        lines = (workspace / ".gitignore").read_text("utf-8-sig", "replace").splitlines()
        return GitIgnoreSpec.from_lines(lines).match_file
    return _matcher(())


def _read(path: Path) -> _SavedFile:
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return _SavedFile(mode, os.fsencode(os.readlink(path)))  # noqa: PTH115 (it keeps the text whole)
    return _SavedFile(mode, path.read_bytes() if stat.S_ISREG(mode) else b"")


def _open_folder(folder: Path) -> None:
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        folder.chmod(0o700)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_folder(path)
    else:
        path.unlink(missing_ok=True)
