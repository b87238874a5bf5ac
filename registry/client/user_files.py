"""Changing a file that is the user's. Bytes that we have not seen are never replaced or deleted.

The caller says what it read, and the change is made only if the file still holds just that.
"""

import errno
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from registry.errors import ConflictError

_AT_FDCWD = -2 if sys.platform == "darwin" else -100
_RENAME_EXCHANGE = 2


class FileChangedError(ConflictError):
    """A file no longer holds what was read from it, so it was left as it is."""

    code = "file_changed"


def replace_seen(
    path: Path, data: bytes | None, *, seen: bytes | None, mode: int = 0o666, at: int | None = None
) -> None:
    """Put `data` in place of `seen`, whole or not at all. None stands for no file.

    A replaced file keeps its owner, permissions and hard links. A new one gets `mode`, and if root
    makes it, its folder's owner. A link at `path` is not followed. With `at`, the path is relative
    to that open folder.
    """
    if not _holds(path, seen, at):
        raise _changed(path)
    if data is None:
        if seen is not None:
            _delete(path, seen, at)
        return
    draft = _name_beside(path)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        descriptor = os.open(draft, flags, mode if seen is None else 0o600, dir_fd=at)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
            if seen is None:
                _give_to_folder_owner(draft, at)
                publish_new(draft, path, at)
            elif not (_make_like(descriptor, path, at) and _swap_in(draft, path, data, seen, at)):
                _overwrite(path, data, seen, at)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=at)


def publish_new(draft: Path, path: Path, at: int | None = None) -> None:
    """Give a finished file its final name, unless another file has taken that name meanwhile."""
    try:
        # Unlike a rename, a link replaces nothing.
        os.link(draft, path, src_dir_fd=at, dst_dir_fd=at, follow_symlinks=False)
    except OSError:
        if not _holds(path, None, at):
            raise _changed(path) from None
        # FAT and some shared folders have no hard links.
        os.rename(draft, path, src_dir_fd=at, dst_dir_fd=at)
    else:
        os.unlink(draft, dir_fd=at)


def make_folders(folder: Path) -> None:
    """Make a folder and those above it. Those that root makes in a user's folder are the user's."""
    if not folder.is_dir():
        make_folders(folder.parent)
        folder.mkdir(exist_ok=True)
        _give_to_folder_owner(folder, None)


def exchange(one: Path, other: Path, at: int | None = None) -> bool:
    """Swap two names at once, and say whether the system could. Python has no call for it."""
    import ctypes

    library, folder = ctypes.CDLL(None), _AT_FDCWD if at is None else at
    swap = getattr(library, "renameatx_np" if sys.platform == "darwin" else "renameat2", None)
    names = (folder, os.fsencode(one), folder, os.fsencode(other))
    return swap is not None and not swap(*names, _RENAME_EXCHANGE)


def _swap_in(draft: Path, path: Path, data: bytes, seen: bytes, at: int | None) -> bool:
    """Swap the draft in, and swap it back if the user saved the file after the last comparison.

    Return False if the file is a mount point, as in a container, which a rename cannot replace.
    """
    if not _holds(path, seen, at):
        raise _changed(path)
    if not exchange(draft, path, at):
        try:
            os.rename(draft, path, src_dir_fd=at, dst_dir_fd=at)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
    elif not _holds(draft, seen, at):
        exchange(draft, path, at)
        if _holds(draft, data, at):
            raise _changed(path)
        # The user saved again between the two swaps. Put that latest save back in place.
        exchange(draft, path, at)
        kept = _name_beside(path)
        os.rename(draft, kept, src_dir_fd=at, dst_dir_fd=at)
        raise _saved_twice(path, kept)
    return True


def _delete(path: Path, seen: bytes, at: int | None) -> None:
    """Rename the file before the last comparison, so that a later save is never deleted."""
    aside = _name_beside(path)
    os.rename(path, aside, src_dir_fd=at, dst_dir_fd=at)
    if _holds(aside, seen, at):
        os.unlink(aside, dir_fd=at)
        return
    try:
        publish_new(aside, path, at)
    except FileChangedError:
        raise _saved_twice(path, aside) from None
    raise _changed(path)


def _overwrite(path: Path, data: bytes, seen: bytes, at: int | None) -> None:
    """Write into the file itself, where a new file cannot take its place."""
    with os.fdopen(os.open(path, os.O_RDWR | os.O_NOFOLLOW, dir_fd=at), "r+b") as file:
        if file.read() != seen:
            raise _changed(path)
        # The file grows first, so that a full disk stops this before an old byte is touched.
        try:
            if os.pwrite(file.fileno(), data[len(seen) :], len(seen)) < len(data) - len(seen):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        except OSError:
            file.truncate(len(seen))
            raise
        file.seek(0)
        file.write(data)
        file.truncate()


def _make_like(draft: int, path: Path, at: int | None) -> bool:
    """Give the draft the file's owner and permissions, and say whether it can replace the file."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=at)
    except FileNotFoundError:
        raise _changed(path) from None
    try:
        old = os.fstat(descriptor)
        os.fchown(draft, old.st_uid, old.st_gid)
        os.fchmod(draft, old.st_mode & 0o777)
        if sys.platform == "linux":
            # Without its ACL, the same mode bits could give the file's whole group access.
            with suppress(OSError):
                name = "system.posix_acl_access"
                os.setxattr(draft, name, os.getxattr(descriptor, name))
    except PermissionError:
        # Only root can change a file's owner.
        return False
    finally:
        os.close(descriptor)
    return old.st_nlink <= 1


def _give_to_folder_owner(path: Path, at: int | None) -> None:
    if os.geteuid() == 0 and (folder := os.stat(path.parent, dir_fd=at)).st_uid:
        # Over NFS, or in a user namespace, even root may be refused.
        with suppress(OSError):
            os.chown(path, folder.st_uid, folder.st_gid, dir_fd=at, follow_symlinks=False)


def _holds(path: Path, data: bytes | None, at: int | None) -> bool:
    try:
        found = os.stat(path, dir_fd=at, follow_symlinks=False)
        if data is None or not stat.S_ISREG(found.st_mode) or found.st_size != len(data):
            return False
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=at), "rb") as file:
            return file.read() == data
    except FileNotFoundError:
        return data is None


def _name_beside(path: Path) -> Path:
    return path.with_name(f".registry-{os.urandom(6).hex()}")


def _changed(path: Path) -> FileChangedError:
    message = f"{path} has changed since it was read, and was left as it is."
    return FileChangedError(message, hint="Try again.")


def _saved_twice(path: Path, kept: Path) -> ConflictError:
    message = f"{path} was saved twice while it was being changed. The earlier save is in {kept}."
    return ConflictError(message, code=FileChangedError.code, hint="Compare them, and keep one.")
