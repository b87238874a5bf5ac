"""`check` and `run` start fast because they import little."""

import os
import subprocess
import sys

import pytest

from tests.support.projects import CHECK

HEAVY = {"asyncio", "dataclasses", "inspect", "logging", "concurrent", "difflib", "tarfile"}
ALLOWED_PACKAGES = {"registry", "cryptography", "_cffi_backend", "_openssl"}
PROGRAM = """
import sys
before = set(sys.modules)
from registry.cli.main import main
assert main(sys.argv[1:]) == 0
print(*set(sys.modules) - before)
"""


@pytest.mark.parametrize("words", ["check", "run --locked --wait", "run --offline"])
def test_nothing_heavy_is_imported(project, words):
    name, _ = project.add(toml=CHECK)
    assert project("lock", name).code == project("run", name).code == 0
    command = [sys.executable, "-c", PROGRAM, *words.split(), name]
    printed = subprocess.check_output(command, env=os.environ | project.env, text=True)
    modules = printed.splitlines()[-1].split()
    packages = {module.partition(".")[0] for module in modules}
    assert "registry.runner.gate" in modules
    assert packages - sys.stdlib_module_names <= ALLOWED_PACKAGES
    assert packages & HEAVY == set()
    assert [
        m
        for m in modules
        if m.startswith(
            ("registry.server", "registry.workflow", "registry.bench", "registry.models")
        )
    ] == []
