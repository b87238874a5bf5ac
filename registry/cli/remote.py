"""`registry run` through a runner service. A run that succeeds imports nothing else of the CLI.

It uses `_signal`, because `signal` imports `enum`, which takes a tenth of a whole run.
"""

import _signal as signal  # type: ignore[import-not-found]
import os
import sys

from registry.errors import RegistryError
from registry.remote import frames
from registry.remote.call import Runner
from registry.remote.connection import Json, Streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_LIMITS = {"memory_mb": "memory", "processes": "processes", "output_mb": "output"}


class StandardStreams(Streams):
    """This process's own input and signals, and its output unless that is to be `kept`."""

    source = 0

    def __init__(self, *, kept: bool = False) -> None:
        super().__init__()
        self._is_kept = kept

    def read(self) -> bytes:
        try:
            return os.read(0, frames.CHUNK_BYTES)
        except OSError:
            return b""

    def write(self, kind: bytes, data: bytes) -> None:
        if self._is_kept:
            super().write(kind, data)
            return
        stream = sys.stdout if kind == frames.STDOUT else sys.stderr
        stream.buffer.write(data)
        stream.buffer.flush()

    def on_start(self, send_signal: "Callable[[int], None]") -> None:
        for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2"):
            if signal.getsignal(number := getattr(signal, f"SIG{name}")) != signal.SIG_IGN:
                signal.signal(number, lambda number, _: send_signal(number))

    def on_wait(self, verdict: Json) -> None:
        from registry.cli.options import print_waiting
        from registry.trust.verdict import Decision

        print_waiting(Decision.from_json(verdict))


def run_plainly(address: str, ref: str, entry: str | None, args: list[str]) -> int:
    request = {"ref": ref, "entry": entry, "args": args}
    try:
        return exit_code_of(Runner(address).run(request, StandardStreams()))
    except (RegistryError, OSError, KeyboardInterrupt) as error:
        from registry.cli.app import run_reporting_errors

        def fail(error: BaseException = error) -> int:
            raise error

        return run_reporting_errors(fail, as_json=False)


def exit_code_of(answer: Json) -> int:
    """Report how the run ended, unless all went well. A refusal is raised."""
    if not answer["allowed"]:
        from registry.client.verifier import DeniedError
        from registry.trust.verdict import Decision

        raise DeniedError(Decision.from_json(answer))
    name, lines = answer["name"], []
    if answer["replayed"]:
        cut = " Its output was too large to keep." if answer["truncated"] else ""
        lines.append(f"note: {name} has already run with this key. This is that result.{cut}")
    if answer["timed_out"]:
        lines.append(f"error (timed_out): {name} ran past its time limit, and was ended.")
    if limit := answer["limit"]:
        what = _LIMITS.get(limit, limit)
        lines.append(f"error (over_limit): {name} passed the service's limit on {what}.")
    lines += [f"error ({each['code']}): {each['detail']}" for each in answer["uncollected"]]
    if lines:
        from registry.cli import output

        output.print_err(*lines)
    is_incomplete = limit or answer["uncollected"]
    return int(answer["exit_code"] or (RegistryError.exit_code if is_incomplete else 0))
