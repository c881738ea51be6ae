"""Counts the pages and incidents that alert levels cause.

An incident is an unbroken interval in which some alert is at `page`. It pages when it begins, and
again with the first window to close in each further 24 hours. So with daily windows a page is a
paging day, and a rolling window that fires for 96 steps pages no more often than a daily one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np

from stream_psi.calibration.score_series import ScoreSeries
from stream_psi.data import timezones
from stream_psi.data.batch import BoolArray, FloatArray, IntArray
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.scorer import Status

MONTH_MS = round(365.25 / 12 * timezones.DAY_MS)
ALL_CLOSES = slice(None)
_MAX_GAP_MS = 31 * timezones.DAY_MS  # A longer one is missing data, and would lower every rate.


class AlertVolume(NamedTuple):
    pages: IntArray
    incidents: IntArray


@dataclass(frozen=True, slots=True)
class Incident:
    start_ms: int  # The end of the window that began it.
    end_ms: int | None  # The end of the window that resolved it. None if it is still open.
    window: str
    period: str  # Of the result that began it.
    features: list[str]  # In descending order of peak PSI.
    peak_psi: float
    page_count: int
    closes: slice  # Its part of the timeline.

    def overlaps(self, other: Incident) -> bool:
        return all(
            first.end_ms is None or second.start_ms < first.end_ms
            for first, second in ((self, other), (other, self))
        )


@dataclass(frozen=True, slots=True)
class AlertSummary:
    page_count: int
    incidents: list[Incident]


@dataclass(frozen=True, slots=True)
class AlertSeries:
    """What one window's results mean for paging. Arrays are by result, oldest first."""

    name: str
    periods: Sequence[str]
    end_ms: IntArray
    step_ms: IntArray  # The time that a result adds to the history. -1 if it has too few rows.
    is_paging: BoolArray  # By result and feature, in any segment.
    psi: FloatArray  # By result and feature: the highest of the segments that page, or 0.

    @classmethod
    def from_scores(cls, series: ScoreSeries, min_rows: int) -> Self:
        is_paging = series.level == Status.PAGE
        adds_time = (series.row_counts.max(axis=1) >= min_rows) & (series.spec.kind != "sudden")
        return cls(
            name=series.name,
            periods=series.periods,
            end_ms=series.end_ms,
            step_ms=np.where(
                adds_time, (series.end_ms - series.start_ms) // series.spec.pane_count, -1
            ),
            is_paging=np.asarray(is_paging.any(axis=1)),
            psi=np.where(is_paging, np.nan_to_num(series.psi), 0).max(axis=1),
        )

    @classmethod
    def create_clock(cls, day_ends_ms: Sequence[int], feature_count: int) -> Self:
        """Return days that never page, to mark time for a window that has no regular results."""
        shape = (len(day_ends_ms), feature_count)
        return cls(
            name="",
            periods=[""] * len(day_ends_ms),
            end_ms=np.array(day_ends_ms, np.int64),
            step_ms=np.full(len(day_ends_ms), timezones.DAY_MS),
            is_paging=np.zeros(shape, np.bool_),
            psi=np.zeros(shape),
        )


