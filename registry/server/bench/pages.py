"""The benchmark pages: the list of cohorts, and each report with its plot of intervals."""

from collections.abc import Mapping
from typing import NamedTuple

from fastapi import Request, Response

from registry.content.schemas import report
from registry.content.schemas.report import Estimate
from registry.server.bench.services import list_overviews, read_overview
from registry.server.http.pages import page_router, render
from registry.server.http.routing import NumberCursor, TheContext

# Scores are from 0 to 1, so the largest scale holds any lift, though not every interval.
_SCALES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_HALF_WIDTH = 47
_PAGE_SIZE = 20


class Interval(NamedTuple):
    """One row of the plot. Positions are percentages of its width, with zero lift at 50."""

    name: str
    estimate: Estimate
    lift: float
    low: float
    high: float


class Intervals(NamedTuple):
    """The plot runs from `-reach` to `reach`. `absent` names what has no estimate."""

    rows: list[Interval]
    reach: float
    absent: list[str]


router = page_router()


@router.get("/benchmarks")
def benchmarks(request: Request, context: TheContext, before: NumberCursor = None) -> Response:
    found = list_overviews(context, before, _PAGE_SIZE + 1)
    return render(
        request, "benchmarks.html", overviews=found[:_PAGE_SIZE], has_more=len(found) > _PAGE_SIZE
    )


@router.get("/benchmarks/{digest}")
def benchmark(request: Request, context: TheContext, digest: str) -> Response:
    overview = read_overview(context, digest)
    return render(request, "benchmark.html", overview=overview, plot=plot_intervals, written=report)


def plot_intervals(estimates: Mapping[str, Estimate | None]) -> Intervals:
    """Place every estimate on the smallest round scale that holds them all."""
    known = {name: each for name, each in estimates.items() if each}
    widest = max((abs(value) for each in known.values() for value in _marks(each)), default=0)
    reach = next((each for each in _SCALES if each >= widest), _SCALES[-1])
    rows = [
        Interval(name, each, *(_position(value / reach) for value in _marks(each)))
        for name, each in known.items()
    ]
    return Intervals(rows, reach, [name for name in estimates if name not in known])


def _marks(estimate: Estimate) -> tuple[float, float, float]:
    if estimate.ci_low is None or estimate.ci_high is None:
        return estimate.lift, estimate.lift, estimate.lift
    return estimate.lift, estimate.ci_low, estimate.ci_high


def _position(share: float) -> float:
    return round(min(max(50 + _HALF_WIDTH * share, 0), 100), 1)
