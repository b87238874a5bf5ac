"""`registry run` through a runner service. A run that succeeds loads no verifier."""

import os
import select
import signal
import sys
from collections.abc import Callable

from registry.cli import output
from registry.cli.options import print_waiting
from registry.runner.remote import frames
from registry.runner.remote.peek import peek, peek_to_end
from registry.runner.remote.unix_call import Json, Streams


class StandardStreams(Streams):
    """This process's own input and signals, and its output unless that is to be `kept`."""

    source = 0

    def __init__(self, *, kept: bool = False) -> None:
        super().__init__()
        self._is_kept = kept
        #: How much input is consumed. Where possible, it is only peeked at until the step reads.
        self._consumed = 0
        self._is_whole = False

    def read(self) -> bytes:
        try:
            data = peek(0, frames.CHUNK_BYTES)
        except OSError:
            data = None
        data = self._take(frames.CHUNK_BYTES) if data is None else data
        self.offered += len(data)
        return data

    def read_all(self, limit: int) -> bytes:
        data, self._is_whole = bytearray(), True
        while not self.is_terminal() and len(data) <= limit:
            try:
                rest = None if data else peek_to_end(0, limit + 1)
            except OSError:
                rest = None
            if rest is not None:
                return rest
            if not (chunk := self._take(frames.CHUNK_BYTES)):
                break
            data += chunk
        return bytes(data)

    def consume(self, total: int) -> None:
        if self._is_whole and total < self._consumed:
            lost = self._consumed - total
            output.print_err(f"warning: {lost:,} bytes of input were sent, and the step left them.")
        while self._consumed < total and frames.ready({0: select.POLLIN}, 0):
            if not self._take(min(total - self._consumed, frames.CHUNK_BYTES)):
                break

    def _take(self, size: int) -> bytes:
        try:
            data = os.read(0, size)
        except OSError:
            return b""
        self._consumed += len(data)
        return data

    def write(self, kind: bytes, data: bytes) -> None:
        if self._is_kept:
            super().write(kind, data)
            return
        stream = sys.stdout if kind == frames.STDOUT else sys.stderr
        stream.buffer.write(data)
        stream.buffer.flush()

    def on_start(self, send_signal: Callable[[int], None]) -> None:
        for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2"):
            if signal.getsignal(number := getattr(signal, f"SIG{name}")) != signal.SIG_IGN:
                signal.signal(number, lambda number, _: send_signal(number))

    def on_wait(self, verdict: Json) -> None:
        from registry.core.verdict import Decision

        print_waiting(Decision.from_json(verdict))
