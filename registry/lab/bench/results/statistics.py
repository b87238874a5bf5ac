"""Paired comparison: the t interval, the exact sign test, power, Holm's and Wilson's methods."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from statistics import fmean, stdev

from registry.content.schemas.report import Conclusion, Estimate
from registry.errors import InputError

ALPHA = 0.05
POWER = 0.8
#: The fewest cases that the sign test can call significant, when all go one way.
FEWEST_WINS = math.ceil(math.log2(2 / ALPHA))

# Differences this close, relative to the scores, are equal but for rounding.
_ROUNDING = 1e-12


def require_scipy() -> None:
    """Raise `needs_missing` unless SciPy is installed."""
    if find_spec("scipy") is None:
        raise InputError(
            "Comparing results needs SciPy, which is not installed.",
            code="needs_missing",
            hint="Install the bench extra: pip install 'script-registry[bench]'",
        )


def estimate(baseline: Sequence[float], candidate: Sequence[float]) -> Estimate:
    """Compare the scores of one or more cases, given in the same order for both arms."""
    from scipy import special

    scores, cases = [*baseline, *candidate], len(baseline)
    noise = _ROUNDING * max(map(abs, scores))
    differences = [_denoise(noise, new - old) for old, new in zip(baseline, candidate, strict=True)]
    wins, losses = sum(each > 0 for each in differences), sum(each < 0 for each in differences)
    lift, sign_p = _denoise(noise, fmean(differences)), sign_test(wins, losses)
    error = _denoise(noise, stdev(differences)) / math.sqrt(cases) if cases > 1 else 0.0
    margin = _critical_t(cases - 1) * error if error else None
    p_value = 2 * float(special.stdtr(cases - 1, -abs(lift) / error)) if error else None
    detectable = _detectable_shift(cases - 1) * error if error else None

    # Where all differences have one size, as with single passes and failures, their signs are all
    # the evidence there is. The sign test (McNemar's) is then exact, and t only approximates it.
    sizes = [abs(each) for each in differences if each]
    by_sign = p_value is None or max(sizes) - min(sizes) <= noise
    bounded = all(0 <= score <= 1 for score in scores)
    if by_sign:
        step = max(sizes, default=1.0 if bounded else 0.0)
        detectable = _detectable_by_sign(cases, step, detectable)
    deciding_p = sign_p if by_sign or p_value is None else p_value
    # Between scores from 0 to 1, no lift is larger than 1.
    reach = 1.0 if bounded else math.inf
    shown = _margin_without_spread(cases, lift) if margin is None and bounded else margin
    return Estimate(
        conclusion=_conclusion(lift, deciding_p),
        cases=cases,
        baseline_score=fmean(baseline),
        candidate_score=fmean(candidate),
        lift=lift,
        ci_low=None if margin is None else max(lift - margin, -reach),
        ci_high=None if margin is None else min(lift + margin, reach),
        p_value=p_value,
        sign_p_value=sign_p,
        wins=wins,
        losses=losses,
        ties=cases - wins - losses,
        decided_by="sign" if by_sign else "t",
        detectable=detectable if detectable is not None and detectable <= reach else None,
        margin=None if shown is None else min(shown, reach),
    )


def holm(family: Mapping[str, Estimate | None]) -> dict[str, Estimate | None]:
    """Apply Holm's correction, so that the chance of any false positive among these is 5%."""
    tested = {name: each for name, each in family.items() if each}
    corrected, highest = dict(family), 0.0
    for rank, name in enumerate(sorted(tested, key=lambda name: _deciding_p(tested[name]))):
        found = tested[name]
        highest = max(highest, min((len(tested) - rank) * _deciding_p(found), 1.0))
        conclusion = _conclusion(found.lift, highest)
        corrected[name] = replace(found, holm_p_value=highest, conclusion=conclusion)
    return corrected


def sign_test(wins: int, losses: int) -> float:
    """Return the exact two-sided p-value. Ties are left out."""
    from scipy import special

    if wins == losses:
        return 1.0
    return min(1.0, 2 * float(special.bdtr(min(wins, losses), wins + losses, 0.5)))


def wilson(passed: float, of: int) -> tuple[float, float]:
    """Return the 95% interval of a pass rate. A case that passed some repeats counts in part."""
    from scipy import special

    z = float(special.ndtri(1 - ALPHA / 2))
    centre = (passed + z * z / 2) / (of + z * z)
    half = z * math.sqrt(passed * (of - passed) / of + z * z / 4) / (of + z * z)
    return (centre - half if passed else 0.0), (centre + half if passed < of else 1.0)


def _deciding_p(found: Estimate) -> float:
    if found.decided_by == "t" and found.p_value is not None:
        return found.p_value
    return found.sign_p_value


def _denoise(noise: float, value: float) -> float:
    return value if abs(value) > noise else 0.0


def _conclusion(lift: float, p_value: float) -> Conclusion:
    if p_value >= ALPHA:
        return "inconclusive"
    return "better" if lift > 0 else "worse"


def _critical_t(degrees: int) -> float:
    from scipy import special

    return float(special.stdtrit(degrees, 1 - ALPHA / 2))


@cache
def _detectable_shift(degrees: int) -> float:
    """Return how many standard errors a true lift must be for the t-test to have its power."""
    from scipy import special

    return float(special.nctdtrinc(degrees, 1 - POWER, _critical_t(degrees)))


def _detectable_by_sign(cases: int, step: float, by_t: float | None) -> float | None:
    """Return the smallest lift that the sign test detects: it needs FEWEST_WINS at any spread."""
    from scipy import special

    if cases < FEWEST_WINS or not step:
        return None
    share = float(special.betaincinv(FEWEST_WINS, cases - FEWEST_WINS + 1, POWER))
    return max(share * step, by_t or 0.0)


def _margin_without_spread(cases: int, lift: float) -> float:
    """Return the margin if all differences are equal, assuming unseen cases differ maximally."""
    return wilson(0, cases)[1] * (1 + abs(lift))
