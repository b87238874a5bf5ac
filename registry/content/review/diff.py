"""What differs between two bundles: every byte, path and mode.

Lines are compared as bytes, in bounded time, and only LF ends a line.
"""

import base64
import io
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from registry.content.bundles.file_types import is_binary, is_doc
from registry.content.review.access import Access, access_of
from registry.content.review.look_alikes import find_look_alikes
from registry.content.review.package_changes import LockChange, compare_locks
from registry.content.text.encoding import UTF8, detect_encoding, encoding_name
from registry.content.text.escape import escape_lines, has_hidden, only_stray_bytes
from registry.core.bundle import Bundle, File, Listed, digest_of

CONTEXT_LINES = 3
DOCS_ONLY_LABEL = (
    "Docs only: no script or setting changed. Agents follow docs such as SKILL.md as "
    "instructions, so read them as you would code."
)

_MAX_MATCHED_LINES = 200_000

LineKind = Literal["context", "removed", "added"]
LineEnds = Literal["LF", "CRLF", "mixed", "none"]
Block = tuple[LineKind, bytes]


class Line(NamedTuple):
    """One line of a hunk. `text` is raw, and keeps bytes that are not UTF-8 as surrogates."""

    kind: LineKind
    old_number: int | None
    new_number: int | None
    text: str
    ending: str

    @property
    def data(self) -> bytes:
        """The line's exact bytes, with its ending: LF, CRLF, or none at the end of a file."""
        return (self.text + self.ending).encode(errors="surrogateescape")

    @property
    def hidden(self) -> bool:
        return has_hidden(self.text)

    def to_json(self) -> dict[str, Any]:
        """A line that is not UTF-8 is escaped, and exact in `base64`."""
        value = self._asdict() | {"hidden": self.hidden}
        try:
            self.text.encode()
        except UnicodeEncodeError:
            exact = base64.b64encode(self.data.removesuffix(self.ending.encode())).decode()
            value |= {"text": escape_lines(self.text), "base64": exact}
        return value


class Hunk(NamedTuple):
    """Changed lines and their context. Starts count from 1, also where a side has no lines."""

    old_start: int
    new_start: int
    blocks: tuple[Block, ...]

    @property
    def old_count(self) -> int:
        return self.count_of("context") + self.count_of("removed")

    @property
    def new_count(self) -> int:
        return self.count_of("context") + self.count_of("added")

    @property
    def header(self) -> str:
        """The `@@ -1,3 +1,4 @@` line of a unified diff."""
        old = f"{self.old_start - (not self.old_count)},{self.old_count}"
        new = f"{self.new_start - (not self.new_count)},{self.new_count}"
        return f"@@ -{old} +{new} @@"

    @property
    def lines(self) -> Iterator[Line]:
        """The lines, made as they are read, since one file can hold millions."""
        old, new = self.old_start, self.new_start
        for kind, data in self.blocks:
            in_old, in_new = kind != "added", kind != "removed"
            for raw in io.BytesIO(data):
                text = raw.decode(errors="surrogateescape")
                ending = "\r\n" if text.endswith("\r\n") else "\n" if text.endswith("\n") else ""
                text = text.removesuffix(ending)
                yield Line(kind, old if in_old else None, new if in_new else None, text, ending)
                old, new = old + in_old, new + in_new

    def count_of(self, kind: LineKind) -> int:
        """Count the lines of one kind."""
        return sum(_count_lines(data) for block_kind, data in self.blocks if block_kind == kind)

    def to_json(self) -> dict[str, Any]:
        return {
            "old_start": self.old_start,
            "old_count": self.old_count,
            "new_start": self.new_start,
            "new_count": self.new_count,
            "lines": [line.to_json() for line in self.lines],
        }


class Side(NamedTuple):
    """A file before or after a change. `line_ends` is "none" for a binary file."""

    mode: str
    size: int
    digest: str
    binary: bool
    line_ends: LineEnds
    final_newline: bool
    docs: bool


