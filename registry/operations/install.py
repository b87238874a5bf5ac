"""Installing approved content in a folder, and verifying installed folders, as the hooks do.

Unlike publishing, verifying leaves nothing out and follows no link: an agent or an interpreter
loads what is there, whatever `.registryignore` says.
"""

import ctypes
import os
import stat
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from registry.client.files import require_encodable, write_bundle
from registry.client.session import Session
from registry.client.verifier import DeniedError, refusal_for, verify
from registry.errors import ConflictError, InputError, RegistryError
from registry.operations.sync import name_for
from registry.trust.bundle import MAX_FILE_BYTES, Bundle, File, Listed, Listing, digest_of
from registry.trust.names import Reference, parse_reference
from registry.trust.verdict import Decision, Reason

_FINDER_FILE, _FINDER_START = ".DS_Store", b"\0\0\0\1Bud1"
_MAX_LISTED = 10
_OWN_FOLDER = "The whole folder becomes the bundle, so name one for it alone: --to skills/NAME"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class Difference(NamedTuple):
    """`kind` is `changed`, `line_ends`, `mode`, `missing` or `extra`."""

    path: str
    kind: str
    detail: str = ""

    def __str__(self) -> str:
        label = "changed" if self.kind == "line_ends" else self.kind
        return f"{label}: {self.path}" + (f" ({self.detail})" if self.detail else "")


class _Entry(NamedTuple):
    """A file, link or special file on disk. `path` is relative and in NFC, as in a bundle."""

    path: str
    location: Path
    status: os.stat_result

    @property
    def executable(self) -> bool:
        return bool(self.status.st_mode & stat.S_IXUSR)

    @property
    def special_kind(self) -> str:
        """What it is, if it is not a regular file."""
        mode = self.status.st_mode
        return "" if stat.S_ISREG(mode) else "a link" if stat.S_ISLNK(mode) else "a special file"

    @property
    def is_bytecode(self) -> bool:
        return self.path.lower().endswith(".pyc")


class Installed(NamedTuple):
    name: str
    digest: str
    path: str
    changed: bool


class Guarded(NamedTuple):
    """An installed skill that a hook verifies."""

    reference: Reference
    folder: Path


class SkillProblem(NamedTuple):
    """`reason` is `differs`, or why the reference is refused."""

    folder: str
    ref: str
    reason: str
    details: list[str]


def install(
    session: Session, reference: Reference, folder: Path, *, force: bool = False
) -> Installed:
    """Make the folder exactly the approved bundle.

    Without `force` it replaces only an empty folder, or an untouched version that was once
    approved under the same name. The log tells which those are, so no marker file is needed.
    """
    verdict, bundle = _approved_content(session, reference)
    target = Path(os.path.realpath(folder))
    found = _scan(target)
    changed = bool(_differences(bundle, found))
    if changed:
        _refuse_project_or_home(target, found)
        _refuse_empty_skills_folder(target, verdict.name, bundle, found)
        assert verdict.head is not None
        local = _without_generated(found)
        once_approved = session.log_at(verdict.head, verdict.name).record(verdict.name).approvals
        if local and _digest_of_entries(local) not in once_approved:
            _refuse_other_skills(target, bundle, local)
            if not force:
                raise _local_changes(folder, bundle, local)
        _replace(target, bundle)
    return Installed(verdict.name, bundle.digest, str(folder), changed)


def verify_install(
    session: Session, reference: Reference, folder: Path
) -> tuple[str, list[Difference]]:
    """Return the approved digest and how the folder differs from it, or raise DeniedError."""
    bundle = _approved_content(session, reference)[1]
    return bundle.digest, _differences(bundle, _scan(folder))


