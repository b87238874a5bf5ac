"""Each adapter against what its real tool printed, as kept by record_agents.py."""

import json
import os
from pathlib import Path

import pytest

from registry.errors import InputError, RegistryError
from registry.lab.models.agents.agent_runs import ADAPTERS
from registry.lab.models.config import parse_model_map
from registry.lab.models.reply import CallError, Edit, Usage
from registry.lab.models.role_call import call, snapshot
from registry.runner.process import Outcome
from tests.lab.models.record_agents import KEY, PROMPT, TOOLS

ENV = {"PATH": os.environ["PATH"], "STAND_IN_KEY": KEY}
REPLAY = """
here=$(dirname "$0")
[ "$1" = --version ] && exec cat "$here/version"
printf '%s\\n' "$@" > "$here/given"; cat > "$here/prompt"; cp -R ~ "$here/left"
env > "$here/variables"
mkdir -p ~/.gemini/tmp/a/chats; cp "$here/chat" ~/.gemini/tmp/a/chats/a.jsonl
touch made.txt notes.txt
cat "$here/stdout"; cat "$here/stderr" >&2
exit $(cat "$here/exit_code")
"""
every_tool = pytest.mark.parametrize("tool", TOOLS)


def recorded(tool, scenario):
    return json.loads((Path(__file__).parent / f"recordings/{tool}.json").read_text())[scenario]


def read(tool, scenario, home, keep=None):
    """Read the first `keep` events, as of a tool that was stopped at the time limit."""
    recording = recorded(tool, scenario)
    streams = ("\n".join(lines) for lines in (recording["stdout"][:keep], recording["stderr"]))
    return ADAPTERS[tool].read(Outcome(124, True, *map(str.encode, streams)), home)


@pytest.fixture
def replay(tmp_path):
    def replay(tool, scenario="success", change=("", ""), **settings):
        workspace = tmp_path / "workspace"
        workspace.mkdir()
        for name, value in recorded(tool, scenario).items():
            text = "\n".join(value) if isinstance(value, list) else str(value)
            (tmp_path / name).write_text(
                text.replace(*change).replace("/workspace", str(workspace))
            )
        (tmp_path / "replay.sh").write_text(REPLAY)
        table = {"provider": tool, "model": TOOLS[tool][0], "command": ["sh", "replay.sh"]}
        table |= {"base_url": f"http://provider{TOOLS[tool][1]}", "key_variable": "STAND_IN_KEY"}
        role = parse_model_map({"roles": {"a": table | settings}}, "map", tmp_path).role("a")
        return call(role, PROMPT, env=ENV, timeout=60, workspace=workspace)

    return replay


@every_tool
def test_the_same_work_reads_the_same_from_every_tool(replay, tool):
    reply = replay(tool)
    assert reply.text == "Done."
    assert reply.model == (None if tool == "codex" else "served-1")
    assert reply.usage == Usage(400, 160, 40, 0.001368 if tool == "claude-code" else None)
    assert [(run.exit_code, run.failed) for run in reply.commands] == [(0, False), (3, True)]
    assert "exit 3" in reply.commands[1].command
    assert reply.edits == (Edit("made.txt", "added"), Edit("notes.txt", "added", reported=True))


@every_tool
def test_the_tool_is_started_as_the_real_one_was(replay, tool, tmp_path):
    replay(tool)
    assert (tmp_path / "given").read_text().splitlines() == recorded(tool, "success")["arguments"]
    assert (tmp_path / "prompt").read_text() == f"Task:\n{PROMPT}"
    assert f"_KEY={KEY}\n" in (tmp_path / "variables").read_text()


@every_tool
def test_the_roles_prices_come_before_the_tools_own(replay, tool):
    reply = replay(tool, prices={"input": 10, "cached": 1, "output": 100})
    assert reply.usage.cost == pytest.approx(0.00656)


def test_a_cost_that_claude_code_guessed_is_unknown(replay):
    reply = replay("claude-code", change=('"costBasis":"list"', '"costBasis":"unknown"'))
    assert reply.usage == Usage(400, 160, 40, None)


def test_pi_names_the_providers_model_only_when_it_differs(replay):
    assert replay("pi", change=('"responseModel":"served-1",', "")).model == "small:7b"


