"""A window that cannot page reports why, and a healthy one reports nothing."""

import pytest

from tests.streaming.simulation import (
    DAILY,
    DAY,
    HOUR,
    HOURLY,
    START,
    Event,
    Simulation,
    make_baseline,
    make_cycle,
    make_days,
    make_events,
)

HEARTBEAT = Event(0, is_heartbeat=True)


def run_hours(simulation, window, hour_count, make_messages, record_counts=None):
    """Publish `make_messages(start_ms)` each hour, and return the cause after each."""
    causes = []
    for _ in range(hour_count):
        simulation.publish(make_messages(simulation.now_ms))
        simulation.run_checkpoint(record_counts, after_ms=HOUR)
        causes.append(simulation.get_blocked_cause(window))
    return causes


def make_hour(start_ms, row_count=60):
    return make_events(start_ms, HOUR, row_count)


@pytest.mark.parametrize(
    ("cause", "make_messages", "record_counts"),
    [
        ("lag", make_hour, {0: 2, 1: 2}),
        ("skipped", lambda _: [HEARTBEAT] * 60, None),
        ("rejected", lambda start_ms: make_hour(start_ms + DAY), None),
        ("watermark", lambda _: [Event(START + 3 * HOUR)] * 60, None),
        ("too_few_rows", lambda start_ms: make_hour(start_ms, 6), None),
    ],
)
def test_blocked_window_names_its_cause(tmp_path, cause, make_messages, record_counts):
    simulation = Simulation(tmp_path, HOURLY)
    assert run_hours(simulation, "hourly", 4, make_hour) == [None] * 4
    causes = run_hours(simulation, "hourly", 6, make_messages, record_counts)
    assert (causes[0], causes[-1]) == (None, cause)
    assert run_hours(simulation, "hourly", 3, make_hour)[-1] is None


def test_stopped_clock_in_bursts_blocks_window(tmp_path):
    """Each burst revises the same window, and the topic is idle in between."""
    simulation = Simulation(tmp_path, HOURLY)
    run_hours(simulation, "hourly", 2, make_hour)
    for _ in range(5):
        simulation.publish(make_events(START + 2 * HOUR, 0, 60))
        simulation.advance_clock(HOUR, step_ms=HOUR // 2)
    assert simulation.get_blocked_cause("hourly") == "watermark"


def test_trailing_partition_blocks_window(tmp_path):
    simulation = Simulation(tmp_path, HOURLY)
    for _ in range(12):
        simulation.publish(make_hour(simulation.now_ms), partition=0)
        simulation.publish(make_hour(simulation.now_ms - 5 * HOUR), partition=1)
        simulation.run_checkpoint(after_ms=HOUR)
    assert simulation.get_blocked_cause("hourly") == "watermark"


def test_renamed_keys_block_daily_within_hours(tmp_path):
    simulation = Simulation(tmp_path, DAILY)
    run_hours(simulation, "daily", 5, lambda start_ms: [*make_hour(start_ms), HEARTBEAT])
    assert run_hours(simulation, "daily", 2, lambda _: [HEARTBEAT] * 61) == [None, "skipped"]


def test_heartbeats_block_only_after_two_days(tmp_path):
    simulation = Simulation(tmp_path, HOURLY)
    run_hours(simulation, "hourly", 5, lambda start_ms: make_hour(start_ms) + [HEARTBEAT] * 12)
    causes = run_hours(simulation, "hourly", 50, lambda _: [HEARTBEAT] * 12)
    assert causes == [None] * 48 + ["skipped"] * 2


def test_quiet_weekend_blocks_nothing(tmp_path):
    simulation = Simulation(tmp_path, HOURLY)
    causes = run_hours(simulation, "hourly", 3, make_hour)
    causes += run_hours(simulation, "hourly", 1, lambda start_ms: make_hour(start_ms, 3))
    simulation.advance_clock(2 * DAY)
    causes += run_hours(simulation, "hourly", 3, make_hour)
    assert set(causes) == {None}


@pytest.mark.parametrize(("open_day_count", "is_cyclic"), [(1, True), (2, False)])
def test_short_weekend_days_block_nothing(tmp_path, open_day_count, is_cyclic):
    """From Thursday to Monday, with four hours of traffic on Saturday, or on Sunday too."""
    start_ms = START + 3 * DAY
    simulation = Simulation(tmp_path, DAILY, now_ms=start_ms)
    for time_ms in range(start_ms, start_ms + 5 * DAY, 4 * HOUR):
        day_index, time_of_day_ms = divmod(time_ms - START, DAY)
        is_open = day_index < 5 + open_day_count and time_of_day_ms == 8 * HOUR
        if is_open or day_index not in (5, 6):
            cycle = make_cycle(time_ms, time_ms + 4 * HOUR)
            simulation.publish(cycle if is_cyclic else make_events(time_ms, 4 * HOUR, 120))
        simulation.run_checkpoint(after_ms=4 * HOUR)
        assert simulation.get_blocked_cause("daily") is None


def test_weekly_job_without_ids_blocks_window(tmp_path):
    simulation = Simulation(tmp_path, {"lot": {"batch": "lot"}})
    for _ in range(5):
        simulation.now_ms += 7 * DAY
        simulation.publish(make_events(simulation.now_ms, 0, 60))
        simulation.run_checkpoint()
    assert simulation.get_blocked_cause("lot") == "watermark"


def test_batches_without_id_block_window(tmp_path):
    simulation = Simulation(tmp_path, {"lot": {"batch": "lot"}, "per_5000": {"rows": 5000}})
    simulation.publish_live(make_days(range(3)), step_ms=6 * HOUR)
    assert simulation.get_blocked_cause("lot") == "watermark"
    assert simulation.get_blocked_cause("per_5000") is None


def test_refits_that_prevent_pages_are_reported(tmp_path):
    """Each reference is valid for only the last third of its day."""
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(make_events(START, 16 * HOUR, 400), step_ms=8 * HOUR)
    for day_index in range(3):
        simulation.deploy(DAILY, baseline=make_baseline(x=0.6 * (-1) ** day_index))
        simulation.publish_live(make_events(simulation.now_ms, DAY, 600), step_ms=8 * HOUR)
    assert (simulation.count_pages("daily"), simulation.get_blocked_cause("daily")) == (
        0,
        "partial",
    )
