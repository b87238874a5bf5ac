"""Finding and naming the bundles in a tree of folders, to publish them or check their approval."""

import hashlib
import os
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from registry.bundles.file_types import has_doc_name
from registry.bundles.ignore import IGNORE_FILE, IgnoreRules
from registry.bundles.metadata import read_metadata
from registry.bundles.scripts import interpreter_of
from registry.bundles.step import read_step
from registry.bundles.tree import LeftOut
from registry.client.http import text_in
from registry.client.session import Session
from registry.errors import (
    ConflictError,
    ForbiddenError,
    InputError,
    NotFoundError,
    RegistryError,
)
from registry.operations.git_ignored import screen
from registry.operations.publish import publish, read_path
from registry.text.config import decode_text
from registry.trust.bundle import Bundle, File
from registry.trust.names import is_name, name_part_from, parse_name
from registry.trust.verdict import REVOKED_OR_REJECTED, Reason, approval_status

_MARKERS = frozenset({"skill.md", "step.toml", "graph.toml"})
_SHEBANG_BYTES = 1024
_MAX_PARTS = 4
_MAX_CHARACTERS = 200
_DOT, _SEPARATOR = "dot-", "--"
_ALLOWED_SECRETS_FILE = ".registry-allowed-secrets"

# These concern one bundle. Anything else, such as an unreachable server, ends the sync.
_BUNDLE_ERRORS = (InputError, ConflictError, ForbiddenError, NotFoundError)


_Action = Callable[[str, Bundle, Path], tuple[str, list[str]]]


class Source(NamedTuple):
    """Where a bundle is, below the root. A loose script has `files`: itself and its docs."""

    path: Path
    files: tuple[Path, ...] = ()


class Synced(NamedTuple):
    """`status` is `new`, `changed` or `unchanged`; after a check, the log's reason."""

    name: str
    digest: str
    path: str
    status: str
    warnings: tuple[str, ...] = ()
    left_out: tuple[LeftOut, ...] = ()


class Failed(NamedTuple):
    path: str
    error: RegistryError


