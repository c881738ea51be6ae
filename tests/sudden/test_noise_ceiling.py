"""The noise ceiling that is learned from a baseline's own days."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

from stream_psi import Baseline
from tests.servers.flights import ZONE, select_days
from tests.sudden.helpers import fit_baseline, make_traffic, run_backtest, to_ms

DAILY_WINDOW = {"daily": {"every": "1d"}}
FEATURES = [f"x{index}" for index in range(5)]


def make_clustered_traffic(first_day, day_count, seed):
    """Return 60 customers a day, each with 20 equal rows."""
    random = np.random.default_rng(seed)
    customer_count = 60 * day_count
    customers = pd.DataFrame(random.normal(size=(customer_count, 5)), columns=FEATURES)
    customers["time"] = np.linspace(
        to_ms(first_day), to_ms(first_day + day_count) - 1, customer_count
    )
    return (
        customers.astype({"time": "int64"}).loc[customers.index.repeat(20)].reset_index(drop=True)
    )


def score_days(baseline_rows, rows):
    time_field = "time" if "time" in baseline_rows else None
    baseline = Baseline.fit(baseline_rows, FEATURES, time_field=time_field).frozen
    return [report["features"] for report in run_backtest(rows, baseline, windows=DAILY_WINDOW)]


def count_paging_days(days):
    return sum(any(feature["alert_level"] == 2 for feature in day.values()) for day in days)


def test_clustered_rows_rarely_page():
    paging_count = 0
    for seed in range(3):
        rows = make_clustered_traffic(0, 100, seed + 10)
        paging_count += count_paging_days(score_days(make_clustered_traffic(-28, 28, seed), rows))
    assert paging_count <= 9  # 3 are expected at the default false alarm rate.


def test_baseline_without_times_keeps_plain_rule():
    baseline_rows = make_clustered_traffic(-28, 28, 0).drop(columns="time")
    days = score_days(baseline_rows, make_clustered_traffic(0, 100, 10))
    assert count_paging_days(days) > 40
    assert {day["x0"]["noise_ceiling_source"] for day in days} == {"sampling"}


def test_psi_under_learned_ceiling_warns():
    days = score_days(make_clustered_traffic(-28, 28, 0), make_clustered_traffic(0, 30, 10))
    features = [*day.values() for day in days]
    outcomes = {
        (feature["status"], feature["alert_level"], feature["noise_ceiling_source"])
        for feature in features
        if 0.25 < feature["psi"] <= feature["noise_ceiling"]
    }
    assert outcomes == {("warn", 1, "history")}


@pytest.mark.parametrize("offset", [np.nan, 1, 3])
def test_broken_day_barely_raises_ceiling(offset):
    baseline_rows = make_clustered_traffic(-28, 28, 0)
    rows = make_clustered_traffic(0, 1, 10)
    (clean,) = score_days(baseline_rows, rows)
    baseline_rows.loc[12_000:13_199, "x0"] += offset
    (broken,) = score_days(baseline_rows, rows)
    assert broken["x0"]["noise_ceiling"] < 1.25 * clean["x0"]["noise_ceiling"]


def test_independent_rows_keep_chi_square():
    (report,) = run_backtest(make_traffic(0, 1), fit_baseline(), windows=DAILY_WINDOW)
    expected = (1 / 4000 + 1 / (28 * 4000)) * chi2.isf(0.01 / 3, 2)
    assert report["features"]["channel"]["noise_ceiling"] == pytest.approx(expected)


def test_weights_give_effective_sample_size():
    rows = make_traffic(-1, 1, seed=0).drop(columns="time")
    rows["weight"] = np.where(rows.index % 10, 1.0, 30.0)
    baseline = Baseline.fit(rows, ["channel"], weight="weight").frozen
    (report,) = run_backtest(make_traffic(0, 1), baseline, windows=DAILY_WINDOW)
    effective_size = rows["weight"].sum() ** 2 / (rows["weight"] ** 2).sum()
    expected = (1 / 4000 + 1 / effective_size) * chi2.isf(0.01, 2)
    assert report["features"]["channel"]["noise_ceiling"] == pytest.approx(expected, rel=0.01)


def test_flights_page_rarely_but_on_blizzard(flights):
    features = ["dep_delay", "arr_delay", "air_time", "distance", "carrier", "origin"]
    rows = flights.assign(time=flights["scheduled"])[[*features, "time", "scheduled"]]
    january = select_days(rows, "2013-01-01", "2013-01-28")
    baseline = Baseline.fit(january, features, time_field="time", timezone=ZONE).frozen
    year = select_days(rows, "2013-01-29", "2013-12-31")
    reports = run_backtest(year, baseline, windows=DAILY_WINDOW, time={"timezone": ZONE})
    days = {report["period"]: report["features"] for report in reports}
    assert count_paging_days(days.values()) <= 8 * 11
    assert count_paging_days([days["2013-02-08"], days["2013-02-09"]]) == 2
