"""The project that an MCP server works for: its folder, its lock file and its offline mode."""

import os
from pathlib import Path

from registry.client.lockfile import find_lock, read_lock
from registry.errors import InputError, UnreachableError
from registry.runner.run import CheckOptions


class Project:
    """Without a `folder`, it is the one in which the agent started the server."""

    def __init__(self, folder: Path | None, is_locked: bool, options: CheckOptions) -> None:
        self._folder = (folder or Path()).expanduser().resolve()
        self._is_locked, self._options = is_locked, options
        # Some agents start their servers in the home folder, or at the root.
        self._is_unknown = folder is None and Path.home().resolve().is_relative_to(self._folder)
        if not self._folder.is_dir():
            raise InputError(f"The project {self._folder} is not a folder.", code="no_such_path")

    def options(self) -> CheckOptions:
        """Read the lock file at each call, since a checkout can change it during a session."""
        lock = read_lock(find_lock(self._folder)) if self._is_locked else None
        return self._options._replace(lock=lock)

    def require_online(self) -> None:
        options = self.options()
        if options.offline:
            known = f": {', '.join(options.lock.digests)}" if options.lock else "."
            hint = f"`show`, `check` and `run` work for names that were fetched{known}"
            raise UnreachableError("A search needs the server, and this is offline.", hint=hint)

    def resolve(self, path: str) -> Path:
        """Return a path inside the project, or refuse."""
        if self._is_unknown:
            raise InputError(
                f"The MCP server was started in {self._folder}, which is not a project.",
                code="no_project",
                hint="Ask your user to start it as: registry mcp --project FOLDER",
            )
        # This process runs outside the agent's sandbox, so it must not expose other files.
        joined = self._folder / path
        if "\0" in path or not Path(os.path.realpath(joined)).is_relative_to(self._folder):
            raise InputError(
                f"{path!r} is not inside the project, {self._folder}.",
                code="outside_project",
                hint="Give a path inside that folder.",
            )
        return joined
