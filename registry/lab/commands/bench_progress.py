"""The progress of `bench run`: a bar on a terminal, or else a line for each attempt."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from registry.cli import output
from registry.content.schemas.trial import SCORED
from registry.lab.bench.trial import AttemptResult


class ProgressReporter:
    """Reports each attempt. `outputs` gets its output, which is never sent to the registry."""

    def __init__(self, name: str, progress: Progress, outputs: IO[str] | None) -> None:
        self._progress, self._outputs = progress, outputs
        self._task = progress.add_task(name, total=0)
        self._done = self._total = 0
        self._name, self._spent = name, 0.0

    def on_round(self, attempts: int) -> None:
        self._total = self._done + attempts
        self._progress.update(self._task, total=self._total)

    def on_attempt(self, attempted: AttemptResult) -> None:
        record = attempted.record
        self._done += 1
        self._spent += record.usage.cost or 0
        spent = f" (${self._spent:,.2f} in this run)" if self._spent else ""
        self._progress.update(self._task, advance=1, description=self._name + spent)
        line = f"[{self._done}/{self._total}] {record.case}, {record.arm}: {record.outcome}"
        if record.drift:
            output.print_err(f"{line}, but this changed: {'; '.join(record.drift)}")
        elif record.outcome not in SCORED:
            output.print_err(f"{line}. {attempted.detail}")
        elif self._progress.disable:
            output.print_err(line + spent)
        if self._outputs:
            keys = ("case", "arm", "repeat", "attempt", "outcome")
            text = {"output": attempted.output, "reason": attempted.detail}
            text |= {"commands": attempted.commands, "checks": attempted.checks}
            row = {key: getattr(record, key) for key in keys} | text
            print(json.dumps(row), file=self._outputs, flush=True)


@contextmanager
def show_progress(name: str, outputs: Path | None) -> Iterator[ProgressReporter]:
    """Yield a reporter that writes to standard error."""
    console = Console(stderr=True, markup=False, highlight=False)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with ExitStack() as stack:
        file = stack.enter_context(outputs.open("a")) if outputs else None
        if not bar.disable:
            stack.enter_context(bar)
        yield ProgressReporter(name, bar, file)
