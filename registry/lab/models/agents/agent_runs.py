"""Runs a coding agent in a workspace, with a temporary home and a minimal environment.

A role's home holds the agent's hooks, skills and instructions. Each call gets its own copy.
"""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from registry.client.files import write_bundle
from registry.core.bundle import Bundle, File, digest_of
from registry.core.step import Host
from registry.errors import InputError, RegistryError
from registry.lab.models.agents import base, claude_code, codex, gemini, pi
from registry.lab.models.agents.base import Harness
from registry.lab.models.agents.edits import edits_between, remove_new_keys, snapshot_files
from registry.lab.models.reply import Failure, RawReply
from registry.lab.models.roles import (
    VANILLA,
    Role,
    key_values,
    read_key,
    redact_keys,
    secret_variables,
)
from registry.runner.cleanup import MARK_VARIABLE, remove_folder
from registry.runner.execute import run_command
from registry.runner.permissions import View
from registry.runner.process import Captured, Outcome
from registry.runner.variables import find_program, step_environment
from registry.sdk.publishing.publish import read_path

ADAPTERS = {
    "claude-code": claude_code.ADAPTER,
    "codex": codex.ADAPTER,
    "gemini": gemini.ADAPTER,
    "pi": pi.ADAPTER,
    "command": base.COMMAND_ADAPTER,
}
MAX_OUTPUT_BYTES = 64 * 2**20
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")

_VERSION_SECONDS = 60
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_INHERITED = (
    *("LANG", "LC_ALL", "TZ", *CERTIFICATE_VARIABLES),
    *_PROXIES,
    *map(str.lower, _PROXIES),
    MARK_VARIABLE,
)


def run_agent(
    role: Role,
    task: str,
    workspace: Path,
    env: Mapping[str, str],
    timeout: float,
    harness: Harness | None = None,
) -> RawReply:
    """Run the agent on a task. Return its reply, with the edits that it made."""
    keys = key_values(secret_variables(role), env)
    before = snapshot_files(workspace, keys)
    raw = _run_tool(role, task, workspace, env, timeout, harness)
    after = snapshot_files(workspace, keys)
    if leaks := remove_new_keys(before, after, keys, workspace):
        raw = raw._replace(failure=Failure("output_holds_key", ", ".join(leaks)))
    return raw._replace(edits=edits_between(before, after, raw.written, workspace))


def resolve_command(role: Role, env: Mapping[str, str]) -> list[str]:
    """Return the command line that starts the role's tool, or raise `needs_missing`."""
    program, *rest = role.command or [ADAPTERS[role.provider].program]
    found = find_program(str(role.folder / program) if "/" in program else program, env)
    if found is None:
        where = "is not an executable file" if "/" in program else "is not on PATH"
        raise RegistryError(
            f"Role {role.name!r} needs {program!r}, which {where}.",
            code="needs_missing",
            hint='Install it, or give its path as the role\'s command = ["./path/to/it"].',
        )
    return [found, *(str(_argument_file(role, argument) or argument) for argument in rest)]


def model_hosts(role: Role) -> tuple[Host, ...]:
    """Return what an agent needs of the network in order to reach its model."""
    usual = host_of(role.base_url) if role.base_url else ADAPTERS[role.provider].host
    return (*filter(None, [usual]), *role.hosts)


def host_of(url: str) -> Host:
    """Return the host of a valid http or https address."""
    parts = urlsplit(url)
    return Host(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))


def refusals(outcome: Outcome) -> set[str]:
    """Return the hosts that a command asked its sandbox for, and did not reach."""
    return {each.host for each in outcome.refused}


def tool_version(role: Role, env: Mapping[str, str]) -> str:
    """Return the tool's --version output or, for the `command` provider, a digest of its files."""
    command = resolve_command(role, env)
    if role.provider == "command":
        files = [
            Path(command[0]),
            *(_argument_file(role, argument) for argument in role.command[1:]),
        ]
        return digest_of(b"".join(_hash(file) for file in files if file))
    with _temporary_home(()) as (home, temporary):
        outcome = run_command(
            [*command, "--version"],
            cwd=home,
            env=minimal_environment(env, home, temporary, role.pass_variables),
            streams=Captured(),
            timeout=_VERSION_SECONDS,
        )
    version = (outcome.stdout.strip() or outcome.stderr.strip()).decode(errors="replace")
    version = " ".join(redact_keys(version, secret_variables(role), env).split())[:200]
    if outcome.exit_code or not version:
        raise RegistryError(
            f"Role {role.name!r}: {command[0]} --version exited {outcome.exit_code} ({version}).",
            code="needs_missing",
            hint="Check that the tool starts with an empty home, and has the Node.js it needs.",
        )
    return version


def require_startable(role: Role, env: Mapping[str, str], harness: Harness) -> None:
    """Refuse a tool that cannot start in a trial, or whose sandbox cannot. Nothing is billed."""
    if not role.is_agent or role.provider == "command":
        return
    if harness.view and not model_hosts(role):
        message = f"Role {role.name!r} could reach no model, since its host is not known."
        hint = 'Add it to the role: hosts = ["api.example.com"]'
        raise RegistryError(message, code="needs_missing", hint=hint)
    with _installed(role, env, harness.workspace, harness) as tool:
        outcome = tool.run(tool.launch.probe or ["--version"], "", _VERSION_SECONDS)
    if outcome.exit_code:
        said = redact_keys(outcome.stderr.decode(errors="replace"), secret_variables(role), env)
        if tool.launch.probe:
            what = "cannot start its own sandbox here, so all of its commands would fail"
            hint = f"Let bubblewrap start, or give the role arguments = [{codex.UNSANDBOXED!r}]."
        else:
            what, hint = "does not start in a trial", "Install it in a `bin` folder on PATH."
        message = f"Role {role.name!r} {what} ({' '.join(said.split())[-300:]})."
        raise RegistryError(message, code="sandbox_failed", hint=hint)


