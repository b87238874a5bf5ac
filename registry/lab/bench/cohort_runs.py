"""Runs a cohort's remaining trials under a spending cap, and fetches its results.

Resuming is the same as running for the first time.
"""

import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from registry.client.session import Session
from registry.content.schemas.trial import SCORED
from registry.errors import ConflictError, RegistryError, UnreachableError
from registry.lab.bench.cohort import Shard, fetch_cohort, find_cohort, read_bench_lock, shard_cases
from registry.lab.bench.config import Arm, find_bench
from registry.lab.bench.harness import require_equipped
from registry.lab.bench.ledger import Ledger, LedgerRow, TrialProgress, is_fast, reconcile
from registry.lab.bench.results.records import NO_RECORD, CohortExport, Plan, Trial
from registry.lab.bench.snapshot import Snapshot, changed_items, take_snapshot
from registry.lab.bench.trial import AttemptResult, TrialRunner
from registry.lab.bench.workspace import RunContext, remove_stale_workspaces
from registry.lab.graphs.loader import at_digest
from registry.runner.gate import require_trusted

_REFRESH_SECONDS, _REFRESH_SHARE = 2.0, 0.1
_ASSUME_COST_HINT = "--assume-cost USD says what to count for such an attempt"
_MAX_CONSECUTIVE_FAILURES = 5
_RERUN_HINT = "Recorded trials are saved. Fix the cause, then run the cohort again."


class CohortOptions(NamedTuple):
    """Options of a run. `take_over` also retries what may be running or have had real effects."""

    workers: int = 1
    shard: Shard = Shard()
    fast: bool = False
    max_cost: float | None = None
    assume_cost: float | None = None
    take_over: bool = False


class CohortRunner:
    """Runs a cohort on this machine. The constructor raises if a frozen item has changed."""

    def __init__(
        self,
        session: Session,
        path: Path,
        options: CohortOptions,
        env: Mapping[str, str] = os.environ,
    ) -> None:
        file = find_bench(path)
        lock = read_bench_lock(file)
        self.cohort = fetch_cohort(session, lock.cohort)
        snapshot = take_snapshot(session, file, lock.salt, env)
        if changed := changed_items(self.cohort.items, snapshot.items):
            raise ConflictError(
                f"These changed since the cohort was frozen: {'; '.join(changed)}.",
                code="cohort_drifted",
                hint=f"Nothing was run. Undo the changes, or: registry bench freeze {path}",
                moved=changed,
            )
        self._options, self._context = options, RunContext(session, snapshot, env)
        self._ledger = Ledger(session, self.cohort)
        self._trial_runner = TrialRunner(self._context, self._ledger, lock.salt, options.fast)
        self.cases = set(
            shard_cases(self.cohort.cases(options.fast), options.shard, snapshot.bench.seed)
        )
        self._failures = Counter[str]()
        limit = snapshot.bench.budgets.cost if options.max_cost is None else options.max_cost
        self._cap = (
            None
            if limit is None
            else SpendingCap(self._ledger, snapshot, limit, options.assume_cost)
        )

    def run(
        self,
        on_attempt: Callable[[AttemptResult], None] = lambda _: None,
        on_round: Callable[[int], None] = lambda _: None,
    ) -> list[TrialProgress]:
        """Run this shard's trials, and return the state of every trial. Drift ends the run.

        `on_round` is called with the number of attempts that are about to start.
        """
        progress = self._recover()
        forced = ("wait", "decide") if self._options.take_over else ()
        if todo := self._todo(progress, "start", "retry", *forced):
            self._preflight(todo)
        while todo:
            on_round(len(todo))
            self._run_round(deque(todo), on_attempt)
            progress = self._recover()
            todo = self._todo(progress, "start", "retry")
        return progress

    def _recover(self) -> list[TrialProgress]:
        """Clean up after earlier benchmark runs, deliver their pending records, then reconcile."""
        ledger, rows = self._ledger, self._ledger.rows()
        for row in rows:
            if ledger.is_alive(row.id) is False:
                remove_stale_workspaces(row.id)
        ended = [(row, ledger.pending(row.id)) for row in rows if not ledger.is_alive(row.id)]
        for row, record in ended:
            if record and record == row.record:
                ledger.forget(row.id)
            elif record and not row.conflicting:
                ledger.deliver(row.id, record)
        if any(record for _, record in ended):
            rows = ledger.rows()
        return reconcile(ledger, rows, self._options.fast and is_fast(rows, asked=True))

    def _todo(self, progress: list[TrialProgress], *actions: str) -> list[TrialProgress]:
        if any(each.action == "refreeze" for each in progress):
            return []
        in_shard = (each for each in progress if each.slot.case in self.cases)
        wanted = (each for each in in_shard if each.action in actions)
        return [each for each in wanted if not self._is_running_here(each)]

    def _is_running_here(self, trial: TrialProgress) -> bool:
        return any(self._ledger.is_alive(row.id) for row in trial.rows)

    def _preflight(self, todo: list[TrialProgress]) -> None:
        """Check approvals, keys and workspaces up front, since a failure would hit every trial."""
        context, snapshot = self._context, self._context.snapshot
        for reference in snapshot.digests:
            require_trusted(context.session, at_digest(reference, snapshot.digests))
        for arm in snapshot.arms.values():
            require_equipped(context, arm)
        for task in dict.fromkeys(snapshot.cases[each.slot.case].task for each in todo):
            if task and context.warm:
                context.workspaces.warm_up(task)

    def _run_round(
        self, todo: deque[TrialProgress], on_attempt: Callable[[AttemptResult], None]
    ) -> None:
        """Run attempts in parallel. After an error, running ones still finish and are recorded."""
        running: set[Future[AttemptResult | None]] = set()
        problems: list[RegistryError] = []
        with ThreadPoolExecutor(self._options.workers) as pool:
            try:
                while todo or running:
                    try:
                        while todo and self._has_capacity(len(running)):
                            each = todo.popleft()
                            attempt = self._trial_runner.attempt
                            running.add(pool.submit(attempt, each.slot, each.next_attempt))
                        done = wait(running, return_when=FIRST_COMPLETED).done.pop()
                        running.remove(done)
                        if attempted := done.result():
                            on_attempt(attempted)
                            self._handle_result(attempted, todo)
                    except RegistryError as error:
                        problems.append(error)
                        todo.clear()
            except BaseException:
                self._context.stop.set()
                raise
        if problems:
            raise problems[0]

    def _has_capacity(self, running: int) -> bool:
        if running >= self._options.workers:
            return False
        return self._cap is None or self._cap.has_capacity(running)

    def _handle_result(self, attempted: AttemptResult, todo: deque[TrialProgress]) -> None:
        record = attempted.record
        if self._cap:
            self._cap.add(attempted.id, record.arm, record.usage.cost, record.unmetered)
        failures = self._failures
        failures[record.arm] = 0 if record.outcome in SCORED else failures[record.arm] + 1
        if record.drift:
            todo.clear()
        elif record.outcome == "refused":
            kind = UnreachableError if record.detail == UnreachableError.code else RegistryError
            raise kind(attempted.detail, code=record.detail, hint=_RERUN_HINT)
        elif failures[record.arm] >= _MAX_CONSECUTIVE_FAILURES:
            message = f"The arm {record.arm} went unscored {failures[record.arm]} times in a row."
            raise UnreachableError(
                f"{message} {attempted.detail}", code="arm_failing", hint=_RERUN_HINT
            )


