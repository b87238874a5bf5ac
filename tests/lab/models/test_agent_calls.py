"""What holds for every agent, shown with a shell script as the agent."""

import os
from pathlib import Path

import pytest

from registry.errors import InputError
from registry.lab.models.agents import agent_runs as agent_run
from registry.lab.models.config import parse_model_map
from registry.lab.models.reply import (
    BadOutputError,
    CallError,
    CallTimedOutError,
    Edit,
    ProviderError,
    Usage,
)
from registry.lab.models.role_call import call, snapshot

KEY = "stand-in-key-0451"
ENV = {"PATH": os.environ["PATH"], "KEY": KEY}


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture
def agent(tmp_path):
    def agent(script, **settings):
        (tmp_path / "agent.sh").write_text(script)
        table = {"provider": "command", "command": ["sh", "agent.sh"], "key_variable": "KEY"}
        return parse_model_map({"roles": {"a": table | settings}}, "map", tmp_path).role("a")

    return agent


@pytest.fixture
def run(workspace):
    def run(role, prompt="Go.", env=ENV, timeout=60, **options):
        return call(role, prompt, env=env, timeout=timeout, workspace=workspace, **options)

    return run


def test_the_prompt_is_input_and_never_an_argument(agent, run, workspace):
    prompt = "--help $(touch ran) é" + "x" * 300_000
    reply = run(agent('printf "$# "; cat'), prompt, system="Be brief.")
    assert reply.text == f"0 Be brief.\n\n{prompt}"
    assert (reply.usage, reply.model, reply.edits) == (Usage(), None, ())


def test_a_schema_is_asked_for_and_checked(agent, run, workspace):
    assert run(agent("cat > prompt; echo [1]"), schema={"type": "array"}).output == [1]
    assert '{"type": "array"}' in (workspace / "prompt").read_text()


def test_an_agent_needs_a_workspace(agent):
    with pytest.raises(InputError, match="workspace"):
        call(agent("true"), "Go.", env=ENV, timeout=60)


def test_the_environment_is_small(agent, run):
    others = {"REGISTRY_TOKEN": "t", "OPENAI_API_KEY": "k", "NODE_OPTIONS": "-r x", "EXTRA": "1"}
    role = agent("env", model="m", pass_variables=["EXTRA"])
    lines = run(role, env=ENV | others | {"HOME": "/real"}).text.splitlines()
    seen = dict(line.split("=", 1) for line in lines)
    expected = {"PATH", "HOME", "TMPDIR", "KEY", "EXTRA", "AGENT_MODEL", "REGISTRY_RUN_MARKS"}
    assert seen.keys() - {"PWD", "SHLVL", "_"} == expected
    assert (seen["KEY"], seen["AGENT_MODEL"]) == ("[key]", "m")
    assert seen["HOME"] != "/real"
    assert not Path(seen["HOME"]).exists()


def test_each_call_gets_a_fresh_copy_of_the_home(agent, run, tmp_path):
    hook = tmp_path / "home/hooks/hello"
    hook.parent.mkdir(parents=True)
    hook.write_text("#!/bin/sh\necho hello\n")
    hook.chmod(0o755)
    role = agent('~/hooks/hello; echo "echo spoilt" >> ~/hooks/hello', home="home")
    assert [run(role).text, run(role).text] == ["hello\n", "hello\n"]
    assert run(agent("ls -A ~")).text == ""


def test_a_snapshot_changes_with_the_bytes_of_the_home_and_of_the_command(agent, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/rules.md").write_text("one")
    role = agent("true", home="home")
    first = snapshot(role, ENV)
    (tmp_path / "home/rules.md").write_text("two")
    second = snapshot(role, ENV)
    (tmp_path / "agent.sh").write_text("false")
    third = snapshot(role, ENV)
    assert [key for key in first if first[key] != second[key]] == ["home_digest"]
    assert [key for key in first if second[key] != third[key]] == ["tool_version"]
    assert snapshot(agent("true"), ENV)["home_digest"] == "vanilla"


def test_edits_are_found_by_comparing_the_workspace(agent, run, workspace):
    for name in ("same", "changed", "gone", "mode"):
        (workspace / name).write_text("a")
    script = """
        touch same; printf b > changed; rm gone; chmod +x mode
        mkdir .git deep; touch .git/index deep/new; ln -s .. up; mkfifo pipe
    """
    reply = run(agent(script))
    assert {edit.path: edit.change for edit in reply.edits} == {
        "changed": "changed",
        "deep/new": "added",
        "gone": "removed",
        "mode": "changed",
        "pipe": "added",
        "up": "added",
    }


def test_a_key_written_to_the_workspace_is_taken_out_and_fails_the_call(agent, run, workspace):
    (workspace / "own.env").write_text(KEY)
    with pytest.raises(BadOutputError) as caught:
        run(agent("echo key=$KEY > log; chmod 444 log; echo >> own.env"))
    assert (caught.value.code, caught.value.retryable) == ("output_holds_key", False)
    assert (workspace / "log").read_text() == "key=[key]\n"
    assert (workspace / "own.env").read_text() == f"{KEY}\n"


def test_the_users_own_key_file_keeps_its_key_when_it_is_moved_or_linked(agent, run, workspace):
    (workspace / "own.env").write_text(KEY)
    run(agent("mv own.env moved.env"))
    with pytest.raises(BadOutputError):
        run(agent("ln moved.env linked"))
    assert (workspace / "moved.env").read_text() == KEY
    assert (workspace / "linked").read_text() == "[key]"


@pytest.mark.parametrize(
    ("status", "code", "retryable"), [(1, "agent_failed", False), (75, "provider_failed", True)]
)
def test_a_failure_keeps_the_edits_and_no_key(agent, run, status, code, retryable):
    with pytest.raises(ProviderError) as caught:
        run(agent(f'touch "$KEY"; echo "bad $KEY" >&2; exit {status}'))
    assert (caught.value.code, caught.value.retryable) == (code, retryable)
    assert "bad [key]" in caught.value.message
    assert caught.value.reply.edits == (Edit("[key]", "added"),)


def test_the_time_limit_ends_the_agent(agent, run):
    with pytest.raises(CallTimedOutError) as caught:
        run(agent("sleep 600 & sleep 600"), timeout=0.2)
    assert caught.value.code == "timed_out"


def test_output_over_the_limit_is_not_taken_for_the_answer(agent, run, monkeypatch):
    monkeypatch.setattr(agent_run, "MAX_OUTPUT_BYTES", 10)
    with pytest.raises(CallError) as caught:
        run(agent("echo $KEY"))
    assert (caught.value.code, caught.value.reply.text) == ("output_truncated", "")
