"""The `bench` command."""

import argparse
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from registry.bench.trial import Attempted
from registry.cli import output
from registry.cli.context import connect
from registry.cli.output import columns, report, tell
from registry.cli.parser import Actions
from registry.client.session import Session
from registry.client.settings import load_settings
from registry.errors import InputError, RegistryError, UnreachableError
from registry.schemas.trial import SCORED

# MERGED The `report` and `compare` actions of `registry bench`.

if TYPE_CHECKING:
    from registry.bench.results.records import CohortExport
    from registry.schemas.report import Report


def add_actions(actions: Actions) -> None:
    parser = actions.add("report", _report)
    about = "a bench.toml, a name, a digest or an export (default: here)"
    parser.add_argument("cohort", metavar="COHORT|EXPORT", nargs="?", default=".", help=about)
    parser.add_argument("--format", choices=("markdown", "csv"), help="print this instead of text")
    parser.add_argument(
        "--export", metavar="FILE", type=Path, help="also save all that the result is computed from"
    )
    parser = actions.add("compare", _compare)
    parser.add_argument("file", metavar="FILE", type=Path, help="CSV or JSON Lines")
    parser.add_argument("--baseline", metavar="A", required=True, help="the arm to beat")
    parser.add_argument("--candidate", metavar="B", required=True, help="the arm with the change")


def show_report(args: argparse.Namespace, session: Session | None, evidence: "CohortExport") -> int:
    """Print a cohort's report, store it for the registry's page, and return the exit code."""
    from dataclasses import asdict

    from registry.bench.results import render
    from registry.bench.results.report import build_report

    result = build_report(evidence)
    document = asdict(result)
    if form := getattr(args, "format", None):
        sys.stdout.write({"markdown": render.as_markdown, "csv": render.as_csv}[form](result))
    else:
        report(args, document, render.as_lines(result, columns))
    if session:
        if result.problems:
            tell(f"To see what can be done: registry bench reconcile {result.cohort}")
        try:
            session.remote.post(f"/v1/cohorts/{result.cohort}/report", {"report": document})
        except RegistryError as error:
            tell(f"The registry's page was not updated ({error.code}): {error.message}")
        else:
            tell(f"Page: {session.remote.url}/benchmarks/{result.cohort}")
    return _exit_code(result)


def _report(args: argparse.Namespace) -> int:
    """Say whether each arm of a cohort beat the baseline.

    Exits 1 if one is worse, or the cohort is invalid. An export needs no registry.
    """
    from registry.bench.results.records import read_export, write_export

    if args.json and args.format:
        raise InputError("Give --json or --format, not both.", code="bad_usage")

    def finish(session: Session | None, evidence: "CohortExport") -> int:
        if args.export:
            write_export(args.export, evidence)
        return show_report(args, session, evidence)

    path = Path(args.cohort)
    is_file = path.exists() and not path.is_dir()
    if path.suffix.lower() == ".json" or (is_file and path.suffix != ".toml"):
        return finish(None, read_export(path))

    from registry.bench.run import fetch_export

    with connect() as session:
        return finish(session, fetch_export(session, args.cohort))


def _compare(args: argparse.Namespace) -> int:
    """Compare two arms in results that were recorded elsewhere.

    FILE has the columns case, arm and score (higher is better), and optionally repeat, outcome and
    category. Exits 1 if the candidate is worse, or rows are missing or in conflict.
    """
    from registry.bench.results.recorded import compare_file, comparison_json
    from registry.bench.results.render import as_lines

    result = compare_file(args.file, args.baseline, args.candidate)
    report(args, comparison_json(result), as_lines(result, columns))
    return _exit_code(result)


def _exit_code(result: "Report") -> int:
    return int(any(each.conclusion in ("worse", "invalid") for each in result.comparisons))


if TYPE_CHECKING:
    from registry.bench.ledger import CohortProgress

_MOST_WORKERS = 64
_MOST_LISTED = 20
_PROPOSALS = {
    "start": "`registry bench run` starts {n}.",
    "resend": "`registry bench run`, on this machine, sends {n} again without running anything.",
    "retry": "`registry bench run` retries {n}, each as a new attempt.",
    "wait": "Wait for {n}. If you know that the runner is gone: registry bench run --take-over",
    "decide": "Look at the real destinations of {n}, then: registry bench run --take-over",
    "refreeze": "Because of {n}, the cohort is invalid for good: registry bench freeze --new",
}


