"""Changing a file that is the user's. Bytes that we have not seen are never replaced or deleted.

The caller says what it read, and the change is made only if the file still holds just that.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from registry.errors import ConflictError


class FileChangedError(ConflictError):
    """A file no longer holds what was read from it, so it was left as it is."""

    code = "file_changed"


def replace_seen(
    path: Path, data: bytes | None, *, seen: bytes | None, mode: int = 0o666, at: int | None = None
) -> None:
    """Put `data` in place of `seen`, whole or not at all. None stands for no file.

    A replaced file keeps its owner and permissions, and a new one gets `mode`. A link at `path`
    is not followed. With `at`, the path is relative to that open folder.
    """
    if data is None:
        if _require_unchanged(path, seen, at):
            os.unlink(path, dir_fd=at)
        return
    old = _require_unchanged(path, seen, at)
    draft = path.with_name(f".registry-{os.urandom(6).hex()}")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        with os.fdopen(os.open(draft, flags, 0o600 if old else mode, dir_fd=at), "wb") as file:
            file.write(data)
            if old:
                with suppress(PermissionError):  # Only root can give a file away.
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), old.st_mode & 0o777)
        # Writing took time, in which another program may have saved the file.
        _require_unchanged(path, seen, at)
        os.rename(draft, path, src_dir_fd=at, dst_dir_fd=at)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=at)


def _require_unchanged(path: Path, seen: bytes | None, at: int | None) -> os.stat_result | None:
    try:
        found = os.stat(path, dir_fd=at, follow_symlinks=False)
    except FileNotFoundError:
        if seen is None:
            return None
    else:
        if seen is not None and stat.S_ISREG(found.st_mode) and found.st_size == len(seen):
            with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=at), "rb") as file:
                if file.read() == seen:
                    return found
    raise FileChangedError(
        f"{path} has changed since it was read, and was left as it is.", hint="Try again."
    )
