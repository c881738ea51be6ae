"""The start of a monitor's traffic, and the replacement of its baseline."""

from dataclasses import replace

import pytest

from stream_psi.drift.explanation import Explanation
from stream_psi.store.explanations import ResultKey, store_explanations
from stream_psi.store.sql_window_store import get_window_store_id
from tests.streaming.simulation import (
    DAILY,
    DAY,
    HOUR,
    MINUTE,
    START,
    Event,
    Simulation,
    get_status,
    make_baseline,
    make_cycle,
    make_day,
    make_days,
    make_events,
)

TIME_WINDOWS = {"daily": {"every": "1d"}, "rolling": {"span": "24h", "every": "3h"}}
NEW_BASELINE = make_baseline(x=2)
EARLIER_ROWS = {
    "stamped 0": [Event(0)] * 300,
    "clocks that start at 0": make_events(0, MINUTE, 30, shift=3),
    "a trial": make_events(START - 9 * HOUR, MINUTE, 20),
    "a load test": make_events(START - 9 * DAY, HOUR, 2000),
}


@pytest.mark.parametrize("before", EARLIER_ROWS)
def test_launch_after_earlier_rows_is_partial(tmp_path, before):
    simulation = Simulation(
        tmp_path, TIME_WINDOWS, now_ms=START + 12 * HOUR, backfill=EARLIER_ROWS[before]
    )
    simulation.publish_live(make_cycle(simulation.now_ms, START + 2 * DAY), step_ms=3 * HOUR)
    assert not simulation.has_crossing()
    simulation.publish_live(make_day(2, shift=1) + make_day(3)[:20], step_ms=3 * HOUR)
    assert list(map(get_status, simulation.get_reports("daily")))[-3:] == [
        "inconclusive",
        "stable",
        "page",
    ]
    assert [simulation.count_pages(window) for window in TIME_WINDOWS] == [1, 1]


def test_whole_day_after_trial_pages(tmp_path):
    simulation = Simulation(tmp_path, TIME_WINDOWS, backfill=EARLIER_ROWS["a trial"])
    simulation.publish_live(make_day(0, shift=1)[1:] + make_day(1)[:20], step_ms=6 * HOUR)
    assert simulation.count_pages("daily") == 1


def test_late_backfill_keeps_first_day_partial(tmp_path):
    simulation = Simulation(tmp_path, TIME_WINDOWS, now_ms=START + 12 * HOUR)
    events = make_cycle(START + 12 * HOUR, START + 2 * DAY)
    simulation.publish_live(events[:120], step_ms=HOUR)
    simulation.publish(make_cycle(START - 9 * DAY, START - 7 * DAY))
    simulation.publish_live(events[120:], step_ms=3 * HOUR)
    assert not simulation.has_crossing()


@pytest.mark.parametrize("every", [DAY, 7 * DAY])
def test_small_periodic_job_pages(tmp_path, every):
    simulation = Simulation(tmp_path, {"daily": {"every": "1d"}})
    for run, shift in enumerate([0, 3]):
        simulation.publish_live(
            make_events(START + run * every + 2 * HOUR, MINUTE, 60, shift), step_ms=every // 4
        )
    simulation.advance_clock(DAY)
    assert simulation.count_pages("daily") == 1


def test_old_model_rows_after_reload_do_not_page(tmp_path):
    simulation = Simulation(tmp_path, {"daily": {"every": "1d"}}, now_ms=START + DAY)
    for day_index, shift in enumerate([0, 0, 0, 2, 0]):
        simulation.advance_clock(
            START + (day_index + 1) * DAY + 2 * HOUR - simulation.now_ms, step_ms=12 * HOUR
        )
        if day_index == 1:
            simulation.deploy({"daily": {"every": "1d"}}, baseline=NEW_BASELINE)
        simulation.publish(
            make_day(day_index, shift)
            if day_index != 2
            else make_day(2)[:33] + make_day(2, shift=2)[33:]
        )
        simulation.advance_clock(15 * MINUTE, step_ms=5 * MINUTE)
        assert simulation.count_pages("daily") == (day_index == 4)


