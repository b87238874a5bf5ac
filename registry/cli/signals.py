"""How a command ends on a signal: it unwinds, so that receipts and traces are still sent."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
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
    in_main_thread = threading.current_thread() is threading.main_thread()
    taken = [n for n in handlers if in_main_thread and signal.getsignal(n) == signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, handlers[number])
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def exit_code(interrupt: KeyboardInterrupt) -> int:
    return 128 + (interrupt.number if isinstance(interrupt, Terminated) else signal.SIGINT)


def _terminate(number: int, _frame: FrameType | None, /) -> NoReturn:
    raise Terminated(number)
