"""The settings and locks in the folders above a bundle, within its repository."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from registry.content.bundles.packages import Package
from registry.content.bundles.pins import PROJECT_READERS, pins_of
from registry.core.bundle import Bundle, File
from registry.errors import InputError

_SETTINGS = ("uv.toml", "pyproject.toml", ".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml")


class FoldersAbove:
    """The folders from a path's parent to `top`, nearest first. `warnings` name unused locks."""

    def __init__(self, path: Path, top: Path | None) -> None:
        self._folders = [each for each in path.parents if top and each.is_relative_to(top)]
        self.warnings: list[str] = []

    def settings(self) -> Iterator[Bundle]:
        """Yield each folder's settings, with a script, since a project counts only beside one."""
        for folder in self._folders:
            if files := _read(folder, _SETTINGS):
                yield Bundle([*files, File("script.py", b"")])

    def pins(self, kind: str) -> list[Package]:
        """Return the pins of the nearest folder that has any."""
        readers = PROJECT_READERS[kind]
        for folder in self._folders:
            try:
                if files := _read(folder, readers):
                    found = pins_of(Bundle(files), kind, [], "", readers)
                    return [pin for pins in found.values() for pin in pins]
            except InputError as error:
                self.warnings.append(f"A lock above the bundle is not followed. {error.message}")
        return []


def _read(folder: Path, names: Iterable[str]) -> list[File]:
    return [File(name, (folder / name).read_bytes()) for name in names if (folder / name).is_file()]
