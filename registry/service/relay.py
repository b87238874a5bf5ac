"""Serving a running step: its streams and signals, and the limits on the run as a whole."""

import os
import select
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from registry.errors import InputError
from registry.runner.holding import open_process
from registry.runner.process import Started, pause
from registry.runner.remote import frames
from registry.runner.remote.unix_call import Json
from registry.service.config import Limits
from registry.service.secrets import Masker, Secrets
from registry.service.stdin import StepInput

_TICK_SECONDS = 0.05
_MEASURE_SECONDS = 0.25
#: bubblewrap runs outside the sandbox, and again inside as its first process.
_SANDBOX_PROCESSES = 2


class Channel:
    """The service's connection to a caller.

    This base class streams nothing: output is sent whole.
    """

    is_streaming = False
    #: Whether the caller has yet to take earlier output, so that the step should wait.
    is_behind = False

    def watch(self) -> dict[int, int]:
        """Return the descriptors and events that call for `exchange`."""
        return {}

    def exchange(self) -> list[tuple[bytes, bytes]]:
        """Send and receive without waiting, and return the caller's new frames."""
        return []

    def send(self, kind: bytes, payload: bytes = b"") -> None:
        """Queue a frame for the caller."""

    def confirm(self) -> None:
        """Raise unless the caller is still who they were, after a wait."""


class Relay:
    """`output` is the masked output, if it is kept. `limit` names the one that ended the step."""

    def __init__(self, channel: Channel, limits: Limits, stdin: bytes, keep: int) -> None:
        self._channel, self._limits, self._keep = channel, limits, keep
        ask = (lambda: channel.send(frames.WANT)) if channel.is_streaming else None
        self.input = StepInput(stdin, ask)
        self._room = limits.output_mb << 20
        self._pipes: dict[int, tuple[bytes, Masker]] = {}
        self.secrets = Secrets()
        self.output = {frames.STDOUT: bytearray(), frames.STDERR: bytearray()}
        self.limit: str | None = None
        self.has_started = self.is_truncated = False

    def __call__(self, step: Started) -> bool:
        """Serve the step until it ends. Return False if its deadline came first."""
        process, self.has_started = step.process, True
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        for kind, pipe in ((frames.STDOUT, process.stdout), (frames.STDERR, process.stderr)):
            self._pipes[pipe.fileno()] = kind, Masker(self.secrets)
        for descriptor in (process.stdin.fileno(), *self._pipes):
            os.set_blocking(descriptor, False)
        self._channel.send(frames.STARTED)
        ended = open_process(process.pid)
        try:
            in_time = self._serve(step, process.stdin, ended)
        finally:
            os.close(ended)
        if not in_time or self.limit:
            process.kill()
        process.wait()
        self.input.count(process.stdin)
        for descriptor in list(self._pipes):
            while self._read(descriptor):
                pass
            self._close(descriptor)
        return in_time

    def _serve(self, step: Started, stdin: IO[Any], ended: int) -> bool:
        measure_at = time.monotonic() + _MEASURE_SECONDS
        while step.process.poll() is None and self.limit is None:
            pause()
            if (now := time.monotonic()) >= step.deadline:
                return False
            if now >= measure_at:
                self._measure(step)
                measure_at = time.monotonic() + _MEASURE_SECONDS
            for kind, payload in self._channel.exchange():
                if kind == frames.SIGNAL and len(payload) == 1:
                    step.signal(payload[0])
                elif kind == frames.STDIN:
                    self.input.receive(payload)
            watched = self.input.feed(stdin) | {ended: select.POLLIN} | self._channel.watch()
            watched |= {} if self._channel.is_behind else dict.fromkeys(self._pipes, select.POLLIN)
            for descriptor in self._pipes.keys() & frames.ready(watched, _TICK_SECONDS):
                self._read(descriptor)
        return True

    def has_same_input(self, first: Json) -> bool:
        """Take as much input as an earlier run did, and compare the two. No step is started."""
        deadline = time.monotonic() + self._limits.seconds
        while (is_same := self.input.compare(first)) is None:
            if time.monotonic() > deadline:
                message = "A retry must bring the input of its first try, and this has not ended."
                raise InputError(message, code="body_stalled")
            frames.ready(self._channel.watch(), _TICK_SECONDS)
            pause()
            for kind, payload in self._channel.exchange():
                if kind == frames.STDIN:
                    self.input.receive(payload)
        return is_same

    def _read(self, descriptor: int) -> bool:
        """Pass on one chunk, and return whether there may be another."""
        try:
            chunk = os.read(descriptor, frames.CHUNK_BYTES)
        except BlockingIOError:
            return False
        if not chunk:
            self._close(descriptor)
            return False
        kind, masker = self._pipes[descriptor]
        self._pass_on(kind, masker.feed(chunk))
        return self.limit != "output_mb"

    def _close(self, descriptor: int) -> None:
        if descriptor in self._pipes:
            kind, masker = self._pipes.pop(descriptor)
            self._pass_on(kind, masker.feed(b""))

    def _pass_on(self, kind: bytes, masked: bytes) -> None:
        # Cutting comes after masking, so that a cut leaves no part of a secret.
        if len(masked) > self._room:
            masked, self.limit, self.is_truncated = masked[: self._room], "output_mb", True
        self._room -= len(masked)
        if masked:
            self._channel.send(kind, masked)
            self.output[kind] += masked[: self._keep - len(self.output[kind])]

    def _measure(self, step: Started) -> None:
        """Apply the limits to the run's processes together.

        The kernel limits each one separately.
        """
        pids = step.members()
        inside, disk_mb = pids - {step.process.pid}, self._limits.disk_mb
        if len(pids) > self._limits.processes + _SANDBOX_PROCESSES:
            self.limit = "processes"
        elif sum(map(_memory_kb, pids)) > self._limits.memory_mb << 10:
            self.limit = "memory_mb"
        elif inside and _most_files(min(inside), disk_mb) > disk_mb << 10:
            # A file takes about 1 KiB of the kernel's memory, which a folder's size leaves out.
            self.limit = "disk_mb"


def _most_files(pid: int, size_mb: int) -> int:
    """Return how many files are in the fullest tmpfs of this size that a process sees."""
    most = 0
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/mounts").read_bytes().splitlines():
            _, escaped, kind, *_ = line.split(b" ")
            if kind == b"tmpfs":
                path = escaped.decode("unicode_escape").encode("latin-1")
                found = os.statvfs(b"/proc/%d/root%s" % (pid, path))
                if found.f_blocks * found.f_frsize == size_mb << 20:
                    most = max(most, found.f_files - found.f_ffree)
    return most


def _memory_kb(pid: int) -> int:
    """Return a process's share of the memory that no file backs."""
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/smaps_rollup").read_bytes().splitlines()
        return sum(int(each.split()[1]) for each in lines if each.startswith((b"Pss_A", b"Pss_S")))
    return 0
