"""Resolving a bundle's Python requirements, with uv, to hashes for every platform.

uv is given none of the bundle's files, which could name any path or setting.
"""

import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from registry.content.bundles.packages import Package, plain_index, python_format, read_lock
from registry.content.bundles.pins import pins_of
from registry.content.bundles.requirements import (
    ADDED,
    LOCK_HEADER,
    OLDEST_PYTHON,
    PythonInputs,
    added_to,
    is_own_lock,
    oldest_python,
    parse_requirement,
    refused,
)
from registry.content.bundles.stale_locks import MADE_FOR, contradictions
from registry.core.bundle import Bundle, File
from registry.core.manifests import Manifest, manifests_in
from registry.errors import InputError
from registry.runner.packages.installers import Installer, PackagesError
from registry.runner.packages.machine_settings import is_pypi
from registry.sdk.locking.folders_above import FoldersAbove

LOCK_FILE = "requirements.lock"

_CHOICES = ("exclude-newer", "resolution", "prerelease")


def lock(
    bundle: Bundle,
    manifests: Sequence[Manifest],
    declared: str | None,
    add: Sequence[str],
    above: FoldersAbove,
    installer: Installer,
) -> File | None:
    """Return the Python lock, or None if nothing is asked for. `declared` is step.toml's."""
    if not (manifests or declared or add or bundle.get(LOCK_FILE)):
        return None
    old = bundle.get(declared or LOCK_FILE)
    is_own = old is not None and is_own_lock(old)
    lines = [*(added_to(old) if old else ()), *add]
    added = {parse_requirement("--add", line).name: line.strip() for line in lines}
    inputs = PythonInputs(bundle, manifests)
    if old and declared and not is_own:
        # Someone chose this lock, and another tool keeps it. It stays while it is up to date.
        with suppress(InputError):
            if not add and not contradictions(bundle, "python", old):
                return old
        if not (inputs.roles["requirements"] or inputs.errors):
            raise refused(
                f"{old.path} cannot be extended: another tool wrote it, from unknown requirements.",
                "List what the scripts need in requirements.txt, and run this again.",
            )
    for line in added.values():
        inputs.add("--add", line)
    if inputs.errors:
        raise inputs.errors[0]
    if not (inputs.roles["requirements"] or declared):
        return None
    path = old.path if old and is_own else LOCK_FILE
    oldest = asked = oldest_python(manifests) or OLDEST_PYTHON
    body = ""
    if inputs.roles["requirements"]:
        oldest, body = _resolve(bundle, manifests, inputs, old, path, above, installer)
    header = [LOCK_HEADER, *(ADDED + line for _, line in sorted(added.items()))]
    # A lock of release 0.2 lacks the next two lines. Adding them alone would undo its approval.
    if old and old.data == "\n".join([*header, body]).encode() and oldest == asked:
        return old._replace(path=path)
    names = sorted({each.name for each in inputs.roles["requirements"]})
    header += [" ".join([MADE_FOR, *names]), f'# requires-python = ">=3.{oldest}"']
    return File(path, "\n".join([*header, body]).encode())


def importable(packages: Sequence[Package], lock: File, installer: Installer) -> set[str]:
    """Return the top-level modules of a lock's wheels for this platform, by unpacking them."""
    is_requirements = python_format(lock) == "requirements"
    listed = {each.name: each for each in packages if each.kind == "python"}.values()
    with tempfile.TemporaryDirectory() as scratch:
        requirements, target = Path(scratch, "requirements.txt"), Path(scratch, "modules")
        requirements.write_bytes(lock.data if is_requirements else _as_lines(listed).encode())
        installer.uv(
            *("pip", "install", "--no-deps", "--require-hashes", "--only-binary=:all:"),
            *("--python", sys.executable, "--target", target, "--requirements", requirements),
            doing="install the locked packages on this machine",
        )
        return {path.name.partition(".")[0] for path in target.glob("*")}


