"""The coverage rule: windows that lack some of their rows."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from stream_psi.baselines.histogram_layout import HistogramLayout
from stream_psi.drift.scorer import Scorer
from stream_psi.streaming.windows.coverage import Coverage, compute_min_psi, move_toward
from tests.streaming.simulation import (
    DAILY,
    DAY,
    HOUR,
    MINUTE,
    START,
    Simulation,
    get_status,
    make_baseline,
    make_cycle,
    make_day,
    make_days,
    make_events,
    make_spec,
    run_backtest,
)

ROLLING = {"rolling": {"span": "24h", "every": "15m"}}
WEEK = 7 * DAY
TRAFFIC_FILTERS = {
    "weekends off": lambda time: time % WEEK < 5 * DAY,
    "a trickle at weekends": lambda time: time % WEEK < 5 * DAY or time % (3 * HOUR) == 0,
    "outages": lambda time: not (75 * HOUR <= time < 79 * HOUR or 140 * HOUR <= time < 153 * HOUR),
}


def list_page_hours(events):
    monitor_results = run_backtest(make_spec(ROLLING), events)
    return [
        (monitor_result.result.end_ms - START) / HOUR
        for monitor_result in monitor_results
        if monitor_result.result.max_raised_level is not None
        and monitor_result.result.max_raised_level.max() == 2
    ]


@pytest.mark.parametrize("traffic", TRAFFIC_FILTERS)
def test_rolling_gap_does_not_page(traffic):
    events = [
        event
        for event in make_cycle(START, START + 9 * DAY)
        if TRAFFIC_FILTERS[traffic](event.time_ms - START)
    ]
    reports = [
        monitor_result.build_report() for monitor_result in run_backtest(make_spec(ROLLING), events)
    ][96:]
    high_reports = [report for report in reports if (report["features"]["x"]["psi"] or 0) > 0.25]
    assert len(high_reports) > 50
    assert all("missing_periods" in report["partial"] for report in high_reports)
    assert {report["features"]["x"]["alert_level"] for report in reports} == {0}


@pytest.mark.parametrize(("change", "hours"), [(np.nan, 4), (9, 12), (0.7, 24)])
def test_drift_after_weekend_pages_that_day(change, hours):
    monday = [replace(event, x=event.x + change) for event in make_day(7, row_count=2000)]
    (hour, *_) = list_page_hours(
        [event for day_index in range(5) for event in make_day(day_index, row_count=2000)] + monday
    )
    assert 7 * 24 < hour <= 7 * 24 + hours


@pytest.mark.parametrize("count", [1500, 200])
def test_drift_at_low_volume_pages(count):
    events = [event for day_index in range(4) for event in make_day(day_index, row_count=5000)]
    assert (
        4 * 24
        < list_page_hours(events + make_day(4, 0.7, count) + make_day(5, 0.7, count))[0]
        <= 5 * 24 + 1
    )


def test_permanent_gap_becomes_usual():
    events = [event for day_index in range(10) for event in make_day(day_index, row_count=2000)]
    events += [
        event for day_index in range(10, 15) for event in make_day(day_index, 0.7, 2000)[1000:]
    ]
    assert 10 * 24 < list_page_hours(events)[0] <= 13.5 * 24 + 1


def test_gap_survives_restart_and_policy(tmp_path):
    windows = {"rolling": {"span": "24h", "every": "2h"}}
    events = make_cycle(START, START + 6 * DAY)
    simulation = Simulation(tmp_path, windows)
    simulation.publish_live(events[:2160] + events[3600:3800], step_ms=2 * HOUR)
    simulation.deploy(windows, policy={"page": 0.2})
    simulation.publish_live(events[3800:], step_ms=2 * HOUR)
    assert not simulation.has_crossing()
    assert simulation.get_reports("rolling")[-1]["period"] == "24h to 2026-06-06T22:00:00+00:00"


@pytest.mark.parametrize("seed", range(5))
def test_added_rows_minimize_psi(seed):
    rng = np.random.default_rng(seed)
    missing_count = 6000
    counts, reference = rng.integers(1, 9000, (2, 6))
    p = reference / reference.sum()

    def compute_psi(counts):
        q = counts / counts.sum()
        return ((q - p) * np.log(q / p)).sum()

    sum_to_one = {"type": "eq", "fun": lambda shares: shares.sum() - 1}
    optimum = minimize(
        lambda shares: compute_psi(counts + missing_count * shares),
        p,
        bounds=[(0, 1)] * 6,
        constraints=sum_to_one,
        tol=1e-12,
    )
    (filled,) = move_toward(
        HistogramLayout([6], 1), counts[None], reference[None], np.array([[missing_count]])
    )
    assert compute_psi(filled) == pytest.approx(optimum.fun, abs=5e-4)


def get_daily_outcomes(events, windows=DAILY):
    reports = [result.build_report() for result in run_backtest(make_spec(windows), events)]
    return [(get_status(report), report["partial"]) for report in reports]


def cut_outage(events, start_ms, length_ms):
    return [event for event in events if not 0 <= event.time_ms - start_ms < length_ms]


@pytest.mark.parametrize("day_index", [1, 4])
@pytest.mark.parametrize(("hour", "length"), [(0, 12), (6.5, 12), (12, 12), (1, 22), (9.2, 3)])
def test_outage_in_daily_window_does_not_page(day_index, hour, length):
    start_ms = START + day_index * DAY + int(hour * HOUR)
    outcomes = get_daily_outcomes(
        cut_outage(make_cycle(START, START + 6 * DAY), start_ms, length * HOUR)
    )
    status, partial = outcomes.pop(day_index)
    assert (status, "missing_periods" in partial) == ("inconclusive", True)
    assert outcomes == [("stable", [])] * 5


@pytest.mark.parametrize("batch_size", [720, 1000])
@pytest.mark.parametrize(("hour", "length"), [(0, 12), (5.5, 18), (13, 6)])
def test_outage_in_count_batch_does_not_page(batch_size, hour, length):
    """A day has 720 rows. The last batch is short."""
    start_ms = START + 6 * DAY + int(hour * HOUR)
    events = cut_outage(make_cycle(START, START + 10 * DAY), start_ms, length * HOUR)
    outcomes = get_daily_outcomes(events, {"batch": {"rows": batch_size}})[:-1]
    assert "page" not in dict(outcomes)
    assert sum("missing_periods" in partial for _, partial in outcomes) <= 1


@pytest.mark.parametrize(("change", "outage_hours"), [(np.nan, 12), (0.6, 0)])
def test_drift_in_slow_count_batch_pages(change, outage_hours):
    """The last batch takes two days, or half its rows come after an outage."""
    step_ms = 2 * MINUTE if outage_hours else 4 * MINUTE
    events = make_cycle(START + 4 * DAY, START + 6 * DAY, step_ms)
    events = cut_outage(events, START + 4 * DAY + 12 * HOUR, outage_hours * HOUR)[:720]
    events = make_cycle(START, START + 4 * DAY) + [
        replace(event, x=event.x + change) for event in events
    ]
    assert get_daily_outcomes(events, {"batch": {"rows": 720}})[4][0] == "page"


def test_null_column_pages_despite_outage():
    events = cut_outage(make_cycle(START, START + 4 * DAY), START + 3 * DAY, 12 * HOUR)
    events[-360:] = [replace(event, x=np.nan) for event in events[-360:]]
    assert get_daily_outcomes(events)[3][0] == "page"


@pytest.mark.parametrize(("value", "status"), [(None, "inconclusive"), (np.nan, "page")])
def test_first_half_day_pages_only_on_a_break(value, status):
    events = make_cycle(START + 12 * HOUR, START + DAY)
    events = [replace(event, x=value or event.x) for event in events]
    assert get_daily_outcomes(events) == [(status, ["before_start"])]


def test_outage_in_reference_does_not_page():
    events = cut_outage(make_cycle(START, START + 5 * DAY), START + 3 * DAY, 12 * HOUR)
    outcomes = get_daily_outcomes(events, {"daily": {"every": "1d", "against": "previous"}})
    assert [status for status, _ in outcomes[2:]] == ["stable", "inconclusive", "inconclusive"]


@pytest.mark.parametrize(("value", "status"), [(None, "inconclusive"), (np.nan, "page")])
def test_lost_records_follow_the_rule(tmp_path, value, status):
    """The lost partition holds the lower half of the values, and the volume is even."""
    simulation = Simulation(tmp_path, DAILY)
    simulation.publish_live(make_days(range(2)), step_ms=6 * HOUR)
    simulation.now_ms += DAY
    for event in make_day(2):
        simulation.publish([replace(event, x=value or event.x)], partition=int(event.x > 0))
    simulation.lose_records(0, 150)
    simulation.drain(500)
    simulation.advance_clock(HOUR)
    report = simulation.get_reports("daily")[2]
    assert (get_status(report), report["partial"]) == (status, ["lost_records"])


def test_short_sorted_batch_does_not_page():
    events = sorted(make_events(START, HOUR, 300, lot="short"), key=lambda event: event.x)[:150]
    windows = {"lot": {"batch": "lot", "expected_rows": 300}}
    assert get_daily_outcomes(events, windows) == [("inconclusive", ["short_batch"])]


@pytest.mark.parametrize("windows", [DAILY, ROLLING])
@pytest.mark.parametrize(
    "get_hours",
    [
        pytest.param(lambda day_index: (9, 8), id="office hours"),
        pytest.param(lambda day_index: (2, 0.1), id="job"),
        pytest.param(lambda day_index: (day_index * 3 + 1, 0.1), id="moving job"),
    ],
)
def test_silent_hours_do_not_hide_drift(windows, get_hours):
    events = []
    for day_index in range(6):
        hour, length = get_hours(day_index)
        start_ms = START + day_index * DAY + hour * HOUR
        events += make_events(start_ms, int(length * HOUR), 2000, shift=0.8 * (day_index >= 4))
    results = [each.result for each in run_backtest(make_spec(windows), events)]
    paging = [result for result in results if result.alert_level[0, 0] == 2]
    assert START + 4 * DAY < paging[0].end_ms <= START + 5 * DAY + 18 * HOUR


def test_burst_does_not_become_usual_traffic():
    events = make_day(0) + make_events(START + HOUR, MINUTE, 20_000) + make_day(1, shift=0.7)
    assert get_daily_outcomes(events)[1][0] == "page"


@pytest.mark.parametrize("seed", range(20))
def test_min_psi_bounds_any_completion(seed):
    rng = np.random.default_rng(seed)
    spec = make_spec(DAILY)
    scorer = Scorer(spec.baseline, spec.policy)
    valid, invalid, missing, replacement = (
        np.tile([*rng.multinomial(size, rng.dirichlet([3] * 10)), 0, 0], (3, 1))
        for size in (3000, 500, 1000, 500)
    )
    coverage = Coverage(missing_row_count=1000, invalid_shares=np.array([500 / 3500]))
    min_psi = compute_min_psi(scorer, valid + invalid, spec.baseline.counts, coverage)[0, 0]
    assert min_psi <= scorer.score(valid + missing + replacement).psi[0, 0] + 1e-3


@pytest.mark.parametrize("order", ["time", "value"])
def test_paused_job_pages_only_on_drift(tmp_path, order):
    """From the third night on, the job pauses for half an hour in the middle of its day."""
    simulation = Simulation(tmp_path, DAILY, now_ms=START + DAY)
    for day_index, shift in enumerate([0, 0, 0, 0, 0, 0, 0.7]):
        simulation.advance_clock(START + (day_index + 1) * DAY + 2 * HOUR - simulation.now_ms, DAY)
        start_ms = START + day_index * DAY
        events = (
            make_cycle(start_ms, start_ms + DAY)
            if order == "time"
            else make_day(day_index, row_count=720)
        )
        events = sorted(
            (replace(event, x=event.x + shift) for event in events), key=lambda event: event.x
        )
        for part in [events] if day_index < 2 else [events[:360], events[360:]]:
            simulation.publish(part)
            simulation.advance_clock(30 * MINUTE, step_ms=10 * MINUTE)
        assert simulation.count_pages("daily") == (shift > 0)


@pytest.mark.parametrize("window", [{"every": "1d"}, {"span": "24h", "every": "6h"}])
@pytest.mark.parametrize(("value", "level"), [(None, 0), (np.nan, 2)])
def test_outage_of_one_segment_follows_rule(tmp_path, window, value, level):
    """Site b sends a fifth of the rows. It is silent for 12 hours, across a refit."""
    outage_start_ms = START + 3 * DAY
    events = []
    for index, event in enumerate(make_cycle(START, START + 4 * DAY + HOUR, MINUTE)):
        if index % 5:
            events.append(replace(event, site="a"))
        elif event.time_ms < outage_start_ms:
            events.append(replace(event, site="b"))
        elif event.time_ms >= outage_start_ms + 12 * HOUR:
            events.append(replace(event, site="b", x=value or event.x))
    simulation = Simulation(tmp_path, {"w": window})
    simulation.publish_live(events[:4500], step_ms=12 * HOUR)
    simulation.deploy({"w": window}, baseline=make_baseline(x=0.01))
    simulation.publish_live(events[4500:], step_ms=12 * HOUR)
    assert simulation.get_snapshot("w").alerts.current.level[1:, 0].tolist() == [0, level]
    assert "missing_periods" in simulation.get_reports("w", "site=b")[-1]["partial"]
