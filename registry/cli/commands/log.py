"""The `log` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from registry.cli import output
from registry.cli.context import connect
from registry.cli.parser import Actions
from registry.client.log import verify_from_start
from registry.client.session import Session
from registry.client.settings import load_settings, parse_pin
from registry.errors import TrustError
from registry.operations import log_export, recovery
from registry.review.describe import describe
from registry.trust.log import Log
from registry.trust.names import parse_digest
from registry.trust.statements import Head, LogEntry, Statement
from registry.trust.times import format_time

_SHOWN = 50


def configure_log(parser: argparse.ArgumentParser) -> None:
    """Read, verify and export the signed log, and repair it after a restore."""
    actions = Actions(parser)
    actions.add("show", show).add_argument(
        "--after", metavar="SEQ", type=int, help=f"start after this entry (default: last {_SHOWN})"
    )
    verifying = actions.add("verify", verify)
    verifying.add_argument("folder", metavar="FOLDER", type=Path, nargs="?", help="an export")
    verifying.add_argument("--pin", help="verify against this pin, and not the one that is set")
    actions.add("export", export).add_argument(
        "folder", metavar="FOLDER", type=Path, help="a new or empty folder"
    )
    actions.add("push", push)
    actions.add("rejoin", rejoin)
    actions.add("confirm", confirm).add_argument(
        "head", metavar="HEAD", help="the hash that the last push printed"
    )


def show(args: argparse.Namespace) -> int:
    """List the log's entries, verified against the pin."""
    with connect() as session:
        log, entries = _whole(session)
    shown = entries[-_SHOWN:] if args.after is None else entries[max(args.after, 0) :]
    items = [_item(entry, log) for entry in shown]
    rows = [(item["seq"], item["time"], item["summary"]) for item in items]
    value = {"pin": log.pin, "head": log.head._asdict(), "items": items}
    output.report(args, value, [*output.columns(rows), _head_line(log.head)])
    return 0


def verify(args: argparse.Namespace) -> int:
    """Replay the server's whole log afresh, or an export offline. Exit with 1 if it fails."""
    settings = load_settings()
    if args.pin is not None:
        settings = settings._replace(pins={"--pin": parse_pin(args.pin, "--pin")})
    pin = settings.pin()
    try:
        if args.folder:
            log = log_export.verify_export(args.folder, pin)
        else:
            with connect(settings) as session:
                log = verify_from_start(session.remote, session.log_store())
    except TrustError as error:
        error.details["ok"] = False
        output.fail(error, as_json=args.json)
        return 1
    value = {"ok": True, "pin": pin, "head": log.head._asdict()}
    output.report(args, value, [f"Every entry verifies from the pin {pin}", _head_line(log.head)])
    return 0


def export(args: argparse.Namespace) -> int:
    """Write the verified log to a new folder, with signatures that ssh-keygen can check."""
    with connect() as session:
        log, entries = _whole(session)
    log_export.write_export(args.folder, log, entries)
    value = {"folder": str(args.folder), "pin": log.pin, "head": log.head._asdict()}
    lines = [
        f"Exported the log to {args.folder}",
        _head_line(log.head),
        f"Check it anywhere with: registry log verify FOLDER --pin {log.pin}",
    ]
    output.report(args, value, lines)
    return 0


def push(args: argparse.Namespace) -> int:
    """Send a restored server the entries that it lacks. It needs the `revoke` scope."""
    with connect() as session:
        pushed = recovery.push(session)
    last_step = (
        f"When all runners have pushed, an admin runs: registry log confirm {pushed.head.hash}"
    )
    lines = [
        f"Entries added: {pushed.added}",
        _head_line(pushed.head),
        *_listed("Approved, and not stored. Publish these again, in this order:", pushed.missing),
        *([last_step] if pushed.restored else []),
    ]
    output.report(args, pushed._asdict() | {"head": pushed.head._asdict()}, lines)
    return 0


def rejoin(args: argparse.Namespace) -> int:
    """After a fork, repeat this client's refusals on the server, then follow the server's log."""
    with connect() as session:
        done = recovery.rejoin(session)
    folder = done.abandoned and str(done.abandoned)
    lines = [
        f"Rejoined. The abandoned branch is in {folder}" if folder else "The log has not forked.",
        _head_line(done.head),
        *_listed("Refused again on the server:", done.repeated),
        *_listed("Rejected, so that no name falls back to older content:", done.superseded),
        *_listed("Abandoned, and to be signed again if still wanted:", done.dropped),
    ]
    output.report(args, done._asdict() | {"head": done.head._asdict(), "abandoned": folder}, lines)
    return 0


def confirm(args: argparse.Namespace) -> int:
    """Declare a restored log complete at exactly this head. It needs the `admin` scope."""
    with connect() as session:
        answer = recovery.confirm(session, parse_digest(args.head))
    said = "Confirmed. Checks are answered again." if answer["changed"] else "Already confirmed."
    output.report(args, answer, [said])
    return 0


def _whole(session: Session) -> tuple[Log, list[LogEntry]]:
    session.sync()
    kept = session.log_store()
    entries = kept.entries()
    return Log.replay(kept.pin, entries), entries


def _item(entry: LogEntry, log: Log) -> dict[str, object]:
    statement = Statement.decode(entry.data)
    return {
        "seq": statement.seq,
        "hash": entry.hash,
        "time": format_time(statement.time),
        "type": statement.type,
        "by": statement.signer.name,
        "summary": describe(statement, log.trust),
        "body": statement.body.to_json(),
    }


def _head_line(head: Head) -> str:
    return f"head: entry {head.seq}, {head.hash}"


def _listed(heading: str, things: Sequence[str]) -> list[str]:
    return [heading, *(f"  {thing}" for thing in things)] if things else []