class SourceTree:
    """What is under `root`: `sources`, what was `skipped` and why, and the `unreadable` folders.

    With `scripts`, each script outside any bundle is a source too. `libraries` are files or
    folders below the root that every such script gets a copy of.
    """

    def __init__(
        self,
        root: Path,
        *,
        scripts: bool = False,
        libraries: Sequence[Path] = (),
        follow_links: bool = False,
    ) -> None:
        if not root.is_dir():
            hint = "Give a folder. For one file, use: registry publish PATH"
            raise InputError(f"{str(root)!r} is not a folder.", code="no_such_path", hint=hint)
        self.root, self._real_root = root, root.resolve()
        self.sources: list[Source] = []
        self.skipped: list[LeftOut] = []
        self.unreadable: list[tuple[Path, InputError]] = []
        self._scripts, self._follow_links = scripts, follow_links
        self._libraries = {
            path: self._read_library(path) for path in map(self._library_path, libraries)
        }
        ignore_file = root / IGNORE_FILE
        self._ignore_rules = IgnoreRules(ignore_file.read_bytes() if ignore_file.is_file() else b"")
        self._visit(Path(), (), in_bundle=False)

    def read(self, source: Source) -> tuple[Bundle, list[LeftOut]]:
        """Return a source's bundle, and what was left out of it."""
        if not source.files:
            local = read_path(self.root / source.path, follow_links=self._follow_links)
            return local.bundle, local.left_out
        # A script finds its library by a relative path, so then the tree's layout is kept.
        folder = source.path.parent if self._libraries else Path()
        files = [file for path in source.files for file in self._read_into(path, folder)]
        shared = (file for library in self._libraries.values() for file in library)
        return Bundle({file.path: file for file in (*files, *shared)}.values()), []

    def folder_of(self, source: Source) -> Path:
        """Return where the paths of a source's bundle start on disk."""
        if not source.files:
            return self.root / source.path
        return self.root if self._libraries else self.root / source.path.parent

    def _library_path(self, library: Path) -> Path:
        path = Path(os.path.relpath(self.root / library, self.root))
        if path.parts[:1] in ((), ("..",)):
            raise InputError(f"The library {str(library)!r} is not below the root.")
        if not os.path.lexists(self.root / path):
            message = f"There is no library {str(library)!r} below {str(self.root)!r}."
            raise InputError(message, code="no_such_path", hint="Give its path from the root.")
        return path

    def _read_library(self, path: Path) -> list[File]:
        return self._read_into(path, path if (self.root / path).is_dir() else path.parent)

    def _read_into(self, path: Path, folder: Path) -> list[File]:
        bundle = read_path(self.root / path, follow_links=self._follow_links).bundle
        return [file._replace(path=str(folder / file.path)) for file in bundle]

    def _visit(self, folder: Path, above: tuple[Path, ...], *, in_bundle: bool) -> None:
        try:
            paths = sorted(folder / entry.name for entry in (self.root / folder).iterdir())
            is_bundle = self._is_bundle(paths)
        except OSError as error:
            message = f"{str(folder)!r} cannot be read: {error.strerror}."
            hint = f"Check its permissions, or name it in {IGNORE_FILE}."
            self.unreadable.append((folder, InputError(message, code="unreadable", hint=hint)))
            return
        if is_bundle:
            self.sources.append(Source(folder))
        in_bundle, above = in_bundle or is_bundle, (*above, (self.root / folder).resolve())
        files = []
        for path in paths:
            if why := self._why_skipped(path, above):
                # Inside a bundle, `read` reports what is left out.
                self.skipped += [] if in_bundle else [LeftOut(str(path), why)]
            elif (self.root / path).is_dir():
                self._visit(path, above, in_bundle=in_bundle)
            elif not in_bundle and not any(map(path.is_relative_to, self._libraries)):
                files.append(path)
        self._add_scripts(files)

    def _is_bundle(self, paths: list[Path]) -> bool:
        """A folder of links that dangle, or lead to another bundle in the tree, is no bundle."""
        on_disk = [self.root / path for path in paths]
        markers = [each for each in on_disk if each.name.lower() in _MARKERS and not each.is_dir()]
        if not all(each.is_symlink() for each in on_disk if each.name != ".DS_Store"):
            return bool(markers)
        return any(each.exists() and not self._is_alias(each) for each in markers)

    def _is_alias(self, link: Path) -> bool:
        target = link.resolve()
        return target.is_relative_to(self._real_root) and target.name.lower() in _MARKERS

    def _why_skipped(self, path: Path, above: tuple[Path, ...]) -> str | None:
        on_disk = self.root / path
        spelling = unicodedata.normalize("NFC", str(path))
        if why := self._ignore_rules.reason(spelling, is_folder=os.path.isdir(on_disk)):  # noqa: PTH112
            return why
        if not on_disk.is_symlink():
            return None
        try:
            target = Path(os.path.realpath(on_disk, strict=True))
        except OSError:
            return "a link that dangles or loops"
        if target.is_relative_to(self._real_root):
            return f"an alias of {target.relative_to(self._real_root)}"
        if any(folder.is_relative_to(target) for folder in above):
            return "a link that loops"
        return None if self._follow_links else "a link out of the root; --follow-links follows it"

    def _add_scripts(self, files: list[Path]) -> None:
        scripts = [path for path in files if _is_script(self.root / path)]
        if not self._scripts:
            why = "a loose script; --scripts publishes it"
            self.skipped += [LeftOut(str(script), why) for script in scripts]
            return
        docs = [path for path in files if has_doc_name(path.name) and path not in scripts]
        for script in scripts:
            stems = {script.stem.lower(), script.name.lower(), *["readme"] * (len(scripts) == 1)}
            own = (doc for doc in docs if doc.stem.lower() in stems)
            self.sources.append(Source(script, (script, *own)))


def sync(
    session: Session,
    tree: SourceTree,
    prefix: str = "",
    *,
    dry_run: bool = False,
    allowed_secrets: Collection[str] = (),
) -> Iterator[Synced | Failed]:
    """Publish each bundle that is not already its name's newest content."""
    allowed = [*allowed_secrets, *_read_allowed_secrets(tree.root)]

    def send(name: str, bundle: Bundle, folder: Path) -> tuple[str, list[str]]:
        answer = session.api.check(name)
        newest = text_in(answer, "digest")
        reason = text_in(answer, "reason")
        if newest == bundle.digest and reason != Reason.CORRUPT:
            refused = f"This content was {reason}, and cannot run. See: registry check {name}"
            return "unchanged", [refused] if reason in REVOKED_OR_REJECTED else []
        status = "changed" if newest else "new"
        if dry_run:
            warnings = screen(bundle, folder, allowed)
            read_step(bundle)
            return status, [*warnings, *read_metadata(bundle).warnings]
        done = publish(
            session, name, bundle, expect=newest or "none", allowed_secrets=allowed, folder=folder
        )
        return status, done.warnings

    return _for_each_bundle(tree, _names(tree, prefix), send)


