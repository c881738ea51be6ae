"""The sudden window on a store: restarts, late rows, backlogs, refits, mutes and row volume."""

from copy import replace

import numpy as np
import pytest

from stream_psi.streaming.sudden.persistence import SuddenState
from tests.streaming.simulation import (
    DAY,
    HOUR,
    MINUTE,
    SITES,
    START,
    Event,
    Simulation,
    make_baseline,
    run_backtest,
)
from tests.sudden.helpers import SUDDEN_WINDOW

ONSET_MS = START + 33 * HOUR + 2 * MINUTE


def make_events(start_ms, end_ms, null_range=(0, 0), rows_per_hour=120, seed=0):
    """Return standard normal events at random times, which are null within `null_range`."""
    random = np.random.default_rng([seed, start_ms])
    size = (end_ms - start_ms) * rows_per_hour // HOUR
    times_ms = np.sort(random.integers(start_ms, end_ms, size)).tolist()
    return [
        Event(time_ms, None if time_ms in range(*null_range) else value, site=SITES[index % 2])
        for index, (time_ms, value) in enumerate(
            zip(times_ms, random.normal(size=size), strict=True)
        )
    ]


def summarize_reports(reports, keys=("alert_level", "sudden", "bins", "status", "drift_since")):
    return [
        (report["period"], report["rows"], [report["features"]["x"][key] for key in keys])
        for report in reports
    ]


def assert_equals_backtest(simulation, events):
    expected = [result.build_report() for result in run_backtest(simulation.spec, events)]
    assert summarize_reports(simulation.get_reports("sudden")) == summarize_reports(expected) != []


@pytest.mark.parametrize("seed", range(3))
def test_late_rows_match_backtest(tmp_path, seed):
    events = make_events(START, START + 52 * HOUR, (ONSET_MS, ONSET_MS + 16 * HOUR), seed=seed)
    random = np.random.default_rng(seed)
    delays_ms = (random.random(len(events)) < 0.2) * random.integers(0, 20 * HOUR, len(events))
    arrivals_ms = np.array([event.time_ms for event in events]) + delays_ms
    simulation = Simulation(tmp_path, SUDDEN_WINDOW)
    while simulation.now_ms < arrivals_ms.max():
        step_ms = int(random.integers(MINUTE, 3 * HOUR))
        is_due = (arrivals_ms > simulation.now_ms) & (arrivals_ms <= simulation.now_ms + step_ms)
        simulation.publish(events[index] for index in np.flatnonzero(is_due))
        simulation.run_checkpoint(after_ms=step_ms)
        if random.random() < 0.2:
            simulation.restart()
    simulation.advance_clock(HOUR)
    assert simulation.state.late_row_count > 500
    assert_equals_backtest(simulation, events)
    assert (simulation.count_pages("sudden"), simulation.get_level("sudden")) == (1, 0)


def publish_with_delay(simulation, events, get_delay_ms, end_ms):
    """Publish each event after its delay, with a checkpoint every minute until `end_ms`."""
    while simulation.now_ms < end_ms:
        due_ms = range(simulation.now_ms, simulation.now_ms + MINUTE)
        simulation.publish(each for each in events if each.time_ms + get_delay_ms(each) in due_ms)
        simulation.run_checkpoint(after_ms=MINUTE)


@pytest.mark.parametrize(("lateness", "wait_minutes"), [("5m", 1), ("10m", 11)])
def test_full_pane_skips_lateness(tmp_path, lateness, wait_minutes):
    onset_ms = START + 20 * MINUTE
    events = make_events(START, START + HOUR, (onset_ms, START + DAY), rows_per_hour=1200)
    simulation = Simulation(tmp_path, SUDDEN_WINDOW, time={"lateness": lateness})
    page_ms = onset_ms + (5 + wait_minutes) * MINUTE
    publish_with_delay(simulation, events, lambda _: 0, page_ms - MINUTE)
    assert simulation.get_level("sudden") == 0
    publish_with_delay(simulation, events, lambda _: 0, page_ms)
    assert simulation.get_level("sudden") == 2


