"""Installing a lock's packages in a new folder: by hash, and without running any of their code."""

import json
import re
from contextlib import suppress
from pathlib import Path

from registry.bundles.packages import python_format, read_lock
from registry.errors import InputError
from registry.packages.environments import STARTUP_VARIABLE, Environment, Recipe
from registry.packages.installers import Installer, PackagesError
from registry.trust.bundle import File

# Root could write bytecode where others cannot, and would break the seal.
_STARTUP = f"""\
import sys; sys.dont_write_bytecode = True
import os; path = os.environ.get({STARTUP_VARIABLE!r}); \
path and exec(__import__("_io").FileIO(path).readall(), dict(__file__=path))
"""


def build_environment(
    environment: Environment, files: Path, scratch: Path, installer: Installer
) -> None:
    """Make `files` the environment, or raise PackagesError."""
    recipe = environment.recipe
    if lock := recipe.lock:
        try:
            # Installers accept more than a review shows: folders, Git, and other files of packages.
            count = len(read_lock(recipe.kind, lock))
        except InputError as error:
            raise PackagesError(error.message, hint=error.hint) from error
        installer.say(f"Installing the {count:,} locked package{'s' * (count != 1)} of {lock.path}")
    installer = _reporting_downloads(installer)
    if recipe.kind == "node":
        _build_node(recipe, files, installer)
    else:
        _build_python(environment, files, scratch, installer)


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
        installer.uv(
            *("pip", "sync", _installable(recipe, recipe.lock, scratch, installer, python)),
            *("--require-hashes", "--no-build", "--allow-empty-requirements", "--link-mode=copy"),
            *("--python", files / "bin" / "python", cache),
            doing=f"install the packages of {recipe.lock.path}",
        )
        _compile(python, site, installer)
    (site / "00-registry.pth").write_text(_STARTUP)


def _installable(
    recipe: Recipe, lock: File, scratch: Path, installer: Installer, python: str
) -> Path:
    """Write the lock in a form that `uv pip sync` reads."""
    form = python_format(lock.path)
    path = scratch / ("pylock.toml" if form == "pylock" else "requirements.txt")
    if form != "uv":
        path.write_bytes(lock.data)
        return path
    # As requirements, it installs through any mirror.
    project = scratch / "project"
    manifest = _write_with_manifest(recipe, lock, project, "pyproject.toml")
    is_script = manifest.suffix == ".py"
    scope = ["--script", manifest] if is_script else ["--no-default-groups", "--no-emit-project"]
    exported = installer.uv(
        *("export", "--frozen", "--no-config", "--no-build", "--no-cache"),
        *("--format=requirements.txt", "--python", python, *scope),
        doing=f"read {lock.path}",
        cwd=project,
    )
    path.write_text(exported)
    return path


def _compile(python: str, site: Path, installer: Installer) -> None:
    """Compile ahead, since the folder will be read-only.

    uv would do it with the environment's Python, which runs the packages' .pth files.
    """
    argv = [python, "-I", "-S", "-m", "compileall", "-qq", "--invalidation-mode=unchecked-hash"]
    # Packages hold files that are not meant to compile, such as templates.
    with suppress(PackagesError):
        installer.run([*argv, site], doing="compile the packages")


def _build_node(recipe: Recipe, files: Path, installer: Installer) -> None:
    assert recipe.lock
    _write_with_manifest(recipe, recipe.lock, files, "package.json")
    (files / recipe.lock.path.rpartition("/")[2]).rename(files / "package-lock.json")
    # The machine's settings do not choose among the lock's packages.
    kinds = (f"--include={kind}" for kind in ("dev", "optional", "peer"))
    doing = f"install the packages of {recipe.lock.path}"
    # A package's own shrinkwrap can name a repository, and npm would run that one's scripts.
    options = ("--git=false", "--allow-git=none", "--no-dry-run", "--loglevel=http")
    installer.npm("ci", *kinds, *options, doing=doing, cwd=files)
    (files / "node_modules").mkdir(exist_ok=True)
    _require_only_locked(recipe.lock, files / "node_modules" / ".package-lock.json")


def _require_only_locked(lock: File, record: Path) -> None:
    """Compare npm's record with the lock: a package's own shrinkwrap can ask for more."""
    locked = json.loads(lock.data)["packages"]
    installed = json.loads(record.read_bytes())["packages"] if record.exists() else {}
    for place, entry in installed.items():
        if place not in locked or entry.get("integrity") != locked[place].get("integrity"):
            raise PackagesError(f"npm installed {place[:200]!r}, which is not in {lock.path}.")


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
