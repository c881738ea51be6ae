"""Alert levels and crossings."""

from itertools import pairwise

import numpy as np
import pytest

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
    make_events,
)

TIME_WINDOWS = DAILY | {"rolling": {"span": "24h", "every": "1h"}}


def test_daily_cycle_never_pages(tmp_path):
    simulation = Simulation(tmp_path, TIME_WINDOWS, now_ms=START + 12 * HOUR)
    events = make_cycle(START + 12 * HOUR, START + 4 * DAY)
    simulation.publish_live(events[:1095])
    # Just after midnight the open day is all night.
    assert simulation.get_snapshot("daily").provisional.psi[0, 0] > 1
    simulation.now_ms += 7 * HOUR
    simulation.publish(events[1095:1305])
    simulation.restart()
    simulation.drain(20)
    simulation.publish_live(events[1305:])
    simulation.advance_clock(3 * DAY, step_ms=HOUR)
    assert list(map(get_status, simulation.get_reports("daily"))) == [
        "inconclusive",
        "stable",
        "stable",
        "stable",
        "too_few_rows",
    ]
    assert not simulation.has_crossing()


def test_hovering_psi_is_one_page(tmp_path):
    simulation = Simulation(tmp_path, {"rolling": {"span": "2h", "every": "1h"}})
    shifts = [0, 0, *[0.55, 0.55, 0.48, 0.48] * 8, 0, 0, 0]
    simulation.publish_live(
        [
            event
            for hour, shift in enumerate(shifts)
            for event in make_events(START + hour * HOUR, HOUR, 500, shift)
        ]
    )
    statuses = [result.status[0, 0] for _, result in simulation.results]
    assert np.count_nonzero(np.diff(np.equal(statuses, 2))) == 16
    assert (simulation.count_pages("rolling"), simulation.get_level("rolling")) == (1, 0)
    results = [result for _, result in simulation.results]
    expected_periods = [
        result.period
        for previous, result in pairwise(results)
        if result.max_raised_level.any()
        or ((previous.alert_level == 2) & (result.alert_level < 2)).any()
        or result is results[-1]
    ]
    assert [report["period"] for report in simulation.get_reports("rolling")] == expected_periods


def test_only_stable_window_resolves_page(tmp_path):
    simulation = Simulation(tmp_path, TIME_WINDOWS)
    simulation.publish_live(make_day(0) + make_day(1, shift=1), step_ms=HOUR)
    simulation.advance_clock(5 * DAY, step_ms=2 * HOUR)
    for window in TIME_WINDOWS:
        assert (
            simulation.get_level(window),
            simulation.count_pages(window),
            simulation.get_snapshot(window).latest[1].row_count,
        ) == (
            2,
            1,
            0,
        )
    assert simulation.get_snapshot("daily").evaluated.period == "2026-06-02"
    simulation.publish_live([Event(simulation.now_ms)] * 3)
    simulation.publish_live(make_day(8) + make_day(9)[:50], step_ms=HOUR)
    assert [
        (simulation.get_level(window), simulation.count_pages(window)) for window in TIME_WINDOWS
    ] == [(0, 1), (0, 1)]


@pytest.mark.parametrize(("newest_shift", "pages"), [(0, 0), (1, 1)])
@pytest.mark.parametrize("age", [HOUR, 100 * DAY])
def test_backfill_alerts_on_newest_only(tmp_path, newest_shift, pages, age):
    shifts = {4: 1, 5: 1, 17: 1, 28: 1, 29: newest_shift}
    backfill = [
        Event(event.time_ms, event.x, f"lot-{day_index}", event.site)
        for day_index in range(30)
        for event in make_day(day_index, shifts.get(day_index, 0))
    ]
    windows = TIME_WINDOWS | {"lot": {"batch": "lot"}, "per_400": {"rows": 400}}
    simulation = Simulation(
        tmp_path, windows, partition_count=1, now_ms=START + 30 * DAY + age, backfill=backfill
    )
    simulation.drain(700)
    simulation.advance_clock(20 * MINUTE, step_ms=MINUTE)
    for window in ("daily", "lot", "per_400"):
        paging = [
            day_index
            for day_index, report in enumerate(simulation.get_reports(window))
            if get_status(report) == "page"
        ]
        assert paging == [day_index for day_index, shift in shifts.items() if shift]
    for window in windows:
        assert (window, simulation.get_level(window), simulation.count_pages(window)) == (
            window,
            2 * pages,
            pages,
        )


def test_drift_during_downtime_pages(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(make_day(0), step_ms=HOUR)
    simulation.now_ms += 3 * DAY
    simulation.publish(make_day(1, shift=1) + make_day(2) + make_day(3))
    simulation.restart()
    simulation.drain()
    assert (simulation.get_level("daily"), simulation.count_pages("daily")) == (0, 1)


def test_rollout_does_not_page(tmp_path):
    simulation = Simulation(tmp_path, TIME_WINDOWS)
    simulation.publish_live(make_day(0) + make_day(1) + make_day(2)[:250], step_ms=HOUR)
    old = simulation.spec.baseline.id
    simulation.deploy(TIME_WINDOWS, baseline=make_baseline(x=2))
    simulation.drain()
    simulation.publish_live(
        make_day(2, shift=2)[250:] + make_day(3, shift=2) + make_day(4, shift=2)[:50], step_ms=HOUR
    )
    statuses = {True: [], False: []}
    for report in simulation.get_reports("daily"):
        statuses[report["baseline_id"] == old].append(get_status(report))
    assert statuses == {True: ["stable"] * 2, False: [*["inconclusive"] * 3, "stable"]}
    assert not simulation.has_crossing()

    simulation.publish_live(make_day(4)[50:] + make_day(5)[:50], step_ms=HOUR)
    assert simulation.get_level("daily") == 2


def test_small_window_raises_no_level(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(
        make_day(0, row_count=24)
        + make_day(1, shift=0.9, row_count=24)
        + make_day(2, row_count=24),
        step_ms=HOUR,
    )
    assert list(map(get_status, simulation.get_reports("daily")))[1] == "inconclusive"
    assert not simulation.has_crossing()


def test_new_policy_moves_level_only(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(make_day(0) + make_day(1, shift=1) + make_day(2)[:50], step_ms=HOUR)
    before = simulation.get_reports("daily")
    for policy, level in [({"page": 5}, 1), ({"features": {"x": {"mute": True}}}, 0), ({}, 2)]:
        simulation.deploy(DAILY, policy=policy)
        simulation.run_checkpoint()
        assert simulation.get_level("daily") == level
    assert (simulation.get_reports("daily"), simulation.count_pages("daily")) == (before, 1)


def test_segment_pages_on_its_own_counts(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    small = [
        Event(event.time_ms, event.x, None, "b") for event in make_day(1, shift=1.5, row_count=200)
    ]
    rest = [Event(event.time_ms, event.x) for event in make_day(1, row_count=4000)]
    simulation.publish_live(make_day(0) + small + rest + make_day(2)[:50], step_ms=2 * HOUR)
    assert simulation.get_snapshot("daily").alerts.current.level[:, 0].tolist() == [0, 0, 2]
    report = simulation.get_reports("daily", "site=b")[1]
    assert (report["rows"], report["features"]["x"]["bins"][0]["baseline_count"]) == (200, 5000)
