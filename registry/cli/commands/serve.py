"""Commands that start a server: `serve` and `demo`."""

import argparse

from registry.content.text.urls import DEFAULT_PORT
from registry.errors import InputError


def configure_serve(parser: argparse.ArgumentParser) -> None:
    """Start the server.

    It applies migrations, and prints a set-up link until there is a first approver. It reads
    REGISTRY_HOME, REGISTRY_DATABASE_URL and REGISTRY_PUBLIC_URL.
    """
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=DEFAULT_PORT, help="default: %(default)s")
    parser.add_argument("--workers", metavar="N", type=int, default=1, help="default: 1 process")
    parser.set_defaults(run=handle_serve)


def handle_serve(args: argparse.Namespace) -> int:
    from registry.cli.serving import serve

    if args.workers < 1:
        raise InputError("--workers must be 1 or more.", code="bad_usage")
    serve(args.host, args.port, args.workers)
    return 0


def configure_demo(parser: argparse.ArgumentParser) -> None:
    """See how it works, on a throw-away registry.

    It publishes, approves, runs, edits and revokes a step, with a software key in place of a
    person's. It changes none of your settings, and leaves nothing behind.
    """
    parser.add_argument(
        "--keep", action="store_true", help="stay up afterwards, to browse and approve in"
    )
    parser.set_defaults(run=handle_demo)


def handle_demo(args: argparse.Namespace) -> int:
    from registry.cli.demo import run_demo

    run_demo(keep=args.keep)
    return 0
