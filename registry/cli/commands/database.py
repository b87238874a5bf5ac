"""Commands that work directly on the database: `backup`, `restore`, `fsck` and `reset-trust`."""

import argparse
import errno
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING

from registry.cli import output
from registry.cli.connecting import open_database
from registry.cli.options import add_json
from registry.client.settings import parse_pin
from registry.client.user_files import publish_new
from registry.errors import InputError

if TYPE_CHECKING:
    from registry.server.admin.recovery import IntegrityProblem
    from registry.server.context import Context
    from registry.server.db.engine import Database

_TOKENS = {
    False: "Every token is revoked, since the backup cannot show which were revoked after it.",
    True: "Tokens revoked since the backup work again, and those made since are gone.",
}
_TOKEN_STEPS = {
    False: "make new tokens. The first: registry token create me --scope admin --local",
    True: "revoke those tokens again: registry token list",
}
_WARNINGS = [
    "Browser sessions, invitations and set-up links are dropped.",
    "Content published since is gone, and content purged since is back.",
]
_NEXT_STEPS = """Nothing may run until you finish:
  1. Start the server, and {}
  2. On each client, including approvers': registry log push
  3. As an admin, with the head that the last push printed: registry log confirm HEAD
Give a new token in REGISTRY_TOKEN until then: `login` refuses a log that lacks entries."""


def configure_backup(parser: argparse.ArgumentParser) -> None:
    """Write one snapshot of the database to a new file, while the server runs.

    It reads REGISTRY_HOME or REGISTRY_DATABASE_URL, as the server does. The file restores into
    SQLite or PostgreSQL. Keep it private: it holds all content. It exits with 1 if the log in it
    does not verify, since no restore would take it.
    """
    parser.add_argument("file", metavar="FILE", help="a new file, or - for standard output")
    add_json(parser)
    parser.set_defaults(run=handle_backup)


def handle_backup(args: argparse.Namespace) -> int:
    from registry.server.admin.backup import back_up

    piped = args.file == "-"
    if piped and (args.json or sys.stdout.isatty()):
        raise InputError("With -, redirect the output and leave --json out.", code="bad_usage")
    target = nullcontext(sys.stdout.buffer) if piped else _new_file(Path(args.file))
    try:
        with _open_unmigrated() as database, target as file:
            header, rows, problems = back_up(database, file)
            file.flush()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        place = "on standard output" if piped else f"at {args.file}"
        left = "Discard what was written" if piped else "No file was left"
        raise InputError(
            f"There is no room for the backup {place}: {error.strerror}.",
            code="no_space",
            hint=f"{left}. Free some space, or write to another disk.",
        ) from None
    done = f"Backed up {rows} rows as of {header.created_at}"
    if piped:
        output.print_err(f"{done}.", *_problem_lines(problems))
    else:
        value = {"file": args.file, "rows": rows, **header._asdict()}
        value["problems"] = [problem._asdict() for problem in problems]
        output.report(args, value, [f"{done} to {args.file}", *_problem_lines(problems)])
    return 1 if problems else 0


@contextmanager
def _new_file(path: Path) -> Iterator[IO[bytes]]:
    """Yield a private temporary file, and rename it to `path` once it is complete and synced."""
    if os.path.lexists(path):
        hint = "Name a new file: a backup never replaces one."
        raise InputError(f"{path} already exists.", code="exists", hint=hint)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=path.parent) as scratch:
            draft = Path(scratch, "draft")
            draft.touch(mode=0o600)
            with draft.open("wb") as file:
                yield file
                os.fsync(file.fileno())
            publish_new(draft, path)
        os.fsync(folder)
    finally:
        os.close(folder)


def configure_restore(parser: argparse.ArgumentParser) -> None:
    """Load a backup into an empty database, SQLite or PostgreSQL.

    It reads REGISTRY_HOME or REGISTRY_DATABASE_URL, as the server does. The registry then refuses
    every run until clients have pushed what it lacks and an admin has confirmed its head.
    """
    parser.add_argument("file", metavar="FILE", help="a backup, or - for standard input")
    help_text = "keep the backup's tokens working; only if none was revoked since, as in a move"
    parser.add_argument("--keep-tokens", action="store_true", help=help_text)
    add_json(parser)
    parser.set_defaults(run=handle_restore)


