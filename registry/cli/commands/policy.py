"""The `policy` command: show and change who may approve, and who governs."""

import argparse
from collections.abc import Callable
from typing import Any

from registry.cli import output
from registry.cli.connecting import connect
from registry.cli.parser import Actions
from registry.cli.signing import add_signing, sign_change
from registry.content.review import trust_changes
from registry.content.review.describe import describe_prefix, governing_settings, rule_settings
from registry.core.canonical_json import typed
from registry.core.governance import Trust
from registry.core.log import Log
from registry.core.names import parse_prefix
from registry.core.policy import CHECK_LEVELS, PACKAGE_LEVELS
from registry.core.statements import SetPolicy

_PREFIX_HELP = "such as team/ops; / is every name"


def configure_policy(parser: argparse.ArgumentParser) -> None:
    """Show or change who may approve which names, and who governs.

    The rule with the longest matching prefix applies. A change is signed into the log by governors.
    """
    actions = Actions(parser)
    actions.add("show", handle_show).add_argument(
        "name", metavar="NAME", nargs="?", help="show only the rule that covers this"
    )
    set_rule = add_signing(actions.add("set", handle_set))
    set_rule.add_argument("prefix", metavar="PREFIX", help=_PREFIX_HELP)
    set_rule.add_argument("--quorum", metavar="N", type=int, help="how many people must sign")
    who = set_rule.add_mutually_exclusive_group()
    who.add_argument("--approver", metavar="PERSON", action="append", help="repeat for each one")
    who.add_argument("--everyone", action="store_true", help="let every enrolled person approve")
    set_rule.add_argument("--max-life", metavar="SPAN", help="of an approval, such as 90d, or none")
    set_rule.add_argument(
        "--checks", choices=CHECK_LEVELS, help="proven: each health check has a neuter (a mutation)"
    )
    set_rule.add_argument(
        "--packages", choices=PACKAGE_LEVELS, help="locked: a script sees only its locked packages"
    )
    set_rule.add_argument(
        "--require-uv",
        action=argparse.BooleanOptionalAction,
        help="make sk- keys ask for a PIN or a fingerprint",
    )
    add_signing(actions.add("remove", handle_remove)).add_argument(
        "prefix", metavar="PREFIX", help="such as team/ops"
    )
    governors = add_signing(actions.add("governors", handle_governors))
    governors.add_argument("people", metavar="PERSON", nargs="*", help="they replace the list")
    governors.add_argument(
        "--everyone", action="store_true", help="let every enrolled person govern"
    )


def handle_show(args: argparse.Namespace) -> int:
    """Show the policy in the verified log."""
    with connect() as session:
        trust = session.log().trust
    policy, warnings = trust.policy, trust_changes.lone_key_warnings(trust)
    rules = policy.rules if args.name is None else (policy.rule_for(parse_prefix(args.name)),)
    heading = ["FOR", *(name.upper() for name in rule_settings(rules[0]))]
    rows = [[describe_prefix(rule.prefix), *rule_settings(rule).values()] for rule in rules]
    lines = [
        *output.columns([heading, *rows]),
        "",
        "Trust changes",
        *(f"  {name}: {value}" for name, value in governing_settings(policy).items()),
        *(f"warning: {warning}" for warning in warnings),
    ]
    output.report(args, policy._replace(rules=rules).to_json() | {"warnings": warnings}, lines)
    return 0


def handle_set(args: argparse.Namespace) -> int:
    """Change some settings for a prefix. The others stay as they are for that prefix now."""
    prefix = parse_prefix(args.prefix)
    values = {name: getattr(args, name) for name in ("quorum", "checks", "packages", "require_uv")}
    settings: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    if args.quorum is not None and args.quorum < 1:
        args.parser.error("a quorum is at least 1")
    if args.approver or args.everyone:
        settings["approvers"] = args.approver
    if args.max_life == "":
        args.parser.error("--max-life is empty. For no limit, write none")
    if args.max_life is not None:
        settings["max_life"] = trust_changes.parse_lifetime(args.max_life)
    if not settings:
        args.parser.error("give at least one setting")
    return _sign(args, lambda trust: trust_changes.set_rule(trust, prefix, **settings))


def handle_remove(args: argparse.Namespace) -> int:
    """Remove a prefix's rule, so that the next shorter one covers its names."""
    prefix = parse_prefix(args.prefix)
    return _sign(args, lambda trust: trust_changes.remove_rule(trust, prefix))


def handle_governors(args: argparse.Namespace) -> int:
    """Name all the people who sign changes to keys and policy."""
    if bool(args.people) == args.everyone:
        args.parser.error("give one or more PERSONs, or --everyone")
    return _sign(args, lambda trust: trust_changes.set_governors(trust, args.people or None))


def _sign(args: argparse.Namespace, draft: Callable[[Trust], SetPolicy]) -> int:
    def change(log: Log) -> SetPolicy:
        with typed():
            return draft(log.trust)

    with connect() as session:
        return sign_change(session, args, change, "/policy")
