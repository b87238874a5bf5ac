"""A confined step's folder: a file system of its own, whose size the kernel limits.

It exists only inside the sandbox. bubblewrap waits while the runner opens and fills it, and the
open descriptor keeps it readable after the sandbox is gone.
"""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from registry.errors import RegistryError, TooLargeError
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
        with ExitStack() as pipes:
            info, info_end, gate_end, gate = (
                pipes.enter_context(os.fdopen(descriptor, mode, buffering=0))
                for descriptor, mode in zip((*os.pipe(), *os.pipe()), ("rb", "wb") * 2, strict=True)
            )
            theirs = info_end.fileno(), gate_end.fileno()
            options = ["--info-fd", str(theirs[0]), "--block-fd", str(theirs[1])]
            at = command.argv.index("--")
            try:
                yield command._replace(
                    argv=[*command.argv[:at], *options, *command.argv[at:]],
                    descriptors=(*command.descriptors, *theirs),
                    prepare=partial(self._fill, info, info_end, gate),
                )
            except BaseException:
                self.close()
                raise

    def _fill(
        self, info: IO[bytes], info_end: IO[bytes], gate: IO[bytes], bwrap: subprocess.Popen[bytes]
    ) -> None:
        info_end.close()
        pid = json.loads(info.read() or "{}").get("child-pid")
        inside = Path(f"/proc/{pid}/root{self._source}")
        deadline = time.monotonic() + _SETUP_SECONDS
        while not self._is_mounted(inside):
            if bwrap.poll() is not None:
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
        gate.close()

    def _is_mounted(self, inside: Path) -> bool:
        """Say whether the tmpfs is there yet.

        Until then the path leads to the source, or nowhere.
        """
        with suppress(OSError):
            return inside.stat().st_dev != self._source.stat().st_dev
        return False
