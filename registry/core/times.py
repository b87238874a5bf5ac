"""Times as whole seconds since the epoch, and how times and spans are written."""

import re
from datetime import UTC, datetime, timedelta

from registry.errors import InputError

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
LATEST = 253_402_300_799  # The last second of the year 9999.

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"y": 365 * DAY, "w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": 1}
_SPAN_LIKE = re.compile(r"[0-9]+ ?[a-zA-Z]*")


def format_time(seconds: float) -> str:
    """Write a time as `2026-01-31T09:30:00Z`."""
    return (_EPOCH + timedelta(seconds=int(seconds))).isoformat().replace("+00:00", "Z")


def format_optional_time(seconds: float | None) -> str | None:
    return None if seconds is None else format_time(seconds)


def parse_time(text: str) -> int:
    """Read an ISO 8601 date or time. One without a zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text.strip())
        seconds = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError):
        seconds = -1
    if not 0 <= seconds <= LATEST:
        raise InputError(
            f"{text[:80]!r} is not a time.",
            code="bad_time",
            hint="Write a date (2027-03-01), a time (2027-03-01T12:00:00Z) or a span (90d).",
        )
    return seconds


def parse_duration(text: str) -> int:
    """Read a span such as `45s`, `12h` or `90d`, as seconds."""
    match = re.fullmatch(r"([0-9]{1,9}) ?([ywdhms])", text.strip().lower())
    if match and text.strip().endswith("M"):
        raise InputError(
            f"{text.strip()!r} could mean months or minutes.",
            code="bad_time",
            hint=f"Write {int(match[1]) * 30}d or {match[1]}m.",
        )
    if not match:
        raise InputError(
            f"{text[:80]!r} is not a span of time.",
            code="bad_time",
            hint="Write a whole number and one of s, m, h, d, w or y, such as 90d.",
        )
    return int(match[1]) * _UNITS[match[2]]


def format_duration(seconds: int) -> str:
    """Write a span in the largest unit, up to days, that divides it."""
    unit = next(unit for unit in "dhms" if seconds % _UNITS[unit] == 0)
    return f"{seconds // _UNITS[unit]}{unit}"


def parse_expiry(text: str, now: float) -> int:
    """Read a future time, given as a date, a time, or a span from now."""
    is_span = _SPAN_LIKE.fullmatch(text.strip())
    expires = min(int(now) + parse_duration(text), LATEST) if is_span else parse_time(text)
    if expires <= now:
        raise InputError(f"{format_time(expires)} is not in the future.", code="bad_time")
    return expires


def parse_past(text: str, now: float) -> int:
    """Read a date, a time, or a span back from now."""
    is_span = _SPAN_LIKE.fullmatch(text.strip())
    return max(int(now) - parse_duration(text), 0) if is_span else parse_time(text)
