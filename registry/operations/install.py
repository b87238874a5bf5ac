"""Installing approved content in a folder, without discarding anyone's edit."""

import ctypes
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from registry.client import outbox, skill_index
from registry.client.files import write_bundle
from registry.client.session import Session
from registry.client.verifier import DeniedError, refusal_for, verify
from registry.errors import ConflictError, InputError, RegistryError
from registry.operations.differences import (
    Entry,
    clear_bytecode,
    differences,
    digest_of_entries,
    scan,
    without_generated,
)
from registry.operations.environment_links import built_environments, set_links
from registry.schemas.receipt import Receipt, ReceiptApproval, ReceiptOutcome
from registry.trust.bundle import Bundle
from registry.trust.names import Reference
from registry.trust.times import format_time
from registry.trust.verdict import Decision, Reason

_MAX_LISTED = 10
_OWN_FOLDER = "The whole folder becomes the bundle, so name one for it alone: --to skills/NAME"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class Installed(NamedTuple):
    """`warning` says why the server refused the receipt, if it did."""

    name: str
    digest: str
    path: str
    changed: bool
    warning: str | None = None


def install(
    session: Session, reference: Reference, folder: Path, *, force: bool = False
) -> Installed:
    """Make the folder exactly the approved bundle, with links to its packages, and send a receipt.

    Without `force` it replaces only an empty folder, or an untouched version that was once
    approved under the same name. The log tells which those are, so no marker file is needed.
    """
    verdict, bundle = approved_content(session, reference)
    target = Path(os.path.realpath(folder))
    found = scan(target)
    local = without_generated(found)

    def require_unedited(entries: list[Entry]) -> None:
        own = without_generated(entries)
        if own and not force and approved_version_in(session, verdict, own) is None:
            raise _local_changes(folder, bundle, own)

    changed = bool(differences(bundle, found) or clear_bytecode(found))
    if changed:
        _refuse_project_or_home(target, found)
        _refuse_empty_skills_folder(target, verdict.name, bundle, found)
        if local and approved_version_in(session, verdict, local) is None:
            _refuse_other_skills(target, bundle, local)
            require_unedited(local)
    with built_environments(session, bundle) as environments:
        if changed:
            _replace(target, bundle, require_unedited)
        changed |= set_links(session, target, [] if changed else found, environments)
    _remember(session, reference, target)
    warning = report_copy(session, verdict, "installed")
    return Installed(verdict.name, bundle.digest, str(folder), changed, warning)


def folder_names(names: Collection[str]) -> dict[str, str]:
    """Give each name a folder: its last part, or all its parts where several share the last."""
    shared = Counter(name.rpartition("/")[2] for name in names)
    folders: dict[str, str] = {}
    for name in sorted(names):
        last = name.rpartition("/")[2]
        folder = last if shared[last] == 1 else name.replace("/", "--")
        if folders.setdefault(folder, name) != name:
            message = f"{folders[folder]} and {name} would both be installed as {folder}."
            raise InputError(message, code="bad_lock", hint="Install each with its own --to.")
    return {name: folder for folder, name in folders.items()}


def approved_content(session: Session, reference: Reference) -> tuple[Decision, Bundle]:
    """Return verified, approved content, or raise DeniedError. Its checks need not have run.

    If the session's lock file lists the name, that is the version.
    """
    try:
        if session.lock and reference.name in session.lock.digests:
            reference = session.lock.resolve(reference)
        verifier = verify(session, reference)
        verdict = verifier.verdict()
    except RegistryError as error:
        raise DeniedError(refusal_for(error, reference)) from error
    if verdict.reason not in (Reason.OK, Reason.HEALTH_UNKNOWN) or verdict.digest is None:
        raise DeniedError(verdict)
    return verdict, verifier.steps[verdict.digest][0]


def approved_version_in(session: Session, verdict: Decision, local: list[Entry]) -> str | None:
    """Return the digest of these files, if it was ever approved under the verdict's name."""
    if verdict.head is None:
        return None
    digest = digest_of_entries(local)
    once_approved = session.log_at(verdict.head, verdict.name).record(verdict.name).approvals
    return digest if digest in once_approved else None


