"""Jobs that publish old rows after a silence, in one pass or in several."""

from dataclasses import replace
from itertools import batched
from random import Random

import pytest

from stream_psi.streaming.watermark import EndOffsets
from tests.streaming.simulation import (
    DAILY,
    DAY,
    HOUR,
    HOURLY,
    MINUTE,
    SECOND,
    START,
    Event,
    Simulation,
    get_status,
    make_day,
    make_events,
    run_backtest,
)

SUDDEN = {"sudden": {"every": "5m", "history": "28d"}}
ROLLING = {"rolling": {"span": "24h", "every": "1h"}}


def sort_into_passes(events):
    """The first pass holds the lower half of the values."""
    return sorted(events, key=lambda event: (event.x > 0, event.time_ms))


def publish_job(simulation, events, chunk_size, step_ms=50 * SECOND):
    for chunk in batched(events, chunk_size, strict=False):
        simulation.publish(chunk)
        simulation.run_checkpoint(after_ms=step_ms)


@pytest.mark.parametrize(("shift", "page_count"), [(0, 0), (1, 1)])
def test_first_job_is_scored_whole(tmp_path, shift, page_count):
    simulation = Simulation(tmp_path, HOURLY, now_ms=START + DAY)
    events = [*make_events(START + hour * HOUR, HOUR, 200) for hour in range(6)]
    shifted = [replace(event, x=event.x + shift) for event in sort_into_passes(events)]
    publish_job(simulation, shifted, 100)
    simulation.advance_clock(2 * MINUTE, step_ms=2 * MINUTE)
    reports = simulation.get_reports("hourly")
    assert [(report["rows"], report["revision"]) for report in reports] == [(200, 1)] * 6
    assert simulation.count_pages("hourly") == page_count


def test_multi_pass_job_is_scored_whole(tmp_path):
    simulation = Simulation(tmp_path, DAILY | HOURLY | ROLLING | SUDDEN, now_ms=START + DAY)
    for day_index in range(2):
        simulation.advance_clock(START + (day_index + 1) * DAY + HOUR - simulation.now_ms, DAY)
        start_ms = START + day_index * DAY
        events = [*make_events(start_ms + hour * HOUR, HOUR, 200) for hour in range(24)]
        publish_job(simulation, sort_into_passes(events) if day_index else events, 400)
    simulation.advance_clock(2 * MINUTE, step_ms=2 * MINUTE)
    assert simulation.get_reports("rolling")[-1]["rows"] == 4800
    assert not simulation.has_crossing()


def test_long_job_blocks_nothing(tmp_path):
    simulation = Simulation(tmp_path, SUDDEN, now_ms=START + DAY + HOUR)
    for chunk in batched(make_day(0, row_count=2400), 100, strict=True):
        publish_job(simulation, chunk, 100, step_ms=5 * MINUTE)
        assert simulation.get_blocked_cause("sudden") is None


def test_constant_delay_waits_one_hour(tmp_path):
    """Rows that trail the clock by a day look like a job that never ends."""
    simulation = Simulation(tmp_path, HOURLY, now_ms=START + DAY)
    events = make_events(START, 130 * MINUTE, 1300, shift=2)
    publish_job(simulation, events, 100, step_ms=10 * MINUTE)
    assert simulation.count_pages("hourly") == 1


@pytest.mark.parametrize("ending", ["live rows", "flush", "replay"])
def test_windows_close_without_idleness(tmp_path, ending):
    now_ms = START + (40 if ending == "replay" else 3) * DAY
    simulation = Simulation(tmp_path, DAILY, partition_count=1, now_ms=now_ms)
    simulation.publish(make_day(0) + make_day(1, shift=1) + make_day(2)[:50])
    if ending == "live rows":
        simulation.publish([Event(now_ms + index) for index in range(9)])
    end_offsets = EndOffsets(
        "id", {0: simulation.get_lag()}, now_ms, now_ms, is_flush=ending == "flush"
    )
    simulation.run_checkpoint(end_offsets=end_offsets)
    assert list(map(get_status, simulation.get_reports("daily"))) == ["stable", "page"]


@pytest.mark.parametrize("order", ["passes", "shuffled"])
def test_unordered_job_matches_backtest(tmp_path, order):
    """The last day has drifted, and has fewer rows than usual."""
    simulation = Simulation(tmp_path, DAILY, now_ms=START + DAY)
    days = [make_day(0, row_count=1500), make_day(1, row_count=1500), make_day(2, 0.6, 1000)]
    for day_index, events in enumerate(days):
        simulation.advance_clock(START + (day_index + 1) * DAY + HOUR - simulation.now_ms, DAY)
        shuffled = Random(day_index).sample(events, len(events))
        publish_job(simulation, sort_into_passes(events) if order == "passes" else shuffled, 125)
        simulation.advance_clock(30 * MINUTE, step_ms=30 * MINUTE)
    simulation.advance_clock(13 * HOUR, step_ms=13 * HOUR)
    expected = run_backtest(simulation.spec, [*events for events in days])[-1].build_report()
    report = simulation.get_reports("daily")[-1]
    assert (get_status(report), report["partial"]) == (get_status(expected), [])
    assert simulation.count_pages("daily") == 1


def test_job_beside_live_rows_is_scored_whole(tmp_path):
    """The job runs while live rows move the watermark past the end of its day."""
    simulation = Simulation(tmp_path, DAILY, partition_count=1)
    simulation.publish_live(make_day(0, row_count=100), step_ms=6 * HOUR)
    for chunk in batched(sort_into_passes(make_day(0, row_count=1200)), 100, strict=True):
        live_events = make_events(simulation.now_ms + 50 * SECOND, 10 * SECOND, 10)
        publish_job(simulation, [*chunk, *live_events], 110, step_ms=MINUTE)
    simulation.publish_live(make_events(simulation.now_ms, 5 * MINUTE, 50), step_ms=MINUTE)
    (report,) = simulation.get_reports("daily")
    assert (report["rows"], report["revision"], get_status(report)) == (1300, 1, "stable")
    assert not simulation.has_crossing()


@pytest.mark.parametrize(("shift", "page_count"), [(0, 0), (1, 1)])
def test_live_rows_wait_for_usual_job(tmp_path, shift, page_count):
    """Rows with a low `x` are live, and a job publishes the others an hour after midnight."""
    simulation = Simulation(tmp_path, DAILY, partition_count=1)
    job_events = []
    for day_index in range(4):
        events = make_day(day_index, row_count=1200)
        live_events = [event for event in events if event.x < 0]
        if day_index == 2:
            live_events = [replace(event, x=event.x - shift) for event in live_events]
            earlier_page_count = simulation.count_pages("daily")  # Nothing predicts the first job.
        simulation.publish_live(live_events[:25], step_ms=HOUR)
        simulation.publish(job_events)
        simulation.publish_live(live_events[25:], step_ms=HOUR)
        job_events = [event for event in events if event.x >= 0]
    assert simulation.count_pages("daily") - earlier_page_count == page_count


def test_flush_closes_window_just_ended(tmp_path):
    now_ms = START + DAY + 30 * MINUTE
    simulation = Simulation(tmp_path, DAILY, partition_count=1, now_ms=now_ms)
    simulation.publish(make_day(0, shift=1) + make_events(START + DAY, 20 * MINUTE, 50))
    end_offsets = EndOffsets("id", {0: simulation.get_lag()}, now_ms, now_ms, is_flush=True)
    simulation.run_checkpoint(end_offsets=end_offsets)
    assert list(map(get_status, simulation.get_reports("daily"))) == ["page"]
