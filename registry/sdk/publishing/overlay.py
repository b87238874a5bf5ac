"""An overlay: the user's own files, laid over a fetched repository's at the same paths."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from registry.client.files import write_atomically
from registry.client.user_files import replace_seen
from registry.content.bundles.ignore import IGNORE_FILE, kept_by
from registry.content.bundles.tree import MARKERS, LeftOut
from registry.core.bundle import Bundle, File
from registry.core.step import STEP_FILE
from registry.errors import InputError
from registry.sdk.locking.node_lock import LOCK_FILE as NODE_LOCK_FILE
from registry.sdk.publishing.git_ignored import git_ignored, refuse_ignored, unnamed
from registry.sdk.publishing.publish import read_path

#: Each line is `UPSTREAM PATH`, or `UPSTREAM:OURS PATH` for a file that locking wrote.
RECORD_FILE = Path(".registry-overlay")

_NO_FILE = "none"
_RECORD = re.compile(r"^\ufeff?[ \t]*(\w+)(?::(\w+))?[ \t]+(.*\S)[^\S\n]*$\n?", re.MULTILINE)
_LOCK_TABLE = re.compile(
    rb'\s*\[packages\]\s*(?:\w+ = "(?:[^"\n]*/)?(?:requirements\.lock|package-lock\.json)"\s*)+'
)


class _OverlayHashes(NamedTuple):
    """The hash of upstream's file that ours stands in for, and that of ours if locking wrote it."""

    upstream: str
    generated: str


