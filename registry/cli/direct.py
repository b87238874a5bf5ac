"""`registry run` on this machine."""

from collections.abc import Callable, Sequence
from typing import Any

from registry.cli import output
from registry.cli.connecting import connect
from registry.content.schemas.receipt import Receipt
from registry.core.names import Reference
from registry.runner.process import Outcome, Streams
from registry.runner.run import CheckOptions, run_step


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