def test_slow_producer_never_pages(tmp_path):
    """Nulls arrive at once and values after 4 minutes, so 50% nulls (PSI 7.5) look like 70%."""
    events = make_events(START, START + 30 * MINUTE, rows_per_hour=2400)
    events = [replace(each, x=None) if each.x < 0 else each for each in events]
    simulation = Simulation(tmp_path, SUDDEN_WINDOW, policy={"page": 9})
    end_ms = START + 30 * MINUTE
    publish_with_delay(simulation, events, lambda each: 4 * MINUTE * (each.x is not None), end_ms)
    assert simulation.count_pages("sudden") == 0


def test_stragglers_match_backtest(tmp_path):
    start_ms = START + DAY - 30 * MINUTE
    null_range = (start_ms + 27 * MINUTE, START + 2 * DAY)
    events = make_events(start_ms, start_ms + 45 * MINUTE, null_range, rows_per_hour=1200)
    simulation = Simulation(tmp_path, SUDDEN_WINDOW, now_ms=start_ms)
    publish_with_delay(
        simulation, events, lambda each: 3 * MINUTE * (each.time_ms % 9 == 0), start_ms + HOUR
    )
    assert_equals_backtest(simulation, events)
    assert (simulation.count_pages("sudden"), simulation.state.late_row_count) == (1, 0)


def test_separate_stalls_are_kept():
    state = SuddenState()
    for interval_ms in ((10, 20), (40, 50), (10, 25), (45, 60)):
        state.record_stalls([interval_ms])
    assert state.stall_intervals_ms == [(10, 25), (40, 60)]


def test_break_in_late_rows_pages(tmp_path):
    events = make_events(START, START + 8 * HOUR, (START + HOUR, START + 2 * HOUR))
    simulation = Simulation(tmp_path, SUDDEN_WINDOW)
    simulation.publish_live(event for event in events if event.x is not None)
    assert simulation.get_reports("sudden") == []
    simulation.publish(event for event in events if event.x is None)
    simulation.advance_clock(HOUR)
    assert_equals_backtest(simulation, events)
    assert (simulation.count_pages("sudden"), simulation.get_level("sudden")) == (1, 0)


@pytest.mark.parametrize(("fault_hours", "page_count"), [(3, 0), (100, 1)])
def test_backlog_pages_only_if_open(tmp_path, fault_hours, page_count):
    end_ms = START + 3 * DAY
    events = make_events(START, end_ms, (ONSET_MS, ONSET_MS + fault_hours * HOUR))
    simulation = Simulation(tmp_path, SUDDEN_WINDOW, now_ms=end_ms, backfill=events)
    simulation.drain(record_count=700)
    simulation.advance_clock(HOUR)
    assert_equals_backtest(simulation, events)
    assert (simulation.count_pages("sudden"), simulation.get_level("sudden")) == (
        page_count,
        2 * page_count,
    )
    assert simulation.get_snapshot("sudden").sudden.history_days == 2


@pytest.fixture
def paging_simulation(tmp_path):
    simulation = Simulation(tmp_path, SUDDEN_WINDOW)
    simulation.publish_live(make_events(START, START + 3 * HOUR, (START + HOUR, START + DAY)))
    assert simulation.get_level("sudden") == 2
    return simulation


def continue_traffic(simulation, is_null, hours=3):
    bounds_ms = (simulation.now_ms, simulation.now_ms + hours * HOUR)
    simulation.publish_live(make_events(*bounds_ms, bounds_ms if is_null else (0, 0)))


def test_status_has_evidence(paging_simulation):
    snapshot = paging_simulation.get_snapshot("sudden")
    assert {evidence.bin_label for evidence in snapshot.sudden.evidence} == {"(missing)"}
    assert snapshot.sudden.evaluated_ms >= paging_simulation.now_ms - 15 * MINUTE
    assert snapshot.provisional.psi[0, 0] > 10


