"""What late rows, backfill and changes of config do to the alert level."""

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
    make_cycle,
    make_day,
    make_events,
)

LOTS = {"lot": {"batch": "lot", "expected_rows": 300}}


@pytest.mark.parametrize(("shifts", "level"), [((2, 0), 0), ((0, 2), 2)])
def test_duplicate_batch_keeps_level(tmp_path, shifts, level):
    simulation = Simulation(tmp_path, LOTS)
    for name, shift in zip("ABB", (*shifts, shifts[1]), strict=True):
        simulation.publish(make_events(simulation.now_ms, 1000, 300, shift, name))
        simulation.advance_clock(2 * MINUTE, step_ms=MINUTE)
    assert (get_status(simulation.get_reports("lot")[-1]), simulation.get_level("lot")) == (
        "duplicate_period",
        level,
    )
    simulation.deploy(LOTS, policy={"warn": 0.11})
    simulation.run_checkpoint()
    assert (simulation.get_level("lot"), simulation.count_pages("lot")) == (level, 1)


def test_late_rows_do_not_restore_page(tmp_path):
    simulation = Simulation(tmp_path, {"rolling": {"span": "1h", "every": "1h"}})
    simulation.publish_live(
        [
            event
            for hour, shift in enumerate([0, 1, 0.42])
            for event in make_events(START + hour * HOUR, HOUR, 500, shift)
        ]
    )
    simulation.advance_clock(10 * MINUTE, step_ms=5 * MINUTE)
    assert simulation.get_level("rolling") == 1
    simulation.publish(make_events(START + 2 * HOUR, HOUR, 500, 0.54))
    simulation.advance_clock(2 * MINUTE, step_ms=MINUTE)
    assert 0.2 < simulation.get_reports("rolling")[-1]["features"]["x"]["psi"] < 0.25
    assert simulation.get_level("rolling") == 1


@pytest.mark.parametrize("while_reading", [False, True])
def test_late_row_in_backfill_does_not_page(tmp_path, while_reading):
    backfill = make_day(0) + make_day(1, shift=1) + make_day(2) + make_day(3) + make_day(4)[:100]
    simulation = Simulation(tmp_path, DAILY, now_ms=START + 4 * DAY + 6 * HOUR, backfill=backfill)
    if not while_reading:
        simulation.drain(1000)
    simulation.publish([Event(START + DAY)], partition=0)
    simulation.run_checkpoint({0: 1000})
    simulation.advance_clock(4 * MINUTE, step_ms=MINUTE)
    assert [report["rows"] for report in simulation.get_reports("daily")] == [400, 401, 400, 400]
    assert not simulation.has_crossing()


@pytest.mark.parametrize(("old_shift", "new_shift", "pages"), [(2, 0, 0), (0, 2, 1)])
def test_short_backfill_batch_is_not_newest(tmp_path, old_shift, new_shift, pages):
    backfill = make_events(START, HOUR, 290, old_shift, "old") + make_events(
        START + 9 * DAY, HOUR, 300, new_shift, "new"
    )
    simulation = Simulation(tmp_path, LOTS, now_ms=START + 10 * DAY, backfill=backfill)
    simulation.advance_clock(10 * MINUTE, step_ms=2 * MINUTE)
    simulation.publish([Event(START, lot="old")])
    simulation.advance_clock(2 * MINUTE, step_ms=MINUTE)
    assert (
        len(simulation.get_reports("lot")),
        simulation.get_snapshot("lot").latest[1].period,
    ) == (2, "new")
    assert (simulation.get_level("lot"), simulation.count_pages("lot")) == (2 * pages, pages)


def test_evicted_reference_does_not_page(tmp_path):
    rolling = {"span": "24h", "every": "3h"}
    events = make_cycle(START, START + 6 * DAY)
    simulation = Simulation(tmp_path, {"rolling": rolling})
    simulation.publish_live(events[:2160], step_ms=3 * HOUR)
    simulation.deploy({"rolling": rolling | {"against": "2d"}})
    simulation.publish_live(events[2160:], step_ms=3 * HOUR)
    assert not simulation.has_crossing()
    report = simulation.get_reports("rolling")[-1]
    assert (get_status(report), report["partial"]) == ("stable", [])


