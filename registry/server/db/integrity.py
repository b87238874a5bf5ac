"""A cache of the bundles whose stored bytes have been verified against their digests."""

import threading
import time
from typing import NamedTuple

from sqlalchemy import Connection

from registry.core.declared import requirements_of
from registry.core.step import read_step
from registry.core.times import MINUTE
from registry.core.verdict import Requirements
from registry.errors import CorruptError, InputError, NotFoundError
from registry.server.catalogue.store import read_bundle
from registry.server.memory import trim_heap

# Edits through SQL are noticed at once. Damage beneath the database is noticed within this time.
INTEGRITY_TTL = 10 * MINUTE

_MAX_CACHED = 20_000
_LARGE_BYTES = 4 * 2**20


class _Intact(NamedTuple):
    rewrites: int
    generation: int
    until: float
    requirements: Requirements


class IntegrityCache:
    """Caches only intact bundles, so that a repair takes effect at once.

    `generation` goes up whenever damage is found, which invalidates every earlier result.
    """

    def __init__(self) -> None:
        self.generation = 0
        self._intact: dict[str, _Intact] = {}
        self._damaged: set[str] = set()
        # Hashing loads the whole bundle into memory, so only one is hashed at a time.
        self._lock = threading.Lock()

    def inspect(
        self, db: Connection, rewrites: int, digest: str
    ) -> tuple[Requirements | None, float]:
        """Return a bundle's requirements, and for how many more seconds they may be cached.

        The requirements are None if the bundle is missing or damaged.
        """
        intact = self._cached(rewrites, digest)
        if intact is None:
            with self._lock:
                intact = self._cached(rewrites, digest) or self._hash(db, rewrites, digest)
        return (intact.requirements, intact.until - time.monotonic()) if intact else (None, 0)

    def invalidate(self) -> None:
        """Invalidate all cached bundles and verdicts. Call it on finding damage."""
        self.generation += 1

    def _cached(self, rewrites: int, digest: str) -> _Intact | None:
        cached = self._intact.get(digest)
        if cached and cached[:2] == (rewrites, self.generation) and time.monotonic() < cached.until:
            return cached
        return None

    def _hash(self, db: Connection, rewrites: int, digest: str) -> _Intact | None:
        generation = self.generation
        if len(self._intact) + len(self._damaged) >= _MAX_CACHED:
            self._intact.clear()
            self._damaged.clear()
        try:
            requirements = _read_requirements(db, digest)
        except CorruptError:
            # Other bundles may share the damaged file.
            if digest not in self._damaged:
                self._damaged.add(digest)
                self.invalidate()
            return None
        except (InputError, NotFoundError):
            return None
        self._damaged.discard(digest)
        intact = _Intact(rewrites, generation, time.monotonic() + INTEGRITY_TTL, requirements)
        self._intact[digest] = intact
        return intact


def _read_requirements(db: Connection, digest: str) -> Requirements:
    bundle = read_bundle(db, digest)
    requirements = requirements_of(bundle, read_step(bundle))
    size = sum(len(file.data) for file in bundle)
    del bundle
    if size > _LARGE_BYTES:
        trim_heap()
    return requirements
