"""`backtest --pages-per-month`."""

import re

import numpy as np
import pytest
import yaml

from stream_psi.calibration import threshold_search
from stream_psi.calibration.backtest import Backtest
from stream_psi.config import load_config
from stream_psi.config.monitor_spec import load_monitor_spec
from stream_psi.drift.policy import Policy
from stream_psi.drift.scorer import Scorer
from stream_psi.tables import open_table
from tests.calibration.helpers import find_paging_indices, make_spikes, make_traffic, parse_totals

MONTH = 365.25 / 12


def make_noisy_traffic(seed=1, days=90):
    return make_traffic(np.random.default_rng(seed).normal(0, 0.5, days))


def parse_policy(output):
    return Policy(**yaml.safe_load(output)["policy"])


def parse_rates(output, part):
    """Pages and incidents a month: the present policy's, then the proposal's."""
    return list(map(float, re.search(rf"# {part}, \S+ to \S+ (.*)", output)[1].split()))


@pytest.mark.parametrize(("seed", "rate"), [(1, 1), (2, 2), (3, 4), (4, 0.6)])
def test_pasted_proposal_matches_figures(cli, seed, rate):
    before = find_paging_indices(cli.write_inputs(make_noisy_traffic(seed)).read_reports())
    output = cli.backtest("--pages-per-month", rate).out
    cli.paste_policy(output)
    after = find_paging_indices(cli.read_reports())
    for part, days in (("fitted", range(60)), ("unseen", range(60, 90))):
        expected = []
        for subset in (
            {day for day in paging_days if day in days} for paging_days in (before, after)
        ):
            expected += [len(subset), sum(day - 1 not in subset for day in subset)]
        assert parse_rates(output, part) == pytest.approx(
            np.array(expected) * MONTH / len(days), abs=0.0051
        )
    assert parse_rates(output, "fitted")[2] <= rate < parse_rates(output, "fitted")[0]
    assert ("OVER THE TARGET" in output) == (parse_rates(output, "unseen")[2] > rate)
    assert list(parse_policy(output).features) == ["x"]
    runs = np.split(before, np.flatnonzero(np.diff(before) > 1) + 1)
    missed = sum(not set(run) & set(after) for run in runs)
    assert f"It misses {missed} of the present policy's {len(runs)} incidents" in output


def test_holdout_does_not_affect_proposal(cli):
    frame = make_noisy_traffic()
    options = ("--pages-per-month", 2, "--unseen-from", "2024-02-20")
    stable = cli.write_inputs(frame).backtest(*options).out
    frame.loc[50 * 240 :, ["x", "steady"]] += 3
    drifted = cli.write_inputs(frame).backtest(*options).out
    assert (parse_policy(drifted), parse_rates(drifted, "fitted")) == (
        parse_policy(stable),
        parse_rates(stable, "fitted"),
    )
    assert "The unseen 40 days had 40 pages in 1 incident: OVER THE TARGET" in drifted
    assert re.search(r"The pages come from .*steady \(30\.4\)", drifted)


def test_raised_threshold_costs_one_page(cli):
    # Pairs of days at PSI 0.55, 0.85, 1.3 and 1.9: 8 pages, 4 with persist 2, and none with 3.
    peaks = {
        day + offset: shift
        for day, shift in {5: 0.77, 15: 0.97, 25: 1.2, 35: 1.5}.items()
        for offset in (0, 1)
    }
    cli.write_inputs(make_traffic(make_spikes(90, peaks), rows=2000))
    fitted = [
        parse_rates(cli.backtest("--pages-per-month", n * MONTH / 60).out, "fitted")[2]
        for n in (4.5, 5.5, 8.5)
    ]
    assert np.rint(np.array(fitted) * 60 / MONTH).tolist() == [0, 4, 8]


def test_setting_follows_drift_shape(cli):
    frame = make_traffic(make_spikes(90, dict.fromkeys(range(3, 90, 6), 2)), rows=1000)
    frame["steady"] += 0.6 * np.repeat(np.arange(90) % 20 >= 12, 1000)
    output = cli.write_inputs(frame).backtest("--pages-per-month", 1).out
    features = yaml.safe_load(output)["policy"]["features"]
    assert features["x"] == {"persist": 2}
    assert list(features["steady"]) == ["page"] and 0.3 < features["steady"]["page"] <= 0.6


