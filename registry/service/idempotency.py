"""Idempotency keys: a record on disk of each keyed run, so that a retry never runs a step again.

A key is claimed, durably, before its step can start. A claim with no result, as after `kill -9`,
refuses every retry: the step may have done its work.
"""

import json
import os
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from registry.client.files import write_atomically
from registry.core.bundle import digest_of
from registry.core.times import DAY, MINUTE
from registry.errors import ConflictError, RegistryError, UnreachableError
from registry.runner.remote.transfer import uncollected
from registry.runner.remote.unix_call import Json
from registry.service.answer import json_size

LIFETIME = 7 * DAY
#: The most keys that one caller may have stored.
MAX_KEYS = 100_000
#: Past either limit, a result is stored without its output and files. The total is per caller.
MAX_RESULT_BYTES = 4 * 2**20
MAX_STORED_BYTES = 256 * 2**20


def key_reused() -> ConflictError:
    message = "This idempotency key was used for a different request, or with other input."
    return ConflictError(message, code="key_reused", hint="Use a new key for each action.")


class KeyStore:
    """Each caller has keys of their own. One service at a time uses the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._running: set[Path] = set()
        self._counts, self._bytes = Counter[str](), Counter[str]()
        self._swept_at = float("-inf")

    def path_of(self, caller: str, key: str) -> Path:
        """Return a key's file. Its name ends in a hash of the caller, except in those from 0.2."""
        bare = self._folder / digest_of(json.dumps([caller, key]).encode()).removeprefix("sha256:")
        return bare if bare.exists() else bare.with_suffix(f".{digest_of(caller.encode())[-16:]}")

    def claim(self, path: Path, fingerprint: str) -> Json | None:
        """Return the stored result of a finished run, or None if the key is now this caller's."""
        try:
            with self._lock:
                self._sweep()
                if path.exists():
                    return self._stored(path, fingerprint)
                if self._counts[path.suffix] >= MAX_KEYS:
                    raise OSError(0, f"this caller has {MAX_KEYS:,} already")
                self._write(path, {"request": fingerprint})
                self._running.add(path)
                self._counts[path.suffix] += 1
        except OSError as error:
            message = f"The service cannot store the idempotency key: {error.strerror}."
            raise UnreachableError(message, code="busy", hint="Nothing ran.") from None
        return None

    def finish(self, path: Path, fingerprint: str, result: Json) -> None:
        """Store a result, or only how it ended if it is too large. On failure the claim stands."""
        size = json_size(result)
        lost = RegistryError("It was too large to keep for a retry.", code="too_large")
        paths = result["files"] | result["changes"]
        left = [*result["uncollected"], *(uncollected(path, lost) for path in paths)]
        summary = {name: value for name, value in result.items() if not name.endswith("_base64")}
        is_cut = any(result[name] for name in ("stdout", "stderr", "truncated"))
        summary |= {"stdout": "", "stderr": "", "truncated": is_cut}
        summary |= {"files": {}, "changes": {}, "uncollected": left}
        fits = size <= MAX_RESULT_BYTES and self._bytes[path.suffix] + size <= MAX_STORED_BYTES
        with suppress(OSError):
            self._write(path, {"request": fingerprint, "result": result if fits else summary})
            self._bytes[path.suffix] += size if fits else 0

    def release(self, path: Path, *, has_started: bool) -> None:
        """End a claim. A key whose step never started is free for another try."""
        with self._lock:
            self._running.discard(path)
            if not has_started:
                with suppress(OSError):
                    path.unlink()
                    self._counts[path.suffix] -= 1

    def _stored(self, path: Path, fingerprint: str) -> Json:
        try:
            record = json.loads(path.read_bytes())
        except ValueError:
            record = {"request": fingerprint}
        if record["request"] != fingerprint:
            raise key_reused()
        if "result" in record:
            return dict(record["result"])
        if path in self._running:
            message = "The run with this idempotency key has not ended."
            raise UnreachableError(message, code="in_progress", hint="Try again shortly.")
        raise ConflictError(
            "The run with this idempotency key was cut off, and may have done its work.",
            code="outcome_unknown",
            hint="Look at what it does. To run it again, use a new key.",
        )

    def _write(self, path: Path, record: Json) -> None:
        write_atomically(path, json.dumps(record).encode(), durable=True)
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def _sweep(self) -> None:
        """Forget old keys, and count the rest."""
        if time.monotonic() - self._swept_at < 10 * MINUTE:
            return
        self._swept_at, self._counts, self._bytes = time.monotonic(), Counter(), Counter()
        for path in self._folder.glob("[!.]*"):
            status = path.stat()
            if status.st_mtime < time.time() - LIFETIME and path not in self._running:
                path.unlink()
            else:
                self._counts[path.suffix] += 1
                self._bytes[path.suffix] += status.st_size
