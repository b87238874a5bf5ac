"""Times and spans as people type them."""

import time

import pytest

from registry.core.times import (
    LATEST,
    format_duration,
    format_optional_time,
    format_time,
    parse_duration,
    parse_expiry,
    parse_time,
)
from registry.errors import InputError

NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("90d", "2027-04-15T08:00:00Z"),
        (" 2 H ", "2027-01-15T10:00:00Z"),
        ("1y", "2028-01-15T08:00:00Z"),
        ("1w", "2027-01-22T08:00:00Z"),
        ("1s", "2027-01-15T08:00:01Z"),
        ("2027-03-01", "2027-03-01T00:00:00Z"),
        ("2027-03-01 12:30", "2027-03-01T12:30:00Z"),
        ("2027-03-01T12:00:00+02:00", "2027-03-01T10:00:00Z"),
        ("999999999y", "9999-12-31T23:59:59Z"),
        (format_time(LATEST), "9999-12-31T23:59:59Z"),
    ],
)
def test_an_expiry_is_a_span_a_date_or_a_time(typed, meant):
    assert format_time(parse_expiry(typed, NOW)) == meant


@pytest.mark.parametrize(
    "typed",
    ["", "90", "0d", "-1d", "3 months", "01/02/2028", "2020-01-01", "9999-12-31T23:59:59-01:00"],
)
def test_an_unclear_or_past_expiry_is_refused(typed):
    with pytest.raises(InputError) as caught:
        parse_expiry(typed, NOW)
    assert caught.value.code == "bad_time"


@pytest.mark.parametrize("span", ["45s", "90m", "36h", "90d"])
def test_a_span_is_written_as_it_is_read(span):
    assert format_duration(parse_duration(span)) == span


def test_a_time_without_a_zone_is_utc_wherever_it_is_read(monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "EAST-9")
            time.tzset()
            assert parse_time("2027-01-15T08:00:00") == NOW
    finally:
        time.tzset()


def test_times_run_from_1970_to_9999():
    assert (parse_time("1970-01-01"), parse_time("9999-12-31T23:59:59Z")) == (0, LATEST)
    for text in ("1969-12-31T23:59:59Z", "9999-12-31T23:59:00-00:01", "soon"):
        with pytest.raises(InputError, match="is not a time") as caught:
            parse_time(text)
        assert caught.value.code == "bad_time"


def test_an_absent_time_stays_absent():
    assert format_optional_time(None) is None
    assert format_optional_time(0) == "1970-01-01T00:00:00Z"


@pytest.mark.parametrize("parse", [parse_time, parse_duration])
def test_a_refusal_quotes_its_input_short_and_escaped_and_gives_an_example(parse):
    with pytest.raises(InputError) as caught:
        parse("\x1b[2J" + "a" * 10_000)
    assert caught.value.message.startswith(r"'\x1b[2Jaaa")
    assert len(caught.value.message) < 120
    assert "90d" in caught.value.hint


def test_a_past_expiry_is_named_as_it_was_understood():
    with pytest.raises(InputError, match="2020-01-01T00:00:00Z is not in the future"):
        parse_expiry("2020-01-01", NOW)
