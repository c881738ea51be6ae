"""What `backtest` prints, and what it refuses."""

import base64
import gzip
import re

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline, limits
from tests.calibration.helpers import get_feature_values, make_spikes, make_traffic, parse_totals

TWO_WINDOWS = {"daily": {"every": "1d"}, "lots": {"batch": "lot"}}


def find_lines(output, start):
    return [line.split() for line in output.splitlines() if line.startswith(start)]


@pytest.fixture
def segmented_cli(cli):
    def add_regions(frame):
        return frame.assign(region=np.where(frame.index % 2, "north", "south"))

    cli.fit_baseline(add_regions(make_traffic([0] * 28, seed=0)), "--segment", "region")
    frame = add_regions(make_traffic([0] * 4, rows=1000))
    frame.loc[(frame["lot"] == "lot2") & (frame["region"] == "south"), "x"] += 0.8
    return cli.write_inputs(frame, windows=TWO_WINDOWS)


def test_short_history_lists_each_window(cli):
    reports = cli.write_inputs(make_traffic([0, 2, 0], rows=[240, 240, 3])).read_reports()
    _, bad, small, incident = find_lines(cli.backtest().out, "2024-")
    psi = f"{get_feature_values(reports, 'psi')[1]:.3f}"
    assert bad == ["2024-01-02", "240", "page", "page", psi, "x"]
    assert small == ["2024-01-03", "3", "too_few_rows", "page", "-", "-", "low_volume"]
    assert incident == ["2024-01-02", "2", psi, "x"]


def test_year_is_summed_by_month(cli):
    cli.write_inputs(make_traffic(make_spikes(366, dict.fromkeys(range(5, 366, 10), 3))))
    output = cli.backtest().out
    reports = cli.read_reports()
    assert len(output.splitlines()) < 50 and max(map(len, output.splitlines())) <= 100
    assert "the 20 largest of 37" in output
    for month, *cells in find_lines(output, "2024-")[:12]:
        subset = [report for report in reports if report["period"].startswith(month)]
        assert int(cells[2]) == get_feature_values(subset, "status").count("page")
        assert cells[5:] == [f"{max(get_feature_values(subset, 'psi')):.3f}", "x"]
    assert len(find_lines(cli.backtest("--full").out, "2024-")) == 366 + 37


def test_rolling_steps_are_summed_by_day(cli):
    output = cli.write_inputs(make_traffic([0] * 5), {"span": "24h", "every": "15m"}).backtest().out
    days = find_lines(output, "2024-")
    assert [sum(int(cell) for cell in day[1:6] if cell != "-") for day in days] == [96] * 5


def test_json_follows_filters(segmented_cli):
    every = segmented_cli.read_reports()
    assert (
        len({(report["window"], report["period"], report["segment"]) for report in every})
        == len(every)
        == 24
    )
    expected = [
        report
        for report in every
        if (report["window"], report["segment"]) == ("lots", "region=south")
    ]
    assert segmented_cli.read_reports("--window", "lots", "--segment", "region=south") == expected


def test_table_follows_filters(segmented_cli):
    assert "x in region=south" in segmented_cli.backtest().out
    north = segmented_cli.backtest("--segment", "region=north", "--window", "daily").out
    assert "lots" not in north and "south" not in north
    assert (
        parse_totals(north)[0],
        parse_totals(segmented_cli.backtest("--segment=region=south", "--window=lots").out)[0],
    ) == (0, 1)


def test_html_is_written_with_reports(segmented_cli):
    page = segmented_cli.directory / "backtest.html"
    assert segmented_cli.read_reports("--html", page) == segmented_cli.read_reports()
    html = page.read_text()
    data = gzip.decompress(base64.b64decode(re.search(r'"explorer-data">(.*?)<', html)[1]))
    assert "Backtest of model on history.csv" in html
    assert b"2024-01-03" in data and b"lot2" in data


def test_unscored_history_has_unknown_cost(cli):
    output = cli.write_inputs(make_traffic([0] * 3, rows=4)).backtest().out
    assert "cost is unknown" in output and "0 pages" not in output


