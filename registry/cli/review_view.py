"""Showing bundles for review in a terminal: all at once, or change by change through a pager."""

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
from registry.content.review.groups import group_key, grouped
from registry.content.review.hints import Scans
from registry.content.review.origins import Origins
from registry.content.text.escape import escape_hidden
from registry.core.graph_steps import needed_by
from registry.core.names import short
from registry.core.statements import Item
from registry.core.step import read_step
from registry.errors import RegistryError
from registry.sdk.approve import changes_in
from registry.sdk.evidence import read_evidence


class TerminalReview:
    """Shows items from verified content. A change that several of them have is shown once."""

    def __init__(self, session: Session) -> None:
        self._session, self._origins = session, Origins()
        self._scans: Scans = {}

    def print(self, items: Sequence[Item], together: Sequence[Item], stream: TextIO) -> None:
        for group in self._groups(items):
            self._print_group(group, together, stream, stream)

    def choose(self, items: Sequence[Item]) -> list[Item]:
        """Page through each group and ask about it. Return the items to sign: at least one."""
        chosen: list[Item] = []
        groups, done, step = self._groups(items), 0, 1
        while shown := groups[done : done + step]:
            before = self._origins.copy()
            with _pager() as stream:
                for group in shown:
                    self._print_group(group, items, stream, sys.stderr)
            place = f"{done + 1} of {len(groups)}: " if step == 1 else ""
            has_rest = len(groups) > done + step
            answer, taken = _ask(place, [item for each in shown for item in each], has_rest)
            chosen += taken
            if not taken:
                # What is left out may not have been read, so later files must not refer to it.
                self._origins = before
            if answer == "q":
                break
            done, step = (done, len(groups)) if answer == "a" else (done + step, 1)
        if not chosen:
            raise RegistryError("Nothing was changed.", code="declined")
        return chosen

    def _groups(self, items: Sequence[Item]) -> list[list[Item]]:
        return grouped(
            (group_key(each, changes_in(self._session, each)[0]), each) for each in items
        )

    def _print_group(
        self, group: Sequence[Item], together: Sequence[Item], stream: TextIO, terminal: TextIO
    ) -> None:
        def show(*lines: str) -> None:
            stream.writelines(f"{escape_hidden(line)}\n" for line in lines)

        session, first, is_alone, evidence = self._session, group[0], len(group) == 1, list[str]()
        show("", f"#### {first.name if is_alone else f'{len(group):,} bundles, the same change'}")
        for item in group:
            if is_alone:
                show(f"from {item.base or 'nothing'}", f"to   {item.digest}")
            else:
                show(f"{item.name}: {short(item.base or '')} to {short(item.digest)}")
            versions = (v for v in session.api.versions(item.name) if v["digest"] == item.digest)
            show(*source_lines(next(versions, {})))
            lines = _evidence_lines(session, item, together, self._origins)
            evidence += lines if is_alone else (f"{item.name}: {line}" for line in lines)
        origin_of = partial(self._origins.of, first.name)
        diff = changes_in(session, first)
        print_comparison(*diff, stream, origin_of=origin_of, terminal=terminal, scans=self._scans)
        show(*evidence)


def _ask(place: str, items: list[Item], has_rest: bool) -> tuple[str, list[Item]]:
    """Ask which of the items that were just shown to include. Return the answer, and those."""
    subject = f"these {len(items):,}" if items[1:] else items[0].name
    choices = ["y/N", *["y except NAME..."] * (len(items) > 1)]
    choices += [*["a to read all the rest at once"] * has_rest, "q to stop"]
    while (answer := output.ask(f"{place}include {subject}? [{', '.join(choices)}]")) is not None:
        first, *rest = answer.replace(",", " ").split() or [""]
        if first not in output.YES:
            return answer, []
        if rest and (rest[0] != "except" or not rest[1:]):
            output.print_err("To leave names out, answer: y except NAME...")
        elif unknown := set(rest[1:]) - {item.name for item in items}:
            output.print_err(f"Not among them: {', '.join(sorted(unknown))}.")
        else:
            return answer, [item for item in items if item.name not in rest[1:]]
    return "q", []


def _evidence_lines(
    session: Session, item: Item, together: Sequence[Item], origins: Origins
) -> Iterator[str]:
    """Yield the checks and warnings, and add to `origins` what is approved elsewhere."""
    bundle = session.bundle(item.digest)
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
