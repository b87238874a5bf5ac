"""`packages lock`: the locks for what a bundle names, and the step.toml that names them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from registry.client import toml_edit
from registry.client.user_files import replace_seen
from registry.content.bundles.imports import Import, outside_imports
from registry.content.bundles.packages import Package, locked_packages, locks_of, node_places
from registry.content.bundles.requirements import refused
from registry.content.bundles.script_locks import step_for
from registry.content.bundles.stale_locks import contradictions
from registry.core.bundle import Bundle, File
from registry.core.manifests import manifests_in
from registry.core.parsing import Table, decode_text, parse_toml
from registry.core.scripts import LOCK_SUFFIXES, lock_beside, typed_path
from registry.core.step import STEP_FILE, Locks, read_step
from registry.errors import InputError
from registry.runner.packages.installers import Installer, PackagesError
from registry.sdk.locking import node_lock, python_lock
from registry.sdk.locking.folders_above import FoldersAbove

NPM_PREFIX = "npm:"


class Locking(NamedTuple):
    """The result of locking a bundle.

    `files` are those to write, by path: none if all is up to date. `bundle` has them in place.
    `unprovided` are the imports that no locked package provides.
    """

    files: dict[str, bytes]
    bundle: Bundle
    packages: list[Package]
    unprovided: list[Import]
    warnings: list[str]


def lock_packages(
    bundle: Bundle,
    above: FoldersAbove,
    add: Sequence[str] = (),
    *,
    installer: Installer = Installer(),  # noqa: B008
) -> Locking:
    """Lock what the bundle names, and the requirements in `add`. Nothing is written.

    A bundle that names nothing gets no file.
    """
    step_file = next((f for f in bundle if f.path.lower() == STEP_FILE), File(STEP_FILE, b""))
    declared = _declared_locks(step_file)
    manifests = list(manifests_in(bundle))
    if error := next((manifest.error for manifest in manifests if manifest.error), None):
        raise error
    python, node = ([m for m in manifests if m.kind == kind] for kind in Locks._fields)
    add = [each.strip() for each in add]
    for_npm = [each[len(NPM_PREFIX) :] for each in add if each.lower().startswith(NPM_PREFIX)]
    for_uv = [each for each in add if not each.lower().startswith(NPM_PREFIX)]

    written: dict[str, bytes] = {}
    paths: dict[str, str] = {}
    if lock := python_lock.lock(bundle, python, declared.get("python"), for_uv, above, installer):
        paths["python"], written[lock.path] = lock.path, lock.data
    if files := node_lock.lock(bundle, node, declared.get("node"), for_npm, above, installer):
        paths["node"] = files[0].path
        written |= {file.path: file.data for file in files}
    if paths.items() - declared.items():
        written[step_file.path] = _with_locks(step_file, paths)

    kept = {file.path: file for file in bundle}
    changed = {p: data for p, data in written.items() if p not in kept or kept[p].data != data}
    locked = Bundle((kept | {path: File(path, data) for path, data in changed.items()}).values())
    return _checked(changed, locked, above, installer)


def lock_script(
    bundle: Bundle,
    path: str,
    above: FoldersAbove,
    installer: Installer = Installer(),  # noqa: B008
) -> Locking:
    """Lock the PEP 723 block of the script at `path`, to a file beside it."""
    manifest = next((each for each in manifests_in(bundle) if each.path == path), None)
    if manifest is None or (script := bundle.get(path)) is None:
        raise InputError(
            f"{path} is not a Python script with a '# /// script' block.",
            code="bad_usage",
            hint="Name its packages in such a block, or put it in a folder and lock that.",
        )
    if not (manifest.requirements or manifest.error or lock_beside(bundle, path)):
        return _checked({}, bundle, above, installer)
    own = path + LOCK_SUFFIXES[0]
    made = python_lock.lock(bundle, [manifest], own, (), above, installer)
    assert made
    lock = made._replace(path=own)
    old = bundle.get(lock.path)
    changed = {} if old and old.data == lock.data else {lock.path: lock.data}
    files = {script, lock, bundle.get(f"{path}.lock") or lock, step_for(lock.path)}
    return _checked(changed, Bundle(files), above, installer)


def _checked(
    changed: dict[str, bytes], locked: Bundle, above: FoldersAbove, installer: Installer
) -> Locking:
    step = read_step(locked)
    for kind, lock in locks_of(locked, step).items():
        # uv and npm drop a pin that they cannot keep, and say nothing.
        if lost := contradictions(locked, kind, lock):
            raise refused(
                f"Nothing was written, because the new lock would differ. {' '.join(lost)}",
                "A pin is lost if a requirement rules it out, or the index lacks it or its wheel. "
                "Update that file with its own tool, or name it in .registryignore.",
            )
    packages = locked_packages(locked, step)
    unprovided, warnings = _unprovided(locked, packages, installer)
    return Locking(changed, locked, packages, unprovided, [*above.warnings, *warnings])


def write_locks(files: Mapping[str, bytes], folder: Path, read: Bundle) -> None:
    """Write `Locking.files` under a folder, over nothing but what the bundle `read` has of it."""
    for path in files:
        if read.get(path) is None and os.path.lexists(folder / path):
            raise InputError(
                f"{str(folder / path)!r} is left out of the bundle, so it is not replaced.",
                code="unwritable",
                hint="Take it out of .registryignore, or move it away.",
            )
    for path, data in files.items():
        old = read.get(path)
        try:
            replace_seen((folder / path).resolve(), data, seen=old.data if old else None)
        except OSError as error:
            message = f"{str(folder / path)!r} cannot be written: {error.strerror}."
            raise InputError(message, code="unwritable") from error


def _declared_locks(step_file: File) -> dict[str, str]:
    """Read `[packages]` alone: `read_step` would refuse a lock that is still to be written."""
    document = parse_toml(step_file.data, step_file.path, code="bad_step")
    table = Table(document, step_file.path, code="bad_step").table("packages")
    return {kind: typed_path(table.text(kind)) for kind in Locks._fields if kind in table}


def _with_locks(step_file: File, paths: Mapping[str, str]) -> bytes:
    text = decode_text(step_file.data, step_file.path, code="bad_step")
    for kind, path in paths.items():
        text = toml_edit.put(text, ["packages", kind], path)
    line_end = "\r\n" if b"\r\n" in step_file.data else "\n"
    return text.replace("\n", line_end).encode()


def _unprovided(
    bundle: Bundle, packages: list[Package], installer: Installer
) -> tuple[list[Import], list[str]]:
    """Return the imports that no package provides, and a warning if that could not be checked."""
    names = {(package.kind, package.name) for package in packages}
    locks = locks_of(bundle, read_step(bundle))
    if "node" in locks:
        names |= {("node", name) for name in node_places(locks["node"])}
    missing = [
        each
        for each in outside_imports(bundle)
        if (each.kind, each.name.replace("_", "-") if each.kind == "python" else each.name)
        not in names
    ]
    if "python" not in locks or all(each.kind != "python" for each in missing):
        return missing, []
    try:
        modules = python_lock.importable(packages, locks["python"], installer)
    except PackagesError as error:
        return missing, [f"Imports were matched to packages by name alone. {error.message}"]
    return [each for each in missing if each.kind != "python" or each.name not in modules], []
