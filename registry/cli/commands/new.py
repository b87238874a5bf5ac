"""The command that starts a step: `new`."""

import argparse
from pathlib import Path

from registry.cli import output
from registry.cli.options import add_json
from registry.core.names import parse_name
from registry.sdk.publishing.scaffold import DEFAULT_DESCRIPTION, write_step


def configure_new(parser: argparse.ArgumentParser) -> None:
    """Write a small step to start from, with a health check and its neuter.

    It goes in a new folder here, named for the last part of NAME. It needs no server.
    """
    parser.add_argument("name", metavar="NAME", help="such as count-lines or team/count-lines")
    parser.add_argument(
        "--description", metavar="TEXT", default=DEFAULT_DESCRIPTION, help="what it will do"
    )
    add_json(parser)
    parser.set_defaults(run=handle_new)


def handle_new(args: argparse.Namespace) -> int:
    name = parse_name(args.name)
    folder = Path(name.rpartition("/")[2])
    files = [str(path) for path in write_step(folder, args.description)]
    lines = [
        f"wrote {' and '.join(files)}",
        "Put your script in it, and make the check and the neuter fit. Then:",
        f"  registry health ./{folder}",
        f"  registry publish ./{folder} --name {name}",
    ]
    output.report(args, {"name": name, "folder": str(folder), "files": files}, lines)
    return 0
