"""Calendar periods and rolling spans."""

import time

import numpy as np
import pandas as pd
import pytest

from stream_psi.data.durations import parse_interval
from stream_psi.data.timezones import get_timezone
from stream_psi.streaming.windows.assigner import WindowAssigner
from tests.streaming.simulation import (
    DAY,
    HOUR,
    MINUTE,
    Event,
    make_spec,
    parse_time,
    run_backtest,
)

ZONES = [
    "UTC",
    "America/New_York",
    "Asia/Kathmandu",
    "America/Santiago",
    "America/Havana",
    "Europe/Berlin",
]


@pytest.fixture(params=["UTC", "Asia/Tokyo", "America/Los_Angeles"])
def host_zone(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("day", "hours"), [("2026-03-08", 23), ("2026-11-01", 25), ("2026-07-01", 24)]
)
def test_dst_days_have_23_and_25_hours(host_zone, day, hours):
    windows = {"daily": {"every": "1d"}, "hourly": {"every": "1h"}}
    events = [
        Event(time) for time in range(parse_time(day) - DAY, parse_time(day) + 3 * DAY, MINUTE)
    ]
    reports = [
        monitor_result.build_report()
        for monitor_result in run_backtest(make_spec(windows, time={"timezone": ZONES[1]}), events)
    ]
    daily, *parts = (report for report in reports if report["period"].startswith(day))
    assert (daily["rows"], parse_time(daily["end"]) - parse_time(daily["start"])) == (
        60 * hours,
        hours * HOUR,
    )
    assert [report["rows"] for report in parts] == [60] * hours
    assert len({report["period"] for report in parts}) == hours


@pytest.mark.parametrize("name", ZONES)
@pytest.mark.parametrize(
    ("every", "frequency"), [("1d", "D"), ("1w", "W-SUN"), ("1mo", "M"), ("3mo", "Q")]
)
def test_periods_match_pandas(name, every, frequency):
    times = np.arange(parse_time("2025-12-20"), parse_time("2027-01-10"), 17 * MINUTE)
    local = pd.to_datetime(times, unit="ms", utc=True).tz_convert(name).tz_localize(None)
    expected, periods = pd.factorize(local.to_period(frequency))
    assigner = WindowAssigner(parse_interval(every), get_timezone(name))
    indices, groups = assigner.group_times(times)
    assert groups.tolist() == expected.tolist()
    spelling = {"1mo": "%Y-%m", "3mo": "%Y-Q%q"}.get(every)
    labels = periods.strftime(spelling) if spelling else periods.start_time.strftime("%Y-%m-%d")
    assert list(map(assigner.format_label, indices)) == list(labels)


@pytest.mark.parametrize("name", ZONES)
@pytest.mark.parametrize("every", ["15m", "1h", "90m", "6h"])
def test_subdaily_periods_tile_each_day(name, every):
    assigner = WindowAssigner(parse_interval(every), get_timezone(name))
    days = WindowAssigner(parse_interval("1d"), get_timezone(name))
    times = np.random.default_rng(0).integers(
        parse_time("2026-01-01"), parse_time("2027-01-01"), 20_000
    )
    indices, groups = assigner.group_times(times)
    bounds = np.array([[assigner.get_start_ms(p), assigner.get_start_ms(p + 1)] for p in indices])[
        groups
    ]
    assert ((bounds[:, 0] <= times) & (times < bounds[:, 1])).all()
    for day in days.group_times(times)[0]:
        assert assigner.get_start_ms(
            assigner.get_index(days.get_start_ms(day))
        ) == days.get_start_ms(day)
