"""The entry point. Starting and ending Python is most of what `check` and `run` cost."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

_BRIEF_COMMANDS = (["check"], ["run"])
_OBJECTS_BEFORE_COLLECTING = 100_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit code.

    Without `argv` it is this process's own, and `check` and `run` then end the process themselves.
    """
    is_brief = argv is None and sys.argv[1:2] in _BRIEF_COMMANDS
    if is_brief:
        # Imports make many objects and little garbage, so this comes before them.
        gc.set_threshold(_OBJECTS_BEFORE_COLLECTING)
    from registry.cli.app import run_command_line

    code = run_command_line(list(sys.argv[1:] if argv is None else argv))
    if is_brief:
        # Both have closed all that they opened, and taking the modules apart only costs time.
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        os._exit(code)
    return code
