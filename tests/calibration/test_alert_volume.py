"""Pages and incidents, counted again from the reports; and the shuffle."""

import itertools
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom

from stream_psi.calibration import backtest
from stream_psi.calibration.alert_volume import summarize_alerts
from stream_psi.calibration.backtest import Backtest
from stream_psi.calibration.permutation import RowPermuter
from stream_psi.config import load_config
from stream_psi.config.monitor_spec import load_monitor_spec
from stream_psi.tables import open_table
from stream_psi.tables.base import Table
from tests.calibration.helpers import find_paging_indices, make_spikes, make_traffic, parse_totals

ALL_KINDS = {
    "daily": {"every": "1d"},
    "rolling": {"span": "2d", "every": "6h"},
    "lots": {"batch": "lot"},
    "counted": {"rows": 1000},
}


def parse_rates(output, name):
    return list(map(float, re.search(rf"^{name} +([\d. ]+)$", output, re.MULTILINE)[1].split()))


def create_backtest(cli):
    return Backtest(
        load_monitor_spec(load_config(cli.config), "model"),
        open_table(cli.table),
        None,
        2 * 10**12,
    )


@pytest.fixture
def small_chunks(monkeypatch):
    read = Table.read

    def read_in_chunks(*arguments):
        for rows in read(*arguments):
            pieces = np.arange(rows.row_count) // 500
            yield from (rows.filter(pieces == piece) for piece in range(pieces[-1] + 1))

    monkeypatch.setattr(Table, "read", read_in_chunks)
    monkeypatch.setattr(backtest, "RowPermuter", partial(RowPermuter, buffer_bytes=12_000))


@pytest.mark.parametrize("seed", range(4))
def test_daily_pages_equal_paging_days(cli, seed):
    random = np.random.default_rng(seed)
    zone = "America/New_York"
    frame = make_traffic(
        2 * (random.random(61) < 0.5), ["2024-02-10", "2024-10-01"][seed % 2], zone=zone
    )
    frame["steady"] += 2 * np.repeat(random.random(61) < 0.2, 240)
    reports = cli.write_inputs(frame, zone=zone).read_reports()
    output = cli.backtest().out
    days = {name: set(find_paging_indices(reports, name)) for name in ("x", "steady")}
    for name, subset in (days | {"overall": days["x"] | days["steady"]}).items():
        runs = sum(day - 1 not in subset for day in subset)
        assert parse_rates(output, name)[:2] == pytest.approx(
            np.array([len(subset), runs]) * 365.25 / 12 / 61, abs=0.051
        )
    assert parse_totals(output)[:2] == (len(subset), runs)


def test_rolling_incident_pages_daily(cli):
    frame = make_traffic(make_spikes(20, dict.fromkeys([5, 6, 7], 3)))
    rolling = {"span": "24h", "every": "1h"}
    hours = len(find_paging_indices(cli.write_inputs(frame, rolling).read_reports()))
    assert 72 < hours <= 96
    assert parse_totals(cli.backtest().out)[:2] == (4, 1)
    assert parse_totals(
        cli.write_inputs(frame, windows={"a": rolling, "b": {"every": "1d"}}).backtest().out
    )[:2] == (4, 1)


def test_each_incident_is_a_page(cli):
    frame = make_traffic(make_spikes(24, {3: 2, 4: 2, 9: 2, 15: 2}), every="h")
    for window in ({"every": "1h"}, {"batch": "lot"}):
        output = cli.write_inputs(frame, window).backtest().out
        assert parse_totals(output)[:2] == (3, 3)
        assert "Cost in all, over 1 day" in output


def test_long_gap_does_not_lower_rate(cli):
    parts = [
        make_traffic(make_spikes(10, {5: 2})),
        make_traffic([0] * 10, "2024-09-01"),
        make_traffic([0], "2025-06-01", rows=1),
    ]
    assert "Cost a month, over 20 days" in cli.write_inputs(pd.concat(parts)).backtest().out


