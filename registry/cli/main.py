"""The entry point. Most of the time that `check` and `run` take is Python's start and exit."""

import gc
import os
import sys

from registry.runner.remote import RUNNER_VARIABLE

# Until `main` starts, Ctrl-C prints a traceback. So this module imports nothing that takes time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_FAST_COMMANDS = (["check"], ["run"])
_GC_THRESHOLD = 100_000


def main(argv: "Sequence[str] | None" = None) -> int:
    """Run a command line, and return its exit code.

    `argv` defaults to `sys.argv`. In that case `check` and `run` exit instead of returning.
    """
    if argv is None:
        _pass_unconcerned_hook(sys.argv[1:])
        _end_at_once_on_ctrl_c()
    is_fast = argv is None and sys.argv[1:2] in _FAST_COMMANDS
    if is_fast:
        # Imports make many objects and little garbage, so collect less often before they start.
        gc.set_threshold(_GC_THRESHOLD)
    code = _run(list(sys.argv[1:] if argv is None else argv), is_fast)
    if is_fast:
        # Both commands have closed their files, so the interpreter's clean-up only costs time.
        for stream in (sys.stdout, sys.stderr):
            try:  # noqa: SIM105 (contextlib is slow to import)
                stream.flush()
            except OSError:
                pass
        os._exit(code)
    return code


def _run(words: list[str], is_fast: bool) -> int:
    address = os.environ.get(RUNNER_VARIABLE, "")
    if is_fast and sys.stdin and sys.stdout and sys.stderr and (plain := _plain_run(words)):
        if not address:
            from registry.cli import direct

            return direct.run_plainly(*plain)
        if address.startswith("unix:"):
            from registry.cli import remote

            return remote.run_plainly(address, *plain)
    from registry.cli.app import run_command_line

    return run_command_line(words)


def _plain_run(words: list[str]) -> tuple[str, str | None, list[str]] | None:
    """Read `run REF [--entry NAME] [-- ARGS]`. All else takes the usual parser, which is slow."""
    end = words.index("--") if "--" in words else len(words)
    match words[:end]:
        case ["run", ref]:
            entry = None
        case ["run", ref, "--entry", entry] | ["run", "--entry", entry, ref]:
            pass
        case ["run", ref, option] if option.startswith("--entry="):
            entry = option.removeprefix("--entry=")
        case _:
            return None
    is_plain = ref[:1].isalnum() and not ref.endswith("/") and not (entry or "").startswith("-")
    return (ref, entry, words[end + 1 :]) if is_plain else None


def _pass_unconcerned_hook(words: list[str]) -> None:
    """An agent's hook runs before every shell command, so most of its calls end here."""
    if words[:1] != ["hook"]:
        return
    from registry.agents.hooks import events, folders

    if not words[1:] or words[1] not in folders.AGENTS or {"-h", "--help"} & {*words}:
        return
    import faulthandler
    import io

    # Gemini CLI carries on when it has to cancel a hook, so one that hangs must end by itself.
    silent = os.open(os.devnull, os.O_WRONLY)
    faulthandler.dump_traceback_later(events.AGENT_TIMEOUT_SECONDS - 2, file=silent, exit=True)
    data = sys.stdin.buffer.read() if sys.stdin else b""
    if events.is_unconcerned(words[1:], data):
        os._exit(0)
    sys.stdin = io.StringIO(data.decode(errors="replace"))
    gc.set_threshold(_GC_THRESHOLD)


def _end_at_once_on_ctrl_c() -> None:
    """Imports have nothing to clean up, and can turn a KeyboardInterrupt into other errors."""
    try:
        import _signal as signal  # type: ignore[import-not-found]

        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
    except KeyboardInterrupt:
        sys.exit(130)
