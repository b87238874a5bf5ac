"""How a folder on disk differs from a bundle.

Unlike publishing, this leaves nothing out and follows no link: an agent or an interpreter loads
what is there, whatever `.registryignore` says.
"""

import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from registry.client.files import require_encodable
from registry.core.bundle import MAX_FILE_BYTES, Bundle, File, Listed, Listing, digest_of
from registry.errors import InputError
from registry.runner.packages.store import NAME

_FINDER_FILE, _FINDER_START = ".DS_Store", b"\0\0\0\1Bud1"
# Python writes MODULE.TAG.pyc under a numbered name first, which a killed process leaves behind.
_CACHED_BYTECODE = re.compile(r"(.*/)?__pycache__/[^/]+\.[^/]+\.pyc(\.[0-9]+)?")
_LINK_NAMES = (".venv", "node_modules")
_ENVIRONMENT = re.compile(rf"/.*/({NAME})/files(?:/node_modules)?", re.DOTALL)


class Difference(NamedTuple):
    """`kind` is `changed`, `line_ends`, `mode`, `missing` or `extra`."""

    path: str
    kind: str
    detail: str = ""

    def __str__(self) -> str:
        label = "changed" if self.kind == "line_ends" else self.kind
        return f"{label}: {self.path}" + (f" ({self.detail})" if self.detail else "")


class DiskEntry(NamedTuple):
    """A file, link or special file on disk. `path` is relative and in NFC, as in a bundle."""

    path: str
    location: Path
    status: os.stat_result

    @property
    def executable(self) -> bool:
        return bool(self.status.st_mode & stat.S_IXUSR)

    @property
    def special_kind(self) -> str:
        """What it is, if it is not a regular file."""
        mode = self.status.st_mode
        return "" if stat.S_ISREG(mode) else "a link" if stat.S_ISLNK(mode) else "a special file"

    @property
    def environment(self) -> str:
        """The environment that it claims to lead to, if it is a link such as `install` makes."""
        if not stat.S_ISLNK(self.status.st_mode) or self.location.name not in _LINK_NAMES:
            return ""
        found = _ENVIRONMENT.fullmatch(str(self.location.readlink()))
        return found[1] if found else ""

    @property
    def is_bytecode(self) -> bool:
        return self.path.lower().endswith(".pyc")

    @property
    def is_cached_bytecode(self) -> bool:
        """Whether Python wrote it, going by its name, and will write it again if it is deleted."""
        return not self.special_kind and _CACHED_BYTECODE.fullmatch(self.path) is not None


def scan(folder: Path) -> list[DiskEntry]:
    """List all that is in a folder. One that does not exist is empty."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{str(folder)!r} is not a folder.", code="not_a_folder")
    found, pending = [], [folder] if folder.exists() else []
    while pending:
        for location in pending.pop().iterdir():
            try:
                status = location.lstat()
            except FileNotFoundError:
                # Another hook has just cleared the bytecode, or Python has renamed it.
                continue
            if stat.S_ISDIR(status.st_mode):
                pending.append(location)
            else:
                path = require_encodable(str(location.relative_to(folder)))
                found.append(DiskEntry(unicodedata.normalize("NFC", path), location, status))
    return found


def differences(bundle: Bundle, found: list[DiskEntry]) -> list[Difference]:
    """Return every difference but generated files, in order of path."""
    wanted = {file.path: file for file in bundle}
    result: list[Difference] = []
    for each in found:
        # `pop`, so that a second file of this name in another Unicode form counts as extra.
        if file := wanted.pop(each.path, None):
            result += _compare(file, each)
        elif not _is_generated(each):
            detail = each.special_kind or ("Python bytecode" if each.is_bytecode else "")
            result.append(Difference(each.path, "extra", detail))
    return sorted([*result, *(Difference(path, "missing") for path in wanted)])


def without_generated(found: list[DiskEntry]) -> list[DiskEntry]:
    """Drop what Python, Finder and `install` generate, which is safe to delete."""
    return [each for each in found if not _is_generated(each)]


def clear_bytecode(found: list[DiskEntry]) -> list[Difference]:
    """Delete Python's cached bytecode, and return what could not be deleted.

    Python loads it in place of the source, and nothing shows that it was compiled from that source.
    """
    left = []
    for each in found:
        if each.is_cached_bytecode:
            try:
                each.location.unlink(missing_ok=True)
            except OSError as error:
                detail = f"Python bytecode, which cannot be deleted: {error.strerror}"
                left.append(Difference(each.path, "extra", detail))
    return left


def digest_of_entries(found: list[DiskEntry]) -> str | None:
    """Return the digest of exactly these files, or None if they make no bundle."""
    if any(each.special_kind or each.status.st_size > MAX_FILE_BYTES for each in found):
        return None
    try:
        return Listing(map(_listed, found)).digest
    except InputError:
        return None


def _listed(found: DiskEntry) -> Listed:
    data = _read_start(found, MAX_FILE_BYTES)
    return Listed(found.path, len(data), digest_of(data), found.executable)


def _compare(file: File, found: DiskEntry) -> Iterator[Difference]:
    if found.special_kind:
        yield Difference(file.path, "changed", f"it is now {found.special_kind}")
        return
    # Read enough for a copy in which every line end became CRLF.
    data = _read_start(found, 2 * len(file.data) + 1)
    if data != file.data:
        if data.replace(b"\r\n", b"\n") == file.data.replace(b"\r\n", b"\n"):
            yield Difference(file.path, "line_ends", "only its line ends differ")
        else:
            yield Difference(file.path, "changed")
    if found.executable != file.executable:
        yield Difference(
            file.path, "mode", f"should {'' if file.executable else 'not '}be executable"
        )


def _is_generated(found: DiskEntry) -> bool:
    return found.is_cached_bytecode or bool(found.environment) or _is_finder_file(found)


def _is_finder_file(found: DiskEntry) -> bool:
    is_plain = found.location.name == _FINDER_FILE and not (found.special_kind or found.executable)
    return is_plain and _read_start(found, len(_FINDER_START)) == _FINDER_START


def _read_start(found: DiskEntry, size: int) -> bytes:
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
    with os.fdopen(os.open(found.location, flags), "rb") as file:
        return file.read(size) or b""
