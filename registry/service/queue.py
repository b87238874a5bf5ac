"""The queue in front of the runs.

A place lets a request wait, and each caller has their own. A turn lets it run, and all callers
share those.
"""

import threading
from collections import Counter

from registry.errors import UnreachableError
from registry.runner.process import pause
from registry.runner.remote.frames import MAX_REQUEST_BYTES

_POLL_SECONDS = 0.05


class QueuePlace:
    """A request's place in the queue, held from before it is read until its answer is sent."""

    def __init__(self, caller: str, cancellation: threading.Event) -> None:
        self.caller, self.cancellation = caller, cancellation
        self.size, self.awaits_approval = 0, False
        self.turn = threading.Event()


class RunQueue:
    """Shares the runs fairly among callers.

    `callers` is how many callers the rules list. `capacity` is the most requests held at once.
    """

    def __init__(self, runs: int, waiting: int, callers: int) -> None:
        self._runs, self._limit = runs, runs + waiting
        #: With several callers, no single one may hold every turn.
        self._share = max(runs - 1, 1) if callers > 1 else runs
        self.capacity = 2 * self._limit * callers
        self._changed = threading.Condition()
        self._places: set[QueuePlace] = set()
        self._line: list[QueuePlace] = []
        self._is_closed = False

    def join(self, caller: str, cancellation: threading.Event) -> QueuePlace:
        """Take a place, or raise `busy` at once. The event is set if the service must stop."""
        with self._changed:
            if self._is_closed:
                raise busy("The runner service is stopping.")
            if sum(not each.awaits_approval for each in self._of(caller)) >= self._limit:
                raise busy(f"{caller} has its limit of {self._limit} requests in progress.")
            self._places.add(place := QueuePlace(caller, cancellation))
            return place

    def count_bytes(self, place: QueuePlace, size: int) -> None:
        """Count a part of a request as it arrives, since it stays in memory while it waits."""
        with self._changed:
            limit = self._runs * MAX_REQUEST_BYTES
            place.size += size
            held = sum(each.size for each in self._of(place.caller))
            if held > max(limit, place.size):
                place.size = 0
                raise busy(f"The requests of {place.caller} hold its limit of {limit >> 20} MiB.")

    def set_aside(self, place: QueuePlace) -> None:
        """Mark a request as waiting for an approval.

        Those have their own limit, and block no run.
        """
        with self._changed:
            others = (each for each in self._of(place.caller) if each is not place)
            if sum(each.awaits_approval for each in others) >= self._limit:
                raise busy(f"{self._limit} requests of {place.caller} already wait for approvals.")
            place.awaits_approval = True

    def take_turn(self, place: QueuePlace) -> None:
        """Wait for a turn, unless this thread's work is cancelled first.

        The turn lasts until the answer is sent, so unread answers cannot pile up in memory.
        """
        with self._changed:
            place.awaits_approval = False
            self._line.append(place)
            self._call_next()
        while not place.turn.wait(_POLL_SECONDS):
            pause()

    def leave(self, place: QueuePlace) -> None:
        with self._changed:
            self._places.remove(place)
            self._call_next()
            self._changed.notify_all()

    def close(self, seconds: float) -> None:
        """Take no more requests, give those in progress some seconds, and cancel the rest."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._places, seconds)
            for place in self._places:
                place.cancellation.set()
            self._changed.wait_for(lambda: not self._places, seconds)

    def _of(self, caller: str) -> list[QueuePlace]:
        return [place for place in self._places if place.caller == caller]

    def _call_next(self) -> None:
        """Give each free turn to the caller with the fewest runs. Ties go to the first in line."""
        self._line = [place for place in self._line if place in self._places]
        turns = Counter(place.caller for place in self._places if place.turn.is_set())
        while self._line and turns.total() < self._runs:
            place = min(self._line, key=lambda each: turns[each.caller])
            if turns[place.caller] >= self._share:
                return
            self._line.remove(place)
            turns[place.caller] += 1
            place.turn.set()


def busy(message: str) -> UnreachableError:
    return UnreachableError(message, code="busy", hint="Nothing ran. Try again shortly.")
