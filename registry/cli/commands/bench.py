"""The `bench` command: freeze a cohort, run its trials, and report the result."""

import argparse
import math
import re
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from registry.cli import output
from registry.cli.context import connect
from registry.cli.parser import Actions
from registry.client.session import Session
from registry.client.settings import load_settings
from registry.errors import InputError, RegistryError, UnreachableError

if TYPE_CHECKING:
    from registry.bench.ledger import TrialProgress
    from registry.bench.results.records import CohortExport
    from registry.schemas.report import Report

_MAX_WORKERS = 64
_MAX_LISTED = 20
_NEXT_STEPS = {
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
    freeze = _add_bench(actions.add("freeze", handle_freeze))
    freeze.add_argument("--new", action="store_true", help="start over, even if nothing changed")
    _add_bench(actions.add("warmup", handle_warmup))
    add = _add_bench(actions.add("run", handle_run)).add_argument
    add(
        "--workers",
        metavar="N",
        type=_parse_workers,
        default=1,
        help="run this many trials at once",
    )
    add(
        "--shard",
        metavar="I/N",
        type=_parse_shard,
        default=(1, 1),
        help="run this part of the cases",
    )
    add("--fast", action="store_true", help="one case of each category, as a quick signal")
    add(
        "--max-cost",
        metavar="USD",
        type=_parse_dollars,
        help="a cap on the whole cohort's spending",
    )
    add(
        "--assume-cost",
        metavar="USD",
        type=_parse_dollars,
        help="count this where a cost is unknown",
    )
    add("--take-over", action="store_true", help="also retry what reconcile leaves to you")
    add("--outputs", metavar="FILE", type=Path, help="append each output and reason to this file")
    actions.add("reconcile", handle_reconcile).add_argument(
        "cohort", metavar="COHORT", nargs="?", default=".", help="a bench.toml, a name or a digest"
    )
    report = actions.add("report", handle_report)
    help_text = "a bench.toml, a name, a digest or an export (default: here)"
    report.add_argument("cohort", metavar="COHORT|EXPORT", nargs="?", default=".", help=help_text)
    report.add_argument("--format", choices=("markdown", "csv"), help="print this instead of text")
    report.add_argument(
        "--export", metavar="FILE", type=Path, help="also save all that the result is computed from"
    )
    compare = actions.add("compare", handle_compare)
    compare.add_argument("file", metavar="FILE", type=Path, help="CSV or JSON Lines")
    compare.add_argument("--baseline", metavar="A", required=True, help="the arm to beat")
    compare.add_argument("--candidate", metavar="B", required=True, help="the arm with the change")


def handle_freeze(args: argparse.Namespace) -> int:
    """Dry-run each arm, and store everything that must not change under one digest."""
    from registry.bench.freeze import freeze

    with Session(load_settings()) as session:
        cohort, created = freeze(session, args.bench, new=args.new, warn=output.print_err)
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


def handle_warmup(args: argparse.Namespace) -> int:
    """Clone and set up each coding task's workspace once, for its trials to copy."""
    from registry.bench.workspace import warm_up

    prepared = {}
    with Session(load_settings()) as session:
        for case, built in warm_up(session, args.bench):
            prepared[case] = built
            output.print_err(f"{case}: {'prepared' if built else 'ready'}")
    line = f"{len(prepared)} coding task(s) ready, {sum(prepared.values())} prepared just now."
    output.report(args, {"prepared": prepared}, [line])
    return 0


def handle_run(args: argparse.Namespace) -> int:
    """Run a frozen cohort's trials, or what is left of them, and report.

    Exits 1 if an arm is worse or the cohort is invalid, and 75 if trials are left to others.
    """
    from registry.bench.cohort import Shard
    from registry.bench.results.statistics import require_scipy
    from registry.bench.run import CohortRunner, Options, fetch_export
    from registry.cli.bench_progress import show_progress

    require_scipy()
    shard = Shard(*args.shard)
    caps = args.max_cost, args.assume_cost
    options = Options(args.workers, shard, args.fast, *caps, args.take_over)
    # The workers are threads, and cannot share the single-threaded session of `connect`.
    with Session(load_settings()) as session:
        runner = CohortRunner(session, args.bench, options)
        with show_progress(runner.cohort.body["name"], args.outputs) as reporter:
            progress = runner.run(reporter.on_attempt, reporter.on_round)
        actions = {each.action for each in progress}
        if "refreeze" in actions or actions == {"none"}:
            export = fetch_export(session, runner.cohort.digest, fast=args.fast)
            return _print_report(args, session, export)
    _print_trials(args, runner.cohort.digest, progress)
    left = any(each.action != "none" and each.slot.case in runner.cases for each in progress)
    return UnreachableError.exit_code if left else 0


def handle_reconcile(args: argparse.Namespace) -> int:
    """Compare the planned trials with the stored rows, and propose what to do.

    It changes nothing, and exits 1 if anything is left to do.
    """
    from registry.bench.cohort import find_cohort
    from registry.bench.ledger import Ledger, is_fast, reconcile

    with Session(load_settings()) as session:
        ledger = Ledger(session, find_cohort(session, args.cohort))
        rows = ledger.rows()
        progress = reconcile(ledger, rows, is_fast(rows))
    _print_trials(args, ledger.cohort.digest, progress)
    return int(any(each.action != "none" for each in progress))


def handle_report(args: argparse.Namespace) -> int:
    """Say whether each arm of a cohort beat the baseline.

    Exits 1 if one is worse, or the cohort is invalid. An export needs no registry.
    """
    from registry.bench.results.records import read_export, write_export

    if args.json and args.format:
        raise InputError("Give --json or --format, not both.", code="bad_usage")

    def finish(session: Session | None, export: "CohortExport") -> int:
        if args.export:
            write_export(args.export, export)
        return _print_report(args, session, export)

    path = Path(args.cohort)
    is_file = path.exists() and not path.is_dir()
    if path.suffix.lower() == ".json" or (is_file and path.suffix != ".toml"):
        return finish(None, read_export(path))

    from registry.bench.run import fetch_export

    with connect() as session:
        return finish(session, fetch_export(session, args.cohort))


def handle_compare(args: argparse.Namespace) -> int:
    """Compare two arms in results that were recorded elsewhere.

    FILE has the columns case, arm and score (higher is better), and optionally repeat, outcome and
    category. Exits 1 if the candidate is worse, or rows are missing or in conflict.
    """
    from registry.bench.results.recorded import compare_file, comparison_json
    from registry.bench.results.render import as_lines

    result = compare_file(args.file, args.baseline, args.candidate)
    output.report(args, comparison_json(result), as_lines(result, output.columns))
    return _exit_code(result)


def _print_report(args: argparse.Namespace, session: Session | None, export: "CohortExport") -> int:
    """Print a cohort's report, store it for the registry's page, and return the exit code."""
    from dataclasses import asdict

    from registry.bench.results import render
    from registry.bench.results.report import build_report

    result = build_report(export)
    document = asdict(result)
    if form := getattr(args, "format", None):
        sys.stdout.write({"markdown": render.as_markdown, "csv": render.as_csv}[form](result))
    else:
        output.report(args, document, render.as_lines(result, output.columns))
    if session and result.cohort:
        if result.problems:
            output.print_err(f"To see what can be done: registry bench reconcile {result.cohort}")
        try:
            session.api.store_report(result.cohort, document)
        except RegistryError as error:
            output.print_err(f"The registry's page was not updated ({error.code}): {error.message}")
        else:
            output.print_err(f"Page: {session.api.url}/benchmarks/{result.cohort}")
    return _exit_code(result)


def _exit_code(result: "Report") -> int:
    return int(any(each.conclusion in ("worse", "invalid") for each in result.comparisons))


def _print_trials(args: argparse.Namespace, digest: str, progress: "list[TrialProgress]") -> None:
    from registry.bench.ledger import STATES

    counts = Counter(each.state for each in progress)
    actions = Counter(each.action for each in progress if each.action != "none")
    trials = [
        each.slot._asdict()
        | {"state": each.state, "action": each.action, "attempts": len(each.rows)}
        | {"runner": each.rows[-1].runner if each.rows else None}
        for each in progress
        if each.state != "recorded"
    ]
    lines = [f"Cohort {digest}: {len(progress)} trials"]
    lines += output.columns([(f"  {counts[s]}", s, STATES[s]) for s in STATES if counts[s]])
    if started := [each for each in trials if each["attempts"]]:
        listed = [list(each.values()) for each in started[:_MAX_LISTED]]
        lines += ["", *output.columns([[key.upper() for key in started[0]], *listed])]
        lines += ["--json lists them all."] * (len(started) > _MAX_LISTED)
    next_steps = [_NEXT_STEPS[action].format(n=f"{n} trial(s)") for action, n in actions.items()]
    lines += ["", *(next_steps or ["Nothing is left to do."])]
    output.report(args, {"cohort": digest, "counts": counts, "trials": trials}, lines)


def _add_bench(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    help_text = "a bench.toml or its folder (default: here)"
    parser.add_argument(
        "bench", metavar="BENCH", type=Path, nargs="?", default=Path(), help=help_text
    )
    return parser


def _parse_workers(text: str) -> int:
    if not re.fullmatch("[0-9]{1,2}", text) or not 1 <= int(text) <= _MAX_WORKERS:
        raise argparse.ArgumentTypeError(f"give a number from 1 to {_MAX_WORKERS}")
    return int(text)


def _parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch("([0-9]{1,6})/([0-9]{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError("write it like 2/4, counting from 1")
    return int(found[1]), int(found[2])


def _parse_dollars(text: str) -> float:
    try:
        amount = float(text.removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise argparse.ArgumentTypeError("give US dollars, such as 2.50")
    return amount
