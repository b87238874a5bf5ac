"""The `check` and `run` commands. They must start quickly, so import nothing heavy here."""

import argparse
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from registry.cli import output
from registry.cli.context import connect
from registry.cli.options import (
    add_check_options,
    add_json,
    check_options_of,
    read_reference,
    references_of,
)
from registry.runner.process import Captured, PassThrough
from registry.runner.run import WaitTimedOutError, check_steps, run_step
from registry.schemas.receipt import Receipt
from registry.trust.verdict import Decision


def configure_check(parser: argparse.ArgumentParser) -> None:
    """Check whether references may run, verifying the log against the pin.

    It runs nothing, and exits with 0 only when every answer is yes. With --locked and no REF, it
    checks all of the lock file.
    """
    add_check_options(parser)
    add_json(parser)
    parser.set_defaults(run=handle_check)


def handle_check(args: argparse.Namespace) -> int:
    options = check_options_of(args)
    references = references_of(args, options.lock)
    try:
        with connect() as session:
            verdicts = check_steps(session, references, options=options)
    except WaitTimedOutError as error:
        if len(args.refs) == 1:
            raise
        _print_verdicts(args, error.verdicts)
        return output.fail(error, as_json=False)
    _print_verdicts(args, verdicts)
    return output.exit_code(verdicts)


def _print_verdicts(args: argparse.Namespace, verdicts: list[Decision]) -> None:
    output.print_err(*(line for v in verdicts if not v.allowed for line in output.verdict_lines(v)))
    items = [verdict.to_json() for verdict in verdicts]
    value = items[0] if len(args.refs) == 1 else {"allowed": all(verdicts), "verdicts": items}
    allowed = (line for v in verdicts if v.allowed for line in output.verdict_lines(v))
    output.report(args, value, allowed)


def configure_run(parser: argparse.ArgumentParser) -> None:
    """Run one approved step in this folder. Its own arguments go after `--`.

    It gets this command's standard streams and signals, and its exit code is this command's. A
    refusal exits with 77, or 75 if the server cannot be reached.
    """
    parser.usage = "%(prog)s [options] REF [-- ARGS ...]"
    add_check_options(parser)
    parser.add_argument("--entry", help="an entry, a script's path or a module")
    parser.add_argument(
        "--receipt", metavar="FILE", type=Path, help="write the receipt here, also of a refusal"
    )
    parser.add_argument(
        "--json", action="store_true", help="print the verdict and the output as one JSON value"
    )
    parser.set_defaults(run=handle_run)


def handle_run(args: argparse.Namespace) -> int:
    if len(args.refs) != 1:
        args.parser.error("give one REF. Put the step's own arguments after --")
    with _receipt_writer(args.receipt) as write, connect() as session:
        done = run_step(
            session,
            read_reference(args.refs[0]),
            args.step_args,
            entry=args.entry,
            streams=Captured(stdin=None) if args.json else PassThrough(),
            options=check_options_of(args),
            on_receipt=write,
        )
    outcome = done.require_started()
    if done.receipt_warning:
        output.print_err(f"warning: {done.receipt_warning}")
    if outcome.timed_out:
        name = done.verdict.name
        output.print_err(f"error (timed_out): {name} ran past its time limit, and was ended.")
    value = done.verdict.to_json() | {
        "exit_code": outcome.exit_code,
        "timed_out": outcome.timed_out,
        "stdout": outcome.stdout.decode(errors="replace"),
        "stderr": outcome.stderr.decode(errors="replace"),
        "truncated": outcome.truncated,
        "receipt": done.receipt.to_json(),
    }
    output.report(args, value, [])
    return outcome.exit_code


@contextmanager
def _receipt_writer(path: Path | None) -> Iterator[Callable[[Receipt], None] | None]:
    """Open the file before the run, so that a bad path stops it and no old receipt remains."""
    if path is None:
        yield None
        return
    with path.open("wb", buffering=0) as file:

        def write(receipt: Receipt) -> None:
            try:
                file.write(json.dumps(receipt.to_json(), indent=2).encode() + b"\n")
            except OSError as error:
                output.print_err(f"warning: Cannot write the receipt to {path}: {error.strerror}.")

        yield write
