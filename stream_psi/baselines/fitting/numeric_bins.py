"""Choosing a numeric feature's edges from the counts of its values."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from stream_psi import limits
from stream_psi.baselines.fitting import isolating_bins
from stream_psi.baselines.fitting.value_counts import NumberCounts
from stream_psi.data.batch import FloatArray
from stream_psi.data.value_parser import FLOAT32_EPSILON

_MIN_BIN_SHARE = 0.005  # In a smaller bin, smoothing alone looks like drift.
_MIN_BIN_ROWS = 5


def get_default_bin_count(row_count: float) -> int:
    return 10 if row_count >= 200 else max(5, int(row_count) // 20)


def compute_quantile_edges(
    numbers: NumberCounts, bin_count: int, row_count: float, extra_quantiles: Sequence[float] = ()
) -> list[float]:
    """Return the edges of equal-mass bins, and of the isolating bins between and around them.

    Args:
        numbers: The feature's values.
        bin_count: The number of equal-mass bins.
        row_count: The number of rows, missing ones included.
        extra_quantiles: Each gets one more edge, if the bins on its sides are large enough.

    >>> values = np.arange(8.0)
    >>> compute_quantile_edges(NumberCounts(values, values, np.ones(8)), 4, 8)
    [-0.5, 1.5, 3.5, 5.5, 11.0]
    """
    finite = numbers.select_finite().merge_rounding_errors()
    if not len(finite):
        return [0.0] if len(numbers) > 1 else []
    min_rows = max(math.ceil(_MIN_BIN_SHARE * row_count), 1)
    min_rows = max(min_rows, min(_MIN_BIN_ROWS, int(finite.total) // bin_count))
    body, sentinels = isolating_bins.split_sentinels(finite)
    tie_count = int(np.count_nonzero(sentinels.counts * bin_count >= finite.total))
    edges = _split_by_mass(body, max(bin_count - tie_count, 1), min_rows, extra_quantiles)
    edges = isolating_bins.isolate_integer_codes(edges, body, min_rows)
    edges = isolating_bins.add_overflow_edges(edges, body)
    edges = isolating_bins.isolate_sentinels(edges, sentinels, finite)
    return edges if len(edges) < limits.MAX_BINS else _split_by_mass(finite, bin_count, min_rows)


def compute_width_edges(numbers: NumberCounts, bin_count: int) -> list[float]:
    """Return equal-width edges on the finite range. An empty bin joins the one below it.

    >>> values = np.array([0.0, 1.0, 3.0, 10.0])
    >>> compute_width_edges(NumberCounts(values, values, np.ones(4)), 5)
    [2.0, 8.0]
    """
    finite = numbers.select_finite()
    values = np.union1d(finite.lows, finite.highs)
    if len(values) < 2:
        return []
    low = float(values[0])
    width = float(values[-1]) / bin_count - low / bin_count
    candidates = []
    for step in range(1, bin_count):
        edge = low + width * step
        rounded = float(f"{edge:.14g}")
        edge = rounded if abs(rounded - edge) < width * 1e-9 else edge
        if math.isfinite(edge):
            candidates.append(_avoid_float32_tie(edge, values, width * 1e-3))
    edges = np.unique(candidates)
    starts = np.searchsorted(values, edges)
    return list(edges[(np.diff(starts, append=len(values)) > 0) & (starts > 0)].tolist())


def _split_by_mass(
    numbers: NumberCounts, bin_count: int, min_rows: float, extra_quantiles: Sequence[float] = ()
) -> list[float]:
    """Return edges that lie midway between neighbouring values.

    A value with at least one bin's share of the rows gets its own bin. The other bins are spread
    over the runs between such values. Each run keeps a bin, or a rare flag would have none.
    """
    cumulative = np.concatenate([[0], np.cumsum(numbers.counts)])
    ties = np.flatnonzero(numbers.counts * bin_count >= numbers.total).tolist()
    bounds = sorted({0, len(numbers), *ties, *(index + 1 for index in ties)})
    runs = [cumulative[start : end + 1] for start, end in pairwise(bounds)]
    allocation = _allocate_bins(runs, bin_count, min_rows)
    starts = [
        run_start + offset
        for run_start, run, run_bin_count in zip(bounds[:-1], runs, allocation, strict=True)
        for offset in _split_run(run, run_bin_count, min_rows)
    ]
    for quantile in extra_quantiles:
        start = int(np.searchsorted(cumulative, quantile * cumulative[-1]))
        if np.abs(cumulative[[*starts, len(numbers)]] - cumulative[start]).min() >= min_rows:
            starts.append(start)
    return [
        isolating_bins.find_midpoint(float(numbers.highs[start - 1]), float(numbers.lows[start]))
        for start in sorted(starts)[1:]
    ]


def _allocate_bins(runs: list[FloatArray], bin_count: int, min_rows: float) -> list[int]:
    """Give each run one bin, and each further bin to the run whose bins are then the largest."""
    masses = [float(run[-1] - run[0]) for run in runs]
    capacities = [
        min(len(run) - 1, mass // min_rows) for run, mass in zip(runs, masses, strict=True)
    ]
    allocation = [1] * len(runs)
    for _ in range(bin_count - len(runs)):
        if candidates := [i for i in range(len(runs)) if allocation[i] < capacities[i]]:
            allocation[max(candidates, key=lambda i: masses[i] / allocation[i])] += 1
    return allocation


def _split_run(cumulative: FloatArray, bin_count: int, min_rows: float) -> list[int]:
    """Return the index at which each bin starts.

    Each bin aims at an equal part of the remaining rows, which spreads a tie's surplus.
    """
    starts = [0]
    last = int(cumulative.searchsorted(cumulative[-1] - min_rows, "right")) - 1
    for remaining_bins in range(bin_count, 1, -1):
        position = cumulative[starts[-1]]
        first = int(cumulative.searchsorted(position + min_rows))
        if first > last:
            break
        target = position + (cumulative[-1] - position) / remaining_bins
        above = int(cumulative.searchsorted(target))
        is_lower_closer = target - cumulative[above - 1] <= cumulative[above] - target
        starts.append(min(max(above - int(is_lower_closer), first), last))
    return starts


def _avoid_float32_tie(edge: float, values: FloatArray, max_shift: float) -> float:
    """Lower an edge that lies on a value such as 0.7, which is slightly smaller as a float32."""
    shift = 2 * FLOAT32_EPSILON * abs(edge)
    index = int(np.searchsorted(values, edge - shift / 2))
    if index == len(values) or values[index] > edge + shift / 2 or shift > max_shift:
        return edge
    with np.errstate(over="ignore"):
        return edge if values[index] == edge == float(np.float32(edge)) else edge - shift
