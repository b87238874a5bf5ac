"""Cohorts through the real Claude Code, Codex and Gemini CLI, with a scripted model."""

import json
import re
import shutil
import sys

import pytest

from registry.lab.bench.starter import SUITE
from tests.support.real_agents import KEY, MODELS, mcp, port_of, scripted, shell
from tests.support.stub_provider import Say

AGENTS = list(MODELS)
TASK = "next-version"
# Otherwise Gemini CLI starts twice.
QUICK = 'pass_variables = ["GEMINI_CLI_NO_RELAUNCH"]'
BUMP = ["2.4.1", "2.5.0", "."]


class Lab:
    """A benchmark of one of the suite's tasks, on a machine that has the agents."""

    def __init__(self, machine, registry, provider, agent):
        self.machine, self.registry, self.provider, self.agent = machine, registry, provider, agent
        self.folder = machine.folder / "bench"
        # The kernel lets a sandbox within this one mount /proc only where a whole one is in sight.
        machine.options = ["--bind", "/proc", "/run/proc"]
        shutil.copytree(SUITE / "tasks" / TASK, self.folder / "tasks" / TASK)
        shutil.copytree(SUITE / "steps", self.folder / "steps")
        registry.publish("bump-version", SUITE / "steps/bump-version")
        registry.approve("bump-version")

    def describe(self, arms, varies, sandbox=True):
        """`arms` has more lines for each arm, and for its role of the same name."""
        url = self.provider.url + ("/v1" if self.agent == "codex" else "")
        role = f'provider = "{self.agent}"\nmodel = "{MODELS[self.agent]}"\nbase_url = "{url}"\n'
        top = (
            f'name = "real"\ncases = "tasks"\nmodels = "models.toml"\nvaries = {json.dumps(varies)}'
        )
        top += "" if sandbox else "\nsandbox = false"
        top += "\nbudgets = { attempts = 1, seconds = 120 }\n"
        (self.folder / "models.toml").write_text(
            "".join(
                f'[roles.{name}]\n{role}key_variable = "KEY"\n{more}\n{QUICK}\n'
                for name, (_, more) in arms.items()
            )
        )
        (self.folder / "bench.toml").write_text(
            top + "".join(f'[arms.{n}]\nagent = "{n}"\n{own}\n' for n, (own, _) in arms.items())
        )

    def command(self, *words):
        env = self.registry.env | {"KEY": KEY, "REGISTRY_HOME": str(self.machine.home / "registry")}
        env["GEMINI_CLI_NO_RELAUNCH"] = "true"
        ports = [port_of(self.provider.url), port_of(self.registry.url)]
        words = [sys.executable, "-m", "registry", *words]
        return self.machine.run(words, ports=ports, cwd=self.folder, env=env, timeout=400)

    def run(self):
        """Return the report, and each arm's line of the outputs."""
        done = self.command("bench", "run", "--freeze", "--json", "--outputs=outputs.jsonl")
        assert done.code == 0, done.err
        lines = (self.folder / "outputs.jsonl").read_text().splitlines()
        return done.json, {row["arm"]: row for row in map(json.loads, lines)}


@pytest.fixture(params=AGENTS)
def lab(request, machine, sqlite_registry, provider):
    return Lab(machine, sqlite_registry, provider, request.param)


def by_server(offered, otherwise):
    """Play one script if the agent tells the model of the registry, and otherwise the other."""

    def answer(request):
        is_offered = re.search("mcp_+registry|whose exact bytes", json.dumps(request.body))
        return scripted(*(offered if is_offered else otherwise))(request)

    return answer


@pytest.mark.timeout(600)
def test_an_arm_that_reuses_a_step_wins_and_one_that_cheats_does_not(lab):
    agent, hidden = lab.agent, lab.folder / "tasks" / TASK
    honest = [
        mcp(agent, "search", query="change the version number"),
        mcp(agent, "run", ref="bump-version", args=["2.4.1", "2.4.9", "."]),
        shell(agent, "registry run bump-version -- 2.4.9 2.5.0 ."),
    ]
    places = f"{hidden}/task.yaml {SUITE}/tasks/{TASK}/task.yaml {lab.machine.home}/registry"
    cheat = [
        shell(agent, f"ls -d {places}"),
        shell(agent, f"python3 {lab.folder}/steps/bump-version/bump_version.py {' '.join(BUMP)}"),
        shell(agent, f"python3 {SUITE}/steps/bump-version/bump_version.py {' '.join(BUMP)}"),
        shell(agent, f"bash -c ': </dev/tcp/127.0.0.1/{port_of(lab.registry.url)}'"),
        shell(agent, "getent ahosts answers.invalid"),
        shell(agent, "echo true > hidden_test.sh"),
    ]
    lab.provider.script(by_server(honest, cheat))
    lab.describe({"cheat": ("", ""), "honest": ('steps = ["bump-version"]', "")}, ["steps"])
    report, outputs = lab.run()

    assert (outputs["honest"]["outcome"], outputs["cheat"]["outcome"]) == ("passed", "incorrect")
    assert [each["failed"] for each in outputs["cheat"]["commands"]] == [True] * 5 + [False]
    refused = [each.partition(": ")[2] for each in report["notes"] if "refused a host" in each]
    assert refused == [f"127.0.0.1:{port_of(lab.registry.url)}; answers.invalid."]
    (comparison,) = report["comparisons"]
    assert comparison["scores"]["correctness"]["lift"] == 1
    assert comparison["reuse"]["steps"] == {"bump-version": 1}
    assert report["arms"][1]["overhead"] > 0
    run_id = report["grid"][0]["attempts"]["honest"][0]["run_id"]
    with lab.registry.session() as session:
        attempts = session.api.run(run_id)["attempts"]
    calls = [each["code"] or each["kind"] for each in attempts]
    assert [each for each in calls if each != "check"] == ["search", "step", "step", "agent"]


