"""The real Claude Code, Codex and Gemini CLI, on a scratch machine, with a scripted model."""

import json
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.machines import PROGRAMS
from tests.support.stub_provider import Say, StubProvider

KEY = "stand-in-key"
MODELS = {"claude-code": "claude-sonnet-4-5", "codex": "gpt-5.5", "gemini": "gemini-2.5-pro"}


class Conversation(NamedTuple):
    """`results` holds what each tool call gave the model, and `seen` all that it was last sent."""

    code: int
    output: str
    results: list[str]
    seen: str


def shell(agent, command, folder=None):
    """Return the agent's call of its shell tool. Claude Code's takes no folder."""
    tool, key, folder_key = {
        "claude-code": ("Bash", "command", None),
        "codex": ("exec_command", "cmd", "workdir"),
        "gemini": ("run_shell_command", "command", "dir_path"),
    }[agent]
    if folder and not folder_key:
        return tool, {key: f"cd {folder} && {command}"}
    waits = {"yield_time_ms": 30000} if agent == "codex" else {}
    return tool, {key: command} | ({folder_key: str(folder)} if folder else {}) | waits


def mcp(agent, tool, **arguments):
    """Return the agent's call of one of the registry's MCP tools."""
    name = {"claude-code": "mcp__registry__{}", "codex": "mcp__registry.{}"}
    return name.get(agent, "mcp_registry_{}").format(tool), arguments


def scripted(*calls):
    """Return a model, for `StubProvider.script`, that makes these calls in turn and says "Done.".

    A call may be a function that returns one, which lets a test act between two calls.
    """

    def answer(request):
        done = len(tool_results(request.body))
        if not request.body.get("tools") or done >= len(calls):
            return Say("Done.")
        return Say(tool=calls[done]() if callable(calls[done]) else calls[done])

    return answer


def tool_results(value):
    """Return the results of tool calls in a request of any of the three APIs, as JSON texts."""
    if isinstance(value, list):
        return [found for each in value for found in tool_results(each)]
    if not isinstance(value, dict):
        return []
    if value.get("type") in ("tool_result", "function_call_output") or "functionResponse" in value:
        return [json.dumps(value)]
    return tool_results(list(value.values()))


def port_of(url):
    return urlsplit(url).port


def converse(machine, agent, cwd, *calls, prompt="Go.", env=None, options=(), model=None, urls=()):
    """Run one session. It reaches only its model, the registry that `env` names, and `urls`."""
    env = env or {}
    with StubProvider() as provider:
        provider.script(model or scripted(*calls))
        words, variables = _launch(machine, agent, provider.url)
        urls = filter(None, [provider.url, env.get("REGISTRY_URL"), *urls])
        done = machine.run(
            [PROGRAMS[agent], *words, f"--model={MODELS[agent]}", *options],
            ports=list(map(port_of, urls)),
            cwd=cwd,
            env=variables | env,
            stdin=prompt,
        )
    last = next((each.body for each in reversed(provider.requests) if each.body.get("tools")), {})
    return Conversation(done.code, done.out + done.err, tool_results(last), json.dumps(last))


def _launch(machine, agent, url):
    """Each may use its shell and its skills. MCP gets only what the settings grant."""
    if agent == "claude-code":
        variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}
        variables |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
        return ["--print", "--allowedTools=Bash,Skill,Agent"], variables
    if agent == "codex":
        server = f'name="scripted",base_url="{url}/v1",env_key="SCRIPTED_KEY"'
        words = ["exec", "--skip-git-repo-check", f"--config=model_providers.scripted={{{server}}}"]
        return [*words, '--config=model_provider="scripted"'], {"SCRIPTED_KEY": KEY}
    defaults = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
    }
    path = machine.home / ".gemini/settings.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(defaults | json.loads(path.read_text() if path.exists() else "{}")))
    variables = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}
    variables |= {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true"}
    policy = machine.folder / "policy.toml"
    tools = 'toolName = ["run_shell_command", "activate_skill"]'
    policy.write_text(
        f'[[rule]]\n{tools}\ndecision = "allow"\npriority = 500\nallowRedirection = true\n'
    )
    return [f"--policy={policy}"], variables
