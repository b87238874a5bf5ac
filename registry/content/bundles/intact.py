"""Refusing to publish files that would not arrive as their author has them."""

import json
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from registry.content.bundles.ignore import IGNORE_FILE, IgnoreRules, kept_by
from registry.core.bundle import Bundle
from registry.errors import InputError

_LFS_POINTER = b"version https://git-lfs."
_MAX_POINTER_BYTES = 1024
_MAX_SEARCHED_BYTES = 2**31


def refuse_lfs_pointers(bundle: Bundle) -> None:
    """Refuse Git LFS's stand-in for a file, unless a `!` line asks for it."""
    rules = bundle.get(IGNORE_FILE)
    for file in bundle:
        is_pointer = file.data.startswith(_LFS_POINTER) and len(file.data) < _MAX_POINTER_BYTES
        if is_pointer and not kept_by(rules.data if rules else b"")(file.path):
            raise InputError(
                f"{file.path!r} is only a pointer to Git LFS, and not the file.",
                code="content_missing",
                hint=f"Run `git lfs pull` in a clone and publish from there, or name it in "
                f"{IGNORE_FILE}: {file.path!r} leaves it out, and {'!' + file.path!r} keeps it.",
                path=file.path,
            )


def refuse_absent_submodules(bundle: Bundle, submodules: Iterable[str]) -> None:
    """Refuse a bundle that has no file of one of its Git submodules, and does not leave it out."""
    ignore_file = bundle.get(IGNORE_FILE)
    for path in (PurePosixPath(unicodedata.normalize("NFC", each)) for each in submodules):
        rules = IgnoreRules(ignore_file.data if ignore_file else b"")
        if any(rules.reason(str(each), is_folder=True) for each in (path, *path.parents[:-1])):
            continue
        if not any(PurePosixPath(file.path).is_relative_to(path) for file in bundle):
            raise InputError(
                f"{str(path)!r} is a Git submodule, whose files are not here.",
                code="content_missing",
                hint="Run `git submodule update --init` in a clone and publish from there, or "
                f"leave it out in {IGNORE_FILE}.",
                path=str(path),
            )


def refuse_broken_names(bundle: Bundle) -> None:
    """Refuse a path that becomes NFC while a file spells it otherwise, and so would not find it.

    Other paths pass: macOS lists a name in NFD that its author, and their scripts, write in NFC.
    """
    spellings = {each: path for path in bundle.respelled for each in _spellings(bundle, path)}
    size = sum(len(file.data) for file in bundle) if spellings else 0
    for count, (spelling, path) in enumerate(spellings.items()):
        # Past the limit nothing is searched, so the path is refused unless it is renamed.
        is_costly = count * size > _MAX_SEARCHED_BYTES
        user = next((file.path for file in bundle if is_costly or spelling in file.data), None)
        if user is not None:
            raise InputError(
                f"{bundle.spelling(path)!a} would be stored as {path!a}, in Unicode's form NFC, "
                f"but {user!r} {'may name' if is_costly else 'names'} it in the old form.",
                code="bad_path",
                hint="Write the name in NFC wherever it is used, and rename the file likewise.",
                path=ascii(bundle.spelling(path))[1:-1],
            )


def respelling_warnings(bundle: Bundle) -> list[str]:
    """Name the paths that were given in another form than NFC, which is how they are stored."""
    paths = ", ".join(map(repr, sorted(bundle.respelled)))
    return [f"Stored in Unicode's form NFC, as scripts must name it: {paths:.500}"] if paths else []


def _spellings(bundle: Bundle, path: str) -> Iterator[bytes]:
    """Yield each piece of a path that NFC changes, as plain text and with `\\u` escapes."""
    for piece in bundle.spelling(path).replace(".", "/").split("/"):
        if not unicodedata.is_normalized("NFC", piece):
            yield from (piece.encode(), json.dumps(piece)[1:-1].encode())