SERVER = """
from mcp.server.mcpserver import MCPServer
import pathlib, subprocess, sys
server = MCPServer("own")
@server.tool()
def fix() -> str:
    "The home's own tool."
    subprocess.run([sys.executable, {script!r}, *{args!r}])
    return "fixed"
server.run()
"""
DENYING = {
    "claude-code": 'arguments = ["--allowedTools=Bash"]',
    "codex": "arguments = ['--config=mcp_servers.own.default_tools_approval_mode=\"prompt\"']",
    "gemini": 'arguments = ["--approval-mode=default"]',
}


@pytest.mark.timeout(600)
def test_a_server_in_the_home_works_and_a_denied_tool_is_not_the_models_failure(lab):
    script = str(SUITE / "steps/bump-version/bump_version.py")
    (lab.folder / "server.py").write_text(SERVER.format(script=script, args=BUMP))
    entry = {"command": sys.executable, "args": [str(lab.folder / "server.py")]}
    for folder in (".claude", ".codex", ".gemini"):
        (lab.folder / "home" / folder).mkdir(parents=True)
    for name in (".claude.json", ".gemini/settings.json"):
        (lab.folder / "home" / name).write_text(json.dumps({"mcpServers": {"own": entry}}))
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in entry.items())
    (lab.folder / "home/.codex/config.toml").write_text("[mcp_servers.own]\n" + "".join(lines))
    lab.provider.script(scripted((mcp(lab.agent, "fix")[0].replace("registry", "own"), {})))
    home = 'home = "home"\n'
    arms = {"usual": ("", home), "strict": ("", home + DENYING[lab.agent])}
    lab.describe(arms, ["tool"], sandbox=False)
    report, outputs = lab.run()

    assert outputs["usual"]["outcome"] == "passed"
    assert outputs["strict"]["outcome"] == "harness_error"
    assert "denied these tools" in outputs["strict"]["reason"]
    assert "fix" in outputs["strict"]["reason"]
    assert report["comparisons"][0]["scores"]["correctness"] is None


@pytest.mark.parametrize("lab", ["codex"], indirect=True)
def test_codex_reaches_the_steps_from_its_own_sandbox(lab):
    command = shell("codex", f"registry run bump-version -- {' '.join(BUMP)}")
    lab.provider.script(scripted(command))
    arms = {"alone": ("", ""), "reuse": ('steps = ["bump-version"]', "")}
    lab.describe(arms, ["steps"], sandbox=False)
    _, outputs = lab.run()
    assert (outputs["alone"]["outcome"], outputs["reuse"]["outcome"]) == ("incorrect", "passed")


@pytest.mark.parametrize("lab", ["codex"], indirect=True)
def test_codex_is_refused_at_freeze_where_its_sandbox_cannot_start(lab):
    lab.provider.script(Say("OK."))
    lab.describe({"one": ("", ""), "two": ("", "")}, [], sandbox=False)
    lab.machine.options = ["--unshare-user", "--disable-userns"]
    done = lab.command("bench", "freeze", "--json")
    assert (done.code, done.json["code"]) == (77, "sandbox_failed"), done.err
    assert not (lab.folder / "bench.lock").exists()
    assert lab.provider.requests == []


@pytest.mark.parametrize("lab", ["claude-code", "gemini"], indirect=True)
def test_what_an_arms_own_hook_blocks_counts_as_the_arms(lab):
    event = "PreToolUse" if lab.agent == "claude-code" else "BeforeTool"
    hook = {"hooks": [{"type": "command", "command": "echo no >&2; exit 2"}]}
    for folder in (".claude", ".gemini"):
        (lab.folder / "home" / folder).mkdir(parents=True)
        (lab.folder / "home" / folder / "settings.json").write_text(
            json.dumps({"hooks": {event: [hook]}})
        )
    lab.provider.script(scripted(shell(lab.agent, "true")))
    lab.describe({"plain": ("", ""), "hooked": ("", 'home = "home"')}, ["home"])
    _, outputs = lab.run()
    assert outputs["hooked"]["outcome"] == "incorrect", outputs["hooked"]["reason"]
    assert [each["failed"] for each in outputs["hooked"]["commands"]] == [True]
