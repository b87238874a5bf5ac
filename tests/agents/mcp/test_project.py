"""The MCP server follows its project's folder, lock file and offline mode."""

from pathlib import Path

import pytest

from registry.agents.mcp.project import Project
from registry.errors import InputError
from registry.runner.run import CheckOptions
from tests.support.agents import connected_agent


def test_a_server_that_starts_at_home_works_in_its_project_under_the_lock(project):
    name, locked = project.add()
    other, _ = project.add("other", files={"README.md": "zebra"})
    assert project("lock", name).code == 0
    _, newer = project.add(files={"README.md": "newer"})
    # The lock file has the pin, and the agent has passed on a variable that is not set.
    env = project.env | {"REGISTRY_PIN": "${REGISTRY_PIN}"}
    with connected_agent("/", env, "--project", str(project.folder), "--locked") as agent:
        done = agent("run", ref=name, args=None, stdin=None, cwd=None, timeout=None).json
        assert (done["ref"], project.ran) == (locked, ["shell"])
        assert agent("show", ref=name).json["ref"] == locked
        for ref in (other, newer):
            assert agent("run", ref=ref).json["reason"] == "not_locked"
            assert agent("show", ref=ref).json["verdict"]["reason"] == "not_locked"
        (found,) = agent("search", query="zebra").json["results"]
        assert (found["reason"], project.ran) == ("not_locked", ["shell"])
        assert agent("search", query="zebra", runnable=True).json["results"] == []
        assert project("lock", name).code == 0
        assert agent("run", ref=name).json["ref"] == newer


def test_offline_it_runs_what_was_fetched_within_the_age_limit(project):
    name, exact = project.add()
    assert [project(*words).code for words in (["lock", name], ["fetch", "--locked"])] == [0, 0]
    project.front.reset()
    with connected_agent(project.folder, project.env, "--locked", "--offline") as agent:
        shown, ran = agent("show", ref=name), agent("run", ref=name)
        found = agent("search", query="anything")
    with connected_agent(project.folder, project.env, "--offline", "--max-age=0") as agent:
        too_old = agent("run", ref=exact)
    assert (project.ran, project.front.requests) == (["shell"], [])
    assert shown.json["ref"] == ran.json["ref"] == exact
    assert name in found.json["next"]
    assert too_old.json["reason"] == "offline_too_long"


def test_the_home_folder_is_a_project_only_when_it_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for start in (tmp_path, tmp_path.parent):
        monkeypatch.chdir(start)
        with pytest.raises(InputError) as refusal:
            Project(None, False, CheckOptions()).resolve(".")
        assert refusal.value.code == "no_project"
    assert Project(Path("~"), False, CheckOptions()).resolve(".") == tmp_path.resolve()