def guarded_by(targets: Iterable[str], prefix: str, base: Path) -> list[Guarded]:
    """Read `REF=FOLDER` as one skill, and a bare folder as a skill in each of its folders.

    Those are compared with the approved content of their folder's name, under the prefix.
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


def problems_of(session: Session, guarded: Iterable[Guarded]) -> Iterator[SkillProblem]:
    """Verify each skill. One whose reference is refused, for whatever reason, is a problem."""
    for reference, folder in guarded:
        try:
            if found := verify_install(session, reference, folder)[1]:
                yield SkillProblem(str(folder), str(reference), "differs", list(map(str, found)))
        except DeniedError as refusal:
            yield SkillProblem(str(folder), str(reference), refusal.code, [refusal.message])


def _approved_content(session: Session, reference: Reference) -> tuple[Decision, Bundle]:
    """Return verified, approved content, or raise DeniedError. Its checks need not have run."""
    try:
        verifier = verify(session, reference)
        verdict = verifier.verdict()
    except RegistryError as error:
        raise DeniedError(refusal_for(error, reference)) from error
    if verdict.reason not in (Reason.OK, Reason.HEALTH_UNKNOWN) or verdict.digest is None:
        raise DeniedError(verdict)
    return verdict, verifier.steps[verdict.digest][0]


def _scan(folder: Path) -> list[_Entry]:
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
                found.append(_Entry(unicodedata.normalize("NFC", path), location, status))
    return found


def _differences(bundle: Bundle, found: list[_Entry]) -> list[Difference]:
    """Return every difference, in order of path."""
    wanted = {file.path: file for file in bundle}
    result: list[Difference] = []
    for each in found:
        # Taking it out makes a second file of that name, in another Unicode form, an extra one.
        if file := wanted.pop(each.path, None):
            result += _compare(file, each)
        elif not _is_finder_file(each):
            detail = each.special_kind or ("Python bytecode" if each.is_bytecode else "")
            result.append(Difference(each.path, "extra", detail))
    return sorted([*result, *(Difference(path, "missing") for path in wanted)])


def _without_generated(found: list[_Entry]) -> list[_Entry]:
    """Drop the files that Python and Finder generate, which are safe to delete."""
    return [
        each
        for each in found
        if not (each.is_bytecode and each.location.parent.name == "__pycache__")
        and not _is_finder_file(each)
    ]


def _digest_of_entries(found: list[_Entry]) -> str | None:
    """Return the digest of exactly these files, or None if they make no bundle."""
    if any(each.special_kind or each.status.st_size > MAX_FILE_BYTES for each in found):
        return None
    try:
        return Listing(map(_listed, found)).digest
    except InputError:
        return None


def _listed(found: _Entry) -> Listed:
    data = _read_start(found, MAX_FILE_BYTES)
    return Listed(found.path, len(data), digest_of(data), found.executable)


def _compare(file: File, found: _Entry) -> Iterator[Difference]:
    if found.special_kind:
        yield Difference(file.path, "changed", f"it is now {found.special_kind}")
        return
    # With every line end doubled, it would still be shorter than this.
    data = _read_start(found, 2 * len(file.data) + 1)
    if data != file.data:
        if data.replace(b"\r\n", b"\n") == file.data.replace(b"\r\n", b"\n"):
            yield Difference(file.path, "line_ends", "only its line ends differ")
        else:
            yield Difference(file.path, "changed")
    if found.executable != file.executable:
        yield Difference(
            file.path, "mode", f"should {'' if file.executable else 'not '}be executable"
        )


def _is_finder_file(found: _Entry) -> bool:
    is_plain = found.location.name == _FINDER_FILE and not (found.special_kind or found.executable)
    return is_plain and _read_start(found, len(_FINDER_START)) == _FINDER_START


def _read_start(found: _Entry, size: int) -> bytes:
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
    with os.fdopen(os.open(found.location, flags), "rb") as file:
        return file.read(size) or b""


def _refuse_project_or_home(target: Path, found: list[_Entry]) -> None:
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
    target: Path, name: str, bundle: Bundle, found: list[_Entry]
) -> None:
    """An agent looks one level below `skills`, so a skill installed as that folder is lost."""
    is_skills_folder = target.name == "skills" and name.rpartition("/")[2] != "skills"
    if is_skills_folder and not found and any(file.path.lower() == "skill.md" for file in bundle):
        raise InputError(
            f"{target} is where skills' folders go.", code="unsafe_folder", hint=_OWN_FOLDER
        )


def _refuse_other_skills(target: Path, bundle: Bundle, found: list[_Entry]) -> None:
    """`--to .claude/skills` is an easy slip, with which `force` would delete every other skill."""
    docs = [each.path for each in found if each.location.name.lower() == "skill.md"]
    others = [path for path in docs if path.count("/") == 1 and bundle.get(path) is None]
    if others and all("/" in path for path in docs):
        raise InputError(
            f"{target} holds other skills, such as {others[0].partition('/')[0]}.",
            code="unsafe_folder",
            hint=_OWN_FOLDER,
        )


def _local_changes(folder: Path, bundle: Bundle, local: list[_Entry]) -> ConflictError:
    found = _differences(bundle, local)
    named = "".join(f"\n{each}" for each in found[:_MAX_LISTED])
    more = f"\nand {len(found) - _MAX_LISTED:,} more" if len(found) > _MAX_LISTED else ""
    return ConflictError(
        f"{folder} holds edits or files that are no approved version of this name.{named}{more}",
        code="local_changes",
        hint="Move them elsewhere, or add --force to delete them.",
        differences=[each._asdict() for each in found],
    )


def _replace(target: Path, bundle: Bundle) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Staged one level down, so that an agent does not load what a crash leaves behind.
    with tempfile.TemporaryDirectory(prefix=".registry-install-", dir=target.parent) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        write_bundle(new, bundle, durable=True)
        if not target.exists():
            new.rename(target)
        elif not _exchange(new, target):
            target.rename(old)
            try:
                new.rename(target)
            except BaseException:
                old.rename(target)
                raise


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders at once, where the system can. Python has no call for it."""
    library, first, second = ctypes.CDLL(None), os.fsencode(one), os.fsencode(other)
    if swap := getattr(library, "renameat2", None):
        return not swap(_AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE)
    if swap := getattr(library, "renamex_np", None):
        return not swap(first, second, _RENAME_EXCHANGE)
    return False


def _names_of(folder: Path) -> set[str]:
    """An edit can give a skill another name in its front matter, so that one counts too."""
    from registry.bundles.metadata import read_front_matter

    names = {folder.name.lower()}
    for doc in filter(Path.is_file, folder.glob("[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]")):
        fields = read_front_matter(doc.read_text("utf-8-sig", "replace")).fields
        names.add((fields.get("name") or "").rpartition(":")[2].strip().lower())
    return names
