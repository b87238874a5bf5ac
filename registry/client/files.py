"""Writing to disk: one file atomically, or the files of a bundle. Also file locks."""

import fcntl
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from registry.core.bundle import File
from registry.errors import InputError


def write_atomically(path: Path, data: bytes, *, mode: int = 0o600, durable: bool = False) -> None:
    """Replace `path`, making its folders if need be. `durable` also survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = temporary_beside(path)
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_bundle(folder: Path, files: Iterable[File], *, durable: bool = False) -> None:
    """Write a bundle, or some of its files, with their modes. No existing file is overwritten.

    The folder is made if need be. `durable` flushes each file to the disk.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        path = folder / require_encodable(file.path)
        if "/" in file.path:
            path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as stream:
            stream.write(file.data)
            os.fchmod(stream.fileno(), 0o755 if file.executable else 0o644)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())


@contextmanager
def locked(
    path: Path, *, shared: bool = False, wait: bool = True, create: bool = False
) -> Iterator[bool]:
    """Yield whether a file or folder is now locked. The lock ends if this process dies.

    `create` makes a missing file, and its folder. Without `wait`, another holder gives False.
    """
    if create:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o600)
    try:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
            is_held = True
        except BlockingIOError:
            is_held = False
        yield is_held
    finally:
        # A child that another thread is just starting may share the descriptor.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def temporary_beside(path: Path) -> Path:
    """Return an unused, hidden name in the same folder, from which a rename is atomic."""
    return path.with_name(f".{path.name}.{os.urandom(6).hex()}")


def require_encodable(path: str) -> str:
    """Refuse a path that this locale would turn into other bytes, and so into another digest.

    A bundle's paths are UTF-8, and Python encodes file names in the locale's encoding.
    """
    encoding = sys.getfilesystemencoding()
    if encoding != "utf-8" and not path.isascii():
        raise InputError(
            f"The name {path!a} needs UTF-8, and this locale's encoding is {encoding}.",
            code="bad_locale",
            hint="Set PYTHONUTF8=1, or use a UTF-8 locale.",
        )
    return path
