"""An environment holds what the review of its lock showed, all of it, or is not built."""

import hashlib
import json
import os
import sys

import pytest

from registry.runner.packages.environments import built, environment_for
from registry.runner.packages.installers import Installer, PackagesError
from registry.runner.packages.recipes import recipes_of
from registry.runner.packages.store import Store
from tests.support.package_index import npm_lock
from tests.support.programs import require
from tests.support.steps import program_of

FALSE = "0" * 64
WHEEL = "leaf-1.0-py3-none-any.whl"


@pytest.fixture
def install(tmp_path):
    """Install the last of these files as a lock, and return the names of the packages."""

    def install(files, installer=Installer):
        kind = "node" if "package.json" in files else "python"
        program = program_of(files | {"step.toml": f'[packages]\n{kind} = "{[*files][-1]}"'})
        store, recipe = Store(tmp_path), recipes_of(program.bundle, program.step)[-1]
        with built(environment_for(recipe, store, Installer()), store, installer()) as folder:
            found = [*folder.glob("lib/*/*/*.dist-info"), *folder.glob("node_modules/[!.]*")]
            return sorted(path.name.partition("-")[0] for path in found)

    return install


def node_lock(root, **entries):
    require("npm")
    packages = {"": root} | {f"node_modules/{name}": entry for name, entry in entries.items()}
    lock = {"lockfileVersion": 3, "packages": packages}
    return {"package.json": json.dumps(root), "package-lock.json": json.dumps(lock)}


def pylock(url, hashes, version="1.0"):
    head = 'lock-version = "1.0"\ncreated-by = "x"\n[[packages]]\nname = "leaf"\n'
    wheel = f'wheels = [{{url = "{url}", hashes = {{{hashes}}}}}]'
    return {"pylock.toml": f'{head}version = "{version}"\n{wheel}'}


@pytest.mark.parametrize("form", ["md5", "sha512", "fragment", "version"])
def test_only_what_the_review_shows_vouches_for_a_wheel(form, install, package_index, tmp_path):
    package_index.wheel("leaf", "1.0")
    url, data = f"{package_index.url}/files/{WHEEL}", package_index.files[WHEEL]
    md5, sha256, sha512 = (hashlib.new(n, data).hexdigest() for n in ("md5", "sha256", "sha512"))
    locks = {
        "md5": pylock(url, f'md5 = "{md5}", sha256 = "{FALSE}"'),
        "sha512": pylock(url, f'sha512 = "{sha512}", sha256 = "{FALSE}"'),
        "fragment": {"r.lock": f"leaf @ {url}#md5={md5} --hash=sha256:{FALSE}"},
        "version": pylock(url, f'sha256 = "{sha256}"', "2.0"),
    }
    with pytest.raises(PackagesError):
        install(locks[form])
    assert not [*tmp_path.glob("packages/python-*")]
    assert install(pylock(url, f'md5 = "{md5}", sha256 = "{sha256}"')) == ["leaf"]


@pytest.mark.parametrize("instead", ["", "other"])
def test_an_environment_that_differs_from_its_lock_is_not_sealed(instead, install, package_index):
    lock = package_index.wheel("leaf", "1.0")
    installed = lock + package_index.wheel(instead, "1.0") if instead else ""

    class Careless(Installer):
        def uv(self, *arguments, **options):
            if arguments[:2] == ("pip", "sync"):
                arguments[2].write_text(installed)
            return super().uv(*arguments, **options)

    with pytest.raises(PackagesError, match=instead or "leaf"):
        install({"r.lock": lock}, Careless)


def test_an_environment_that_release_0_2_sealed_is_not_used():
    program = program_of({"r.lock": "", "step.toml": '[packages]\npython = "r.lock"'})
    parts = [("r.lock", hashlib.sha256(b"").hexdigest())]
    earlier = hashlib.sha256(ascii((1, parts)).encode()).hexdigest()[:32]
    assert earlier not in recipes_of(program.bundle, program.step)[0].prefix


def test_a_package_for_another_platform_is_left_out(install, package_index):
    other = package_index.wheel("other", "1.0").replace(" ", " ; sys_platform == 'win32' ")
    lock = package_index.wheel("leaf", "1.0").replace("==1.0", "==1.0.0") + other
    assert install({"r.lock": lock}) == ["leaf"]


