"""Characters that can pass for others: mixed scripts, styled letters, and any in a host name."""

import re
import unicodedata
from collections.abc import Iterator

# Scripts with letters that are drawn alike. Others are often written beside Latin, with no space.
_SIMILAR_SCRIPTS = ("LATIN", "CYRILLIC", "GREEK", "ARMENIAN", "CHEROKEE", "COPTIC", "LISU")
_WORD = re.compile(r"[^\W\d_]++")
_HOST = re.compile(r"://([^\s/?#\"'`<>()\[\],;\u3001-\u303f\uff08\uff09\uff0c]++)")
_MAX_NAMED = 3


def find_look_alikes(text: str) -> list[str]:
    """Name what may deceive in a line or a path. The remarks quote nothing but Unicode's names."""
    if text.isascii():
        return []
    remarks, named = [], set[str]()
    for heading, characters in {
        "a word mixes scripts": _mixed_in(text),
        "a host name is not ASCII": (c for host in _HOST.findall(text) for c in host),
        "styled like ASCII": filter(_is_styled, text),
    }.items():
        if fresh := [c for c in dict.fromkeys(characters) if not c.isascii() and c not in named]:
            remarks.append(f"{heading}: {name_characters(fresh)}")
            named.update(fresh)
    return remarks


def name_characters(characters: list[str]) -> str:
    names = [f"U+{ord(c):04X} {unicodedata.name(c, '')}".strip() for c in characters[:_MAX_NAMED]]
    more = len(characters) - _MAX_NAMED
    return ", ".join(names) + (f" and {more:,} more" if more > 0 else "")


def _mixed_in(text: str) -> Iterator[str]:
    for word in _WORD.findall(text):
        if word.isascii():
            continue
        scripts = {c: unicodedata.name(c, "").partition(" ")[0] for c in dict.fromkeys(word)}
        if len(set(scripts.values()).intersection(_SIMILAR_SCRIPTS)) > 1:
            yield from (c for c, script in scripts.items() if script in _SIMILAR_SCRIPTS[1:])


def _is_styled(character: str) -> bool:
    """Full-width and mathematical letters, which Python reads in a name as their ASCII forms."""
    plain = unicodedata.normalize("NFKC", character)
    return plain.isascii() and unicodedata.category(character) in ("Ll", "Lu", "Nd")
