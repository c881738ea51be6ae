"""Baselines with counts by weekday, hour and month."""

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline
from stream_psi.baselines.seasonality import Seasons
from tests.servers.flights import ZONE, select_days


def to_epoch_ms(text):
    return pd.Timestamp(text, tz=ZONE).value // 10**6


def test_season_counts_match_pandas(flights):
    rows = select_days(flights, "2013-02-25", "2013-03-24")  # The clocks change on 10 March.
    options = {
        "segment": "origin",
        "by": ["month", "weekday", "hour"],
        "time_field": "scheduled",
        "timezone": ZONE,
    }
    feature = Baseline.fit(rows, ["dep_delay"], **options).features["dep_delay"]
    local = rows["scheduled"].dt
    season = ((local.month - 1) * 7 + local.day_of_week) * 24 + local.hour
    bins = pd.cut(rows["dep_delay"], [-np.inf, *feature.edges, np.inf], right=False).cat.codes
    expected = np.zeros((12 * 7 * 24, 4, feature.bin_count), int)
    np.add.at(expected, (season, rows["origin"].map({"EWR": 1, "JFK": 2, "LGA": 3}), bins), 1)
    expected[:, 0] = expected.sum(axis=1)
    np.testing.assert_array_equal(feature.season_counts, expected)


def test_weekend_is_stable_in_its_season():
    rng = np.random.default_rng(0)

    def make_traffic(start, days, shift=0):
        times = pd.date_range(
            start, periods=days * 1440, freq="min"
        )  # Naive, so in the baseline's zone.
        return pd.DataFrame({"at": times, "x": rng.normal(2 * (times.day_of_week >= 5) + shift, 1)})

    baseline = Baseline.fit(
        make_traffic("2024-01-01", 28), by="weekday", time_field="at", timezone="Asia/Tokyo"
    )
    saturday = make_traffic("2024-02-03", 1)
    report = baseline.compare(saturday, time_field="at")
    assert (report["against"], report["features"]["x"]["status"]) == ("baseline Sat", "stable")
    assert report["start"] == "2024-02-03T00:00:00+09:00"
    assert baseline.compare(saturday)["features"]["x"]["status"] == "page"
    assert (
        baseline.compare(make_traffic("2024-02-03", 1, -2), time_field="at")["features"]["x"][
            "status"
        ]
        == "page"
    )


@pytest.mark.parametrize(
    ("by", "start", "end", "weights", "name"),
    [
        ("weekday", "2013-02-09", "2013-02-10", {5: 100}, "Sat"),
        ("weekday", "2013-02-08 18:00", "2013-02-09 18:00", {4: 33, 5: 100}, "Fri+Sat"),
        ("weekday", "2013-02-04", "2013-02-11", dict.fromkeys(range(7), 100), ""),
        ("hour", "2013-03-10 01:00", "2013-03-10 03:00", {1: 100}, "01h"),
        ("month", "2013-12-01", "2014-01-01", {11: 100}, "Dec"),
    ],
)
def test_seasons_are_weighted_by_overlap(by, start, end, weights, name):
    seasons = Seasons((by,), ZONE)
    counts, label = seasons.get_expected_counts(
        100 * np.eye(seasons.season_count, dtype=int), to_epoch_ms(start), to_epoch_ms(end)
    )
    assert ({index: count for index, count in enumerate(counts.tolist()) if count}, label) == (
        weights,
        name,
    )


def test_empty_season_uses_whole_baseline(caplog):
    table = {"at": ["2024-01-05"] * 99 + ["soon"], "x": np.arange(100.0) ** 2}
    baseline = Baseline.fit(table, by="month", time_field="at")
    assert "11 of 12 seasons have no rows" in caplog.text
    assert "in no season or history: 1" in caplog.text
    report = baseline.compare(table | {"at": ["2024-06-05"] * 100}, time_field="at")
    assert (report["against"], report["features"]["x"]["psi"]) == ("baseline", 0)
