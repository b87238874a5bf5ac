import json
import random
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats

from registry.errors import InputError
from registry.lab.bench.results.report import build_report
from registry.lab.bench.results.statistics import estimate, holm, sign_test, wilson
from tests.support.evidence import make_export

VECTORS = json.loads((Path(__file__).parents[3] / "vectors/statistics.json").read_text())


def test_the_published_paired_example():
    vector = VECTORS["paired"]
    found = estimate(vector["baseline"], vector["candidate"])
    for key in ("lift", "ci_low", "ci_high", "p_value", "sign_p_value"):
        assert getattr(found, key) == pytest.approx(vector[key], rel=1e-5)
    assert (found.conclusion, found.decided_by, found.wins, found.ties) == ("better", "t", 9, 1)
    assert estimate(vector["candidate"], vector["baseline"]).conclusion == "worse"


@pytest.mark.parametrize("vector", VECTORS["exact_sign_test"])
def test_passes_and_failures_are_judged_exactly_where_t_would_find_a_winner(vector):
    wins, losses = vector["wins"], vector["losses"]
    found = estimate([0] * wins + [1] * losses, [1] * wins + [0] * losses)
    assert found.sign_p_value == pytest.approx(vector["p_value"], rel=1e-5)
    assert found.p_value < 0.05
    assert (found.conclusion, found.decided_by) == ("inconclusive", "sign")


@pytest.mark.parametrize("vector", VECTORS["wilson_95"])
def test_published_wilson_intervals(vector):
    expected = vector["low"], vector["high"]
    assert wilson(vector["passed"], vector["of"]) == pytest.approx(expected, abs=1e-6)


def test_it_agrees_with_scipys_own_tests():
    draw = random.Random(1)
    for cases in (2, 3, 17, 400):
        old, new = ([draw.gauss(0, 10) for _ in range(cases)] for _ in range(2))
        found, theirs = estimate(old, new), stats.ttest_rel(new, old)
        assert found.p_value == pytest.approx(theirs.pvalue)
        assert (found.ci_low, found.ci_high) == pytest.approx(tuple(theirs.confidence_interval()))
        assert sign_test(found.wins, found.losses) == pytest.approx(
            stats.binomtest(found.wins, cases).pvalue
        )


@pytest.mark.parametrize(
    ("old", "new", "conclusion", "sign_p"),
    [
        ([0.2], [0.9], "inconclusive", 1),
        ([0] * 9, [0] * 9, "inconclusive", 1),
        ([0] * 5, [1] * 5, "inconclusive", 1 / 16),
        ([0] * 6, [1] * 6, "better", 1 / 32),
        ([70] * 6, [60] * 6, "worse", 1 / 32),
        # These differ only by rounding, which t would take for a tiny spread.
        ([0.1, 0.2, 0.7], [0.2, 0.3, 0.8], "inconclusive", 1 / 4),
        ([0.3] * 8, [0.1 + 0.2] * 8, "inconclusive", 1),
    ],
)
def test_without_spread_the_sign_test_decides_alone(old, new, conclusion, sign_p):
    found = estimate(old, new)
    assert (found.p_value, found.ci_low, found.ci_high, found.decided_by) == (*[None] * 3, "sign")
    assert (found.conclusion, found.sign_p_value) == (conclusion, pytest.approx(sign_p))


def test_too_few_passes_and_failures_could_detect_nothing():
    assert estimate([0, 1, 1, 0, 1], [1, 1, 0, 0, 1]).detectable is None
    share = estimate([1] * 20, [1] * 20).detectable
    assert stats.binom.sf(5, 20, share) == pytest.approx(0.8)


def test_the_smallest_detectable_lift_is_found_four_times_in_five():
    draw, sample = random.Random(2), [0.1, -0.3, 0.25, 0.0, -0.05, 0.4, -0.2, 0.15]
    lift, spread = estimate([0] * 8, sample).detectable, stats.tstd(sample)
    runs = [estimate([0] * 8, [draw.gauss(lift, spread) for _ in sample]) for _ in range(2000)]
    assert sum(run.conclusion == "better" for run in runs) / 2000 == pytest.approx(0.8, abs=0.03)


def share_called_significant(score, cases, repeats, runs):
    """Cases differ in difficulty, and each arm has its own luck with a case on all its repeats."""
    draw, called = random.Random(3), 0
    for _ in range(runs):
        levels = [draw.uniform(0.35, 0.65) for _ in range(cases)]
        arms = {
            arm: [
                tuple(score(draw, level) for _ in range(repeats))
                for level in [level + draw.uniform(-0.2, 0.2) for level in levels]
            ]
            for arm in "ab"
        }
        evidence = make_export(
            arms, each=lambda trial: trial._replace(seconds=None, unmetered=True)
        )
        called += build_report(evidence).comparisons[0].conclusion != "inconclusive"
    return called / runs


def test_about_one_in_twenty_comparisons_of_identical_arms_is_significant():
    def graded(draw, level):
        return level + draw.uniform(-0.1, 0.1)

    assert 0.035 <= share_called_significant(graded, cases=8, repeats=2, runs=1000) <= 0.065


def test_identical_arms_that_pass_or_fail_are_significant_no_more_often():
    draw = random.Random(4)
    runs = [[[draw.randrange(2) for _ in range(60)] for _ in "ab"] for _ in range(1500)]
    assert 0.02 <= sum(estimate(*run).conclusion != "inconclusive" for run in runs) / 1500 <= 0.05


def test_without_scipy_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    with pytest.raises(InputError) as refusal:
        build_report(make_export({"a": [1], "b": [0]}))
    assert refusal.value.code == "needs_missing"
    assert "[bench]" in refusal.value.hint


def test_holms_correction_steps_down_and_decides_the_conclusion():
    found = estimate([0.1, 0.2, 0.3], [0.5, 0.7, 0.9])
    family = {
        name: replace(found, p_value=p)
        for name, p in zip("abcd", (0.04, 0.005, 0.03, 0.01), strict=True)
    }
    corrected = holm(family | {"unmeasured": None})
    assert corrected.pop("unmeasured") is None
    assert [each.holm_p_value for each in corrected.values()] == pytest.approx(
        [0.06, 0.02, 0.06, 0.03]
    )
    assert [each.conclusion == "better" for each in corrected.values()] == [
        False,
        True,
        False,
        True,
    ]


def test_nothing_is_stated_past_a_scale_from_0_to_1():
    found = estimate([0, 1 / 3], [1, 2 / 3])
    assert (found.ci_low, found.ci_high, found.margin, found.detectable) == (-1, 1, 1, None)
    assert estimate([0], [1]).margin == 1
    assert estimate([0, 1], [3, 2]).margin > 12
