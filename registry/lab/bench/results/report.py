"""Builds the report that every output format shows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise

from registry.content.schemas.report import ArmSummary, CaseRow, Comparison, Report, TrialAttempt
from registry.content.schemas.trial import SCORED, UNSCORED
from registry.lab.bench.results.compare import compare_arm, describe_reuse
from registry.lab.bench.results.records import (
    MEASURES,
    CohortExport,
    Plan,
    Trial,
    counted,
    distinct,
    find_problems,
    is_planned,
    list_sentence,
)
from registry.lab.bench.results.scores import AMOUNTS, mean_of, score_sheets
from registry.lab.bench.results.statistics import require_scipy, wilson


def build_report(export: CohortExport) -> Report:
    """Compare each arm of a cohort with its baseline."""
    plan, trials = export.plan, distinct(export.trials)
    problems = find_problems(plan, trials)
    planned = [trial for trial in trials if is_planned(plan, trial)]
    labels = export.frozen.get("notes")
    notes = list(map(str, labels)) if isinstance(labels, list) else []
    if not problems:
        notes += _notes(plan, counted(planned))
    if plan.fast:
        notes.insert(0, "A quick signal: one case of each category. Run all before you decide.")
    report = assemble(plan, planned, MEASURES, problems, notes)
    return replace(report, records=sum(trial.is_recorded for trial in export.trials))


def assemble(
    plan: Plan,
    trials: Sequence[Trial],
    measures: Sequence[str],
    problems: list[str],
    notes: list[str],
) -> Report:
    """Build a report. If there are `problems`, it is invalid and holds no figures."""
    require_scipy()
    effective = counted(trials)
    candidates = [arm for arm in plan.arms if arm != plan.baseline]
    arms = [_tally(arm, trials, effective) for arm in (plan.baseline, *candidates)]
    if problems:
        comparisons = [_invalid(plan, candidate, measures) for candidate in candidates]
    else:
        sheets = score_sheets(effective, plan.weights)
        comparisons = [
            replace(
                compare_arm(plan, candidate, sheets, measures),
                reuse=describe_reuse(plan, candidate, sheets, effective),
            )
            for candidate in candidates
        ]
        arms = [_with_measurements(arm, effective) for arm in arms]
    return Report(
        cohort=plan.cohort or None,
        name=plan.name,
        baseline=plan.baseline,
        measure=plan.measure,
        weights=dict(plan.weights),
        fast=plan.fast,
        records=len(trials),
        problems=problems,
        notes=notes,
        comparisons=comparisons,
        arms=arms,
        grid=_grid(plan, trials, effective),
    )


def _invalid(plan: Plan, candidate: str, measures: Sequence[str]) -> Comparison:
    summary = f"These records support no comparison of {candidate} with {plan.baseline}."
    return Comparison(candidate, "invalid", [summary], dict.fromkeys(measures), {}, {}, None)


def _tally(arm: str, trials: Sequence[Trial], effective: Sequence[Trial]) -> ArmSummary:
    outcomes = Counter(trial.outcome for trial in trials if trial.arm == arm)
    unscored = [trial.outcome in UNSCORED for trial in effective if trial.arm == arm]
    return ArmSummary(
        arm, dict(sorted(outcomes.items())), unscored.count(False), unscored.count(True)
    )


def _with_measurements(arm: ArmSummary, effective: Sequence[Trial]) -> ArmSummary:
    scored = [t for t in effective if t.arm == arm.name and t.outcome not in UNSCORED]
    means = {name: mean_of([amount(t) for t in scored]) for name, amount in AMOUNTS.items()}
    arm = replace(
        arm,
        seconds=means["speed"],
        overhead=mean_of([trial.overhead for trial in scored]),
        cost=means["cost"],
        tokens=means["efficiency"],
    )
    if not scored or any(trial.outcome not in SCORED for trial in scored):
        return arm
    # Repeats of a case are not independent, so the interval counts cases.
    passes = defaultdict(list)
    for trial in scored:
        passes[trial.case].append(trial.outcome == "passed")
    passed = sum(sum(each) / len(each) for each in passes.values())
    low, high = wilson(passed, len(passes))
    return replace(arm, pass_rate=passed / len(passes), pass_low=low, pass_high=high)


def _grid(plan: Plan, trials: Sequence[Trial], effective: Sequence[Trial]) -> list[CaseRow]:
    rows = {
        case: CaseRow(case, category, {arm: [] for arm in plan.arms})
        for case, category in plan.cases.items()
    }
    counts = {id(trial) for trial in effective}
    for t in trials:
        attempt = TrialAttempt(t.repeat, t.attempt, t.outcome, id(t) in counts, t.run_id)
        rows[t.case].attempts[t.arm].append(attempt)
    return list(rows.values())


def _notes(plan: Plan, effective: Sequence[Trial]) -> Iterator[str]:
    scored = [trial for trial in effective if trial.outcome not in UNSCORED]
    unmetered = {trial.arm for trial in scored if trial.unmetered}
    unknown = {trial.arm for trial in scored if trial.usage.cost is None} - unmetered
    yield from list_sentence("No cost is claimed for arms that ran unmetered", sorted(unmetered))
    yield from list_sentence(
        "No cost is claimed for arms with a trial of unknown cost", sorted(unknown)
    )
    for arm in plan.arms:
        refused = [t.refused_hosts for t in effective if t.arm == arm and t.refused_hosts]
        yield from list_sentence(
            f"In {len(refused):,} of the trials of {arm}, the sandbox refused a host. "
            "If the work needs one of these, list it before you trust the scores",
            [host for host, _ in Counter(chain(*refused)).most_common()],
        )
    if len(machines := sorted({trial.hardware for trial in scored if trial.hardware})) > 1:
        yield from list_sentence("Times come from different hardware", machines)
    if _any_overlap(scored):
        yield (
            "Some trials ran at the same time, which slows them if they shared a machine "
            "or a provider. To compare speed, use one worker."
        )


def _any_overlap(trials: Sequence[Trial]) -> bool:
    spans = sorted((t.started_at, t.seconds or 0) for t in trials if t.started_at is not None)
    return any(start + seconds > following for (start, seconds), (following, _) in pairwise(spans))
