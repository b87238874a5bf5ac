"""Parsing, running one command, and turning its errors into exit codes."""

import io
import os
import shutil
import signal
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

from registry.cli import output
from registry.cli.parser import build_parser, command_names, configurer_of
from registry.errors import InputError, RegistryError
from registry.text.config import did_you_mean

# What people type from habit. The nearest spelling would send them elsewhere.
_HABITS = {"help": "--help", "version": "--version", "list": "search", "ls": "search"}


def run_command_line(words: list[str]) -> int:
    """Run the command line, and return its exit code."""
    _prepare_streams()
    own_words = words[: words.index("--")] if "--" in words else words
    try:
        return _reporting_errors(words, own_words)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        # Nothing more can be written, and Python would complain again when it flushes at exit.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return 128 + signal.SIGPIPE if isinstance(error, BrokenPipeError) else InputError.exit_code


def _prepare_streams() -> None:
    # Python leaves None for a closed stream, and `print` takes None for standard output.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode, closefd=False))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)


def _reporting_errors(words: list[str], own_words: list[str]) -> int:
    try:
        return _dispatch(words, own_words)
    except RegistryError as error:
        failure = error
    except BrokenPipeError:
        raise
    except OSError as error:
        failure = InputError(_explained(error), code="os_error")
    code = output.fail(failure, as_json="--json" in own_words)
    sys.stdout.flush()
    return code


def _explained(error: OSError) -> str:
    if error.filename:
        return f"{error.filename}: {error.strerror}."
    try:
        Path.cwd()
    except FileNotFoundError:
        return "The current folder no longer exists."
    return f"{error.strerror or error}."


def _dispatch(words: list[str], own_words: list[str]) -> int:
    first = words[0] if words else "--help"
    if first == "--version":
        from importlib.metadata import version

        print(f"registry {version('script-registry')}")
        return 0
    if first in ("--help", "-h"):
        output.say(*overview())
        return 0
    if first not in command_names():
        raise InputError(f"{first!r} is not a command.", code="bad_usage", hint=_way_on(first))
    parser = build_parser([first])
    # What follows `--` belongs to the step, and argparse would drop a second `--` from it.
    args, strays = parser.parse_known_args(own_words if first == "run" else words)
    if strays:
        advice = ". Put the step's own arguments after --" if first == "run" else ""
        args.parser.error(f"not understood: {' '.join(strays)}{advice}")
    args.step_args = words[len(own_words) + 1 :]
    code: int = args.run(args)
    return code


def _way_on(word: str) -> str:
    if word.startswith("-"):
        return "Options go after the command. See: registry --help"
    if word in _HABITS:
        return f"Try: registry {_HABITS[word]}"
    return did_you_mean(word, command_names()) or "See: registry --help"


# MERGED What `registry --help` prints: the commands by task, since a flat list of them is long.

_ABOUT = "Publish scripts, have a person approve their exact bytes, and run only those."
_FIRST_STEPS = "New here? `registry demo` tells the whole story in a few seconds."
_TASKS = {
    "Get started": "demo serve init login status doctor",
    "Publish and find": "publish sync digest search show diff",
    "Review": "approve reject revoke purge",
    "Run": "check run health lock fetch",
    "Connect agents": "mcp install verify hook completion",
    "Build and measure": "graph bench",
    "Govern": "approver policy token activity log",
    "Operate": "backup restore fsck reset-trust",
}
_NAME_WIDTH = 15


def overview() -> Iterator[str]:
    width = max(shutil.get_terminal_size().columns - 2, 40)
    yield from ["usage: registry [--version] COMMAND [--help] ...", "", _ABOUT]
    for task, names in _TASKS.items():
        yield from ["", f"{task}:"]
        for name in names.split():
            yield from textwrap.wrap(
                (configurer_of(name).__doc__ or "").partition("\n")[0],
                width,
                initial_indent=f"  {name}".ljust(_NAME_WIDTH),
                subsequent_indent=" " * _NAME_WIDTH,
            )
    yield from ["", _FIRST_STEPS]
