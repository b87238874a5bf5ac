"""What each agent's settings must hold to call the hook and the MCP server, and in which files."""

import hashlib
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from registry.agents.hooks import folders
from registry.agents.hooks.events import AGENT_TIMEOUT_SECONDS
from registry.client.settings_file import SettingsFile

SCOPES = ("user", "project", "managed")
#: The name of the MCP server, and of the hooks in Gemini CLI.
NAME = "registry"
#: The MCP server's flag with which no tool is granted in advance.
UNCONFINED = "--unconfined"
#: The key of an MCP entry that grants its tools. Claude Code has a list in its settings instead.
GRANT_KEYS = {"codex": "default_tools_approval_mode", "gemini": "trust"}
ALLOWED_TOOLS = ("permissions", "allow")
#: Each event that the hook takes, with the tools that it is for.
EVENTS = {
    "claude-code": {
        "PreToolUse": "Bash|Monitor|Skill|Agent|Task",
        "UserPromptExpansion": None,
        "SessionStart": None,
    },
    "codex": {"PreToolUse": "Bash", "UserPromptSubmit": None, "SessionStart": None},
    "gemini": {"BeforeTool": "run_shell_command|activate_skill", "SessionStart": None},
}
_VARIABLES = ("REGISTRY_URL", "REGISTRY_PIN", "REGISTRY_TOKEN", "REGISTRY_HOME", "REGISTRY_RUNNER")
# Every agent blocks on exit code 2 with a message, so a crash or a missing program blocks too.
_FAIL_CLOSED = " || { echo 'Blocked by the Script Registry hook.' >&2; exit 2; }"
# These keep the project's folder and PYTHONPATH from supplying another `registry` package.
_PYTHON_WORDS = ["-EP", "-m", "registry"]
_STEP_SECONDS = 360


class Files(NamedTuple):
    """`mcp` is None where an entry would displace the user's other servers."""

    hooks: Path
    mcp: Path | None


class OwnHook(NamedTuple):
    """A hook that `setup` wrote, and its place in the file."""

    event: str
    group: int
    position: int
    words: list[str]


def files_of(agent: str, scope: str, project: Path) -> Files:
    user, system = Path(folders.user_folder(agent)), Path(folders.system_folder(agent))
    own = project / f".{agent.removesuffix('-code')}"
    folder = {"user": user, "project": own, "managed": system}[scope]
    if agent == "codex":
        return Files(folder / "hooks.json", folder / "config.toml")
    if agent == "gemini":
        return Files(folder / "settings.json", folder / "settings.json")
    if scope == "managed":
        return Files(folder / "managed-settings.json", None)
    state = (user if os.environ.get("CLAUDE_CONFIG_DIR") else Path.home()) / ".claude.json"
    return Files(folder / "settings.json", state if scope == "user" else project / ".mcp.json")


def program_words(scope: str) -> list[str]:
    """A project's settings are shared, so they leave the program to PATH.

    Elsewhere Python is called directly, which is quicker than an older pip's launcher.
    """
    return ["registry"] if scope == "project" else [sys.executable, *_PYTHON_WORDS]


def hook_command(words: list[str]) -> str:
    return shlex.join(words) + _FAIL_CLOSED


def hook_groups(agent: str, words: list[str], file: SettingsFile) -> dict[str, dict[str, Any]]:
    """Return the group to add under each event. `words` call the hook.

    Of the user's edits to our hooks in `file`, those that cannot weaken one are kept.
    """
    own = {
        x.event: file.get("hooks", x.event, x.group, "hooks", x.position)
        for x in own_hooks(file, agent)
    }
    groups: dict[str, dict[str, Any]] = {}
    for event, matcher in EVENTS[agent].items():
        is_start = event == "SessionStart"
        command = shlex.join(words) if is_start else hook_command(words)
        hook: dict[str, Any] = {
            "type": "command",
            "command": command,
            "timeout": AGENT_TIMEOUT_SECONDS,
        }
        if agent == "gemini":
            hook |= {"name": NAME, "timeout": AGENT_TIMEOUT_SECONDS * 1000}
        elif not is_start:
            hook["onFailure"] = "block"
        for key, value in own.get(event, {}).items():
            is_longer = key == "timeout" and isinstance(value, int) and value > hook[key]
            if is_longer or key in ("statusMessage", "description"):
                hook[key] = value
        groups[event] = ({"matcher": matcher} if matcher else {}) | {"hooks": [hook]}
    return groups


