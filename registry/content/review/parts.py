"""Cutting a file's hunks into parts, which a page loads one at a time."""

import io
from collections.abc import Iterator, Sequence
from itertools import islice

from registry.content.review.diff import Block, Hunk

PART_LINES = 400
_BYTES_A_LINE = 100
_LINES_A_BLOCK = 100


def height_of(hunks: Sequence[Hunk]) -> int:
    """Estimate how many lines of a screen the hunks fill, once long ones have wrapped."""
    return sum(_height(data) for hunk in hunks for _, data in hunk.blocks)


def split_hunks(hunks: Sequence[Hunk]) -> Iterator[list[Hunk]]:
    """Yield every line once, in order. A replacement of ordinary size is never cut."""
    part: list[Hunk] = []
    height = 0
    for hunk in hunks:
        piece = hunk._replace(blocks=())
        for block in _small_blocks(hunk):
            is_replacing = piece.blocks and piece.blocks[-1][0] != "context" != block[0]
            if height >= (2 * PART_LINES if is_replacing else PART_LINES):
                yield [*part, piece] if piece.blocks else part
                starts = piece.old_start + piece.old_count, piece.new_start + piece.new_count
                part, piece, height = [], Hunk(*starts, ()), 0
            piece = piece._replace(blocks=(*piece.blocks, block))
            height += _height(block[1])
        part.append(piece)
    if part:
        yield part


def _small_blocks(hunk: Hunk) -> Iterator[Block]:
    for kind, data in hunk.blocks:
        stream = io.BytesIO(data)
        while lines := b"".join(islice(stream, _LINES_A_BLOCK)):
            if _height(lines) > PART_LINES:
                yield from ((kind, line) for line in io.BytesIO(lines))
            else:
                yield kind, lines


def _height(data: bytes) -> int:
    return max(data.count(b"\n"), len(data) // _BYTES_A_LINE, 1)