def configure_bench(parser: argparse.ArgumentParser) -> None:
    """Find out whether one change helps, on fixed cases.

    Freeze a bench.toml, then run it. The result says plainly when the run cannot tell.
    """
    actions = Actions(parser)
    freezing = _with_bench(actions.add("freeze", freeze))
    freezing.add_argument("--new", action="store_true", help="start afresh, even if nothing moved")
    _with_bench(actions.add("warmup", warmup))
    add = _with_bench(actions.add("run", run_cohort)).add_argument
    add("--workers", metavar="N", type=_workers, default=1, help="run this many trials at once")
    add("--shard", metavar="I/N", type=_shard, default=(1, 1), help="run this part of the cases")
    add("--fast", action="store_true", help="one case of each category, as a quick signal")
    add("--max-cost", metavar="USD", type=_dollars, help="a cap on the whole cohort's spending")
    add("--assume-cost", metavar="USD", type=_dollars, help="count this where a cost is unknown")
    add("--take-over", action="store_true", help="also retry what reconcile leaves to you")
    add("--outputs", metavar="FILE", type=Path, help="append each output and reason to this file")
    actions.add("reconcile", reconcile).add_argument(
        "cohort", metavar="COHORT", nargs="?", default=".", help="a bench.toml, a name or a digest"
    )
    add_actions(actions)


def freeze(args: argparse.Namespace) -> int:
    """Shake out each arm, and store everything that must not move under one digest."""
    from registry.bench import freeze as bench_freeze

    with Session(load_settings()) as session:
        cohort, created = bench_freeze.freeze(session, args.bench, new=args.new, warn=output.tell)
    body, trials = cohort.body, len(cohort.slots(fast=False))
    lines = [
        f"{'Frozen' if created else 'Unchanged'}: {body['name']} {cohort.digest}",
        f"  {trials} trials: {len(body['cases'])} cases, {len(body['arms'])} arms, "
        f"{body['repeats']} of each. Varies: {', '.join(cohort.items['varies']) or 'nothing'}.",
        *(f"  {note}" for note in body["notes"]),
        f"  next: registry bench run {args.bench}",
    ]
    output.report(args, {"cohort": cohort.digest, "created": created, **body}, lines)
    return 0


def warmup(args: argparse.Namespace) -> int:
    """Clone and set up each coding task's workspace once, for its trials to copy."""
    from registry.bench.workspace import warm_up

    prepared = {}
    with Session(load_settings()) as session:
        for case, built in warm_up(session, args.bench):
            prepared[case] = built
            output.tell(f"{case}: {'prepared' if built else 'ready'}")
    line = f"{len(prepared)} coding task(s) ready, {sum(prepared.values())} prepared just now."
    output.report(args, {"prepared": prepared}, [line])
    return 0


def run_cohort(args: argparse.Namespace) -> int:
    """Run a frozen cohort's trials, or what is left of them, and report.

    Exits 1 if an arm is worse or the cohort is invalid, and 75 if trials are left to others.
    """

    from registry.bench.cohort import Shard
    from registry.bench.results.statistics import require_scipy
    from registry.bench.run import CohortRunner, Options, fetch_export

    require_scipy()
    shard = Shard(*args.shard)
    caps = args.max_cost, args.assume_cost
    options = Options(args.workers, shard, args.fast, *caps, args.take_over)
    # Unlike the usual connection, this one can be shared by the workers.
    with Session(load_settings()) as session:
        runner = CohortRunner(session, args.bench, options)
        with watching(runner.cohort.body["name"], args.outputs) as watcher:
            standings = runner.run(watcher.on_attempt, watcher.on_round)
        actions = {each.action for each in standings}
        if "refreeze" in actions or actions == {"none"}:
            evidence = fetch_export(session, runner.cohort.digest, fast=args.fast)
            return show_report(args, session, evidence)
    _show_standings(args, runner.cohort.digest, standings)
    left = any(each.action != "none" and each.slot.case in runner.cases for each in standings)
    return UnreachableError.exit_code if left else 0


