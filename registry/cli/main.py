"""The entry point. Most of the time that `check` and `run` take is Python's start and exit."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

_FAST_COMMANDS = (["check"], ["run"])
_GC_THRESHOLD = 100_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit code.

    `argv` defaults to `sys.argv`. In that case `check` and `run` exit instead of returning.
    """
    is_fast = argv is None and sys.argv[1:2] in _FAST_COMMANDS
    if is_fast:
        # Imports make many objects and little garbage, so collect less often before they start.
        gc.set_threshold(_GC_THRESHOLD)
    from registry.cli.app import run_command_line

    code = run_command_line(list(sys.argv[1:] if argv is None else argv))
    if is_fast:
        # Both commands have closed their files, so the interpreter's clean-up only costs time.
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        os._exit(code)
    return code
