"""Calls a role, whether its provider is a model API or a coding agent."""

from collections.abc import Mapping
from pathlib import Path

from registry.errors import InputError
from registry.lab.models import providers
from registry.lab.models.agents.agent_runs import (
    home_digest,
    resolve_command,
    run_agent,
    tool_version,
)
from registry.lab.models.agents.base import Harness
from registry.lab.models.reply import Failure, RawReply, Reply, error_for, price_usage
from registry.lab.models.roles import Role, read_key, redact_keys, secret_variables
from registry.lab.models.structured_output import Schema, prompt_with_schema, read_answer

_APIS = {"openai": providers.ask_openai, "anthropic": providers.ask_anthropic}


def require_ready(role: Role, env: Mapping[str, str]) -> None:
    """Raise `needs_missing` unless the role's key is set and an agent's tool is installed."""
    read_key(role, env)
    if role.is_agent:
        resolve_command(role, env)


def snapshot(
    role: Role, env: Mapping[str, str], versions: dict[object, str] | None = None
) -> dict[str, str | None]:
    """Return the role's provider and model, and an agent's current tool version and home digest.

    Roles that are given the same `versions` ask each tool once, since some take seconds to start.
    """
    versions = {} if versions is None else versions
    tool = role.provider, role.folder, role.command, role.pass_variables
    if role.is_agent and tool not in versions:
        versions[tool] = tool_version(role, env)
    return {
        "provider": role.provider,
        "model": role.model,
        "tool_version": versions.get(tool),
        "home_digest": home_digest(role) if role.is_agent else None,
    }


def call(
    role: Role,
    prompt: str,
    *,
    env: Mapping[str, str],
    timeout: float,
    system: str | None = None,
    schema: Schema | None = None,
    workspace: Path | None = None,
    harness: Harness | None = None,
) -> Reply:
    """Make one attempt. Return the reply or raise CallError, with API keys redacted from both."""
    if not role.is_agent:
        raw = _APIS[role.provider](role, read_key(role, env), prompt, system, schema, timeout)
    elif workspace is None or not workspace.is_dir():
        raise InputError(f"Role {role.name!r} is an agent, and needs a folder as its workspace.")
    else:
        task = prompt_with_schema(schema, f"{system}\n\n{prompt}" if system else prompt)
        raw = run_agent(role, task, workspace.resolve(), env, timeout, harness)
    reply, failure = _redact_keys(raw, role, env)
    if harness and reply.obstacle:
        harness.obstacles.append(reply.obstacle)
    # An agent may reply with nothing, since its work can be all in the files.
    if not failure and not role.is_agent and not reply.text.strip():
        failure = Failure("output_empty")
    if not failure:
        output, failure = read_answer(reply.text, schema, timeout - reply.seconds)
        reply = reply._replace(output=output)
    if failure:
        raise error_for(failure, reply, role.name)
    return reply


def _redact_keys(raw: RawReply, role: Role, env: Mapping[str, str]) -> tuple[Reply, Failure | None]:
    variables = secret_variables(role)

    def clean(text: str) -> str:
        # JSON and file names can hold lone surrogates, which no stream or database takes.
        return redact_keys(text, variables, env).encode(errors="replace").decode()

    reply = Reply(
        text=clean(raw.text),
        model=clean(raw.model) if raw.model else None,
        usage=price_usage(raw.tokens, role.prices, raw.cost),
        seconds=raw.seconds,
        commands=tuple(run._replace(command=clean(run.command)) for run in raw.commands),
        edits=tuple(edit._replace(path=clean(edit.path)) for edit in raw.edits),
        obstacle=raw.obstacle and raw.obstacle._replace(detail=clean(raw.obstacle.detail)),
    )
    return reply, raw.failure and raw.failure._replace(detail=clean(raw.failure.detail))
