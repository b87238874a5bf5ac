"""Commands that read bundles from this machine: `publish`, `sync` and `digest`."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from registry.bundles.tree import LeftOut
from registry.cli import output
from registry.cli.context import connect
from registry.cli.options import add_allow_secret, add_follow_links, add_json
from registry.errors import InputError
from registry.operations.publish import LocalBundle, publish, read_path
from registry.operations.sync import Failed, SourceTree, Synced, check_tree, sync
from registry.trust.names import parse_name, parse_prefix, short
from registry.trust.verdict import Reason

_MAX_LISTED = 20


def configure_publish(parser: argparse.ArgumentParser) -> None:
    """Publish a folder or a file. It cannot run until a person approves it."""
    parser.add_argument("path", metavar="PATH", type=Path, help="a folder or a file")
    parser.add_argument("--name", help="default: the folder's name, or the file's stem")
    parser.add_argument(
        "--expect", metavar="DIGEST", help="publish only over this digest, or `none` for a new name"
    )
    add_allow_secret(parser)
    add_follow_links(parser)
    add_json(parser)
    parser.set_defaults(run=handle_publish)


def handle_publish(args: argparse.Namespace) -> int:
    local = read_local(args.path, args.follow_links)
    if args.name is None and not local.default_name:
        raise InputError(f"{args.path} gives no name.", code="bad_name", hint="Add --name NAME.")
    name = parse_name(local.default_name if args.name is None else args.name)
    with connect() as session:
        published = publish(
            session,
            name,
            local.bundle,
            expect=args.expect,
            allowed_secrets=args.allow_secret,
            folder=local.folder,
        )
    output.print_err(*(f"warning: {warning}" for warning in published.warnings))
    lines = [
        f"{'published' if published.changed else 'unchanged'}: {name}@{published.digest}",
        f"  review: {published.review_url}",
    ]
    value = published._asdict() | {"left_out": [each._asdict() for each in local.left_out]}
    output.report(args, value, lines)
    return 0


def configure_sync(parser: argparse.ArgumentParser) -> None:
    """Publish every bundle under a folder that has changed.

    A bundle is a folder with SKILL.md, step.toml or graph.toml, and its name is its path below
    ROOT. One bad bundle does not stop the rest.
    """
    parser.add_argument("root", metavar="ROOT", type=Path, help="the folder to look under")
    parser.add_argument("--prefix", default="", help="put every name under PREFIX/")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--dry-run", action="store_true", help="only say what would be published")
    mode.add_argument(
        "--check", action="store_true", help="exit with 1 unless every bundle is what is approved"
    )
    parser.add_argument(
        "--scripts", action="store_true", help="publish each loose script too, with its docs"
    )
    parser.add_argument(
        "--library",
        metavar="PATH",
        type=Path,
        action="append",
        default=[],
        help="a file or folder below ROOT that each loose script needs",
    )
    add_allow_secret(parser)
    add_follow_links(parser)
    add_json(parser)
    parser.set_defaults(run=handle_sync)


def handle_sync(args: argparse.Namespace) -> int:
    prefix, tree = parse_prefix(args.prefix), _find_bundles(args)
    with connect() as session:
        outcomes = (
            check_tree(session, tree, prefix)
            if args.check
            else sync(
                session, tree, prefix, dry_run=args.dry_run, allowed_secrets=args.allow_secret
            )
        )
        results = _with_progress(outcomes, len(tree.sources) + len(tree.unreadable))
    done = [each for each in results if isinstance(each, Synced)]
    failed = [each for each in results if isinstance(each, Failed)]
    left_out = [LeftOut(f"{each.path}/{path}", why) for each in done for path, why in each.left_out]
    _print_omitted("left out", left_out, "--json")
    output.print_err(*_warning_lines(done, failed))
    output.report(
        args, _sync_json(done, failed, tree.skipped), _sync_lines(args, done, failed, tree)
    )
    if args.check:
        return int(bool(failed) or any(each.status != Reason.OK for each in done))
    return max((each.error.exit_code for each in failed), default=0)


def _find_bundles(args: argparse.Namespace) -> SourceTree:
    if args.library and not args.scripts:
        args.parser.error("--library needs --scripts")
    tree = SourceTree(
        args.root.expanduser(),
        scripts=args.scripts,
        libraries=args.library,
        follow_links=args.follow_links,
    )
    _print_omitted("skipped", tree.skipped, "--json")
    if not tree.sources and not tree.unreadable:
        raise InputError(
            f"There is no bundle under {args.root}.",
            code="no_bundles",
            hint="A bundle has SKILL.md, step.toml or graph.toml. For loose scripts add --scripts.",
        )
    return tree


def _with_progress(outcomes: Iterable[Synced | Failed], total: int) -> list[Synced | Failed]:
    if not sys.stderr.isatty():
        return list(outcomes)
    from rich.console import Console
    from rich.progress import track

    return list(track(outcomes, "Bundles", total, console=Console(stderr=True), transient=True))


def _warning_lines(done: list[Synced], failed: list[Failed]) -> Iterator[str]:
    yield from (f"warning: {each.path}: {warning}" for each in done for warning in each.warnings)
    for path, error in failed:
        yield f"failed ({error.code}): {path}: {error.message}"
        yield from [f"  next: {error.hint}"] if error.hint else []


def _sync_lines(
    args: argparse.Namespace, done: list[Synced], failed: list[Failed], tree: SourceTree
) -> Iterator[str]:
    notable = [each for each in done if each.status not in (Reason.OK, "unchanged")]
    yield from output.columns([(e.status, e.name, short(e.digest), e.path) for e in notable])
    counts = Counter(each.status for each in done)
    counts += Counter(failed=len(failed), skipped=len(tree.skipped))
    yield ", ".join(f"{count:,} {status}" for status, count in counts.items()) + "."
    if args.dry_run:
        yield "This was a dry run: nothing was published."
    elif notable and not args.check:
        yield "Approve them in the review queue, or with: registry approve --pending --ssh-key KEY"


def _sync_json(done: list[Synced], failed: list[Failed], skipped: list[LeftOut]) -> dict[str, Any]:
    return {
        "bundles": [
            each._asdict() | {"left_out": [path._asdict() for path in each.left_out]}
            for each in done
        ],
        "failed": [
            error.details
            | {"path": path, "code": error.code, "detail": error.message, "next": error.hint}
            for path, error in failed
        ],
        "skipped": [each._asdict() for each in skipped],
    }


def configure_digest(parser: argparse.ArgumentParser) -> None:
    """Print the digest of a folder or a file. It needs no server."""
    parser.add_argument("path", metavar="PATH", type=Path, help="a folder or a file")
    add_follow_links(parser)
    add_json(parser)
    parser.set_defaults(run=handle_digest)


def handle_digest(args: argparse.Namespace) -> int:
    local = read_local(args.path, args.follow_links)
    value = {
        "digest": local.bundle.digest,
        "files": [file._asdict() for file in local.bundle.listing.files],
        "left_out": [each._asdict() for each in local.left_out],
    }
    output.report(args, value, [local.bundle.digest])
    return 0


def read_local(path: Path, follow_links: bool = False) -> LocalBundle:
    """Read a folder or a file, and print what was left out of the bundle."""
    local = read_path(path.expanduser(), follow_links=follow_links)
    _print_omitted("left out", local.left_out, "`registry digest --json`")
    return local


def _print_omitted(label: str, paths: Sequence[LeftOut], full_list: str) -> None:
    """Print the first few omitted paths, and where to find the rest."""
    output.print_err(*(f"{label}: {path} ({why})" for path, why in paths[:_MAX_LISTED]))
    if (more := len(paths) - _MAX_LISTED) > 0:
        output.print_err(f"{label}: {more:,} more, which {full_list} lists")
