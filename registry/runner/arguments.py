"""Checking a run's arguments: those that its entry declares, with each path inside its folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from registry.core.arguments import bad_arguments, match_arguments
from registry.core.scripts import EntryPoint


def checked_arguments(entry: EntryPoint, args: Sequence[str], cwd: Path) -> tuple[str, ...]:
    """Return the words to start the entry with, or raise `bad_arguments`."""
    words, paths = match_arguments(entry.arguments, args)
    for label, path in paths:
        folder = Path(os.path.realpath(cwd))
        # The kernel follows a link before `..`. A shell's `cd` and many libraries drop both.
        readings = (folder / path, Path(os.path.normpath(folder / path)))
        if not all(_stays_inside(each, folder) for each in readings):
            problem = f"{label} must be a path inside the working folder, links included."
            raise bad_arguments(entry.arguments or (), problem)
    return words


def _stays_inside(path: Path, folder: Path) -> bool:
    """Follow a path whose end need not exist. Non-strict `realpath` skips what it cannot read."""
    place = Path()
    for at, part in enumerate(path.parts):
        try:
            (place / part).lstat()
        except FileNotFoundError:
            return place.is_relative_to(folder) and ".." not in path.parts[at:]
        except (OSError, ValueError):
            return False
        try:
            place = Path(os.path.realpath(place / part, strict=True))
        except OSError:
            return False
        # Links there, such as /proc/self/cwd, lead elsewhere for the step than for this process.
        if place.is_relative_to("/proc"):
            return False
    return place.is_relative_to(folder)
