"""The `script_registry` fixture, in a test suite that is not this one."""

import os
import subprocess
import sys

SUITE = """
import os, subprocess, sys

from registry import Client


def test_nothing_heavy_is_loaded_before_the_fixture_is_used():
    assert "registry.server" not in sys.modules


def test_the_code_under_test_needs_no_settings(script_registry):
    script_registry.publish("hi", {"hi.sh": "#!/bin/sh\\necho hi\\n"})
    with Client() as client:
        assert client.check("hi").reason == "not_approved"
    script_registry.approve("hi")
    assert subprocess.check_output([sys.executable, "-m", "registry", "run", "hi"]) == b"hi\\n"


def test_each_test_starts_empty(script_registry):
    assert script_registry.client().check("hi").reason == "unknown"


def test_the_users_own_settings_come_back_and_do_not_get_in_the_way():
    from registry.testing import ThrowawayRegistry

    assert os.environ["REGISTRY_TOKEN"] == "the user's own"
    with ThrowawayRegistry() as registry:
        assert registry.client().check("hi").reason == "unknown"
"""


def test_a_users_suite_gets_the_fixture_and_their_home_is_left_alone(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nfilterwarnings = error\n")
    (tmp_path / "test_mine.py").write_text(SUITE)
    own = {
        "REGISTRY_HOME": str(tmp_path / "home"),
        "REGISTRY_TOKEN": "the user's own",
        "REGISTRY_PIN": "sha256:" + "0" * 64,
    }
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=tmp_path,
        env=os.environ | own,
        capture_output=True,
        text=True,
    )
    assert "4 passed" in done.stdout, done.stdout + done.stderr
    assert not (tmp_path / "home").exists()