def check_tree(session: Session, tree: SourceTree, prefix: str = "") -> Iterator[Synced | Failed]:
    """Ask the verified log whether each bundle is its name's current, approved content."""
    named = _names(tree, prefix)
    log = session.log(set(named.values()))
    if session.api.status().get("restored"):
        raise RegistryError(
            "This registry was restored from a backup, and may lack later revocations.",
            code="restore_unconfirmed",
            hint="Ask an admin to confirm its head.",
        )

    def judge(name: str, bundle: Bundle, _: Path) -> tuple[str, list[str]]:
        return approval_status(log, name, bundle.digest, time.time(), as_current=True).reason, []

    return _for_each_bundle(tree, named, judge)


def name_for(path: Sequence[str], prefix: str = "") -> str:
    """Return the name that `sync` gives a path, from its parts below the root.

    The name depends on that path alone, and different paths get different names. So adding or
    removing a bundle never changes or takes another's name, and earlier syncs need no record.
    """
    free_parts = _MAX_PARTS - len(prefix.split("/")) if prefix else _MAX_PARTS
    if free_parts < 1:
        raise InputError(
            f"The prefix {prefix} leaves no room for a name.",
            code="bad_name",
            hint=f"Use at most {_MAX_PARTS - 1} parts.",
        )
    parts = [_part(each) for each in path]
    joined = max(len(parts) - free_parts, 0) + 1
    name = "/".join([_SEPARATOR.join(parts[:joined]), *parts[joined:]])
    if len(name) > _MAX_CHARACTERS:
        name = _with_hash(path[-1], "/".join(path))
    return f"{prefix}/{name}" if prefix else name


def _names(tree: SourceTree, prefix: str) -> dict[Source, str]:
    # A root that is itself a bundle gets the name that `publish` would give it.
    own_name = name_part_from(Path(os.path.normpath(tree.root.absolute())).name)
    return {source: name_for(source.path.parts or [own_name], prefix) for source in tree.sources}


def _for_each_bundle(
    tree: SourceTree, named: dict[Source, str], act: _Action
) -> Iterator[Synced | Failed]:
    yield from (Failed(str(path), error) for path, error in tree.unreadable)
    claims = Counter(named.values())
    for source, name in named.items():
        try:
            if claims[name] > 1:
                raise InputError(
                    f"Another path has the name {name} too, so neither gets it.",
                    code="name_collision",
                    hint="Rename one of them.",
                )
            bundle, left_out = tree.read(source)
            status, warnings = act(parse_name(name), bundle, tree.folder_of(source))
        except _BUNDLE_ERRORS as error:
            if error.code == "missing_scope":
                raise
            yield Failed(str(source.path), _with_sync_hint(error))
        else:
            path = str(source.path)
            yield Synced(name, bundle.digest, path, status, tuple(warnings), tuple(left_out))


def _with_sync_hint(error: RegistryError) -> RegistryError:
    if error.code == "secret_found":
        error.hint = (
            f"Remove it. For a false alarm, put its id on a line of {_ALLOWED_SECRETS_FILE} in "
            "the root, or add --allow-secret ID for this once."
        )
    return error


def _read_allowed_secrets(root: Path) -> list[str]:
    path = root / _ALLOWED_SECRETS_FILE
    lines = decode_text(path.read_bytes(), path.name).splitlines() if path.is_file() else []
    return [word for line in lines for word in line.partition("#")[0].replace(",", " ").split()]


def _is_script(path: Path) -> bool:
    if path.name == "__init__.py" or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(_SHEBANG_BYTES)
    except OSError:
        start = b""  # If its extension makes it a script, reading it later reports the cause.
    return interpreter_of(File(path.name, start)) is not None


def _part(label: str) -> str:
    bare = label.removeprefix(".")
    if is_name(bare) and _SEPARATOR not in bare and not bare.startswith(_DOT):
        return label if bare == label else _DOT + bare
    return _with_hash(label, label)


def _with_hash(label: str, original: str) -> str:
    """Add a hash of the original spelling, taken in NFC so that macOS and Linux agree."""
    spelling = unicodedata.normalize("NFC", original).encode(errors="surrogateescape")
    return (
        f"{name_part_from(label)[:60] or 'x'}{_SEPARATOR}{hashlib.sha256(spelling).hexdigest()[:6]}"
    )
