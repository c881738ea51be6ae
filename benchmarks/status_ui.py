"""The status UI with 200 monitors and with a year of results, and the two HTML files."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.figures import format_spread, measure_cpu_s, print_table, run_interleaved
from stream_psi import Baseline
from stream_psi.store.results import read_results
from stream_psi.web.pages import write_html
from stream_psi.web.stability.report import render_stability_report
from tests.web.fixture import FIRST_DAY, PageFixture, get_day_start_ms

MONITOR_COUNT = 200
FEATURE_NAMES = [f"feature_{index}" for index in range(20)]
ROWS_PER_DAY = 200


def run(directory: Path) -> None:
    baseline = Baseline.fit(_make_rows(20)[FEATURE_NAMES])
    with PageFixture(directory).serve() as service:
        for index in range(1, MONITOR_COUNT):
            service.add_monitor(baseline, f"model_{index}")
            service.feed(_make_rows(3, shift=index % 10 == 0))
        service.add_monitor(baseline, "year").feed(_make_rows(366))
        store = service.store
        fetch = partial(service.fetch_resource, window="daily")
        last_month_ms = range(get_day_start_ms(337), get_day_start_ms(365))
        actions = {
            f"Overview of {MONITOR_COUNT} monitors": service.fetch_html,
            "A monitor's document": partial(service.fetch_html, monitor="year"),
            "Heat map of a year": partial(fetch, "timeline"),
            "One feature over a year": partial(fetch, "series", feature=FEATURE_NAMES[0]),
            "One window in detail": partial(fetch, "report", period="2024-06-01"),
            "Stability report": partial(
                render_stability_report, store, "year", last_month_ms, None, None
            ),
            "A year as one file": lambda: write_html(
                directory / "year.html", "A year", read_results(store, "year", oldest_first=True)
            ),
        }
        cpu_s = run_interleaved(
            {name: partial(measure_cpu_s, action) for name, action in actions.items()}, rounds=3
        )
    rows = [(name, format_spread(values, 1e3)) for name, values in cpu_s.items()]
    print_table((f"{len(FEATURE_NAMES)} features", "CPU, ms"), rows)


def _make_rows(day_count: int, shift: float = 0) -> pd.DataFrame:
    shape = (day_count * ROWS_PER_DAY, len(FEATURE_NAMES))
    values = np.random.default_rng(day_count).normal(shift, size=shape)
    times = FIRST_DAY + pd.to_timedelta(np.arange(len(values)) * 86_400 // ROWS_PER_DAY, "s")
    return pd.DataFrame(values, columns=FEATURE_NAMES).assign(time=times)
