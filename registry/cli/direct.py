"""`registry run` on this machine. A run without options starts here, and never loads argparse."""

from collections.abc import Callable, Sequence
from typing import Any

from registry.cli import output, signals
from registry.cli.app import run_reporting_errors
from registry.cli.context import connect
from registry.cli.ending import exit_code_of
from registry.content.schemas.receipt import Receipt
from registry.core.names import Reference, parse_reference
from registry.runner.process import Outcome, PassThrough, Streams
from registry.runner.run import CheckOptions, run_step


def run_plainly(ref: str, entry: str | None, args: Sequence[str]) -> int:
    def command() -> int:
        with signals.unwinding("run"):
            return exit_code_of(run_directly(parse_reference(ref), entry, args, PassThrough())[0])

    return run_reporting_errors(command, as_json=False)


def run_directly(
    reference: Reference,
    entry: str | None,
    args: Sequence[str],
    streams: Streams,
    options: CheckOptions = CheckOptions(),  # noqa: B008
    on_receipt: Callable[[Receipt], None] = lambda _: None,
) -> tuple[dict[str, Any], Outcome]:
    """Run a step, and return its result and its output. A refusal is raised."""
    with connect() as session:
        done = run_step(
            session,
            reference,
            args,
            entry=entry,
            streams=streams,
            options=options,
            on_receipt=on_receipt,
        )
    outcome = done.require_started()
    if done.receipt_warning:
        output.print_err(f"warning: {done.receipt_warning}")
    return done.to_json(), outcome
