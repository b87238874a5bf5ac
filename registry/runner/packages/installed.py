"""Comparing what an installer left in a new environment with the lock, before it is sealed."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from registry.content.bundles.packages import Package, normal_name
from registry.runner.packages.installers import PackagesError

Entries = Mapping[str, Mapping[str, Any]]


def compare_wheels(site: Path, locked: Sequence[Package], path: str) -> None:
    """Refuse a package that the lock lacks, and the absence of one that every platform needs."""
    found = set()
    for folder in site.glob("*.dist-info"):
        name, _, version = folder.stem.rpartition("-")
        name = normal_name("python", name)
        if not any(each.name == name and _is_release(version, each.version) for each in locked):
            raise PackagesError(f"uv installed {name} {version}, which is not in {path}.")
        found.add(name)
    for each in locked:
        if not each.marker and each.name not in found:
            raise PackagesError(f"uv did not install {each.name} {each.version}, of {path}.")


def compare_modules(
    folder: Path, locked: Entries, path: str, platform: Callable[[], Mapping[str, str]]
) -> None:
    """Refuse a package that the lock lacks, and the absence of one that suits this platform.

    A package's own shrinkwrap can ask for more, and npm passes over an optional one that fails.
    """
    record = folder / "node_modules" / ".package-lock.json"
    listed = json.loads(record.read_bytes())["packages"] if record.exists() else {}
    for place, entry in listed.items():
        if place not in locked or entry.get("integrity") != locked[place].get("integrity"):
            raise PackagesError(f"npm installed {place[:200]!r}, which is not in {path}.")
    present = {place for place in locked if (folder / place / "package.json").is_file()}
    for place in sorted(present):
        if "integrity" in locked[place]:
            _require_release(folder / place, locked[place], path)
    # What comes inside another package's archive is not npm's to download.
    needed = {each for place in present for each in _needs(locked, place, optional=True)}
    missing = sorted(each for each in needed - present if "integrity" in locked[each])
    machine = platform() if missing else {}
    for place in missing:
        if _suits(locked, place, machine):
            raise PackagesError(
                f"npm did not install {place[:200]!r} of {path}: its download failed, or has "
                "other bytes than the lock names.",
                hint="Try again. If it still fails, `npm ci --loglevel=verbose` says why.",
            )


def _is_release(installed: str, locked: str) -> bool:
    """Say whether a version matches a pinned one: `==2.1` also matches `2.1.0` and `2.1+cpu`."""
    try:
        return Version(locked) in (Version(installed), Version(Version(installed).public))
    except InvalidVersion:
        return installed == locked


def _require_release(package: Path, entry: Mapping[str, Any], path: str) -> None:
    """Refuse a package of another version than the review showed. npm checks only its hash."""
    try:
        version = str(json.loads((package / "package.json").read_bytes())["version"])
    except (ValueError, LookupError, TypeError):
        version = "without a version"
    if version.lstrip("v=").partition("+")[0] != entry["version"].partition("+")[0]:
        shown = f"{package.name} {version[:100]}"
        raise PackagesError(f"npm installed {shown}, and {path} names {entry['version']}.")


def _needs(locked: Entries, place: str, *, optional: bool) -> Iterator[str]:
    """Yield the place of each dependency, found as Node finds it: in the nearest folder above."""

    def names(key: str) -> Mapping[str, Any]:
        value = locked[place].get(key)
        return value if isinstance(value, dict) else {}

    wanted = {*names("dependencies"), *names("devDependencies")} - {*names("optionalDependencies")}
    wanted |= {*names("peerDependencies")} - {*names("peerDependenciesMeta")}
    parts = place.split("node_modules/")
    above = [f"{place}/" * bool(place)]
    above += ["node_modules/".join(parts[:n]) for n in range(len(parts) - 1, 0, -1)]
    for name in wanted | ({*names("optionalDependencies")} if optional else set()):
        places = (f"{folder}node_modules/{name}" for folder in above)
        if found := next((each for each in places if each in locked), None):
            yield found


def _suits(locked: Entries, place: str, machine: Mapping[str, str]) -> bool:
    """Return whether a package, and all that it cannot do without, is for this platform."""
    pending, seen = [place], {place}
    for each in pending:
        for key, value in machine.items():
            limit = locked[each].get(key) or []
            listed = [str(word) for word in (limit if isinstance(limit, list) else [limit])]
            allowed = [word for word in listed if not word.startswith("!")]
            if f"!{value}" in listed or (allowed and value not in allowed and allowed != ["any"]):
                return False
        further = set(_needs(locked, each, optional=False)) - seen
        seen |= further
        pending += further
    return True