class FileChange(NamedTuple):
    """One file that differs. Where a binary file becomes text, its hunks add all of that text."""

    path: str
    old: Side | None
    new: Side | None
    hunks: list[Hunk]
    hidden: bool
    only_line_ends: bool
    escape_notes: tuple[str, ...] = ()

    @property
    def status(self) -> Literal["added", "removed", "changed"]:
        return "added" if self.old is None else "removed" if self.new is None else "changed"

    @property
    def binary(self) -> bool:
        """Whether the file has no lines to show."""
        side = self.new or self.old
        return side is not None and side.binary

    @property
    def added(self) -> int:
        return sum(hunk.count_of("added") for hunk in self.hunks)

    @property
    def removed(self) -> int:
        return sum(hunk.count_of("removed") for hunk in self.hunks)

    @property
    def notes(self) -> list[str]:
        """Notes on mode, size and line ends. They quote nothing from the bundle."""
        old, new = self.old, self.new
        notes = []
        if old and new and old.mode != new.mode:
            now = "now" if new.mode == "755" else "no longer"
            notes.append(f"mode {old.mode} → {new.mode}: {now} executable")
        elif side := old if new is None else new if old is None else None:
            notes.append(f"mode {side.mode}" + (": executable" if side.mode == "755" else ""))
        if not (old and new and old.digest == new.digest):
            notes += self._binary_notes() or self._text_notes()
        deceptive = (f"in the path, {remark}" for remark in find_look_alikes(self.path))
        return [*notes, *self.escape_notes, *deceptive]

    def _binary_notes(self) -> list[str]:
        sides = [(when, side) for when, side in (("was", self.old), ("is", self.new)) if side]
        if not any(side.binary for _, side in sides):
            return []
        return [
            f"{when} {'binary' if side.binary else 'text'}, {side.size:,} bytes, {side.digest}"
            for when, side in sides
        ]

    def _text_notes(self) -> list[str]:
        if self.new is None:
            return []
        notes = ["empty file"] if self.new.size == 0 else []
        before, after = self.old.line_ends if self.old else "none", self.new.line_ends
        if before != after and "none" not in (before, after):
            notes.append(f"line ends {before} → {after}")
        elif after in ("CRLF", "mixed"):
            notes.append(f"line ends {after}")
        if self.only_line_ends:
            notes.append("only line ends differ")
        return notes

    def to_json(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "status": self.status,
            "old": self.old and self.old._asdict(),
            "new": self.new and self.new._asdict(),
            "binary": self.binary,
            "hidden": self.hidden,
            "only_line_ends": self.only_line_ends,
            "hunks": [hunk.to_json() for hunk in self.hunks],
        }


class BundleDiff(NamedTuple):
    """The changes from one digest, or from nothing, to another, in the order of their paths."""

    base: str | None
    digest: str
    changes: list[FileChange]
    unchanged: list[str]
    packages: list[LockChange]
    access: list[Access]

    @property
    def docs_only(self) -> bool:
        """Whether only docs differ. Show it as `DOCS_ONLY_LABEL`: docs still instruct agents."""
        sides = [side for change in self.changes for side in (change.old, change.new) if side]
        return bool(sides) and all(side.docs for side in sides)

    def to_json(self) -> dict[str, Any]:
        return {
            "base": self.base,
            "digest": self.digest,
            "docs_only": self.docs_only,
            "changes": [change.to_json() for change in self.changes],
            "unchanged": self.unchanged,
            "packages": [table.to_json() for table in self.packages],
            "permissions": [each.to_json() for each in self.access],
        }


class DiffBudget:
    """The steps of line matching that one comparison may still take."""

    def __init__(self, steps: int = 5_000_000) -> None:
        self._steps = steps

    def spend(self, steps: int) -> bool:
        """Take this many steps, if that many are left."""
        affordable = steps <= self._steps
        self._steps -= steps * affordable
        return affordable


def compare(base: Bundle | None, new: Bundle) -> BundleDiff:
    """Compare two bundles. With no base, every file is added."""
    before, after = _listed(base), _listed(new)
    budget = DiffBudget()
    changes, unchanged = [], []
    for path in sorted(before.keys() | after.keys()):
        if before.get(path) == after.get(path):
            unchanged.append(path)
            continue
        changes.append(compare_file(base.get(path) if base else None, new.get(path), budget))
    packages = compare_locks(base, new, [change.path for change in changes])
    access = access_of(base, new)
    return BundleDiff(
        base.digest if base else None, new.digest, changes, unchanged, packages, access
    )


def compare_file(
    old: File | None, new: File | None, budget: DiffBudget | None = None
) -> FileChange:
    """Compare what one path holds before and after. At least one side must be given."""
    (path,) = {file.path for file in (old, new) if file}
    old_side, new_side = old and _side(old), new and _side(new)
    texts = _text(old, old_side), _text(new, new_side)
    return _change(path, old_side, new_side, *texts, budget or DiffBudget())


def find_hunks(old: bytes, new: bytes, budget: DiffBudget) -> list[Hunk]:
    """Compare line by line. A range too costly to match is shown as removed and added whole."""
    hunks: list[Hunk] = []
    old_line = new_line = 1
    start = (1, 1)
    blocks: list[Block] = []
    for same, removed, added in _edits(old, new, budget):
        count = _count_lines(same)
        old_line, new_line = old_line + count, new_line + count
        if blocks and (count > 2 * CONTEXT_LINES or not (removed or added)):
            hunks.append(_hunk(start, [*blocks, ("context", _first_lines(same))]))
            blocks = []
        if not blocks:
            same, lead = _last_lines(same), min(count, CONTEXT_LINES)
            start = (old_line - lead, new_line - lead)
        blocks += [("context", same), ("removed", removed), ("added", added)]
        old_line, new_line = old_line + _count_lines(removed), new_line + _count_lines(added)
    return hunks


def _hunk(start: tuple[int, int], blocks: list[Block]) -> Hunk:
    return Hunk(*start, tuple(block for block in blocks if block[1]))


