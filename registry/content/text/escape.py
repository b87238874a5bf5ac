"""Escaping characters that would hide text, reorder it or drive a terminal."""

import re
from collections.abc import Iterator

# These stay strings, compiled on first use, because plain ASCII never needs them.
_HIDDEN = (
    r"[\x00-\x08\x0b-\x1f\x7f-\xa0\xad\u034f\u0600-\u0605\u061c\u06dd\u070f\u0890\u0891\u08e2"
    r"\u115f\u1160\u1680\u17b4\u17b5\u180b-\u180f\u2000-\u200f\u2028-\u202f\u205f-\u206f\u2800"
    r"\u3000\u3164\ud800-\uf8ff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffc\ufffe\uffff"
    r"\U000110bd\U000110cd\U00013430-\U0001343f\U0001bca0-\U0001bca3\U0001d173-\U0001d17a"
    r"\U000e0000-\U0010ffff]"
)
_EMOJI = r"[\xa9\xae\u203c\u2049\u2122\u2139\u2190-\u27bf\u2934-\u2b55\U0001f000-\U0001faff]"
_JOINING = r"[\u0620-\u06d3\u0900-\u0dff]"
_WIDE = r"[\u3001-\u30ff\u3400-\u9fff\uff01-\uff60]"
# Joiners, variation selectors and wide spaces are ordinary writing in these contexts only.
_ORDINARY = (
    rf"(?<={_EMOJI}[\ufe0e\ufe0f])",
    rf"(?<={_EMOJI}\u200d)(?={_EMOJI})",
    rf"(?<={_EMOJI}\ufe0f\u200d)(?={_EMOJI})",
    r"(?<=[0-9#*]\ufe0f)(?=\u20e3)",
    rf"(?<={_JOINING}[\u200c\u200d])(?={_JOINING})",
    rf"(?<={_WIDE}\u3000)",
)
_HIDDEN_IN_CONTEXT = f"{_HIDDEN}(?!{'|'.join(_ORDINARY)})"
# The "surrogateescape" error handler keeps a byte that is not UTF-8 in this range.
_STRAY_BYTES = range(0xDC80, 0xDD00)


def escape_hidden(text: str) -> str:
    """Make any text safe as one line of a terminal or a page. It does not escape HTML."""
    return escape_lines(text).replace("\n", _escape("\n")).replace("\t", _escape("\t"))


def escape_lines(text: str) -> str:
    """Escape hidden characters, keeping newlines and tabs."""
    return "".join(run for run, _ in escape_runs(text))


def escape_runs(text: str) -> Iterator[tuple[str, bool]]:
    """Split `escape_lines(text)` into (text, is_hidden) runs. Hidden runs are escaped."""
    done = 0
    for position in _hidden_positions(text):
        if position > done:
            yield text[done:position], False
        yield _escape(text[position]), True
        done = position + 1
    if done < len(text):
        yield text[done:], False


def has_hidden(text: str) -> bool:
    """Say whether `escape_lines` would change this text."""
    return next(_hidden_positions(text), None) is not None


def only_stray_bytes(text: str) -> bool:
    """Say whether all that is hidden in this text is bytes that are not UTF-8."""
    return all(ord(text[position]) in _STRAY_BYTES for position in _hidden_positions(text))


def _hidden_positions(text: str) -> Iterator[int]:
    """Yield the index of each hidden character. Newlines and tabs are not hidden."""
    if text.isascii() and text.replace("\n", "").replace("\t", "").isprintable():
        return
    for match in re.finditer(_HIDDEN_IN_CONTEXT, text):
        yield match.start()


def _escape(character: str) -> str:
    code = ord(character)
    if code in _STRAY_BYTES:
        return f"⟨0x{code - 0xDC00:02X}⟩"
    return f"⟨U+{code:04X}⟩"
