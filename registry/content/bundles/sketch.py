"""A bundle's sketch: a few hashes from which to tell that another bundle is much the same."""

import heapq
import re
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple
from zlib import crc32

from registry.content.bundles.entries import EntryScript
from registry.content.bundles.metadata import Metadata
from registry.content.text.encoding import decode
from registry.content.text.words import query_words
from registry.core.bundle import Bundle
from registry.core.scripts import choose_entry, entry_source
from registry.core.step import Step

_HASHES, _KEYED = 48, 5
_MAX_BYTES = 16 * 2**10
#: A shorter script or description says too little by itself.
_MIN_CHARACTERS, _MIN_WORDS = 100, 4
_MIN_SHARED = {"content": 0.6, "description": 0.7}


class Sketch(NamedTuple):
    """MinHash samples of the first entry's three-word sequences and of the description's words.

    For a bundle with no entry, or a very short one, the docs are sampled too.
    """

    content: Sequence[int]
    description: Sequence[int]

    def keys(self) -> list[str]:
        """Return index keys. Two similar sketches very likely share at least one."""
        pairs = (
            pair
            for hashes in self
            for pair in combinations(hashes[:_KEYED], 2 if len(hashes) > 1 else 1)
        )
        return [f"k{crc32(repr(pair).encode()):08x}0" for pair in pairs]

    def likeness(self, other: "Sketch") -> str | None:
        """Return the part that is much the same in both, if there is one."""
        for part, ours, theirs in zip(self._fields, self, other, strict=True):
            # The lowest hashes of the union are a random sample of it.
            sample = sorted({*ours, *theirs})[:_HASHES]
            if sample and len({*sample} & {*ours} & {*theirs}) >= _MIN_SHARED[part] * len(sample):
                return part
        return None


def sketch_of(
    bundle: Bundle, step: Step, about: Metadata, entries: Sequence[EntryScript]
) -> Sketch:
    text = ""
    if entries:
        file, _ = entry_source(bundle, choose_entry(bundle, step, entries[0].name))
        text = decode(file.data[:_MAX_BYTES]).text
    if len(text) < _MIN_CHARACTERS:
        text += f" {about.description} {about.docs[:_MAX_BYTES]}"
    words = re.findall(r"\w+", text.lower())
    runs = (" ".join(words[start : start + 3]) for start in range(len(words) - 2))
    described = query_words(about.description)
    return Sketch(_lowest(runs), _lowest(described) if len(described) >= _MIN_WORDS else [])


def _lowest(texts: Iterable[str]) -> list[int]:
    return heapq.nsmallest(_HASHES, {crc32(text.encode()) for text in texts})