def test_similar_refit_keeps_page(paging_simulation):
    paging_simulation.deploy(SUDDEN_WINDOW, baseline=make_baseline(x=0.01))
    continue_traffic(paging_simulation, is_null=True)
    assert (paging_simulation.count_pages("sudden"), paging_simulation.get_level("sudden")) == (
        1,
        2,
    )
    continue_traffic(paging_simulation, is_null=False)
    assert paging_simulation.get_level("sudden") == 0


def test_refit_keeps_history(tmp_path):
    simulation = Simulation(tmp_path, SUDDEN_WINDOW)
    simulation.publish_live(make_events(START, START + 50 * HOUR), step_ms=5 * HOUR)
    simulation.deploy(SUDDEN_WINDOW, start="latest", baseline=make_baseline(x=0.01))
    continue_traffic(simulation, is_null=False, hours=1)
    assert simulation.get_snapshot("sudden").sudden.history_days >= 2


def test_rollout_ignores_old_rows(tmp_path):
    simulation = Simulation(tmp_path, SUDDEN_WINDOW)
    simulation.publish_live(make_events(START, START + 5 * DAY), step_ms=12 * HOUR)
    simulation.deploy(SUDDEN_WINDOW, baseline=make_baseline(x=2))
    events = make_events(simulation.now_ms, simulation.now_ms + 2 * DAY)
    simulation.publish_live([replace(event, x=event.x + 2) for event in events], step_ms=4 * HOUR)
    assert simulation.count_pages("sudden") == 0


@pytest.mark.parametrize(("null_hour", "page_count"), [(99, 0), (4, 1)])
def test_stalled_partition_cannot_page(tmp_path, null_hour, page_count):
    stall_ms = START + 3 * DAY
    backfill = make_events(START, stall_ms, rows_per_hour=600)
    simulation = Simulation(tmp_path, SUDDEN_WINDOW, now_ms=stall_ms, backfill=backfill)
    simulation.drain(record_count=50_000)
    null_range = (stall_ms + null_hour * HOUR, stall_ms + 99 * HOUR)
    for start_ms in range(stall_ms, stall_ms + 5 * HOUR, 10 * MINUTE):
        for event in make_events(start_ms, start_ms + 10 * MINUTE, null_range, rows_per_hour=600):
            is_stalled = event.x is not None and event.x < -0.3  # The key decides the partition.
            event_time_ms = stall_ms if is_stalled else event.time_ms
            simulation.publish([replace(event, time_ms=event_time_ms)], partition=int(is_stalled))
        simulation.run_checkpoint(after_ms=10 * MINUTE)
    assert simulation.count_pages("sudden") == page_count


def test_mute_lowers_level_until_lifted(paging_simulation):
    paging_simulation.deploy(SUDDEN_WINDOW, policy={"features": {"x": {"mute": True}}})
    paging_simulation.run_checkpoint()
    assert paging_simulation.get_level("sudden") == 0
    continue_traffic(paging_simulation, is_null=True, hours=1)
    paging_simulation.deploy(SUDDEN_WINDOW)
    paging_simulation.run_checkpoint()
    assert paging_simulation.get_level("sudden") == 2


def test_higher_threshold_resolves_page(paging_simulation):
    paging_simulation.deploy(SUDDEN_WINDOW, policy={"page": 1000})
    continue_traffic(paging_simulation, is_null=True, hours=1)
    assert paging_simulation.get_level("sudden") == 0


@pytest.mark.parametrize(("rows_per_hour", "direction"), [(24, -1), (150, 0), (360, 1)])
def test_volume_change_has_direction(tmp_path, rows_per_hour, direction):
    change_ms = START + 3 * DAY + 9 * HOUR
    history = make_events(START, change_ms)
    simulation = Simulation(tmp_path, SUDDEN_WINDOW, now_ms=change_ms, backfill=history)
    simulation.drain(record_count=10_000)
    simulation.publish_live(
        make_events(change_ms, change_ms + 90 * MINUTE, rows_per_hour=rows_per_hour)
    )
    volume = simulation.get_snapshot("sudden").sudden.volume
    assert (volume.start_ms, volume.direction) == (change_ms, direction)
    assert 80 < volume.usual_low <= volume.usual_high < 160
