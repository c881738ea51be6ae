"""A weekly cycle with one break, and the attribution of a drift to the mix of segments."""

import numpy as np
import pandas as pd
import pytest

from tests.calibration.helpers import (
    find_paging_indices,
    get_bin_counts,
    get_feature_values,
    make_spikes,
    make_traffic,
    parse_totals,
)

WEEK = [0, 0, 0, 0, 0.2, 1.5, 1.2]
BREAK = 30  # A Wednesday, which is made to look just like a Saturday.
BY_WEEKDAY = ("--by", "weekday", "--time-field", "time")


def make_weeks(number, breaks=(), **options):
    shifts = np.add(WEEK * number, make_spikes(7 * number, dict.fromkeys(breaks, 1.5)))
    return make_traffic(shifts, rows=[600, 600, 600, 600, 600, 300, 300] * number, **options)


def test_plain_baseline_pages_on_weekends(cli):
    cli.fit_baseline(make_weeks(4, seed=0).assign(time=None))
    assert find_paging_indices(cli.write_inputs(make_weeks(8, [BREAK])).read_reports()) == sorted(
        {BREAK, *range(5, 56, 7), *range(6, 56, 7)}
    )


@pytest.mark.parametrize("seed", range(1, 4))
def test_weekday_baseline_pages_on_break(cli, seed):
    cli.fit_baseline(make_weeks(4, seed=0), *BY_WEEKDAY)
    reports = cli.write_inputs(make_weeks(8, [BREAK], seed=seed)).read_reports()
    assert (find_paging_indices(reports), find_paging_indices(reports, "steady")) == ([BREAK], [])


@pytest.mark.parametrize("seed", range(1, 4))
def test_lasting_break_pages_for_a_week(cli, seed):
    cli.fit_baseline(make_weeks(4, seed=0))
    reports = cli.write_inputs(
        make_weeks(8, range(BREAK, 56), seed=seed), {"every": "1d", "against": "7d"}
    ).read_reports()
    assert (find_paging_indices(reports), find_paging_indices(reports, "steady")) == (
        list(range(BREAK, BREAK + 7)),
        [],
    )
    assert get_feature_values(reports, "crossing").count("page") == 1


def test_short_break_repeats_a_week_later(cli):
    cli.fit_baseline(make_weeks(4, seed=0))
    reports = cli.write_inputs(
        make_weeks(8, [BREAK]), {"every": "1d", "against": "7d"}
    ).read_reports()
    assert find_paging_indices(reports) == [BREAK, BREAK + 7]
    assert reports[BREAK + 7]["against"] == reports[BREAK]["period"]
    assert get_feature_values([reports[BREAK], reports[BREAK + 7]], "direction") == ["up", "down"]


@pytest.mark.parametrize("window", [{"every": "1d"}, {"batch": "lot"}])
def test_reference_is_local_weekday(cli, window):
    zone = "America/New_York"
    before = make_weeks(4, seed=0, zone=zone)
    cli.fit_baseline(before, *BY_WEEKDAY, "--timezone", zone)
    weekdays = (
        pd.to_datetime(before["time"], unit="ms", utc=True).dt.tz_convert(zone).dt.strftime("%a")
    )
    reports = cli.write_inputs(
        make_weeks(2, first="2024-03-04", zone=zone), window, zone
    ).read_reports()
    assert len(reports) == 14
    for report in reports:
        name = pd.Timestamp(report["start"]).strftime("%a")
        edges = report["features"]["x"]["edges"]
        assert report["against"] == f"baseline {name}"
        assert get_bin_counts(report, "baseline") == [
            *np.histogram(before["x"][weekdays == name], [-np.inf, *edges, np.inf])[0],
            0,
        ]


def test_rolling_reference_blends_weekdays(cli):
    cli.fit_baseline(make_weeks(4, seed=0), *BY_WEEKDAY)
    cli.write_inputs(make_weeks(8, [BREAK]), {"span": "24h", "every": "6h"})
    reports = cli.read_reports()
    assert reports[4 * 5 + 1]["against"] == "baseline Fri+Sat"
    assert (
        set(range(4 * BREAK + 2, 4 * BREAK + 5))
        <= set(find_paging_indices(reports))
        <= set(range(4 * BREAK, 4 * BREAK + 7))
    )


def test_shuffle_stays_within_season(cli):
    cli.fit_baseline(make_weeks(4, seed=0), *BY_WEEKDAY)
    assert parse_totals(cli.write_inputs(make_weeks(8, [BREAK])).backtest().out) == (1, 1, 0, 0)


def make_two_regions(south_shares, south_shifts, seed):
    frame = make_traffic([0] * len(south_shares), rows=4000, seed=seed)
    random = np.random.default_rng(seed + 9)
    south = random.random(len(frame)) < np.repeat(south_shares, 4000)
    return frame.assign(
        region=np.where(south, "south", "north"),
        x=frame["x"] + south * np.repeat(south_shifts, 4000),
    )


@pytest.mark.parametrize("against", ["baseline", "previous"])
@pytest.mark.parametrize(
    ("share", "shift", "cause"), [(0.9, 2, "mix"), (0.4, -2, "within"), (0.9, -2, "both")]
)
def test_segment_split_names_cause(cli, against, share, shift, cause):
    cli.fit_baseline(make_two_regions([0.4] * 3, [2] * 3, seed=0), "--segment", "region")
    cli.write_inputs(
        make_two_regions([0.4, share], [2, shift], seed=1), {"every": "1d", "against": against}
    )
    stable, drifted = cli.read_reports("--segment", "all")
    assert get_feature_values([stable], "segment_split") == [None]
    assert drifted["features"]["x"]["segment_split"]["cause"] == cause
    assert find_paging_indices(cli.read_reports("--segment", "region=south")) == (
        [] if cause == "mix" else [1]
    )
