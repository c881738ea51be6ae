"""Sparse traffic, late rows and wrong clocks."""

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
    make_events,
)


def test_sparse_partitions_close_on_time(tmp_path):
    simulation = Simulation(tmp_path, HOURLY, partition_count=40, now_ms=START + 30 * MINUTE)
    simulation.publish_live(make_events(simulation.now_ms, 40 * MINUTE, 80), step_ms=30 * SECOND)
    assert [
        (report["rows"], report["revision"]) for report in simulation.get_reports("hourly")
    ] == [(60, 1)]


def test_outlier_on_idle_partition_closes_nothing(tmp_path):
    simulation = Simulation(tmp_path, HOURLY, now_ms=START + DAY)
    simulation.publish(make_events(START, 20 * MINUTE, 100))
    simulation.advance_clock(3 * MINUTE, step_ms=MINUTE)
    simulation.publish([Event(simulation.now_ms)], partition=0)
    simulation.publish([Event(simulation.now_ms)], partition=1)
    simulation.advance_clock(3 * MINUTE, step_ms=30 * SECOND)
    assert simulation.get_reports("hourly") == []


def test_late_rows_do_not_move_the_start(tmp_path):
    simulation = Simulation(tmp_path, DAILY, now_ms=START + 12 * HOUR)
    with simulation.store.lock_state(simulation.spec) as (_, state, _):
        state.started_mid_topic = True
    events = make_cycle(START + 12 * HOUR, START + 2 * DAY + HOUR)
    simulation.publish_live(events[:100], step_ms=HOUR)
    simulation.publish(make_events(START - HOUR, HOUR, 12))
    simulation.publish_live(events[100:], step_ms=2 * HOUR)
    assert list(map(get_status, simulation.get_reports("daily")))[1:] == ["inconclusive", "stable"]
    assert not simulation.has_crossing()


def test_stopped_clock_delays_one_span(tmp_path):
    simulation = Simulation(
        tmp_path,
        {"rolling": {"span": "2m", "every": "1m"}},
        partition_count=1,
        time={"lateness": "5s"},
    )
    simulation.publish_live(make_events(START, MINUTE, 100), step_ms=MINUTE)
    simulation.advance_clock(3 * MINUTE, step_ms=MINUTE)
    for _ in range(12):
        simulation.publish(
            [Event(START + 90 * SECOND), *make_events(simulation.now_ms, 30 * SECOND, 100, shift=1)]
        )
        simulation.run_checkpoint(after_ms=30 * SECOND)
    assert simulation.get_level("rolling") == 2


def test_worker_clock_skew_closes_nothing(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(make_day(0), step_ms=6 * HOUR)
    simulation.advance_clock(DAY + 2 * HOUR)
    events = sorted(make_day(1), key=lambda event: event.x)
    for start in range(0, 400, 100):
        simulation.run_checkpoint(after_ms=3 * MINUTE + SECOND)
        simulation.publish(events[start : start + 100])
        simulation.run_checkpoint(after_ms=-3 * MINUTE)
    simulation.advance_clock(10 * MINUTE)
    assert [result.row_count for _, result in simulation.results] == [400, 0, 400]
    assert not simulation.has_crossing()


def test_clock_jump_and_return_recovers(tmp_path):
    simulation = Simulation(
        tmp_path, DAILY | {"rolling": {"span": "24h", "every": "6h"}}, partition_count=3
    )
    simulation.publish_live(make_day(0), step_ms=6 * HOUR)
    simulation.run_checkpoint(after_ms=900 * DAY)
    simulation.publish([Event(START + DAY)], partition=2)
    simulation.run_checkpoint()
    simulation.run_checkpoint(after_ms=-900 * DAY)
    for events in (make_day(1, shift=1), make_day(2)[:20]):
        simulation.now_ms = events[-1].time_ms
        simulation.publish(events, partition=0)
        simulation.advance_clock(2 * MINUTE, step_ms=MINUTE)
    assert (simulation.state.rejected_counts, simulation.state.late_row_count) == (
        {"expired": 1},
        0,
    )
    assert (simulation.get_snapshot("daily").latest[1].period, simulation.get_level("daily")) == (
        "2026-06-02",
        2,
    )
    assert (
        simulation.get_snapshot("rolling").latest[1].row_count,
        simulation.get_level("rolling"),
    ) == (400, 2)
    assert simulation.get_reports("daily")[-1]["period"] == "2026-06-02"
