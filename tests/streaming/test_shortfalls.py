"""Windows under their usual row count, where slices cannot show whether rows are missing."""

from dataclasses import replace

import numpy as np
import pytest

from tests.streaming.simulation import (
    DAILY,
    DAY,
    HOUR,
    MINUTE,
    START,
    Simulation,
    get_status,
    make_cycle,
    make_day,
    make_days,
    run_backtest,
)


def publish_late(simulation, events):
    simulation.publish(events)
    simulation.advance_clock(10 * MINUTE, step_ms=5 * MINUTE)


def select_outcome(report):
    return report["period"], report["partial"], report["features"]["x"]


@pytest.mark.parametrize("is_replay", [True, False], ids=["replay", "nightly job"])
@pytest.mark.parametrize(("shift", "status"), [(0, "stable"), (0.35, "warn"), (2, "page")])
def test_small_late_day_matches_backtest(tmp_path, is_replay, shift, status):
    """The last day is complete, with 90% of the usual rows. Only idleness closes it."""
    days = [make_day(0), make_day(1), make_day(2), make_day(3, shift, row_count=360)]
    events = [*day for day in days]
    simulation = Simulation(tmp_path, DAILY, now_ms=START + (30 if is_replay else 1) * DAY)
    for day_index, job_events in enumerate([events] if is_replay else days):
        simulation.advance_clock(START + (day_index + 1) * DAY + 2 * HOUR - simulation.now_ms, DAY)
        publish_late(simulation, job_events)
    simulation.advance_clock(HOUR, step_ms=HOUR)
    reports = simulation.get_reports("daily")
    expected = [result.build_report() for result in run_backtest(simulation.spec, events)]
    assert get_status(reports[-1]) == status
    assert list(map(select_outcome, reports)) == list(map(select_outcome, expected))


def test_shortfall_that_blocks_page_is_flagged(tmp_path):
    """The job is sorted by `x` and pauses before the highest decile."""
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(make_days(range(3)), step_ms=12 * HOUR)
    simulation.advance_clock(DAY + 2 * HOUR, step_ms=DAY)
    events = sorted(make_day(3), key=lambda event: event.x)
    for job_events, expected in [
        (events[:360], ("inconclusive", ["missing_periods"])),
        (events[360:], ("stable", [])),
    ]:
        publish_late(simulation, job_events)
        report = simulation.get_reports("daily")[3]
        assert (get_status(report), report["partial"]) == expected
    assert not simulation.has_crossing()


@pytest.mark.parametrize("window", [{"every": "1d"}, {"span": "24h", "every": "12h"}])
def test_small_late_day_pages_after_timeout(tmp_path, window):
    """A complete day with 70% of the usual rows looks like a paused job for 12 hours."""
    simulation = Simulation(tmp_path, {"w": window})
    usual_events = make_days(range(3), row_count=1000)
    simulation.publish_live(usual_events, step_ms=12 * HOUR)
    simulation.advance_clock(DAY + 2 * HOUR, step_ms=DAY)
    late_events = make_day(3, shift=0.6, row_count=700)
    publish_late(simulation, late_events)
    simulation.advance_clock(11 * HOUR, step_ms=11 * HOUR)
    assert get_status(simulation.get_reports("w")[-1]) == "inconclusive"
    assert simulation.count_pages("w") == 0
    simulation.advance_clock(2 * HOUR, step_ms=HOUR)
    expected = run_backtest(simulation.spec, usual_events + late_events)[-1].build_report()
    report = simulation.get_reports("w")[-1]
    assert (get_status(report), report["partial"]) == (get_status(expected), [])
    assert (simulation.get_level("w"), simulation.count_pages("w")) == (2, 1)
    assert not simulation.get_snapshot("w").state.unconfirmed_windows


def test_confirmed_backfill_day_does_not_page(tmp_path):
    """A small, drifted day comes last in the backfill, but is not its newest."""
    backfill = make_days([0, 1, 2, 4, 5], row_count=1000) + make_day(3, 0.6, 700)
    simulation = Simulation(tmp_path, DAILY, now_ms=START + 6 * DAY + HOUR, backfill=backfill)
    simulation.drain(500)
    simulation.advance_clock(20 * MINUTE, step_ms=10 * MINUTE)
    assert get_status(simulation.get_reports("daily")[3]) == "inconclusive"
    simulation.advance_clock(13 * HOUR, step_ms=13 * HOUR)
    assert get_status(simulation.get_reports("daily")[3]) == "page"
    assert not simulation.has_crossing()


def test_start_of_paused_job_keeps_level(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(make_days(range(2)) + make_day(2, shift=1), step_ms=12 * HOUR)
    simulation.advance_clock(DAY + 2 * HOUR, step_ms=DAY)
    publish_late(simulation, make_day(3, row_count=150))
    report = simulation.get_reports("daily")[3]
    assert (get_status(report), simulation.get_level("daily")) == ("stable", 2)
    assert "missing_periods" in report["partial"]


@pytest.mark.parametrize("outage_hour", [6, 12])
@pytest.mark.parametrize(("value", "status"), [(None, "inconclusive"), (np.nan, "page")])
def test_outage_after_upgrade_follows_rule(tmp_path, outage_hour, value, status):
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(make_cycle(START, START + 3 * DAY), step_ms=12 * HOUR)
    simulation.advance_clock(10 * MINUTE, step_ms=5 * MINUTE)
    with simulation.store.lock_state(simulation.spec) as (_, state, _):
        # Schema version 1 stores the row counts of recent windows, but no slice counts.
        (window_state,) = state.windows.values()
        window_state.recent_slice_counts = []
        window_state.last_sampled_index = None
    outage_start_ms = START + 3 * DAY + outage_hour * HOUR
    events = [
        replace(event, x=value or event.x)
        for event in make_cycle(START + 3 * DAY, START + 4 * DAY + HOUR)
        if not 0 <= event.time_ms - outage_start_ms < 12 * HOUR
    ]
    simulation.publish_live(events, step_ms=3 * HOUR)
    assert get_status(simulation.get_reports("daily")[3]) == status
    assert simulation.count_pages("daily") == (status == "page")
