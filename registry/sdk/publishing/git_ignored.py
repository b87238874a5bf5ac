"""Refusing the files of a bundle that Git, or a `.registryignore` elsewhere, ignores.

Their owner may not mean to share them. They are not left out, because a folder's digest must not
depend on what is around it.
"""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from registry.client.git import ask_git
from registry.content.bundles.ignore import IGNORE_FILE, MAX_IGNORE_BYTES, IgnoreRules, kept_by
from registry.content.bundles.secret_scan import refuse_secrets
from registry.content.bundles.tree import MARKERS
from registry.core.bundle import Bundle
from registry.errors import InputError

_MAX_NAMED = 20
_RULES_FILE = ".gitignore"
# A file name that only a pattern for everything in a folder would match.
_ANY_NAME = "\x01"


class BundleLocation(NamedTuple):
    """A bundle's paths start at `folder`. `named` is the file or folder that the user asked for.

    `is_whole` says that the bundle is all of `folder`, and not a few of its files. `is_clear`
    says that Git was already asked, for many bundles at once, and ignores none of its files.
    """

    folder: Path
    named: Path
    is_whole: bool = True
    is_clear: bool = False


def screen(bundle: Bundle, place: BundleLocation | None, allowed_secrets: Collection[str]) -> None:
    """Refuse likely secrets, and what Git ignores. `place` is where the bundle was read."""
    ignored = [] if place and place.is_clear else git_ignored(bundle, place)
    refuse_secrets(bundle, allowed_secrets, ignored)
    if place:
        # An ignored `.env*` that comes this far was accepted by its id.
        accepted = {path for path in ignored if Path(path).name.lower().startswith(".env")}
        refuse_ignored([path for path in unnamed(bundle, place, ignored) if path not in accepted])
    if place and place.is_whole:
        refuse_ignored(_ignored_elsewhere(_names(bundle), place), by_git=False)


def refuse_ignored(paths: list[str], *, by_git: bool = True) -> None:
    if not paths:
        return
    more = f" and {len(paths) - _MAX_NAMED:,} more" if len(paths) > _MAX_NAMED else ""
    who = "Git ignores" if by_git else f"A {IGNORE_FILE} that is not at the bundle's top names"
    raise InputError(
        f"{who} {', '.join(map(repr, paths[:_MAX_NAMED]))}{more}, which may be private.",
        code="git_ignored" if by_git else "ignored_elsewhere",
        hint=f"Name each in the {IGNORE_FILE} at the bundle's top: {paths[0]!r} leaves it out, and "
        f"{'!' + paths[0]!r} publishes it. For all of a folder: 'FOLDER/' or '!FOLDER/**'.",
        paths=paths,
    )


def git_ignored(bundle: Bundle, place: BundleLocation | None) -> list[str]:
    """Ask Git, which knows what is tracked. Where it cannot say, go by the .gitignore files."""
    if place is None:
        rules = [(Path(f.path).parent, f.data) for f in bundle if Path(f.path).name == _RULES_FILE]
        return sorted(map(str, _matching([Path(file.path) for file in bundle], rules)))
    return _ignored_on_disk(_names(bundle), place)


def private_paths(root: Path, paths: Collection[str]) -> tuple[set[str], set[str]]:
    """Return which paths below a root Git ignores, and which of them all must stay unpublished."""
    place, names = BundleLocation(root, root), {path: path for path in paths}
    ignored = _ignored_on_disk(names, place)
    private = _unnamed({path: path for path in ignored}, place, len(ignored) == len(paths))
    return set(ignored), {*private, *_ignored_elsewhere(names, place)}


def _ignored_on_disk(names: Mapping[str, str], place: BundleLocation) -> list[str]:
    """`names` has each file's name in the answer, by its spelling on disk."""
    folder, top_of = place.folder.resolve(), cache(work_tree)
    # A link's target and a nested repository's files have rules of their own.
    located: defaultdict[Path | None, list[tuple[Path, str]]] = defaultdict(list)
    for spelling, name in names.items():
        on_disk = folder / spelling
        for path in {on_disk, on_disk.resolve()}:
            located[top_of(path.parent)].append((path, name))
    ignored: set[str] = set()
    for top, files in located.items():
        paths = [path for path, _ in files]
        found = _ask(paths) if top else None
        if found is None:
            found = _matching(paths, _rule_files(paths, top or place.named.resolve()))
        ignored.update(name for path, name in files if path in found)
    return sorted(ignored)


def unnamed(bundle: Bundle, place: BundleLocation, ignored: list[str]) -> list[str]:
    """Return the ignored paths that the user has not asked for, by a path or by a `!` line."""
    return _unnamed({bundle.spelling(p): p for p in ignored}, place, len(ignored) == len(bundle))