def test_replay_pages_after_refit(tmp_path):
    simulation = Simulation(
        tmp_path, TIME_WINDOWS, now_ms=START + 400 * DAY, backfill=make_day(0) + make_day(1)
    )
    simulation.drain(500)
    simulation.deploy(TIME_WINDOWS, baseline=NEW_BASELINE)
    simulation.advance_clock(HOUR)
    assert not simulation.has_crossing()
    simulation.publish(make_day(2, shift=2) + make_day(3) + make_day(4)[:50])
    simulation.advance_clock(10 * MINUTE, step_ms=2 * MINUTE)
    assert [
        (simulation.get_level(window), simulation.count_pages(window)) for window in TIME_WINDOWS
    ] == [(2, 1), (2, 1)]


def test_rollback_clears_old_page(tmp_path, monkeypatch):
    simulation = Simulation(tmp_path, TIME_WINDOWS)
    simulation.publish_live(
        make_day(0) + make_day(1, shift=2) + make_day(2, shift=2)[:100], step_ms=6 * HOUR
    )
    assert [simulation.get_level(window) for window in TIME_WINDOWS] == [2, 2]
    simulation.deploy(TIME_WINDOWS, baseline=NEW_BASELINE)
    simulation.publish_live(
        make_day(2, shift=2)[100:] + make_day(3, shift=2) + make_day(4, shift=2)[:200],
        step_ms=6 * HOUR,
    )
    simulation.deploy(TIME_WINDOWS)
    simulation.run_checkpoint()
    assert [simulation.get_level(window) for window in TIME_WINDOWS] == [0, 0]
    simulation.publish_live(
        make_day(4)[200:] + make_day(5) + make_day(6, shift=1) + make_day(7, shift=1)[:50],
        step_ms=6 * HOUR,
    )
    assert [
        (simulation.get_level(window), simulation.count_pages(window)) for window in TIME_WINDOWS
    ] == [(2, 2), (2, 2)]


@pytest.mark.parametrize("start", ["earliest", "latest"])
@pytest.mark.parametrize(
    ("hour", "get_mean"),
    [
        pytest.param(2, lambda day_index: 0.01 * day_index, id="similar at 02:00"),
        pytest.param(2, lambda day_index: -0.3 * day_index, id="changed at 02:00"),
    ],
)
def test_daily_refit_pages_within_a_day(tmp_path, start, hour, get_mean):
    simulation = Simulation(tmp_path, DAILY)
    events = make_days(range(4), shift=1, row_count=1200)
    for day_index in range(3):
        reload_ms = START + day_index * DAY + hour * HOUR
        simulation.publish_live(
            select_events(events, simulation.now_ms, reload_ms - 1), step_ms=2 * HOUR
        )
        assert simulation.get_level("daily") == 2 * (day_index > 0)
        simulation.deploy(DAILY, start=start, baseline=make_baseline(x=get_mean(day_index + 1)))


def select_events(events, after_ms, through_ms):
    return [event for event in events if after_ms < event.time_ms <= through_ms]


@pytest.mark.parametrize("start", ["earliest", "latest"])
@pytest.mark.parametrize("mean", [0, 0.02])
def test_page_survives_refit_with_new_column(tmp_path, start, mean):
    windows = TIME_WINDOWS | {"per_200": {"rows": 200}}
    simulation = Simulation(tmp_path, windows, partition_count=1)
    events = make_days(range(3)) + make_days(range(3, 7), shift=3)
    simulation.publish_live(select_events(events, 0, START + 4 * DAY + 12 * HOUR), step_ms=6 * HOUR)
    simulation.deploy(windows, start=start, baseline=make_baseline(x=mean, y=0))
    remaining = select_events(events, simulation.now_ms, START + 7 * DAY)
    levels = set()
    while simulation.get_lag() or remaining:
        levels |= {simulation.get_level(name) for name in windows}
        if simulation.get_lag():
            simulation.run_checkpoint({0: 300})
        else:
            simulation.publish_live(remaining[:100], step_ms=6 * HOUR)
            del remaining[:100]
    assert levels == {2}
    assert [simulation.count_pages(name) for name in TIME_WINDOWS] == [1, 1]
    assert simulation.get_level("daily", feature_index=1) == 0


