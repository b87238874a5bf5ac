"""Showing bundles for review in a terminal: all at once, or one at a time through a pager."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TextIO, cast

from registry.cli import output
from registry.cli.diff_view import print_comparison, source_lines
from registry.client.session import Session
from registry.content.review.evidence import approval_warnings, check_lines
from registry.content.review.origins import Origins
from registry.content.text.escape import escape_hidden
from registry.core.bundle import Bundle
from registry.core.graph_steps import needed_by
from registry.core.statements import Item
from registry.core.step import read_step
from registry.errors import RegistryError
from registry.sdk.approve import changes_in
from registry.sdk.evidence import read_evidence


def print_items(
    session: Session, items: Sequence[Item], together: Sequence[Item], stream: TextIO
) -> None:
    origins = Origins()
    for item in items:
        _print_item(session, item, together, origins, stream, stream)


def choose_one_by_one(session: Session, items: Sequence[Item]) -> list[Item]:
    """Page through each item and ask about it. Return those to sign: at least one."""
    chosen: list[Item] = []
    origins = Origins()
    for number, item in enumerate(items, 1):
        # A bundle that is left out may not have been read, so later files must not refer to it.
        with_item = origins.copy()
        with _pager() as stream:
            _print_item(session, item, items, with_item, stream, sys.stderr)
        answer = output.ask(f"{number} of {len(items)}: include {item.name}? [y/N, q to stop]")
        if answer in output.YES:
            origins, chosen = with_item, [*chosen, item]
        elif answer in (None, "q"):
            break
    if not chosen:
        raise RegistryError("Nothing was changed.", code="declined")
    return chosen


def _print_item(
    session: Session,
    item: Item,
    together: Sequence[Item],
    origins: Origins,
    stream: TextIO,
    terminal: TextIO,
) -> None:
    def show(*lines: str) -> None:
        stream.writelines(f"{escape_hidden(line)}\n" for line in lines)

    comparison, bundle = changes_in(session, item)
    show("", f"#### {item.name}", f"from {item.base or 'nothing'}", f"to   {item.digest}")
    versions = (each for each in session.api.versions(item.name) if each["digest"] == item.digest)
    show(*source_lines(next(versions, {})))
    lines = list(_evidence_lines(session, item, bundle, together, origins))
    origin_of = partial(origins.of, item.name)
    print_comparison(comparison, bundle, stream, origin_of=origin_of, terminal=terminal)
    show(*lines)


def _evidence_lines(
    session: Session, item: Item, bundle: Bundle, together: Sequence[Item], origins: Origins
) -> Iterator[str]:
    """Yield the checks and warnings, and add to `origins` what is approved elsewhere."""
    step, (reports, approved, health) = read_step(bundle), read_evidence(session, item)
    for name, listing in approved:
        origins.add_approved(name, listing)
    if step.checks and not reports:
        yield f"No one has reported its health checks: registry health --pending {item.name}"
    for report in reports:
        yield f"Checks, as reported by {report.reported_by} at {report.reported_at}:"
        for check in check_lines(step, report.checks):
            yield f"  {check.outcome}: {check.name}. {check.detail}".rstrip()
            yield from (f"    neuter {proof}: {change}" for change, proof in check.neuters)
    log = session.log({item.name, *(each.name for each in needed_by(bundle, step))})
    warnings = approval_warnings(log, item, (bundle, step), reports, health, together, time.time())
    yield from (f"warning: {each}" for each in warnings)


@contextmanager
def _pager() -> Iterator[TextIO]:
    """Yield the input of $PAGER or less, or else standard error."""
    words = shlex.split(os.environ.get("PAGER", "less"))
    if not (words and shutil.which(words[0]) and sys.stderr.isatty()):
        yield sys.stderr
        return
    # Quitting early is the reader's choice, as scrolling past is.
    with (
        suppress(BrokenPipeError),
        subprocess.Popen(
            words,
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            env={"LESS": "FRX", **os.environ},
            text=True,
            errors="backslashreplace",
        ) as pager,
    ):
        yield cast(TextIO, pager.stdin)
