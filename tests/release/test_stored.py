"""What earlier releases stored opens whole: database, backup, home, lock file, cohort and run."""

import json
import shutil
from pathlib import Path

import pytest

from registry.client.settings import load_settings
from registry.home import Home
from tests.release.make_stored import STORED, results_of
from tests.support.commands import server_process
from tests.support.databases import KINDS


@pytest.fixture(params=sorted(STORED.iterdir()), ids=lambda folder: folder.name)
def expected(request, tmp_path, monkeypatch):
    """Copy one release's files into the test's folder, and make its home the client's."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("REGISTRY_HOME", str(tmp_path / "home"))
    return json.loads((tmp_path / "expected.json").read_text())


def assert_whole(cli, expected, folder, database, restored=False):
    assert cli("fsck", env=database).code == 0
    token = load_settings(home=Home.at(folder / "home")).token
    with server_process(folder, env=database) as server:
        env = {"REGISTRY_URL": server.url, "REGISTRY_TOKEN": token, "REGISTRY_PIN": expected["pin"]}
        if restored:
            assert cli("log", "confirm", expected["head"]["hash"], env=env).code == 0
        assert cli("log", "verify", "--json", env=env).json["head"] == expected["head"]
        for ref, reason in expected["reasons"].items():
            assert cli("check", ref, "--json", env=env).json["reason"] == reason
        assert cli("run", "--locked", "hello", "--", "again", env=env).out == "hello again\n"
        assert "hello" in cli("search", "hello", env=env).out
        report = cli("bench", "report", expected["cohort"], "--json", env=env).json
        assert results_of(report) == expected["results"]
        assert cli("bench", "reconcile", "bench", env=env).code == 0
        if "reuse" in expected:
            (comparison,) = cli("bench", "report", "reuse", "--json", env=env).json["comparisons"]
            assert comparison["reuse"] == expected["reuse"]
        assert cli("graph", "show", expected["run"], "--json", env=env).json["outcome"] == "failed"
        resumed = cli("graph", "resume", expected["run"], env=env | {"READY": "yes"})
        assert (resumed.code, resumed.out.strip()) == (0, "ready")


def test_the_sqlite_file_opens(cli, expected, tmp_path):
    database = {"REGISTRY_DATABASE_URL": f"sqlite:///{tmp_path}/registry.db"}
    assert_whole(cli, expected, tmp_path, database)


@pytest.mark.parametrize("kind", KINDS)
def test_the_backup_restores(cli, expected, tmp_path, new_database, kind):
    database = {"REGISTRY_DATABASE_URL": new_database(kind)}
    assert cli("restore", "backup", "--keep-tokens", env=database).code == 0
    assert_whole(cli, expected, tmp_path, database, restored=True)


def test_the_home_and_lock_file_run_a_step_with_no_server(cli, expected):
    assert load_settings().pin() == expected["pin"]
    assert cli("run", "--locked", "--offline", "--max-age", "100y", "hello").code == 0
    assert Path("ran.txt").read_text() == "hello \n"


def test_the_exported_log_verifies(cli, expected):
    done = cli("log", "verify", "log-export", "--pin", expected["pin"], "--json")
    assert (done.code, done.json["head"]) == (0, expected["head"])


def test_the_export_gives_the_same_results(cli, expected):
    assert results_of(cli("bench", "report", "export.json", "--json").json) == expected["results"]
