"""What a drift consists of: which bins moved, in which direction, and in which part of the mix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_psi.baselines.histogram_layout import HistogramLayout
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import FloatArray, IntArray
from stream_psi.drift.scorer import Scorer

# On a rank scale of 0 to 1. Below it the drift is elsewhere, such as in the missing bin.
_MIN_RANK_CHANGE = 0.02


def get_top_bins(layout: HistogramLayout, contributions: FloatArray, count: int = 1) -> IntArray:
    """Return each feature's bins with the largest contributions, largest first.

    Args:
        layout: The layout of `contributions`.
        contributions: Shape (..., bins).
        count: The number of bins for each feature.

    Returns:
        Shape (..., features, count): indices within the feature, and -1 past its last bin.

    >>> get_top_bins(HistogramLayout([3, 2], 1), np.array([0.1, 0.3, 0, 0, 0]), 3).tolist()
    [[1, 0, 2], [0, 1, -1]]
    """
    feature_indices = layout.repeat_by_bin(np.arange(layout.feature_count))
    order = np.lexsort((-contributions, np.broadcast_to(feature_indices, contributions.shape)))
    starts = layout.starts[:, None]
    positions = starts + np.arange(count)
    bin_indices = order.take(positions, axis=-1, mode="clip") - starts
    return np.where(positions < layout.ends[:, None], bin_indices, -1)


def compute_directions(
    baseline: FrozenBaseline, reference: IntArray, current: IntArray
) -> list[str | None]:
    """Return, by feature, `up`, `down`, `wider`, `narrower` or None.

    The direction follows from how current rows rank among reference rows (ridits: Bross, 1958).
    Only numeric ranges have a rank.

    Args:
        baseline: Supplies the bins.
        reference: One segment's reference counts.
        current: That segment's current counts.
    """
    layout = baseline.layout
    range_counts = [len(f.edges) + 1 if f.kind == "numeric" else 0 for f in baseline.features]
    is_range = np.arange(layout.bin_count) < layout.repeat_by_bin(layout.starts + range_counts)
    reference_shares = layout.compute_shares(reference * is_range)
    current_shares = layout.compute_shares(current * is_range)
    shares_below = np.cumsum(reference_shares) - reference_shares
    shares_below -= layout.repeat_by_bin(shares_below[layout.starts])
    centered_ranks = shares_below + reference_shares / 2 - 0.5
    has_rows = layout.sum_by_feature(reference_shares) * layout.sum_by_feature(current_shares) > 0
    changes = current_shares - reference_shares
    shifts = layout.sum_by_feature(changes * centered_ranks) * has_rows
    spreads = layout.sum_by_feature(changes * np.abs(centered_ranks)) * has_rows
    return list(map(_classify_direction, shifts.tolist(), spreads.tolist(), strict=True))


def split_by_segment(
    scorer: Scorer, reference: IntArray, current: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return, by feature, the PSI that the mix of segments explains, and the PSI within segments.

    Both are scored through an intermediate histogram: each segment's reference distribution, at
    that segment's current size.

    Args:
        scorer: Supplies the smoothing.
        reference: Shape (segments, bins).
        current: Shape (segments, bins).
    """
    layout = scorer.layout
    reference_parts = np.maximum(_partition_rows(reference), 0)
    current_parts = _partition_rows(current)
    has_reference = layout.repeat_by_bin(layout.sum_by_feature(reference_parts) > 0)
    rescaled = layout.compute_shares(reference_parts) * layout.count_rows(current_parts)[:, None]
    # A segment that the reference lacks can only be a change of mix.
    remixed: NDArray[Any] = np.where(has_reference, rescaled, current_parts).sum(axis=0)
    return scorer.score(remixed, reference[0]).psi, scorer.score(current[0], remixed).psi


def _partition_rows(counts: IntArray) -> IntArray:
    """Replace the segment `all` with the rows that are in no other segment."""
    return np.vstack([counts[1:], counts[0] - counts[1:].sum(axis=0)])


def _classify_direction(shift: float, spread: float) -> str | None:
    if max(abs(shift), abs(spread)) < _MIN_RANK_CHANGE:
        return None
    if abs(shift) >= abs(spread):
        return "up" if shift > 0 else "down"
    return "wider" if spread > 0 else "narrower"
