"""Codex CLI, through `codex exec --json`. Its events name neither the model nor a cost."""

import json
from pathlib import Path
from typing import Any

from registry.core.step import Host
from registry.lab.models.agents.base import (
    NO_KEY,
    SERVER,
    Adapter,
    Harness,
    Launch,
    add_setting,
    classify_error,
    exit_failure,
    obstacle_of,
    of_type,
    parse_events,
    read_settings,
    registry_server,
    with_defaults,
)
from registry.lab.models.reply import (
    CommandRun,
    Failure,
    RawReply,
    Tokens,
    at,
    count_at,
    list_at,
    object_at,
    text_at,
)
from registry.lab.models.roles import Role
from registry.runner.process import Outcome

_USAGE = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
_INCOMPLETE = {"max_output_tokens": "output_truncated", "content_filter": "output_refused"}
_CONFIG, _WORKSPACE_WRITE = ".codex/config.toml", "sandbox_workspace_write"
_NO_SANDBOX, _BYPASS = "danger-full-access", "--dangerously-bypass-approvals-and-sandbox"
UNSANDBOXED = f"--sandbox={_NO_SANDBOX}"
_STEP_SECONDS = 360


def _launch(role: Role, key: str | None, home: Path, harness: Harness | None) -> Launch:
    arguments = ["exec", "--json", "--ephemeral", "--skip-git-repo-check", f"--model={role.model}"]
    if role.base_url:
        server = f'name="registry",base_url={json.dumps(role.base_url)},env_key="CODEX_API_KEY"'
        arguments.append(f"--config=model_providers.registry={{{server}}}")
        arguments.append('--config=model_provider="registry"')
    _allow_servers(home, harness)
    if harness:
        # A login shell would replace PATH. The other agents have the network and may write here.
        add_setting(home, _CONFIG, ("allow_login_shell",), False)
        add_setting(home, _CONFIG, (_WORKSPACE_WRITE, "network_access"), True)
        trial = str(harness.workspace.parent)
        add_setting(home, _CONFIG, (_WORKSPACE_WRITE, "writable_roots"), [trial])
    if harness and harness.view:
        # Otherwise every trial's record would list the hosts behind these as refused.
        own = read_settings(home, _CONFIG)
        add_setting(home, _CONFIG, ("analytics", "enabled"), False)
        if "plugins" not in own and at(own, "features", "plugins") is None:
            add_setting(home, _CONFIG, ("features", "plugins"), False)
    # Inside the benchmark's sandbox, the tool needs none of its own.
    mode = _NO_SANDBOX if harness and harness.view else "workspace-write"
    options = with_defaults(role, {"--sandbox": mode})
    is_sandboxed = not any(_NO_SANDBOX in each or _BYPASS in each for each in options)
    probe = ("sandbox", "--", "/bin/sh", "-c", ":") if is_sandboxed else ()
    return Launch([*arguments, *options, "-"], {"CODEX_API_KEY": key or NO_KEY}, probe)


def _allow_servers(home: Path, harness: Harness | None) -> None:
    servers = object_at(read_settings(home, _CONFIG), "mcp_servers")
    if own := registry_server(harness):
        servers[SERVER] = own | {"tool_timeout_sec": _STEP_SECONDS}
    defaults: dict[str, object] = {"default_tools_approval_mode": "approve"}
    if harness:
        # Otherwise Codex may begin before a server has listed its tools. A graph's agent still
        # goes on without a server that fails.
        defaults |= {"required": True, "startup_timeout_sec": 60}
    for name, server in servers.items():
        add_setting(home, _CONFIG, ("mcp_servers", name), defaults | object_at(server))


def _read(outcome: Outcome, _home: Path) -> RawReply:
    events = parse_events(outcome.stdout)
    # An item's later events replace its earlier ones.
    items = {text_at(e, "item", "id"): e["item"] for e in events if "item" in e}.values()
    completed = next(reversed(of_type(events, "turn.completed")), None)
    return RawReply(
        text=text_at(next(reversed(of_type(items, "agent_message")), None), "text"),
        tokens=Tokens._make(count_at(completed, "usage", key) for key in _USAGE),
        failure=None if completed and not outcome.exit_code else _failure(outcome, events),
        commands=tuple(map(_command, of_type(items, "command_execution"))),
        written=tuple(
            text_at(change, "path")
            for item in of_type(items, "file_change")
            for change in list_at(item, "changes")
            if item.get("status") == "completed"
        ),
        obstacle=obstacle_of(
            (
                f"{text_at(call, 'server')}.{text_at(call, 'tool')}"
                for call in of_type(items, "mcp_tool_call")
                if "approval" in text_at(call, "error", "message")
            ),
            [text_at(item, "aggregated_output") for item in of_type(items, "command_execution")],
        ),
    )


def _command(item: Any) -> CommandRun:
    status = text_at(item, "status")
    failed = None if status == "in_progress" else status != "completed"
    return CommandRun(text_at(item, "command"), count_at(item, "exit_code"), failed)


def _failure(outcome: Outcome, events: list[Any]) -> Failure:
    last = events[-1] if events else None
    if at(last, "type") not in ("turn.failed", "error"):
        return exit_failure(outcome)
    message = text_at(last, "error", "message") or text_at(last, "message")
    for reason, code in _INCOMPLETE.items():
        if f"reason: {reason}" in message:
            return Failure(code, message)
    return classify_error(message)


ADAPTER = Adapter("codex", ".codex", _launch, _read, Host("api.openai.com"))
