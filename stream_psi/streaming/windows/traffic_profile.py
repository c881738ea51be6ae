"""How a window's rows are usually spread over its time, and how many a given window lacks."""

import math
from collections.abc import Sequence
from statistics import median

import numpy as np

from stream_psi.baselines.binner import BinCodes
from stream_psi.data.batch import FloatArray, IntArray
from stream_psi.data.timezones import HOUR_MS
from stream_psi.streaming.state import WindowState
from stream_psi.streaming.windows.coverage import TOLERANCE

# A window's time is divided into this many slices. In a rolling window a slice's index is its
# phase: the same for all times that are a whole number of spans apart.
SLICE_COUNT = 24
HISTORY_LENGTH = 5  # The number of recent windows in a profile.
_ROW_COUNT_HISTORY_LENGTH = 15
_MAX_BURST_SLICES = 2
_NEW_TRAFFIC_RATIO = 5
_MAX_UNOBSERVED_SHARE = 0.99
_PREVIOUS_SLICES = np.roll(np.arange(SLICE_COUNT), 1)
_NEXT_SLICES = np.roll(np.arange(SLICE_COUNT), -1)


class TrafficProfile:
    """The usual traffic of a window. Bursts are clipped, so that a backfill does not become usual.

    Args:
        samples: The slice counts of recent windows.

    Attributes:
        window_count: The number of samples.
        usual_row_count: Their median row count, or 0 if there is none.

    >>> profile = TrafficProfile([[100] * 24] * 3)
    >>> profile.estimate_missing_rows(np.repeat([100, 0], 12), 0)  # An outage.
    1200
    >>> profile.estimate_missing_rows(np.full(24, 30), 0)  # Less traffic in all hours.
    0
    """

    def __init__(self, samples: Sequence[Sequence[int]]) -> None:
        self.window_count = len(samples)
        clipped = [_clip_bursts(np.array(sample)) for sample in samples or [[0] * SLICE_COUNT]]
        self.usual_row_count = int(median(int(sample.sum()) for sample in clipped))
        self._usual_counts = np.sort(clipped, axis=0)[len(clipped) // 2]
        # Two bursts are a job, whose rows count in full.
        known_row_count = median(map(sum, samples)) if len(samples) > 1 else self.usual_row_count
        self._max_known_row_count = _NEW_TRAFFIC_RATIO * known_row_count

    def estimate_missing_rows(self, slice_counts: IntArray, unobserved_share: float) -> int:
        """Return the number of rows that a window lacks, or 0 if that is negligible.

        Args:
            slice_counts: The window's rows by slice.
            unobserved_share: The share of its time in which rows could not be counted.
        """
        row_count = int(slice_counts.sum())
        # The rate in the unobserved time is unknown, and assumed higher the more of it there is:
        # half of a day may hold only a quarter of the rows.
        observed_share = 1 - min(unobserved_share, _MAX_UNOBSERVED_SHARE)
        missing_count = row_count / observed_share**2 - row_count
        if row_count < (1 - TOLERANCE) * self._usual_counts.sum():
            # Rows that only moved to other slices, such as those of a delayed job, are not missing.
            missing_count = max(missing_count, min(self._measure_shortfalls(slice_counts)))
        return _round_unless_negligible(missing_count, row_count)

    def estimate_skipped_rows(self, slice_counts: IntArray) -> int:
        """Return the rows in the gaps of a batch of fixed size, which other slices made up for."""
        gap_count, _ = self._measure_shortfalls(slice_counts)
        return _round_unless_negligible(gap_count, int(slice_counts.sum()))

    def estimate_shortfall(self, row_count: int) -> int:
        """Return by how many rows `row_count` is under the usual, or 0 if that is negligible."""
        return compute_shortfall(row_count, self.usual_row_count)

    def is_new_traffic(self, row_count: int) -> bool:
        """Return whether recent windows hold far fewer rows, as at a launch after a trial."""
        return row_count > self._max_known_row_count

    def measure_launch_delay(self, slice_counts: IntArray) -> float:
        """Return the share of a window's time that passed before its new traffic began.

        A single burst is a job and lacks nothing, unless it ends one of the first windows.

        Args:
            slice_counts: The window's rows by slice, oldest first.
        """
        if is_burst(slice_counts) and (self.window_count > 1 or not slice_counts[-1]):
            return 0.0
        # The trial may be a burst within this window.
        first_slices = np.flatnonzero(slice_counts)[: _MAX_BURST_SLICES + 1]
        return int(np.diff(first_slices, prepend=-1).max() - 1) / SLICE_COUNT

    def _measure_shortfalls(self, slice_counts: IntArray) -> tuple[float, float]:
        """Return the shortfall of the gaps, and the net shortfall of all slices.

        A gap is a slice that holds under half of what the others suggest.
        """
        expected_counts = self._estimate_volume_ratio(slice_counts) * self._usual_counts
        shortfalls = expected_counts - slice_counts
        is_gap = slice_counts < shortfalls
        # A gap begins and ends within a slice.
        is_gap |= is_gap[_PREVIOUS_SLICES] | is_gap[_NEXT_SLICES]
        return float(shortfalls @ is_gap), float(shortfalls.sum())

    def _estimate_volume_ratio(self, slice_counts: IntArray) -> float:
        """Return the row-weighted median ratio to the usual counts, which ignores gaps."""
        # Weighting favours slices that are full by chance: a size-biased Poisson count is one
        # more than a plain one.
        ratios = (slice_counts - 1) / np.maximum(self._usual_counts - 1, 1)
        order = ratios.argsort()
        weights = np.minimum(slice_counts, self._usual_counts)[order].cumsum()
        if not weights[-1]:
            return 1.0
        return min(float(ratios[order[weights.searchsorted(weights[-1] / 2)]]), 1.0)


def record_row_count(state: WindowState, row_count: int) -> None:
    """Add a window's `row_count` to the recent ones in `state`."""
    state.recent_row_counts = [*state.recent_row_counts, row_count][-_ROW_COUNT_HISTORY_LENGTH:]


def record_slice_counts(state: WindowState, slice_counts: IntArray) -> None:
    """Add a window's `slice_counts` to the recent ones in `state`."""
    samples = [*state.recent_slice_counts, slice_counts.tolist()]
    state.recent_slice_counts = samples[-HISTORY_LENGTH:]


def is_low_volume(state: WindowState, row_count: int) -> bool:
    """Return whether `row_count` is under half the median of the recent ones in `state`."""
    return bool(state.recent_row_counts) and row_count < median(state.recent_row_counts) / 2


def compute_shortfall(row_count: int, usual_row_count: int) -> int:
    """Return by how much `row_count` is under `usual_row_count`, or 0 if that is negligible."""
    return _round_unless_negligible(max(usual_row_count - row_count, 0), row_count)


def is_burst(slice_counts: IntArray | Sequence[int]) -> bool:
    """Return whether the rows lie in too few slices to show which hours have traffic."""
    return bool(np.count_nonzero(slice_counts) <= _MAX_BURST_SLICES)


def count_burst_rows(slice_counts: IntArray) -> int:
    """Return the rows by which a window's fullest slices exceed the others."""
    return int(slice_counts.sum() - _clip_bursts(slice_counts).sum())


def count_slices(
    slices: IntArray,
    groups: IntArray | None,
    group_count: int,
    segment_indices: BinCodes | None = None,
    segment_count: int = 1,
) -> IntArray:
    """Return the `Accumulator.slice_counts` of each group of rows.

    Args:
        slices: Each row's slice.
        groups: Each row's pane or batch, from 0. None means that all rows are in one.
        group_count: The number of groups.
        segment_indices: As in `BinnedRows`. Required if `segment_count` is above 1.
        segment_count: The number of segments, including `all`.
    """
    size = segment_count * SLICE_COUNT
    cells = slices if groups is None else slices + groups * size
    if segment_indices is not None:
        cells = cells + segment_indices.astype(np.int64) * SLICE_COUNT
    counts = np.bincount(cells, minlength=group_count * size).reshape(group_count, -1, SLICE_COUNT)
    counts[:, 0] = counts.sum(axis=1)
    return counts.reshape(group_count, size)


def count_by_hour(times_ms: IntArray, groups: IntArray | None, group_count: int) -> IntArray:
    """Return `count_slices` for batches of rows, whose slices are the UTC hours of `times_ms`."""
    return count_slices(times_ms // HOUR_MS % SLICE_COUNT, groups, group_count)


def spread_over_slices(row_count: int, pane_index: int, pane_count: int) -> IntArray:
    """Return slice counts for a pane that has none stored, as if its rows were evenly spread.

    Args:
        row_count: The pane's rows.
        pane_index: Its index.
        pane_count: The number of panes in one window.
    """
    phase = pane_index % pane_count
    boundaries = np.arange(SLICE_COUNT + 1) * pane_count / SLICE_COUNT
    return np.diff(np.rint(np.clip(boundaries - phase, 0, 1) * row_count).astype(np.int64))


def fill_unobserved_slices(slice_counts: IntArray, unobserved_share: float) -> IntArray:
    """Return `slice_counts` with the leading `unobserved_share` raised to the others' median."""
    unobserved_count = min(round(unobserved_share * SLICE_COUNT), SLICE_COUNT - 1)
    filled = slice_counts.copy()
    median = int(np.median(slice_counts[unobserved_count:]))
    filled[:unobserved_count] = np.maximum(filled[:unobserved_count], median)
    return filled


def compute_shares_before(
    slice_counts: IntArray, start_ms: int, end_ms: int, times_ms: IntArray
) -> FloatArray:
    """Return the share of a window's rows that lies before each of `times_ms`.

    Args:
        slice_counts: The window's rows by slice, oldest first.
        start_ms: The window's start.
        end_ms: The window's end.
        times_ms: Event times.
    """
    boundaries_ms = np.linspace(start_ms, end_ms, len(slice_counts) + 1)
    cumulative_counts = np.concatenate(([0], slice_counts.cumsum()))
    cumulative_shares = cumulative_counts / max(cumulative_counts[-1], 1)
    return np.asarray(np.interp(times_ms, boundaries_ms, cumulative_shares))


def _clip_bursts(slice_counts: IntArray) -> IntArray:
    clipped: IntArray = np.minimum(slice_counts, np.sort(slice_counts)[-1 - _MAX_BURST_SLICES])
    return clipped


def _round_unless_negligible(missing_count: float, row_count: int) -> int:
    expected_count = row_count + missing_count
    is_negligible = missing_count < max(TOLERANCE * expected_count, math.sqrt(expected_count))
    return 0 if is_negligible else round(missing_count)
