"""An installed skill gets its locked packages, and is verified with them."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.package_index import npm_lock
from tests.support.programs import require

SKILL = Path("skills/tool")
STEP = '[packages]\npython = "requirements.lock"\nnode = "js/package-lock.json"\n'


@pytest.fixture
def here(sqlite_registry, package_index, cli):
    node = npm_lock(leaf=package_index.npm("leaf", "1.0.0", {"index.js": "exports.v = 'node'"}))
    files = {f"js/{path}": text for path, text in node.items()} | {
        "step.toml": STEP,
        "requirements.lock": package_index.wheel("leaf", "1.0"),
        "go.py": "import leaf\nprint(leaf.VERSION)\n",
        "go.js": "console.log(require('leaf').v)\n",
    }
    sqlite_registry.publish("tool", files)
    sqlite_registry.approve("tool")

    def command(*words):
        return cli(*words, env=sqlite_registry.env)

    assert command("install", "tool", "--to", SKILL).code == 0
    return command


def printed(*words):
    return subprocess.check_output(words, text=True)


def test_its_scripts_find_the_packages_and_it_still_verifies(here):
    assert printed(SKILL / ".venv/bin/python", SKILL / "go.py") == "1.0\n"
    assert printed(require("node"), SKILL / "go.js") == "node\n"
    assert here("verify", "tool", SKILL).code == 0
    assert here("install", "tool", "--to", SKILL, "--json").json["changed"] is False
    assert here("packages", "clean", "--unused-for=0s").code == 0
    assert here("verify", "tool", SKILL).code == 0


def edit_a_package():
    (module,) = (SKILL / ".venv").glob("lib/*/site-packages/leaf.py")
    module.chmod(0o644)
    module.write_text("VERSION = 'edited'\n")


def link_to_a_copy():
    target = (SKILL / ".venv").readlink()
    copy = Path("elsewhere", target.parent.name, "files").absolute()
    shutil.copytree(target, copy, symlinks=True)
    (SKILL / ".venv").unlink()
    (SKILL / ".venv").symlink_to(copy)


def link_to_another_lock():
    (SKILL / ".venv").unlink()
    (SKILL / ".venv").symlink_to((SKILL / "node_modules").readlink())


@pytest.mark.parametrize("spoil", [edit_a_package, link_to_a_copy, link_to_another_lock])
def test_other_packages_do_not_verify_and_install_mends_that(here, spoil):
    spoil()
    done = here("verify", "tool", SKILL)
    assert (done.code != 0, "changed: .venv" in done.out + done.err) == (True, True)
    assert here("install", "tool", "--to", SKILL).code == 0
    assert printed(SKILL / ".venv/bin/python", SKILL / "go.py") == "1.0\n"
    assert here("verify", "tool", SKILL).code == 0


def test_a_failed_build_leaves_the_installed_version(here, sqlite_registry):
    lock = f"leaf==1.0 --hash=sha256:{'0' * 64}\n"
    step = '[packages]\npython = "requirements.lock"\n'
    sqlite_registry.publish("tool", {"step.toml": step, "requirements.lock": lock, "a.py": ""})
    sqlite_registry.approve("tool")
    before = sorted(each.name for each in SKILL.iterdir())
    done = here("install", "tool", "--to", SKILL)
    assert (done.code, "(packages_failed)" in done.err) == (77, True)
    assert sorted(each.name for each in SKILL.iterdir()) == before
