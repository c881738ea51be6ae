"""A window's final counts depend on the accepted events alone."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from tests.streaming.simulation import (
    DAY,
    HOUR,
    Event,
    Simulation,
    count_with_numpy,
    get_bin_counts,
    make_events,
    parse_time,
    run_backtest,
)

ZONE = "America/New_York"
WINDOWS = {
    "daily": {"every": "1d"},
    "hourly": {"every": "1h"},
    "rolling": {"span": "6h", "every": "1h"},
    "lot": {"batch": "lot"},
}
FIRST = parse_time("2026-10-30T12:00")  # The clocks go back on 1 November.


def make_random_events(rng):
    size = int(rng.integers(200, 600))
    times = FIRST + rng.integers(0, 4 * DAY, size)
    # A gap, longer than the rolling span.
    times = times[(times - FIRST) // (9 * HOUR) != rng.integers(1, 9)]
    return [
        Event(
            int(time),
            rng.normal(),
            f"lot-{(time - FIRST) // (7 * HOUR)}",
            str(rng.choice(["a", "b", "new"])),
        )
        for time in np.sort(times)
    ]


def group_by_period(events, window):
    groups = defaultdict(list)
    for event in events:
        local = datetime.fromtimestamp(event.time_ms / 1000, UTC).astimezone(ZoneInfo(ZONE))
        hour = local.replace(minute=0, second=0, microsecond=0).isoformat(timespec="minutes")
        groups[{"daily": str(local.date()), "hourly": hour, "lot": event.lot}[window]].append(event)
    return groups


@pytest.mark.parametrize("seed", range(12))
def test_counts_match_backtest_and_numpy(tmp_path, seed):
    rng = np.random.default_rng(seed)
    events = make_random_events(rng)
    partitions = int(rng.integers(1, 5))
    jitter = rng.normal(0, [1, HOUR, 10 * DAY][seed % 3], len(events))
    arriving = [events[index] for index in np.argsort([event.time_ms for event in events] + jitter)]
    simulation = Simulation(
        tmp_path, WINDOWS, partitions, now_ms=FIRST + 10 * DAY, time={"timezone": ZONE}
    )
    while arriving:
        for _ in range(min(int(rng.integers(1, 60)), len(arriving))):
            simulation.publish([arriving.pop(0)], int(rng.integers(partitions)))
        record_counts = {partition: int(rng.integers(0, 40)) for partition in range(partitions)}
        simulation.run_checkpoint(
            record_counts, after_ms=int(rng.choice([100, 1000, 90_000, 400_000]))
        )
        if rng.random() < 0.2:
            simulation.restart()
    simulation.drain()
    simulation.advance_clock(2 * DAY, step_ms=HOUR)

    assert simulation.state.row_count == len(events)
    replayed = run_backtest(
        simulation.spec, [events[index] for index in rng.permutation(len(events))]
    )
    for segment in ("all", "site=a", "site=b"):
        segment_events = [event for event in events if segment in ("all", f"site={event.site}")]
        backtest_reports = [
            report
            for monitor_result in replayed
            for report in monitor_result.build_reports(segment)
        ]
        for window in ("daily", "hourly", "lot"):
            expected = {
                period: count_with_numpy(group)
                for period, group in group_by_period(segment_events, window).items()
            }
            for reports in (
                simulation.get_reports(window, segment),
                [report for report in backtest_reports if report["window"] == window],
            ):
                assert {
                    report["period"]: get_bin_counts(report) for report in reports if report["rows"]
                } == expected
        steps = [report for report in backtest_reports if report["window"] == "rolling"]
        assert len(steps) == len(group_by_period(events, "hourly"))
        for step in steps:
            inside = [
                event
                for event in segment_events
                if parse_time(step["start"]) <= event.time_ms < parse_time(step["end"])
            ]
            assert get_bin_counts(step) == count_with_numpy(inside)
    last = [
        result for name, result in simulation.results if name == "rolling" and result.row_count
    ][-1]
    final = [
        monitor_result.result for monitor_result in replayed if monitor_result.window == "rolling"
    ][-1]
    assert (last.end_ms, last.counts.tolist()) == (final.end_ms, final.counts.tolist())


@pytest.mark.parametrize("seed", range(4))
def test_count_batches_have_exact_size(tmp_path, seed):
    rng = np.random.default_rng(seed)
    events = make_random_events(rng)
    simulation = Simulation(
        tmp_path, {"per_50": {"rows": 50}}, partition_count=1, now_ms=FIRST + 10 * DAY
    )
    simulation.publish(events)
    while simulation.state.row_count < len(events):
        simulation.run_checkpoint({0: int(rng.integers(1, 130))})
        simulation.restart()

    expected = [count_with_numpy(events[start : start + 50]) for start in range(0, len(events), 50)]
    assert (
        list(map(get_bin_counts, simulation.get_reports("per_50"))) == expected[: len(events) // 50]
    )
    replayed = [
        monitor_result.build_report() for monitor_result in run_backtest(simulation.spec, events)
    ]
    assert list(map(get_bin_counts, replayed)) == expected
    assert ("short_batch" in replayed[-1]["partial"]) == bool(len(events) % 50)


@pytest.mark.parametrize("first", ["2026-03-05", "2026-10-29"])
def test_day_offset_follows_wall_clock(tmp_path, first):
    events = make_events(parse_time(first), 6 * DAY, 2000)
    windows = {"rolling": {"span": "1h", "every": "15m", "against": "1d"}}
    simulation = Simulation(tmp_path, windows, now_ms=parse_time(first), time={"timezone": ZONE})
    simulation.publish_live(events, step_ms=50 * 60_000)
    assert len(simulation.results) > 500
    for _, result in simulation.results:
        last_pane = datetime.fromtimestamp(result.end_ms / 1000 - 900, ZoneInfo(ZONE))
        end = (last_pane - timedelta(days=1)).timestamp() * 1000 + 900_000
        assert result.reference[0, :11].tolist() == count_with_numpy(
            [event for event in events if end - HOUR <= event.time_ms < end]
        )
