"""A step's input. It is passed on as the step reads it, so that the caller can keep the rest."""

import fcntl
import hashlib
import os
import select
import sys
import termios
from collections.abc import Callable
from typing import IO, Any

from registry.runner.remote import frames
from registry.runner.remote.unix_call import Json

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class StepInput:
    """`known` is the input so far. `ask`, if given, requests more, which arrives at `receive`."""

    def __init__(self, known: bytes, ask: Callable[[], None] | None) -> None:
        self._unread, self._ask, self._is_asking = memoryview(known), ask, False
        self._in_pipe, self._count, self._hash = 0, 0, hashlib.sha256()
        self._is_ended = False

    def taken(self) -> Json:
        """Describe how much input the step has read, and whether it saw the end of the input."""
        digest = f"sha256:{self._hash.hexdigest()}"
        return {"bytes": self._count, "digest": digest, "ended": self._is_ended}

    def receive(self, data: bytes) -> None:
        if self._is_asking:
            self._unread, self._is_asking = memoryview(data), False
            self._ask = self._ask if data else None

    def feed(self, pipe: IO[Any]) -> dict[int, int]:
        """Go on if the step has read all that it was given. Return what to wait for."""
        self.count(pipe)
        if pipe.closed or frames.ready({pipe.fileno(): 0}, 0):
            return {}  # Nothing can read from it any more.
        # A one-page pipe is writable only when empty. Set it each time: the step can resize it.
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PAGE_BYTES)
        if not self._unread:
            if self._ask_for_more():
                pipe.close()
            return {}
        if not self._in_pipe:
            self._in_pipe = os.write(pipe.fileno(), self._unread[:_PAGE_BYTES])
        return {pipe.fileno(): select.POLLOUT}

    def count(self, pipe: IO[Any]) -> None:
        if self._in_pipe:
            left = int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
            self._take(read := max(0, self._in_pipe - left))
            self._in_pipe -= read

    def compare(self, first: Json) -> bool | None:
        """Read as an earlier run did. Return whether it is the same input, or None until known."""
        self._take(min(len(self._unread), first["bytes"] - self._count))
        wants_more = self._count < first["bytes"] or first["ended"]
        if wants_more and not self._unread and not self._ask_for_more():
            return None
        return self.taken() == first

    def _take(self, count: int) -> None:
        self._hash.update(self._unread[:count])
        self._unread, self._count = self._unread[count:], self._count + count

    def _ask_for_more(self) -> bool:
        """Return whether the input has ended."""
        if self._ask and not self._is_asking:
            self._is_asking = True
            self._ask()
        self._is_ended = self._ask is None
        return self._is_ended
