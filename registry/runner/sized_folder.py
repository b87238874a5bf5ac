"""A confined step's folder: a file system of its own, whose size the kernel limits.

It exists only inside the sandbox. bubblewrap waits while the runner opens and fills it, and the
open descriptor keeps it readable after the sandbox is gone.
"""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from registry.errors import RegistryError, TooLargeError
from registry.runner.holding import Held
from registry.runner.process import Command, pause

_SETUP_SECONDS = 30
_POLL_SECONDS = 0.001


class SizedFolder:
    """It starts as a copy of `source`. `path` leads to its files, until it is closed."""

    def __init__(self, source: Path) -> None:
        self._source, self._held = source, ExitStack()
        self.path = source

    @property
    def is_full(self) -> bool:
        return not os.statvfs(self.path).f_bavail

    def close(self) -> None:
        self._held.close()

    @contextmanager
    def handed_over(self, command: Command) -> Iterator[Command]:
        """Yield the bubblewrap command, made to wait until its tmpfs is opened and filled."""
        try:
            yield command._replace(while_held=(*command.while_held, self._fill))
        except BaseException:
            self.close()
            raise

    def _fill(self, sandbox: Held) -> None:
        inside = Path(f"/proc/{sandbox.pid}/root{self._source}")
        deadline = time.monotonic() + _SETUP_SECONDS
        while not self._is_mounted(inside):
            if sandbox.bwrap.poll() is not None:
                return  # bubblewrap has failed, and its output and exit code say why.
            if time.monotonic() > deadline:
                raise RegistryError("The sandbox did not start in time.", code="needs_missing")
            pause(_POLL_SECONDS)
        descriptor = os.open(inside, os.O_PATH)
        self._held.callback(os.close, descriptor)
        self.path = Path(f"/proc/self/fd/{descriptor}")
        try:
            shutil.copytree(self._source, self.path, dirs_exist_ok=True)
        except OSError:
            hint = "Send less, or ask whoever runs the service to raise `disk_mb`."
            raise TooLargeError("The step's folder cannot take its files.", hint=hint) from None

    def _is_mounted(self, inside: Path) -> bool:
        """Say whether the tmpfs is there yet.

        Until then the path leads to the source, or nowhere.
        """
        with suppress(OSError):
            return inside.stat().st_dev != self._source.stat().st_dev
        return False
