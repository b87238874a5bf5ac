"""What surrounds an arm's agents in a trial: its sandbox, and its way to the arm's steps."""

import os
import shlex
import site
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from registry.core.names import parse_reference
from registry.core.step import Host
from registry.core.verdict import TRUSTED
from registry.errors import RegistryError
from registry.lab.bench.cases import NO_CASE
from registry.lab.bench.config import Arm
from registry.lab.bench.gateway import Gateway
from registry.lab.bench.workspace import RunContext, stderr_tail
from registry.lab.models.agents.agent_runs import host_of, minimal_environment, require_startable
from registry.lab.models.agents.base import Harness
from registry.lab.models.reply import at, json_or_none, list_at, text_at
from registry.lab.models.role_call import require_ready
from registry.runner.execute import run_command
from registry.runner.process import Captured

#: The folder beside a workspace that holds the stand-ins for a graph's effects.
STAND_INS = "stand-ins"


@contextmanager
def harnessed(
    context: RunContext, arm: Arm, workspace: Path, hosts: tuple[Host, ...] = ()
) -> Iterator[tuple[Harness, Gateway | None]]:
    """Yield the harness for one attempt, and the gateway if the arm has steps.

    `hosts` are those that the task lists.
    """
    own = workspace.with_name("registry")
    with ExitStack() as stack:
        program = gateway = None
        if arm.steps:
            digests = context.snapshot.digests
            steps = {parse_reference(each).name: digests[each] for each in arm.steps}
            gateway = stack.enter_context(Gateway(context.session, steps))
            program = _write_program(own, gateway, context.session.settings.pin())
            hosts = (*hosts, host_of(gateway.url))
        # Mount these but not their parent, or the agent could replace the workspace with a link.
        view = context.view_of(hosts, workspace, own, workspace.with_name(STAND_INS))
        yield Harness(workspace, program, view, [], set()), gateway


def require_equipped(context: RunContext, arm: Arm) -> None:
    """Refuse if a key, an agent or one of its steps would fail in every trial."""
    bench = context.snapshot.bench
    for role in arm.roles:
        require_ready(role, context.env)
    if not arm.has_agent:
        return
    if arm.steps and not find_spec("mcp"):
        hint = "Install the mcp extra: pip install 'script-registry[mcp]'"
        raise bench.error(f"arms.{arm.name}.steps", "needs the MCP server", hint, "missing_extra")
    with context.workspace(NO_CASE) as folder, harnessed(context, arm, folder) as (harness, _):
        if harness.registry:
            _require_steps_usable(context, arm, harness)
        for role in arm.roles:
            require_startable(role, context.env, harness)


def _require_steps_usable(context: RunContext, arm: Arm, harness: Harness) -> None:
    """Check each step in the environment of the agent, which differs from ours."""
    outcome = run_command(
        [str(harness.registry), "check", "--json", *arm.steps],
        cwd=harness.workspace,
        env=minimal_environment(context.env, harness.workspace, harness.workspace),
        streams=Captured(),
        timeout=context.snapshot.bench.budgets.command_seconds,
        view=harness.view,
    )
    answer = json_or_none(outcome.stdout)
    for verdict in list_at(answer, "verdicts") or [answer]:
        if at(verdict, "reason") not in TRUSTED:
            why = text_at(verdict, "detail") or stderr_tail(outcome)
            message = f"The arm {arm.name} cannot use {text_at(verdict, 'name') or 'its steps'}."
            hint = "An agent's steps get its variables, and see only what it sees."
            if harness.view:
                hint += " Root cannot nest sandboxes: run as another user, or with sandbox = false."
            raise RegistryError(f"{message} {why}", code="shakeout_failed", hint=hint)


def _write_program(folder: Path, gateway: Gateway, pin: str) -> Path:
    """Write a `registry` with its settings in it, since agents pass on different variables."""
    searched = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    variables = {
        "REGISTRY_URL": gateway.url,
        "REGISTRY_TOKEN": gateway.token,
        "REGISTRY_PIN": pin,
        "REGISTRY_HOME": str(folder / "home"),
        # The agent has another HOME, where `pip install --user` put nothing.
        "PYTHONUSERBASE": site.getuserbase(),
        # It must find the same copy of the package as this process did.
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, searched)),
    }
    settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    python = shlex.quote(sys.executable)
    program = folder / "bin" / "registry"
    program.parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\nexport {settings}\nexec {python} -P -m registry "$@"\n')
    program.chmod(0o700)
    return program