class SpendingCap:
    """Limits the cost of a whole cohort.

    Earlier runs, other shards and killed attempts all count. An unknown cost stops the run, since
    it could be any amount.
    """

    def __init__(
        self, ledger: Ledger, snapshot: Snapshot, limit: float, assumed: float | None
    ) -> None:
        self._ledger, self._arms, self._limit, self._assumed = ledger, snapshot.arms, limit, assumed
        self._costs: dict[str, float | None] = {}
        self._spent = self._highest = self._refresh_at = 0.0
        self._unknown = 0
        if assumed is None:
            _require_prices(snapshot.arms.values())

    def add(self, attempt_id: str, arm: str, cost: float | None, unmetered: bool = False) -> None:
        """Count an attempt that has ended."""
        if cost is None:
            cost = self._assumed if self._arms[arm].roles or unmetered else 0.0
        before = self._costs.get(attempt_id, 0.0)
        self._costs[attempt_id] = cost
        self._unknown += (cost is None) - (before is None)
        self._spent += (cost or 0) - (before or 0)
        self._highest = max(self._highest, cost or 0)

    def has_capacity(self, running: int) -> bool:
        """Return whether one more trial fits, if each costs as much as the costliest so far.

        Raise if it does not fit and there is no running trial to wait for.
        """
        self._refresh()
        if unknown := self._unknown:
            message = f"The cost of {unknown} attempt(s) is unknown, so the cap cannot be enforced."
            hint = f"Recorded trials are saved. To go on, {_ASSUME_COST_HINT}."
            raise RegistryError(message, code="cost_unknown", hint=hint)
        spent, highest = self._spent, self._highest
        paid = any(arm.roles for arm in self._arms.values())
        # With no cost to estimate from yet, run one trial at a time.
        if running and paid and not highest:
            return False
        fits = spent + highest * (running + 1) <= self._limit + 1e-12
        if fits and (spent < self._limit or not paid):
            return True
        if running:
            return False
        raise RegistryError(
            f"${spent:,.4f} is spent, and another trial could pass the cap of ${self._limit:,.4f}.",
            code="cap_reached",
            hint="Recorded trials are saved. To go on, run it again with a higher --max-cost.",
        )

    def _refresh(self) -> None:
        """Count what other shards have spent. The longer that takes, the less often it is done."""
        if (began := time.monotonic()) >= self._refresh_at:
            for row in self._ledger.rows():
                self._add_row(row)
            ended = time.monotonic()
            self._refresh_at = ended + max(_REFRESH_SECONDS, (ended - began) / _REFRESH_SHARE)

    def _add_row(self, row: LedgerRow) -> None:
        if record := row.record or self._ledger.pending(row.id):
            self.add(row.id, row.slot.arm, record.usage.cost, record.unmetered)
        elif (alive := self._ledger.is_alive(row.id)) is False or (not alive and row.overdue):
            self.add(row.id, row.slot.arm, None)


def fetch_export(session: Session, cohort: str, *, fast: bool = False) -> CohortExport:
    """Download a cohort's plan and attempts. One with only fast runs is marked as fast."""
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


def _require_prices(arms: Iterable[Arm]) -> None:
    if role := next((role for arm in arms for role in arm.unpriced_roles), None):
        message = f"The role {role.name} has no prices, so the cap cannot be enforced."
        hint = f"Add [roles.{role.name}.prices] to the model map, or {_ASSUME_COST_HINT}."
        if role.provider == "command":
            hint = f"A command reports no cost. {_ASSUME_COST_HINT}, such as 0."
        raise RegistryError(message, code="cost_unknown", hint=hint)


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
