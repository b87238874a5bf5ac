"""Commands that read the catalogue: `search`, `show`, `diff` and `activity`."""

import argparse
import sys
import textwrap
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from registry.cli import output
from registry.cli.commands.publish import read_local
from registry.cli.connecting import connect
from registry.cli.diff_view import print_comparison, source_lines
from registry.cli.options import add_json, add_reference, is_path, read_reference
from registry.client.session import Session
from registry.content.bundles.entries import EntryScript, graph_command, is_graph
from registry.content.review.diff import compare
from registry.content.text.encoding import decode
from registry.core.bundle import Bundle
from registry.core.names import Reference, short
from registry.errors import InputError
from registry.sdk.approve import changes_in, prepare_review
from registry.sdk.catalogue import SEARCH_LIMIT, SearchHit, outdated_pins, read_digest, search, show

_DESCRIPTION_WIDTH = 200
_MAX_VERSIONS = 10


def configure_search(parser: argparse.ArgumentParser) -> None:
    """Find bundles by their names, descriptions, scripts and docs.

    The best match comes first. With no words, it lists names.
    """
    parser.add_argument("words", metavar="WORDS", nargs="*", help="plain words for the task")
    parser.add_argument("--runnable", action="store_true", help="only what may run now")
    parser.add_argument("--has-entry", action="store_true", help="only what has something to run")
    parser.add_argument(
        "--limit", metavar="N", type=int, default=SEARCH_LIMIT, help="default: %(default)s"
    )
    add_json(parser)
    parser.set_defaults(run=handle_search)


def handle_search(args: argparse.Namespace) -> int:
    with connect() as session:
        found, notice = search(
            session,
            " ".join(args.words),
            runnable=args.runnable,
            has_entry=args.has_entry,
            limit=args.limit,
        )
    if notice and args.words:
        output.print_err(f"note: {notice}")
    if not found:
        output.print_err(
            "Nothing that may run now matches." if args.runnable else "Nothing matches."
        )
    no_good_match = all(each.weak for each in found)
    if found and no_good_match:
        output.print_err("Nothing matches well. Try other words, or write a script of your own.")
    lines = (line for each in found for line in _match_lines(each))
    items = [each._asdict() for each in found]
    output.report(args, {"items": items, "notice": notice, "no_good_match": no_good_match}, lines)
    return 0


def _match_lines(found: SearchHit) -> Iterator[str]:
    runs = f", runs in 30 days: {found.recent_runs:,}" if found.recent_runs else ""
    yield f"{found.ref}  ({found.status}{runs}){'  weak match' * found.weak}"
    mark = "" if found.approved else "[unapproved] "
    for text in dict.fromkeys(filter(None, (found.description, found.entry_description))):
        yield f"  {mark}{textwrap.shorten(text, _DESCRIPTION_WIDTH, placeholder='…')}"
    if found.runnable and found.command:
        yield f"  $ {_with_usage(found.command, found.usage)}"
        yield from (f"      {line}" for line in found.arguments)
    elif found.runnable and found.entries:
        yield f"  Its entries: registry show {found.ref}"


def _with_usage(command: str, usage: str | None) -> str:
    return f"{command} -- {usage}" if usage else command


def configure_show(parser: argparse.ArgumentParser) -> None:
    """Show a bundle: its verdict, files, entries and versions. REF may be a digest alone."""
    add_reference(parser)
    add_json(parser)
    parser.set_defaults(run=handle_show)


def handle_show(args: argparse.Namespace) -> int:
    with connect() as session:
        reference = _reference_or_digest(session, args.ref)
        verdict, approved, bundle, about, entries = show(session, reference)
        versions = session.api.versions_page(verdict.name, _MAX_VERSIONS)["items"]
        outdated = outdated_pins(session, bundle)
    docs = bundle.get(about.docs_path) if about.docs_path else None
    if docs and (warning := decode(docs.data).warning):
        output.print_err(f"warning: {docs.path} {warning}.")
    description = about.description
    mark = "" if approved else "[unapproved] "
    value = verdict.to_json() | {
        "approved": approved,
        "description": description,
        "entries": [entry.name for entry in entries],
        "usage": [entry.to_json(str(reference)) for entry in entries],
        "files": [file._asdict() for file in bundle.listing.files],
        "versions": versions,
        "outdated_pins": outdated,
    }
    files = [(f"  {file.mode}", f"{file.size:>9,}", file.path) for file in bundle.listing.files]
    lines = [
        *output.verdict_lines(verdict),
        *(["", mark + description] if description else []),
        *(["", f"A graph: {graph_command(str(reference))}"] if is_graph(bundle) else []),
        *["", *_entry_lines(entries, str(reference), mark)],
        *(["", *outdated] if outdated else []),
        *["", "Files:", *output.columns(files)],
        *["", "Latest versions:", *_version_lines(versions)],
    ]
    output.report(args, value, lines)
    return 0


