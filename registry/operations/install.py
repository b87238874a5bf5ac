"""Holding a folder against approved content.

Unlike publishing, this leaves nothing out and follows no link: an agent or an interpreter loads
what is there, whatever `.registryignore` says.
"""

import ctypes
import os
import stat
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from registry.client.files import require_encodable
from registry.client.session import Session
from registry.client.verifier import DeniedError, refusal_for, verify
from registry.errors import ConflictError, InputError, RegistryError
from registry.operations.sync import name_for
from registry.trust.bundle import MAX_FILE_BYTES, Bundle, File, Listed, Listing, digest_of
from registry.trust.names import Reference, parse_reference
from registry.trust.verdict import Decision

_FINDER_FILE, _FINDER_START = ".DS_Store", b"\0\0\0\1Bud1"


class Difference(NamedTuple):
    """`kind` is `changed`, `line_ends`, `mode`, `missing` or `extra`."""

    path: str
    kind: str
    detail: str = ""

    def __str__(self) -> str:
        label = "changed" if self.kind == "line_ends" else self.kind
        return f"{label}: {self.path}" + (f" ({self.detail})" if self.detail else "")


class FolderState(NamedTuple):
    """Anything but a folder. `path` is as a bundle would spell it."""

    path: str
    location: Path
    status: os.stat_result

    @property
    def executable(self) -> bool:
        return bool(self.status.st_mode & stat.S_IXUSR)

    @property
    def oddity(self) -> str:
        """What it is, if it is not a regular file."""
        mode = self.status.st_mode
        return "" if stat.S_ISREG(mode) else "a link" if stat.S_ISLNK(mode) else "a special file"

    @property
    def is_bytecode(self) -> bool:
        return self.path.lower().endswith(".pyc")


def approved_content(session: Session, reference: Reference) -> tuple[Decision, Bundle]:
    """Return verified, approved content, or raise RefusedError. Its checks need not have run."""
    try:
        examination = verify(session, reference)
        verdict = examination.verdict()
    except RegistryError as error:
        raise DeniedError(refusal_for(error, reference)) from error
    if verdict.reason not in ("ok", "health_unknown") or verdict.digest is None:
        raise DeniedError(verdict)
    return verdict, examination.steps[verdict.digest][0]


def verify_install(
    session: Session, reference: Reference, folder: Path
) -> tuple[str, list[Difference]]:
    """Return the approved digest and how the folder differs from it, or raise RefusedError."""
    bundle = approved_content(session, reference)[1]
    return bundle.digest, differences(bundle, files_in(folder))


def files_in(folder: Path) -> list[FolderState]:
    """List all that is in a folder. One that does not exist is empty."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{str(folder)!r} is not a folder.", code="not_a_folder")
    found, pending = [], [folder] if folder.exists() else []
    while pending:
        for location in pending.pop().iterdir():
            status = location.lstat()
            if stat.S_ISDIR(status.st_mode):
                pending.append(location)
            else:
                path = require_encodable(str(location.relative_to(folder)))
                found.append(FolderState(unicodedata.normalize("NFC", path), location, status))
    return found


def differences(bundle: Bundle, found: list[FolderState]) -> list[Difference]:
    """Return every difference, in order of path."""
    wanted = {file.path: file for file in bundle}
    result: list[Difference] = []
    for each in found:
        # Taking it out makes a second file of that name, in another Unicode form, an extra one.
        if file := wanted.pop(each.path, None):
            result += _compare(file, each)
        elif not _is_finder_file(each):
            detail = each.oddity or ("Python bytecode" if each.is_bytecode else "")
            result.append(Difference(each.path, "extra", detail))
    return sorted([*result, *(Difference(path, "missing") for path in wanted)])


def without_ignored(found: list[FolderState]) -> list[FolderState]:
    """Drop what Python and Finder write by themselves, which is no one's work."""
    return [
        each
        for each in found
        if not (each.is_bytecode and each.location.parent.name == "__pycache__")
        and not _is_finder_file(each)
    ]


def digest_as_found(found: list[FolderState]) -> str | None:
    """Return the digest of exactly these files, or None if they make no bundle."""
    if any(each.oddity or each.status.st_size > MAX_FILE_BYTES for each in found):
        return None
    try:
        return Listing(map(_listed, found)).digest
    except InputError:
        return None


