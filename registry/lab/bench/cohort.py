"""A frozen cohort: its document, the order of its trials, and its lock file beside bench.toml."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from registry.client.session import Session
from registry.client.user_files import replace_seen
from registry.content.schemas.trial import json_digest
from registry.core.names import DIGEST, parse_digest
from registry.core.parsing import Table, parse_json
from registry.errors import CorruptError, InputError, NotFoundError
from registry.lab.bench.config import TOML, find_bench

_MIN_PREFIX_LENGTH = 6


class TrialKey(NamedTuple):
    """One planned trial."""

    case: str
    arm: str
    repeat: int


class Shard(NamedTuple):
    """Shard `number` out of `of`, counting from 1."""

    number: int = 1
    of: int = 1


class Cohort(NamedTuple):
    """A frozen cohort. `body` is the document that `digest` covers."""

    digest: str
    body: Mapping[str, Any]

    @property
    def items(self) -> Mapping[str, Any]:
        return dict(self.body["frozen"])

    def cases(self, fast: bool) -> dict[str, str]:
        """Map case ids to categories. With `fast`, include only the cases of a fast run."""
        cases = dict(self.body["cases"])
        return fast_cases(cases, self.body["seed"]) if fast else cases

    def slots(self, fast: bool) -> list[TrialKey]:
        """Return the planned trials, in their order."""
        body = self.body
        return trial_order(self.cases(fast), body["arms"], body["repeats"], body["seed"])


class BenchLock(NamedTuple):
    """A benchmark's lock file. `salt` keys the digests of inputs and answers, and stays local."""

    cohort: str
    salt: bytes


def trial_order(
    cases: Iterable[str], arms: Iterable[str], repeats: int, seed: int
) -> list[TrialKey]:
    """Return every trial in run order. A case's arms are adjacent, so a slowdown hits them all."""
    cases, arms = list(cases), list(arms)
    return [
        TrialKey(case, arm, repeat)
        for repeat in range(1, repeats + 1)
        for case in _shuffled(cases, seed, repeat)
        for arm in _shuffled(arms, seed, repeat, case)
    ]


def fast_cases(cases: Mapping[str, str], seed: int) -> dict[str, str]:
    """Return one case of each category, with its category."""
    chosen = {cases[case]: case for case in _shuffled(cases, seed, "fast")}
    return {case: category for case, category in cases.items() if chosen[category] == case}


def shard_cases(cases: Iterable[str], shard: Shard, seed: int) -> list[str]:
    """Return a shard's cases. Each case belongs to exactly one shard."""
    return _shuffled(cases, seed, "shard")[shard.number - 1 :: shard.of]


def fetch_cohort(session: Session, digest: str) -> Cohort:
    """Download a cohort and verify it against its digest."""
    body = session.api.cohort(parse_digest(digest)).get("body")
    if not isinstance(body, dict) or json_digest(body) != digest:
        raise CorruptError(f"What the registry holds as {digest} does not have that digest.")
    return Cohort(digest, body)


def find_cohort(session: Session, reference: str) -> Cohort:
    """Find a cohort by bench.toml path, digest, digest prefix or name (the latest one)."""
    if DIGEST.fullmatch(reference):
        return fetch_cohort(session, reference)
    path = Path(reference)
    if path.suffix == ".toml" or reference[:1] in "./" or (path / TOML).is_file():
        return fetch_cohort(session, read_bench_lock(find_bench(path)).cohort)
    cohorts = list(session.api.cohorts())
    found = [each["digest"] for each in cohorts if each["name"] == reference][:1]
    if not found and len(prefix := reference.removeprefix("sha256:")) >= _MIN_PREFIX_LENGTH:
        found = [
            each["digest"] for each in cohorts if each["digest"].startswith(f"sha256:{prefix}")
        ]
    if len(found) > 1:
        raise InputError(
            f"{reference} begins {len(found)} digests.", hint="Give more of the digest."
        )
    if not found:
        hint = f"Give a cohort's name or digest, or the path of a frozen {TOML}."
        raise NotFoundError(f"There is no cohort {reference[:200]!r}.", hint=hint)
    return fetch_cohort(session, found[0])


def lock_path(bench: Path) -> Path:
    return bench.with_suffix(".lock")


def read_bench_lock(bench: Path) -> BenchLock:
    """Read the lock file that `freeze` wrote beside a bench.toml."""
    path = lock_path(bench)
    if not path.is_file():
        hint = f"Run: registry bench freeze {bench}"
        raise InputError(f"{bench} has not been frozen.", code="not_frozen", hint=hint)
    return parse_bench_lock(path, path.read_bytes())


def parse_bench_lock(path: Path, data: bytes) -> BenchLock:
    try:
        table = Table(parse_json(data, str(path)), str(path))
        return BenchLock(parse_digest(table.text("cohort")), bytes.fromhex(table.text("salt")))
    except (InputError, ValueError):
        raise InputError(
            f"{path} is damaged, or is not a benchmark's lock.",
            code="bad_lock",
            hint="Restore it, or move it away and freeze again. If it belongs to another tool, "
            "rename the benchmark's .toml file.",
        ) from None


def write_bench_lock(path: Path, lock: BenchLock, seen: bytes | None) -> None:
    text = json.dumps({"cohort": lock.cohort, "salt": lock.salt.hex()}, indent=2)
    replace_seen(path.resolve(), f"{text}\n".encode(), seen=seen, mode=0o644)


def _shuffled(items: Iterable[str], *salt: object) -> list[str]:
    """Shuffle by hash, which gives the same order on every machine and Python version."""
    return sorted(
        items, key=lambda item: hashlib.sha256(json.dumps([*salt, item]).encode()).digest()
    )