def report_copy(
    session: Session, verdict: Decision, outcome: ReceiptOutcome, hook: str | None = None
) -> str | None:
    """Send the receipt of an install or of a hook's decision. Return a warning if it is refused."""
    receipt = Receipt(
        id=os.urandom(16).hex(),
        name=verdict.name,
        caller=outbox.local_caller(),
        started_at=format_time(time.time()),
        outcome=outcome,
        reason=verdict.reason if outcome == "blocked" else Reason.OK,
        digest=verdict.digest,
        entry=hook,
        approvals=tuple(ReceiptApproval(each["by"], each["seq"]) for each in verdict.approvals),
        head_seq=verdict.head.seq if verdict.head else None,
        offline=session.is_offline,
    )
    return outbox.submit(session, receipt)


def _remember(session: Session, reference: Reference, target: Path) -> None:
    """Tell this user's hooks to guard the folder. A version that was asked for by digest stays."""
    if reference.digest is None or (session.lock and reference.name in session.lock.digests):
        reference = Reference(reference.name, approved=True)
    settings = session.settings
    # An agent's sandbox keeps the home read-only, and a repair must still work there.
    with suppress(OSError):
        data = str(settings.home.data)
        skill_index.record_install(data, str(target), settings.pin(), str(reference))


def _refuse_project_or_home(target: Path, found: list[Entry]) -> None:
    """Not even `force` replaces a project or a home, which a slip such as `--to .` would name."""
    in_use = (Path.cwd(), Path.home().resolve())
    # An empty `.git` folder is no repository. A damaged one is still worth keeping.
    has_git = any(each.path.partition("/")[0].lower() == ".git" for each in found)
    if has_git or any(each.is_relative_to(target) for each in in_use):
        raise InputError(
            f"{target} is a Git repository, or holds the working or the home folder.",
            code="unsafe_folder",
            hint=_OWN_FOLDER,
        )


def _refuse_empty_skills_folder(
    target: Path, name: str, bundle: Bundle, found: list[Entry]
) -> None:
    """An agent looks one level below `skills`, so a skill installed as that folder is lost."""
    is_skills_folder = target.name == "skills" and name.rpartition("/")[2] != "skills"
    if is_skills_folder and not found and any(file.path.lower() == "skill.md" for file in bundle):
        raise InputError(
            f"{target} is where skills' folders go.", code="unsafe_folder", hint=_OWN_FOLDER
        )


def _refuse_other_skills(target: Path, bundle: Bundle, found: list[Entry]) -> None:
    """`--to .claude/skills` is an easy slip, with which `force` would delete every other skill."""
    docs = [each.path for each in found if each.location.name.lower() == "skill.md"]
    others = [path for path in docs if path.count("/") == 1 and bundle.get(path) is None]
    if others and all("/" in path for path in docs):
        raise InputError(
            f"{target} holds other skills, such as {others[0].partition('/')[0]}.",
            code="unsafe_folder",
            hint=_OWN_FOLDER,
        )


def _local_changes(folder: Path, bundle: Bundle, local: list[Entry]) -> ConflictError:
    found = differences(bundle, local)
    named = "".join(f"\n{each}" for each in found[:_MAX_LISTED])
    more = f"\nand {len(found) - _MAX_LISTED:,} more" if len(found) > _MAX_LISTED else ""
    return ConflictError(
        f"{folder} holds edits or files that are no approved version of this name.{named}{more}",
        code="local_changes",
        hint="Move them elsewhere, or add --force to delete them.",
        differences=[each._asdict() for each in found],
    )


def _replace(target: Path, bundle: Bundle, require_unedited: Callable[[list[Entry]], None]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Staged one level down, so that an agent does not load what a crash leaves behind.
    with tempfile.TemporaryDirectory(prefix=".registry-install-", dir=target.parent) as scratch:
        staged = Path(scratch, "new")
        write_bundle(staged, bundle, durable=True)
        if not target.exists():
            staged.rename(target)
            return
        _swap(staged, target)
        try:
            # Someone may have saved an edit while the new files were being written.
            require_unedited(scan(staged))
        except BaseException:
            _swap(staged, target)
            raise


def _swap(staged: Path, target: Path) -> None:
    if _exchange(staged, target):
        return
    aside = target.rename(staged.with_name("aside"))
    try:
        staged.rename(target)
    except BaseException:
        aside.rename(target)
        raise
    aside.rename(staged)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders at once, where the system can. Python has no call for it."""
    library, first, second = ctypes.CDLL(None), os.fsencode(one), os.fsencode(other)
    if swap := getattr(library, "renameat2", None):
        return not swap(_AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE)
    if swap := getattr(library, "renamex_np", None):
        return not swap(first, second, _RENAME_EXCHANGE)
    return False