def test_an_index_that_lacks_the_locked_version_does_not_hide_it(
    install, package_index, tmp_path, monkeypatch
):
    package_index.wheel("leaf", "0.1")
    (tmp_path / "extra/leaf").mkdir(parents=True)
    (tmp_path / "extra/leaf/index.html").write_text('<a href="leaf-0.1-py3-none-any.whl">a</a>')
    monkeypatch.setenv("UV_EXTRA_INDEX_URL", (tmp_path / "extra").as_uri())
    assert install({"r.lock": package_index.wheel("leaf", "1.0")}) == ["leaf"]


@pytest.mark.parametrize("fault", ["unavailable", "changed"])
def test_an_optional_package_that_fails_fails_the_build(fault, install, package_index):
    entries = {
        "leaf": package_index.npm("leaf", "1.0.0"),
        "wasm": package_index.npm("wasm", "1.0.0", dependencies={"mac": "*", "runtime": "*"}),
        "mac": package_index.npm("mac", "1.0.0") | {"os": [f"!{sys.platform}"]},
        "runtime": package_index.npm("runtime", "1.0.0"),
    }
    root = {"optionalDependencies": {"leaf": "1.0.0", "wasm": "1.0.0"}}
    files = node_lock(root, **{name: each | {"optional": True} for name, each in entries.items()})
    good = package_index.files["leaf-1.0.0.tgz"]
    if fault == "unavailable":
        package_index.unavailable.add("leaf-1.0.0.tgz")
    package_index.files["leaf-1.0.0.tgz"] = package_index.files["mac-1.0.0.tgz"]
    with pytest.raises(PackagesError, match="node_modules/leaf"):
        install(files)
    package_index.unavailable.clear()
    package_index.files["leaf-1.0.0.tgz"] = good
    assert "leaf" in install(files)


def test_an_archive_of_another_version_than_the_lock_shows_is_refused(install, package_index):
    entry = package_index.npm("leaf", "1.0.0", {"package.json": '{"version": "2.0.0"}'})
    with pytest.raises(PackagesError, match=r"leaf 2\.0\.0"):
        install(node_lock({"dependencies": {"leaf": "*"}}, leaf=entry))


@pytest.mark.parametrize("reachable", ["this machine's", "the lock's"])
def test_a_lock_from_another_mirror_installs(reachable, install, package_index, monkeypatch):
    require("npm")
    here, gone = f"{package_index.url}/npm", "http://localhost:1/mirror"
    ours, theirs = (here, gone) if reachable == "this machine's" else (gone, here)
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", ours)
    entry = package_index.npm("leaf", "1.0.0") | {"resolved": f"{theirs}/leaf/-/leaf-1.0.0.tgz"}
    assert install(npm_lock(leaf=entry)) == ["leaf"]


def test_an_archives_address_and_a_lock_without_peers_install(install, package_index):
    peers = {"peerDependencies": {"absent": "1"}}
    url = f"{package_index.url}/other/leaf/-/leaf-1.0.0.tgz"
    entry = package_index.npm("leaf", "1.0.0", **peers) | peers | {"resolved": url}
    assert install(node_lock({"dependencies": {"leaf": url}}, leaf=entry)) == ["leaf"]


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ({"r.lock": "# Written by `registry packages lock`.\n"}, ">=3.10"),
        ({"r.lock": "#    uv pip compile in --python-version 3.12 --generate-hashes\n"}, ">=3.12"),
        ({"r.lock": "# Written by `registry packages lock`.\n", "s": "#!python3.9"}, "==3.9.*"),
        (
            {
                "r.lock": "# Written by `registry packages lock`.\n",
                "scripts/pyproject.toml": '[project]\nrequires-python = ">=3.12"',
                "scripts/s.py": "",
            },
            ">=3.12",
        ),
        ({"r.lock": ""}, ">=3"),
    ],
)
def test_the_python_is_one_that_the_lock_was_made_for(files, wanted, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(Installer, "uv", lambda _, *words, **__: asked.extend(words) or os.devnull)
    program = program_of(files | {"step.toml": '[packages]\npython = "r.lock"'})
    environment_for(recipes_of(program.bundle, program.step)[0], Store(tmp_path), Installer())
    assert wanted in asked
