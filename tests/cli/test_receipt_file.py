"""`run --receipt` replaces no file but an earlier receipt."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("text", ["a,b\n1,2\n", '{"name": "a package", "id": "1"}'])
def test_a_receipt_replaces_only_a_receipt(project, text):
    name, _ = project.add()
    Path("data").write_text(text)
    assert project.refusal(name, "--receipt", "data", code=64)["code"] == "exists"
    assert (Path("data").read_text(), project.ran) == (text, [])


def test_a_receipt_on_standard_error_leaves_the_log_whole(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with log.open("a") as stream:
        words = [sys.executable, "-m", "registry", "run", "bad name", "--receipt", "/dev/stderr"]
        own = {"REGISTRY_HOME": str(tmp_path), "REGISTRY_URL": "http://localhost:1"}
        subprocess.run(words, stderr=stream, env=os.environ | own)
    assert log.read_text().startswith("earlier\n")
    assert "bad name" in log.read_text()
