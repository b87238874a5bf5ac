"""The project to which MCP confines the run in progress, with its health checks."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple


class AgentProject(NamedTuple):
    """The folder to which an MCP server confines steps, and the PATH that its agent gave it."""

    folder: Path
    search_path: str
    #: The registry's own folders, whether or not they exist.
    own_folders: tuple[Path, ...]


_CURRENT: ContextVar[AgentProject | None] = ContextVar("project", default=None)


@contextmanager
def working_for(project: AgentProject | None) -> Iterator[None]:
    """Confine the checks and steps that this thread starts."""
    previous = _CURRENT.set(project)
    try:
        yield
    finally:
        _CURRENT.reset(previous)


def current_project() -> AgentProject | None:
    """Return the project to which this thread's run is confined, if it is."""
    return _CURRENT.get()


def outside_env(env: Mapping[str, str]) -> Mapping[str, str]:
    """Return the variables by which to find programs that start outside a step's sandbox."""
    return os.environ if current_project() else env
