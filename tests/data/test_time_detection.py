"""Time columns are recognized, and quantities that resemble them are not."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from stream_psi.data.durations import parse_interval
from stream_psi.data.time_detection import is_time_column
from stream_psi.data.time_resolution import TimeResolution
from stream_psi.data.timestamps import INVALID_TIMESTAMP

RANDOM = np.random.default_rng(0)
DAYS = pd.Series(RANDOM.choice(pd.date_range("2018-01-01", "2018-12-31"), 300))
SERIAL_DAYS = (DAYS - pd.Timestamp("1899-12-30")).dt.days.to_numpy()


@pytest.mark.parametrize(
    "date_format", ["%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y-%m", "%b-%Y", "%d%b%Y", "%m/%d/%Y", "%T"]
)
def test_dates_under_any_name(date_format):
    texts = DAYS.dt.strftime(date_format).tolist()
    assert is_time_column("x", [*texts, None])
    if texts[0].isdigit():
        assert is_time_column("x", np.array(texts, np.int64))


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [
        ("issue_date", SERIAL_DAYS, True),
        ("x", np.sort(SERIAL_DAYS) + 0.25, True),
        ("period", DAYS.dt.year.to_numpy(), True),
        ("created_at", np.array([1.5e12, 1.7e12]), True),
        ("lifetime_value", SERIAL_DAYS, False),
        ("salary", np.sort(RANDOM.integers(35_000, 70_000, 300)), False),
        ("year_built", RANDOM.integers(1950, 2020, 300), False),
        ("postcode", RANDOM.integers(200_000, 202_000, 300), False),
        ("account", np.repeat([4000000010, 4000000020], 20), False),
        ("app_version", ["7.2.10", "7.3.11"], False),
        ("plan", ["May", "gold 2018"], False),
        ("empty", [None] * 30, False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_name_decides_ambiguous_numbers(name, column, expected):
    assert is_time_column(name, column) is expected


@pytest.mark.parametrize("data_zone", ["Asia/Kathmandu", "America/New_York"])
@pytest.mark.parametrize(
    ("frequency", "expected", "finer_step"),
    [
        ("YS", "12mo", "3mo"),
        ("MS", "1mo", "1w"),
        ("D", "1d", "1h"),
        ("h", "1h", "5m"),
        ("47min", "1m", "30s"),
    ],
)
def test_resolution(data_zone, frequency, expected, finer_step):
    for zone in (data_zone, "UTC"):
        times = pd.date_range("2018-01-01", periods=30, freq=frequency, tz=zone, unit="ms")
        resolution = TimeResolution(ZoneInfo(data_zone))
        for chunk in np.array_split(np.append(times.asi8, INVALID_TIMESTAMP), 30):
            resolution.update(chunk)
        assert str(resolution.interval) == expected
        assert resolution.supports(parse_interval(expected))
        assert not resolution.supports(parse_interval(finer_step))