def _resolve(
    bundle: Bundle,
    manifests: Sequence[Manifest],
    inputs: PythonInputs,
    old: File | None,
    path: str,
    above: FoldersAbove,
    installer: Installer,
) -> tuple[int, str]:
    """Return the oldest Python that the lock covers, and its lines."""
    theirs = pins_of(bundle, "python", [each.path for each in manifests], path)
    sources = {pin.source: file for file, pins in theirs.items() for pin in pins if pin.source}
    require_indexes(sources | inputs.indexes, installer)
    # The bundle's other locks outrank the earlier one, which outranks the repository's.
    pins = [pin for each in theirs.values() for pin in each]
    for lower in (_earlier_pins(old) if old else (), above.pins("python")):
        names = {pin.name for pin in pins}
        pins += [pin for pin in lower if pin.name not in names]
    choices = _choices(inputs)
    for settings in above.settings():
        outer = PythonInputs(settings, list(manifests_in(settings)))
        choices = _choices(outer) | choices
        inputs.roles["constraints"] |= outer.roles["constraints"]
        own = {each.name for each in inputs.roles["overrides"]}
        overrides = outer.roles["overrides"].items()
        inputs.roles["overrides"] |= {each: at for each, at in overrides if each.name not in own}
    installer.say("Locking the Python packages")
    with tempfile.TemporaryDirectory() as scratch:
        arguments: list[str | Path] = []
        for role, requirements in inputs.roles.items():
            if requirements:
                listed = Path(scratch, f"{role}.in")
                listed.write_text("\n".join(map(str, requirements)), encoding="utf-8")
                arguments += [listed] if role == "requirements" else [f"--{role}", listed]
        # uv prefers the versions, and keeps the hashes, that its output file already has.
        output = Path(scratch, LOCK_FILE)
        output.write_text(_as_lines(pins), encoding="utf-8")

        def run(minor: int) -> None:
            installer.uv(
                *("pip", "compile", *arguments, "--output-file", output, "--quiet", "--universal"),
                *("--generate-hashes", "--only-binary=:all:", "--no-header", "--no-annotate"),
                *("--no-emit-index-url", "--no-emit-find-links", "--no-emit-build-options"),
                *("--python", sys.executable, "--python-version", f"3.{minor}"),
                *("--no-strip-extras", *(f"{key}={value}" for key, value in choices.items())),
                doing="lock the Python packages",
            )

        return _from_oldest(run, oldest_python(manifests)), output.read_text(encoding="utf-8")


def _from_oldest(run: Callable[[int], None], oldest: int | None) -> int:
    """Lock for the oldest Python that the bundle allows, and return that minor version.

    If it names none and the default is too old, use the running Python's version.
    """
    try:
        run(minor := oldest or OLDEST_PYTHON)
    except PackagesError as error:
        if oldest or "Python" not in error.message.partition(": ")[2]:
            raise
        run(minor := sys.version_info.minor)
    return minor


def _choices(inputs: PythonInputs) -> dict[str, str]:
    """Return, by option, the settings that choose among versions."""
    options: dict[str, str] = {}
    for table in inputs.settings:
        chosen = {f"--{key}": table.values[key] for key in _CHOICES if key in table}
        for name, value in table.table("exclude-newer-package").values.items():
            chosen[f"--exclude-newer-package={name}"] = value
        for option, value in chosen.items():
            text = str(value).lower() if isinstance(value, bool) else str(value)
            if options.setdefault(option, text) != text:
                key = option[2:].partition("=")[0]
                problem = f"is {text[:80]!r}, and in another file {options[option][:80]!r}"
                raise table.error(key, problem, "A bundle has one lock. Give them the same value.")
    return options


def require_indexes(named: Mapping[str, str], installer: Installer) -> None:
    """Refuse a bundle that uses an index which this machine does not.

    Another index may hold a stranger's package of the same name. The public index is the exception:
    the machine's own index is taken to mirror it.
    """
    private = {plain_index(url): path for url, path in named.items() if not is_pypi(url)}
    known = _indexes(installer) if private else set()
    for url, path in private.items():
        if url not in known:
            raise refused(
                f"{path} takes packages from {url[:200]}, which is not an index of this machine.",
                f"If you trust it, set UV_INDEX={url[:200]} here and on each client.",
            )


def _indexes(installer: Installer) -> set[str]:
    """Ask uv where it would look, by having it resolve nothing."""
    with tempfile.NamedTemporaryFile(suffix=".in") as nothing:
        listed = installer.uv(
            *("pip", "compile", nothing.name, "--emit-index-url", "--emit-find-links"),
            *("--no-header", "--no-cache", "--python", sys.executable),
            doing="list this machine's indexes",
        )
    return set(map(plain_index, re.findall(r"https?://\S+", listed)))


def _earlier_pins(old: File) -> tuple[Package, ...]:
    try:
        return read_lock("python", old)
    except InputError as error:
        hint = "Mend it, or delete it to choose every version afresh."
        raise InputError(error.message, code=error.code, hint=hint) from error


def _as_lines(packages: Iterable[Package]) -> str:
    return "".join(
        " --hash=".join([f"{each.name}=={each.version}", *each.hashes]) + "\n" for each in packages
    )
