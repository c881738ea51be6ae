"""The figures of one detector on one stream."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from zoneinfo import ZoneInfo

import numpy as np

from benchmarks.alerts.faults import Trial
from stream_psi.calibration.alert_volume import MONTH_MS, AlertSeries, AlertTimeline
from stream_psi.data.timezones import DAY_MS, HOUR_MS, MINUTE_MS

MISSED = float("inf")

type Closes = dict[int, bool]  # Whether any feature pages, by the end of each evaluated window.


@dataclass(frozen=True)
class Measurement:
    pages_per_month: float  # With no fault.
    delays_ms: dict[Trial, float]  # From the onset to the page, or MISSED.

    def select_delays(self, is_core: bool = True, fault_name: str | None = None) -> list[float]:
        """Return the delays of the core or the other faults, or of the one named `fault_name`."""
        return [
            delay_ms
            for trial, delay_ms in self.delays_ms.items()
            if (trial.fault.name == fault_name if fault_name else trial.fault.is_core == is_core)
        ]


def compute_pages_per_month(windows: Sequence[Closes], timezone: str, duration_ms: int) -> float:
    """Count pages as `backtest` does: one for each incident, and one for each further day of it."""
    series = []
    for closes in windows:
        ends_ms = np.array(sorted(closes), np.int64)
        is_paging = np.array([closes[end_ms] for end_ms in ends_ms], np.bool_)[:, None]
        series.append(AlertSeries("", [], ends_ms, ends_ms * 0, is_paging, is_paging * 1.0))
    timeline = AlertTimeline(series, ZoneInfo(timezone))
    return int(timeline.count_alerts(timeline.is_paging).pages[0]) * MONTH_MS / duration_ms


def format_delays(delays_ms: Sequence[float]) -> list[str]:
    """Return the shares paged within 1 and 24 hours, and the median delay, misses included."""
    if not delays_ms:
        return ["-"] * 3
    shares = [f"{np.mean(np.array(delays_ms) <= limit_ms):.1%}" for limit_ms in (HOUR_MS, DAY_MS)]
    median_ms = median(delays_ms)
    if median_ms > DAY_MS:
        return [*shares, "over 24 h"]
    if median_ms > 90 * MINUTE_MS:
        return [*shares, f"{median_ms / HOUR_MS:.1f} h"]
    return [*shares, f"{median_ms / MINUTE_MS:.0f} min"]
