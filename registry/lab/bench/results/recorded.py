"""Comparing two arms of results that were recorded outside a cohort."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

from registry.content.schemas.report import Estimate, Report
from registry.content.schemas.trial import OUTCOMES, UNSCORED
from registry.core.parsing import did_you_mean
from registry.errors import InputError
from registry.lab.bench.numbers import read_numbers
from registry.lab.bench.results.records import Plan, Trial, list_sentence
from registry.lab.bench.results.report import assemble
from registry.lab.bench.results.sources import Selection, confounds, read_sources, require_unmixed
from registry.lab.bench.tables import Row, quoted

_NOT_FROZEN = (
    "No cohort froze these runs, so nothing shows that the arms differed only as intended, "
    "or that every run was recorded."
)

_LEAVE_OUT = "To leave out such cases, give --paired-only."
_OUTCOMES = {
    "pass": "passed",
    "fail": "incorrect",
    "failed": "incorrect",
    "timed_out": "timeout",
    "ok": "",
    "success": "",
    "": "",
} | {outcome: outcome for outcome in OUTCOMES}


class _RecordedResult(NamedTuple):
    """`outcome` and `repeat` are empty where the file gives none."""

    case: str
    arm: str
    repeat: str
    outcome: str
    score: float | None


def compare_files(
    paths: Sequence[Path],
    baseline: str | None = None,
    candidate: str | None = None,
    selection: Selection = Selection(),  # noqa: B008
) -> Report:
    """Compare two arms, and skip the rest. Of two files with an arm each, the first is the old."""
    notes = [_NOT_FROZEN]
    rows = read_sources(paths, selection, [*filter(None, [baseline, candidate])], notes.append)
    arms = _choose_arms(rows, baseline, candidate, paths)
    others = sorted({row.label("arm") for row in rows} - set(arms))
    notes += list_sentence("Rows of other arms were skipped", others)
    rows = [row for row in rows if row.label("arm") in arms]
    if selection.paired_only:
        rows = _paired(rows, notes)
    require_unmixed(rows)
    notes += list_sentence("The arms also differ in", confounds(rows))
    scores = read_numbers(rows, "score")
    is_graded = not set(scores) <= {0, 1, None}
    implied = _implied_scores(scores, is_graded)
    if selection.columns.get("outcome"):
        rows = _with_known_outcomes(rows, scores, notes)
    results = [_result(row, score, implied) for row, score in zip(rows, scores, strict=True)]
    trials, conflicts = _as_trials(rows, results, is_graded)
    cases: dict[str, str] = {}
    for row in rows:
        case = row.label("case")
        cases[case] = cases.get(case) or row.label("category", "")
    present = {(trial.case, trial.arm) for trial in trials}
    missing = [f"{case} on {arm}" for case in cases for arm in arms if (case, arm) not in present]
    problems = [
        *(f"{each} {_LEAVE_OUT}" for each in list_sentence("Missing rows", missing)),
        *list_sentence("Conflicting rows", conflicts),
    ]
    notes += _repeat_notes(results, trials)
    plan = Plan("", " and ".join(path.name for path in paths), arms, arms[0], cases, weights={})
    return assemble(plan, trials, ["correctness"], problems, notes)


def comparison_json(report: Report) -> dict[str, Any]:
    """Return the one comparison of `compare_files` with its figures at the top."""
    [comparison] = report.comparisons
    found = comparison.scores[report.measure]
    blank = {field.name: None for field in fields(Estimate)} | {"cases": 0}
    return (asdict(found) if found else blank) | {
        "conclusion": comparison.conclusion,
        "baseline": report.baseline,
        "candidate": comparison.candidate,
        "frozen": False,
        "summary": comparison.summary,
        "problems": report.problems,
        "notes": report.notes,
        "bounds": comparison.bounds and asdict(comparison.bounds),
        "arms": [asdict(arm) for arm in report.arms],
        "by_category": {
            name: each and asdict(each)
            for name, scores in comparison.by_category.items()
            for each in scores.values()
        },
        "by_case": {case: lifts[report.measure] for case, lifts in comparison.by_case.items()},
    }


def _paired(rows: Sequence[Row], notes: list[str]) -> list[Row]:
    arms = defaultdict(set)
    for row in rows:
        arms[row.label("case")].add(row.label("arm"))
    lone = [case for case, each in arms.items() if len(each) == 1]
    if len(lone) == len(arms):
        raise InputError("The two arms have no case in common.", code="bad_results")
    heading = f"Left out, since only one arm has them, which may not be by chance ({len(lone):,})"
    notes += list_sentence(heading, lone)
    return [row for row in rows if len(arms[row.label("case")]) > 1]


def _choose_arms(
    rows: Sequence[Row], baseline: str | None, candidate: str | None, paths: Sequence[Path]
) -> tuple[str, ...]:
    known = list(dict.fromkeys(row.label("arm") for row in rows))
    if len(known) == 2 and (baseline or candidate or len(paths) == 2):
        given = (baseline or candidate or known[0]).casefold()
        other = next((arm for arm in known if arm.casefold() != given), known[1])
        baseline, candidate = baseline or (other if candidate else known[0]), candidate or other
    if not baseline or not candidate:
        message = "Give --baseline and --candidate, or one file for each."
        raise InputError(message, code="bad_usage", hint=f"The arms are {quoted(known)}.")
    chosen = []
    for wanted in (baseline, candidate):
        alike = [arm for arm in known if arm.casefold() == wanted.casefold()]
        if wanted not in known and len(alike) != 1:
            hint = f"{did_you_mean(wanted, known) or ''} The arms are {quoted(known)}."
            raise InputError(f"There is no arm {wanted!r}.", code="unknown_arm", hint=hint.strip())
        chosen.append(wanted if wanted in known else alike[0])
    if chosen[0] == chosen[1]:
        raise InputError("The baseline and the candidate are the same arm.", code="bad_usage")
    # Skipping these as other arms would silently drop some of an arm's repeats.
    folded = {arm.casefold(): arm for arm in chosen}
    for row in rows:
        if (arm := row.label("arm")) not in chosen and arm.casefold() in folded:
            problem = f"the arm {arm!r} differs from {folded[arm.casefold()]!r} only in case"
            raise row.error(problem, "Spell each arm in one way.")
    return tuple(chosen)


def _implied_scores(scores: Sequence[float | None], is_graded: bool) -> dict[str, float]:
    """Return the score that each outcome implies on this file's scale, if it implies one."""
    if not is_graded:
        return {"passed": 1.0, "incorrect": 0.0, "timeout": 0.0}
    return {} if any(score and score < 0 for score in scores) else {"timeout": 0.0}