def _listed(found: FolderState) -> Listed:
    data = _start_of(found, MAX_FILE_BYTES)
    return Listed(found.path, len(data), digest_of(data), found.executable)


def _compare(file: File, found: FolderState) -> Iterator[Difference]:
    if found.oddity:
        yield Difference(file.path, "changed", f"it is now {found.oddity}")
        return
    # With every line end doubled, it would still be shorter than this.
    data = _start_of(found, 2 * len(file.data) + 1)
    if data != file.data:
        if data.replace(b"\r\n", b"\n") == file.data.replace(b"\r\n", b"\n"):
            yield Difference(file.path, "line_ends", "only its line ends differ")
        else:
            yield Difference(file.path, "changed")
    if found.executable != file.executable:
        yield Difference(
            file.path, "mode", f"should {'' if file.executable else 'not '}be executable"
        )


def _is_finder_file(found: FolderState) -> bool:
    is_plain = found.location.name == _FINDER_FILE and not (found.oddity or found.executable)
    return is_plain and _start_of(found, len(_FINDER_START)) == _FINDER_START


def _start_of(found: FolderState, size: int) -> bytes:
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
    with os.fdopen(os.open(found.location, flags), "rb") as file:
        return file.read(size) or b""


# MERGED Making a folder hold approved content, in one step.

_MOST_NAMED = 10
_OWN_FOLDER = "The whole folder becomes the bundle, so name one for it alone: --to skills/NAME"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class Installed(NamedTuple):
    name: str
    digest: str
    path: str
    changed: bool


def install(
    session: Session, reference: Reference, folder: Path, *, force: bool = False
) -> Installed:
    """Make the folder exactly the approved bundle.

    Without `force` it replaces only an empty folder, or an untouched version that was once
    approved under the same name. The log tells which those are, so no marker file is needed.
    """
    verdict, bundle = approved_content(session, reference)
    target = Path(os.path.realpath(folder))
    found = files_in(target)
    changed = bool(differences(bundle, found))
    if changed:
        _refuse_workplace(target)
        _refuse_empty_shelf(target, verdict.name, bundle, found)
        assert verdict.head is not None
        own = without_ignored(found)
        once_approved = session.log_at(verdict.head, verdict.name).record(verdict.name).approvals
        if own and digest_as_found(own) not in once_approved:
            _refuse_shelf(target, bundle, own)
            if not force:
                raise _edited(folder, bundle, own)
        _replace(target, bundle)
    return Installed(verdict.name, bundle.digest, str(folder), changed)


def _refuse_workplace(target: Path) -> None:
    """Not even `force` replaces a project or a home, which a slip such as `--to .` would name."""
    in_use = (Path.cwd(), Path.home().resolve())
    if any(each.is_relative_to(target) for each in in_use) or os.path.lexists(target / ".git"):
        raise InputError(
            f"{target} is a Git repository, or holds the working or the home folder.",
            code="unsafe_folder",
            hint=_OWN_FOLDER,
        )


def _refuse_empty_shelf(target: Path, name: str, bundle: Bundle, found: list[FolderState]) -> None:
    """An agent looks one level below `skills`, so a skill installed as that folder is lost."""
    is_shelf = target.name == "skills" and name.rpartition("/")[2] != "skills"
    if is_shelf and not found and any(file.path.lower() == "skill.md" for file in bundle):
        raise InputError(
            f"{target} is where skills' folders go.", code="unsafe_folder", hint=_OWN_FOLDER
        )


def _refuse_shelf(target: Path, bundle: Bundle, found: list[FolderState]) -> None:
    """`--to .claude/skills` is an easy slip, with which `force` would delete every other skill."""
    docs = [each.path for each in found if each.location.name.lower() == "skill.md"]
    others = [path for path in docs if path.count("/") == 1 and bundle.get(path) is None]
    if others and all("/" in path for path in docs):
        raise InputError(
            f"{target} holds other skills, such as {others[0].partition('/')[0]}.",
            code="unsafe_folder",
            hint=_OWN_FOLDER,
        )


