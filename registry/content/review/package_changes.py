"""Which locked packages differ between two bundles, worked out from the bytes of their locks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from registry.content.bundles.packages import Package, locks_of, read_lock
from registry.content.bundles.stale_locks import contradictions, undeclared_locks
from registry.content.text.escape import escape_hidden
from registry.core.bundle import Bundle, File
from registry.core.scripts import interpreter_of
from registry.core.step import STEP_FILE, read_step
from registry.errors import InputError


class PackageChange(NamedTuple):
    """One name, with its versions before and after. A lock may hold several versions of a name.

    `rehashed` are the versions that stay, and now admit bytes that they did not. `sources` are
    the addresses that the new lock gives instead of the machine's index. `markers` say where it was
    installed and where it now is, if that differs.
    """

    name: str
    old: tuple[str, ...]
    new: tuple[str, ...]
    rehashed: tuple[str, ...]
    sources: tuple[str, ...]
    markers: tuple[str, ...] = ()

    @property
    def status(self) -> str:
        return "added" if not self.old else "removed" if not self.new else "changed"

    @property
    def alerts(self) -> list[str]:
        """What a reviewer must not overlook."""
        return [
            *(f"new hash under the same version, {version}" for version in self.rehashed),
            *(f"from {source}" for source in self.sources),
            *(["installed {1}, and before {0}".format(*self.markers)] if self.markers else []),
        ]


class LockChange(NamedTuple):
    """The changes to one kind of packages. `lock` is the new lock's path, if there is one.

    `shown_with` is the changed file that they come from: the lock, or else step.toml. With
    `replaces_diff`, the table says what that file does, so its lines may be folded away.
    """

    kind: str
    lock: str | None
    shown_with: str
    replaces_diff: bool
    changes: list[PackageChange]
    unchanged: int
    problems: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.kind.capitalize()} packages"

    @property
    def summary(self) -> str:
        counts = Counter(change.status for change in self.changes)
        parts = [f"{counts[s]:,} {s}" for s in ("added", "changed", "removed") if counts[s]]
        return ", ".join([*parts, f"{self.unchanged:,} unchanged"])

    @property
    def alerts(self) -> list[str]:
        """The rows' alerts, as one sentence for each sort."""
        alerts = list(self.problems)
        if self.lock is None:
            alerts.append(f"{self.title} are no longer locked.")
        if names := [change.name for change in self.changes if change.rehashed]:
            alerts.append(f"The same version now admits other bytes: {_some(names)}.")
        if names := [change.name for change in self.changes if change.markers]:
            alerts.append(f"Now installed on other machines than before: {_some(names)}.")
        if sources := sorted({source for change in self.changes for source in change.sources}):
            alerts.append(f"The lock names its own source instead of the index: {_some(sources)}")
        return alerts

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "lock": self.lock,
            "changes": [change._asdict() | {"status": change.status} for change in self.changes],
            "unchanged": self.unchanged,
            "alerts": self.alerts,
        }


def compare_locks(base: Bundle | None, new: Bundle, changed: Collection[str]) -> list[LockChange]:
    """Return a table for each kind whose lock differs, or contradicts what it was made from.

    `changed` are the paths that differ.
    """
    before, after = _locks(base), _locks(new)
    step_file = next((path for path in changed if path.lower() == STEP_FILE), STEP_FILE)
    tables = []
    for kind in sorted(before.keys() | after.keys(), reverse=True):
        lock = after.get(kind)
        now, problem = _read(kind, lock)
        stale = contradictions(new, kind, lock) if lock and not problem else []
        if lock == before.get(kind) and not stale:
            continue
        old, _ = _read(kind, before.get(kind))
        names = sorted(old.keys() | now.keys())
        changes = [_change(name, old[name], now[name]) for name in names if old[name] != now[name]]
        changes.sort(key=lambda change: (not change.rehashed, not change.sources))
        is_edited = lock is not None and lock.path in changed
        tables.append(
            LockChange(
                kind,
                lock.path if lock else None,
                lock.path if lock and is_edited else step_file,
                bool(lock and is_edited and not problem and not interpreter_of(lock)),
                changes,
                len(names) - len(changes),
                (problem,) if problem else _out_of_date(stale),
            )
        )
    return [*tables, *_stale_script_locks(new)]


def _stale_script_locks(bundle: Bundle) -> Iterator[LockChange]:
    """These get alerts and no table: `[packages]` does not name them, so their lines are shown."""
    with suppress(InputError):
        for scope, kind, lock in undeclared_locks(bundle, read_step(bundle)):
            if not _read(kind, lock)[1] and (stale := contradictions(scope, kind, lock)):
                yield LockChange(kind, lock.path, "", False, [], 0, _out_of_date(stale))


def _out_of_date(stale: list[str]) -> tuple[str, ...]:
    return tuple(f"The lock is out of date. {each}" for each in stale)


def _locks(bundle: Bundle | None) -> dict[str, File]:
    try:
        return locks_of(bundle, read_step(bundle)) if bundle else {}
    except InputError:
        return {}


def _read(kind: str, lock: File | None) -> tuple[dict[str, list[Package]], str | None]:
    by_name: dict[str, list[Package]] = defaultdict(list)
    try:
        for package in read_lock(kind, lock) if lock else ():
            by_name[package.name].append(package)
    except InputError as error:
        return by_name, error.message
    return by_name, None


def _change(name: str, old: list[Package], new: list[Package]) -> PackageChange:
    known = {(each.version, digest) for each in old for digest in each.hashes}
    versions = {each.version for each in old}
    rehashed = (
        each.version
        for each in new
        if each.version in versions and any((each.version, h) not in known for h in each.hashes)
    )
    return PackageChange(
        name,
        _once(each.version for each in old),
        _once(each.version for each in new),
        _once(rehashed),
        _once(each.source for each in new if each.source),
        (_where(old), _where(new)) if old and new and _markers(old) != _markers(new) else (),
    )


def _markers(packages: list[Package]) -> list[str]:
    return [each.marker for each in packages] if any(each.marker for each in packages) else []


def _where(packages: list[Package]) -> str:
    return "; ".join(
        f"{each.version} " * (len(packages) > 1)
        + (f"where {escape_hidden(each.marker)}" if each.marker else "everywhere")
        for each in packages
    )


def _once(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values))


def _some(values: list[str]) -> str:
    more = f" and {len(values) - 5:,} more" if len(values) > 5 else ""
    return ", ".join(values[:5]) + more
