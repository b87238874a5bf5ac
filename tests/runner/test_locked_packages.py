"""A step with `[packages]` loads those packages, matched by hash, and none of the machine's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from registry.runner.packages.installers import PackagesError
from tests.support.package_index import npm_lock
from tests.support.programs import require
from tests.support.projects import needs
from tests.support.registries import set_rule
from tests.support.steps import program_of, run_step

PYTHON = '[packages]\npython = "requirements.lock"\n'
NODE = '[packages]\nnode = "package-lock.json"\n'
# pytest stands for the machine's packages: the Python that is first on PATH has it.
REPORT = """\
import importlib.util, leaf
print(leaf.VERSION, importlib.util.find_spec("pytest") is not None)
"""
MARK = 'import leaf\nopen("ran.txt", "a").write(leaf.VERSION + "\\n")\n'
BLOCK = '# /// script\n# dependencies = ["leaf"]\n# ///\n'


def output(files, cwd, entry=None, **options):
    done = run_step(program_of(files), cwd, entry=entry, **options)
    assert done.exit_code == 0, done.stderr.decode()
    return done.stdout.decode()


@pytest.fixture
def locked(package_index):
    """The files that lock leaf 1.0, while the index also has a later one."""
    package_index.wheel("leaf", "2.0")
    return {"step.toml": PYTHON, "requirements.lock": package_index.wheel("leaf", "1.0")}


def test_python_has_only_the_locked_packages_however_it_is_started(locked, tmp_path):
    here = '"$(dirname "$0")"'
    starts = {
        "plain.py": REPORT,
        "absolute.py": f"#!{sys.executable} -u\n{REPORT}",
        "block.py": BLOCK + REPORT,
        "uv.py": f"#!/usr/bin/env -S uv run --script\n{BLOCK}{REPORT}",
        "child.py": f"import subprocess\nsubprocess.run(['python3', '-c', {REPORT!r}])",
        "python.sh": f"python {here}/plain.py",
        "uv.sh": f"uv run --quiet {here}/block.py",
        "uv-python.sh": f"uv run python -c '{REPORT}'",
    }
    (tmp_path / "leaf.py").write_text("VERSION = 'of the caller'")
    for entry in [*starts, "plain"]:
        assert output(locked | starts, tmp_path, entry) == "1.0 False\n", entry


def test_the_sandbox_has_the_packages_and_cannot_change_them(locked, tmp_path):
    require("bwrap")
    script = REPORT + "import os\nprint(os.access(os.path.dirname(leaf.__file__), os.W_OK))"
    files = locked | {"step.toml": PYTHON + "[sandbox]\n", "s.py": script}
    assert output(files, tmp_path) == "1.0 False\nFalse\n"


def test_a_dependency_has_its_own_packages(locked, package_index, tmp_path):
    base = program_of(locked | {"s.py": REPORT})
    script = 'python3 -c "import leaf; print(leaf.VERSION)"; python3 "$REGISTRY_STEP_BASE/s.py"'
    toml = PYTHON + needs(base=f"base@{base.bundle.digest}")
    files = {"step.toml": toml, "requirements.lock": package_index.wheel("leaf", "2.0")}
    done = run_step(program_of(files | {"s.sh": script}, base=base), tmp_path)
    assert done.stdout == b"2.0\n1.0 False\n"


@pytest.mark.parametrize("lock", ["uv.lock", "s.py.lock", "pylock.toml"])
def test_uvs_locks_are_installed_as_they_stand(lock, package_index, tmp_path):
    package_index.wheel("leaf", "1.0")
    project = '[project]\nname = "s"\nversion = "1"\ndependencies = ["leaf"]\n'
    files = {"s.py": BLOCK + REPORT, "pyproject.toml": project}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    words = {
        "uv.lock": ["lock"],
        "s.py.lock": ["lock", "--script", "s.py"],
        "pylock.toml": ["export", "--output-file", lock],
    }
    uv = [sys.executable, "-m", "uv", "--quiet", *words[lock], "--python", sys.executable]
    subprocess.run(uv, cwd=tmp_path, check=True)
    package_index.wheel("leaf", "2.0")
    files |= {lock: (tmp_path / lock).read_text(), "step.toml": f'[packages]\npython = "{lock}"'}
    assert output(files, tmp_path) == "1.0 False\n"


def test_node_has_only_the_locked_packages_and_runs_no_install_script(package_index, tmp_path):
    require("npm")
    ask = "exports.has = (name) => import(name).then(() => true, () => false);\n"
    ask += "exports.finds = (name) => { try { return !!require(name) } catch { return false } };"
    install = {"postinstall": f"touch {tmp_path}/installed"}
    entry = package_index.npm("leaf", "1.0.0", {"index.js": ask}, scripts=install)
    # Node looks for packages in every folder above the one that asks.
    for folder in (tmp_path, Path(os.environ["REGISTRY_HOME"])):
        (folder / "node_modules/stray").mkdir(parents=True)
        (folder / "node_modules/stray/index.js").touch()
    report = "leaf.has('stray').then((has) => console.log(has, leaf.finds('stray')))"
    starts = {
        "lib/s.cjs": f"const leaf = require('leaf'); {report}",
        "s.mjs": f"import leaf from 'leaf'; {report}",
        "s.sh": f"node -e \"const leaf = require('leaf'); {report}\"",
    }
    files = npm_lock(leaf=entry | {"hasInstallScript": True}) | starts | {"step.toml": NODE}
    for start in starts:
        assert output(files, tmp_path, start) == "false false\n", start
    assert not (tmp_path / "installed").exists()
    require("bwrap")
    assert output(files | {"step.toml": NODE + "[sandbox]"}, tmp_path, "s.mjs") == "false false\n"


def test_other_bytes_than_the_lock_names_are_refused(project, locked, package_index):
    name, ref = project.add(toml=PYTHON, language="python", files=locked)
    package_index.wheel("leaf", "1.0", {"leaf.py": "VERSION = 'changed'"})
    refusal = project.refusal(name)
    assert (refusal["reason"], f"{name}@{refusal['digest']}") == ("packages_failed", ref)
    assert "hash mismatch" in refusal["detail"].lower()


def test_other_bytes_than_npms_lock_names_are_refused(package_index, tmp_path):
    require("npm")
    files = npm_lock(leaf=package_index.npm("leaf", "1.0.0")) | {"step.toml": NODE, "s.js": ""}
    package_index.npm("leaf", "1.0.0", {"index.js": "// changed"})
    with pytest.raises(PackagesError, match="EINTEGRITY"):
        output(files, tmp_path)


def test_a_package_cannot_bring_one_that_the_lock_lacks(package_index, tmp_path):
    require("npm")
    inner = npm_lock(extra=package_index.npm("extra", "1.0.0"))["package-lock.json"]
    leaf = package_index.npm(
        "leaf", "1.0.0", {"npm-shrinkwrap.json": inner}, dependencies={"extra": "1.0.0"}
    )
    entry = {"version": "1.0.0", "integrity": leaf["integrity"], "hasShrinkwrap": True}
    with pytest.raises(PackagesError, match=r"extra', which is not in package-lock\.json"):
        output(npm_lock(leaf=entry) | {"step.toml": NODE, "s.js": ""}, tmp_path)


def test_installing_runs_no_code_of_a_package(package_index, tmp_path):
    mark = f"import pathlib; pathlib.Path({str(tmp_path / 'built')!r}).touch()\n"
    backend = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    lock = package_index.sdist("leaf", "1.0", {"pyproject.toml": backend, "backend.py": mark})
    with pytest.raises(PackagesError) as refused:
        output({"step.toml": PYTHON, "requirements.lock": lock, "s.py": ""}, tmp_path)
    assert not (tmp_path / "built").exists()
    assert "Only wheels" in refused.value.hint
    lock = package_index.wheel("leaf", "2.0", {"leaf.pth": mark, "leaf.py": ""})
    output({"step.toml": PYTHON, "requirements.lock": lock, "s.sh": ":"}, tmp_path)
    assert not (tmp_path / "built").exists()


def test_a_lock_that_a_review_cannot_show_is_not_installed(locked, package_index, tmp_path):
    (tmp_path / "more.txt").write_text(locked["requirements.lock"])
    with pytest.raises(PackagesError) as refused:
        output(locked | {"requirements.lock": f"-r {tmp_path}/more.txt", "s.py": ""}, tmp_path)
    assert package_index.requests == []
    assert "cannot be used as a lock" in refused.value.message


def test_index_settings_reach_the_installer_and_not_the_step(locked, package_index, tmp_path):
    package_index.password = "sesame"
    files = locked | {"s.sh": "env"}
    env = {"UV_DEFAULT_INDEX": f"corp={package_index.url}/simple", "NPM_TOKEN": "sesame"}
    with pytest.raises(PackagesError) as refused:
        output(files, tmp_path, env=env)
    assert "UV_INDEX_NAME_PASSWORD" in str(refused.value.hint), refused.value.message
    env |= {"UV_INDEX_CORP_USERNAME": "user", "UV_INDEX_CORP_PASSWORD": "sesame"}
    seen = output(files, tmp_path, env=env)
    assert ("sesame" in seen, package_index.url in seen, "PATH=" in seen) == (False, False, True)


def test_what_is_missing_is_named_before_anything_is_installed(project, locked, package_index):
    future = '# /// script\n# requires-python = ">=3.99"\n# ///\n'
    name, _ = project.add(language="python", files=locked | {"s.py": future})
    refusal = project.refusal(name)
    assert (refusal["reason"], "Python >=3.99" in refusal["detail"]) == ("needs_missing", True)
    files = npm_lock() | {"s.py": BLOCK + MARK}
    refusal = project.refusal(project.add("half", NODE, language="python", files=files)[0])
    assert refusal["reason"] == "packages_unlocked"
    assert package_index.requests == []


def test_fetch_builds_what_an_offline_run_needs(project, locked, package_index):
    name, _ = project.add(language="python", files=locked | {"s.py": MARK})
    assert "Installing the 1 locked package of requirements.lock" in project("fetch", name).err
    package_index.requests.clear()
    assert (project("run", name, "--offline").code, project.ran) == (0, ["1.0"])
    assert project("packages", "clean", "--json").json["items"][0]["kept"]
    assert project("packages", "clean", "--unused-for", "0s").code == 0
    assert project("check", name, "--offline", "--json").json["reason"] == "packages_failed"
    assert "registry fetch" in project.refusal(name, "--offline")["next"]
    assert package_index.requests == []


def test_the_receipt_and_the_health_result_name_the_environment(project, locked, tmp_path):
    toml = PYTHON + '[[check]]\nname = "imports"\n'
    name, _ = project.add(toml=toml, language="python", files=locked | {"s.py": MARK})
    assert project("run", name).code == 0
    (receipt,) = project.receipts(name, 1)
    cache = Path(os.environ["REGISTRY_HOME"], "cache")
    assert receipt["environments"] == [path.name for path in cache.glob("packages/python-*")]
    # The fingerprint of programs is the same under each, but PATH leads to another Python.
    other = Path(sys.base_prefix)
    (tmp_path / "bin").mkdir()
    subprocess.run(["cp", Path(sys.executable).resolve(), tmp_path / "bin/python3"], check=True)
    (tmp_path / "lib").symlink_to(other / "lib")
    first, rest = project.env["PATH"].split(":", 1)
    assert project("run", name, PATH=f"{first}:{tmp_path}/bin:{rest}").code == 0
    assert project.receipts(name, 2)[1]["environments"] != receipt["environments"]
    results = [json.loads(path.read_bytes())["health"] for path in cache.glob("health/*")]
    assert results == ["healthy", "healthy"]


def test_a_revocation_while_packages_install_stops_the_run(project, locked, package_index):
    name, _ = project.add(language="python", files=locked | {"s.py": MARK})

    def revoke(_):
        package_index.on_download = lambda _: None
        project.registry.revoke(name)

    package_index.on_download = revoke
    assert project.refusal(name)["reason"] == "revoked"


def test_under_the_policy_a_script_without_packages_has_the_standard_library(project):
    script = "import importlib.util as u\nprint(u.find_spec('pytest') is not None)"
    name, base = project.add("locked/step", language="python", files={"s.py": script})
    call = {"s.sh": 'python3 "$REGISTRY_STEP_BASE/s.py"'}
    caller, _ = project.add("caller", needs(base=base), files=call)
    assert [project("run", each).out for each in (name, caller)] == ["True\n"] * 2
    set_rule(project.registry, prefix=f"{project.prefix}/locked", packages="locked")
    assert [project("run", each).out for each in (name, caller)] == ["False\n"] * 2
