"""Verifying installed skills, and keeping a folder of them up to date.

All of it follows the session: `Session.under` applies a lock file, or keeps it offline.
"""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from registry.client.git import staged_otherwise
from registry.client.lockfile import Lock
from registry.client.session import Session
from registry.client.verifier import DeniedError
from registry.core.names import Reference, parse_reference, short
from registry.core.verdict import Decision
from registry.errors import InputError, RegistryError
from registry.sdk.skills.differences import (
    Difference,
    clear_bytecode,
    differences,
    scan,
    without_generated,
)
from registry.sdk.skills.environment_links import stale_links
from registry.sdk.skills.install import (
    approved_content,
    approved_version_in,
    folder_names,
    install,
    installed_from_lock,
    report_copy,
    set_aside,
)

_MAX_DETAILS = 10


class Guarded(NamedTuple):
    """An installed skill, and the reference that it should match."""

    reference: Reference
    folder: Path


class SkillState(NamedTuple):
    """`reason` is `ok`, `outdated`, `differs`, `staged`, or why the reference is refused."""

    reference: Reference
    folder: Path
    reason: str
    verdict: Decision
    #: The folder's digest, if it holds an unedited version that was once approved under the name.
    installed: str | None = None
    differences: tuple[Difference, ...] = ()

    @property
    def ok(self) -> bool:
        return self.reason == "ok"

    @property
    def is_refused(self) -> bool:
        return self.reason not in ("ok", "outdated", "differs", "staged")

    @property
    def lacks_doc(self) -> bool:
        """Whether the approved content has a SKILL.md, and the folder has none."""
        missing = (each.path for each in self.differences if each.kind == "missing")
        return "skill.md" in map(str.lower, missing)

    @property
    def details(self) -> list[str]:
        if self.reason == "outdated" and self.installed != self.verdict.digest:
            return [f"It is {short(self.installed or '')}, another version. Nothing was edited."]
        return [self.verdict.detail] if self.is_refused else list(map(str, self.differences))

    @property
    def remedy(self) -> str | None:
        """What to do next. A command in it can be pasted into a shell."""
        if self.ok or self.is_refused:
            return None if self.ok else self.verdict.next
        if self.reason == "staged":
            return f"To commit what is approved: {shlex.join(['git', 'add', str(self.folder)])}"
        words = ["registry", "install", str(self.reference), "--to", str(self.folder)]
        if self.reason == "outdated":
            return f"To update it: {shlex.join(words)}"
        return f"To set aside the changes: {shlex.join([*words, '--force'])}"

    def lines(self) -> Iterator[str]:
        """Explain a problem, to a person or an agent."""
        yield f"{self.folder} is not {self.reference} ({self.reason})"
        yield from (f"  {detail}" for detail in self.details[:_MAX_DETAILS])
        if self.remedy:
            yield f"  {self.remedy}"


class Update(NamedTuple):
    """`changed` says whether the folder was written. `state` is how it is now."""

    state: SkillState
    changed: bool


class Removed(NamedTuple):
    """A skill that has left the lock file, and where its folder is `kept`."""

    name: str
    path: str
    kept: str


def verify_skill(session: Session, reference: Reference, folder: Path) -> SkillState:
    """Compare a folder with the approved content. A refusal is returned, not raised.

    If all else matches, Python's cached bytecode is deleted, so that it neither runs nor blocks.
    """
    if session.lock and reference.name in session.lock.digests and reference.digest is None:
        reference = session.lock.resolve(reference)
    found = scan(folder)
    local = without_generated(found)
    try:
        verdict, bundle = approved_content(session, reference)
    except DeniedError as refusal:
        installed = approved_version_in(session, refusal.verdict, local)
        return SkillState(reference, folder, refusal.code, refusal.verdict, installed)
    if changes := differences(bundle, found):
        installed = approved_version_in(session, verdict, local)
        reason = "outdated" if installed else "differs"
    elif changes := stale_links(session, bundle, found):
        installed, reason = bundle.digest, "outdated"
    else:
        installed, changes = bundle.digest, clear_bytecode(found)
        reason = "differs" if changes else "ok"
    return SkillState(reference, folder, reason, verdict, installed, tuple(changes))


def verify_for_commit(session: Session, reference: Reference, folder: Path) -> SkillState:
    """Verify a skill, and that Git is not about to commit something else in its place."""
    state = verify_skill(session, reference, folder)
    if state.ok and (paths := staged_otherwise(folder)):
        staged = (Difference(path, "changed", "in Git's index") for path in paths)
        return state._replace(reason="staged", differences=tuple(staged))
    return state


