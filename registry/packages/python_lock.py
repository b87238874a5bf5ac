"""Resolving a bundle's Python requirements, with uv, to hashed requirements for every platform."""

import posixpath
import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from registry.bundles.manifests import Manifest, read_requirements
from registry.bundles.packages import (
    PYTHON_NAME,
    Package,
    index_in,
    normal_name,
    python_format,
    read_lock,
    without_credentials,
)
from registry.bundles.scripts import typed_path
from registry.errors import InputError
from registry.packages.installers import Installer, PackagesError
from registry.text.encoding import decode
from registry.trust.bundle import Bundle, File

LOCK_FILE = "requirements.lock"
#: The lock covers this version of Python and later ones, unless `requires-python` says otherwise.
OLDEST_PYTHON = (3, 10)

_HEADER = "# Written by `registry packages lock`. It keeps these pins, and each `added` line."
_ADDED = "# added: "
_REQUIREMENT = rf"({PYTHON_NAME}) *(\[[\w., -]*\])? *(@ *https?://\S+ *|[(<>=!~][^;@]*)?(;.*)?"
_INCLUDE = r"(-r|-c|--requirement|--constraint)[= ]?(.+)"
_IGNORED_OPTION = r"--require-hashes|--prefer-binary|--only-binary[= ].*|--trusted-host[= ].*"
_INDEX_VARIABLES = (
    *("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS"),
)


class _Inputs:
    """The lines for uv. uv is given none of the bundle's files, which could name any path."""

    def __init__(self, bundle: Bundle, installer: Installer) -> None:
        self._bundle, self._installer = bundle, installer
        self._included: set[tuple[str, str]] = set()
        self.lines: dict[str, list[str]] = {"requirements": [], "constraints": [], "overrides": []}

    def add_manifest(self, manifest: Manifest) -> None:
        path, uv = manifest.path, manifest.uv
        if uv is None:
            self._add_file(path, manifest.requirements, "requirements")
            return
        indexes = [index.text("url") for index in uv.tables("index")]
        indexes += [*uv.texts("extra-index-url"), *uv.texts("find-links"), uv.text("index-url", "")]
        for index in filter(None, indexes if manifest.requirements else ()):
            self._require_index(path, index)
        sources = {normal_name("python", k): v for k, v in uv.table("sources").values.items()}
        for line in manifest.requirements:
            self.add(path, _from_source(path, line, sources.get(_name_in(path, line))))
        for key in ("constraint", "override"):
            for line in uv.texts(f"{key}-dependencies"):
                self.add(path, line, f"{key}s")

    def add(self, where: str, line: str, role: str = "requirements") -> None:
        _name_in(where, line)
        self.lines[role].append(line.strip())

    def _add_file(self, path: str, lines: Iterable[str], role: str) -> None:
        for line in lines:
            if index := index_in(line):
                self._require_index(path, index)
            elif found := re.fullmatch(_INCLUDE, line):
                self._include(path, found[2], "constraints" if "-c" in found[1] else role)
            elif not re.fullmatch(_IGNORED_OPTION, line):
                self.add(path, re.sub(r" --hash[= ]\S+", "", line), role)

    def _include(self, path: str, other: str, role: str) -> None:
        other = posixpath.normpath(posixpath.join(posixpath.dirname(path), typed_path(other)))
        if (file := self._bundle.get(other)) is None:
            raise _refused(f"{path} includes {other!r}, which is not in the bundle.")
        if len(self._included) >= 100:
            raise _refused(f"With {other}, requirements files include over 100 others.")
        if (other, role) not in self._included:
            self._included.add((other, role))
            self._add_file(other, read_requirements(file), role)

    def _require_index(self, path: str, url: str) -> None:
        """Another index may hold a stranger's package of the same name, so none stands in."""
        words = " ".join(self._installer.env.get(name, "") for name in _INDEX_VARIABLES)
        configured = re.findall(r"https?://[^\s,]+", words)
        url = without_credentials(url).rstrip("/")
        if url not in (without_credentials(each).rstrip("/") for each in configured):
            raise _refused(
                f"{path} takes packages from {url}, which is not an index of this machine.",
                f"A lock names no index. If you trust it, set UV_INDEX={url} here and on runners.",
            )


def lock(
    bundle: Bundle,
    manifests: Sequence[Manifest],
    declared: str | None,
    add: Sequence[str],
    installer: Installer,
) -> File | None:
    """Return the Python lock, or None if nothing is asked for. `declared` is step.toml's."""
    old = bundle.get(declared or LOCK_FILE)
    old_lines = decode(old.data).text.splitlines() if old else []
    is_ours = old_lines[:1] == [_HEADER]
    remembered = [line.removeprefix(_ADDED) for line in old_lines if line.startswith(_ADDED)]
    added = {_name_in("--add", line): line.strip() for line in [*remembered, *add]}
    inputs = _Inputs(bundle, installer)
    for manifest in manifests:
        inputs.add_manifest(manifest)
    named = {_name_in("", line) for line in inputs.lines["requirements"]}
    if old and declared and not is_ours:
        # Someone chose this lock, and another tool keeps it. It stays while it has every package.
        with suppress(InputError):
            if not add and named <= {package.name for package in read_lock("python", old)}:
                return old
        if not named:
            raise _refused(
                f"{old.path} cannot be extended: another tool wrote it, from unknown requirements.",
                "List what the scripts need in requirements.txt, and run this again.",
            )
    if not (named or added or declared):
        return None
    for line in added.values():
        inputs.add("--add", line)
    pins = _pins(bundle, manifests, old)
    body = _resolve(inputs, pins, _oldest_python(manifests), installer) if named or added else ""
    header = [_HEADER, *(_ADDED + line for _, line in sorted(added.items())), ""]
    return File(old.path if old and is_ours else LOCK_FILE, ("\n".join(header) + body).encode())


