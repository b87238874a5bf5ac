"""Gemini CLI, through its stream of JSON events and the chat that it saves in its home."""

import re
from collections.abc import Iterator
from contextlib import suppress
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
    provider_failure,
    text_at,
)
from registry.lab.models.roles import Role
from registry.runner.process import Outcome

CHATS = ".gemini/tmp/*/chats/*.jsonl"

_SETTINGS = ".gemini/settings.json"
_BAD_OUTPUT_PREFIXES = {
    "The model response was blocked": "output_refused",
    "The model returned an empty response": "output_empty",
}
_NEED_CONSENT = ("run_shell_command", "write_file", "replace", "mcp_")
_RETRYING = re.compile(r"(?m)^Attempt \d+ failed.*")
_ENDING = re.compile(
    r"(?:\nExit Code: (\d{1,3}))?(\nSignal: .*)?(?:\nBackground PIDs: .*)?"
    r"\nProcess Group PGID: \d+(?:\n</untrusted_context>)?\Z"
)


def _launch(role: Role, key: str | None, home: Path, harness: Harness | None) -> Launch:
    variables = {"GEMINI_API_KEY": key or NO_KEY}
    if role.base_url:
        variables["GOOGLE_GEMINI_BASE_URL"] = role.base_url
        # With an address alone, the tool picks a way to sign in that it then refuses.
        setting = ("security", "auth", "selectedType")
        add_setting(home, _SETTINGS, setting, "gemini-api-key")
    if server := registry_server(harness):
        add_setting(home, _SETTINGS, ("mcpServers", SERVER), server | {"trust": True})
    if harness:
        # The tool starts no MCP server in a folder that it does not trust.
        variables["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        # Otherwise every trial's record would list the host that takes these as refused.
        add_setting(home, _SETTINGS, ("privacy", "usageStatisticsEnabled"), False)
    fixed = ["--output-format=stream-json", "--skip-trust", f"--model={role.model}"]
    return Launch([*fixed, *with_defaults(role, {"--approval-mode": "yolo"})], variables)


def _read(outcome: Outcome, home: Path) -> RawReply:
    events = parse_events(outcome.stdout)
    result = next(reversed(of_type(events, "result")), None)
    uses = of_type(events, "tool_use")
    ends = {text_at(e, "tool_id"): text_at(e, "status") for e in of_type(events, "tool_result")}
    saved = _saved_results(home)
    succeeded = at(result, "status") == "success" and not outcome.exit_code
    return RawReply(
        text=_final_text(events),
        model=_model(object_at(result, "stats", "models")),
        tokens=_tokens(at(result, "stats")),
        failure=None if succeeded else _failure(outcome, events, result),
        commands=tuple(
            _command(use, ends, saved)
            for use in uses
            if use.get("tool_name") == "run_shell_command"
        ),
        written=tuple(
            text_at(use, "parameters", "file_path")
            for use in uses
            if use.get("tool_name") in ("write_file", "replace")
            and ends.get(text_at(use, "tool_id")) == "success"
        ),
        obstacle=obstacle_of(_denied(events)),
    )


def _denied(events: list[Any]) -> Iterator[str]:
    """Name the denied tools, leaving out what a hook blocked and what the model made up."""
    errors = {text_at(e, "tool_id"): at(e, "error") for e in of_type(events, "tool_result")}
    for use in of_type(events, "tool_use"):
        name, error = text_at(use, "tool_name"), errors.get(text_at(use, "tool_id"))
        kind, is_by_hook = at(error, "type"), "execution blocked" in text_at(error, "message")
        # A tool that needs a person's consent is not offered at all.
        is_withheld = kind == "tool_not_registered" and name.startswith(_NEED_CONSENT)
        if is_withheld or (kind == "policy_violation" and not is_by_hook):
            yield name


def _final_text(events: list[Any]) -> str:
    pieces: list[str] = []
    for event in events:
        if event.get("type") == "tool_use":
            pieces.clear()
        elif event.get("role") == "assistant":
            pieces.append(text_at(event, "content"))
    return "".join(pieces)


def _model(by_model: dict[str, Any]) -> str | None:
    """Name the model that did most of the work: the tool gives small chores to others."""
    counts = {name: count_at(stats, "total_tokens") or 0 for name, stats in by_model.items()}
    return max(filter(counts.get, counts), key=counts.__getitem__, default=None)


def _tokens(stats: Any) -> Tokens:
    prompt, total = count_at(stats, "input_tokens"), count_at(stats, "total_tokens")
    # The tool's `output_tokens` leaves out thinking, which is billed as output.
    output = None if prompt is None or total is None or total < prompt else total - prompt
    return Tokens(input=prompt, cached=count_at(stats, "cached"), output=output)


def _saved_results(home: Path) -> dict[str, str]:
    """Read tool results from the saved chat, since the events leave out exit codes."""
    records = []
    for chat in filter(Path.is_file, home.glob(CHATS)):
        with suppress(OSError):
            records += parse_events(chat.read_bytes())
    return {
        text_at(part, "functionResponse", "id"): text
        for record in records
        for part in list_at(record, "content")
        if (text := text_at(part, "functionResponse", "response", "output"))
    }


def _command(use: Any, ends: dict[str, str], saved: dict[str, str]) -> CommandRun:
    command, tool_id = text_at(use, "parameters", "command"), text_at(use, "tool_id")
    ending = _ENDING.search(saved.get(tool_id, "")[-1000:])
    if ending and (ending[1] or not ending[2]):
        code = int(ending[1] or 0)
        return CommandRun(command, code, failed=code != 0)
    return CommandRun(command, failed=True if ending or ends.get(tool_id) == "error" else None)


def _failure(outcome: Outcome, events: list[Any], result: Any) -> Failure:
    errors = [event for event in of_type(events, "error") if event.get("severity") == "error"]
    message = text_at(result, "error", "message") or text_at(
        next(reversed(errors), None), "message"
    )
    for prefix, code in _BAD_OUTPUT_PREFIXES.items():
        if message.startswith(prefix):
            return Failure(code, message)
    if message.startswith("[API Error"):
        # The tool exits with the HTTP status, of which an exit code keeps the low byte.
        statuses = (status for status in range(400, 505) if status % 256 == outcome.exit_code)
        return provider_failure(next(statuses, None), message)
    retries = _RETRYING.findall(outcome.stderr.decode(errors="replace"))
    # Stdout and stderr cannot be put in order, so blame retries only if there was no output at all.
    if retries and not of_type(events, "tool_use") and not _final_text(events):
        return classify_error(retries[-1])
    return exit_failure(outcome, message)


ADAPTER = Adapter("gemini", ".gemini", _launch, _read, Host("generativelanguage.googleapis.com"))
