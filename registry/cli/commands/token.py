"""The `token` command."""

import argparse
from urllib.parse import quote

from registry.cli import output
from registry.cli.context import connect, open_database
from registry.cli.parser import Actions


def configure_token(parser: argparse.ArgumentParser) -> None:
    """Create, list and revoke tokens.

    No token can approve anything. These need an admin token, or --local on the server's own database.
    """
    actions = Actions(parser)
    creating = actions.add("create", create)
    creating.add_argument("name", metavar="NAME", help="as activity and receipts will show it")
    creating.add_argument(
        "--scope",
        action="append",
        required=True,
        help="read, publish, report, revoke or admin; repeat it for several",
    )
    creating.add_argument("--prefix", default="", help="let it change only names under this")
    creating.add_argument("--owner", metavar="PERSON", help="who answers for it")
    creating.add_argument("--expires", metavar="WHEN", help="a date, a time, or a span such as 90d")
    creating.add_argument("--local", action="store_true", help="work straight on the database")
    actions.add("list", list_all)
    actions.add("revoke", revoke).add_argument(
        "token", metavar="ID_OR_NAME", help="as `registry token list` shows it"
    )


def create(args: argparse.Namespace) -> int:
    """Make a token, and print its secret once."""
    scopes = [scope for given in args.scope for scope in given.split(",")]
    limits = {"prefix": args.prefix, "owner": args.owner, "expires": args.expires}
    if args.local:
        from registry.server.auth.routes import TokenOut
        from registry.server.auth.tokens import OPERATOR, create_token

        with open_database() as context:
            token, secret = create_token(context, OPERATOR, args.name, scopes, **limits)
        made = TokenOut.of(token).model_dump() | {"token": secret}
    else:
        with connect() as session:
            made = session.remote.post("/v1/tokens", {"name": args.name, "scopes": scopes} | limits)
    output.report(args, made, [made["token"]])
    if not args.json:
        output.tell(f"This is the token {made['name']} ({made['id']}). It is not shown again.")
    return 0


def list_all(args: argparse.Namespace) -> int:
    """List every token, with its last use."""
    with connect() as session:
        tokens = list(session.remote.items("/v1/tokens"))
    keys = ("id", "name", "state", "scopes", "prefix", "owner", "expires_at", "last_used_at")
    shown = [token | {"scopes": ",".join(token["scopes"])} for token in tokens]
    heading = [key.removesuffix("_at").replace("_", " ").upper() for key in keys]
    rows = [[token[key] or None for key in keys] for token in shown]
    output.report(args, {"items": tokens}, output.columns([heading, *rows]))
    return 0


def revoke(args: argparse.Namespace) -> int:
    """Stop a token from working, at once."""
    with connect() as session:
        token = session.remote.delete(f"/v1/tokens/{quote(args.token, safe='', errors='replace')}")
    output.report(args, token, [f"Revoked the token {token['name']} ({token['id']})."])
    return 0
