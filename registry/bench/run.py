"""Running whatever is left of a cohort. A resume is the same as a first run."""

import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from registry.bench.cohort import Shard, fetch_cohort, find_cohort, read_bench_lock, shard_cases
from registry.bench.config import Arm, find_bench
from registry.bench.ledger import CohortProgress, Ledger, LedgerRow, is_fast, reconcile
from registry.bench.results.records import NO_RECORD, CohortExport, Plan, Trial
from registry.bench.snapshot import Snapshot, changed_items, take_snapshot
from registry.bench.trial import Attempted, TrialRunner
from registry.bench.workspace import RunContext, remove_left_behind
from registry.client.session import Session
from registry.errors import ConflictError, RegistryError, UnreachableError
from registry.models.call import require_ready
from registry.runner.gate import require_trusted
from registry.schemas.trial import SCORED
from registry.workflow.loader import at_digest

# MERGED The spending cap. A cost that is unknown stops the run, since it could be any amount.

_FRESH_FOR = 2.0
_ASSUME = "--assume-cost USD says what to count for such an attempt"


class SpendingCap:
    """It covers the whole cohort: earlier runs, other shards, and attempts that were killed."""

    def __init__(
        self, ledger: Ledger, setup: Snapshot, limit: float, assumed: float | None
    ) -> None:
        self._ledger, self._arms, self._limit, self._assumed = ledger, setup.arms, limit, assumed
        self._costs: dict[str, float | None] = {}
        self._read_at = -_FRESH_FOR
        if assumed is None:
            _require_prices(setup.arms.values())

    def add(self, attempt_id: str, arm: str, cost: float | None, unmetered: bool = False) -> None:
        """Count an attempt that has ended."""
        if cost is None:
            cost = self._assumed if self._arms[arm].roles or unmetered else 0.0
        self._costs[attempt_id] = cost

    def has_room(self, under_way: int) -> bool:
        """Say whether one more trial fits, if each costs as much as the dearest so far.

        With nothing under way to wait for, having no room raises.
        """
        self._refresh()
        known = [cost for cost in self._costs.values() if cost is not None]
        if unknown := len(self._costs) - len(known):
            message = f"The cost of {unknown} attempt(s) is unknown, so the cap cannot be kept."
            hint = f"What is recorded is kept. To go on, {_ASSUME}."
            raise RegistryError(message, code="cost_unknown", hint=hint)
        spent, dearest = sum(known), max(known, default=0.0)
        paid = any(arm.roles for arm in self._arms.values())
        # Until some trial has cost something, there is nothing to go by, so they run one by one.
        if under_way and paid and not dearest:
            return False
        fits = spent + dearest * (under_way + 1) <= self._limit + 1e-12
        if fits and (spent < self._limit or not paid):
            return True
        if under_way:
            return False
        raise RegistryError(
            f"${spent:,.4f} is spent, and another trial could pass the cap of ${self._limit:,.4f}.",
            code="cap_reached",
            hint="What is recorded is kept. To go on, run it again with a higher --max-cost.",
        )

    def _refresh(self) -> None:
        if time.monotonic() - self._read_at >= _FRESH_FOR:
            for row in self._ledger.rows():
                self._add_row(row)
            self._read_at = time.monotonic()

    def _add_row(self, row: LedgerRow) -> None:
        if record := row.record or self._ledger.kept(row.id):
            self.add(row.id, row.slot.arm, record.usage.cost, record.unmetered)
        elif (alive := self._ledger.is_alive(row.id)) is False or (not alive and row.overdue):
            self.add(row.id, row.slot.arm, None)


def _require_prices(arms: Iterable[Arm]) -> None:
    if role := next((role for arm in arms for role in arm.unpriced_roles), None):
        message = f"The role {role.name} has no prices, so the cap cannot be kept."
        hint = f"Add [roles.{role.name}.prices] to the model map, or {_ASSUME}."
        raise RegistryError(message, code="cost_unknown", hint=hint)


_MOST_FAILURES_IN_A_ROW = 5
_AGAIN = "What is recorded is kept. Once that is mended, run the cohort again."


class Options(NamedTuple):
    """`take_over` also retries what may be running elsewhere, or may have had real effects."""

    workers: int = 1
    shard: Shard = Shard()
    fast: bool = False
    max_cost: float | None = None
    assume_cost: float | None = None
    take_over: bool = False


