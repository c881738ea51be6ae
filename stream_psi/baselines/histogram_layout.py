"""The index of each count in a flat vector, so that one array operation covers all features.

A window's counts are an int64 array of shape (segments, width). Row 0 is the segment `all`. A row
holds every feature's bins, each feature ending in its missing bin, and then one outside count for
each feature: its rows beyond the baseline's range or levels.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_psi.data.batch import FloatArray, IntArray


class HistogramLayout:
    """Offsets and reductions for count vectors. Methods work on the last axis.

    Args:
        bin_counts: The number of bins of each feature.
        segment_count: The number of segments, `all` included.
    """

    def __init__(self, bin_counts: Sequence[int], segment_count: int) -> None:
        self.bin_counts = np.array(bin_counts, np.intp)
        self.ends = np.cumsum(self.bin_counts)
        self.starts = self.ends - self.bin_counts
        self.missing_indices = self.ends - 1
        self.feature_count = len(bin_counts)
        self.segment_count = segment_count
        self.bin_count = int(self.ends[-1])
        self.width = self.bin_count + self.feature_count
        self.feature_slices = list(
            map(slice, self.starts.tolist(), self.ends.tolist(), strict=True)
        )

    def create_counts(self) -> IntArray:
        return np.zeros((self.segment_count, self.width), np.int64)

    def count_rows(self, counts: IntArray) -> IntArray:
        """Return a window's row count. A baseline's features may differ in theirs."""
        row_counts: IntArray = counts[..., self.feature_slices[0]].sum(axis=-1)
        return row_counts

    def compute_shares(self, counts: NDArray[Any]) -> FloatArray:
        """Return each bin's unsmoothed share of its feature's rows, or 0 if it has none."""
        bins = counts[..., : self.bin_count]
        totals = self.sum_by_feature(bins)
        shares: FloatArray = bins / self.repeat_by_bin(np.where(totals > 0, totals, 1))
        return shares

    def sum_by_feature(self, bin_values: NDArray[Any]) -> NDArray[Any]:
        """Sum each feature's bins."""
        return np.add.reduceat(bin_values, self.starts, axis=-1)

    def repeat_by_bin(self, feature_values: NDArray[Any]) -> NDArray[Any]:
        """Repeat each feature's value once for each of its bins."""
        return np.repeat(feature_values, self.bin_counts, axis=-1)