def _edited(folder: Path, bundle: Bundle, own: list[FolderState]) -> ConflictError:
    found: list[Difference] = differences(bundle, own)
    named = "".join(f"\n{each}" for each in found[:_MOST_NAMED])
    more = f"\nand {len(found) - _MOST_NAMED:,} more" if len(found) > _MOST_NAMED else ""
    return ConflictError(
        f"{folder} holds edits or files that are no approved version of this name.{named}{more}",
        code="local_changes",
        hint="Move them elsewhere, or add --force to delete them.",
        differences=[each._asdict() for each in found],
    )


def _replace(target: Path, bundle: Bundle) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # A level further down, what a crash leaves behind is not taken for a skill.
    with tempfile.TemporaryDirectory(prefix=".registry-install-", dir=target.parent) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        _write(new, bundle)
        if not target.exists():
            new.rename(target)
        elif not _exchange(new, target):
            target.rename(old)
            try:
                new.rename(target)
            except BaseException:
                old.rename(target)
                raise


def _write(folder: Path, bundle: Bundle) -> None:
    for file in bundle:
        path = folder / require_encodable(file.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as stream:
            stream.write(file.data)
            stream.flush()
            os.fchmod(stream.fileno(), 0o755 if file.executable else 0o644)
            os.fsync(stream.fileno())


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders at once, where the system can. Python has no call for it."""
    library, first, second = ctypes.CDLL(None), os.fsencode(one), os.fsencode(other)
    if swap := getattr(library, "renameat2", None):
        return not swap(_AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE)
    if swap := getattr(library, "renamex_np", None):
        return not swap(first, second, _RENAME_EXCHANGE)
    return False


# MERGED What the hooks share: which installed skills they guard, and what is wrong with those.


class Guarded(NamedTuple):
    reference: Reference
    folder: Path


class Problem(NamedTuple):
    """`reason` is `differs`, or why the reference is refused."""

    folder: str
    ref: str
    reason: str
    details: list[str]


def guarded_by(targets: Iterable[str], prefix: str, base: Path) -> list[Guarded]:
    """Read `REF=FOLDER` as one skill, and a bare folder as a skill in each of its folders.

    Those are held against the approved content of their folder's name, under the prefix.
    """
    explicit: dict[Path, Reference] = {}
    by_name: dict[Path, Reference] = {}
    for target in targets:
        reference, equals, path = target.partition("=")
        folder = base / Path(path if equals else target).expanduser()
        if equals:
            explicit[folder] = parse_reference(reference)
        elif not folder.is_dir() or (folder / "SKILL.md").exists():
            raise InputError(
                f"{folder} is not a folder of skills.",
                code="no_such_path",
                hint="Give the folder that holds the skills' folders, or REF=FOLDER for one skill.",
            )
        else:
            for skill in filter(Path.is_dir, sorted(folder.iterdir())):
                by_name[skill] = Reference(name_for([skill.name], prefix), approved=True)
    return [Guarded(reference, folder) for folder, reference in (by_name | explicit).items()]


def skills_named_by(event: Any, guarded: list[Guarded]) -> list[Guarded]:
    """Return the skills that a Claude Code event may load: all, unless it names one."""
    if not isinstance(event, dict):
        raise InputError("The hook's input is not a JSON object.")
    named, tool_input = event.get("command_name"), event.get("tool_input")
    if event.get("tool_name") == "Skill" and isinstance(tool_input, dict):
        named = tool_input.get("skill")
    if not isinstance(named, str) or not (name := named.rpartition(":")[2].strip("/ \t\n")):
        return guarded
    return [each for each in guarded if name.lower() in _names_of(each.folder)]


def problems_of(session: Session, guarded: Iterable[Guarded]) -> Iterator[Problem]:
    """Verify each skill. One whose reference is refused, for whatever reason, is a problem."""
    for reference, folder in guarded:
        try:
            if found := verify_install(session, reference, folder)[1]:
                yield Problem(str(folder), str(reference), "differs", list(map(str, found)))
        except DeniedError as refusal:
            yield Problem(str(folder), str(reference), refusal.code, [refusal.message])


def _names_of(folder: Path) -> set[str]:
    """An edit can give a skill another name in its front matter, so that one counts too."""
    from registry.bundles.metadata import read_front_matter

    names = {folder.name.lower()}
    for doc in filter(Path.is_file, folder.glob("[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]")):
        fields = read_front_matter(doc.read_text("utf-8-sig", "replace")).fields
        names.add((fields.get("name") or "").rpartition(":")[2].strip().lower())
    return names
