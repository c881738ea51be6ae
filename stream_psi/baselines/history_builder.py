"""Counts a baseline's rows by pane and by day during `fit`, and builds each feature's history."""

from zoneinfo import ZoneInfo

import numpy as np

from stream_psi.baselines.binner import BinnedRows, Binner
from stream_psi.baselines.history import (
    PANE_MS,
    FeatureHistory,
    SpanHistory,
    WindowSample,
    serialize_history,
)
from stream_psi.baselines.history_indicators import MAX_HISTORY_COUNTS, Indicators
from stream_psi.baselines.history_spans import (
    HOURS_PER_DAY,
    MAX_SPAN_LENGTH,
    HistoryBlock,
    Panes,
    PaneSums,
    Summarizer,
    to_angles,
)
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data import timezones
from stream_psi.data.batch import BoolArray, IntArray
from stream_psi.data.timestamps import INVALID_TIMESTAMP
from stream_psi.data.timezones import DAY_MS, HOUR_MS

_PANES_PER_DAY = DAY_MS // PANE_MS
_PANES_PER_HOUR = HOUR_MS // PANE_MS
_HISTORY_DAYS = 28
_MAX_SAMPLE_SIZE = 120
_MAX_COUNTED_DAYS = 1_100
_MIN_WINDOW_ROWS = 10
_MIN_EDGE_DAY_RATIO = 0.9  # Below this share of the median, a first or last day is partial.
_OUTLIER_ANGLE = 0.3  # From a share of 0 to 9%, or from 50% to 78%.