def handle_restore(args: argparse.Namespace) -> int:
    from registry.server.admin.backup import restore

    with (
        nullcontext(sys.stdin.buffer) if args.file == "-" else Path(args.file).open("rb") as file,
        _open_unmigrated() as database,
    ):
        header, rows, head, problems = restore(database, file, keep_tokens=args.keep_tokens)
    warnings = [_TOKENS[args.keep_tokens], *_WARNINGS]
    steps = _NEXT_STEPS.format(_TOKEN_STEPS[args.keep_tokens]).splitlines()
    value = header._asdict() | {
        "rows": rows,
        "head": head._asdict() if head else None,
        "warnings": warnings,
        "problems": [problem._asdict() for problem in problems],
    }
    lines = [
        f"Restored {rows} rows from the backup of {header.created_at}.",
        *warnings,
        *([f"The log verifies to entry {head.seq}, {head.hash}", *steps] if head else []),
        *_problem_lines(problems),
    ]
    output.report(args, value, lines)
    return 1 if problems else 0


def configure_fsck(parser: argparse.ArgumentParser) -> None:
    """Check the database: hash all content again, check names and versions, and replay the log.

    It reads REGISTRY_HOME or REGISTRY_DATABASE_URL, as the server does, and can run while that
    serves. It changes nothing, and exits with 1 if it finds a problem.
    """
    add_json(parser)
    parser.set_defaults(run=handle_fsck)


def handle_fsck(args: argparse.Namespace) -> int:
    from registry.server.admin.backup import require_registry
    from registry.server.admin.recovery import check_database

    with _open_unmigrated() as database:
        with database.read() as db:
            require_registry(db)
        problems = check_database(database)
    value = {"ok": not problems, "problems": [problem._asdict() for problem in problems]}
    clean = ["No problems: all content matches its digests, and the log verifies."]
    output.report(args, value, _problem_lines(problems) if problems else clean)
    return 1 if problems else 0


def configure_reset_trust(parser: argparse.ArgumentParser) -> None:
    """Start a new log after the quorum is lost. The old log is archived, and content is kept.

    Every approval, key and pin ends. It works on the database itself, which it finds from
    REGISTRY_HOME or REGISTRY_DATABASE_URL. The new set-up link starts with REGISTRY_PUBLIC_URL.
    """
    parser.add_argument("--pin", help="the pin that is to end, in place of answering a question")
    add_json(parser)
    parser.set_defaults(run=handle_reset_trust)


def handle_reset_trust(args: argparse.Namespace) -> int:
    from registry.server.admin.recovery import reset_trust
    from registry.server.admin.status import current_status

    with _open_existing() as context:
        status, url = current_status(context), context.settings.public_url
        pin = status.pin if args.pin is None else parse_pin(args.pin, "--pin")
        if args.pin is None and (status.head or status.pin):
            output.print_err(
                f"database: {context.database.url.render_as_string(hide_password=True)}",
                f"pin:      {pin or 'unknown, since the first entry is missing'}",
                "Nothing will run until it is approved again and each client has the new pin.",
            )
            output.confirm("End every approval and key?", "Give the pin that is to end with --pin.")
        reset = reset_trust(context, pin)
    lines = [
        "The log is archived, and nothing is approved. Content, revocations and tokens stay.",
        "Open this one-time link, and become the first approver:",
        f"  {reset.link}",
        f"Then, on every machine: registry login {url} --pin NEW-PIN",
    ]
    output.report(args, reset._asdict(), lines)
    return 0


def _open_unmigrated() -> closing["Database"]:
    """Open the server's database as it is, without migrating it."""
    from registry.server.db.engine import Database
    from registry.server.settings import read_settings

    return closing(Database(read_settings().database_url))


@contextmanager
def _open_existing() -> Iterator["Context"]:
    """Open the server's database, but never make a new registry in an empty one."""
    from registry.server.admin.backup import require_registry

    with _open_unmigrated() as database, database.read() as db:
        require_registry(db)
    with open_database() as context:
        yield context


def _problem_lines(problems: Iterable["IntegrityProblem"]) -> Iterator[str]:
    for problem in problems:
        yield f"problem ({problem.code}): {problem.subject}"
        yield f"  {problem.detail}"
        yield f"  next: {problem.next}"
