"""A cohort's intents and records in the registry, and what this machine keeps until they are in."""

import fcntl
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from registry.bench.cohort import Cohort, TrialKey
from registry.bench.results.records import Trial
from registry.client.files import write_atomically
from registry.client.session import Session
from registry.errors import ConflictError, CorruptError
from registry.runner.receipts import local_caller
from registry.schemas.trial import SCORED, attempt_key


class LedgerRow(NamedTuple):
    """One attempt, as the registry has it. `overdue` is by the registry's clock."""

    slot: TrialKey
    attempt: int
    id: str
    runner: str
    fast: bool
    overdue: bool
    deliveries: int
    record: Trial | None
    conflicting: Trial | None

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "LedgerRow":
        intent = values["intent"]
        return cls(
            slot=TrialKey(intent["case"], intent["arm"], intent["repeat"]),
            attempt=intent["attempt"],
            # It names a file here, so the server's word for it is not taken as it stands.
            id=bytes.fromhex(intent["id"]).hex(),
            runner=intent["runner"],
            fast=intent["fast"],
            overdue=values["overdue"],
            deliveries=values["deliveries"],
            record=values["record"] and Trial.from_json(values["record"]),
            conflicting=values["conflicting"] and Trial.from_json(values["conflicting"]),
        )


class Ledger:
    """Each attempt under way here holds a lock, which the system frees when the runner dies."""

    def __init__(self, session: Session, cohort: Cohort) -> None:
        self.cohort, self._remote = cohort, session.remote
        self._folder = session.settings.home.data / "trials" / cohort.digest[-32:]

    def rows(self) -> list[LedgerRow]:
        """Return every attempt, in the order of their intents."""
        listed = self._remote.items(f"{self.cohort.route}/attempts", limit=500)
        return [LedgerRow.from_json(each) for each in listed]

    @contextmanager
    def holding(self, attempt_id: str) -> Iterator[None]:
        """Show other processes of this machine that the attempt is alive."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._lock(attempt_id).open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)

    def is_alive(self, attempt_id: str) -> bool | None:
        """Say whether the attempt's runner lives, or return None if it did not run here."""
        try:
            with self._lock(attempt_id).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return None
        return False

    def intend(
        self, slot: TrialKey, attempt: int, attempt_id: str, seconds: int, fast: bool
    ) -> bool:
        """Claim an attempt. Return False if another runner was first."""
        intent = slot._asdict() | {"attempt": attempt, "id": attempt_id, "runner": local_caller()}
        try:
            body = intent | {"seconds": seconds, "fast": fast}
            self._remote.post(f"{self.cohort.route}/intents", body, retry=True)
        except ConflictError as error:
            if error.code != "attempt_taken":
                raise
            self._lock(attempt_id).unlink()
            return False
        return True

    def keep(self, attempt_id: str, record: Trial) -> None:
        """Put a record where it survives the runner."""
        data = json.dumps(record.to_json()).encode()
        write_atomically(self._kept(attempt_id), data, durable=True)

    def kept(self, attempt_id: str) -> Trial | None:
        """Return the attempt's record if it is still waiting here."""
        with suppress(FileNotFoundError):
            return Trial.from_json(json.loads(self._kept(attempt_id).read_bytes()))
        return None

    def deliver(self, attempt_id: str, record: Trial) -> None:
        """Send a record and read it back. Only then is this machine's copy removed."""
        body, route = record.to_json(), self.cohort.route
        self._remote.post(f"{route}/records", body, retry=True)
        stored = LedgerRow.from_json(
            self._remote.get(f"{route}/attempts/{attempt_key(body)}")
        ).record
        if stored != Trial.from_json(body):
            raise CorruptError(
                f"The registry accepted the record of {record.case}, but does not give it back.",
                code="record_not_stored",
                hint="The record is kept here. Check the registry, then run the cohort again.",
            )
        self.forget(attempt_id)

    def forget(self, attempt_id: str) -> None:
        """Remove what is kept of an attempt."""
        self._kept(attempt_id).unlink(missing_ok=True)
        self._lock(attempt_id).unlink(missing_ok=True)

    def _lock(self, attempt_id: str) -> Path:
        return self._folder / f"{attempt_id}.lock"

    def _kept(self, attempt_id: str) -> Path:
        return self._folder / f"{attempt_id}.json"


# MERGED Comparing the trials that a cohort expects with the rows that the registry has.

#: Each state, and what it means.
STATES = {
    "recorded": "one record, on time",
    "duplicated": "the same record arrived more than once, and is one row",
    "delayed": "the record arrived after it was due, or after a retry began",
    "unscored": "the last record says nothing about the arm",
    "missing": "never started",
    "dropped": "finished here, but the registry does not have the record",
    "running": "its runner is alive, or its record is not yet due",
    "ambiguous": "started and never recorded: it may have spent money or had effects",
    "conflicting": "two different records claim one attempt",
    "drifted": "something frozen moved",
}

_USE_AN_ATTEMPT = ("provider_error", "harness_error", "unknown")


class CohortProgress(NamedTuple):
    """One trial. `action` is none, start, resend, retry, wait, decide or refreeze."""

    slot: TrialKey
    state: str
    action: str
    rows: Sequence[LedgerRow]

    @property
    def next_attempt(self) -> int:
        return max((row.attempt for row in self.rows), default=0) + 1


def is_fast(rows: Sequence[LedgerRow], *, asked: bool = False) -> bool:
    """Say whether only a fast run's cases count: the cohort has had no other run, or it is `asked`.

    Asking does not hide what invalidates the cohort, which may lie in another case.
    """
    if rows and all(row.fast for row in rows):
        return True
    return asked and not any(row.conflicting or (row.record and row.record.drift) for row in rows)


def reconcile(ledger: Ledger, rows: Sequence[LedgerRow], fast: bool) -> list[CohortProgress]:
    """Say how each planned trial stands, in the order of trials. It changes nothing."""
    by_slot = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.attempt):
        by_slot[row.slot].append(row)
    slots = ledger.cohort.slots(fast)
    return [CohortProgress(slot, *_judge(ledger, by_slot[slot]), by_slot[slot]) for slot in slots]


def _judge(ledger: Ledger, rows: Sequence[LedgerRow]) -> tuple[str, str]:
    if not rows:
        return "missing", "start"
    if any(row.conflicting for row in rows):
        return "conflicting", "refreeze"
    if any(row.record and row.record.drift for row in rows):
        return "drifted", "refreeze"
    if any(_is_dropped(ledger, row) for row in rows):
        return "dropped", "resend"
    for row in rows:
        if row.record and row.record.outcome in SCORED:
            if row.overdue or row is not rows[-1]:
                return "delayed", "none"
            return "duplicated" if row.deliveries > 1 else "recorded", "none"
    return _unfinished(ledger, rows)


def _is_dropped(ledger: Ledger, row: LedgerRow) -> bool:
    return not row.record and not ledger.is_alive(row.id) and ledger.kept(row.id) is not None


def _unfinished(ledger: Ledger, rows: Sequence[LedgerRow]) -> tuple[str, str]:
    last, items = rows[-1], ledger.cohort.items
    # A second attempt could do to a real destination what the first has done already.
    retry = "decide" if items["effects"] == "real" else "retry"
    if last.record is None:
        alive = ledger.is_alive(last.id)
        if alive or (alive is None and not last.overdue):
            return "running", "wait"
        return "ambiguous", retry
    used = sum(bool(row.record and row.record.outcome in _USE_AN_ATTEMPT) for row in rows)
    return "unscored", retry if used < items["budgets"]["attempts"] else "none"