class HistoryBuilder:
    """Takes rows in any order. It keeps panes for the last 28 days with rows, in wall-clock time.

    Args:
        draft: A baseline with the final bins and segments. Its counts are not read.
        binner: The binner of `draft`.
        timezone: The zone of days and of hours of day.
    """

    def __init__(self, draft: FrozenBaseline, binner: Binner, timezone: ZoneInfo) -> None:
        self._draft = draft
        self._binner = binner
        self._timezone = timezone
        self._layout = draft.layout
        self._indicators = Indicators(draft)
        self._shape = (self._indicators.segment_count, self._layout.width)
        self._day_counts: dict[int, IntArray] = {}
        self._pane_counts: dict[int, IntArray] = {}  # By day, then pane of the day.

    def add_batch(self, binned: BinnedRows, times_ms: IntArray) -> None:
        """Count a batch. Rows whose time is INVALID_TIMESTAMP are left out."""
        if self._layout.width > MAX_HISTORY_COUNTS:
            return
        is_valid = times_ms != INVALID_TIMESTAMP
        panes = timezones.to_local_array(times_ms[is_valid], self._timezone) // PANE_MS
        batch_days = np.unique(panes // _PANES_PER_DAY).tolist()
        recent_days = sorted({*self._pane_counts, *batch_days})[-_HISTORY_DAYS:]
        shape = (_PANES_PER_DAY, *self._shape)
        self._pane_counts = {
            day: self._pane_counts[day] if day in self._pane_counts else np.zeros(shape, np.int32)
            for day in recent_days
        }
        if not batch_days:
            return
        is_recent = panes >= recent_days[0] * _PANES_PER_DAY
        keys, inverse = np.unique(
            np.where(is_recent, panes, panes - panes % _PANES_PER_DAY), return_inverse=True
        )
        groups = np.full(len(times_ms), -1)
        groups[is_valid] = inverse
        group_counts = self._binner.count_groups(binned, groups, len(keys))
        for key, all_counts in zip(keys.tolist(), group_counts, strict=True):
            day, pane = divmod(key, _PANES_PER_DAY)
            counts = all_counts[: self._indicators.segment_count]
            self._day_counts[day] = counts + self._day_counts.get(day, 0)
            if day in self._pane_counts:
                self._pane_counts[day][pane] += counts
        for day in sorted(self._day_counts)[:-_MAX_COUNTED_DAYS]:
            del self._day_counts[day]

    def build(self) -> list[bytes] | None:
        """Return `Feature.history` for each feature, or None.

        There is none if the times cover under half a day, or if the histogram of one segment is
        wider than MAX_HISTORY_COUNTS.
        """
        if not self._pane_counts:
            return None
        days = sorted(self._pane_counts)
        hours = np.array([*range(day * 24, (day + 1) * 24) for day in days])
        hour_counts = np.array(
            [
                *self._pane_counts[day].reshape(HOURS_PER_DAY, -1, *self._shape).sum(1, np.int32)
                for day in days
            ]
        )
        pane_indices = np.concatenate([self._select_panes(day).indices for day in days])
        if np.ptp(pane_indices) < _PANES_PER_DAY // 2:
            return None

        samples = [(DAY_MS, *self._sample_windows(*self._get_complete_days(), DAY_MS))]
        if np.ptp(pane_indices % _PANES_PER_DAY // _PANES_PER_HOUR):  # Else the times are dates.
            samples.insert(0, (HOUR_MS, *self._sample_windows(hours, hour_counts, HOUR_MS)))
        # Times that are whole hours say nothing about shorter spans.
        block = self._summarize(days) if np.ptp(pane_indices % _PANES_PER_HOUR) else None
        hourly_row_counts = self._count_hourly_rows(hours, hour_counts)
        histories = []
        for index, bins in enumerate(self._layout.feature_slices):
            window_samples = [
                WindowSample(duration_ms, starts_ms, counts[..., bins].astype("<i8").tobytes())
                for duration_ms, starts_ms, counts in samples
                if starts_ms
            ]
            spans = self._build_span_history(block, index, hourly_row_counts) if block else None
            histories.append(FeatureHistory(self._indicators.segment_count, window_samples, spans))
        return list(map(serialize_history, histories))

    def _get_complete_days(self) -> tuple[IntArray, IntArray]:
        days = np.array(sorted(self._day_counts))
        counts = np.array([self._day_counts[day] for day in days.tolist()])
        row_counts = self._layout.count_rows(counts[:, 0])
        is_complete = row_counts >= _MIN_EDGE_DAY_RATIO * np.median(row_counts)
        is_complete[1:-1] = True
        return days[is_complete], counts[is_complete]

    def _sample_windows(
        self, indices: IntArray, counts: IntArray, duration_ms: int
    ) -> tuple[list[int], IntArray]:
        """Return the starts and counts of a seeded sample of the windows with enough rows."""
        positions = np.flatnonzero(self._layout.count_rows(counts[:, 0]) >= _MIN_WINDOW_ROWS)
        positions = np.sort(np.random.default_rng(0).permutation(positions)[:_MAX_SAMPLE_SIZE])
        starts_ms = timezones.to_utc_array(indices[positions] * duration_ms, self._timezone)
        return starts_ms.tolist(), counts[positions]

    def _count_hourly_rows(self, hours: IntArray, hour_counts: IntArray) -> dict[int, int]:
        row_counts = self._layout.count_rows(hour_counts[:, 0])
        starts_ms = timezones.to_utc_array(hours * HOUR_MS, self._timezone)
        has_rows = row_counts > 0
        return dict(zip(starts_ms[has_rows].tolist(), row_counts[has_rows].tolist(), strict=True))

    def _select_panes(self, day: int, first_pane: int = 0) -> Panes:
        """Return the panes of a day that hold rows, from `first_pane` of that day on."""
        counts = self._pane_counts.get(day, np.zeros((0, *self._shape), np.int32))[first_pane:]
        positions = np.flatnonzero(self._layout.count_rows(counts[:, 0]))
        return Panes(day * _PANES_PER_DAY + first_pane + positions, counts[positions])

    def _summarize(self, days: list[int]) -> HistoryBlock:
        total_counts = np.sum(list(self._day_counts.values()), axis=0)
        indicators = Indicators(self._draft, total_counts[:, : self._layout.bin_count])
        summarizer = Summarizer(indicators)
        for day, is_included in zip(days, self._find_typical_days(days), strict=True):
            parts = (
                self._select_panes(day - 1, _PANES_PER_DAY - MAX_SPAN_LENGTH),
                self._select_panes(day),
            )
            sums = PaneSums(indicators, Panes.concatenate(parts))
            for spans in sums.iter_spans(day * _PANES_PER_DAY - 1):
                summarizer.add_spans(
                    spans,
                    spans.indices // _PANES_PER_HOUR % HOURS_PER_DAY,
                    np.broadcast_to(is_included, (len(spans.indices), *is_included.shape)),
                )
            summarizer.finish_day()
        return summarizer.build()

    def _find_typical_days(self, days: list[int]) -> BoolArray:
        """Return, by day, segment and feature, False for a broken day and the day after it.

        A day is broken if a share lies far beyond that of all other days but one for each two
        weeks. A weekly pattern is too frequent for that. The next day's first spans overlap it.
        """
        counts = np.array([self._day_counts[day] for day in days])
        row_counts = np.maximum(self._layout.count_rows(counts[:, :1]), 1)[..., None]
        angles = to_angles(self._indicators.count_rows(counts)[:, :1] / row_counts)
        sorted_angles = np.sort(angles, axis=0)
        rank = len(days) // 14
        excess = np.maximum(sorted_angles[rank] - angles, angles - sorted_angles[-1 - rank])
        is_broken = np.logical_or.reduceat(
            excess > _OUTLIER_ANGLE, self._indicators.feature_starts, axis=-1
        )
        is_broken[1:] |= is_broken[:-1].copy()
        is_typical: BoolArray = np.repeat(~is_broken, self._indicators.segment_count, axis=1)
        return is_typical

    def _build_span_history(
        self, block: HistoryBlock, feature_index: int, hourly_row_counts: dict[int, int]
    ) -> SpanHistory:
        indicators = self._indicators.feature_slices[feature_index]
        end_ms = max(hourly_row_counts) + HOUR_MS
        return SpanHistory(
            day_count=block.day_count,
            end_ms=end_ms,
            utc_offset_ms=timezones.to_local_ms(end_ms, self._timezone) - end_ms,
            low=block.low[..., indicators].tobytes(),
            high=block.high[..., indicators].tobytes(),
            observed_days=block.observed_days[..., feature_index].tolist(),
            variation=block.variation[..., feature_index].round(1).tolist(),
            hourly_row_counts=hourly_row_counts,
        )
