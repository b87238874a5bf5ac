"""Resolving a bundle's package.json files, with npm, to one lock that names no host."""

import io
import json
import posixpath
import re
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from registry.content.bundles.packages import NODE_NAME, Package, read_lock, without_credentials
from registry.content.bundles.pins import npm_pins, pins_of
from registry.content.bundles.requirements import refused
from registry.core.bundle import Bundle, File
from registry.core.manifests import Manifest, node_dependencies
from registry.core.parsing import Table, parse_json
from registry.errors import InputError
from registry.runner.packages.installers import Installer, PackagesError
from registry.sdk.locking.folders_above import FoldersAbove
from registry.sdk.locking.node_settings import npm_options

LOCK_FILE = "package-lock.json"

_PROJECT_FILE = "package.json"
_INNER = "registry-pinned-project"
_DEPENDENCY_KEYS = ("dependencies", "optionalDependencies", "devDependencies", "peerDependencies")
# A range, a tag, an alias or an archive. For Git or a folder, npm would run or read other code.
_RANGE = rf"(?:npm:{NODE_NAME}@?)?(?![.])[\w .^~<>=|*+-]*|https?://[^\s@]+\.(?:tgz|tar\.gz)"


def lock(
    bundle: Bundle,
    manifests: Sequence[Manifest],
    declared: str | None,
    add: Sequence[str],
    above: FoldersAbove,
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
    old = bundle.get(lock_path)
    # npm would start afresh from a lock that it cannot parse, and lose its pins.
    pins = Table(parse_json(old.data, old.path, code="bad_lock"), old.path).values if old else {}
    paths = [project_path, *paths]
    theirs = [pin for each in pins_of(bundle, "node", paths, lock_path).values() for pin in each]
    if old and (theirs or not _is_usable(old)):
        names = {pin.name for pin in theirs}
        theirs += [pin for pin in npm_pins(old) if pin.name not in names]
    elif not (old or theirs):
        theirs = above.pins("node")
    installer.say("Locking the Node packages")
    with tempfile.TemporaryDirectory() as scratch:
        # npm names a project that has no name after its folder.
        work = Path(scratch, "step")
        work.mkdir()
        # Of two values for one option, npm takes the later.
        nearest_last = reversed([bundle, *above.settings()])
        options = [o for each in nearest_last for o in npm_options(each, paths, installer, work)]
        try:
            new = _resolve(_project(project), pins, theirs, options, installer, work)
        except PackagesError as error:
            # Yarn, and npm under legacy-peer-deps, pin packages whose peers conflict.
            has_peers = old and re.search(rb'"peer": ?true', old.data)
            if "ERESOLVE" not in error.message or has_peers or not (old or theirs):
                raise
            options.append("--legacy-peer-deps")
            new = _resolve(_project(project), pins, theirs, options, installer, work)
    if "name" in pins and new.get("name") == work.name:
        new["name"] = pins["name"]
    locked = File(lock_path, _encode(new))
    hashes = {(pin.name, pin.version): pin.hashes for pin in theirs}
    for pin in npm_pins(locked):
        if pin.hashes and (hashes.get((pin.name, pin.version)) or pin.hashes) != pin.hashes:
            raise refused(
                f"This machine's registry has another {pin.name} {pin.version} than is pinned.",
                "If it is a private package, set its registry with `npm config set`.",
            )
    return [locked, project]


def _resolve(
    project: Table,
    earlier: dict[str, Any],
    pins: Sequence[Package],
    options: Sequence[str],
    installer: Installer,
    work: Path,
) -> dict[str, Any]:
    """Return the new lock. It starts from `pins` if there are any, or else the earlier lock."""

    def run(manifest: dict[str, Any], start: dict[str, Any]) -> dict[str, Any]:
        (work / _PROJECT_FILE).write_bytes(_encode(manifest))
        (work / LOCK_FILE).write_bytes(_encode(start or {"lockfileVersion": 3, "packages": {}}))
        installer.npm(
            *("install", "--package-lock-only", "--package-lock", "--lockfile-version=3"),
            *("--omit-lockfile-registry-resolved", "--loglevel=http", *options),
            doing="lock the Node packages",
            cwd=work,
        )
        return dict(json.loads((work / LOCK_FILE).read_bytes()))

    if pins:
        earlier = run(_pinned_project(project, pins, work), {})
        del earlier["packages"][f"node_modules/{_INNER}"]
    return run(project.values, earlier)


def _is_usable(lock: File) -> bool:
    try:
        read_lock("node", lock)
    except InputError:
        return False
    return True


def _pinned_project(project: Table, pins: Sequence[Package], work: Path) -> dict[str, Any]:
    """Return a project that npm resolves to the pinned versions, wherever a range allows one.

    An override of `NAME@RANGE` applies to each range that overlaps it. npm overrides no
    direct dependency, so the real project becomes an archive that this one depends on.
    """
    inner = {key: project.text_map(key) for key in _DEPENDENCY_KEYS}
    inner["dependencies"] = inner.pop("devDependencies") | inner["dependencies"]
    data = _encode({"name": _INNER, "version": "0.0.0", **inner})
    with tarfile.open(work / "inner.tgz", "w:gz") as archive:
        member = tarfile.TarInfo(f"package/{_PROJECT_FILE}")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    newest_first = sorted(pins, key=lambda p: [-int(n) for n in re.findall(r"\d+", p.version)])
    # npm finds a pre-release in another range only when it is spelled as a range itself.
    overrides = {f"{p.name}@>={p.version} <={p.version}": p.version for p in newest_first}
    return {"dependencies": {_INNER: "file:inner.tgz"}, "overrides": overrides}


def _merged(bundle: Bundle, path: str, paths: Sequence[str], add: Sequence[str]) -> File:
    """Return the package.json at `path`, with the dependencies of the others and of `add`."""
    file = bundle.get(path) or File(path, b'{\n  "private": true\n}\n')
    project = _project(file)
    if "workspaces" in project:
        raise refused(f"{path} has workspaces, which cannot be locked.")
    own = node_dependencies(project)
    wanted = dict(own)
    for other in filter(None, map(bundle.get, paths)):
        for name, limits in node_dependencies(_project(other)).items():
            if wanted.setdefault(name, limits) != limits:
                raise refused(
                    f"{other.path} wants {name} {limits}, and another package.json {wanted[name]}.",
                    f"A bundle has one lock. Give them the same range, in {path} too.",
                )
    for each in add:
        if not (found := re.fullmatch(rf"({NODE_NAME})(?:@(.+))?", each)):
            raise refused(f"--add: {each[:200]!r} is not a package.", "Write npm:NAME[@RANGE].")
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
        raise refused(
            f"{where}: {name[:200]} comes from {without_credentials(limits)[:200]!r}.",
            "Only a package of an index, or the URL of an archive, has a hash to lock.",
        )


def _encode(value: Any) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode(errors="replace")