def test_paging_result_outlasts_retention(tmp_path):
    simulation = Simulation(tmp_path, DAILY, retention="3d")
    simulation.publish_live(make_day(0) + make_day(1, shift=1), step_ms=6 * HOUR)
    simulation.advance_clock(8 * DAY)
    simulation.publish_live(make_day(10)[:9])  # Retention counts back from these.
    simulation.advance_clock(HOUR)
    assert [get_status(report) for report in simulation.get_reports("daily")] == [
        "page",
        "too_few_rows",
    ]
    simulation.deploy(DAILY, retention="3d", policy={"warn": 4, "page": 5})
    simulation.run_checkpoint()
    assert simulation.get_level("daily") == 0


@pytest.mark.parametrize("kind", ["calendar", "rolling", "batch"])
@pytest.mark.parametrize("seed", range(3))
def test_levels_match_reference_model(tmp_path, kind, seed):
    spec = {
        "calendar": {"every": "1h"},
        "rolling": {"span": "2h", "every": "1h"},
        "batch": {"batch": "lot"},
    }[kind]
    rng = np.random.default_rng(seed)
    simulation = Simulation(tmp_path, {"w": spec}, now_ms=START + HOUR)
    for hour in range(-7, 0):
        simulation.publish(
            make_events(START + (hour + 1) * HOUR - MINUTE, MINUTE, 300, lot=str(hour))
        )
    simulation.advance_clock(12 * MINUTE, step_ms=6 * MINUTE)
    level = 0
    pages = 0
    paged = set()
    hour = -1
    for _ in range(20):
        if hour < 0 or rng.random() < 0.6:  # Otherwise these are late rows for the newest window.
            hour += 1
        simulation.now_ms = max(simulation.now_ms, START + (hour + 2) * HOUR)
        count = int(rng.choice([4, 24, 300, 300]))
        shift = rng.choice([0, 0.35, 0.47, 0.55, 0.9])
        seen = len(simulation.results)
        simulation.publish(
            make_events(START + (hour + 1) * HOUR - MINUTE, MINUTE, count, shift, str(hour))
        )
        simulation.advance_clock(12 * MINUTE, step_ms=6 * MINUTE)
        for _, result in simulation.results[seen:]:
            scores = simulation.get_snapshot("w").latest[0].score(result.counts)
            psi = scores.psi[0, 0]
            ceiling = scores.ceiling[0, 0]
            if result.row_count < 10 or 0.25 < psi <= ceiling:
                continue
            reached = int(psi >= 0.1) + int(psi > 0.25)
            sustained_level = {
                "calendar": reached,
                "rolling": int(psi >= 0.08) + int(psi >= 0.2),
                "batch": 0,
            }[kind]
            before = level * (kind != "batch")
            level = max(reached * (psi > ceiling), min(level, sustained_level))
            if before < level == 2 and result.period not in paged:
                pages += 1
                paged.add(result.period)
        assert (simulation.get_level("w"), simulation.count_pages("w")) == (level, pages)
    assert pages


@pytest.mark.parametrize(("shifts", "pages"), [((2, 2, 0), 1), ((2, 0, 2), 0)])
def test_persist_counts_late_days(tmp_path, shifts, pages):
    simulation = Simulation(tmp_path, DAILY, policy={"persist": 2})
    simulation.publish_live(make_day(0) + make_day(4) + make_day(5)[:100], step_ms=6 * HOUR)
    simulation.publish(
        [event for day_index, shift in enumerate(shifts, 1) for event in make_day(day_index, shift)]
    )
    simulation.advance_clock(10 * MINUTE)
    assert (simulation.get_level("daily"), simulation.count_pages("daily")) == (0, pages)


def test_equivalent_span_keeps_counts(tmp_path):
    simulation = Simulation(tmp_path, {"rolling": {"span": "24h", "every": "6h"}})
    simulation.publish_live(make_day(0), step_ms=6 * HOUR)
    simulation.deploy({"rolling": {"span": "1d", "every": "360m"}})
    simulation.publish_live(make_day(1)[:150], step_ms=6 * HOUR)
    report = simulation.get_reports("rolling")[-1]
    assert (report["period"], report["rows"], report["partial"]) == (
        "1d to 2026-06-02T06:00:00+00:00",
        400,
        [],
    )
