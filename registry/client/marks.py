"""Marking a stored file as out of date, when newer data cannot be written in its place.

A full disk still lets a file be removed, and a read-only folder may let it be emptied. On a
read-only disk the mark is an empty file in the temporary folder. A mark can only cause a refusal.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from registry.core.bundle import digest_of
from registry.errors import RegistryError


def read_unmarked(path: Path) -> bytes | None:
    """Return a file's content, or None if it is missing, unreadable or marked."""
    try:
        data = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        if _mark_of(path, data).lstat().st_uid == os.geteuid():
            return None
    return data or None


def mark_outdated(path: Path) -> None:
    """Make sure that `read_unmarked` never returns this content again, or raise."""
    if (data := read_unmarked(path)) is None:
        return
    marks: tuple[Callable[[], None], ...] = (
        path.unlink,
        lambda: os.truncate(path, 0),
        lambda: _mark_of(path, data).touch(0o600, exist_ok=False),
    )
    for mark in marks:
        with suppress(OSError):
            mark()
        if read_unmarked(path) != data:
            return
    raise _unmarkable(path)


def require_markable(path: Path) -> None:
    """Refuse to trust a stored file if nothing is writable, since it could not have been marked."""
    if not any(os.access(each, os.W_OK) for each in (path.parent, path, _temporary_folder())):
        raise _unmarkable(path)


def _mark_of(path: Path, data: bytes) -> Path:
    """Return the marker's path. It hashes the file's content, so a rewrite clears the mark."""
    subject = digest_of(os.fsencode(os.path.realpath(path)) + b"\0" + data)
    return _temporary_folder() / f"registry-outdated-{os.geteuid()}-{subject[-32:]}"


def _temporary_folder() -> Path:
    # `tempfile` picks whichever folder is writable at the moment, and so could miss a mark.
    return Path(os.environ.get("TMPDIR") or "/tmp")


def _unmarkable(path: Path) -> RegistryError:
    return RegistryError(
        f"Neither {path.parent} nor {_temporary_folder()} can be written to, so this client "
        "cannot note when what it holds for offline use is out of date.",
        code="home_unusable",
        hint="Set REGISTRY_HOME or TMPDIR to a folder that you can write to.",
    )
