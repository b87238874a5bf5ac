"""What every fault command does: make a database, run, print figures, and fail on a miss."""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tests.support.databases import KINDS, Postgres


class Site(NamedTuple):
    """A scratch folder and an empty database. `cluster` is given where it may be stopped."""

    folder: Path
    database_url: str
    cluster: Postgres | None = None


class Findings:
    def __init__(self) -> None:
        self.figures: dict[str, float] = {}
        self.misses: list[str] = []

    def count(self, figure: str, more: float = 1) -> None:
        self.figures[figure] = self.figures.get(figure, 0) + more

    def highest(self, figure: str, value: float) -> None:
        self.figures[figure] = max(self.figures.get(figure, value), value)

    def expect(self, holds: bool, miss: str) -> None:
        if not holds:
            self.misses.append(miss)


def main(
    run: Callable[[Site, int], Findings],
    description: str | None,
    kinds: Sequence[str] = (*KINDS, "pgbouncer"),
) -> int:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("database", choices=kinds)
    parser.add_argument("count", type=int)
    args = parser.parse_args()
    if args.count < 1:
        parser.error("count must be 1 or more")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="faults-")))
        site = Site(folder, f"sqlite:///{folder / 'registry.db'}")
        if args.database != "sqlite":
            cluster = stack.enter_context(Postgres())
            site = Site(folder, cluster.create_database(), cluster)
            if args.database == "pgbouncer":
                site = Site(folder, stack.enter_context(cluster.pooled(site.database_url)))
        findings = run(site, args.count)
    for figure, value in findings.figures.items():
        print(f"{figure}: {round(value, 2):,}")
    for miss in findings.misses[:20]:
        print(f"MISS: {miss}")
    print(f"misses: {len(findings.misses)}")
    return 1 if findings.misses else 0
