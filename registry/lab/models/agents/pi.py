"""Pi, through `pi --print --mode json`. It exits 0 even when its provider fails."""

from pathlib import Path
from typing import Any

from registry.lab.models.agents.base import (
    NO_KEY,
    SERVER,
    Adapter,
    Harness,
    Launch,
    add_setting,
    classify_error,
    exit_failure,
    of_type,
    parse_events,
    registry_server,
)
from registry.lab.models.reply import (
    CommandRun,
    Failure,
    RawReply,
    amount_at,
    at,
    count_at,
    joined_text,
    list_at,
    sum_tokens,
    text_at,
)
from registry.lab.models.roles import Role
from registry.runner.process import Outcome


def _launch(role: Role, key: str | None, home: Path, harness: Harness | None) -> Launch:
    variable = role.key_variable or "OPENAI_API_KEY"
    arguments = ["--print", "--mode", "json", "--no-session", "--offline"]
    if role.base_url:
        server = {
            "baseUrl": role.base_url,
            "api": "openai-completions",
            "apiKey": f"${variable}",
            "models": [{"id": role.model}],
        }
        add_setting(home, ".pi/agent/models.json", ("providers", "registry"), server)
        arguments += ["--provider", "registry"]
    if own := registry_server(harness):
        entry = own | {"exposure": "direct"}
        add_setting(home, ".pi/agent/mcp.json", ("mcpServers", SERVER), entry)
    arguments += ["--model", str(role.model), *role.arguments]
    return Launch(arguments, {variable: key or NO_KEY})


def _read(outcome: Outcome, _home: Path) -> RawReply:
    events = parse_events(outcome.stdout)
    messages = [at(event, "message") for event in of_type(events, "message_end")]
    answers = [message for message in messages if at(message, "role") == "assistant"]
    last = answers[-1] if answers else None
    uses = of_type(events, "tool_execution_start")
    ends = {text_at(end, "toolCallId"): end for end in of_type(events, "tool_execution_end")}
    ended = [(use, ends.get(text_at(use, "toolCallId"))) for use in uses]
    # After a timeout, the request in flight was never counted, so the usage is unknown.
    usages = [] if outcome.timed_out else [at(answer, "usage") for answer in answers]
    return RawReply(
        text=joined_text(list_at(last, "content")),
        model=_model(answers),
        tokens=sum_tokens(usages, "input", "cacheRead", "cacheWrite", "output"),
        # The tool gives 0 for a model whose prices it does not know.
        cost=sum(amount_at(usage, "cost", "total") or 0 for usage in usages) or None,
        failure=_failure(outcome, last),
        commands=tuple(_command(use, end) for use, end in ended if use.get("toolName") == "bash"),
        written=tuple(
            text_at(use, "args", "path")
            for use, end in ended
            if use.get("toolName") in ("write", "edit") and end and not end.get("isError")
        ),
    )


def _model(answers: list[Any]) -> str:
    """The tool gives `responseModel` only where the provider's differs from the one asked for."""
    answered = (answer for answer in answers if answer.get("responseId"))
    names = {text_at(each, "responseModel") or text_at(each, "model") for each in answered}
    return ", ".join(sorted(names))


def _command(use: Any, end: Any) -> CommandRun:
    code = count_at(end, "result", "structuredContent", "exit_code")
    failed = None if end is None else bool(end.get("isError"))
    return CommandRun(text_at(use, "args", "command"), code, failed)


def _failure(outcome: Outcome, last: Any) -> Failure | None:
    stop, message = text_at(last, "stopReason"), text_at(last, "errorMessage")
    if at(last, "rawStopReason") in ("refusal", "content_filter"):
        return Failure("output_refused", message)
    if stop == "error":
        return classify_error(message)
    if outcome.exit_code or stop not in ("stop", "length"):
        return exit_failure(outcome, message)
    return Failure("output_truncated") if stop == "length" else None


ADAPTER = Adapter("pi", ".pi", _launch, _read)
