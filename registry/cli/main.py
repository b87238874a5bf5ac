"""The entry point. Most of the time that `check`, `run` and `hook` take is Python's start and exit.

Until `main` starts, Ctrl-C prints a traceback. So this module imports nothing that takes time.
"""

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_FAST_COMMANDS = (["check"], ["run"], ["hook"])
_GC_THRESHOLD = 100_000


def main(argv: "Sequence[str] | None" = None) -> int:
    """Run a command line, and return its exit code.

    `argv` defaults to `sys.argv`. In that case `check`, `run` and `hook` exit instead of returning.
    """
    is_fast = argv is None and sys.argv[1:2] in _FAST_COMMANDS
    if is_fast:
        # Imports make many objects and little garbage, so collect less often before they start.
        gc.set_threshold(_GC_THRESHOLD)
    if argv is None:
        _end_at_once_on_ctrl_c()
        if sys.argv[1:2] == ["hook"]:
            _end_hook_in_time(sys.argv[2:])
    from registry.cli.dispatch import run_command_line

    code = run_command_line(list(sys.argv[1:] if argv is None else argv))
    if is_fast:
        from contextlib import suppress

        # These commands have closed their files, so the interpreter's clean-up only costs time.
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        os._exit(code)
    return code


def _end_hook_in_time(words: list[str]) -> None:
    """Gemini CLI carries on when it has to cancel a hook, so one that hangs must end by itself."""
    import faulthandler

    from registry.agents.hooks import events, folders

    if words and words[0] in folders.AGENTS:
        silent = os.open(os.devnull, os.O_WRONLY)
        faulthandler.dump_traceback_later(events.AGENT_TIMEOUT_SECONDS - 2, file=silent, exit=True)


def _end_at_once_on_ctrl_c() -> None:
    """Imports have nothing to clean up, and can turn a KeyboardInterrupt into other errors."""
    try:
        import signal

        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
    except KeyboardInterrupt:
        sys.exit(130)
