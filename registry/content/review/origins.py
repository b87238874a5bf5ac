"""Where a reviewer has met a file's bytes before: in approved content, or earlier in the batch."""

from typing import NamedTuple

from registry.content.bundles.file_types import suffix_of
from registry.content.review.diff import FileChange
from registry.core.bundle import Listing
from registry.core.names import short


class Origin(NamedTuple):
    """`digest` is that of an approved bundle, or None for one in this batch.

    With `replaces_diff` the file's lines may be folded away. That needs the same extension and
    mode, since bytes approved as a doc have not been reviewed as a script.
    """

    name: str
    digest: str | None
    path: str
    replaces_diff: bool

    def __str__(self) -> str:
        if self.digest is None:
            return f"the same as {self.path} in {self.name}, earlier in this review"
        return (
            f"the same bytes as {self.path} in {self.name}@{short(self.digest)}, which is approved"
        )


def change_key(change: FileChange) -> str:
    """Return a key that is equal for two changes if reviewing one also reviews the other."""
    sides = (f"{side.mode}{side.digest[7:39]}" if side else "" for side in (change.old, change.new))
    return "-".join([*sides, suffix_of(change.path)])


class Origins:
    """Make one for each review, and ask about its changes in the order in which they are shown."""

    def __init__(self) -> None:
        self._approved: dict[str, dict[tuple[str, str], Origin]] = {}
        self._shown: dict[str, Origin] = {}

    def copy(self) -> "Origins":
        other = Origins()
        other._approved, other._shown = self._approved, dict(self._shown)
        return other

    def add_approved(self, name: str, listing: Listing) -> None:
        for file in listing.files:
            origin = Origin(name, listing.digest, file.path, replaces_diff=False)
            uses = self._approved.setdefault(file.digest, {})
            uses.setdefault((suffix_of(file.path), file.mode), origin)

    def of(self, name: str, change: FileChange) -> Origin | None:
        new = change.new
        uses = self._approved.get(new.digest, {}) if new and new.size else {}
        # What a file was before matters too, so the diff of a changed one is always shown.
        if new and not change.old and (alike := uses.get((suffix_of(change.path), new.mode))):
            return alike._replace(replaces_diff=True)
        if change.hunks and (earlier := self._shown.get(change_key(change))):
            return earlier
        self._shown[change_key(change)] = Origin(name, None, change.path, replaces_diff=True)
        return next(iter(uses.values()), None)
