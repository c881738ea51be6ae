"""The shares that a sudden window tracks. Each is a contiguous range of a histogram's columns."""

import numpy as np

from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import BoolArray, FloatArray, IntArray

OUTSIDE_LABEL = "(outside)"
EXCESS_LABEL = "(excess missing)"
MAX_HISTORY_COUNTS = 8_192  # Segments times columns. Past it, only the segment `all` is tracked.


class Indicators:
    """For each feature: each bin, the excess missing and outside rows, and each `[edge, inf)`.

    The ranges make a shift visible that moves a few rows in each of many bins. The excess missing
    rows make a break in one column visible where several are often missing together. Arrays are
    indexed by indicator, and a feature's indicators are adjacent.

    Args:
        baseline: Supplies the bins.
        counts: The baseline's counts by segment and bin, if it is a draft that has none.

    Attributes:
        baseline_shares: By segment and indicator.
        is_input: By feature: False for the model's output and for a derived feature.
    """

    def __init__(self, baseline: FrozenBaseline, counts: IntArray | None = None) -> None:
        self._baseline = baseline
        layout = self.layout = baseline.layout
        column_ranges = []
        sizes = []
        for index, feature in enumerate(baseline.features):
            start = int(layout.starts[index])
            range_end = start + len(feature.edges) + 1
            bins = range(start, start + feature.bin_count)
            columns = [*bins, bins[-1], layout.bin_count + index]
            feature_ranges = [(column, column + 1) for column in columns]
            feature_ranges += [(column, range_end) for column in range(start + 2, range_end - 1)]
            column_ranges += feature_ranges
            sizes.append(len(feature_ranges))
        self.start_columns, self.end_columns = np.array(column_ranges).T
        self.feature_indices = np.repeat(np.arange(len(sizes)), sizes)
        self.feature_starts = np.cumsum(sizes) - sizes
        self.feature_slices = [
            slice(start, start + size)
            for start, size in zip(self.feature_starts.tolist(), sizes, strict=True)
        ]
        self.is_range = self.end_columns - self.start_columns > 1
        self.is_outside = self.start_columns >= layout.bin_count
        self.is_missing = np.isin(self.start_columns, layout.missing_indices)
        self.excess_indices = self.feature_starts + layout.bin_counts  # Each follows `(missing)`.
        self.is_excess = np.isin(np.arange(len(column_ranges)), self.excess_indices)
        self.is_quality = self.is_missing | self.is_outside
        dependent_names = {*baseline.pipeline.parts, baseline.output and baseline.output.feature}
        self.is_input = np.array([name not in dependent_names for name in baseline.feature_names])
        self.size = len(column_ranges)
        fits_limit = layout.segment_count * layout.width <= MAX_HISTORY_COUNTS
        self.segment_count = layout.segment_count if fits_limit else 1
        self.baseline_shares = self._compute_shares(baseline.counts if counts is None else counts)

    def count_rows(self, counts: IntArray) -> IntArray:
        """Return the rows in each indicator's columns. For the excess, see `set_excess_counts`.

        Args:
            counts: Shape (..., segments, width). Segments beyond `segment_count` are dropped.
        """
        counts = counts[..., : self.segment_count, :]
        cumulative = np.zeros((*counts.shape[:-1], counts.shape[-1] + 1), np.int64)
        np.cumsum(counts, axis=-1, out=cumulative[..., 1:])
        row_counts: IntArray = cumulative.take(self.end_columns, axis=-1)
        row_counts -= cumulative.take(self.start_columns, axis=-1)
        return row_counts

    def set_excess_counts(self, counts: np.ndarray, row_counts: np.ndarray) -> None:
        """Set each feature's rise in missing rows over the baseline, less any other's rise.

        Args:
            counts: A result of `count_rows`, as floats. Modified in place.
            row_counts: The rows of each segment, with a last axis of size 1.
        """
        missing_indices = self.excess_indices - 1
        rises = counts[..., missing_indices]
        if not rises.any():
            return
        rises -= row_counts * self.baseline_shares[:, missing_indices].astype(counts.dtype)
        np.maximum(rises, 0, out=rises)
        if self.layout.feature_count > 1:
            rises -= np.sort(rises)[..., -2:-1]
        counts[..., self.excess_indices] = np.maximum(rises, 0)

    def get_bin_mask(self, indicator: int) -> BoolArray:
        """Return, by bin of the layout, whether the indicator can hold its rows."""
        columns = np.arange(self.layout.bin_count)
        is_in_range = (columns >= self.start_columns[indicator]) & (
            columns < self.end_columns[indicator]
        )
        mask: BoolArray = is_in_range | self.is_outside[indicator]
        return mask

    def format_label(self, indicator: int) -> str:
        """Return the label of an indicator, in the form of a bin's label."""
        if self.is_outside[indicator]:
            return OUTSIDE_LABEL
        if self.is_excess[indicator]:
            return EXCESS_LABEL
        feature_index = self.feature_indices[indicator]
        offset = self.layout.starts[feature_index]
        bins = slice(self.start_columns[indicator] - offset, self.end_columns[indicator] - offset)
        labels = self._baseline.features[feature_index].labels[bins]
        if len(labels) == 1:
            return labels[0]
        return f"{labels[0].split(', ')[0]}, {labels[-1].split(', ')[-1]}"

    def _compute_shares(self, counts: IntArray) -> FloatArray:
        row_counts = self.layout.sum_by_feature(counts)[: self.segment_count, self.feature_indices]
        padded = np.pad(counts, ((0, 0), (0, self.layout.feature_count)))
        return np.where(self.is_excess, 0, self.count_rows(padded) / np.maximum(row_counts, 1))
