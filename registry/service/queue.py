"""The bounded queue in front of the runs. Callers are served in the order in which they came."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from registry.errors import UnreachableError
from registry.runner.process import pause

_POLL_SECONDS = 0.05


class RunQueue:
    """A request holds a place from before it is read, and a turn while its step is run."""

    def __init__(self, runs: int, waiting: int) -> None:
        self._runs, self._places = runs, runs + waiting
        self._changed = threading.Condition()
        self._cancellations: set[threading.Event] = set()
        #: The first `runs` of these have their turn, and are set.
        self._line: list[threading.Event] = []
        self._is_closed = False

    def join(self, cancellation: threading.Event) -> None:
        """Take a place, or raise `busy` at once. The event is set if the service must stop."""
        with self._changed:
            if self._is_closed:
                raise busy("The runner service is stopping.")
            if len(self._cancellations) >= self._places:
                raise busy(f"The runner service has its limit of {self._places} requests in hand.")
            self._cancellations.add(cancellation)

    def leave(self, cancellation: threading.Event) -> None:
        with self._changed:
            self._cancellations.remove(cancellation)
            self._changed.notify_all()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait for a turn, unless this thread's work is cancelled first."""
        ticket = threading.Event()
        try:
            with self._changed:
                self._line.append(ticket)
                self._call_next()
            while not ticket.wait(_POLL_SECONDS):
                pause()
            yield
        finally:
            with self._changed:
                self._line.remove(ticket)
                self._call_next()

    def close(self, seconds: float) -> None:
        """Take no more requests, give those in hand some seconds to end, and cancel the rest."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._cancellations, seconds)
            for cancellation in self._cancellations:
                cancellation.set()
            self._changed.wait_for(lambda: not self._cancellations, seconds)

    def _call_next(self) -> None:
        for ticket in self._line[: self._runs]:
            ticket.set()


def busy(message: str) -> UnreachableError:
    return UnreachableError(message, code="busy", hint="Nothing ran. Try again shortly.")
