"""Snapshots everything that a cohort freezes: settings, cases, arms, runner and machine.

Freezing stores one snapshot. Each trial takes new ones and compares them to detect drift.
"""

import hashlib
import hmac
import json
import os
import platform
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import registry
from registry.client.session import Session
from registry.client.verifier import DeniedError
from registry.content.schemas.trial import MAX_TRIALS, json_digest
from registry.core.bundle import Bundle
from registry.core.names import parse_reference
from registry.errors import InputError, RegistryError, UnreachableError
from registry.lab.bench.cases import (
    CODE,
    Case,
    Rules,
    Verification,
    base_of,
    read_cases,
    task_files,
)
from registry.lab.bench.cohort import trial_order
from registry.lab.bench.config import Arm, BenchFile, load_arm, read_bench
from registry.lab.models.role_call import snapshot
from registry.runner.gate import require_trusted
from registry.sdk.publishing.publish import read_path

PACKAGE = Path(registry.__file__).parent

_SETTINGS = (
    *("name", "baseline", "varies", "repeats", "seed"),
    *("effects", "workspaces", "sandbox", "measure"),
)
# Within this time a file can change again and keep its timestamps.
_RACY_SECONDS = 2


@dataclass(frozen=True, eq=False)
class _Cases:
    """Parsed cases. They compare by identity, which makes them a cheap cache key."""

    by_id: Mapping[str, Case]
    tasks: tuple[Case, ...]
    items: dict[str, str]
    warnings: tuple[str, ...]


class Snapshot(NamedTuple):
    """A benchmark as read at one moment.

    `items` is what gets frozen, under the names that drift reports use. `digests` maps each
    reference of an arm or the evaluator to its digest. `hidden` has each task's hidden tests,
    and `starts` the files of each that starts from a plain folder.
    """

    bench: BenchFile
    cases: Mapping[str, Case]
    arms: Mapping[str, Arm]
    digests: Mapping[str, str]
    items: Mapping[str, Any]
    warnings: tuple[str, ...]
    hidden: Mapping[str, Bundle]
    starts: Mapping[str, Bundle]

    @property
    def is_sandboxed(self) -> bool:
        """Whether the sandbox is on, and has an agent or a task's commands to confine."""
        has_agent = any(arm.has_agent for arm in self.arms.values())
        return self.bench.sandbox and (has_agent or any(c.task for c in self.cases.values()))

    def items_of(self, arm: str) -> dict[str, Any]:
        return {key: value for key, value in self.items.items() if key.startswith(f"arm {arm}: ")}


def take_snapshot(session: Session, path: Path, salt: bytes, env: Mapping[str, str]) -> Snapshot:
    """Read a benchmark from disk. On an error, `details["item"]` names what could not be read."""
    with _errors_about(path.name):
        bench = read_bench(path)
    with _errors_about("cases"):
        cases = _cases(bench, salt)
    with _errors_about("hidden tests"):
        hidden = {case.id: _hidden_tests(case) for case in cases.tasks if case.rules.hidden}
    with _errors_about("task folders"):
        base = base_of(bench.cases_path)
        plain = {c.id: c.task.url for c in cases.tasks if c.task and not c.task.commit}
        starts = {case: read_start(base / folder) for case, folder in plain.items()}
    if len(cases.by_id) * len(bench.arms) * bench.repeats > MAX_TRIALS:
        raise bench.error("repeats", f"makes over {MAX_TRIALS:,} trials", "Use fewer.")
    items: dict[str, Any] = {key: getattr(bench, key) for key in _SETTINGS}
    items |= {"weights": dict(bench.weights), "budgets": bench.budgets._asdict(), **cases.items}
    items["trial order"] = _order_digest(cases, tuple(bench.arms), bench.repeats, bench.seed)
    items |= runner_items()
    for item, folders in (("hidden tests", hidden), ("task folders", starts)):
        if folders:
            items[item] = keyed_digest(salt, {c: folders[c].digest for c in sorted(folders)})
    arms: dict[str, Arm] = {}
    digests: dict[str, str] = {}
    versions: dict[object, str] = {}
    for name in bench.arms:
        with _errors_about(f"arm {name}"):
            arm = arms[name] = load_arm(session, bench, name)
            _resolve(session, arm.references, digests)
            own = [*_arm_items(arm, digests, salt), *_role_items(arm, env, versions)]
            items |= {f"arm {name}: {key}": value for key, value in own}
    if call := bench.evaluator:
        with _errors_about("evaluator"):
            _resolve(session, (call.step,), digests)
        items["evaluator"] = call._asdict() | {"digest": digests[call.step]}
    items = json.loads(json.dumps(items))
    return Snapshot(bench, cases.by_id, arms, digests, items, cases.warnings, hidden, starts)


def read_start(folder: Path) -> Bundle:
    """Read the plain folder that a task's workspace starts as."""
    return read_path(folder, follow_links=True).bundle


