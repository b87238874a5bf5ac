"""Executing a program from its private copy, in the caller's folder and any declared sandbox."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from registry.core.scripts import EntryPoint
from registry.errors import InputError, RegistryError
from registry.runner.environment import (
    command_for,
    for_entry,
    found_programs,
    missing_to_start,
    uv_variables,
)
from registry.runner.process import Command, Outcome, Streams, launch
from registry.runner.program import PrivateCopy, Program, private_copy, uses_interpreter
from registry.runner.shims import with_shims
from registry.runner.variables import step_environment

if TYPE_CHECKING:
    from registry.runner.sandbox import View
    from registry.runner.sized_folder import SizedFolder


def execute(
    program: Program,
    entry: EntryPoint,
    args: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    streams: Streams,
    timeout: float | None = None,
    confine: str | None = None,
) -> Outcome:
    """Run an entry until it ends, or until the shorter of `timeout` and the entry's own limit.

    `confine="no-network"` disables the network. An entry that cannot start raises `needs_missing`.
    """
    started = time.monotonic()
    require_needs(program, entry, env)
    with private_copy(program, env) as copy:
        copied = time.monotonic() - started
        outcome = execute_copy(
            copy, entry, args, cwd=cwd, env=env, streams=streams, timeout=timeout, confine=confine
        )
    return outcome._replace(startup_seconds=copied + outcome.startup_seconds)


def run_command(
    command: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    streams: Streams,
    timeout: float | None = None,
    confine: str | None = None,
    view: "View | None" = None,
) -> Outcome:
    """Run any command with exactly this environment, and either a confinement or a view."""
    if view:
        from registry.runner.sandbox import in_view

        wrapped = in_view(command, view, cwd, env)
    else:
        wrapped = _confined(command, confine, env)
    return launch(wrapped, cwd=cwd, env=env, streams=streams, timeout=timeout)


def require_needs(program: Program, entry: EntryPoint, env: Mapping[str, str]) -> None:
    """Raise `packages_unlocked` or `needs_missing` unless this entry can start here."""
    program = for_entry(program, entry)
    if missing := missing_to_start(program, entry, env):
        message = f"The step cannot run here: {'; '.join(missing)}."
        raise RegistryError(message, code="needs_missing", missing=missing)


def execute_copy(
    copy: PrivateCopy,
    entry: EntryPoint,
    args: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    streams: Streams,
    timeout: float | None = None,
    confine: str | None = None,
    wrap: Callable[[Sequence[str]], Command] | None = None,
) -> Outcome:
    """Like `execute`, for a copy that is already written and whose needs are met.

    `wrap` takes the place of a sandbox, for a step that declares none.
    """
    began = time.monotonic()
    copy = copy._replace(program=for_entry(copy.program, entry))
    confinement = copy.program.confinement
    limits = (timeout, entry.timeout, confinement.seconds if confinement else None)
    timeout = min((limit for limit in limits if limit is not None), default=None)
    cwd = Path(cwd).resolve()
    with _with_packages(copy, env, _variables(copy, cwd, env)) as (variables, python, mounts):
        # An environment is built once for many runs, so building counts against no run's limit.
        started = time.monotonic()
        argv, interpreter = command_for(copy, entry, env, python)
        variables = with_shims(copy, variables)
        shown = [interpreter, *mounts]
        argv += args
        with _in_sandbox(copy, argv, shown, cwd, variables, confine, wrap) as (command, folder):
            prepared = time.monotonic()
            left = None if timeout is None else timeout - (prepared - started)
            outcome = launch(
                command, cwd=cwd, env=variables, streams=streams, timeout=left, folder=copy.root
            )
    startup = prepared - began + outcome.startup_seconds
    return outcome._replace(startup_seconds=startup, folder=folder)


@contextmanager
def _with_packages(
    copy: PrivateCopy, env: Mapping[str, str], variables: dict[str, str]
) -> Iterator[tuple[dict[str, str], str | None, list[str]]]:
    """Yield the step's variables and, if it is isolated, its Python and the paths that it needs."""
    if not copy.program.is_isolated:
        yield variables, None, []
        return
    from registry.runner.isolation import isolated

    with isolated(copy, env, variables) as isolation:
        yield isolation


def _variables(copy: PrivateCopy, cwd: Path, env: Mapping[str, str]) -> dict[str, str]:
    # zsh reads .zshenv from ZDOTDIR, or else from the home folder, before every script.
    variables = step_environment(env) | {"PWD": str(cwd), "ZDOTDIR": str(copy.root)}
    if uses_interpreter(copy.program, "uv"):
        variables |= uv_variables()
    return variables | dict(copy.variables)


@contextmanager
def _in_sandbox(
    copy: PrivateCopy,
    argv: list[str],
    installed: list[str],
    cwd: Path,
    env: Mapping[str, str],
    confine: str | None,
    wrap: Callable[[Sequence[str]], Command] | None,
) -> Iterator[tuple[Command, "SizedFolder | None"]]:
    """Yield the command, in any sandbox that the step declares, and a confined step's folder."""
    declared = copy.program.step.sandbox
    if declared is None:
        yield wrap(argv) if wrap else _confined(argv, confine, env), None
        return
    from registry.runner.sandbox import confined_mounts, limited, sandboxed, step_mounts

    network = not _wants_no_network(confine) and declared.network
    programs = [*installed, *filter(None, found_programs(copy.program, env).values())]
    temporary = ["TMPDIR", "XDG_CACHE_HOME"]
    folder = None
    if confinement := copy.program.confinement:
        from registry.runner.sized_folder import SizedFolder

        folder = SizedFolder(cwd)
        options = confined_mounts(confinement, declared, copy.root, programs, cwd)
        # A check can set PATH, and must not choose the programs that confine it.
        argv, env, temporary = limited(argv, confinement), os.environ, [*temporary, "HOME"]
    else:
        options = step_mounts(declared, copy.root, programs, cwd, env)
    options += ["--chdir", str(cwd)]
    for name in temporary:
        options += ["--setenv", name, str(copy.root / "tmp")]
    with (
        sandboxed(argv, options, network, env) as command,
        folder.handed_over(command) if folder else nullcontext(command) as waiting,
    ):
        yield waiting, folder


def _confined(argv: Sequence[str], confine: str | None, env: Mapping[str, str]) -> Command:
    if not _wants_no_network(confine):
        return Command(argv)
    from registry.runner.sandbox import without_network

    return without_network(argv, env)


def _wants_no_network(confine: str | None) -> bool:
    if confine not in (None, "no-network"):
        raise InputError(f"{confine!r} is not a confinement.", hint="The only one is 'no-network'.")
    return confine is not None