class CohortRunner:
    """A cohort, checked against its files and ready to run on this machine."""

    def __init__(
        self, session: Session, path: Path, options: Options, env: Mapping[str, str] = os.environ
    ) -> None:
        file = find_bench(path)
        lock = read_bench_lock(file)
        self.cohort = fetch_cohort(session, lock.cohort)
        setup = take_snapshot(session, file, lock.salt, env)
        if changed := changed_items(self.cohort.items, setup.items):
            raise ConflictError(
                f"The cohort is not as it was frozen. What moved: {'; '.join(changed)}.",
                code="cohort_drifted",
                hint=f"Nothing was run. Put that back, or: registry bench freeze {path}",
                moved=changed,
            )
        self._options, self._stage = options, RunContext(session, setup, env)
        self._ledger = Ledger(session, self.cohort)
        self._attempter = TrialRunner(self._stage, self._ledger, lock.salt, options.fast)
        self.cases = set(
            shard_cases(self.cohort.cases(options.fast), options.shard, setup.bench.seed)
        )
        self._failures = Counter[str]()
        limit = setup.bench.budgets.cost if options.max_cost is None else options.max_cost
        self._cap = (
            None if limit is None else SpendingCap(self._ledger, setup, limit, options.assume_cost)
        )

    def run(
        self,
        on_attempt: Callable[[Attempted], None] = lambda _: None,
        on_round: Callable[[int], None] = lambda _: None,
    ) -> list[CohortProgress]:
        """Run this shard's trials, and return how all of the cohort's stand. Drift ends the run.

        `on_round` is told how many attempts are about to be made.
        """
        standings = self._settled()
        forced = ("wait", "decide") if self._options.take_over else ()
        if todo := self._todo(standings, "start", "retry", *forced):
            self._get_ready(todo)
        while todo:
            on_round(len(todo))
            self._play(deque(todo), on_attempt)
            standings = self._settled()
            todo = self._todo(standings, "start", "retry")
        return standings

    def _settled(self) -> list[CohortProgress]:
        """Clear up after an earlier runner, send what it could not deliver, then reconcile."""
        ledger, rows = self._ledger, self._ledger.rows()
        for row in rows:
            if ledger.is_alive(row.id) is False:
                remove_left_behind(row.id)
        waiting = [(row, ledger.kept(row.id)) for row in rows if not ledger.is_alive(row.id)]
        for row, record in waiting:
            if record and record == row.record:
                ledger.forget(row.id)
            elif record and not row.conflicting:
                ledger.deliver(row.id, record)
        if any(record for _, record in waiting):
            rows = ledger.rows()
        return reconcile(ledger, rows, self._options.fast and is_fast(rows, asked=True))

    def _todo(self, standings: list[CohortProgress], *actions: str) -> list[CohortProgress]:
        if any(each.action == "refreeze" for each in standings):
            return []
        mine = (each for each in standings if each.slot.case in self.cases)
        wanted = (each for each in mine if each.action in actions)
        return [each for each in wanted if not self._is_running_here(each)]

    def _is_running_here(self, standing: CohortProgress) -> bool:
        return any(self._ledger.is_alive(row.id) for row in standing.rows)

    def _get_ready(self, todo: list[CohortProgress]) -> None:
        """Find what would fail every trial, before any is spent on it."""
        stage, setup = self._stage, self._stage.setup
        for reference in setup.digests:
            require_trusted(stage.session, at_digest(reference, setup.digests))
        for role in (role for arm in setup.arms.values() for role in arm.roles):
            require_ready(role, stage.env)
        for task in dict.fromkeys(setup.cases[each.slot.case].task for each in todo):
            if task and stage.warm:
                stage.workspaces.warm_up(task)

    def _play(self, todo: deque[CohortProgress], on_attempt: Callable[[Attempted], None]) -> None:
        """After a reason to stop, what is under way is still finished and recorded."""
        under_way: set[Future[Attempted | None]] = set()
        problems: list[RegistryError] = []
        with ThreadPoolExecutor(self._options.workers) as pool:
            try:
                while todo or under_way:
                    try:
                        while todo and self._has_room(len(under_way)):
                            each = todo.popleft()
                            attempt = self._attempter.attempt
                            under_way.add(pool.submit(attempt, each.slot, each.next_attempt))
                        done = wait(under_way, return_when=FIRST_COMPLETED).done.pop()
                        under_way.remove(done)
                        if attempted := done.result():
                            on_attempt(attempted)
                            self._take_in(attempted, todo)
                    except RegistryError as error:
                        problems.append(error)
                        todo.clear()
            except BaseException:
                self._stage.stop.set()
                raise
        if problems:
            raise problems[0]

    def _has_room(self, under_way: int) -> bool:
        if under_way >= self._options.workers:
            return False
        return self._cap is None or self._cap.has_room(under_way)

    def _take_in(self, attempted: Attempted, todo: deque[CohortProgress]) -> None:
        record = attempted.record
        if self._cap:
            self._cap.add(attempted.id, record.arm, record.usage.cost, record.unmetered)
        failures = self._failures
        failures[record.arm] = 0 if record.outcome in SCORED else failures[record.arm] + 1
        if record.drift:
            todo.clear()
        elif record.outcome == "refused":
            kind = UnreachableError if record.detail == "unreachable" else RegistryError
            raise kind(attempted.detail, code=record.detail, hint=_AGAIN)
        elif failures[record.arm] >= _MOST_FAILURES_IN_A_ROW:
            message = f"The arm {record.arm} went unscored {failures[record.arm]} times in a row."
            raise UnreachableError(f"{message} {attempted.detail}", code="arm_failing", hint=_AGAIN)


# MERGED Gathering from the registry all that a cohort's report is computed from.


def fetch_export(session: Session, cohort: str, *, fast: bool = False) -> CohortExport:
    """Return a cohort's plan and attempts. One that has had only fast runs is taken as fast."""
    found = find_cohort(session, cohort)
    rows, body = Ledger(session, found).rows(), found.body
    fast = is_fast(rows, asked=fast)
    plan = Plan(
        cohort=found.digest,
        name=body["name"],
        arms=tuple(body["arms"]),
        baseline=body["baseline"],
        cases=found.cases(fast),
        repeats=body["repeats"],
        weights=body["weights"],
        fast=fast,
        measure=body["measure"],
    )
    return CohortExport(plan, tuple(_trials(plan, rows)), body)


def _trials(plan: Plan, rows: Sequence[LedgerRow]) -> Iterator[Trial]:
    recorded = {row.slot for row in rows if row.record}
    for row in rows:
        if row.slot.case not in plan.cases:
            continue
        yield from filter(None, [row.record, row.conflicting])
        # A trial with no record at all is shown as missing, and not as a failure.
        if row.record is None and row.slot in recorded:
            category = plan.cases[row.slot.case]
            yield Trial(plan.cohort, *row.slot, row.attempt, "unknown", category, NO_RECORD)
