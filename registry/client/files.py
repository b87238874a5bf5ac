"""Writing a file so that readers see all of it or none of it."""

import os
import sys
from pathlib import Path

from registry.errors import InputError


def temporary_beside(path: Path) -> Path:
    """Return an unused, hidden name in the same folder, from which a rename is atomic."""
    return path.with_name(f".{path.name}.{os.urandom(6).hex()}")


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


# MERGED A bundle's paths are UTF-8, and Python spells the names of files in the locale's encoding.


def require_encodable(path: str) -> str:
    """Refuse a path that this locale would turn into other bytes, and so into another digest."""
    encoding = sys.getfilesystemencoding()
    if encoding != "utf-8" and not path.isascii():
        raise InputError(
            f"The name {path!a} needs UTF-8, and this locale's encoding is {encoding}.",
            code="bad_locale",
            hint="Set PYTHONUTF8=1, or use a UTF-8 locale.",
        )
    return path