def changed_items(frozen: Mapping[str, Any], now: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(sorted(key for key in {*frozen, *now} if frozen.get(key) != now.get(key)))


def keyed_digest(salt: bytes, value: Any) -> str:
    """Return a value's HMAC. A plain hash would let any reader of the registry confirm a guess."""
    # Keys are not sorted, because the arm sees their order.
    text = json.dumps(value)
    return f"hmac-sha256:{hmac.new(salt, text.encode(), 'sha256').hexdigest()}"


def case_files(bench: BenchFile) -> list[Path]:
    """Return the files that hold the expected answers."""
    path = bench.cases_path
    if not path.exists():
        hint = f"Give a CSV, JSON Lines or YAML file, or a folder, relative to {bench.path.name}."
        raise bench.error("cases", f"names {bench.cases!r}, which is not there", hint)
    return list(task_files(path)) if path.is_dir() else [path]


def runner_items() -> dict[str, str]:
    """Return the frozen items that describe this package, Python and the machine."""
    return {
        "runner version": _version(),
        "runner code": _code_digest(),
        "Python version": f"{platform.python_implementation()} {platform.python_version()}",
        "hardware class": hardware_class(),
    }


def hardware_class() -> str:
    """Name the kind of machine, loosely enough that a pool of CI machines is one class."""
    return f"{platform.system()} {platform.machine()}, {os.cpu_count()} processors"


def hardware() -> str:
    """Describe this machine, with its processor model, for a trial's record."""
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return f"{hardware_class()} ({found[1].strip()})"
    return hardware_class()


@cache
def _version() -> str:
    return version("script-registry")


def _code_digest() -> str:
    """Hash the path and content of every module of the package."""
    digest = hashlib.sha256()
    for path in sorted(PACKAGE.rglob("*.py"), key=str):
        data = path.read_bytes()
        digest.update(f"{path.relative_to(PACKAGE)} {len(data)}\n".encode() + data)
    return f"sha256:{digest.hexdigest()}"


@contextmanager
def _errors_about(item: str) -> Iterator[None]:
    try:
        yield
    except RegistryError as error:
        error.details.setdefault("item", item)
        raise
    except OSError as error:
        message = f"{error.filename} cannot be read: {error.strerror}."
        raise RegistryError(message, code="unreadable", item=item) from error


def _cases(bench: BenchFile, salt: bytes) -> _Cases:
    files = case_files(bench)
    content = tuple((file, _file_digest(file, _stamp(file))) for file in files)
    return _parsed_cases(bench.cases_path, content, salt)


def _stamp(file: Path) -> object:
    """Return what changes with a file's content, so that a large one is not read for each trial."""
    status = file.stat()
    is_settled = time.time() - status.st_ctime > _RACY_SECONDS
    return (status.st_ino, status.st_size, status.st_ctime_ns) if is_settled else object()


@lru_cache(maxsize=2)
def _file_digest(file: Path, _stamp: object) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()


@lru_cache(maxsize=2)
def _parsed_cases(path: Path, _content: object, salt: bytes) -> _Cases:
    """Parse the cases. `_content` is the cache key, so unchanged files are parsed only once."""
    warnings: list[str] = []
    cases = {case.id: case for case in read_cases(path, warnings.append)}
    inputs, expected, rules = {}, {}, {}
    for case in sorted(cases.values(), key=lambda case: case.id):
        task = case.task
        # The last field, `hosts`, is an item of its own, so earlier cohorts' inputs still match.
        inputs[case.id] = case.input, task and task._replace(verification=Verification())[:-1]
        expected[case.id] = case.expected, task and task.verification
        if case.rules != Rules():
            rules[case.id] = case.rules
    items = {
        "task scope": json_digest({case.id: case.category for case in cases.values()}),
        "inputs": keyed_digest(salt, inputs),
        "expected answers": keyed_digest(salt, expected),
    }
    if rules:
        items["task rules"] = keyed_digest(salt, rules)
    if hosts := {case.id: sorted(map(str, case.hosts)) for case in cases.values() if case.hosts}:
        items["task hosts"] = json_digest(hosts)
    return _Cases(cases, tuple(c for c in cases.values() if c.task), items, tuple(warnings))


def _hidden_tests(case: Case) -> Bundle:
    folder = case.folder / str(case.rules.hidden)
    if not folder.is_dir():
        message = f"{case.id}: verification.hidden names {str(folder)!r}, which is not a folder."
        raise InputError(message, code=CODE, hint="Give a folder, relative to the task's file.")
    return read_path(folder, follow_links=True).bundle


@lru_cache(maxsize=2)
def _order_digest(cases: _Cases, arms: tuple[str, ...], repeats: int, seed: int) -> str:
    return json_digest(trial_order(cases.by_id, arms, repeats, seed))


def _resolve(session: Session, references: tuple[str, ...], digests: dict[str, str]) -> None:
    for reference in references:
        if reference not in digests:
            digests[reference] = _resolve_digest(session, reference)


def _resolve_digest(session: Session, reference: str) -> str:
    """Resolve a reference, even if unapproved: that is not drift, and the gate refuses it later."""
    try:
        return require_trusted(session, parse_reference(reference)).program.bundle.digest
    except DeniedError as refusal:
        verdict = refusal.verdict
        if verdict.reason == UnreachableError.code:
            raise UnreachableError(verdict.detail, hint=verdict.next) from refusal
        if verdict.digest is None:
            raise
        return verdict.digest


def _arm_items(arm: Arm, digests: Mapping[str, str], salt: bytes) -> Iterator[tuple[str, Any]]:
    if function := arm.function:
        yield "function", {"name": function.name, "source": function.source.digest}
    if arm.graph:
        yield "graph", arm.graph.digest
    for reference in arm.references:
        yield f"step {reference}", digests[reference]
    if arm.replies is not None:
        yield "recorded replies", keyed_digest(salt, json_digest(arm.replies))


def _role_items(
    arm: Arm, env: Mapping[str, str], versions: dict[object, str]
) -> Iterator[tuple[str, Any]]:
    for role in arm.roles:
        for key, value in (role.to_json() | snapshot(role, env, versions)).items():
            if value is not None:
                yield f"role {role.name} {key.replace('_', ' ')}", value
