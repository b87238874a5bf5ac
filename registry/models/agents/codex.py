"""Codex CLI, through `codex exec --json`. Its events name neither the model nor a cost."""

import json
from pathlib import Path
from typing import Any

from registry.models.agents.base import (
    NO_KEY,
    Adapter,
    Launch,
    classify_error,
    exit_failure,
    of_type,
    parse_events,
    with_defaults,
)
from registry.models.reply import (
    CommandRun,
    Failure,
    RawReply,
    Tokens,
    at,
    count_at,
    list_at,
    text_at,
)
from registry.models.roles import Role
from registry.runner.process import Outcome

_USAGE = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
_INCOMPLETE = {"max_output_tokens": "output_truncated", "content_filter": "output_refused"}


def _launch(role: Role, key: str | None, _home: Path) -> Launch:
    arguments = ["exec", "--json", "--ephemeral", "--skip-git-repo-check", f"--model={role.model}"]
    if role.base_url:
        server = f'name="registry",base_url={json.dumps(role.base_url)},env_key="CODEX_API_KEY"'
        arguments.append(f"--config=model_providers.registry={{{server}}}")
        arguments.append('--config=model_provider="registry"')
    options = with_defaults(role, {"--sandbox": "workspace-write"})
    return Launch([*arguments, *options, "-"], {"CODEX_API_KEY": key or NO_KEY})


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


ADAPTER = Adapter("codex", ".codex", _launch, _read)
