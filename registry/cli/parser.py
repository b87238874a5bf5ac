"""The argument parser, built from the modules in `commands`."""

import argparse
import importlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

from registry.cli.options import add_json
from registry.errors import InputError

Configure = Callable[[argparse.ArgumentParser], None]
Run = Callable[[argparse.Namespace], int]


class Parser(argparse.ArgumentParser):
    """Reports bad usage as an InputError. Options cannot be abbreviated, so more can be added."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False)
        self.register("type", Path, _typed_path)

    def error(self, message: str) -> NoReturn:
        hint = f"See: {self.prog} --help"
        raise InputError(f"{message[0].upper()}{message[1:]}.", code="bad_usage", hint=hint)


def _typed_path(text: str) -> Path:
    # An unset variable gives an empty word, which `Path` takes for the current folder.
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


#: Each command, and the module in `commands` that defines its `configure_COMMAND` function.
_MODULES = {
    "activity": "browse",
    "approve": "review",
    "approver": "approver",
    "backup": "database",
    "bench": "bench",
    "check": "run",
    "completion": "setup",
    "demo": "serve",
    "diff": "browse",
    "digest": "publish",
    "doctor": "setup",
    "fetch": "health",
    "fsck": "database",
    "graph": "graph",
    "health": "health",
    "hook": "agents",
    "init": "setup",
    "install": "agents",
    "lock": "health",
    "log": "log",
    "login": "setup",
    "mcp": "agents",
    "policy": "policy",
    "publish": "publish",
    "purge": "review",
    "reject": "review",
    "reset-trust": "database",
    "restore": "database",
    "revoke": "review",
    "run": "run",
    "search": "browse",
    "serve": "serve",
    "show": "browse",
    "status": "setup",
    "sync": "publish",
    "token": "token",
    "verify": "agents",
}


def command_names() -> list[str]:
    return sorted(_MODULES)


def configurer_of(name: str) -> Configure:
    """Import the function that adds a command's arguments. Its docstring is the command's help."""
    module = importlib.import_module(f"registry.cli.commands.{_MODULES[name]}")
    configure: Configure = getattr(module, f"configure_{name.replace('-', '_')}")
    return configure


def build_parser(names: Iterable[str]) -> Parser:
    """Return a parser that knows these commands."""
    parser = Parser(prog="registry")
    parser.add_argument("--version", action="store_true", help="print the version")
    choices = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in names:
        configure = configurer_of(name)
        about = configure.__doc__ or ""
        command = choices.add_parser(name, help=about.partition("\n")[0], description=about)
        command.set_defaults(parser=command)
        configure(command)
    return parser


class Actions:
    """The second word of a command, as in `token create`. Such a command has no `run` itself."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._choices = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add(self, name: str, run: Run) -> argparse.ArgumentParser:
        """Add an action that takes `--json`. The docstring of `run` is its help."""
        about = run.__doc__ or ""
        parser = self._choices.add_parser(name, help=about.partition("\n")[0], description=about)
        parser.set_defaults(run=run, parser=parser)
        add_json(parser)
        return parser