@pytest.mark.parametrize(
    "window", [{"every": "1d"}, {"span": "24h", "every": "6h"}, {"batch": "lot"}]
)
def test_simulated_levels_match_replay(cli, window):
    frame = (
        make_noisy_traffic(days=30)
        .assign(region=lambda frame: np.where(frame.index % 5, "large", "small"))
        .iloc[100:]
    )
    cli.fit_baseline(
        make_traffic([0] * 28, seed=0).assign(
            region=lambda f: np.where(f.index % 5, "large", "small")
        ),
        "--segment=region",
    )
    cli.write_inputs(frame.drop(range(2403, 2640)), window)
    spec = load_monitor_spec(load_config(cli.config), "model")
    backtest = Backtest(spec, open_table(cli.table), None, 2 * 10**12)
    (series,) = backtest.compute_series()
    candidates = threshold_search.list_candidates(spec.policy, spec.windows["w"].pane_count)[::3]
    simulated = threshold_search.simulate_paging(
        Scorer(spec.baseline, spec.policy), series, len(series.periods), candidates, np.arange(2)
    )
    assert len({subset.tobytes() for subset in simulated.swapaxes(0, 1)}) > 5
    for index, candidate in enumerate(candidates):
        (replayed,) = backtest.compute_series(Policy(**candidate._asdict()))
        assert (simulated[:, index] == (replayed.level[:, :, :2] == 2).any(axis=1)).all(), candidate


def test_budget_covers_all_windows(cli):
    windows = {
        "daily": {"every": "1d"},
        "rolling": {"span": "24h", "every": "6h"},
        "lots": {"batch": "lot"},
    }
    output = (
        cli.write_inputs(make_noisy_traffic(), windows=windows).backtest("--pages-per-month", 3).out
    )
    assert 0 < parse_rates(output, "fitted")[2] <= 3
    cli.paste_policy(output)
    again = cli.backtest("--pages-per-month", 3).out
    assert parse_policy(again) == parse_policy(output)
    assert parse_rates(again, "unseen")[:2] == parse_rates(output, "unseen")[2:]


def test_proposal_keeps_other_settings(cli):
    policy = {
        "page": 0.05,
        "min_rows": 50,
        "features": {"x": {"page": 0.06}, "steady": {"warn": 0.02, "mute": "2030-01-01"}},
    }
    proposed = parse_policy(
        cli.write_inputs(make_traffic([0] * 60), policy=policy)
        .backtest("--pages-per-month", 30)
        .out
    )
    assert [proposed.get_thresholds(name) for name in ("x", "steady")] == [
        (0.1, 0.25),
        (0.02, 0.25),
    ]
    assert (proposed.min_rows, proposed.features["steady"].mute.year) == (50, 2030)


def test_expiring_mute_is_ignored(cli):
    def get_proposed_setting(mute):
        cli.write_inputs(make_noisy_traffic(), policy={"features": {"x": {"mute": mute}}})
        policy = parse_policy(cli.backtest("--pages-per-month", 2).out)
        return policy.get_thresholds("x")[1], policy.get_persistence("x")

    assert (
        get_proposed_setting("2999-01-01")
        == get_proposed_setting(False)
        != get_proposed_setting(True)
        == (0.25, 1)
    )


@pytest.mark.parametrize(
    "name",
    [
        "no",
        "0x1F",
        "a: b # c",
        "<<",
        "*star",
        'it\'s "so"',
        "Zürich 温度",
        "a\x1b[2J\nb",
        "w " * 90 + "w",
    ],
)
def test_any_feature_name_round_trips(cli, name):
    cli.fit_baseline(make_traffic([0] * 28, seed=0).rename(columns={"x": name}))
    output = (
        cli.write_inputs(make_noisy_traffic().rename(columns={"x": name}))
        .backtest("--pages-per-month", 2)
        .out
    )
    before = cli.backtest().out
    assert "\x1b" not in output + before
    cli.paste_policy(output)
    assert list(load_config(cli.config).monitors["model"].policy.features) == [name]
    assert parse_totals(cli.backtest().out)[0] < parse_totals(before)[0]


def test_unreachable_budget_is_rejected(cli):
    result = cli.write_inputs(make_traffic([3] * 60)).backtest("--pages-per-month", 2, status=1)
    assert result.out == ""
    assert "--pages-per-month 2 cannot be met" in result.err
    assert re.search(r"The pages come from x \(2\d\.\d\)\.", result.err)


@pytest.mark.parametrize(
    ("days", "window", "options", "cause"),
    [
        (15, {"every": "1h"}, [5], "fitted part has 10 days and 240 scored windows"),
        (60, {"every": "1w"}, [5], "fitted part has 42 days and 6 scored windows"),
        (60, {"span": "14d", "every": "1d"}, [5], "needs 14 days and 14 windows"),
        (60, {"every": "1d"}, [0.25], "needs 122 days"),
        (60, {"every": "1d"}, [5, "--unseen-from", "2024-02-27"], "unseen part has 3 days"),
        (
            60,
            {"every": "1d"},
            [5, "--unseen-from", "0001-01-01"],
            "fitted part has 0 days and 0 scored",
        ),
        (
            60,
            {"every": "1d"},
            [5, "--unseen-from", "9999-12-31"],
            "unseen part has 0 days and 0 scored",
        ),
        (60, {"every": "10m"}, [5], "0 scored windows"),
    ],
)
def test_short_history_is_rejected(cli, days, window, options, cause):
    result = cli.write_inputs(make_traffic([0] * days), window).backtest(
        "--pages-per-month", *options, status=2
    )
    assert "too short to calibrate" in result.err and cause in result.err