def _outcome_of(row: Row) -> str | None:
    return _OUTCOMES.get(re.sub(r"[\s-]+", "_", row.label("outcome", "").lower()))


def _with_known_outcomes(
    rows: Sequence[Row], scores: Sequence[float | None], notes: list[str]
) -> list[Row]:
    """Handle outcome words that we do not know: a row counts by its score, or else as unscored."""
    foreign, known = set(), []
    for row, score in zip(rows, scores, strict=True):
        if _outcome_of(row) is None:
            foreign.add(row.label("outcome"))
            row = row._replace(cells=row.cells | {"outcome": "unknown" if score is None else ""})
        known.append(row)
    heading = "With these outcomes, a row counts by its score, or as unscored if it has none"
    notes += list_sentence(heading, sorted(foreign))
    return known


def _result(row: Row, score: float | None, implied: Mapping[str, float]) -> _RecordedResult:
    typed, outcome = row.label("outcome", ""), _outcome_of(row)
    if outcome is None:
        hint = f"Write one of {', '.join(OUTCOMES)}, or read none, with --column outcome="
        raise row.error(f"{typed!r} is not an outcome", hint)
    if outcome in UNSCORED:
        score = None
    elif score is None and (score := implied.get(outcome)) is None:
        hint = (
            "Fill it in. If the run gave no result, give it the outcome provider_error or unknown, "
            "or name a column that marks such runs, with --column outcome=NAME."
        )
        raise row.error("score is empty or not a number", hint)
    repeat = re.sub(r"[.,]0+$", "", row.label("repeat", ""))
    return _RecordedResult(row.label("case"), row.label("arm"), repeat, outcome, score)


def _as_trials(
    rows: Sequence[Row], results: Sequence[_RecordedResult], is_graded: bool
) -> tuple[list[Trial], list[str]]:
    """Return the trials, and the conflicts. A repeat's rows are attempts, with one score in all."""
    groups: dict[tuple[str, str], dict[str, dict[_RecordedResult, Row]]] = defaultdict(dict)
    for row, result in zip(rows, results, strict=True):
        repeats = groups[result.case, result.arm]
        repeats.setdefault(result.repeat or row.place, {}).setdefault(result, row)
    trials, conflicts = [], []
    for (case, arm), repeats in groups.items():
        for repeat, attempts in enumerate(repeats.values(), 1):
            places = [row.place for result, row in attempts.items() if result.score is not None]
            if len(places) > 1:
                lines = " and ".join(place.rpartition(", ")[2] for place in places[:2])
                conflicts.append(f"{case} on {arm}, at {lines}")
            for attempt, result in enumerate(attempts, 1):
                implied = "scored" if is_graded else "passed" if result.score else "incorrect"
                outcome = result.outcome or implied
                trials.append(Trial("", case, arm, repeat, attempt, outcome, score=result.score))
    return trials, conflicts


def _repeat_notes(results: Sequence[_RecordedResult], trials: Sequence[Trial]) -> Iterator[str]:
    if twice := len(results) - len(trials):
        yield f"Rows that repeat an earlier row exactly, and count once: {twice:,}."
    unnumbered = Counter((result.case, result.arm) for result in results if not result.repeat)
    several = [f"{case} on {arm}" for (case, arm), rows in unnumbered.items() if rows > 1]
    yield from list_sentence("Several rows without a `repeat` were averaged as repeats", several)
    repeats = {(trial.case, trial.arm): trial.repeat for trial in trials}
    most: dict[str, int] = defaultdict(int)
    for (_, arm), number in repeats.items():
        most[arm] = max(most[arm], number)
    fewer = [f"{case} on {arm}" for (case, arm), number in repeats.items() if number < most[arm]]
    if not several:
        yield from list_sentence("Fewer repeats than the arm's other cases have", fewer)
