"""When windows close."""

import pytest

from stream_psi.streaming import arrivals, watermark
from stream_psi.streaming.accumulator import LocalAggregate
from stream_psi.streaming.state import PartitionState, StreamState
from tests.streaming.simulation import (
    DAILY,
    DAY,
    HOUR,
    MINUTE,
    START,
    Event,
    Simulation,
    count_with_numpy,
    get_bin_counts,
    get_status,
    make_cycle,
    make_day,
    make_days,
    make_events,
    parse_time,
    run_backtest,
)


def test_leading_partition_closes_nothing(tmp_path):
    # partition 0  |day 0|day 1|day 2|day 3|day 4|   read at once
    # partition 1  |day 0|                           read slowly, and not at all for an hour
    simulation = Simulation(tmp_path, DAILY, now_ms=START + 30 * DAY, backfill=make_days(range(5)))
    simulation.run_checkpoint({0: 1000})
    for _ in range(6):
        simulation.run_checkpoint({}, after_ms=10 * MINUTE)
    assert simulation.get_reports("daily") == []
    simulation.run_checkpoint({1: 150})
    assert simulation.get_reports("daily") == []
    simulation.drain()
    assert [(report["rows"], report["revision"]) for report in simulation.get_reports("daily")] == [
        (400, 1)
    ] * 4
    assert simulation.state.late_row_count == 0


def test_empty_partition_blocks_nothing(tmp_path):
    simulation = Simulation(
        tmp_path, {"minutely": {"every": "1m"}}, partition_count=3, time={"lateness": "5s"}
    )
    for second in range(0, 200, 10):
        simulation.publish(make_events(START + second * 1000, 10_000, 20), partition=0)
        simulation.run_checkpoint(after_ms=10_000)
    assert [report["rows"] for report in simulation.get_reports("minutely")] == [120] * 3