def _names(bundle: Bundle) -> dict[str, str]:
    return {bundle.spelling(file.path): file.path for file in bundle}


def _unnamed(ignored: Mapping[str, str], place: BundleLocation, is_all: bool) -> list[str]:
    if not (ignored and place.named.is_dir()):
        return []
    folder, named = place.folder.resolve(), place.named.resolve()
    paths = {folder / spelling: name for spelling, name in ignored.items()}
    if is_all and (top := work_tree(named)):
        # Asking for an ignored folder waives the lines that ignore it, and no others.
        files = [*_rule_files(paths, top), *_excludes(top)]
        rules = [(base, _without_lines_for(named / _ANY_NAME, base, data)) for base, data in files]
        paths = {path: paths[path] for path in _matching(paths, rules)}
    for base in (folder, named):
        is_kept = kept_by(_read(base / IGNORE_FILE))
        paths = {p: name for p, name in paths.items() if not is_kept(_below(p, base))}
    return sorted(paths.values())


def _ignored_elsewhere(names: Mapping[str, str], place: BundleLocation) -> list[str]:
    """Return the paths that a `.registryignore` above or below the bundle's top names."""
    paths = {place.folder / spelling: name for spelling, name in names.items()}
    files = _rule_files(paths, place.named, IGNORE_FILE)
    named = _matching(paths, [(base, data) for base, data in files if base != place.folder])
    # The root's rules also keep an inner bundle from being published by itself.
    outer = _matching(named, [(base, data) for base, data in files if base in place.folder.parents])
    inner = {path.parent for path in outer if path.name.lower() in MARKERS} - {place.folder}
    named -= {path for path in outer if not inner.isdisjoint(path.parents)}
    is_kept = kept_by(_read(place.folder / IGNORE_FILE))
    return sorted(paths[path] for path in named if not is_kept(paths[path]))


def work_tree(folder: Path) -> Path | None:
    return next((f for f in (folder, *folder.parents) if os.path.lexists(f / ".git")), None)


def _ask(paths: list[Path]) -> set[Path] | None:
    start = Path(os.path.commonpath([path.parent for path in paths]))
    while start != start.resolve():
        start = start.parent
    tops = sorted({path.relative_to(start).parts[0] for path in paths})
    query = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", *tops)
    if (listed := ask_git(start, *query)) is None:
        return None
    names = unicodedata.normalize("NFC", os.fsdecode(listed)).split("\0")
    ignored = {name.removesuffix("/") for name in names}
    # Git names a link, and not the files below it.
    return {path for path in paths if not ignored.isdisjoint(_with_parents(_below(path, start)))}


def _rule_files(
    paths: Collection[Path], top: Path, name: str = _RULES_FILE
) -> list[tuple[Path, bytes]]:
    folders = {each for path in paths for each in path.parents if each.is_relative_to(top)}
    return [(folder, data) for folder in folders if (data := _read(folder / name))]


def _excludes(top: Path) -> Iterator[tuple[Path, bytes]]:
    """Yield the clone's own rules, and the user's for every repository."""
    settings = os.environ.get("XDG_CONFIG_HOME") or Path("~/.config").expanduser()
    users = ("config", "--path", f"--default={settings}/git/ignore", "core.excludesFile")
    for query in (("rev-parse", "--git-path", "info/exclude"), users):
        yield top, _read(top / os.fsdecode(ask_git(top, *query) or b"").removesuffix("\n"))


def _without_lines_for(path: Path, base: Path, data: bytes) -> bytes:
    lines = data.splitlines()
    return b"\n".join(line for line in lines if not _matching([path], [(base, line)]))


def _matching(paths: Collection[Path], rule_files: list[tuple[Path, bytes]]) -> set[Path]:
    found = set()
    for base, data in rule_files:
        rules = _readable_rules(data[:MAX_IGNORE_BYTES])
        for path in (each for each in paths if each.is_relative_to(base)):
            parts = _with_parents(_below(path, base))
            if any(rules.excludes(each, is_folder=each != parts[0]) for each in parts):
                found.add(path)
    return found


def _readable_rules(data: bytes) -> IgnoreRules:
    """Git skips a line that it cannot use, where `.registryignore` refuses it."""
    with suppress(InputError):
        return IgnoreRules(data)
    usable = []
    for line in data.splitlines():
        with suppress(InputError):
            IgnoreRules(line)
            usable.append(line)
    return IgnoreRules(b"\n".join(usable))


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() and os.access(path, os.R_OK) else b""


def _below(path: Path, base: Path) -> str:
    return unicodedata.normalize("NFC", os.path.relpath(path, base))


def _with_parents(path: str) -> list[str]:
    return [path, *map(str, Path(path).parents[:-1])]