def test_shuffle_removes_only_time_effects(cli):
    assert parse_totals(
        cli.write_inputs(make_traffic(make_spikes(60, {9: 2, 30: 2}))).backtest().out
    ) == (2, 2, 0, 0)
    assert parse_totals(cli.write_inputs(make_traffic([2] * 30)).backtest().out) == (30, 1, 30, 1)
    output = (
        cli.write_inputs(make_traffic([0] * 200, rows=30), policy={"false_alarm_rate": None})
        .backtest()
        .out
    )
    real, _, shuffled, _ = parse_totals(output)
    assert real > 100 and shuffled == pytest.approx(real, rel=0.2)
    assert "Shuffling leaves half or more" in output
    assert cli.backtest().out == output


@pytest.mark.usefixtures("small_chunks")
def test_shuffle_keeps_window_sizes(cli):
    frame = make_traffic(np.linspace(0, 3, 12), rows=range(100, 700, 50)).assign(
        region=lambda f: f["steady"] > 0
    )
    cli.fit_baseline(frame, "--segment", "region")
    frame.loc[::50, "lot"] = None
    frame.loc[7, "time"] = 0
    counted = create_backtest(
        cli.write_inputs(frame.sample(frac=1, random_state=1), windows=ALL_KINDS)
    )
    for real, permuted in zip(
        counted.compute_series(), counted.compute_permuted_series(), strict=True
    ):
        assert (real.periods, real.row_counts[:, 0].tolist()) == (
            permuted.periods,
            permuted.row_counts[:, 0].tolist(),
        )
        assert real.psi.tolist() != permuted.psi.tolist()
        if real.name in ("daily", "counted"):
            assert real.row_counts.sum(axis=0).tolist() == permuted.row_counts.sum(axis=0).tolist()


@pytest.mark.usefixtures("small_chunks")
def test_chunked_shuffle_is_uniform(cli):
    frame = make_traffic([0] * 300, rows=50).assign(
        half=lambda frame: np.where(frame.index < 7500, "early", "late")
    )
    cli.fit_baseline(frame, "--segment", "half")
    (permuted,) = create_backtest(cli.write_inputs(frame)).compute_permuted_series()
    expected = hypergeom(15_000, 7500, 50)
    for days in np.split(permuted.row_counts[:, 1], 2):
        assert days.mean() == pytest.approx(expected.mean(), abs=1)
        assert days.std() == pytest.approx(expected.std(), rel=0.2)


@pytest.mark.usefixtures("small_chunks")
def test_expiry_is_independent_of_order(cli):
    frame = pd.concat([make_traffic([0] * 3, first) for first in ("2020-01-01", "2024-01-01")])
    outlier = frame.iloc[:1].assign(time=0)
    outcomes = []
    for parts in itertools.permutations([frame.iloc[:720], frame.iloc[720:], outlier]):
        outcomes.append(cli.write_inputs(pd.concat(parts)).read_reports())
        assert "1 of 1,441 rows were rejected as expired" in cli.backtest().err
    assert sum(report["rows"] for report in outcomes[0]) == 1440
    assert all(reports == outcomes[0] for reports in outcomes)


def test_shuffle_does_not_reread_table(cli):
    counted = create_backtest(cli.write_inputs(make_traffic([0] * 3)))
    cli.table.unlink()
    (permuted,) = counted.compute_permuted_series()
    assert permuted.row_counts[:, 0].tolist() == [240] * 3


def test_summary_matches_command(cli):
    frame = make_traffic(make_spikes(20, dict.fromkeys([5, 6, 12], 2)))
    cli.write_inputs(frame, windows=ALL_KINDS)
    summary = summarize_alerts(create_backtest(cli).iter_results())
    totals = (summary.page_count, len(summary.incidents))
    assert totals == parse_totals(cli.backtest().out)[:2]
    assert [incident.features for incident in summary.incidents] == [["x"], ["x"]]
