"""Windows scored against earlier ones. The oracle is numpy's histogram of the same rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

from tests.calibration.helpers import (
    find_paging_indices,
    get_bin_counts,
    get_feature_values,
    make_spikes,
    make_traffic,
)

ZONE = "America/New_York"


def compute_histogram(frame, report, start, end):
    start_ms, end_ms = (pd.Timestamp(bound).value // 10**6 for bound in (start, end))
    values = frame["x"][(frame["time"] >= start_ms) & (frame["time"] < end_ms)]
    return [*np.histogram(values, [-np.inf, *report["features"]["x"]["edges"], np.inf])[0], 0]


@pytest.mark.parametrize(("against", "lag"), [("previous", 1), ("7d", 7)])
@pytest.mark.parametrize("first", ["2024-03-01", "2024-10-25"])
def test_day_reference_across_dst_matches(cli, against, lag, first):
    frame = make_traffic([0] * 20, first, rows=range(200, 400, 10), zone=ZONE)
    reports = cli.write_inputs(frame, {"every": "1d", "against": against}, ZONE).read_reports()
    assert get_feature_values(reports, "withheld") == ["no_reference"] * lag + [None] * (20 - lag)
    assert get_feature_values(reports[:lag], "psi") == [None] * lag
    for earlier, report in zip(reports, reports[lag:], strict=False):
        assert report["against"] == earlier["period"]
        assert get_bin_counts(report, "baseline") == compute_histogram(
            frame, report, earlier["start"], earlier["end"]
        )
        assert get_bin_counts(report, "current") == compute_histogram(
            frame, report, report["start"], report["end"]
        )


@pytest.mark.parametrize(
    "window", [{"every": "1d"}, {"batch": "lot"}, {"span": "1d", "every": "1d"}]
)
def test_ceiling_uses_both_window_sizes(cli, window):
    report = cli.write_inputs(
        make_traffic([0, 0], rows=[150, 600]), window | {"against": "previous"}
    ).read_reports()[1]
    feature = report["features"]["x"]
    assert feature["noise_ceiling"] == pytest.approx(
        (1 / 150 + 1 / 600) * chi2.isf(0.01 / 2, 9), rel=1e-6
    )
    p, q = (
        (np.array(get_bin_counts(report, side)[1:-2]) + 0.5) / (n + 5)
        for side, n in (("baseline", 150), ("current", 600))
    )
    assert feature["psi"] == pytest.approx(((q - p) * np.log(q / p)).sum())


def test_empty_reference_keeps_page(cli):
    frame = make_traffic([0, 0, 0, 0, 2, 2, 0], rows=[240, 240, 240, 0, 240, 240, 240])
    reports = {
        r["period"]: r
        for r in cli.write_inputs(frame, {"every": "1d", "against": "2d"}).read_reports()
    }
    assert [reports["2024-01-06"]["features"]["x"][key] for key in ("withheld", "alert_level")] == [
        "no_reference",
        2,
    ]


def test_partial_reference_cannot_page(cli):
    frame = make_traffic([2, 0, 0]).iloc[120:]
    second = cli.write_inputs(frame, {"every": "1d", "against": "previous"}).read_reports()[1]
    assert (
        second["partial"],
        get_feature_values([second], "status"),
        find_paging_indices([second]),
    ) == (
        ["before_start"],
        ["inconclusive"],
        [],
    )


@pytest.mark.parametrize(
    ("first", "hour"),
    [("2024-03-04", "2024-03-12T09:00-04:00"), ("2024-10-28", "2024-11-05T09:00-05:00")],
)
def test_hour_reference_uses_wall_clock(cli, first, hour):
    frame = make_traffic([0] * 10, first, rows=720, zone=ZONE)
    reports = cli.write_inputs(frame, {"every": "1h", "against": "7d"}, ZONE).read_reports()
    report = next(report for report in reports if report["period"] == hour)
    start = pd.Timestamp(hour).tz_convert(ZONE) - pd.DateOffset(days=7)
    assert (start.hour, pd.Timestamp(report["against"])) == (9, start)
    assert get_bin_counts(report, "baseline") == compute_histogram(
        frame, report, start, start + pd.Timedelta(hours=1)
    )


@pytest.mark.parametrize(("against", "hours"), [("previous", 24), ("7d", 168)])
def test_rolling_reference_is_earlier_span(cli, against, hours):
    frame = make_traffic([0] * 10)
    lag = pd.Timedelta(hours=hours)
    reports = cli.write_inputs(
        frame, {"span": "24h", "every": "6h", "against": against}
    ).read_reports()
    assert get_feature_values(reports, "withheld") == ["no_reference"] * (hours // 6) + [None] * (
        40 - hours // 6
    )
    for report in reports:
        start, end = (pd.Timestamp(report[key]) - lag for key in ("start", "end"))
        assert get_bin_counts(report, "baseline") == compute_histogram(frame, report, start, end)
        assert report["against"].endswith(f" to {end.isoformat()}")
        assert ("before_start" in report["partial"]) == (start < pd.Timestamp("2024-01-01T00:00Z"))


@pytest.mark.parametrize("first", ["2024-03-01", "2024-10-25"])
@pytest.mark.parametrize("window", [{"every": "1h"}, {"span": "2h", "every": "1h"}])
def test_daily_cycle_across_dst_is_quiet(cli, window, first):
    frame = make_traffic([0] * 18, first, rows=2400, zone=ZONE)
    frame["x"] += 3 * pd.to_datetime(frame["time"], unit="ms", utc=True).dt.tz_convert(
        ZONE
    ).dt.hour.between(9, 17)
    policy = {"false_alarm_rate": 1e-6}
    reports = cli.write_inputs(
        frame, window | {"against": "7d"}, ZONE, policy=policy
    ).read_reports()
    assert get_feature_values(reports, "withheld").count(None) > 240
    assert [reports[index]["period"] for index in find_paging_indices(reports)] == []


@pytest.mark.parametrize(
    ("window", "names"), [({"batch": "lot"}, "lot0 lot1 lot2 lot3"), ({"rows": 240}, "1 2 3 4")]
)
def test_batch_reference_is_previous_batch(cli, window, names):
    reports = cli.write_inputs(
        make_traffic([0, 0, 2, 2, 2]), window | {"against": "previous"}
    ).read_reports()
    assert get_feature_values(reports, "withheld") == ["no_reference", None, None, None, None]
    assert [report["against"] for report in reports[1:]] == names.split()
    assert [get_bin_counts(r, "baseline") for r in reports[1:]] == [
        get_bin_counts(r, "current") for r in reports[:-1]
    ]
    assert find_paging_indices(reports) == [2]


def test_small_batch_is_not_a_reference(cli):
    frame = make_traffic([0, 0, 0], rows=[240, 3, 240])
    assert (
        cli.write_inputs(frame, {"batch": "lot", "against": "previous"}).read_reports()[2][
            "against"
        ]
        == "lot0"
    )


def test_previous_day_ignores_slow_trend(cli):
    frame = make_traffic(
        np.linspace(0, 1.5, 40) + make_spikes(40, dict.fromkeys(range(30, 40), -2)), rows=600
    )
    assert len(find_paging_indices(cli.write_inputs(frame).read_reports())) > 15
    assert find_paging_indices(
        cli.write_inputs(frame, {"every": "1d", "against": "previous"}).read_reports()
    ) == [30]