def test_notes_go_to_stderr(cli):
    frame = make_traffic([0] * 3).astype({"time": object, "x": object}).iloc[::-1]
    frame.loc[5, "time"] = "soon"
    frame.loc[6, "x"] = "broken"
    frame.loc[7, "lot"] = None
    result = cli.write_inputs(
        frame, windows={"lots": {"batch": "lot"}, "counted": {"rows": 240}}
    ).backtest("--json")
    assert all(line.startswith("{") for line in result.out.splitlines())
    for note in (
        "rejected as bad_time",
        "of x do not fit",
        "no usable lot",
        "counted follows the order of the rows",
    ):
        assert note in result.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--window", "dayly"], "no window 'dayly'; did you mean 'daily'"),
        (["--segment", "region=suoth"], "did you mean 'region=south'"),
        (["--pages-per-month", "0"], "must be a number above 0"),
        (["--pages-per-month", "nan"], "must be a number above 0"),
        (["--pages-per-month", "2", "--json"], "not allowed with"),
        (["--pages-per-month", "2", "--window", "daily"], "one policy for all windows"),
        (["--pages-per-month", "2", "--unseen-from", "June"], "must be a day"),
        (["--unseen-from", "2024-01-03"], "add --pages-per-month"),
    ],
)
def test_bad_options_are_rejected(segmented_cli, options, message):
    assert message in segmented_cli.backtest(*options, status=2).err


@pytest.mark.parametrize("name", ["history.csv", "config.yaml", "baseline.json"])
def test_html_never_overwrites_input(segmented_cli, name):
    before = (segmented_cli.directory / name).read_bytes()
    assert (
        "would overwrite"
        in segmented_cli.backtest("--html", segmented_cli.directory / name, status=2).err
    )
    assert (segmented_cli.directory / name).read_bytes() == before


def test_unique_batch_ids_are_rejected(cli):
    frame = make_traffic([0], rows=11_000).assign(lot=lambda frame: frame.index)
    assert (
        "'lot' has 11,000 values in 11,000 rows"
        in cli.write_inputs(frame, {"batch": "lot"}).backtest(status=2).err
    )


def test_empty_batch_column_is_rejected(cli):
    assert (
        "no usable lot"
        in cli.write_inputs(make_traffic([0]).assign(lot=None), {"batch": "lot"})
        .backtest(status=2)
        .err
    )


def test_too_many_periods_are_rejected(cli, monkeypatch):
    cli.fit_baseline()
    width = Baseline.load(cli.directory / "baseline.json").frozen.layout.width
    monkeypatch.setattr(limits, "MAX_BACKTEST_COUNTS", width * 100)
    error = cli.write_inputs(make_traffic([0] * 5), {"every": "1h"}).backtest(status=2).err
    assert re.search(r"fills 120 periods or more, .* can hold 100;", error)


def test_zero_timestamps_expire(cli):
    frame = make_traffic([0] * 10)
    frame.loc[::100, "time"] = 0
    result = cli.write_inputs(frame).backtest("--json")
    assert "24 of 2,400 rows were rejected as expired" in result.err
    assert len(result.out.splitlines()) == 10


@pytest.mark.parametrize("time_section", [{}, {"field": "time"}])
def test_rows_window_needs_no_times(cli, time_section):
    frame = make_traffic([0, 2, 0]).drop(columns="time")
    reports = cli.write_inputs(frame, {"rows": 240}, time=time_section).read_reports()
    assert get_feature_values(reports, "status") == ["stable", "page", "stable"]
    assert {(report["start"], report["end"]) for report in reports} == {(None, None)}
    assert parse_totals(cli.backtest().out)[:2] == (1, 1)


def make_dated_traffic():
    """Return three days, with the time split into a date and an hour."""
    frame = make_traffic([0, 2, 0])
    times = pd.to_datetime(frame.pop("time"), unit="ms")
    return frame.assign(date=times.dt.date, hour=times.dt.hour)


def test_hourly_window_on_dates_fails(cli):
    cli.write_inputs(make_dated_traffic(), {"every": "1h"})
    assert "'date' holds dates" in cli.backtest("--time-field", "date", status=2).err


def test_time_field_joins_columns(cli):
    cli.write_inputs(make_dated_traffic(), {"every": "1h"})
    reports = cli.read_reports("--time-field", "date,hour")
    assert [report["rows"] for report in reports] == [10] * 72
    assert reports[25]["period"] == "2024-01-02T01:00+00:00"


def test_dates_skip_default_sudden_window(cli):
    windows = {"daily": {"every": "1d"}, "sudden": {"every": "5m", "history": "28d"}}
    result = cli.write_inputs(make_dated_traffic(), windows=windows).backtest("--time-field=date")
    assert "window sudden was left out" in result.err
    assert parse_totals(result.out)[:2] == (1, 1)


def test_daily_window_on_months_has_note(cli):
    frame = make_traffic([0, 0], every="MS")
    frame["time"] = pd.to_datetime(frame["time"], unit="ms").dt.strftime("%Y-%m")
    assert "holds months, so window w" in cli.write_inputs(frame).backtest().err