def _reference_or_digest(session: Session, text: str) -> Reference:
    if "@" in text or not (found := read_digest(session, text)):
        return read_reference(text)
    digest, (name, *others) = found
    if others:
        output.print_err(f"The same bytes are also published as {', '.join(others)}.")
    return Reference(name, digest)


def _entry_lines(entries: list[EntryScript], ref: str, mark: str) -> Iterator[str]:
    yield "Entries:" if entries else "Entries: none"
    for entry in entries:
        yield f"  {mark}{entry.name}  {entry.description}".rstrip()
        yield f"    {mark}$ {_with_usage(entry.command(ref), entry.usage)}"
        yield from (f"        {mark}{line}" for line in entry.arguments)


def _version_lines(versions: list[dict[str, Any]]) -> Iterator[str]:
    rows = [
        (f"  {short(each['digest'])}", each["status"], each["published_at"], each["published_by"])
        for each in versions
    ]
    for line, version in zip(output.columns(rows), versions, strict=True):
        yield line
        yield from (f"    {each}" for each in source_lines(version))


def configure_diff(parser: argparse.ArgumentParser) -> None:
    """Show what changed: since the last approved version, or from one version to another.

    Either side may be a local ./FOLDER. The content is hashed and compared on this machine.
    """
    parser.add_argument(
        "first", metavar="REF", help="the newer side if it is alone, else the older"
    )
    parser.add_argument("second", metavar="REF", nargs="?", help="the newer side")
    parser.add_argument("--raw", action="store_true", help="show the lines of package locks too")
    add_json(parser)
    parser.set_defaults(run=handle_diff)


def handle_diff(args: argparse.Namespace) -> int:
    with connect() as session:
        if args.second is not None:
            old, new = _read_bundle(session, args.first), _read_bundle(session, args.second)
            comparison = compare(old, new)
        elif is_path(args.first):
            hint = f"Give both sides: registry diff NAME@approved {args.first}"
            raise InputError("A folder has no approved version.", code="bad_usage", hint=hint)
        else:
            (item,) = prepare_review(session, [read_reference(args.first)]).items
            comparison, new = changes_in(session, item)
    if args.json:
        output.report(args, comparison.to_json(), [])
    else:
        output.print_out(f"from {comparison.base or 'nothing'}", f"to   {comparison.digest}")
        print_comparison(comparison, new, sys.stdout, raw=args.raw)
    return 0


def _read_bundle(session: Session, text: str) -> Bundle:
    if is_path(text):
        return read_local(Path(text)).bundle
    (item,) = prepare_review(session, [read_reference(text)]).items
    return session.bundle(item.digest)


def configure_activity(parser: argparse.ArgumentParser) -> None:
    """Show who did what: publishes, tokens, invitations, sign-ins and log entries.

    The latest comes first. It needs an admin token. Unlike the log, it is not verified.
    """
    parser.add_argument("--limit", metavar="N", type=int, default=50, help="how many (default 50)")
    add_json(parser)
    parser.set_defaults(run=handle_activity)


def handle_activity(args: argparse.Namespace) -> int:
    if not 1 <= args.limit <= 1_000_000:
        args.parser.error("give a --limit from 1 to 1000000")
    with connect() as session:
        events = list(islice(session.api.activity(args.limit), args.limit))
    rows = [["TIME", "WHO", "DID", "TO"]]
    for event in events:
        subject = ("entry " if event["action"].startswith("log.") else "") + event["subject"]
        rows.append([event["time"], event["actor"], event["action"], subject])
    output.report(args, {"items": events}, output.columns(rows))
    return 0