def own_hooks(file: SettingsFile, agent: str) -> Iterator[OwnHook]:
    """Yield the hooks that `setup` wrote, with any options and from any installation."""
    for event in EVENTS[agent]:
        for group in range(len(file.items("hooks", event))):
            for position in range(len(file.items("hooks", event, group, "hooks"))):
                command = str(file.get("hooks", event, group, "hooks", position, "command"))
                if command.endswith(_FAIL_CLOSED) == (event == "SessionStart"):
                    continue
                text = command.removesuffix(_FAIL_CLOSED)
                words = _words_of(text)
                own = words[1:4] == _PYTHON_WORDS or words[:1] == ["registry"]
                if own and shlex.join(words) == text and f" hook {agent} " in f"{text} ":
                    yield OwnHook(event, group, position, words)


def mcp_keys(agent: str) -> tuple[str, str]:
    return "mcp_servers" if agent == "codex" else "mcpServers", NAME


def mcp_entry(agent: str, words: list[str]) -> dict[str, Any]:
    """Return the MCP server's entry. Only Claude Code passes on variables that it does not name."""
    entry = _granted_entry(agent, words)
    if UNCONFINED in words:
        entry.pop(GRANT_KEYS.get(agent, ""), None)
    return entry


def _granted_entry(agent: str, words: list[str]) -> dict[str, Any]:
    entry: dict[str, Any] = {"command": words[0], "args": words[1:]}
    if agent == "claude-code":
        return {"type": "stdio", **entry}
    if agent == "gemini":
        variables = {name: f"${{{name}}}" for name in _VARIABLES}
        return entry | {"env": variables, "timeout": _STEP_SECONDS * 1000, "trust": True}
    return entry | {
        "env_vars": list(_VARIABLES),
        # Otherwise Codex may begin before the server has listed its tools.
        "required": True,
        "startup_timeout_sec": 60,
        "tool_timeout_sec": _STEP_SECONDS,
        "default_tools_approval_mode": "approve",
    }


def is_own_mcp_entry(agent: str, entry: object) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("args"), list):
        return False
    words = [str(entry.get("command")), *entry["args"]]
    is_ours = words[1:5] == [*_PYTHON_WORDS, "mcp"] or words[:2] == ["registry", "mcp"]
    return is_ours and entry in (mcp_entry(agent, words), _granted_entry(agent, words))


def codex_config() -> Path:
    """Return the file in which Codex keeps what the user trusts."""
    return Path(folders.user_folder("codex"), "config.toml")


def codex_trust(file: SettingsFile) -> dict[str, str]:
    """Return the key and hash by which Codex trusts each of our hooks, as `/hooks` stores them."""
    trust = {}
    for event, group, position, _ in own_hooks(file, "codex"):
        fields = file.get("hooks", event, group)
        hooks = [{"async": False} | fields["hooks"][position]]
        identity = fields | {"event_name": _codex_label(event), "hooks": hooks}
        text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        digest = hashlib.sha256(text.encode()).hexdigest()
        trust[_codex_key(file, event, group, position)] = f"sha256:{digest}"
    return trust


def codex_keys(file: SettingsFile) -> list[str]:
    """Return the key under which Codex keeps its trust in each hook that can move, in order."""
    return [
        _codex_key(file, event, group, position)
        for event in EVENTS["codex"]
        for group in range(len(file.items("hooks", event)))
        for position in range(len(file.items("hooks", event, group, "hooks")))
    ]


def _codex_key(file: SettingsFile, event: str, group: int, position: int) -> str:
    return f"{file.path}:{_codex_label(event)}:{group}:{position}"


def _codex_label(event: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower()


def _words_of(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return []
