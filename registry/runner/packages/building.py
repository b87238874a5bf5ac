"""Installing a lock's packages in a new folder: by hash, and without running any of their code."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from registry.content.bundles.packages import Package, locks_of, python_format, read_lock
from registry.content.bundles.stale_locks import contradictions
from registry.core.bundle import Bundle, File
from registry.core.manifests import requirement_lines
from registry.core.parsing import decode_text, parse_json, parse_toml
from registry.core.step import read_step
from registry.errors import InputError
from registry.runner.packages.installed import Entries, compare_modules, compare_wheels
from registry.runner.packages.installers import Installer, PackagesError
from registry.runner.packages.recipes import STARTUP_VARIABLE, Environment, Recipe

# Root could write bytecode where others cannot, and would break the seal.
_STARTUP = f"""\
import sys; sys.dont_write_bytecode = True
import os; path = os.environ.get({STARTUP_VARIABLE!r}); \
path and exec(__import__("_io").FileIO(path).readall(), dict(__file__=path))
"""
_NODE_PLATFORM = """JSON.stringify({
    os: process.platform,
    cpu: process.arch,
    libc: process.platform !== "linux" ? "" :
        process.report.getReport().header.glibcVersionRuntime ? "glibc" : "musl",
})"""


def build_environment(
    environment: Environment, files: Path, scratch: Path, installer: Installer
) -> None:
    """Make `files` the environment, or raise PackagesError."""
    recipe = environment.recipe
    if lock := recipe.lock:
        count = len(_reviewed(recipe.kind, lock))
        _require_made_from_script(recipe, lock)
        installer.say(f"Installing the {count:,} locked package{'s' * (count != 1)} of {lock.path}")
    installer = _reporting_downloads(installer)
    if recipe.kind == "node":
        _build_node(environment, files, installer)
    else:
        _build_python(environment, files, scratch, installer)


def _reviewed(kind: str, lock: File) -> tuple[Package, ...]:
    """Return a lock's packages as a review reads them, or refuse the lock.

    Installers accept more than a review shows: folders, Git, and other files of packages.
    """
    try:
        return read_lock(kind, lock)
    except InputError as error:
        raise PackagesError(error.message, hint=error.hint) from error


def _require_made_from_script(recipe: Recipe, lock: File) -> None:
    """Refuse a lock beside a script whose block contradicts it. Release 0.2 stored such locks."""
    if not (recipe.manifest and recipe.manifest.path.endswith(".py")):
        return
    if recipe.kind in locks_of(recipe.bundle, read_step(recipe.bundle)):
        return
    if found := contradictions(Bundle([lock, recipe.manifest]), recipe.kind, lock):
        hint = "Lock it again, and publish again: registry packages lock FILE"
        raise PackagesError(" ".join(found), hint=hint)


def _build_python(
    environment: Environment, files: Path, scratch: Path, installer: Installer
) -> None:
    recipe, python = environment.recipe, environment.interpreter
    # uv does not hash again what it has cached, so it gets an empty cache.
    cache = f"--cache-dir={scratch / 'cache'}"
    installer.uv(
        *("venv", "--no-config", "--no-project", "--relocatable", "--python", python, cache, files),
        doing="create an environment",
    )
    (site,) = files.glob("lib/*/site-packages")
    # These only prepare the environment for building packages, and slow every start.
    for path in site.glob("_virtualenv.*"):
        path.unlink()
    if recipe.lock:
        lock = _installable(recipe, recipe.lock, scratch, installer, python)
        (scratch / lock.path).write_bytes(lock.data)
        installer.uv(
            *("pip", "sync", scratch / lock.path),
            *("--require-hashes", "--no-build", "--allow-empty-requirements", "--link-mode=copy"),
            # The hashes say which file is right, so any of the machine's indexes may supply it.
            *("--index-strategy=unsafe-first-match", "--python", files / "bin" / "python", cache),
            doing=f"install the packages of {recipe.lock.path}",
        )
        compare_wheels(site, _reviewed("python", lock), recipe.lock.path)
        _compile(python, site, installer)
    (site / "00-registry.pth").write_text(_STARTUP)


def _installable(
    recipe: Recipe, lock: File, scratch: Path, installer: Installer, python: str
) -> File:
    """Return what the review read in the lock, in a form that `uv pip sync` reads."""
    form = python_format(lock)
    if form == "pylock":
        return File("pylock.toml", _with_one_hash_each(lock))
    if form == "requirements":
        lines = requirement_lines(decode_text(lock.data, lock.path))
        return File("requirements.txt", "\n".join(lines).encode())
    # As requirements, it installs through any mirror.
    project = scratch / "project"
    manifest = _write_with_manifest(recipe, lock, project, "pyproject.toml")
    is_script = manifest.name != "pyproject.toml"
    scope = ["--script", manifest] if is_script else ["--no-default-groups", "--no-emit-project"]
    exported = installer.uv(
        *("export", "--frozen", "--no-config", "--no-build", "--no-cache"),
        *("--format=requirements.txt", "--python", python, *scope),
        doing=f"read {lock.path}",
        cwd=project,
    )
    return File("requirements.txt", exported.encode())


def _with_one_hash_each(pylock: File) -> bytes:
    """uv takes a file that matches any one of its hashes, even an MD5 that no review shows."""
    document = parse_toml(pylock.data, pylock.path)
    for package in document.get("packages", ()):
        downloads = [*package.get("wheels", ()), package.get("sdist"), package.get("archive")]
        for download in filter(None, downloads):
            name = min(download["hashes"].keys() & {"sha256", "sha384", "sha512"})
            download["hashes"] = {name: download["hashes"][name]}
    return tomlkit.dumps(document).encode()


def _compile(python: str, site: Path, installer: Installer) -> None:
    """Compile ahead, since the folder will be read-only.

    uv would do it with the environment's Python, which runs the packages' .pth files.
    """
    argv = [python, "-I", "-S", "-m", "compileall", "-qq", "--invalidation-mode=unchecked-hash"]
    # Packages hold files that are not meant to compile, such as templates.
    with suppress(PackagesError):
        installer.run([*argv, site], doing="compile the packages")


def _build_node(environment: Environment, files: Path, installer: Installer) -> None:
    """Install through this machine's index, or else from the mirror that the lock names."""
    lock = environment.recipe.lock
    assert lock
    _write_with_manifest(environment.recipe, lock, files, "package.json")
    (files / lock.path.rpartition("/")[2]).unlink()
    entries = parse_json(lock.data, lock.path)["packages"]
    for entry in entries.values():
        # npm would leave out an optional package whose `engines` name another Node.
        entry.pop("engines", None)
    anywhere = _without_mirrors(entries)
    try:
        _install_modules(environment, anywhere, files, installer)
    except PackagesError as error:
        if anywhere == entries:
            raise
        try:
            _install_modules(environment, entries, files, installer)
        except PackagesError:
            raise error from None