def reconcile(args: argparse.Namespace) -> int:
    """Compare the planned trials with the stored rows, and propose what to do.

    It changes nothing, and exits 1 if anything is left to do.
    """
    from registry.bench import ledger as reconciling
    from registry.bench.cohort import find_cohort
    from registry.bench.ledger import Ledger

    with Session(load_settings()) as session:
        ledger = Ledger(session, find_cohort(session, args.cohort))
        rows = ledger.rows()
        standings = reconciling.reconcile(ledger, rows, reconciling.is_fast(rows))
    _show_standings(args, ledger.cohort.digest, standings)
    return int(any(each.action != "none" for each in standings))


def _show_standings(
    args: argparse.Namespace, digest: str, standings: "list[CohortProgress]"
) -> None:
    from registry.bench.ledger import STATES

    counts = Counter(each.state for each in standings)
    actions = Counter(each.action for each in standings if each.action != "none")
    trials = [
        each.slot._asdict()
        | {"state": each.state, "action": each.action, "attempts": len(each.rows)}
        | {"runner": each.rows[-1].runner if each.rows else None}
        for each in standings
        if each.state != "recorded"
    ]
    lines = [f"Cohort {digest}: {len(standings)} trials"]
    lines += output.columns([(f"  {counts[s]}", s, STATES[s]) for s in STATES if counts[s]])
    if started := [each for each in trials if each["attempts"]]:
        listed = [list(each.values()) for each in started[:_MOST_LISTED]]
        lines += ["", *output.columns([[key.upper() for key in started[0]], *listed])]
        lines += ["--json lists them all."] * (len(started) > _MOST_LISTED)
    proposals = [_PROPOSALS[action].format(n=f"{n} trial(s)") for action, n in actions.items()]
    lines += ["", *(proposals or ["Nothing is left to do."])]
    output.report(args, {"cohort": digest, "counts": counts, "trials": trials}, lines)


def _with_bench(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    about = "a bench.toml or its folder (default: here)"
    parser.add_argument("bench", metavar="BENCH", type=Path, nargs="?", default=Path(), help=about)
    return parser


def _workers(text: str) -> int:
    if not re.fullmatch("[0-9]{1,2}", text) or not 1 <= int(text) <= _MOST_WORKERS:
        raise argparse.ArgumentTypeError(f"give a number from 1 to {_MOST_WORKERS}")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch("([0-9]{1,6})/([0-9]{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError("write it like 2/4, counting from 1")
    return int(found[1]), int(found[2])


def _dollars(text: str) -> float:
    try:
        amount = float(text.removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise argparse.ArgumentTypeError("give US dollars, such as 2.50")
    return amount


# MERGED Following a cohort as it runs: a bar on a terminal, and a line an attempt anywhere else.


class Watcher:
    """`outputs`, if there is one, gets what the registry is never told."""

    def __init__(self, name: str, progress: Progress, outputs: IO[str] | None) -> None:
        self._progress, self._outputs = progress, outputs
        self._task = progress.add_task(name, total=0)
        self._done = self._total = 0

    def on_round(self, attempts: int) -> None:
        self._total = self._done + attempts
        self._progress.update(self._task, total=self._total)

    def on_attempt(self, attempted: Attempted) -> None:
        record = attempted.record
        self._done += 1
        self._progress.advance(self._task)
        line = f"[{self._done}/{self._total}] {record.case}, {record.arm}: {record.outcome}"
        if record.drift:
            tell(f"{line}, but this moved: {'; '.join(record.drift)}")
        elif record.outcome not in SCORED:
            tell(f"{line}. {attempted.detail}")
        elif self._progress.disable:
            tell(line)
        if self._outputs:
            keys = ("case", "arm", "repeat", "attempt", "outcome")
            said = {"output": attempted.output, "reason": attempted.detail}
            row = {key: getattr(record, key) for key in keys} | said
            print(json.dumps(row), file=self._outputs, flush=True)


@contextmanager
def watching(name: str, outputs: Path | None) -> Iterator[Watcher]:
    """Yield a watcher that writes to standard error."""
    console = Console(stderr=True, markup=False, highlight=False)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with ExitStack() as stack:
        file = stack.enter_context(outputs.open("a")) if outputs else None
        if not bar.disable:
            stack.enter_context(bar)
        yield Watcher(name, bar, file)
