"""The `token` command: create, derive, list and revoke API tokens."""

import argparse

from registry.cli import output
from registry.cli.connecting import connect, open_database
from registry.cli.parser import Actions
from registry.core.canonical_json import Json


def configure_token(parser: argparse.ArgumentParser) -> None:
    """Create, derive, list and revoke tokens.

    No token can approve anything. Any token can derive a narrower one, and revoke that. The rest
    needs an admin token, or --local on the server's own database.
    """
    actions = Actions(parser)
    create = actions.add("create", handle_create)
    _add_token_options(create, "read, publish, report, revoke or admin")
    create.add_argument("--owner", metavar="PERSON", help="who is responsible for it")
    create.add_argument("--local", action="store_true", help="work directly on the database")
    _add_token_options(actions.add("derive", handle_derive), "read, publish, report or revoke")
    actions.add("list", handle_list)
    actions.add("revoke", handle_revoke).add_argument(
        "token", metavar="ID_OR_NAME", help="as `registry token list` shows it"
    )


def _add_token_options(parser: argparse.ArgumentParser, scopes: str) -> None:
    parser.add_argument("name", metavar="NAME", help="as activity and receipts will show it")
    parser.add_argument(
        "--scope", action="append", required=True, help=f"{scopes}; repeat it for several"
    )
    parser.add_argument("--prefix", default="", help="let it change only names under this")
    parser.add_argument("--expires", metavar="WHEN", help="a date, a time, or a span such as 90d")


def handle_create(args: argparse.Namespace) -> int:
    """Make a token, and print its secret once."""
    scopes = [scope for text in args.scope for scope in text.split(",")]
    limits = {"prefix": args.prefix, "owner": args.owner, "expires": args.expires}
    if args.local:
        from registry.server.auth.routes import TokenOut
        from registry.server.auth.tokens import OPERATOR, create_token

        with open_database() as context:
            token, secret = create_token(context, OPERATOR, args.name, scopes, **limits)
        created = TokenOut.of(token).model_dump() | {"token": secret}
    else:
        with connect() as session:
            created = session.api.create_token(args.name, scopes, **limits)
    return _report_new(args, created)


def handle_derive(args: argparse.Namespace) -> int:
    """Make a narrower token from yours, named YOURS:NAME. It ends when yours does."""
    scopes = [scope for text in args.scope for scope in text.split(",")]
    with connect() as session:
        made = session.api.derive_token(args.name, scopes, prefix=args.prefix, expires=args.expires)
    return _report_new(args, made)


def _report_new(args: argparse.Namespace, created: Json) -> int:
    output.report(args, created, [created["token"]])
    if not args.json:
        output.print_err(
            f"This is the token {created['name']} ({created['id']}). It is not shown again."
        )
    return 0


def handle_list(args: argparse.Namespace) -> int:
    """List every token, with its last use."""
    with connect() as session:
        tokens = list(session.api.tokens())
    keys = ("id", "name", "state", "scopes", "prefix", "owner", "expires_at", "last_used_at")
    flattened = [token | {"scopes": ",".join(token["scopes"])} for token in tokens]
    heading = [key.removesuffix("_at").replace("_", " ").upper() for key in keys]
    rows = [[token[key] or None for key in keys] for token in flattened]
    output.report(args, {"items": tokens}, output.columns([heading, *rows]))
    return 0


def handle_revoke(args: argparse.Namespace) -> int:
    """Stop a token, and those derived from it, at once."""
    with connect() as session:
        token = session.api.revoke_token(args.token)
    output.report(args, token, [f"Revoked the token {token['name']} ({token['id']})."])
    return 0