def update_skills(session: Session, skills: Iterable[Guarded]) -> list[Update]:
    """Update each outdated skill, install each missing one, and leave an edited one as it is."""
    updates = []
    for reference, path in skills:
        is_missing = not path.exists()
        state = verify_skill(session, reference, path)
        if is_missing and not state.lacks_doc:
            # A lock file also lists steps and graphs, which no agent loads.
            continue
        if changed := is_missing or state.reason == "outdated":
            try:
                install(session, reference, path)
            except (RegistryError, OSError):
                # The state below says what is still wrong, and one skill does not stop the rest.
                changed = False
            state = verify_skill(session, reference, path)
        updates.append(Update(state, changed))
        if state.reason == "unreachable":
            # Each further attempt could take as long to fail.
            break
    return updates


def remove_unlocked(session: Session, folder: Path, lock: Lock) -> list[Removed]:
    """Set aside what this lock file once put in a folder of skills, and no longer puts there.

    An edited skill stays, and so does one that is not yet in its new place.
    """
    top, removed = folder.resolve(), []
    places = {each.reference.name: each.folder for each in locked_in(top, lock)}
    for path, name in installed_from_lock(session).items():
        is_left_over = path.parent == top and path not in places.values() and path.is_dir()
        if not (is_left_over and places.get(name, path).is_dir()):
            continue
        if verify_skill(session, Reference(name, approved=True), path).installed:
            removed.append(Removed(name, str(folder / path.name), str(set_aside(session, path))))
    return removed


def report_decision(session: Session, state: SkillState, hook: str) -> str | None:
    """Send the receipt of a hook's decision, and return a warning if it is refused.

    It names the version that the folder holds, or else the one that it should hold.
    """
    verdict = state.verdict._replace(reason=state.reason)
    if state.installed not in (None, verdict.digest):
        verdict = verdict._replace(digest=state.installed, approvals=())
    return report_copy(session, verdict, "allowed" if state.ok else "blocked", hook)


def locked_in(folder: Path, lock: Lock) -> list[Guarded]:
    """Return where each name of a lock file goes, in a folder of skills."""
    places = folder_names(lock.digests)
    return [Guarded(each, folder / places[each.name]) for each in lock.references()]


def skills_in(folder: Path, prefix: str | None, lock: Lock | None = None) -> list[Guarded]:
    """Name each skill in a folder of skills: by the lock file, or else under the prefix, if any.

    A hidden folder without a SKILL.md, such as `.git` or Codex's `.system`, is no skill.
    """
    locked = {each.folder: each for each in locked_in(folder, lock)} if lock else {}
    skills = []
    for path in filter(Path.is_dir, sorted(folder.iterdir())) if folder.is_dir() else ():
        if path in locked:
            skills.append(locked[path])
        elif prefix is not None and (not path.name.startswith(".") or _docs_of(path)):
            from registry.sdk.publishing.sync import name_for

            skills.append(Guarded(Reference(name_for([path.name], prefix), approved=True), path))
    return skills


def guarded_by(
    targets: Iterable[str], prefix: str, base: Path, lock: Lock | None = None
) -> list[Guarded]:
    """Read `REF=FOLDER` as one skill, and a bare folder as a skill in each of its folders."""
    explicit: dict[Path, Reference] = {}
    by_name: dict[Path, Reference] = {}
    for target in targets:
        reference, equals, path = target.partition("=")
        folder = base / Path(path if equals else target).expanduser()
        # A project need not have any skills yet. Any other missing folder is a typing mistake.
        is_unused = folder.name == "skills" and not folder.exists()
        if equals:
            explicit[folder] = parse_reference(reference)
        elif not (folder.is_dir() or is_unused) or (folder / "SKILL.md").exists():
            raise InputError(
                f"{folder} is not a folder of skills.",
                code="no_such_path",
                hint="Give the folder that holds the skills' folders, or REF=FOLDER for one skill.",
            )
        else:
            by_name |= {each.folder: each.reference for each in skills_in(folder, prefix, lock)}
    return [Guarded(reference, folder) for folder, reference in (by_name | explicit).items()]


def _docs_of(folder: Path) -> list[Path]:
    return [*filter(Path.is_file, folder.glob("[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"))]
