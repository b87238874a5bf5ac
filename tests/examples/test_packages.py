"""The examples with packages run. The index is a loopback one, filled from this machine."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import tomlkit

from tests.support.programs import ROOT, require


def files_in(folder, pattern, base):
    return {str(path.relative_to(base)): path.read_text() for path in folder.rglob(pattern)}


def offer_tomlkit(index, version):
    folder = Path(tomlkit.__file__).parent
    index.wheel("tomlkit", version, files_in(folder, "*.py", folder.parent))


def offer_semver(index, version):
    """npm depends on it, and so has a copy."""
    paths = json.dumps([str(Path(require("npm")).resolve())])
    words = [require("node"), "-p", f"require.resolve('semver', {{paths: {paths}}})"]
    folder = Path(subprocess.check_output(words, text=True).strip()).parent
    index.npm("semver", version, files_in(folder, "*.js", folder))


@pytest.mark.parametrize(
    ("name", "lock", "offer"),
    [
        ("set-toml-key", "requirements.lock", offer_tomlkit),
        ("next-version", "package-lock.json", offer_semver),
    ],
)
def test_an_example_is_healthy_with_its_one_package(
    cli, package_index, tmp_path, name, lock, offer
):
    folder = shutil.copytree(ROOT / "examples" / name, tmp_path / name)
    (package,) = cli("packages", "list", folder, "--json").json["items"]
    assert package["source"] is None
    # These are not the published archive's bytes, so they need a lock of their own.
    offer(package_index, package["version"])
    assert cli("health", folder, "--json").json["code"] == "packages_failed"
    (folder / lock).unlink()
    assert cli("packages", "lock", folder).code == 0
    assert cli("health", folder, "--json").json["health"] == "healthy"
