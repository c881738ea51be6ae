"""Sums of recent panes, and the summary of them that a sudden window keeps as its history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_psi.baselines.history_indicators import Indicators
from stream_psi.data.batch import BoolArray, FloatArray, IntArray

SPAN_LENGTHS = np.array([1, 2, 4, 8, 12, 24, 96])  # In panes.
MAX_SPAN_LENGTH = int(SPAN_LENGTHS[-1])
LOCAL_LENGTH_INDEX = 5  # Of the longest span that still describes one time of day.
HOURS_PER_DAY = 24
NEIGHBOR_HOURS = 2  # An hour's usual range includes this many hours on each side.
ANGLE_STEP = np.pi / 2 / 255  # Shares are stored in one byte, as arcsin(sqrt(share)).
VARIATION_SUM_COUNT = 4
_MIN_OBSERVED_ROWS = 10
_MAX_BLOCK_SHARES = 2**16  # An array of a block's spans then takes about 2 MB.

type Float32Array = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Panes:
    """Panes that hold rows, in ascending order."""

    indices: IntArray
    counts: IntArray  # By pane, segment and column.

    @classmethod
    def concatenate(cls, parts: Sequence[Panes]) -> Panes:
        indices = np.concatenate([part.indices for part in parts])
        return cls(indices, np.concatenate([part.counts for part in parts]))

    def select(self, after: int, through: int) -> Panes:
        """Return the panes whose index is in (after, through]."""
        selection = slice(*self.indices.searchsorted([after, through], "right"))
        return Panes(self.indices[selection], self.counts[selection])


class PaneSums:
    """Cumulative sums over panes, from which the sum of any span is one subtraction.

    Args:
        indicators: The shares to compute.
        panes: The panes at which spans end, and the MAX_SPAN_LENGTH indices before them.
    """

    def __init__(self, indicators: Indicators, panes: Panes) -> None:
        self.indicators = indicators
        self.panes = panes
        self.histograms = np.zeros((len(panes.indices) + 1, *panes.counts.shape[1:]), np.int64)
        np.cumsum(panes.counts, axis=0, out=self.histograms[1:])
        rows = indicators.layout.count_rows(self.histograms)[:, : indicators.segment_count, None]
        # float32 holds integers exactly up to 2**24, and halves the memory traffic.
        dtype = np.float32 if rows[-1].max() < 2**24 else np.float64
        self.row_counts = rows.astype(dtype)
        self.squared_row_counts = (np.diff(rows, axis=0, prepend=0) ** 2).cumsum(axis=0)
        self.counts = indicators.count_rows(self.histograms).astype(dtype)

    def iter_spans(self, after: int) -> Iterator[Spans]:
        """Yield the spans that end at the panes with an index greater than `after`, in blocks."""
        pane_count = len(self.panes.indices)
        block_length = max(_MAX_BLOCK_SHARES // self.counts[0].size, 1)
        first_position = int(self.panes.indices.searchsorted(after, "right"))
        for start in range(first_position, pane_count, block_length):
            yield Spans(self, range(start, min(start + block_length, pane_count)))


class Spans:
    """The spans of every length in SPAN_LENGTHS that end with each of some panes.

    Args:
        sums: The sums of the panes.
        positions: The position in `sums.panes` of each step's last pane.

    Attributes:
        indices: The index of each step's last pane.
        row_counts: By step, length and segment, with a last axis of size 1.
        squared_row_counts: The same shape: the sum of the squares of the panes' row counts.
        counts: By step, length, segment and indicator.
    """

    def __init__(self, sums: PaneSums, positions: range) -> None:
        self._sums = sums
        self._ends = np.array(positions) + 1
        pane_indices = sums.panes.indices
        self.indices = pane_indices[positions.start : positions.stop]
        self._starts = pane_indices.searchsorted(self.indices[:, None] - SPAN_LENGTHS, "right")
        self.row_counts = self._subtract(sums.row_counts)
        self.squared_row_counts = self._subtract(sums.squared_row_counts)
        self.counts = self._subtract(sums.counts)
        sums.indicators.set_excess_counts(self.counts, self.row_counts)

    def get_histograms(self, steps: IntArray | int, length_indices: IntArray | int) -> IntArray:
        """Return the full counts of the spans with these steps and indices into SPAN_LENGTHS."""
        cumulative = self._sums.histograms
        starts = self._starts[steps, length_indices]
        histograms: IntArray = cumulative[self._ends[steps]] - cumulative[starts]
        return histograms

    def get_panes(self, step: int, length_index: int) -> Panes:
        """Return the panes of one span."""
        selection = slice(self._starts[step, length_index], self._ends[step])
        panes = self._sums.panes
        return Panes(panes.indices[selection], panes.counts[selection])

    def _subtract(self, cumulative: np.ndarray) -> Float32Array:
        sums: np.ndarray = cumulative.take(self._starts, axis=0)
        np.subtract(cumulative[self._ends[0] : self._ends[-1] + 1, None], sums, out=sums)
        return sums.astype(np.float32, copy=False)


class HistoryBlock(Struct, frozen=True):
    """What some days of spans were like. Blocks merge in any order."""

    day_count: int
    low: NDArray[np.uint8]  # By hour of day, span length, segment and indicator, in ANGLE_STEPs.
    high: NDArray[np.uint8]
    observed_days: IntArray  # By hour of day, segment and feature: days with rows in that hour.
    variation: FloatArray  # VARIATION_SUM_COUNT sums by segment and feature: see Summarizer.

    @classmethod
    def create_empty(cls, indicators: Indicators) -> Self:
        """Return the block that merging with changes nothing."""
        shape = (HOURS_PER_DAY, len(SPAN_LENGTHS), indicators.segment_count, indicators.size)
        cells = (indicators.segment_count, indicators.layout.feature_count)
        return cls(
            day_count=0,
            low=np.full(shape, 255, np.uint8),
            high=np.zeros(shape, np.uint8),
            observed_days=np.zeros((HOURS_PER_DAY, *cells), np.int64),
            variation=np.zeros((VARIATION_SUM_COUNT, *cells)),
        )

    def merge(self, other: HistoryBlock) -> HistoryBlock:
        return HistoryBlock(
            day_count=self.day_count + other.day_count,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            observed_days=self.observed_days + other.observed_days,
            variation=self.variation + other.variation,
        )


class Summarizer:
    """Builds a HistoryBlock from the spans of some days. A day may come in several parts."""

    def __init__(self, indicators: Indicators) -> None:
        self._indicators = indicators
        empty = HistoryBlock.create_empty(indicators)
        self._day_count = 0
        self._low_shares = np.ones(empty.low.shape, np.float32)
        self._high_shares = np.zeros(empty.high.shape, np.float32)
        self._observed_days = empty.observed_days
        self._variation = empty.variation
        self._hourly_rows = np.zeros(empty.observed_days.shape)

    def add_spans(self, spans: Spans, hours: IntArray, is_included: BoolArray) -> None:
        """Add spans.

        Args:
            spans: At least one step.
            hours: Each step's local hour of day.
            is_included: By step, segment and feature. False leaves the spans out of the history.
        """
        upper_bounds, lower_bounds = _compute_wilson_bounds(spans.counts, spans.row_counts)
        if not is_included.all():
            is_excluded = ~is_included[:, None, :, self._indicators.feature_indices]
            np.copyto(upper_bounds, 1, where=is_excluded)
            np.copyto(lower_bounds, 0, where=is_excluded)
        starts = np.flatnonzero(np.diff(hours, prepend=-1)).tolist()
        # Each span contributes its inner bound, so a span of five rows does not widen the range.
        for start, stop in pairwise([*starts, len(hours)]):
            low = self._low_shares[hours[start]]
            high = self._high_shares[hours[start]]
            np.minimum(low, upper_bounds[start:stop].min(axis=0), out=low)
            np.maximum(high, lower_bounds[start:stop].max(axis=0), out=high)
        row_counts = spans.row_counts[:, 0] * is_included
        np.add.at(self._hourly_rows, hours[starts], np.add.reduceat(row_counts, starts))
        self._add_variation(spans, row_counts)

    def finish_day(self) -> None:
        """Count the spans since the previous call as one day."""
        has_enough_rows = reduce_neighbors(np.add, self._hourly_rows) >= _MIN_OBSERVED_ROWS
        self._observed_days += has_enough_rows & (self._hourly_rows > 0)
        self._hourly_rows[:] = 0
        self._day_count += 1

    def build(self) -> HistoryBlock:
        low = _quantize(self._low_shares)
        high = _quantize(self._high_shares)
        return HistoryBlock(self._day_count, low, high, self._observed_days, self._variation)

    def _add_variation(self, spans: Spans, row_counts: Float32Array) -> None:
        """Compare the change between consecutive panes with that of independent rows.

        The ratio of the first two sums is Kish's design effect; differences cancel a daily cycle.
        The ratio of the last two is the size of the pane that a row is in, on average.
        """
        indicators = self._indicators
        layout = indicators.layout
        is_bin = ~(indicators.is_range | indicators.is_outside | indicators.is_excess)
        counts = spans.counts[:, 0][..., is_bin]
        shares = counts / np.maximum(spans.row_counts[:, 0], 1)
        weights = row_counts[1:] * row_counts[:-1] / np.maximum(row_counts[1:] + row_counts[:-1], 1)
        squared_changes = layout.sum_by_feature(np.diff(shares, axis=0) ** 2)
        total_counts = (counts * layout.repeat_by_bin(row_counts > 0)).sum(axis=0)
        mean_shares = total_counts / layout.repeat_by_bin(np.maximum(row_counts.sum(axis=0), 1))
        variances = layout.sum_by_feature(mean_shares * (1 - mean_shares))
        self._variation += [
            (squared_changes * weights**2).sum(axis=0),
            variances * weights.sum(axis=0),
            (row_counts**2).sum(axis=0),
            row_counts.sum(axis=0),
        ]


def reduce_neighbors(operation: np.ufunc, by_hour: np.ndarray) -> np.ndarray:
    """Combine each hour of day (axis 0) with the NEIGHBOR_HOURS on each side of it."""
    wrapped = np.concatenate([by_hour[-NEIGHBOR_HOURS:], by_hour, by_hour[:NEIGHBOR_HOURS]])
    shifted = (wrapped[start : start + HOURS_PER_DAY] for start in range(2 * NEIGHBOR_HOURS + 1))
    return np.asarray(reduce(operation, shifted))


def to_angles(shares: np.ndarray | float) -> np.ndarray:
    """Return arcsin(sqrt(share)), on which scale sampling noise does not depend on the share."""
    return np.asarray(np.arcsin(np.sqrt(np.clip(shares, 0, 1))))


def to_shares(angles: np.ndarray) -> np.ndarray:
    """Invert `to_angles`. Angles beyond its range give 0 or 1."""
    return np.asarray(np.sin(np.clip(angles, 0, np.pi / 2)) ** 2)


def _compute_wilson_bounds(
    counts: Float32Array, row_counts: Float32Array
) -> tuple[Float32Array, Float32Array]:
    """Return the upper and lower bounds of Wilson's (1927) score interval at z = 1."""
    half_widths = row_counts - counts
    half_widths *= counts
    half_widths *= 1 / np.maximum(row_counts, 1)
    half_widths += 0.25
    np.sqrt(half_widths, out=half_widths)
    centers = counts + 0.5
    upper_bounds = centers + half_widths
    lower_bounds = np.subtract(centers, half_widths, out=centers)
    scales = 1 / (row_counts + 1)
    upper_bounds *= scales
    lower_bounds *= scales
    return upper_bounds, lower_bounds


def _quantize(shares: Float32Array) -> NDArray[np.uint8]:
    return np.asarray(np.rint(to_angles(shares) / ANGLE_STEP), np.uint8)
