"""The `runner` command: setting up and serving the runner service."""

import argparse
import logging
from pathlib import Path

from registry.cli import output
from registry.cli.parser import Actions
from registry.client.settings import load_settings
from registry.core.names import parse_prefix


def configure_runner(parser: argparse.ArgumentParser) -> None:
    """Set up and serve the runner service, which gives secrets only to approved steps.

    It runs under an account of its own. Callers set REGISTRY_RUNNER, and use `registry run`.
    """
    actions = Actions(parser)
    setup = actions.add("setup", handle_setup)
    setup.add_argument(
        "--caller",
        metavar="ACCOUNT",
        action="append",
        required=True,
        help="a Unix account that may ask for runs, or token:NAME (repeatable)",
    )
    setup.add_argument("--names", metavar="PREFIX", required=True, help="what they may run")
    setup.add_argument("--url", help="the registry's address (default: this user's)")
    setup.add_argument("--pin", help="the registry's pin (default: this user's)")
    setup.add_argument("--dry-run", action="store_true", help="show each file, and change nothing")
    setup.add_argument("--yes", action="store_true", help="do not ask")
    serve = actions.add("serve", handle_serve)
    serve.add_argument("--config", metavar="FILE", type=Path, required=True, help="its rules")


def handle_setup(args: argparse.Namespace) -> int:
    """Add the service's account, config and systemd unit to this host. It asks first."""
    from registry.service import setup

    settings = load_settings(url=args.url, pin=args.pin)
    pin = settings.pin() if settings.pins else None
    changes = setup.plan(args.caller, parse_prefix(args.names), settings.url, pin)
    missing = [change for change in changes if not change.exists]
    for change in changes:
        output.preview(args, f"{'create' if change in missing else 'keep':6} {change}")
        if args.dry_run and change in missing and change.text:
            output.preview(args, *(f"  | {line}".rstrip() for line in change.text.splitlines()))
    lines = ["", "Nothing was changed."]
    if missing and not args.dry_run:
        setup.require_ready(args.caller)
        if not args.yes:
            output.confirm("Go ahead?", "Add --yes.")
        for change in missing:
            setup.apply(change)
        lines = [
            "",
            "The service is set up. Next:",
            f"  1. Put its registry token{'' if pin else ' and the pin'} in {setup.SETTINGS}",
            f"  2. Put each secret in a file in {setup.SECRETS}, with mode 640",
            f"  3. Grant them in {setup.CONFIG}",
            f"  4. systemctl enable --now {setup.ACCOUNT}",
            f"  5. For the agent, set REGISTRY_RUNNER=unix:{setup.SOCKET}",
        ]
    value = {"dry_run": args.dry_run, "create": [str(c.path or setup.ACCOUNT) for c in missing]}
    output.report(args, value, lines)
    return 0


def handle_serve(args: argparse.Namespace) -> int:
    """Serve until stopped. It finds its registry as any client does."""
    from registry.service.main import serve

    def announce(addresses: list[str]) -> None:
        lines = [f"The runner service is at {address}" for address in addresses]
        output.report(args, {"addresses": addresses}, lines)

    logging.basicConfig(format="%(message)s")
    logging.getLogger("registry.service").setLevel(logging.INFO)
    serve(args.config, announce)
    return 0
