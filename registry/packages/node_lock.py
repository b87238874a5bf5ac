"""Resolving a bundle's package.json files, with npm, to one lock that names no host."""

import json
import posixpath
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from registry.bundles.manifests import Manifest, node_dependencies
from registry.bundles.packages import NODE_NAME, without_credentials
from registry.errors import InputError
from registry.packages.installers import Installer
from registry.text.config import Table, parse_json
from registry.trust.bundle import Bundle, File

LOCK_FILE = "package-lock.json"

_PROJECT_FILE = "package.json"
_DEPENDENCY_KEYS = ("dependencies", "optionalDependencies", "devDependencies", "peerDependencies")
# A range, a tag, an alias or an archive. For Git or a folder, npm would run or read other code.
_RANGE = rf"(?:npm:{NODE_NAME}@?)?(?![.])[\w .^~<>=|*+-]*|https?://[^\s@]+\.(?:tgz|tar\.gz)"


def lock(
    bundle: Bundle,
    manifests: Sequence[Manifest],
    declared: str | None,
    add: Sequence[str],
    upstream: Bundle | None,
    installer: Installer,
) -> list[File]:
    """Return the lock and then its package.json, or nothing if nothing is asked for.

    Node looks for packages in the folders above a script, so one lock serves them all. It lies in
    the folder that holds every package.json, and that folder's gains the others' dependencies.
    """
    paths = [manifest.path for manifest in manifests if manifest.requirements]
    if not (paths or add or declared):
        return []
    folders = [posixpath.dirname(path) for path in [*paths, *filter(None, [declared])]]
    folder = posixpath.commonpath(folders) if folders else ""
    project_path, lock_path = (posixpath.join(folder, n) for n in (_PROJECT_FILE, LOCK_FILE))
    project = _merged(bundle, project_path, paths, add)
    old = (upstream and upstream.get(lock_path)) or bundle.get(lock_path)
    # npm would start afresh from a lock that it cannot parse, and lose its pins.
    pins = Table(parse_json(old.data, old.path, code="bad_lock"), old.path).values if old else {}
    with tempfile.TemporaryDirectory() as scratch:
        # npm names a project that has no name after its folder.
        work = Path(scratch, "step")
        work.mkdir()
        (work / _PROJECT_FILE).write_bytes(_encode(_project(project).values))
        if old:
            (work / LOCK_FILE).write_bytes(_encode(pins))
        installer.npm(
            *("install", "--package-lock-only", "--package-lock", "--lockfile-version=3"),
            "--omit-lockfile-registry-resolved",
            doing="lock the Node packages",
            cwd=work,
        )
        new = json.loads((work / LOCK_FILE).read_bytes())
    if "name" in pins and new.get("name") == work.name:
        new["name"] = pins["name"]
    return [File(lock_path, _encode(new)), project]


def _merged(bundle: Bundle, path: str, paths: Sequence[str], add: Sequence[str]) -> File:
    """Return the package.json at `path`, with the dependencies of the others and of `add`."""
    file = bundle.get(path) or File(path, b'{\n  "private": true\n}\n')
    project = _project(file)
    if "workspaces" in project:
        raise _refused(f"{path} has workspaces, which cannot be locked.")
    own = node_dependencies(project)
    wanted = dict(own)
    for other in filter(None, map(bundle.get, paths)):
        for name, limits in node_dependencies(_project(other)).items():
            if wanted.setdefault(name, limits) != limits:
                raise _refused(
                    f"{other.path} wants {name} {limits}, and another package.json {wanted[name]}.",
                    f"A bundle has one lock. Give them the same range, in {path} too.",
                )
    for each in add:
        if not (found := re.fullmatch(rf"({NODE_NAME})(?:@(.+))?", each)):
            raise _refused(f"--add: {each[:200]!r} is not a package.", "Write npm:NAME[@RANGE].")
        wanted[found[1]] = found[2] or wanted.get(found[1], "*")
        _require_download("--add", found[1], wanted[found[1]])
    if wanted == own:
        return file
    new = {name: limits for name, limits in wanted.items() if own.get(name) != limits}
    dependencies = dict(sorted((project.text_map("dependencies") | new).items()))
    return File(path, _encode(project.values | {"dependencies": dependencies}))


def _project(file: File) -> Table:
    project = Table(parse_json(file.data, file.path), file.path)
    for key in _DEPENDENCY_KEYS:
        for name, limits in project.text_map(key).items():
            _require_download(file.path, name, limits)
    return project


def _require_download(where: str, name: str, limits: str) -> None:
    if not re.fullmatch(_RANGE, limits[:2000]):
        raise _refused(
            f"{where}: {name[:200]} comes from {without_credentials(limits)[:200]!r}.",
            "Only a package of an index, or the URL of an archive, has a hash to lock.",
        )


def _encode(value: Any) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode(errors="replace")


def _refused(message: str, hint: str | None = None) -> InputError:
    return InputError(message, code="bad_requirement", hint=hint)
