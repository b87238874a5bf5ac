"""The `receipts` command: which machines have a version, and which ran it."""

import argparse
import time
from collections.abc import Iterator

from registry.cli import output
from registry.cli.connecting import connect
from registry.cli.options import add_json, read_reference
from registry.client.endpoints import MAX_PAGE, Json
from registry.client.session import Session
from registry.core.names import parse_digest, parse_name, short
from registry.core.times import format_time, parse_past
from registry.errors import NotFoundError
from registry.sdk.catalogue import read_digest

_OUTCOMES = ("installed", "allowed", "blocked", "ran", "refused")


def configure_receipts(parser: argparse.ArgumentParser) -> None:
    """Show which machines installed, used or ran a version, and their latest receipts.

    Machines report this themselves, so it is not verified, and a silent one is missing.
    """
    parser.add_argument(
        "subject", metavar="REF or DIGEST", nargs="?", help="a bare NAME means all its versions"
    )
    parser.add_argument("--caller", metavar="USER@HOST", help="only this machine")
    parser.add_argument("--since", metavar="WHEN", help="a date, a time, or a span such as 7d")
    parser.add_argument("--limit", metavar="N", type=int, default=50, help="receipts (default 50)")
    add_json(parser)
    parser.set_defaults(run=handle_receipts)


def handle_receipts(args: argparse.Namespace) -> int:
    if not 1 <= args.limit <= MAX_PAGE:
        args.parser.error(f"give a --limit from 1 to {MAX_PAGE}")
    since = None if args.since is None else format_time(parse_past(args.since, time.time()))
    with connect() as session:
        name, digest = (None, None) if args.subject is None else _subject(session, args.subject)
        found = session.api.search_receipts(
            args.limit, name=name, digest=digest, caller=args.caller, since=since
        )
    output.report(args, found, _lines(found))
    return 0


def _subject(session: Session, text: str) -> tuple[str | None, str | None]:
    """Return the name and the digest to look for. None stands for any."""
    if found := read_digest(session, text):
        return (parse_name(text.partition("@")[0]) if "@" in text else None), found[0]
    if text.strip().lower().startswith("sha256:"):
        return None, parse_digest(text.strip())
    name, digest, is_approved = read_reference(text)
    if not session.api.versions_page(name, 1)["items"]:
        raise NotFoundError(f"Nothing is published as {name}.")
    if is_approved and not (digest := session.log([name]).record(name).current):
        raise NotFoundError(f"Nothing is approved as {name}.", hint="Leave out `@approved`.")
    return name, digest


def _lines(found: Json) -> Iterator[str]:
    if not found["machines"]:
        yield "No machine has reported this."
        return
    seen = [key for key in _OUTCOMES if any(key in each["last"] for each in found["machines"])]
    machines = [["CALLER", "VERSION", *(f"LAST {key.upper()}" for key in seen), "REPORTED BY"]]
    for each in found["machines"]:
        last = map(each["last"].get, seen)
        machines.append([each["caller"], _version(each), *last, each["reported_by"]])
    yield from output.columns(machines)
    if found["more_machines"]:
        yield "Earlier machines are left out. Give a DIGEST or --caller to see them."
    receipts: list[list[object]] = [["TIME", "CALLER", "VERSION", "OUTCOME", "ENTRY OR HOOK"]]
    for each in found["items"]:
        outcome = each["outcome"] + ("" if each["reason"] == "ok" else f" ({each['reason']})")
        receipts.append(
            [each["started_at"], each["caller"], _version(each), outcome, each["entry"]]
        )
    if any(each["hosts"] for each in found["items"]):
        reached = ["HOSTS", *(", ".join(each["hosts"]) or None for each in found["items"])]
        receipts = [[*row, cell] for row, cell in zip(receipts, reached, strict=True)]
    yield from ["", *output.columns(receipts)] if found["items"] else ()
    if found["more"]:
        yield "Earlier receipts are left out. Raise --limit, or give --caller."


def _version(item: Json) -> str:
    return f"{item['name']}@{short(item['digest'])}" if item["digest"] else str(item["name"])
