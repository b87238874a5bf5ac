"""How a command ends on a signal: it unwinds, so that receipts and traces are still sent."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

from registry.errors import Terminated

# These serve from an event loop, which an exception from a signal handler would not end cleanly.
_SERVERS = ("serve", "mcp", "runner")


@contextmanager
def unwinding(command: str) -> Iterator[None]:
    """Raise on Ctrl-C, SIGTERM and SIGHUP, unless the signal is ignored or already handled."""
    handlers = {signal.SIGINT: signal.default_int_handler}
    if command not in _SERVERS:
        handlers |= {signal.SIGTERM: _terminate, signal.SIGHUP: _terminate}
    taken = []
    try:
        with suppress(ValueError):  # Only the main thread may set a handler.
            for number, handler in handlers.items():
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, handler)
                    taken.append(number)
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def exit_code(interrupt: KeyboardInterrupt) -> int:
    return 128 + (interrupt.number if isinstance(interrupt, Terminated) else signal.SIGINT)


def _terminate(number: int, _frame: FrameType | None, /) -> NoReturn:
    raise Terminated(number)
