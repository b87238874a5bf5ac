"""Installers take from the machine where packages come from, and nothing else."""

import json
import os
import sys

import pytest

from registry.errors import RegistryError
from registry.runner.packages.installers import Installer, PackagesError
from registry.runner.packages.machine_settings import public_index, uv_settings
from tests.support.package_index import npm_lock, serving_index
from tests.support.programs import require
from tests.support.steps import program_of, run_step

PYTHON = {"step.toml": '[packages]\npython = "requirements.lock"\n'}
NODE = {"step.toml": '[packages]\nnode = "package-lock.json"\n'}
UV, PIP = ".config/uv/uv.toml", ".config/pip/pip.conf"
SYSTEM_UV, SYSTEM_PIP = "xdg/uv/uv.toml", "xdg/pip/pip.conf"


@pytest.fixture
def machine(package_index, tmp_path, monkeypatch):
    """Write settings into an empty home, and set variables. No variable names an index."""
    for name in ("UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY", "PIP_CONFIG_FILE", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "xdg"))

    def set_up(settings, **values):
        for name, text in settings.items():
            text = text.format(home=tmp_path, url=package_index.url, **values)
            if name.isupper():
                monkeypatch.setenv(name, text)
            else:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(text)

    return set_up


def resolved(tmp_path):
    (tmp_path / "in.txt").write_text("leaf")
    words = ("pip", "compile", "--no-header", "--no-annotate", "--python", sys.executable)
    return Installer().uv(*words, tmp_path / "in.txt", doing="lock").strip()


@pytest.mark.parametrize(
    "settings",
    [
        {UV: 'compile-bytecode = true\nindex-url = "{url}/simple"'},
        {SYSTEM_UV: '[pip]\ntarget = "{home}/mine"\nindex-url = "{url}/simple"'},
        {"UV_CONFIG_FILE": "{home}/u", "u": '[pip]\nprefix = "{home}"\nindex-url = "{url}/simple"'},
    ],
)
def test_uv_installs_in_the_environment_and_runs_no_package(
    settings, machine, package_index, tmp_path
):
    mark = f"import pathlib; pathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
    lock = package_index.wheel("leaf", "1.0", {"leaf.pth": mark, "leaf.py": ""})
    own = {"mine/own-1.dist-info/RECORD": "own.py,,\n", "mine/own.py": ""}
    machine(settings | own | {"mine/own-1.dist-info/METADATA": "Name: own\nVersion: 1\n"})
    script = 'ls "$(dirname "$(command -v python)")"/../lib/*/site-packages'
    done = run_step(program_of(PYTHON | {"requirements.lock": lock, "s.sh": script}), tmp_path)
    assert b"leaf.py" in done.stdout
    assert ((tmp_path / "ran").exists(), (tmp_path / "mine/own.py").exists()) == (False, True)


@pytest.mark.parametrize(
    "settings",
    [
        {"PIP_INDEX_URL": "{url}/simple", PIP: "[global]\nindex-url = {public}"},
        {PIP: "[global]\rindex_url: {url}/simple", SYSTEM_PIP: "[global]\nindex-url = {public}"},
        {SYSTEM_PIP: "[global]\nindex-url = {public}\n[install]\nextra-index-url =\n {url}/simple"},
        {"PIP_EXTRA_INDEX_URL": "{url}/simple", "UV_DEFAULT_INDEX": "{public}"},
        {"PIP_INDEX_URL": "{public}", "UV_INDEX_URL": "{url}/simple"},
        {"PIP_CONFIG_FILE": "{home}/p", "p": "[global]\nno-index = yes\nfind-links = ~/w /absent"},
        {UV: 'no-index = true\nfind-links = ["../../w"]'},
        {
            UV: 'resolution="lowest"\n[[index]]\nname="a"\nurl="{url}/simple"\ndefault=true',
            SYSTEM_UV: '[[index]]\nname = "a"\nurl = "{public}"\ndefault = true',
        },
    ],
)
def test_the_machines_private_index_comes_before_the_public_one(
    settings, machine, package_index, tmp_path
):
    package_index.wheel("leaf", "0.9")
    package_index.wheel("leaf", "1.0")
    (tmp_path / "w").mkdir()
    for name, data in package_index.files.items():
        (tmp_path / "w" / name).write_bytes(data)
    with serving_index(tmp_path) as public:
        public.wheel("leaf", "9.0")
        machine(settings, public=f"{public.url}/simple")
        assert resolved(tmp_path) == "leaf==1.0"


