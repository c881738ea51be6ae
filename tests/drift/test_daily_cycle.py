"""Windows of under a day, on a feature whose mean follows the time of day."""

import pytest

from stream_psi import Baseline
from stream_psi.data.timezones import HOUR_MS
from tests.sudden.helpers import FEATURES, inject_fault, make_traffic, run_backtest, set_null, to_ms

WINDOWS = [{"rows": 700}, {"rows": 2100}, {"every": "6h"}, {"span": "12h", "every": "3h"}]


def score_amount(rows, window, baseline=None):
    reports = run_backtest(rows, baseline, windows={"w": window})
    return [report["features"]["amount"] for report in reports if not report["partial"]]


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize(("rows_per_day", "shift_ms"), [(4000, 0), (4000, HOUR_MS), (12_000, 0)])
def test_usual_cycle_does_not_page(window, rows_per_day, shift_ms):
    rows = make_traffic(0, 4, rows_per_day)
    scores = score_amount(rows.assign(time=rows["time"] + shift_ms), window)
    assert max(score["psi"] for score in scores) > 0.25
    assert "page" not in {score["status"] for score in scores}


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_nulls_page_despite_broken_day(window):
    history = inject_fault(make_traffic(-28, 28, seed=0), "amount", set_null, to_ms(-9), to_ms(-8))
    baseline = Baseline.fit(history, FEATURES, time_field="time").frozen
    rows = make_traffic(0, 3)
    rows.loc[rows.index % 2 == 0, "amount"] = None
    assert {score["status"] for score in score_amount(rows, window, baseline)} == {"page"}


def test_hourly_seasons_need_no_allowance():
    history = make_traffic(-28, 28, seed=0)
    baseline = Baseline.fit(history, FEATURES, time_field="time", by=["hour"]).frozen
    rows = inject_fault(make_traffic(0, 2), "amount", lambda values: values + 0.8, to_ms(0))
    assert {score["status"] for score in score_amount(rows, {"every": "6h"}, baseline)} == {"page"}