@pytest.mark.parametrize(
    ("tool", "scenario", "code"),
    [
        *((tool, "rejected", "provider_rejected") for tool in TOOLS),
        *((tool, "unauthorized", "provider_unauthorized") for tool in ("codex", "gemini", "pi")),
        *((tool, "rate_limited", "provider_rate_limited") for tool in ("codex", "pi")),
        *((tool, "truncated", "output_truncated") for tool in ("claude-code", "codex", "pi")),
        ("gemini", "refused", "output_refused"),
    ],
)
def test_a_failure_is_named_whatever_the_exit_code(replay, tool, scenario, code):
    with pytest.raises(CallError) as caught:
        replay(tool, scenario)
    assert caught.value.code == code
    assert KEY not in str(vars(caught.value))
    if code.startswith("provider_"):
        assert (caught.value.reply.usage, caught.value.reply.model) == (Usage(), None)


@pytest.mark.parametrize(
    ("tool", "scenario", "code"),
    [
        ("claude-code", "unauthorized", "provider_unauthorized"),
        ("claude-code", "rate_limited", "provider_rate_limited"),
        ("gemini", "rate_limited", "provider_rate_limited"),
    ],
)
def test_time_spent_retrying_is_the_providers_failure(tool, scenario, code, tmp_path):
    assert recorded(tool, scenario)["exit_code"] is None
    assert read(tool, scenario, tmp_path).failure.code == code


@every_tool
def test_a_tool_stopped_at_any_point_has_timed_out_with_usage_unknown(tool, tmp_path):
    for keep in range(len(recorded(tool, "success")["stdout"])):
        report = read(tool, "success", tmp_path, keep)
        assert (report.failure.code, report.tokens.input) == ("timed_out", None)


@every_tool
@pytest.mark.parametrize("printed", [b"", b"Usage: tool\n[]\n", b'{"type": [], "item": 3}'])
def test_exit_0_without_a_result_is_no_success(tool, printed, tmp_path):
    assert ADAPTERS[tool].read(Outcome(0, stdout=printed), tmp_path).failure.code == "agent_failed"


def test_a_roles_arguments_replace_a_default(replay, tmp_path):
    replay("codex", arguments=["--sandbox", "read-only"])
    given = (tmp_path / "given").read_text()
    assert given.endswith("--sandbox\nread-only\n-\n")
    assert "workspace-write" not in given


def gemini_home(folder, settings):
    (folder / "home/.gemini").mkdir(parents=True)
    (folder / "home/.gemini/settings.json").write_text(settings)
    return "home"


def test_a_setting_for_the_base_url_joins_those_of_the_home(replay, tmp_path):
    replay("gemini", home=gemini_home(tmp_path, '{"hooks": {}}'))
    settings = json.loads((tmp_path / "left/.gemini/settings.json").read_text())
    assert settings == {"hooks": {}, "security": {"auth": {"selectedType": "gemini-api-key"}}}


def test_settings_that_cannot_take_it_stop_the_call(replay, tmp_path):
    with pytest.raises(InputError, match=r"no place for security\.auth"):
        replay("gemini", home=gemini_home(tmp_path, '{"security": []}'))
    assert not (tmp_path / "given").exists()


def test_a_snapshot_asks_the_tool_for_its_version(tmp_path):
    table = {"provider": "codex", "model": "m", "command": ["sh", "replay.sh"]}
    role = parse_model_map({"roles": {"a": table}}, "map", tmp_path).role("a")
    (tmp_path / "replay.sh").write_text(REPLAY)
    with pytest.raises(RegistryError, match="--version exited 1"):
        snapshot(role, ENV)
    (tmp_path / "version").write_text("codex-cli 1.2.3\n")
    expected = {"tool_version": "codex-cli 1.2.3", "home_digest": "vanilla"}
    assert snapshot(role, ENV) == {"provider": "codex", "model": "m"} | expected


@pytest.mark.parametrize(
    ("outputs", "code"),
    [(["bwrap: No permissions"] * 2, "sandbox_failed"), (["bwrap: No permissions", "ok"], None)],
)
def test_an_agents_own_sandbox_has_failed_only_if_no_command_started(tmp_path, outputs, code):
    items = (
        {"id": str(n), "type": "command_execution", "aggregated_output": output, "exit_code": 1}
        for n, output in enumerate(outputs)
    )
    events = [*({"item": item} for item in items), {"type": "turn.completed"}]
    stdout = "\n".join(map(json.dumps, events)).encode()
    obstacle = ADAPTERS["codex"].read(Outcome(0, stdout=stdout), tmp_path).obstacle
    assert (obstacle and obstacle.code) == code
