"""The range that `--from` and `--to` select."""

from zoneinfo import ZoneInfo

import pytest

from stream_psi import InputError
from stream_psi.cli.options import parse_time_range


@pytest.mark.parametrize(
    ("end", "include_end_day", "expected_end"),
    [
        ("2027-01-31", False, "2027-01-31T00:00:00+01:00"),
        ("2027-01-31", True, "2027-02-01T00:00:00+01:00"),
        ("2027-01-31T06:00Z", True, "2027-01-31T07:00:00+01:00"),
    ],
)
def test_range_is_described_exactly(end, include_end_day, expected_end):
    time_range = parse_time_range("2027-01-01", end, include_end_day=include_end_day)
    assert time_range.describe(ZoneInfo("Europe/Oslo")) == (
        f"from 2027-01-01T00:00:00+01:00 up to, but not including, {expected_end}"
    )


@pytest.mark.parametrize("end", ["2027-01-01", "2026-12-31", "tomorrow", "9999-12-31"])
def test_invalid_range_raises(end):
    with pytest.raises(InputError, match="--to"):
        parse_time_range("2027-01-01", end, include_end_day=False)
