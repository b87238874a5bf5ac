"""One call to a role, whichever provider plays it."""

from collections.abc import Mapping
from pathlib import Path

from registry.errors import InputError
from registry.models import providers
from registry.models.agents.run import command_of, home_digest, run_agent, tool_version
from registry.models.output import Schema, asking_for, read_answer
from registry.models.reply import Failure, RawReply, Reply, error_for, usage_of
from registry.models.roles import Role, key_of, scrub, secret_variables

_APIS = {"openai": providers.ask_openai, "anthropic": providers.ask_anthropic}


def require_ready(role: Role, env: Mapping[str, str]) -> None:
    """Raise `needs_missing` unless the role's key, and an agent's tool, are here."""
    key_of(role, env)
    if role.is_agent:
        command_of(role, env)


def snapshot(role: Role, env: Mapping[str, str]) -> dict[str, str | None]:
    """Say what plays the role at this moment, reading its tool and its home afresh."""
    return {
        "provider": role.provider,
        "model": role.model,
        "tool_version": tool_version(role, env) if role.is_agent else None,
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
) -> Reply:
    """Make one attempt, and return its reply or raise a CallError. Neither holds a key."""
    if not role.is_agent:
        report = _APIS[role.provider](role, key_of(role, env), prompt, system, schema, timeout)
    elif workspace is None or not workspace.is_dir():
        raise InputError(f"Role {role.name!r} is an agent, and needs a folder as its workspace.")
    else:
        task = asking_for(schema, f"{system}\n\n{prompt}" if system else prompt)
        report = run_agent(role, task, workspace.resolve(), env, timeout)
    reply, failure = _without_keys(report, role, env)
    # An agent's work may lie wholly in its files.
    if not failure and not role.is_agent and not reply.text.strip():
        failure = Failure("output_empty")
    if not failure:
        output, failure = read_answer(reply.text, schema)
        reply = reply._replace(output=output)
    if failure:
        raise error_for(failure, reply, role.name)
    return reply


def _without_keys(
    report: RawReply, role: Role, env: Mapping[str, str]
) -> tuple[Reply, Failure | None]:
    variables = secret_variables(role)

    def clean(text: str) -> str:
        # JSON and file names can hold lone surrogates, which no stream or database takes.
        return scrub(text, variables, env).encode(errors="replace").decode()

    reply = Reply(
        text=clean(report.text),
        model=clean(report.model) if report.model else None,
        usage=usage_of(report.tokens, role.prices, report.cost),
        seconds=report.seconds,
        commands=tuple(run._replace(command=clean(run.command)) for run in report.commands),
        edits=tuple(edit._replace(path=clean(edit.path)) for edit in report.edits),
    )
    return reply, report.failure and report.failure._replace(detail=clean(report.failure.detail))