def minimal_environment(
    env: Mapping[str, str], home: Path, temporary: Path, passed: Iterable[str] = ()
) -> dict[str, str]:
    """Return what an agent, and the code that it wrote, may know of the user's variables."""
    inherited = {name: env[name] for name in (*_INHERITED, *passed) if name in env}
    return inherited | {
        "PATH": step_environment(env)["PATH"],
        "HOME": str(home),
        "TMPDIR": str(temporary),
    }


def read_home(role: Role) -> Bundle | None:
    """Read the role's home as it is now. The vanilla home is None."""
    if role.home is None or role.home == VANILLA:
        return None
    folder = role.folder / role.home
    if not role.home or not folder.is_dir():
        hint = f'Give a folder, relative to the model map, or "{VANILLA}" for an empty home.'
        raise InputError(f"{role.home!r} is not a folder.", code="bad_home", hint=hint)
    settings = ADAPTERS[role.provider].settings
    # The tool would run as vanilla, and a benchmark would find that the home changes nothing.
    if not (folder / settings).is_dir():
        raise InputError(
            f"{role.home!r} has no {settings} folder, so {role.provider} would read none of it.",
            code="bad_home",
            hint=f"The folder stands for $HOME: move its files into {role.home}/{settings}.",
        )
    return read_path(folder, follow_links=True).bundle


def home_digest(role: Role) -> str:
    """Return the digest of the role's home, or `vanilla`."""
    home = read_home(role)
    return VANILLA if home is None else home.digest


def own_files_digest(role: Role) -> str:
    """Return one digest of the role's home, and of the files that its command names."""
    files = filter(None, (_argument_file(role, argument) for argument in role.command))
    return digest_of(home_digest(role).encode() + b"".join(map(_hash, files)))


@contextmanager
def _temporary_home(files: Iterable[File]) -> Iterator[tuple[Path, Path]]:
    """Yield a temporary home with these files, and a TMPDIR beside it. Remove both afterwards."""
    root = Path(tempfile.mkdtemp(prefix="registry-agent-"))
    home, temporary = root / "home", root / "tmp"
    try:
        write_bundle(home, files)
        temporary.mkdir()
        yield home, temporary
    finally:
        remove_folder(root)


class _Tool(NamedTuple):
    """A role's tool, with its temporary home made."""

    command: list[str]
    launch: base.Launch
    home: Path
    workspace: Path
    env: Mapping[str, str]
    view: View | None

    def run(self, arguments: Sequence[str], stdin: str, timeout: float) -> Outcome:
        return run_command(
            [*self.command, *arguments],
            cwd=self.workspace,
            env=self.env,
            streams=Captured(stdin.encode(errors="replace"), MAX_OUTPUT_BYTES),
            timeout=timeout,
            view=self.view,
        )


@contextmanager
def _installed(
    role: Role, env: Mapping[str, str], workspace: Path, harness: Harness | None
) -> Iterator[_Tool]:
    command, key = resolve_command(role, env), read_key(role, env)
    with _temporary_home(read_home(role) or ()) as (home, temporary):
        launch = ADAPTERS[role.provider].launch(role, key, home, harness)
        variables = minimal_environment(env, home, temporary, role.pass_variables)
        if harness and harness.registry:
            variables["PATH"] = f"{harness.registry.parent}{os.pathsep}{variables['PATH']}"
        if view := harness.view if harness else None:
            files = filter(None, (_argument_file(role, argument) for argument in role.command[1:]))
            view = view._replace(
                writable=(*view.writable, home, temporary),
                readable=(*view.readable, *files),
                hosts=(*view.hosts, *model_hosts(role)),
            )
        yield _Tool(command, launch, home, workspace, variables | launch.variables, view)


def _run_tool(
    role: Role,
    task: str,
    workspace: Path,
    env: Mapping[str, str],
    timeout: float,
    harness: Harness | None,
) -> RawReply:
    # The tools take a leading slash for one of their own commands.
    if role.provider != "command" and task.lstrip().startswith("/"):
        task = f"Task:\n{task}"
    with _installed(role, env, workspace, harness) as tool:
        outcome = tool.run(tool.launch.arguments, task, timeout)
        raw = ADAPTERS[role.provider].read(outcome, tool.home)
    if harness and (refused := refusals(outcome)):
        harness.refused.update(refused)
        if raw.failure:
            said = f"{raw.failure.detail} The sandbox refused {', '.join(sorted(refused))}"
            raw = raw._replace(failure=raw.failure._replace(detail=f"{said}: see the role's hosts"))
    if outcome.truncated and not outcome.timed_out:
        detail = f"the tool wrote more than {MAX_OUTPUT_BYTES >> 20} MiB"
        raw = raw._replace(text="", failure=Failure("output_truncated", detail))
    return raw._replace(seconds=outcome.startup_seconds + outcome.execution_seconds)


def _argument_file(role: Role, argument: str) -> Path | None:
    """Return the absolute path if this argument names a file beside the model map."""
    file = role.folder / argument
    # Unlike Path.is_file, this accepts an argument that is too long to be a path.
    return file if os.path.isfile(file) else None  # noqa: PTH113


def _hash(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
