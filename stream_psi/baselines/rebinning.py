"""Estimating how far apart two references are when their bins differ."""

import numpy as np

from stream_psi.baselines.model import Feature
from stream_psi.data.batch import FloatArray, IntArray

_MIN_TIE_SHARE = 0.15  # A quantile bin this full holds a tie, whose position in it is unknown.


def estimate_excess_psi(
    first: Feature, first_counts: IntArray, second: Feature, second_counts: IntArray
) -> FloatArray:
    """Return, by segment, the PSI between two references minus twice its expected sampling noise.

    Each reference is projected onto the other's bins, and the larger result is returned.

    Args:
        first: A feature.
        first_counts: Its counts, in the shape (segments, bins).
        second: A feature of the same kind, with the same special values.
        second_counts: Its counts for the same segments.
    """
    return np.maximum(
        _estimate_on_bins(first, first_counts, second, second_counts),
        _estimate_on_bins(second, second_counts, first, first_counts),
    )


def _estimate_on_bins(
    target: Feature, target_counts: IntArray, source: Feature, source_counts: IntArray
) -> FloatArray:
    target_rows = np.maximum(target_counts.sum(axis=1, keepdims=True), 1)
    source_rows = np.maximum(source_counts.sum(axis=1, keepdims=True), 1)
    target_shares = target_counts / target_rows
    if target.kind == "numeric":
        shares = _project_ranges(source, source_counts / source_rows, target, target_shares)
    else:
        shares = (source_counts / source_rows) @ _create_level_projection(source, target)
    smoothing = 0.5 / np.minimum(target_rows, source_rows)
    log_ratios = np.log((shares + smoothing) / (target_shares + smoothing))
    psi = ((shares - target_shares) * log_ratios).sum(axis=1)
    degrees = np.count_nonzero(target_counts, axis=1) - 1
    excess_psi: FloatArray = psi - 2 * degrees * (1 / target_rows + 1 / source_rows)[:, 0]
    return excess_psi


def _project_ranges(
    source: Feature, source_shares: FloatArray, target: Feature, target_shares: FloatArray
) -> FloatArray:
    """Return the source's shares in the target's bins, by interpolating its distribution function.

    In a tail or a tie, values are far from uniform. There the function takes the possible value
    that is closest to the target's.
    """
    range_count = len(source.edges) + 1
    ranges = source_shares[:, :range_count]
    cumulative = np.cumsum(ranges, axis=1)
    minimum, maximum = source.range or (0.0, 0.0)
    # Halved, so that differences cannot overflow.
    bounds = np.clip([minimum, *source.edges, maximum], minimum, maximum) / 2
    edges = np.array(target.edges) / 2
    bins = np.searchsorted(source.edges, target.edges)
    lows = bounds[bins]
    highs = bounds[bins + 1]
    is_inside = (edges > lows) & (edges < highs)
    fractions = np.divide(edges - lows, highs - lows, out=1.0 * (edges >= highs), where=is_inside)
    upper = cumulative[:, bins]
    lower = upper - ranges[:, bins]
    is_tail = (lower < 0.01) | (upper > cumulative[:, -1:] - 0.01)
    is_irregular = is_inside & (is_tail | (ranges[:, bins] > _MIN_TIE_SHARE * cumulative[:, -1:]))
    closest = np.cumsum(target_shares[:, : len(edges)], axis=1).clip(lower, upper)
    at_edges = np.where(is_irregular, closest, lower + fractions * ranges[:, bins])
    projected = np.diff(at_edges, axis=1, prepend=0, append=cumulative[:, -1:])
    return np.hstack([np.maximum(projected, 0), source_shares[:, range_count:]])


def _create_level_projection(source: Feature, target: Feature) -> FloatArray:
    """Return a (source bins, target bins) matrix that spreads each bin evenly over its levels."""
    target_bins = {level: index for index, group in enumerate(target.levels) for level in group}
    other_index = len(target.levels)
    projection = np.zeros((source.bin_count, target.bin_count))
    for index, group in enumerate((*source.levels, source.rare_levels)):
        bins = [target_bins.get(level, other_index) for level in group] or [other_index]
        projection[index] = np.bincount(bins, minlength=target.bin_count) / len(bins)
    projection[-1, -1] = 1
    return projection
