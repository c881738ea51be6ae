"""Traffic with a daily cycle, faults in it, and backtests of it."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from stream_psi import Baseline
from stream_psi.calibration.backtest import Backtest
from stream_psi.config import MonitorConfig
from stream_psi.config.monitor_spec import build_monitor_spec
from stream_psi.data.timezones import DAY_MS, HOUR_MS, MINUTE_MS
from stream_psi.tables.dataframe import open_dataframe

START_MS = pd.Timestamp("2026-06-01", tz="UTC").value // 10**6  # A Monday.
FEATURES = ["amount", "age", "channel"]
SUDDEN_WINDOW = {"sudden": {"every": "5m", "history": "28d"}}


def to_ms(day, hour=0, minute=0):
    return int(START_MS + day * DAY_MS + hour * HOUR_MS + minute * MINUTE_MS)


def parse_ms(timestamp):
    return pd.Timestamp(timestamp).value // 10**6


def make_traffic(first_day, day_count, rows_per_day=4000, seed=1):
    """Return rows at random times. `amount` moves by two standard deviations over each day."""
    random = np.random.default_rng(seed)
    size = day_count * rows_per_day
    times_ms = np.sort(random.integers(to_ms(first_day), to_ms(first_day + day_count), size))
    columns = {
        "time": times_ms,
        "amount": random.normal(np.sin(2 * np.pi * times_ms / DAY_MS)),
        "age": random.normal(40, 10, size),
        "channel": random.choice(["web", "app", "shop"], size, p=[0.5, 0.3, 0.2]).astype(object),
        "region": random.choice(["north", "south", "east", "west"], size),
    }
    return pd.DataFrame(columns)


def inject_fault(frame, name, transform, start_ms, end_ms=2**62):
    """Return `frame` with `transform` applied to one column in [start_ms, end_ms)."""
    is_faulty = frame["time"].between(start_ms, end_ms - 1)
    return frame.assign(**{name: frame[name].mask(is_faulty, transform(frame[name]))})


def set_null(values):
    return None


@cache
def fit_baseline(has_times=True, segment=None):
    """Return a baseline of the 28 days before day 0."""
    frame = make_traffic(-28, 28, seed=0)
    if not has_times:
        return Baseline.fit(frame.drop(columns="time"), FEATURES, segment=segment).frozen
    return Baseline.fit(frame, FEATURES, segment=segment, time_field="time").frozen


def create_spec(baseline=None, windows=SUDDEN_WINDOW, **settings):
    monitor = MonitorConfig(topic="t", baseline=Path(), windows=windows, **settings)
    return build_monitor_spec("m", monitor, baseline or fit_baseline(), 400 * DAY_MS)


def run_backtest(frame, baseline=None, segment="all", **settings):
    """Return the reports of one segment."""
    backtest = Backtest(
        create_spec(baseline, **settings), open_dataframe(frame), "time", to_ms(900)
    )
    return [*result.build_reports(segment) for result in backtest.iter_results()]


def list_changes(reports, feature):
    """Return the end and the new level of each report that changes a feature's alert level."""
    changes = []
    for report in reports:
        level = report["features"][feature]["alert_level"]
        if level != (changes[-1][1] if changes else 0):
            changes.append((parse_ms(report["end"]), level))
    return changes
