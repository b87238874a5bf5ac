"""Which bundles have the same change, so that one diff stands for all of them."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

from registry.content.review.diff import BundleDiff
from registry.core.statements import Item

_Member = TypeVar("_Member")


def group_key(item: Item, diff: BundleDiff) -> Hashable:
    """Return a key that is equal for two items only if all that their diffs show is equal.

    That is each changed file's path, bytes and mode on both sides, the permissions and the
    packages. A new bundle, a renewal and an approval that lifts a refusal each stand alone.
    """
    if not (diff.base and diff.changes) or item.lifts:
        return item
    files = tuple((change.path, change.old, change.new) for change in diff.changes)
    return item.current, files, tuple(diff.access), repr(diff.packages)


def grouped(members: Iterable[tuple[Hashable, _Member]]) -> list[list[_Member]]:
    """Gather the members that have equal keys. Each group stands where its first member stood."""
    groups: dict[Hashable, list[_Member]] = {}
    for key, member in members:
        groups.setdefault(key, []).append(member)
    return list(groups.values())