class Overlay:
    """Lays `folder` over `root`, a temporary copy. Paths are relative to both.

    A file replaces upstream's only at the version that the record names, so it never hides a
    change. With `is_locking`, a file that locking wrote is left off when it must be made again.

    A file is `skipped` if upstream lacks the folder that the overlay would make a bundle of.
    Otherwise the overlay's `step.toml` would keep alive a bundle that upstream has deleted.
    """

    def __init__(self, folder: Path, root: Path, *, is_locking: bool = False) -> None:
        self.folder, self._root = folder, root
        self.skipped: list[LeftOut] = []
        #: Upstream's own file at each path that the overlay has, if there was one.
        self.covered: dict[Path, File | None] = {}
        #: Why a bundle that holds a path must not be published.
        self.refusals: dict[Path, InputError] = {}
        self._is_locking = is_locking
        self._private: set[Path] = set()
        self._generated: set[Path] = set()
        self._outdated: set[Path] = set()
        files = self._read()
        self._seen = {path: file.data for path, file in files.items()}
        files.pop(RECORD_FILE, None)
        records = {
            Path(m[3]): _OverlayHashes(m[1], m[2] or "") for m in _RECORD.finditer(self._record())
        }
        bundles = {path.parent for path in files if path.name.lower() in MARKERS}
        deleted = {each for each in bundles if not (root / each).is_dir()}
        for path, file in files.items():
            if missing := next((each for each in path.parents if each in deleted), None):
                self.skip(path, f"upstream has no folder {missing}")
            elif obstacle := self._obstacle(path):
                self.skip(path, obstacle)
                self.refusals[path] = _cannot_hold(path, obstacle)
            else:
                self._offer(path, file, records.get(path))

    def skip(self, path: Path, why: str) -> None:
        self.skipped.append(LeftOut(str(path), f"in the overlay, but {why}"))

    def add_locks(self, folder: Path, files: dict[str, bytes], *, keep: bool) -> None:
        """Add the files that locking made to a bundle.

        With `keep`, also save them in the overlay.
        """
        made = {folder / path: data for path, data in files.items()}
        for path, data in made.items():
            if obstacle := self._obstacle(path):
                raise _cannot_hold(path, obstacle)
            if path not in self._seen:
                self._generated.add(path)
            self._lay(path, File(path.name, data))
        outdated = {path for path in self._outdated if path.is_relative_to(folder)}
        self._outdated -= outdated
        for path in sorted({*made, *outdated}) if keep else ():
            self._save(path, made.get(path))
            self._save(RECORD_FILE, self._record_with(path, made.get(path)))

    def require_carried(self, folder: Path, bundle: Bundle, paths: list[Path]) -> None:
        """Refuse a bundle that drops one of these paths of the overlay, or has a private one.

        The bundle's own paths start at `folder`. Only the user's `.registryignore` has a say.
        """
        rules = self._seen.get(folder / IGNORE_FILE)
        names = {path: str(path.relative_to(folder)) for path in paths}
        if rules is None and (lost := [p for p in paths if bundle.get(names[p]) is None]):
            raise _cannot_hold(lost[0], f"upstream's {IGNORE_FILE} leaves it out")
        is_kept = kept_by(rules or b"")
        private = (path for path in paths if path in self._private and bundle.get(names[path]))
        refuse_ignored([names[path] for path in private if not is_kept(names[path])])

    def _read(self) -> dict[Path, File]:
        if not self.folder.exists():
            return {}
        try:
            local = read_path(self.folder, follow_links=True)
        except InputError as error:
            if error.code == "empty_bundle":
                return {}
            error.message = f"In the overlay: {error.message}"
            raise
        for path, why in local.left_out:
            self.skip(Path(path), f"left out: {why}")
        if local.place:
            ignored = git_ignored(local.bundle, local.place)
            self._private.update(map(Path, unnamed(local.bundle, local.place, ignored)))
        return {Path(file.path): file for file in local.bundle}

    def _offer(self, path: Path, file: File, record: _OverlayHashes | None) -> None:
        """Apply an overlay file, skip it to be locked again, or record why it is refused."""
        theirs = self._upstream_file(path)
        known = record or _record_by_content(path, file, theirs)
        is_current = _hash(theirs) in (known.upstream, _hash(file))
        if known.generated == _hash(file):
            self._generated.add(path)
            # A package.json that locking wrote holds the packages of the bundle's others too.
            is_due = path.name == "package.json" or (path.name == STEP_FILE and not record)
            if self._is_locking and (is_due or not is_current):
                self._outdated.add(path)
                return
        if not is_current:
            self.refusals[path] = self._hiding(path, theirs)
        self._lay(path, file)

    def _hiding(self, path: Path, theirs: File | None) -> InputError:
        line = f"{_hash(theirs)} {path}"
        hint = (
            f"Take upstream's changes into yours, and add the line {line!r} to "
            f"{self.folder / RECORD_FILE}. If only --lock-packages wrote yours, delete it instead."
        )
        return InputError(
            f"{self.folder / path} would hide upstream's {'version' if theirs else 'removal'} "
            "of that file, which you have not compared it with.",
            code="overlay_hides",
            hint="Sync with --lock-packages." if path in self._generated else hint,
            line=line,
        )

    def _record(self) -> str:
        return self._seen.get(RECORD_FILE, b"").decode(errors="surrogateescape")

    def _record_with(self, path: Path, data: bytes | None) -> bytes:
        text = _RECORD.sub(lambda line: "" if Path(line[3]) == path else line[0], self._record())
        if data is not None:
            ours = f":{_hash(File(path.name, data))}" if path in self._generated else ""
            text += "\n" * (text[-1:] not in ("", "\n"))
            text += f"{_hash(self.covered[path])}{ours} {path}\n"
        return text.encode(errors="surrogateescape")

    def _save(self, path: Path, data: bytes | None) -> None:
        saved = self.folder / path
        try:
            if data != self._seen.get(path):
                saved.parent.mkdir(parents=True, exist_ok=True)
                replace_seen(saved.resolve(), data, seen=self._seen.get(path))
        except OSError as error:
            message = f"{str(saved)!r} cannot be written: {error.strerror}."
            raise InputError(message, code="unwritable") from None
        if data is None:
            del self._seen[path]
        else:
            self._seen[path] = data

    def _obstacle(self, path: Path) -> str | None:
        for parent in (each for each in path.parents if each.parts):
            if (self._root / parent).is_symlink() or (self._root / parent).is_file():
                return f"upstream's {parent} is a link or a file"
        return "upstream has a folder there" if (self._root / path).is_dir() else None

    def _upstream_file(self, path: Path) -> File | None:
        if path in self.covered:
            return self.covered[path]
        target = self._root / path
        return File(path.name, target.read_bytes()) if target.is_file() else None

    def _lay(self, path: Path, file: File) -> None:
        self.covered[path] = self._upstream_file(path)
        write_atomically(self._root / path, file.data)
        (self._root / path).chmod(0o755 if file.executable else 0o644)


def overlay_base(folder: Path, subfolder: Path, root: Path) -> Path:
    """Return where an overlay's paths start: it may repeat `--path`, as the repository does."""
    repeats = (folder / subfolder).is_dir() and not (root / subfolder).exists()
    return folder / subfolder if repeats else folder


def _record_by_content(path: Path, ours: File, theirs: File | None) -> _OverlayHashes:
    """Recognise what locking wrote where there is no record, as in an overlay from 0.2."""
    if path.name == STEP_FILE:
        for base in (theirs, None):
            start = base.data.rstrip() if base else b""
            if ours.data.startswith(start) and _LOCK_TABLE.fullmatch(ours.data, len(start)):
                return _OverlayHashes(_hash(base), _hash(ours))
    return _OverlayHashes(_NO_FILE, _hash(ours) if path.name == NODE_LOCK_FILE else "")


def _hash(file: File | None) -> str:
    return hashlib.sha256(file.data).hexdigest()[:32] if file else _NO_FILE


def _cannot_hold(path: Path, why: str) -> InputError:
    return InputError(
        f"The overlay's {str(path)!r} cannot join its bundle: {why}.",
        code="bad_path",
        hint="Move it, or delete it from the overlay.",
    )
