"""`registry run` through a runner service. A run that succeeds imports nothing else of the CLI."""

import os
import signal
import sys
from collections.abc import Callable

from registry.errors import RegistryError
from registry.remote import frames
from registry.remote.call import Runner
from registry.remote.connection import Json, Streams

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

    def on_start(self, send_signal: Callable[[int], None]) -> None:
        for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2"):
            if signal.getsignal(number := signal.Signals[f"SIG{name}"]) != signal.SIG_IGN:
                signal.signal(number, lambda number, _: send_signal(number))

    def on_wait(self, verdict: Json) -> None:
        from registry.cli.options import print_waiting
        from registry.trust.verdict import Decision

        print_waiting(Decision.from_json(verdict))


def plain_request(address: str, argv: list[str]) -> Json | None:
    """Read `run REF [--entry NAME] [-- ARGS]` for a socket. All else takes the usual parser."""
    end = argv.index("--") if "--" in argv else len(argv)
    match argv[:end]:
        case ["run", ref]:
            entry = None
        case ["run", ref, "--entry", entry] | ["run", "--entry", entry, ref]:
            pass
        case _:
            return None
    is_plain = ref[:1].isalnum() and not ref.endswith("/") and not (entry or "").startswith("-")
    if not (is_plain and Runner(address).socket_path and sys.stdin and sys.stdout and sys.stderr):
        return None
    return {"ref": ref, "entry": entry, "args": argv[end + 1 :]}


def run_plainly(address: str, request: Json) -> int:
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
