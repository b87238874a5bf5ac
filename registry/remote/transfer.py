"""Copying files into and out of a folder, for `--send` and `--collect`, on both sides.

Every part of a path is opened relative to the one before it, and none may be a link. So neither
side can be led out of its folder, even by a link that appears while it reads.
"""

import errno
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from registry.errors import InputError, TooLargeError

#: In one direction. Folders count as files.
MAX_FILES = 1000
MAX_FILE_BYTES = 16 * 2**20
_MAX_PARTS = 32
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def inner_path(text: str, folder: Path | None = None) -> str:
    """Return a typed path in its plain form, relative to the folder. The folder itself is `.`."""
    typed = Path(text)
    if folder and typed.is_relative_to(folder):
        typed = typed.relative_to(folder)
    if not text or not text.isprintable() or len(typed.parts) > _MAX_PARTS:
        raise InputError(f"{text[:300]!r} is not a usable path.", code="bad_path")
    if typed.is_absolute() or ".." in typed.parts:
        hint = "The step starts in an empty folder. Give a path inside the current one."
        raise InputError(f"{text[:300]!r} leads out of the folder.", code="bad_path", hint=hint)
    return typed.as_posix()


def is_within(path: str, roots: Iterable[str]) -> bool:
    return any(Path(path).is_relative_to(root) for root in roots)


class FileReader:
    """Reads files and whole folders, within one budget for all of them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files_left, self._bytes_left = MAX_FILES, MAX_FILE_BYTES

    def read(self, path: str) -> dict[str, bytes]:
        """Return the files at or under an inner path. A link or a special file is an error."""
        with _naming(path), _parent_of(self._folder, path, create=False) as parent:
            return dict(self._walk(parent, Path(path).name or ".", path))

    def _walk(self, parent: int, name: str, path: str) -> Iterator[tuple[str, bytes]]:
        self._spend(1, 0)
        with _naming(path), _opened(name, _READ, parent) as descriptor:
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISDIR(mode):
                for child in sorted(os.listdir(descriptor)):  # noqa: PTH208, RUF100
                    yield from self._walk(descriptor, child, inner_path(f"{path}/{child}"))
            elif stat.S_ISREG(mode):
                with os.fdopen(descriptor, "rb", closefd=False) as file:
                    data = file.read(self._bytes_left + 1)
                self._spend(0, len(data))
                yield path, data
            else:
                raise InputError(f"{path!r} is not a file or a folder.", code="bad_path")

    def _spend(self, files: int, size: int) -> None:
        self._files_left -= files
        self._bytes_left -= size
        require_within_limits(MAX_FILES - self._files_left, MAX_FILE_BYTES - self._bytes_left)


def require_within_limits(files: int, size: int) -> None:
    if files > MAX_FILES or size > MAX_FILE_BYTES:
        limit = f"{MAX_FILES:,} files and {MAX_FILE_BYTES >> 20} MiB"
        raise TooLargeError(f"A run copies at most {limit} each way.")


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write each file whole or not at all. One that is replaced keeps its permissions."""
    for path, data in files.items():
        name, draft = Path(inner_path(path)).name, f".registry-{os.urandom(6).hex()}"
        with _naming(path), _parent_of(folder, path, create=True) as parent:
            try:
                with _opened(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, parent) as descriptor:
                    with suppress(FileNotFoundError), _opened(name, _READ, parent) as old:
                        os.fchmod(descriptor, os.fstat(old).st_mode & 0o777)
                    with os.fdopen(descriptor, "wb", closefd=False) as file:
                        file.write(data)
                os.rename(draft, name or ".", src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=parent)


@contextmanager
def _opened(name: str, flags: int, parent: int) -> Iterator[int]:
    descriptor = os.open(name, flags, 0o666, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _parent_of(folder: Path, path: str, *, create: bool) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in Path(path).parts[:-1]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=descriptor)
            outer, descriptor = descriptor, os.open(part, _READ, dir_fd=descriptor)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.ELOOP:
            message = f"{path!r} is a link, or lies behind one, and links are not copied."
            raise InputError(message, code="bad_link") from None
        code = "no_such_path" if error.errno == errno.ENOENT else "bad_path"
        raise InputError(f"Cannot copy {path!r}: {error.strerror}.", code=code) from None
