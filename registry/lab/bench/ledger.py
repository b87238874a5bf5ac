"""Tracks a cohort's attempts, and reconciles them with the planned trials.

An attempt is claimed with an intent and ends with a record, both stored in the registry. A record
is also saved locally until the registry is known to have it.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from registry.client.files import locked, write_atomically
from registry.client.outbox import local_caller
from registry.client.session import Session
from registry.content.schemas.trial import SCORED, attempt_key
from registry.errors import ConflictError, CorruptError
from registry.lab.bench.cohort import Cohort, TrialKey
from registry.lab.bench.results.records import Trial

#: Each state, and what it means.
STATES = {
    "recorded": "one record, on time",
    "duplicated": "the same record arrived more than once, and is one row",
    "delayed": "the record arrived after it was due, or after a retry began",
    "unscored": "the last record says nothing about the arm",
    "missing": "never started",
    "dropped": "finished here, but the registry does not have the record",
    "running": "its harness is alive, or its record is not yet due",
    "ambiguous": "started and never recorded: it may have spent money or had effects",
    "conflicting": "two different records claim one attempt",
    "drifted": "a frozen item changed",
}

_COUNTED_AGAINST_BUDGET = ("provider_error", "harness_error", "unknown")


class LedgerRow(NamedTuple):
    """One attempt, as the registry stores it. `overdue` uses the registry's clock."""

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
            # The id becomes part of a file name, so check that the server sent only hex.
            id=bytes.fromhex(intent["id"]).hex(),
            runner=intent["runner"],
            fast=intent["fast"],
            overdue=values["overdue"],
            deliveries=values["deliveries"],
            record=values["record"] and Trial.from_json(values["record"]),
            conflicting=values["conflicting"] and Trial.from_json(values["conflicting"]),
        )


class TrialProgress(NamedTuple):
    """One trial's state. `action` is none, start, resend, retry, wait, decide or refreeze."""

    slot: TrialKey
    state: str
    action: str
    rows: Sequence[LedgerRow]

    @property
    def next_attempt(self) -> int:
        return max((row.attempt for row in self.rows), default=0) + 1


class Ledger:
    """A cohort's attempts. A running one holds a file lock, released if its process dies."""

    def __init__(self, session: Session, cohort: Cohort) -> None:
        self.cohort, self._api = cohort, session.api
        self._folder = session.settings.home.data / "trials" / cohort.digest[-32:]

    def rows(self) -> list[LedgerRow]:
        """Return every attempt, in the order of their intents."""
        return [LedgerRow.from_json(each) for each in self._api.attempts(self.cohort.digest)]

    def hold(self, attempt_id: str) -> AbstractContextManager[bool]:
        """Hold the attempt's lock, so that other local processes see that it is running."""
        return locked(self._lock_path(attempt_id), create=True)

    def is_alive(self, attempt_id: str) -> bool | None:
        """Return whether the attempt is running, or None if it did not start on this machine."""
        try:
            with locked(self._lock_path(attempt_id), shared=True, wait=False) as is_free:
                return not is_free
        except FileNotFoundError:
            return None

    def claim(
        self, slot: TrialKey, attempt: int, attempt_id: str, seconds: int, fast: bool
    ) -> bool:
        """Claim an attempt. Return False if another harness was first."""
        intent = slot._asdict() | {"attempt": attempt, "id": attempt_id, "runner": local_caller()}
        try:
            self._api.store_intent(self.cohort.digest, intent | {"seconds": seconds, "fast": fast})
        except ConflictError as error:
            if error.code != "attempt_taken":
                raise
            self._lock_path(attempt_id).unlink()
            return False
        return True

    def save_pending(self, attempt_id: str, record: Trial) -> None:
        """Save a record locally, so that it survives a crash before delivery."""
        data = json.dumps(record.to_json()).encode()
        write_atomically(self._pending_path(attempt_id), data, durable=True)

    def pending(self, attempt_id: str) -> Trial | None:
        """Return the attempt's locally saved record, if any."""
        with suppress(FileNotFoundError):
            return Trial.from_json(json.loads(self._pending_path(attempt_id).read_bytes()))
        return None

    def deliver(self, attempt_id: str, record: Trial) -> None:
        """Upload a record, read it back, and only then remove the local copy."""
        body = record.to_json()
        self._api.store_record(self.cohort.digest, body)
        stored = LedgerRow.from_json(
            self._api.attempt(self.cohort.digest, attempt_key(body))
        ).record
        if stored != Trial.from_json(body):
            raise CorruptError(
                f"The registry accepted the record of {record.case}, but does not return it.",
                code="record_not_stored",
                hint="The record is saved here. Check the registry, then run the cohort again.",
            )
        self.forget(attempt_id)

    def forget(self, attempt_id: str) -> None:
        """Remove the attempt's local record and lock file."""
        self._pending_path(attempt_id).unlink(missing_ok=True)
        self._lock_path(attempt_id).unlink(missing_ok=True)

    def _lock_path(self, attempt_id: str) -> Path:
        return self._folder / f"{attempt_id}.lock"

    def _pending_path(self, attempt_id: str) -> Path:
        return self._folder / f"{attempt_id}.json"


def is_fast(rows: Sequence[LedgerRow], *, asked: bool = False) -> bool:
    """Return whether to count only the cases of a fast run.

    That is so if every attempt came from a fast run, or if the user `asked` for it. Asking has no
    effect after drift or a conflict, which may be in a case that a fast run leaves out.
    """
    if rows and all(row.fast for row in rows):
        return True
    return asked and not any(row.conflicting or (row.record and row.record.drift) for row in rows)


def reconcile(ledger: Ledger, rows: Sequence[LedgerRow], fast: bool) -> list[TrialProgress]:
    """Return the state of each planned trial, in run order. Nothing is written."""
    by_slot = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.attempt):
        by_slot[row.slot].append(row)
    slots = ledger.cohort.slots(fast)
    return [
        TrialProgress(slot, *_state_and_action(ledger, by_slot[slot]), by_slot[slot])
        for slot in slots
    ]


def _state_and_action(ledger: Ledger, rows: Sequence[LedgerRow]) -> tuple[str, str]:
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
    return _unfinished_state(ledger, rows)


def _is_dropped(ledger: Ledger, row: LedgerRow) -> bool:
    return not row.record and not ledger.is_alive(row.id) and ledger.pending(row.id) is not None


def _unfinished_state(ledger: Ledger, rows: Sequence[LedgerRow]) -> tuple[str, str]:
    last, items = rows[-1], ledger.cohort.items
    # A retry could repeat a real effect of the first attempt.
    retry = "decide" if items["effects"] == "real" else "retry"
    if last.record is None:
        alive = ledger.is_alive(last.id)
        if alive or (alive is None and not last.overdue):
            return "running", "wait"
        return "ambiguous", retry
    used = sum(bool(row.record and row.record.outcome in _COUNTED_AGAINST_BUDGET) for row in rows)
    return "unscored", retry if used < items["budgets"]["attempts"] else "none"
