"""Refusing a lock that may hold a stranger's package in place of a private one of that name."""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import tomlkit
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from registry.content.bundles.packages import Package, normal_name
from registry.content.bundles.requirements import PythonInputs, refused
from registry.core.bundle import Bundle
from registry.core.manifests import manifests_in
from registry.runner.packages.installers import Installer, PackagesError
from registry.runner.packages.machine_settings import (
    pip_extra_indexes,
    uv_settings,
    variables_from_pip,
)
from registry.sdk.locking.folders_above import FoldersAbove
from registry.sdk.locking.python_lock import require_indexes

_HARDWARE_BUILD = r"\+(?:cpu|xpu|cu\d|rocm).*"


def require_intended_sources(
    packages: Sequence[Package],
    above: FoldersAbove,
    installer: Installer = Installer(),  # noqa: B008
) -> None:
    """Check a bundle's lock against the settings above it, and the machine's."""
    python = [each for each in packages if each.kind == "python"]
    for settings in above.settings() if python else ():
        require_indexes(_indexes_in(settings, {each.name for each in python}), installer)
    if python:
        _require_copies(python, installer)


def _indexes_in(bundle: Bundle, names: set[str]) -> dict[str, str]:
    """Return the indexes that these settings would ask for any of the packages."""
    inputs = PythonInputs(bundle, list(manifests_in(bundle)))
    for table in inputs.settings:
        if names.isdisjoint(normal_name("python", name) for name in table.table("sources")):
            for index in (each for each in table.tables("index") if each.values.get("explicit")):
                inputs.indexes.pop(index.text("url"), None)
    return {url: f"The repository's {path}" for url, path in inputs.indexes.items()}


def _require_copies(packages: Sequence[Package], installer: Installer) -> None:
    """A folder of wheels may hold copies or private packages, and only the server can tell which.

    Where a server's release was locked in place of a folder's, the server must have the folder's.
    """
    settings = uv_settings(installer.env)
    links = [*settings.pop("find-links", ()), *installer.env.get("UV_FIND_LINKS", "").split(",")]
    flat = [wheel for folder in _folders(links) for wheel in folder.glob("*.whl")]
    indexes = list(_folders(pip_extra_indexes(installer.env)))
    for name in sorted({each.name for each in packages}):
        locked = " ".join(h for each in packages if each.name == name for h in each.hashes)
        listed = [wheel for folder in indexes for wheel in _listed(folder / name)]
        held = sorted(_releases(name, [*flat, *listed]))
        is_other = held and not any(_hash(wheel) in locked for _, wheel in held)
        if not is_other:
            continue
        version, wheel = str(held[0][0]), held[0][1]
        # PyPI holds no build such as torch's 2.5+cpu, so for one it is enough to have the release.
        release = re.sub(_HARDWARE_BUILD, "", version)
        served = _served(name, release, settings, installer)
        if not served or (release == version and _hash(wheel) not in served):
            raise refused(
                f"This machine has {wheel}, and the index has another {name}, without that file.",
                "For the folder's, make it uv's first index: [[index]] in ~/.config/uv/uv.toml, "
                'with format = "flat" if it holds only wheels. For the other, take the folder out '
                "of the settings, as with PIP_CONFIG_FILE=/dev/null PIP_FIND_LINKS=",
            )


def _served(name: str, version: str, settings: dict[str, object], installer: Installer) -> str:
    """Return a release's hashes, as the indexes of these settings give them."""
    with tempfile.TemporaryDirectory() as scratch, suppress(PackagesError):
        Path(scratch, "uv.toml").write_text(tomlkit.dumps(settings), encoding="utf-8")
        Path(scratch, "in").write_text(f"{name}=={version}")
        env = {**installer.env, **variables_from_pip(installer.env)}
        env = {key: env[key] for key in env if not key.startswith(("PIP_", "UV_FIND_LINKS"))}
        env |= {"UV_CONFIG_FILE": f"{scratch}/uv.toml", "PIP_CONFIG_FILE": os.devnull}
        return installer._replace(env=env).uv(
            *("pip", "compile", Path(scratch, "in"), "--no-deps", "--generate-hashes"),
            *("--only-binary=:all:", "--exclude-newer=false", "--python", sys.executable),
            doing="compare a folder with the index",
        )
    return ""


def _folders(places: Sequence[str]) -> Iterator[Path]:
    for place in places:
        if place.startswith(("/", "file:")):
            yield Path(unquote(urlsplit(place).path) if place.startswith("file:") else place)


def _listed(project: Path) -> list[Path]:
    page = project / "index.html"
    text = page.read_text(errors="replace") if page.is_file() else ""
    return [
        project / unquote(each) for each in re.findall(r"""href=["'](?:file://)?([^"'#]+)""", text)
    ]


def _releases(name: str, wheels: list[Path]) -> Iterator[tuple[Version, Path]]:
    for wheel in wheels:
        with suppress(InvalidWheelFilename):
            project, version, *_ = parse_wheel_filename(wheel.name)
            if project == name and wheel.is_file():
                yield version, wheel


def _hash(wheel: Path) -> str:
    with wheel.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
