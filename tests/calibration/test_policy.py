"""Persistence, mutes that end, and when a drift began."""

import pandas as pd
import pytest

from stream_psi.calibration.backtest import Backtest
from stream_psi.config import load_config
from stream_psi.config.monitor_spec import load_monitor_spec
from stream_psi.drift.policy import Policy
from stream_psi.drift.scorer import Scorer
from stream_psi.streaming.state import StreamState
from stream_psi.streaming.watermark import TriggerContext
from stream_psi.streaming.window_operator import WindowOperator
from stream_psi.streaming.window_store import InMemoryWindowStore
from stream_psi.tables import open_table
from tests.calibration.helpers import (
    find_paging_indices,
    get_feature_values,
    make_spikes,
    make_traffic,
)

RUNS = make_spikes(14, dict.fromkeys([1, 3, 4, 7, 8, 9, 10], 2))


@pytest.mark.parametrize("window", [{"every": "1d"}, {"batch": "lot"}, {"rows": 240}])
@pytest.mark.parametrize(
    ("persist", "pages"), [(1, [1, 3, 4, 7, 8, 9, 10]), (2, [4, 8, 9, 10]), (3, [9, 10]), (5, [])]
)
def test_persist_delays_page(cli, window, persist, pages):
    reports = cli.write_inputs(
        make_traffic(RUNS), window, policy={"persist": persist}
    ).read_reports()
    assert find_paging_indices(reports) == pages
    assert [
        index
        for index, status in enumerate(get_feature_values(reports, "status"))
        if status == "page"
    ] == [
        1,
        3,
        4,
        7,
        8,
        9,
        10,
    ]
    assert all(
        get_feature_values(reports, "alert_level")[index] == 1 for index in {1, 3, 7} - set(pages)
    )


def test_feature_persist_overrides_policy(cli):
    frame = make_traffic(RUNS).assign(steady=lambda frame: frame["x"])
    reports = cli.write_inputs(
        frame, policy={"persist": 3, "features": {"steady": {"persist": 2}}}
    ).read_reports()
    assert (find_paging_indices(reports), find_paging_indices(reports, "steady")) == (
        [9, 10],
        [4, 8, 9, 10],
    )


def test_withheld_window_keeps_streak(cli):
    frame = make_traffic([0, 2, 2, 2, 0], rows=[240, 240, 3, 240, 240])
    assert find_paging_indices(cli.write_inputs(frame, policy={"persist": 2}).read_reports()) == [3]


def test_rolling_persist_counts_steps(cli):
    frame = make_traffic([0, 0, 3, 3, 0, 0])
    window = {"span": "24h", "every": "1h"}
    immediate = find_paging_indices(cli.write_inputs(frame, window).read_reports())
    waiting = find_paging_indices(
        cli.write_inputs(frame, window, policy={"persist": 6}).read_reports()
    )
    assert waiting == immediate[5:] != []


@pytest.mark.parametrize(
    "window", [{"every": "1d"}, {"batch": "lot"}, {"span": "1d", "every": "1d"}]
)
def test_mute_covers_earlier_windows(cli, window):
    policy = {"features": {"x": {"mute": "2024-01-04T12:00:00Z"}}}
    reports = cli.write_inputs(
        make_traffic([0, 2, 2, 2, 2, 0]), window, policy=policy
    ).read_reports()
    assert get_feature_values(reports, "status")[1:5] == ["page"] * 4
    assert find_paging_indices(reports) == [3, 4]
    assert get_feature_values(reports, "crossing")[:4] == [None, None, None, "page"]
    assert (
        "x is muted in the windows that end before 2024-01-04T12:00:00+00:00" in cli.backtest().err
    )


@pytest.mark.parametrize(
    ("mute", "pages"), [(True, []), ("2999-01-01", []), ("2020-01-01", [1, 2]), (False, [1, 2])]
)
def test_mute_outside_history_is_total(cli, mute, pages):
    assert (
        find_paging_indices(
            cli.write_inputs(
                make_traffic([0, 2, 2, 0]), policy={"features": {"x": {"mute": mute}}}
            ).read_reports()
        )
        == pages
    )


def test_mute_expiry_pages_once(cli):
    cli.write_inputs(
        make_traffic([0, 2]), policy={"features": {"x": {"mute": "2024-01-03T12:00:00Z"}}}
    )
    spec = load_monitor_spec(load_config(cli.config), "model")
    store = InMemoryWindowStore()
    operator = WindowOperator(
        spec, Scorer(spec.baseline, spec.policy), StreamState(), lambda _: store
    )
    ends_ms = pd.Timestamp("2024-01-03T12:00:00Z").value // 10**6
    operator.merge_aggregate(
        Backtest(spec, open_table(cli.table), None, ends_ms - 1).aggregate, ends_ms - 1
    )
    outcomes = []
    for now_ms in (ends_ms - 1, ends_ms, ends_ms + 1):
        list(operator.fire_windows(TriggerContext(now_ms, now_ms, now_ms, 0, True)))
        outcomes.append(
            (
                store.get_alert_state().current.level[0, 0],
                store.get_alert_state().crossings[1, 0, 0],
            )
        )
    assert outcomes == [(0, 0), (2, 1), (2, 1)]


def test_drift_since_is_first_warning(cli):
    frame = make_traffic([0, 0.42, 2, 2, 2, 0, 2], rows=[2000, 2000, 2000, 3, 2000, 2000, 2000])
    reports = cli.write_inputs(frame).read_reports()
    assert get_feature_values(reports, "status") == [
        "stable",
        "warn",
        "page",
        None,
        "page",
        "stable",
        "page",
    ]
    second = "2024-01-02T00:00:00+00:00"
    seventh = "2024-01-07T00:00:00+00:00"
    scored = reports[:3] + reports[4:]
    assert get_feature_values(scored, "drift_since") == [
        None,
        second,
        second,
        second,
        None,
        seventh,
    ]
    assert get_feature_values(reports, "drift_since", "steady") == [None] * 7


@pytest.mark.parametrize(
    ("feature", "page", "persist"),
    [("emb:norm", 0.9, 3), ("emb:residual", 0.7, 3), ("ember", 0.5, 3), ("x", 0.25, 1)],
)
def test_most_specific_key_wins(feature, page, persist):
    features = {"em*": {"page": 0.5, "persist": 3}, "emb": {"page": 0.7}, "emb:norm": {"page": 0.9}}
    policy = Policy(features=features)
    assert (policy.get_thresholds(feature)[1], policy.get_persistence(feature)) == (page, persist)


def test_unmatched_keys_are_found():
    policy = Policy(features={"emb": {"mute": True}, "z*": {"mute": True}, "x": {"mute": True}})
    assert policy.find_unmatched_keys(["emb:norm", "x"]) == ["z*"]


def test_default_keys_keep_version():
    assert Policy(max_volume_ratio=2, max_outside_ratio=0.1).version == Policy().version
    changed = Policy(max_missing_increase=0.3)
    assert Policy(**changed.content).version == changed.version != Policy().version
