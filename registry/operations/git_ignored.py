"""Finding the files of a bundle that Git ignores: their owner may not mean to share them.

They stay in the bundle, because a folder's digest must not depend on a repository around it.
"""

import os
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from registry.bundles.ignore import IGNORE_FILE, MAX_IGNORE_BYTES, IgnoreRules
from registry.bundles.secrets import refuse_secrets
from registry.client.git import ask_git
from registry.errors import InputError
from registry.trust.bundle import Bundle

_MAX_NAMED = 20


def screen(bundle: Bundle, folder: Path | None, allowed_secrets: Collection[str]) -> list[str]:
    """Refuse likely secrets, and return a warning that names any git-ignored files.

    `folder` is where the bundle's paths start on disk, if it was read from there.
    """
    ignored = git_ignored(bundle, folder)
    refuse_secrets(bundle, allowed_secrets, ignored)
    if not ignored:
        return []
    named = ", ".join(map(repr, ignored[:_MAX_NAMED]))
    more = f" and {len(ignored) - _MAX_NAMED:,} more" if len(ignored) > _MAX_NAMED else ""
    return [f"Git ignores {named}{more}, but a bundle leaves out only what {IGNORE_FILE} names."]


def git_ignored(bundle: Bundle, folder: Path | None) -> list[str]:
    """Ask Git, which knows what is tracked. Without a repository, read the bundle's own rules."""
    paths = [file.path for file in bundle]
    tops = sorted({path.partition("/")[0] for path in paths})
    query = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", *tops)
    listed = None if folder is None else ask_git(folder, *query)
    if listed is None:
        return _ignored_by_own_rules(bundle)
    names = unicodedata.normalize("NFC", os.fsdecode(listed)).split("\0")
    ignored = {name.removesuffix("/") for name in names}
    # Git names a link or a nested repository, and not the files below it.
    return [path for path in paths if not ignored.isdisjoint(_with_parents(path))]


def _ignored_by_own_rules(bundle: Bundle) -> list[str]:
    ignored: set[str] = set()
    for file in bundle:
        if PurePosixPath(file.path).name != ".gitignore":
            continue
        base = file.path.removesuffix(".gitignore")
        below = (each.path.removeprefix(base) for each in bundle if each.path.startswith(base))
        rules = _readable_rules(file.data[:MAX_IGNORE_BYTES])
        for path in below:
            if any(rules.reason(each, is_folder=each != path) for each in _with_parents(path)):
                ignored.add(base + path)
    return sorted(ignored)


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


def _with_parents(path: str) -> list[str]:
    return [path, *map(str, PurePosixPath(path).parents[:-1])]