class AlertTimeline:
    """The closes of all of a monitor's windows, in one order.

    Args:
        series: One for each window, on the same features.
        timezone: The zone in which 24 hours are counted.

    Attributes:
        end_ms: By close.
        is_paging: By close and feature, in any window and segment.
    """

    def __init__(self, series: Sequence[AlertSeries], timezone: ZoneInfo) -> None:
        self._series = series
        ends_ms = np.concatenate([window.end_ms for window in series])
        order = np.argsort(ends_ms, kind="stable")
        self.end_ms: IntArray = ends_ms[order]
        self._local_ms = timezones.to_local_array(self.end_ms, timezone)
        sizes = [len(window.end_ms) for window in series]
        window_indices = np.repeat(np.arange(len(series)), sizes)[order]
        # For each window, its number of results up to each close. Batches may share an end.
        self._result_counts = [
            np.where(
                window_indices == index,
                np.cumsum(window_indices == index),
                window.end_ms.searchsorted(self.end_ms, "right"),
            )
            for index, window in enumerate(series)
        ]
        self.is_paging = self.align([window.is_paging for window in series])
        self._elapsed_ms = np.zeros(len(order), np.int64)
        steps_ms = np.concatenate([window.step_ms for window in series])[order]
        if (closes := np.flatnonzero(steps_ms >= 0)).size:
            steps_ms = steps_ms[closes]
            gaps_ms = np.diff(self.end_ms[closes], prepend=self.end_ms[closes[0]] - steps_ms[0])
            self._elapsed_ms[closes] = np.where(gaps_ms - steps_ms > _MAX_GAP_MS, steps_ms, gaps_ms)

    def count_months(self, closes: slice = ALL_CLOSES) -> float:
        """Return the time that `closes` cover, in months of 30.44 days."""
        return int(self._elapsed_ms[closes].sum()) / MONTH_MS

    def find_time_at_share_ms(self, share: float) -> int:
        """Return the time of the close that completes this share of the covered time."""
        elapsed_ms = np.cumsum(self._elapsed_ms)
        if not elapsed_ms.size:
            return 0
        return int(self.end_ms[elapsed_ms.searchsorted(share * elapsed_ms[-1])])

    def find_close_after(self, time_ms: int) -> int:
        """Return the index of the first close after `time_ms`."""
        return int(self.end_ms.searchsorted(time_ms, "right"))

    def align(self, values_by_window: Sequence[np.ndarray]) -> np.ndarray:
        """Return, by close, the maximum over windows of the value that their last result left.

        Args:
            values_by_window: For each series, an array by result. It may end early.
        """
        aligned = [
            np.insert(values, 0, 0, axis=0)[np.minimum(result_counts, len(values))]
            for result_counts, values in zip(self._result_counts, values_by_window, strict=True)
        ]
        return np.asarray(np.maximum.reduce(aligned))

    def count_alerts(self, is_firing: BoolArray, closes: slice = ALL_CLOSES) -> AlertVolume:
        """Count along the first axis of `is_firing`, which is the close.

        An incident that continues into `closes` counts there too, and pages as it enters.
        """
        is_firing = is_firing[closes]
        local_ms = self._local_ms[closes].reshape(-1, *[1] * (is_firing.ndim - 1))
        is_start = is_firing & ~np.insert(is_firing, 0, False, axis=0)[:-1]
        indices = np.arange(len(is_firing)).reshape(local_ms.shape)
        start_ms = local_ms.ravel()[np.maximum.accumulate(is_start * indices, axis=0)]
        # Wall-clock time, so that a day of 23 hours is a day. It can go back; the count must not.
        age_ms = np.maximum(np.maximum.accumulate(local_ms, axis=0) - start_ms, 0)
        is_new_day = np.diff(age_ms // timezones.DAY_MS, axis=0, prepend=0) > 0
        is_page = is_start | (is_firing & is_new_day)
        return AlertVolume(is_page.sum(axis=0), is_start.sum(axis=0))

    def find_incidents(self, feature_names: Sequence[str]) -> list[Incident]:
        """Return the incidents, oldest first."""
        is_firing = merge_features(self.is_paging)
        psi = self.align([window.psi for window in self._series])
        bounds = np.flatnonzero(np.diff(is_firing, prepend=False, append=False))
        incidents = []
        for start, stop in bounds.reshape(-1, 2).tolist():
            closes = slice(start, stop)
            peaks = psi[closes].max(axis=0)
            features = np.flatnonzero(self.is_paging[closes].any(axis=0))
            window, result_index = next(
                (window, counts[start] - 1)
                for counts, window in zip(self._result_counts, self._series, strict=True)
                if counts[start] and window.is_paging[counts[start] - 1].any()
            )
            order = np.argsort(-peaks[features], kind="stable")
            incident = Incident(
                start_ms=int(self.end_ms[start]),
                end_ms=int(self.end_ms[stop]) if stop < len(self.end_ms) else None,
                window=window.name,
                period=window.periods[result_index],
                features=[feature_names[index] for index in features[order]],
                peak_psi=float(peaks.max()),
                page_count=int(self.count_alerts(is_firing, closes).pages),
                closes=closes,
            )
            incidents.append(incident)
        return incidents


def merge_features(is_paging: BoolArray) -> BoolArray:
    """Return whether any feature pages at each close. Alertmanager sends them as one."""
    return np.asarray(is_paging.any(axis=1))


def summarize_alerts(results: Iterable[MonitorResult], segment: str | None = None) -> AlertSummary:
    """Count the pages and incidents in one monitor's results, as `backtest` counts them.

    Args:
        results: Each window's oldest first. They may be on several baselines.
        segment: A segment's name, or None for all segments.
    """
    timezone = ZoneInfo("UTC")
    # By window: each result's period, its end, and the PSI of each feature that pages.
    entries: dict[str, list[tuple[str, int, dict[str, float]]]] = {}
    for monitor_result in results:
        timezone = monitor_result.timezone
        result = monitor_result.result
        entry = (str(result.period), result.end_ms or 0, _get_paging_psi(monitor_result, segment))
        entries.setdefault(monitor_result.window, []).append(entry)
    names = list(dict.fromkeys([*psi for window in entries.values() for _, _, psi in window]))
    if not names:
        return AlertSummary(0, [])
    series = []
    for name, window in entries.items():
        periods, ends_ms, psi_by_name = zip(*window, strict=True)
        psi = np.array([[paging.get(feature, -1) for feature in names] for paging in psi_by_name])
        end_ms = np.maximum.accumulate(ends_ms)
        steps_ms = np.zeros_like(end_ms)
        series.append(AlertSeries(name, periods, end_ms, steps_ms, psi >= 0, np.maximum(psi, 0)))
    incidents = AlertTimeline(series, timezone).find_incidents(names)
    return AlertSummary(sum(incident.page_count for incident in incidents), incidents)


def _get_paging_psi(monitor_result: MonitorResult, segment: str | None) -> dict[str, float]:
    levels = monitor_result.result.alert_level
    if levels is None or levels.max() < Status.PAGE:
        return {}
    baseline = monitor_result.scorer.baseline
    is_selected = np.array([segment in (None, name) for name in baseline.segments])
    is_paging = (levels == Status.PAGE) & is_selected[:, None]
    peaks = np.where(is_paging, np.nan_to_num(monitor_result.scores.psi), 0).max(axis=0)
    return {
        baseline.feature_names[index]: float(peaks[index])
        for index in np.flatnonzero(is_paging.any(axis=0))
    }
