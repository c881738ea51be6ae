"""A baseline's typical day. A part of it differs from the whole, however many rows it holds."""

from typing import NamedTuple, Self

import numpy as np

from stream_psi.baselines.history import load_feature_histories
from stream_psi.baselines.history_spans import HOURS_PER_DAY
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import FloatArray, IntArray
from stream_psi.data.timezones import HOUR_MS

# For daylight saving time, and for windows that do not start on the hour.
_SHIFT_HOURS = np.array([-1, 0, 1])


class HourSpan(NamedTuple):
    """A window's time of day, in whole UTC hours. All windows of a day or more are equal."""

    first_hour: int
    hour_count: int

    @classmethod
    def from_times(cls, start_ms: int, end_ms: int) -> Self:
        """Round the window from `start_ms` to `end_ms`."""
        hour_count = max((end_ms - start_ms) // HOUR_MS, 1)
        if hour_count >= HOURS_PER_DAY:
            return cls(0, HOURS_PER_DAY)
        return cls(round(start_ms / HOUR_MS) % HOURS_PER_DAY, hour_count)


class DailyCycle:
    """The median counts of each hour of day, so that one broken day has no effect.

    Args:
        baseline: At least one of its features has a history.

    Attributes:
        day_counts: The sum of all hours, by segment and bin. It has only the segment `all` if the
            history has no others.
    """

    def __init__(self, baseline: FrozenBaseline) -> None:
        histories = load_feature_histories(baseline)
        segment_count = min(history.segment_count for history in histories.values())
        self._counts = np.zeros((HOURS_PER_DAY, segment_count, baseline.layout.bin_count))
        for index, history in histories.items():
            for sample in history.window_samples:
                if sample.duration_ms == HOUR_MS:
                    counts = history.get_sample_counts(sample)[:, :segment_count]
                    bins = baseline.layout.feature_slices[index]
                    self._counts[..., bins] = _compute_medians(counts, sample.starts_ms)
        self.day_counts: IntArray = np.rint(self._counts.sum(axis=0)).astype(np.int64)

    def sum_hours(self, span: HourSpan) -> IntArray:
        """Return the counts of `span`, and of it an hour earlier and later, along a new axis 0."""
        hours = span.first_hour + np.arange(span.hour_count) + _SHIFT_HOURS[:, None]
        counts: IntArray = np.rint(self._counts[hours % HOURS_PER_DAY].sum(axis=1)).astype(np.int64)
        return counts


def _compute_medians(counts: IntArray, starts_ms: list[int]) -> FloatArray:
    """Return the median of `counts` by hour of day, scaled to its effective sample size."""
    hours = np.array(starts_ms) // HOUR_MS % HOURS_PER_DAY
    sampled_hours = np.unique(hours)
    medians = np.zeros((HOURS_PER_DAY, *counts.shape[1:]))
    for hour in sampled_hours:
        medians[hour] = np.median(counts[hours == hour], axis=0)
    # The median of n values has the variance of a mean of 2n / pi.
    return medians * max(2 / np.pi * len(hours) / len(sampled_hours), 1)