def test_pips_extra_folder_supplies_only_what_the_indexes_lack(machine, package_index, tmp_path):
    package_index.wheel("leaf", "1.0")
    name = "leaf-1.0-py3-none-any.whl"
    (tmp_path / "w/leaf").mkdir(parents=True)
    (tmp_path / "w/leaf" / name).write_bytes(package_index.files[name])
    (tmp_path / "w/leaf/index.html").write_text(f'<a href="{name}">{name}</a>')

    with serving_index(tmp_path) as index:
        settings = {"PIP_INDEX_URL": "{index}/simple", "PIP_EXTRA_INDEX_URL": "file://{home}/w"}
        machine(settings, index=index.url)
        assert resolved(tmp_path) == "leaf==1.0"
        index.wheel("leaf", "2.0")
        assert resolved(tmp_path) == "leaf==2.0"


def test_pypi_comes_last_wherever_pip_lists_it(machine, package_index):
    machine({"PIP_INDEX_URL": "{url}/simple", "PIP_EXTRA_INDEX_URL": f"{public_index()}/"})
    listed = [
        {"url": f"{package_index.url}/simple"},
        {"url": f"{public_index()}/", "default": True},
    ]
    assert uv_settings(os.environ)["index"] == listed


@pytest.mark.parametrize(
    "settings",
    [
        {UV: 'exclude-newer = "2020-01-01"'},
        {"UV_EXCLUDE_NEWER": "2020-01-01"},
        {PIP: "[install]\nuploaded-prior-to = 2020-01-01T00:00:00Z"},
    ],
)
def test_a_release_cut_off_holds(settings, machine, package_index, tmp_path):
    # The index gives no upload times, so any cut-off rules the release out.
    package_index.wheel("leaf", "1.0")
    machine(settings | {"UV_DEFAULT_INDEX": "{url}/simple"})
    with pytest.raises(PackagesError):
        resolved(tmp_path)


@pytest.mark.parametrize(
    "settings",
    [{UV: "index = 1"}, {UV: "index-url = https://user:sesame@a"}, {PIP: "https://user:sesame@a"}],
)
def test_settings_that_cannot_be_read_are_named_and_not_shown(settings, machine, tmp_path):
    machine(settings | {"UV_OFFLINE": "1"})
    with pytest.raises(RegistryError) as refused:
        resolved(tmp_path)
    assert refused.value.code == "packages_failed"
    assert next(iter(settings)) in refused.value.message
    assert "sesame" not in refused.value.message


def test_npm_takes_its_index_and_password_from_every_npmrc_and_nothing_else(
    machine, package_index, tmp_path
):
    require("npm")
    package_index.password = "sesame"
    leaf = package_index.npm("leaf", "1.0.0", {"cli.js": "#!/bin/echo"}, bin={"leaf": "cli.js"})
    machine(
        {
            "g/etc/npmrc": "registry = {url}/npm/\npackage-lock-only = true",
            ".npmrc": "prefix={home}/g\nbin-links=false\n{host}/:_auth=${{SECRET}}",
            "SECRET": "dXNlcjpzZXNhbWU=",
            "NPM_CONFIG_INSTALL_STRATEGY": "linked",
        },
        host=package_index.url.removeprefix("http:"),
    )
    done = run_step(program_of(npm_lock(leaf=leaf) | NODE | {"s.sh": "leaf"}), tmp_path)
    assert done.stdout.endswith(b"/node_modules/.bin/leaf\n")


def test_npm_gets_cut_offs_and_no_rule_for_resolving(machine, tmp_path):
    require("npm")
    npmrc = "min-release-age=3\nlegacy-peer-deps\n@a:registry={url}\n[x]\nregistry={url}"
    machine({".npmrc": npmrc, "project/package.json": "{{}}", "NPM_CONFIG_TAG": "next"})
    got = json.loads(
        Installer().npm("config", "list", "--json", doing="list", cwd=tmp_path / "project")
    )
    assert got["before"] or got["min-release-age"]
    assert (got["legacy-peer-deps"], got["tag"]) == (False, "latest")
    assert got["@a:registry"] != got["registry"]