def _edits(old: bytes, new: bytes, budget: DiffBudget) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yield (same, removed, added) runs of whole lines. Only the last one changes nothing."""
    head = old.rfind(b"\n", 0, common_length(old, new)) + 1
    same, old, new = old[:head], old[head:], new[head:]
    tail = _common_last_lines(old, new)
    for equal, before, after in _match(old.removesuffix(tail), new.removesuffix(tail), budget):
        if equal:
            same += before
        elif before or after:
            yield same, before, after
            same = b""
    yield same + tail, b"", b""


def _match(old: bytes, new: bytes, budget: DiffBudget) -> Iterator[tuple[bool, bytes, bytes]]:
    lines = _count_lines(old) + _count_lines(new)
    if not (old and new and lines <= _MAX_MATCHED_LINES and budget.spend(4 * lines)):
        yield False, old, new
        return
    before, after = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    for tag, i1, i2, j1, j2 in _BoundedMatcher(before, after, budget).get_opcodes():
        yield tag == "equal", b"".join(before[i1:i2]), b"".join(after[j1:j2])


class _BoundedMatcher(SequenceMatcher[bytes]):
    """A SequenceMatcher that gives up on any range that would exceed the budget."""

    b2j: dict[bytes, list[int]]

    def __init__(self, old: list[bytes], new: list[bytes], budget: DiffBudget) -> None:
        super().__init__(None, old, new, autojunk=len(new) > 1000)
        self._budget = budget
        self._cost = [0, *accumulate(2 + len(self.b2j.get(line, ())) for line in old)]

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        if self._budget.spend(self._cost[-1 if ahi is None else ahi] - self._cost[alo]):
            return super().find_longest_match(alo, ahi, blo, bhi)
        return Match(alo, blo, 0)


def common_length(old: Sequence[object], new: Sequence[object]) -> int:
    """Return the length of the longest common start."""
    low, high = 0, min(len(old), len(new))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if old[low:middle] == new[low:middle] else (low, middle - 1)
    return low


def _common_last_lines(old: bytes, new: bytes) -> bytes:
    # With an LF put before each, the start of a file is found like any other start of a line.
    old, new = b"\n" + old, b"\n" + new
    return old[len(old) - common_length(old[::-1], new[::-1]) :].partition(b"\n")[2]


def _count_lines(data: bytes) -> int:
    return data.count(b"\n") + (data[-1:] not in (b"", b"\n"))


def _first_lines(data: bytes) -> bytes:
    stream = io.BytesIO(data)
    return b"".join(stream.readline() for _ in range(CONTEXT_LINES))


def _last_lines(data: bytes) -> bytes:
    return b"\n".join(data.rsplit(b"\n", CONTEXT_LINES + 1)[-CONTEXT_LINES - 1 :])


def _listed(bundle: Bundle | None) -> dict[str, Listed]:
    return {listed.path: listed for listed in bundle.listing.files} if bundle else {}


def _side(file: File) -> Side:
    listed = Listed(file.path, len(file.data), digest_of(file.data), file.executable)
    binary = is_binary(file)
    ends = "none" if binary else _line_ends(file.data)
    final_newline = file.data.endswith(b"\n")
    docs = is_doc(file)
    return Side(listed.mode, listed.size, listed.digest, binary, ends, final_newline, docs)


def _line_ends(data: bytes) -> LineEnds:
    every, crlf = data.count(b"\n"), data.count(b"\r\n")
    if not crlf:
        return "LF" if every else "none"
    return "CRLF" if crlf == every else "mixed"


def _text(file: File | None, side: Side | None) -> bytes:
    return file.data if file and side and not side.binary else b""


def _change(
    path: str, old: Side | None, new: Side | None, before: bytes, after: bytes, budget: DiffBudget
) -> FileChange:
    hunks = [] if new and new.binary else find_hunks(before, after, budget)
    hidden = any(map(has_hidden, _shown_texts(path, hunks)))
    notes = tuple(_escape_notes(path, hunks, before, after)) if hidden else ()
    only_line_ends = before != after and _with_lf(before) == _with_lf(after)
    return FileChange(path, old, new, hunks, hidden, only_line_ends, notes)


def _shown_texts(path: str, hunks: list[Hunk]) -> Iterator[str]:
    yield path
    for hunk in hunks:
        yield from (_with_lf(data).decode(errors="surrogateescape") for _, data in hunk.blocks)


def _escape_notes(path: str, hunks: list[Hunk], before: bytes, after: bytes) -> Iterator[str]:
    """Say why a file is shown with escapes. A review shows bytes, and never a guess at them."""
    for when, data in (("is", after), ("was", before)):
        if (codec := detect_encoding(data)) != UTF8:
            yield f"{when} not UTF-8, probably {encoding_name(codec)}: bytes are shown as ⟨0x…⟩"
            if all(map(only_stray_bytes, _shown_texts(path, hunks))):
                return
            break
    yield "holds hidden characters, escaped as ⟨…⟩"


def _with_lf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n")