def test_accepting_a_shift_resolves_only_it(tmp_path):
    simulation = Simulation(tmp_path, DAILY, baseline=make_baseline(x=0, y=0))
    events = [replace(event, y=event.x) for event in make_days(range(4), shift=1)]
    simulation.publish_live(events[:600], step_ms=6 * HOUR)
    simulation.deploy(DAILY, baseline=make_baseline(x=1, y=0))
    assert [simulation.get_level("daily", index) for index in (0, 1)] == [0, 2]
    simulation.publish_live(events[600:], step_ms=6 * HOUR)
    assert [simulation.get_level("daily", index) for index in (0, 1)] == [0, 2]


@pytest.mark.parametrize("hour", [2, 6, 12, 22])
def test_rollout_then_second_refit_does_not_page(tmp_path, hour):
    rollout_ms = START + DAY + hour * HOUR
    simulation = Simulation(tmp_path, TIME_WINDOWS)
    simulation.publish_live(select_events(make_days(range(2)), 0, rollout_ms), step_ms=2 * HOUR)
    simulation.deploy(TIME_WINDOWS, baseline=make_baseline(x=3))
    simulation.drain(500)
    simulation.deploy(TIME_WINDOWS, baseline=make_baseline(x=3, y=0))
    new_events = select_events(make_days(range(4), shift=3), rollout_ms, START + 4 * DAY)
    simulation.publish_live(new_events, step_ms=6 * HOUR)
    assert not simulation.has_crossing()


def test_each_period_has_one_report_in_force(tmp_path):
    simulation = Simulation(tmp_path, DAILY, now_ms=START + DAY, backfill=make_day(0))
    baselines = [make_baseline(), NEW_BASELINE, make_baseline()]
    for day_index, baseline in enumerate(baselines, 1):
        simulation.deploy(DAILY, baseline=baseline)
        simulation.publish_live(make_day(day_index), step_ms=6 * HOUR)
        simulation.advance_clock(HOUR, step_ms=30 * MINUTE)
    reports = simulation.get_reports("daily")
    in_force = [(each["period"], each["baseline_id"]) for each in reports if each["in_force"]]
    assert in_force == [
        (f"2026-06-0{day}", baseline.id)
        for day, baseline in enumerate([baselines[0], *baselines], 1)
    ]
    assert len(reports) == 7


def test_kept_page_keeps_its_explanation(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(make_day(0, shift=1) + make_day(1, shift=1)[:100], step_ms=6 * HOUR)
    key = simulation.get_snapshot("daily").state.evaluated_key
    answers = {("all", "x"): Explanation(feature="x", conclusion="everywhere")}
    with simulation.store.database.begin_write() as connection:
        result_key = ResultKey(get_window_store_id(simulation.spec, "daily"), key)
        store_explanations(connection, result_key, answers)
    simulation.deploy(DAILY, baseline=make_baseline(x=0, y=0))
    simulation.drain(500)
    assert simulation.get_snapshot("daily").explanations == answers


def test_second_replay_pages_in_new_stream(tmp_path):
    simulation = Simulation(tmp_path, DAILY, now_ms=START + 400 * DAY)
    simulation.publish(make_days(range(5)))
    simulation.drain(2000)
    simulation.deploy(DAILY, start="latest", where={"version": "v2"})
    simulation.run_checkpoint()
    simulation.publish(make_day(0) + make_day(1, shift=1) + make_day(2))
    simulation.drain(2000)
    assert simulation.count_pages("daily") == 1