def importable(packages: Sequence[Package], lock: File, installer: Installer) -> set[str]:
    """Return the top-level modules of a lock's wheels for this platform, by unpacking them."""
    is_requirements = python_format(lock.path) == "requirements"
    listed = {each.name: each for each in packages if each.kind == "python"}.values()
    with tempfile.TemporaryDirectory() as scratch:
        requirements, target = Path(scratch, "requirements.txt"), Path(scratch, "modules")
        requirements.write_bytes(lock.data if is_requirements else _as_lines(listed).encode())
        installer.uv(
            *("pip", "install", "--quiet", "--no-deps", "--require-hashes", "--only-binary=:all:"),
            *("--python", sys.executable, "--target", target, "--requirements", requirements),
            doing="install the locked packages on this machine",
        )
        return {path.name.partition(".")[0] for path in target.glob("*")}


def _resolve(inputs: _Inputs, pins: str, oldest: tuple[int, int] | None, uv: Installer) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        arguments: list[str | Path] = []
        for role, lines in inputs.lines.items():
            if lines:
                path = Path(scratch, f"{role}.in")
                path.write_text("\n".join(lines), encoding="utf-8")
                arguments += [path] if role == "requirements" else [f"--{role}", path]
        # uv prefers the versions, and keeps the hashes, that its output file already has.
        output = Path(scratch, LOCK_FILE)
        output.write_text(pins, encoding="utf-8")

        def run(version: tuple[int, int]) -> None:
            uv.uv(
                *("pip", "compile", *arguments, "--output-file", output, "--quiet", "--universal"),
                *("--generate-hashes", "--only-binary=:all:", "--no-header", "--no-annotate"),
                *("--no-emit-index-url", "--no-emit-find-links", "--no-emit-build-options"),
                *("--python", sys.executable, "--python-version", "{}.{}".format(*version)),
                doing="lock the Python packages",
            )

        try:
            run(oldest or OLDEST_PYTHON)
        except PackagesError as error:
            if oldest or "Python" not in error.message.partition(": ")[2]:
                raise
            run((sys.version_info.major, sys.version_info.minor))
        return output.read_text(encoding="utf-8")


def _pins(bundle: Bundle, manifests: Sequence[Manifest], old: File | None) -> str:
    """Return the versions to keep. A project's or a script's own lock outranks the earlier one."""
    beside = {
        posixpath.join(posixpath.dirname(manifest.path), name)
        for manifest in manifests
        for name in ("uv.lock", "pylock.toml", f"{posixpath.basename(manifest.path)}.lock")
    }
    pins: dict[str, list[Package]] = {}
    for file in filter(None, [old, *map(bundle.get, sorted(beside))]):
        found: dict[str, list[Package]] = {}
        try:
            for package in read_lock("python", file):
                found.setdefault(package.name, []).append(package)
        except InputError as error:
            hint = "Mend it, or delete it to choose every version afresh."
            raise InputError(error.message, code=error.code, hint=hint) from error
        pins |= found
    return _as_lines(package for packages in pins.values() for package in packages)


def _as_lines(packages: Iterable[Package]) -> str:
    return "".join(
        f"{each.name}=={each.version} --hash={' --hash='.join(each.hashes)}\n" for each in packages
    )


def _oldest_python(manifests: Sequence[Manifest]) -> tuple[int, int] | None:
    ranges = " ".join(manifest.requires_python for manifest in manifests)
    minors = re.findall(r"(?:>=?|==|~=) *3\.(\d{1,2})", ranges)
    # uv resolves for nothing older than 3.8.
    return (3, max(8, *map(int, minors))) if minors else None


def _from_source(path: str, line: str, source: object) -> str:
    """Apply a requirement's entry in `[tool.uv.sources]`."""
    if source is None or (isinstance(source, dict) and source.keys() == {"index"}):
        return line
    found = re.fullmatch(_REQUIREMENT, line.strip())
    if found and isinstance(source, dict) and source.keys() == {"url"}:
        return f"{found[1]}{found[2] or ''} @ {source['url']} {found[4] or ''}"
    raise _refused(
        f"{path}: [tool.uv.sources] takes {line!r} from something that is not one index or URL.",
        "Only wheels can be locked. Put one on an index, or copy the code into the bundle.",
    )


def _name_in(where: str, line: str) -> str:
    """Return a requirement's package. Refuse an option, a path or a Git address."""
    line = line.strip()
    found = re.fullmatch(_REQUIREMENT, line) if len(line) < 2000 and line.isprintable() else None
    if not found or without_credentials(line) != line or "${" in line:
        raise _refused(
            f"{where}: {without_credentials(line)[:200]!r} cannot be locked.",
            "Write a name, as in pypdf or 'pypdf>=5', or NAME @ URL of a wheel, with no password.",
        )
    return normal_name("python", found[1])


def _refused(message: str, hint: str | None = None) -> InputError:
    return InputError(message, code="bad_requirement", hint=hint)
