"""A trial's seven scores and their composite. Each is from 0 to 1, and higher is better."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from registry.content.schemas.trial import UNSCORED
from registry.lab.bench.results.records import Trial

Scores = dict[str, float | None]
#: For each case, the scores of each repeat, or None for a repeat that could not be scored.
Sheet = dict[str, list[Scores | None]]

_PARTIAL_SHARE = 0.4


def _cost(trial: Trial) -> float | None:
    return None if trial.unmetered else trial.usage.cost


def _tokens(trial: Trial) -> float | None:
    inputs, outputs = trial.usage.input_tokens, trial.usage.output_tokens
    return None if trial.unmetered or inputs is None or outputs is None else inputs + outputs


#: The resource behind each score for which using less is better.
AMOUNTS: Mapping[str, Callable[[Trial], float | None]] = {
    "cost": _cost,
    "speed": lambda trial: trial.seconds,
    "efficiency": _tokens,
}


def score_sheets(trials: Sequence[Trial], weights: Mapping[str, float]) -> dict[str, Sheet]:
    """Score the attempts that count, and return each arm's sheet."""
    scored = [trial for trial in trials if trial.outcome not in UNSCORED]
    relative = {name: _relative(scored, amount) for name, amount in AMOUNTS.items()}
    sheets: dict[str, Sheet] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        scores: Scores | None = None
        if trial.outcome not in UNSCORED:
            scores = {name: each.get(trial.identity) for name, each in relative.items()} | {
                "correctness": _correctness(trial),
                "code_quality": _findings_score(trial.lint_findings),
                "reliability": _findings_score(trial.regressions),
                "security": _findings_score(trial.security_findings),
            }
            scores["composite"] = _composite(scores, weights)
        sheets[trial.arm][trial.case].append(scores)
    return sheets


def mean_of(values: Sequence[float | None]) -> float | None:
    """Return the mean, which is unknown if any value is."""
    known = [value for value in values if value is not None]
    return fmean(known) if known and len(known) == len(values) else None


def _correctness(trial: Trial) -> float:
    score = float(trial.outcome == "passed") if trial.score is None else trial.score
    if trial.partial_credit is None:
        return score
    return (1 - _PARTIAL_SHARE) * score + _PARTIAL_SHARE * trial.partial_credit


def _findings_score(added: int | None) -> float | None:
    return None if added is None else 1 / (1 + max(added, 0))


def _relative(
    trials: Sequence[Trial], amount_of: Callable[[Trial], float | None]
) -> dict[tuple[object, ...], float]:
    """Score amounts against their case's mean: zero scores 1, the mean 0.5, triple it 0.25.

    One unknown amount leaves its whole arm without a score, since it could be the largest.
    """
    unknown = {trial.arm for trial in trials if amount_of(trial) is None}
    by_case: dict[str, dict[tuple[object, ...], float]] = defaultdict(dict)
    for trial in trials:
        if trial.arm not in unknown and (amount := amount_of(trial)) is not None:
            by_case[trial.case][trial.identity] = amount
    scores: dict[tuple[object, ...], float] = {}
    for amounts in by_case.values():
        mean = fmean(amounts.values())
        scores |= {key: mean / (mean + each) if each else 1.0 for key, each in amounts.items()}
    return scores


def _composite(scores: Scores, weights: Mapping[str, float]) -> float | None:
    weighted = {name: weight for name, weight in sorted(weights.items()) if weight}
    known = [score for name in weighted if (score := scores[name]) is not None]
    return fmean(known, list(weighted.values())) if 0 < len(known) == len(weighted) else None
