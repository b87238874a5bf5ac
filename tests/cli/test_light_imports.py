"""`check`, `run` and `--help` start fast because they import little."""

import os
import subprocess
import sys

import pytest

from tests.support.projects import CHECK

HEAVY = {"asyncio", "dataclasses", "inspect", "logging", "concurrent", "difflib", "tarfile"}
HEAVY |= {"email", "ssl"}
ALLOWED_PACKAGES = {"registry", "cryptography", "httptools", "_cffi_backend", "_openssl"}
NOT_FOR_HELP = {"chardet", "fastapi", "httpx", "mcp", "numpy", "pydantic", "rich", "scipy"}
LAZY = ("registry.server", "registry.lab.graphs", "registry.lab.bench", "registry.lab.models")
PROGRAM = """
import sys
before = set(sys.modules)
from registry.cli.main import main
assert main(sys.argv[1:]) == 0
print(*set(sys.modules) - before)
"""


def imported_by(*words, env=None):
    command = [sys.executable, "-c", PROGRAM, *words]
    printed = subprocess.check_output(command, env=os.environ | (env or {}), text=True)
    return printed.splitlines()[-1].split()


@pytest.mark.parametrize("words", ["check", "run --locked --wait", "run --offline"])
def test_nothing_heavy_is_imported(project, words):
    name, _ = project.add(toml=CHECK)
    assert project("lock", name).code == project("run", name).code == 0
    modules = imported_by(*words.split(), name, env=project.env)
    packages = {module.partition(".")[0] for module in modules}
    assert "registry.runner.gate" in modules
    # httptools is built with Cython, which registers modules of its own.
    packages = {package for package in packages if "cython" not in package}
    assert packages - sys.stdlib_module_names <= ALLOWED_PACKAGES
    assert packages & HEAVY == set()
    assert [module for module in modules if module.startswith(LAZY)] == []


def test_a_run_loads_no_openssl_backend(project):
    name, _ = project.add(toml=CHECK)
    words = [sys.executable, "-X", "importtime", "-m", "registry", "run", name, "--", "bad"]
    done = subprocess.run(words, env=os.environ | project.env, capture_output=True, text=True)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "registry.runner.gate" in modules) == (3, True)
    assert "cryptography.hazmat.backends.openssl" not in modules


@pytest.mark.parametrize("words", ["--help", "--help --all"])
def test_help_imports_no_server_and_no_extra(words):
    modules = imported_by(*words.split())
    packages = {module.partition(".")[0] for module in modules}
    assert any(module.endswith((".bench", ".graph")) for module in modules) == ("--all" in words)
    assert packages & NOT_FOR_HELP == set()
    assert [module for module in modules if module.startswith(LAZY)] == []