def test_quiet_topic_closes_last_window(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(make_day(0))
    simulation.advance_clock(4 * MINUTE)
    assert simulation.get_reports("daily") == []
    simulation.advance_clock(10 * MINUTE)
    assert [(report["rows"], get_status(report)) for report in simulation.get_reports("daily")] == [
        (400, "stable")
    ]
    simulation.advance_clock(30 * DAY, step_ms=12 * HOUR)
    assert [
        (report["period"], get_status(report)) for report in simulation.get_reports("daily")
    ] == [
        ("2026-06-01", "stable"),
        ("2026-07-01", "too_few_rows"),  # One report for the whole run of empty days.
    ]
    assert simulation.get_snapshot("daily").latest[1].row_count == 0


def test_broker_outage_stops_watermark(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(make_day(0)[:200])
    simulation.advance_clock(2 * MINUTE)
    simulation.disconnect_broker()
    simulation.advance_clock(DAY)
    simulation.restart()
    simulation.advance_clock(30_000)
    assert simulation.get_reports("daily") == []
    simulation.publish(make_day(0)[200:] + make_day(1)[:210])
    simulation.drain()
    assert [(report["rows"], report["revision"]) for report in simulation.get_reports("daily")] == [
        (400, 1)
    ]


def test_late_rows_make_one_revision(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(make_day(0) + make_day(1)[:100])
    late = make_day(0, shift=3, row_count=600)
    for start in range(0, 600, 100):
        simulation.publish(late[start : start + 100])
        simulation.run_checkpoint(after_ms=30_000)
    assert [(report["rows"], report["revision"]) for report in simulation.get_reports("daily")] == [
        (400, 1)
    ]
    simulation.advance_clock(2 * MINUTE)
    (report,) = simulation.get_reports("daily")
    assert (get_bin_counts(report), report["revision"]) == (count_with_numpy(make_day(0) + late), 2)
    assert (
        simulation.state.late_row_count,
        simulation.get_level("daily"),
        simulation.count_pages("daily"),
    ) == (600, 2, 1)

    simulation.publish(make_day(0, shift=3, row_count=10))
    simulation.advance_clock(3 * MINUTE)
    assert (simulation.get_reports("daily")[0]["revision"], simulation.count_pages("daily")) == (
        3,
        1,
    )


def test_old_rows_do_not_keep_today_open(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(make_day(0))
    simulation.publish(make_day(-20))
    simulation.advance_clock(20 * MINUTE)
    assert [report["period"] for report in simulation.get_reports("daily") if report["rows"]] == [
        "2026-05-12",
        "2026-06-01",
    ]


@pytest.mark.parametrize("order", ["time", "value"])
def test_nightly_job_is_scored_whole(tmp_path, order):
    # day n      |---- events happen, and none is published ----|
    # day n + 1  |   ^ between 01:30 and 03:00 the job takes six minutes to publish them
    windows = DAILY | {"rolling": {"span": "24h", "every": "1h"}}
    simulation = Simulation(tmp_path, windows, partition_count=3, now_ms=START + DAY)
    published = []
    for day_index, minute in enumerate([120, 150, 90, 180, 115]):
        simulation.advance_clock(
            START + (day_index + 1) * DAY + minute * MINUTE - simulation.now_ms, step_ms=20 * MINUTE
        )
        events = make_cycle(START + day_index * DAY, START + (day_index + 1) * DAY)
        published.append(count_with_numpy(events))
        events = events if order == "time" else sorted(events, key=lambda event: -event.x)
        for start in range(0, len(events), 40):
            simulation.publish(events[start : start + 40], partition=start // 40 % 3)
            simulation.run_checkpoint(after_ms=20_000)
    simulation.advance_clock(HOUR)
    assert list(map(get_bin_counts, simulation.get_reports("daily"))) == published
    assert {result.row_count for name, result in simulation.results if name == "daily"} == {0, 720}
    assert get_bin_counts(simulation.get_reports("rolling")[-1]) == published[-1]
    assert not simulation.has_crossing()


def test_drifted_nightly_job_pages(tmp_path):
    simulation = Simulation(
        tmp_path, {**DAILY, "rolling": {"span": "24h", "every": "1h"}}, now_ms=START + DAY
    )
    for day_index, (shift, hour) in enumerate([(0, 2), (0, 2), (1, 5)]):
        simulation.advance_clock(
            START + (day_index + 1) * DAY + hour * HOUR - simulation.now_ms, step_ms=HOUR
        )
        simulation.publish(make_day(day_index, shift))
        simulation.drain()
    simulation.advance_clock(20 * MINUTE)
    assert [
        (simulation.get_level(window), simulation.count_pages(window))
        for window in ("daily", "rolling")
    ] == [
        (2, 1),
        (2, 1),
    ]


@pytest.mark.parametrize("insert_index", [0, 3, 700, 1590, 1600])
def test_outliers_change_no_other_result(tmp_path, insert_index):
    now = START + 60 * DAY
    windows = {**DAILY, "hourly": {"every": "1h"}, "rolling": {"span": "24h", "every": "6h"}}
    events = make_days(range(5))[200:1800]
    outliers = [
        Event(0),
        Event(now + 59 * MINUTE),
        Event(parse_time("2099-01-01")),
        Event(now),
        Event(START - 3 * DAY),
    ]
    outcomes = []
    for name, backfill in (
        ("clean", events),
        ("wrong", events[:insert_index] + outliers + events[insert_index:]),
    ):
        (tmp_path / name).mkdir()
        simulation = Simulation(tmp_path / name, windows, now_ms=now, backfill=backfill)
        simulation.drain(40)
        simulation.advance_clock(13 * HOUR, step_ms=HOUR)
        backtest_reports = [
            monitor_result.build_report()
            for monitor_result in run_backtest(simulation.spec, backfill, now)
        ]
        service_reports = [
            report for window in ("daily", "hourly") for report in simulation.get_reports(window)
        ]
        service_reports.append(simulation.get_reports("rolling")[-1])
        outcomes.append(
            [
                [report for report in reports if report["rows"] > 2]
                for reports in (service_reports, backtest_reports)
            ]
        )
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][0][0]["partial"] == ["before_start"]
    assert (
        simulation.state.rejected_counts,
        simulation.state.row_count,
        simulation.state.late_row_count,
    ) == (
        {"expired": 1, "future": 1},
        1603,
        insert_index > 80,
    )


def test_fast_producer_clock_closes_nothing(tmp_path):
    simulation = Simulation(tmp_path, {"hourly": {"every": "1h"}})
    for minute in range(0, 130, 5):
        simulation.publish(make_events(START + minute * MINUTE, 5 * MINUTE, 20))
        simulation.publish([Event(START + (minute + 59) * MINUTE)] * 12 * (minute == 20))
        simulation.run_checkpoint(after_ms=5 * MINUTE)
    assert [
        (report["rows"], report["revision"]) for report in simulation.get_reports("hourly")
    ] == [
        (240, 1),
        (252, 1),
    ]


def test_retention_drops_reports_and_rows(tmp_path):
    simulation = Simulation(tmp_path, DAILY, retention="5d")
    simulation.publish_live(make_days(range(10)) + make_day(10)[:20], step_ms=HOUR)
    simulation.publish(make_day(1)[:7])
    simulation.advance_clock(HOUR)
    assert [report["period"][-2:] for report in simulation.get_reports("daily")] == [
        "06",
        "07",
        "08",
        "09",
        "10",
    ]
    assert simulation.state.rejected_counts == {"expired": 7}


def test_low_volume_day_is_still_scored(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(
        make_days(range(3)) + make_day(3, shift=2, row_count=150) + make_day(4)[:20], step_ms=HOUR
    )
    assert [
        (report["partial"], get_status(report)) for report in simulation.get_reports("daily")
    ] == [
        *[([], "stable")] * 3,
        (["low_volume"], "page"),
    ]


def test_added_window_marks_first_period(tmp_path):
    events = make_cycle(START, START + 2 * DAY + HOUR)
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(events[:400])
    simulation.deploy({**DAILY, "second": {"every": "1d"}})
    simulation.publish_live(events[400:])
    assert [(report["rows"], report["partial"]) for report in simulation.get_reports("daily")] == [
        (720, []),
        (720, []),
    ]
    assert [
        (report["rows"], get_status(report)) for report in simulation.get_reports("second")
    ] == [
        (320, "inconclusive"),
        (720, "stable"),
    ]


def test_clock_jump_deletes_no_report(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(make_days(range(4)), step_ms=6 * HOUR)
    simulation.advance_clock(HOUR)
    simulation.run_checkpoint(after_ms=2000 * DAY)
    assert [report["rows"] for report in simulation.get_reports("daily")] == [400, 400, 400, 400, 0]


def test_burst_seen_early_still_waits_for_partitions():
    """Another worker sees the new end offsets before the rows are counted."""

    def advance(first_end_offset, now_ms):
        end_offsets = watermark.EndOffsets("one", {0: first_end_offset, 1: 10}, now_ms, 0)
        return watermark.advance_watermark(state, end_offsets, MINUTE, now_ms)

    partitions = {
        partition: PartitionState(offset=10, recent_event_times_ms=[1000] * 9, last_arrival_ms=1000)
        for partition in (0, 1)
    }
    state = StreamState(partitions=partitions)
    advance(10, 1_000_000)
    advance(19, 1_000_001)
    state.partitions[0].offset = 19
    aggregate = LocalAggregate(None, {}, recent_event_times_ms={0: [900_000] * 9})
    arrivals.record_arrivals(state, aggregate, 1_000_002)
    assert advance(19, 1_000_002).min_progress_ms == 1000
