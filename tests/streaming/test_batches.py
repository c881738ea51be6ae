"""Batches by id."""

import pytest

from stream_psi import limits
from tests.streaming.simulation import (
    HOUR,
    MINUTE,
    Event,
    Simulation,
    count_with_numpy,
    get_bin_counts,
    get_status,
    make_events,
)


def make_lot(simulation, name, row_count=300, shift=0.0):
    return make_events(simulation.now_ms - 1000, 1000, row_count, shift, lot=name)


@pytest.mark.parametrize("spec", [{}, {"expected_rows": 300}])
def test_sorted_batch_is_scored_whole(tmp_path, spec):
    simulation = Simulation(tmp_path, {"lot": {"batch": "lot", **spec}})
    events = sorted(make_lot(simulation, "L1"), key=lambda event: event.x)
    for start in range(0, 300, 30):
        simulation.publish(events[start : start + 30])
        simulation.advance_clock(4 * MINUTE, step_ms=MINUTE)
    simulation.advance_clock(6 * MINUTE)
    (report,) = simulation.get_reports("lot")
    assert (report["period"], report["revision"], get_bin_counts(report)) == (
        "L1",
        1,
        count_with_numpy(events),
    )
    assert not simulation.has_crossing()


def test_each_drifted_batch_is_a_crossing(tmp_path):
    simulation = Simulation(tmp_path, {"lot": {"batch": "lot", "expected_rows": 300}})
    simulation.publish(make_lot(simulation, "bad", shift=2))
    simulation.now_ms += 1000
    simulation.publish(make_lot(simulation, "good"))
    simulation.run_checkpoint()
    assert (simulation.get_level("lot"), simulation.count_pages("lot")) == (0, 1)
    alerts = simulation.get_snapshot("lot").alerts
    (bad, _) = simulation.get_reports("lot")
    assert (alerts.cause_psi[1, 0, 0], alerts.cause_bin[1, 0, 0]) == (
        bad["features"]["x"]["psi"],
        9,
    )

    simulation.publish(make_lot(simulation, "bad", row_count=3, shift=2))  # A producer's retry.
    simulation.advance_clock(3 * MINUTE)
    assert (
        [report["rows"] for report in simulation.get_reports("lot")],
        simulation.count_pages("lot"),
    ) == ([300, 303], 1)

    simulation.publish(
        make_lot(simulation, "worse", shift=2) + make_lot(simulation, "worst", shift=3)
    )
    simulation.run_checkpoint()
    # Each batch starts from 0.
    assert (simulation.get_level("lot"), simulation.count_pages("lot")) == (
        2,
        3,
    )


def test_irregular_batches_are_marked(tmp_path):
    simulation = Simulation(
        tmp_path, {"lot": {"batch": "lot", "expected_rows": 300, "pattern": "L[0-9]+"}}
    )
    simulation.publish(
        make_lot(simulation, "L1", 200)
        + make_lot(simulation, "L2")
        + make_lot(simulation, "L3x", shift=2)
        + make_lot(simulation, None, 7)
    )
    simulation.run_checkpoint()
    simulation.publish(make_lot(simulation, "L2"))
    simulation.advance_clock(10 * MINUTE)
    assert {
        report["period"]: (get_status(report), report["partial"])
        for report in simulation.get_reports("lot")
    } == {
        "L1": ("stable", ["short_batch"]),
        "L2": ("duplicate_period", []),
        "L3x": ("unexpected_period", []),
    }
    assert (
        simulation.get_snapshot("lot").state.unbatched_row_count,
        simulation.has_crossing(),
    ) == (7, False)


def test_batch_waits_for_lagging_partition(tmp_path):
    simulation = Simulation(tmp_path, {"lot": {"batch": "lot"}})
    simulation.publish(make_lot(simulation, "L1"))
    for _ in range(4):
        simulation.run_checkpoint({0: 1000}, after_ms=HOUR)
    assert simulation.get_reports("lot") == []
    simulation.advance_clock(12 * MINUTE)
    assert [(report["rows"], report["revision"]) for report in simulation.get_reports("lot")] == [
        (300, 1)
    ]


def test_unique_batch_ids_keep_state_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPEN_BATCHES", 100)
    monkeypatch.setattr(limits, "MAX_BATCH_REPORTS", 50)
    simulation = Simulation(tmp_path, {"lot": {"batch": "lot"}, "hourly": {"every": "1h"}})
    for second in range(10):
        simulation.publish(
            Event(simulation.now_ms, 0.0, f"request-{second}-{index}") for index in range(500)
        )
        simulation.run_checkpoint()
    simulation.advance_clock(2 * HOUR)
    assert (
        len(simulation.get_reports("lot")),
        simulation.get_snapshot("lot").state.unbatched_row_count,
    ) == (50, 4900)
    assert simulation.get_reports("hourly")[0]["rows"] == 5000
