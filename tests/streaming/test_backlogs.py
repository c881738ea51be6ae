"""Keyed backlogs that are read unevenly, and partitions whose clock has stopped."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pytest

from stream_psi.streaming.local_aggregator import LocalAggregator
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
    make_cycle,
    make_day,
    make_days,
    make_events,
    make_spec,
    to_batch,
)

PER_200 = {"per_200": {"rows": 200}}


def publish_keyed(simulation, events):
    """Each partition gets one quantile range of `y`, which equals `x` before any shift."""
    for event in events:
        simulation.publish([event], int(NormalDist().cdf(event.y) * len(simulation.partitions)))


def drain_unevenly(simulation, record_count, after_ms):
    """Read half of the partitions quickly, and the others at a tenth of that rate."""
    partition_count = len(simulation.partitions)
    while simulation.get_lag():
        record_counts = {
            partition: record_count if 2 * partition < partition_count else record_count // 10
            for partition in range(partition_count)
        }
        simulation.run_checkpoint(record_counts, after_ms)


@pytest.mark.parametrize(("shift", "page_count"), [(0, 0), (1, 1)])
def test_late_backlog_waits_for_all_partitions(tmp_path, shift, page_count):
    windows = DAILY | {"rolling": {"span": "24h", "every": "6h"}}
    simulation = Simulation(tmp_path, windows, partition_count=16)
    simulation.publish_live(make_day(0), step_ms=6 * HOUR)
    simulation.advance_clock(6 * DAY)
    publish_keyed(simulation, make_days(range(1, 6), shift, row_count=800))
    drain_unevenly(simulation, 100, after_ms=2 * MINUTE)
    simulation.advance_clock(5 * MINUTE)
    reports = simulation.get_reports("daily")[1:6]
    assert [report["rows"] for report in reports] == [800] * 5
    assert {result.row_count for name, result in simulation.results if name == "daily"} == {
        0,
        400,
        800,
    }
    assert [simulation.count_pages(window) for window in windows] == [page_count] * 2


def test_steady_lag_still_closes_late_windows(tmp_path):
    simulation = Simulation(tmp_path, DAILY, partition_count=1)
    simulation.publish_live(make_day(0), step_ms=6 * HOUR)
    simulation.advance_clock(2 * DAY)
    simulation.publish(make_day(1, shift=1))
    for _ in range(20):
        simulation.publish(make_events(simulation.now_ms, MINUTE, 100))
        simulation.run_checkpoint({0: 100}, after_ms=MINUTE)
    assert (simulation.get_lag(), simulation.count_pages("daily")) == (400, 1)


@pytest.mark.parametrize("against", ["baseline", "previous"])
@pytest.mark.parametrize("record_count", [50, 10_000])
def test_count_batches_of_backlog_do_not_page(tmp_path, record_count, against):
    simulation = Simulation(tmp_path, {"per_200": {"rows": 200, "against": against}}, 64)
    simulation.advance_clock(HOUR, step_ms=HOUR)
    publish_keyed(simulation, make_events(START, HOUR, 8000))
    drain_unevenly(simulation, record_count, after_ms=SECOND)
    reports = simulation.get_reports("per_200")
    assert [report["rows"] for report in reports] == [200] * 40
    assert sum((report["features"]["x"]["psi"] or 0) > 0.25 for report in reports) >= 20
    assert simulation.count_pages("per_200") == 0


def test_rest_of_backlog_does_not_page(tmp_path):
    simulation = Simulation(tmp_path, PER_200, partition_count=8)
    publish_keyed(simulation, make_events(START, SECOND, 1190))
    simulation.run_checkpoint()
    for shift, page_count in [(0, 0), (1, 1)]:
        simulation.publish(make_events(simulation.now_ms, SECOND, 10 + 190 * page_count, shift))
        simulation.run_checkpoint()
        assert simulation.count_pages("per_200") == page_count


def test_half_written_burst_does_not_page(tmp_path):
    """The end offsets for the watermark were fetched when the burst had only begun."""
    simulation = Simulation(tmp_path, PER_200, partition_count=8)
    publish_keyed(simulation, make_events(START, SECOND, 1600))
    latest_offsets = dict.fromkeys(range(8), 200)
    end_offsets = EndOffsets("id", dict.fromkeys(range(8), 0), START, START, latest_offsets)
    simulation.run_checkpoint({0: 200, 1: 200}, end_offsets=end_offsets)
    assert list(map(get_status, simulation.get_reports("per_200"))) == ["inconclusive"] * 2


def test_drifted_backlog_pages_count_batches(tmp_path):
    simulation = Simulation(tmp_path, PER_200, partition_count=64)
    simulation.advance_clock(HOUR, step_ms=HOUR)
    publish_keyed(simulation, make_events(START, HOUR, 8000, shift=1))
    drain_unevenly(simulation, 50, after_ms=SECOND)
    assert simulation.get_level("per_200") == 2


def test_steady_lag_does_not_dilute_drift(tmp_path):
    simulation = Simulation(tmp_path, PER_200)
    simulation.publish(make_events(START, SECOND, 20))
    for step in range(70):
        simulation.publish(make_events(simulation.now_ms, SECOND, 200, shift=step >= 64))
        simulation.run_checkpoint({0: 100, 1: 100})
    assert (simulation.get_lag(), simulation.get_level("per_200")) == (20, 2)


@pytest.mark.parametrize("clock_speed", [0, 0.01])
def test_stopped_clock_does_not_delay_page(tmp_path, clock_speed):
    simulation = Simulation(tmp_path, HOURLY, partition_count=4, time={"lateness": "0s"})
    for elapsed_ms in range(0, 2 * HOUR + 4 * MINUTE, 2 * MINUTE):
        events = make_events(simulation.now_ms, 2 * MINUTE, 12, shift=2 * (elapsed_ms >= HOUR))
        for index, event in enumerate(events):
            simulation.publish([event], partition=1 + index % 3)
        simulation.publish([Event(START + int(clock_speed * elapsed_ms), events[0].y)], partition=0)
        simulation.run_checkpoint(after_ms=2 * MINUTE)
    assert simulation.get_level("hourly") == 2
    assert simulation.now_ms - simulation.state.watermark_ms <= 3 * MINUTE


def test_stopped_clock_alone_closes_last_window(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    for hour in range(26):
        if hour < 17:
            simulation.publish(make_events(simulation.now_ms, HOUR, 30), partition=1)
        simulation.publish([Event(START)] * 3, partition=0)
        simulation.run_checkpoint(after_ms=HOUR)
    assert [report["period"] for report in simulation.get_reports("daily")] == ["2026-06-01"]


def test_keyed_stopped_clock_does_not_page(tmp_path):
    """A quarter of the values is absent from six days, and piles up in the day before them."""
    simulation = Simulation(tmp_path, DAILY, partition_count=4)
    stop_ms = START + 2 * DAY + 12 * HOUR
    for start_ms in range(START, START + 10 * DAY, 4 * HOUR):
        events = make_events(start_ms, 4 * HOUR, 120)
        if stop_ms <= start_ms < START + 8 * DAY:
            is_stopped = [event.y < NormalDist().inv_cdf(0.25) for event in events]
            events = [
                replace(event, time_ms=stop_ms) if is_stopped[index] else event
                for index, event in enumerate(events)
            ]
        publish_keyed(simulation, events)
        simulation.run_checkpoint(after_ms=4 * HOUR)
    statuses = list(map(get_status, simulation.get_reports("daily")))
    assert statuses == ["stable"] * 2 + ["inconclusive"] * 6 + ["stable"]
    assert simulation.count_pages("daily") == 0


def test_outage_beside_stopped_clock_does_not_page(tmp_path):
    """One partition's clock has never run, so no window is free of a stall."""
    simulation = Simulation(tmp_path, DAILY)
    for start_ms in range(START, START + 5 * DAY + 4 * HOUR, 4 * HOUR):
        if not START + 4 * DAY + 4 * HOUR <= start_ms < START + 4 * DAY + 16 * HOUR:
            simulation.publish(make_cycle(start_ms, start_ms + 4 * HOUR), partition=1)
        simulation.publish([Event(START - 2 * DAY)] * 2, partition=0)
        simulation.run_checkpoint(after_ms=4 * HOUR)
    statuses = list(map(get_status, simulation.get_reports("daily")))
    assert statuses[-2:] == ["stable", "inconclusive"]


def test_stall_that_ends_between_fetches_is_found():
    aggregator = LocalAggregator(make_spec(DAILY))
    for time_ms in (START, START + 5 * HOUR):
        aggregator.add_batch(*to_batch([Event(time_ms)] * 20), START + DAY, np.zeros(20, int))
    assert aggregator.aggregate.stall_intervals_ms == [(START, START + 5 * HOUR)]
