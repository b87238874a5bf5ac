"""`Client.run` through a runner service: the same results and errors as a direct run."""

from collections.abc import Sequence
from pathlib import Path

from registry.errors import RegistryError
from registry.runner.process import Captured, pause
from registry.runner.remote.call import Runner
from registry.runner.remote.unix_call import Json, Streams
from registry.sdk.results import RunResult, result_of


class _Cancellable(Streams):
    def on_idle(self) -> None:
        pause()


def run_remotely(
    runner: Runner,
    request: Json,
    captured: Captured,
    *,
    send: Sequence[str],
    collect: Sequence[str],
    folder: Path,
) -> RunResult:
    streams = _Cancellable(captured.stdin or b"", captured.limit)
    try:
        answer = runner.run(request, streams, send=send, collect=collect, folder=folder)
    except RegistryError as error:
        if "allowed" not in error.details:
            raise
        answer = error.details  # A wait that ran out carries its last verdict.
    return result_of(answer, bytes(streams.stdout), bytes(streams.stderr))
