"""Claude Code, through `claude --print` and its stream of JSON events."""

import re
from collections.abc import Iterator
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
    amount_at,
    at,
    count_at,
    list_at,
    object_at,
    provider_failure,
    sum_tokens,
    text_at,
)
from registry.lab.models.roles import Role
from registry.runner.process import Outcome

_USAGE = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
_EDIT_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
# Allow all of these: none can do more than Bash, and a denied tool leaves a trial unscored.
_TRIAL_TOOLS = (*_EDIT_TOOLS, "Read", "Glob", "Grep", "Skill", "Agent", "WebFetch", "WebSearch")
_STATE = ".claude.json"


def _launch(role: Role, key: str | None, home: Path, harness: Harness | None) -> Launch:
    # A subscription's token is not taken as an API key.
    is_token = role.key_variable in ("CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN")
    variables = {
        str(role.key_variable) if is_token else "ANTHROPIC_API_KEY": key or NO_KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    # Otherwise the model may begin, and even finish, before a server has listed its tools.
    variables |= {"MCP_CONNECTION_NONBLOCKING": "0", "MCP_CONNECT_TIMEOUT_MS": "60000"}
    if role.base_url:
        variables["ANTHROPIC_BASE_URL"] = role.base_url
    fixed = ["--print", "--output-format=stream-json", "--verbose", "--no-session-persistence"]
    # Without a grant, every call of an MCP server is denied.
    servers = (re.sub(r"[^\w-]", "_", name) for name in _own_servers(home))
    allowed = ["Bash", *(_TRIAL_TOOLS if harness else ()), *(f"mcp__{name}" for name in servers)]
    defaults = {"--permission-mode": "acceptEdits", "--allowedTools": ",".join(allowed)}
    options = with_defaults(role, defaults)
    if server := registry_server(harness):
        add_setting(home, _STATE, ("mcpServers", SERVER), server)
        options.append(f"--allowedTools=mcp__{SERVER}")
    return Launch([*fixed, f"--model={role.model}", *options], variables)


def _own_servers(home: Path) -> dict[str, Any]:
    return object_at(read_settings(home, _STATE), "mcpServers")


def _read(outcome: Outcome, _home: Path) -> RawReply:
    events = parse_events(outcome.stdout)
    result = next(reversed(of_type(events, "result")), None)
    answers = of_type(events, "assistant")
    uses = of_type((b for e in answers for b in list_at(e, "message", "content")), "tool_use")
    ends = {
        text_at(block, "tool_use_id"): (block, event)
        for event in of_type(events, "user")
        for block in of_type(list_at(event, "message", "content"), "tool_result")
    }
    ended = [(use, *ends.get(text_at(use, "id"), (None, None))) for use in uses]
    # Unlike `usage`, this includes what subagents spent.
    by_model = list(object_at(result, "modelUsage").values())
    guessed = any(at(usage, "costBasis") == "unknown" for usage in by_model)
    failure = _failure(outcome, events, result)
    return RawReply(
        text="" if failure else text_at(result, "result"),
        model=_model(answers),
        tokens=sum_tokens(by_model, *_USAGE),
        cost=None if guessed else amount_at(result, "total_cost_usd"),
        failure=failure,
        commands=tuple(_command(*each) for each in ended if each[0].get("name") == "Bash"),
        written=tuple(
            text_at(use, "input", "file_path") or text_at(use, "input", "notebook_path")
            for use, end, _ in ended
            if use.get("name") in _EDIT_TOOLS and end and not end.get("is_error")
        ),
        obstacle=obstacle_of(
            _denied(events, result),
            [text_at(end, "content") for use, end, _ in ended if use.get("name") == "Bash"],
        ),
    )


def _denied(events: list[Any], result: Any) -> Iterator[str]:
    """Name the denied tools. What a hook blocked is left out, since hooks are part of the arm."""
    for server in (each for event in events for each in list_at(event, "mcp_servers")):
        if (at(server, "name"), at(server, "status")) == (SERVER, "failed"):
            yield f"mcp__{SERVER}, which did not start"
    notes = (note for event in events for note in list_at(event, "tool_result_meta"))
    by_hook = {text_at(note, "id") for note in notes if at(note, "refused_by") == "hook"}
    for denial in list_at(result, "permission_denials"):
        if text_at(denial, "tool_use_id") not in by_hook:
            yield text_at(denial, "tool_name")


def _model(answers: list[Any]) -> str:
    """Name the models that answered, leaving out subagents and the tool's own messages."""
    names = {text_at(e, "message", "model") for e in answers if not e.get("parent_tool_use_id")}
    return ", ".join(sorted(names - {"", "<synthetic>"}))


def _command(use: Any, end: Any, event: Any) -> CommandRun:
    command, details = text_at(use, "input", "command"), object_at(event, "tool_use_result")
    if end is None or details.get("backgroundTaskId"):
        return CommandRun(command)
    if end.get("is_error"):
        code = re.match(r"Exit code (\d{1,3})\b", text_at(end, "content"))
        return CommandRun(command, int(code[1]) if code else None, failed=True)
    # The tool hides an exit code that it takes for harmless, such as grep's 1.
    return CommandRun(command, None if details.get("returnCodeInterpretation") else 0, failed=False)


def _failure(outcome: Outcome, events: list[Any], result: Any) -> Failure | None:
    if result is None:
        if events and events[-1].get("subtype") == "api_retry":
            status = count_at(events[-1], "error_status")
            return provider_failure(status, f"still retrying: {text_at(events[-1], 'error')}")
        return exit_failure(outcome)
    if not result.get("is_error"):
        return exit_failure(outcome) if outcome.exit_code else None
    message = text_at(result, "result") or text_at(result, "subtype")
    if result.get("stop_reason") == "refusal":
        return Failure("output_refused", message)
    cut_off = at(next(reversed(of_type(events, "assistant")), None), "error") == "max_output_tokens"
    if cut_off or text_at(result, "subtype").startswith("error_max_"):
        return Failure("output_truncated", message)
    status = count_at(result, "api_error_status")
    if status or result.get("terminal_reason") == "api_error":
        return provider_failure(status, message)
    return exit_failure(outcome, message)


ADAPTER = Adapter("claude", ".claude", _launch, _read, Host("api.anthropic.com"))
