"""An overlay: the user's own files, laid over a fetched repository's at the same paths."""

from collections.abc import Iterator
from pathlib import Path

from registry.bundles.tree import LeftOut
from registry.client.files import write_atomically
from registry.errors import InputError
from registry.operations.bundle_tree import MARKERS
from registry.operations.publish import read_path
from registry.trust.bundle import Bundle, File


class Overlay:
    """Lays `folder` over `root`, a temporary copy. Paths are relative to both.

    A file is `skipped` if upstream lacks the folder that the overlay would make a bundle of.
    Otherwise the overlay's `step.toml` would keep alive a bundle that upstream has deleted.
    """

    def __init__(self, folder: Path, root: Path) -> None:
        self.folder, self._root = folder, root
        self.skipped: list[LeftOut] = []
        #: Upstream's own file at each path that the overlay has, if there was one.
        self.covered: dict[Path, File | None] = {}
        #: The paths where the overlay does not just add to the end of upstream's file.
        self.hiding: set[Path] = set()
        files = {Path(file.path): file for file in _files_in(folder)}
        bundles = {path.parent for path in files if path.name.lower() in MARKERS}
        deleted = {each for each in bundles if not (root / each).is_dir()}
        for path, file in files.items():
            if missing := next((each for each in path.parents if each in deleted), None):
                self.skip(path, f"upstream has no folder {missing}")
            elif obstacle := self._obstacle(path):
                self.skip(path, obstacle)
            else:
                self._lay(path, file)

    def skip(self, path: Path, why: str) -> None:
        self.skipped.append(LeftOut(str(path), f"in the overlay, but {why}"))

    def add(self, path: Path, data: bytes, *, keep: bool) -> None:
        """Lay one more file over upstream's. With `keep`, also save it in the overlay."""
        if obstacle := self._obstacle(path):
            raise InputError(f"The overlay cannot hold {str(path)!r}: {obstacle}.", code="bad_path")
        saved = self.folder / path
        try:
            if keep and not (saved.is_file() and saved.read_bytes() == data):
                write_atomically(saved.resolve(), data, mode=0o666)
        except OSError as error:
            message = f"{str(saved)!r} cannot be written: {error.strerror}."
            raise InputError(message, code="unwritable") from None
        self._lay(path, File(path.name, data))

    def upstream_of(self, folder: Path, bundle: Bundle) -> Bundle | None:
        """Return the bundle in `folder` as it was without the overlay, if it had any file."""
        own = ((file, self.covered.get(folder / file.path, file)) for file in bundle)
        files = [original._replace(path=file.path) for file, original in own if original]
        return Bundle(files) if files else None

    def _obstacle(self, path: Path) -> str | None:
        for parent in (each for each in path.parents if each.parts):
            if (self._root / parent).is_symlink() or (self._root / parent).is_file():
                return f"upstream's {parent} is a link or a file"
        return "upstream has a folder there" if (self._root / path).is_dir() else None

    def _lay(self, path: Path, file: File) -> None:
        target = self._root / path
        if path not in self.covered:
            self.covered[path] = File(path.name, target.read_bytes()) if target.is_file() else None
        original = self.covered[path]
        self.hiding.discard(path)
        if original and not file.data.startswith(original.data):
            self.hiding.add(path)
        write_atomically(target, file.data)
        target.chmod(0o755 if file.executable else 0o644)


def overlay_base(folder: Path, subfolder: Path, root: Path) -> Path:
    """Return where an overlay's paths start: it may repeat `--path`, as the repository does."""
    repeats = (folder / subfolder).is_dir() and not (root / subfolder).exists()
    return folder / subfolder if repeats else folder


def _files_in(folder: Path) -> Iterator[File]:
    if not folder.exists():
        return
    try:
        yield from read_path(folder, follow_links=True).bundle
    except InputError as error:
        if error.code != "empty_bundle":
            error.message = f"In the overlay: {error.message}"
            raise