def _install_modules(
    environment: Environment, entries: Entries, files: Path, installer: Installer
) -> None:
    assert environment.recipe.lock
    path = environment.recipe.lock.path
    lock = {"lockfileVersion": 3, "packages": entries}
    (files / "package-lock.json").write_text(json.dumps(lock))
    # A package's own shrinkwrap can name a repository, and npm would run that one's scripts.
    options = ["--git=false", "--allow-git=none", "--loglevel=http"]
    # A lock made with --legacy-peer-deps has no peer entries, and needs the flag to install. For a
    # lock that needs no peers, the flag changes nothing.
    options += [] if any(each.get("peer") for each in entries.values()) else ["--legacy-peer-deps"]
    installer.npm("ci", *options, doing=f"install the packages of {path}", cwd=files)
    (files / "node_modules").mkdir(exist_ok=True)
    ask = [environment.interpreter, "-p", _NODE_PLATFORM]
    compare_modules(
        files, entries, path, lambda: json.loads(installer.run(ask, doing="name its platform"))
    )


def _without_mirrors(entries: Entries) -> Entries:
    """Drop each address that an index gave. One that a package asks for by its URL stays."""
    asked = json.dumps([[v for v in each.values() if type(v) is dict] for each in entries.values()])

    def portable(place: str, entry: Mapping[str, Any]) -> Mapping[str, Any]:
        name, url = entry.get("name", place.rpartition("node_modules/")[2]), entry.get("resolved")
        usual = rf".+/{re.escape(name)}/-/(@[^/]+/)?[^/]+\.tgz" if place else None
        is_mirror = usual and url and re.fullmatch(usual, url) and f'"{url}"' not in asked
        return {key: entry[key] for key in entry if key != "resolved"} if is_mirror else entry

    return {place: portable(place, entry) for place, entry in entries.items()}


def _write_with_manifest(recipe: Recipe, lock: File, folder: Path, usual_name: str) -> Path:
    if recipe.manifest is None:
        hint = "Add it to the bundle, beside the lock."
        raise PackagesError(f"{lock.path} cannot be installed without its {usual_name}.", hint=hint)
    folder.mkdir()
    for file in (lock, recipe.manifest):
        path = folder / file.path.rpartition("/")[2]
        path.write_bytes(file.data)
    return path


def _reporting_downloads(installer: Installer) -> Installer:
    def report(line: str) -> None:
        if found := re.match(r"npm http fetch GET 200 \S+/(\S+\.tgz) ", line):
            installer.say(f"  Downloaded {found[1]}")
        elif re.match(r" ?Download|Installed |added ", line):
            installer.say(f"  {line.strip()}")

    return installer._replace(progress=report)
