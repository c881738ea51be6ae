"""The coverage rule, which keeps a window from paging on rows that do not represent it.

A feature pages only if it still would with the missing rows added where they lower its PSI most.
Each window kind estimates its own missing rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_psi.baselines.histogram_layout import HistogramLayout
from stream_psi.data.batch import FloatArray, IntArray
from stream_psi.drift.scorer import Scorer

TOLERANCE = 1 / 32  # A smaller share of missing rows is ignored.


@dataclass(frozen=True, slots=True, kw_only=True)
class Coverage:
    """What separates a window's counts from those of the complete window.

    Args:
        missing_row_count: Rows that the window lacks.
        segment_missing_row_counts: By segment, a lower bound on the rows that it lacks.
        reference_missing_row_count: Rows that its reference lacks, if that is an earlier window.
        invalid_shares: By feature, the share of the rows that may come from another population,
            such as the model before a rollout. They count as missing, and are also removed
            where that lowers the PSI most.
        pooled_counts: If set, the counts to which the rule applies instead of the window's own.
    """

    missing_row_count: int = 0
    segment_missing_row_counts: Sequence[int] = ()
    reference_missing_row_count: int = 0
    invalid_shares: FloatArray | None = None
    pooled_counts: IntArray | None = None


COMPLETE = Coverage()


def compute_min_psi(
    scorer: Scorer, counts: IntArray, reference: IntArray, coverage: Coverage
) -> FloatArray:
    """Return the least PSI that the complete window could have, by segment and feature.

    Args:
        scorer: The baseline's layout and the policy's smoothing.
        counts: The window's counts.
        reference: The counts that it is scored against.
        coverage: What the window lacks.
    """
    layout = scorer.layout
    if coverage.pooled_counts is not None:
        counts = coverage.pooled_counts
    observed = counts[:, : layout.bin_count].astype(np.float64)
    expected = reference[:, : layout.bin_count].astype(np.float64)
    row_counts = layout.sum_by_feature(observed)
    expected_row_counts = layout.sum_by_feature(expected)
    added_counts = _split_by_segment(coverage.missing_row_count, row_counts, expected_row_counts)
    if coverage.segment_missing_row_counts:
        added_counts = np.maximum(added_counts.T, coverage.segment_missing_row_counts).T
    if coverage.invalid_shares is not None:
        removed_counts = coverage.invalid_shares * row_counts
        observed = move_toward(layout, observed, expected, -removed_counts)
        added_counts = added_counts + removed_counts
    observed = move_toward(layout, observed, expected, added_counts)
    if coverage.reference_missing_row_count:
        missing_count = coverage.reference_missing_row_count
        added_counts = _split_by_segment(missing_count, expected_row_counts, row_counts)
        expected = move_toward(layout, expected, observed, added_counts)
    scores = scorer.score(np.rint(observed).astype(np.int64), np.rint(expected).astype(np.int64))
    return np.nan_to_num(scores.psi)


def move_toward(
    layout: HistogramLayout, counts: FloatArray, reference: FloatArray, row_changes: FloatArray
) -> FloatArray:
    """Add or remove rows in the bins where that lowers the PSI against `reference` most.

    This is water-filling: the bins that change all end at the same multiple of their reference.

    Args:
        layout: The layout of the bins.
        counts: Shape (segments, bins).
        reference: Shape (segments, bins).
        row_changes: Rows to add, or to remove if negative, in the shape (segments, features).

    >>> counts, reference = np.array([[50.0, 10, 0]]), np.array([[100.0, 100, 100]])
    >>> move_toward(HistogramLayout([3], 1), counts, reference, np.array([[30]])).round().tolist()
    [[50.0, 20.0, 20.0]]
    """
    weights = reference + 1e-9
    direction = layout.repeat_by_bin(np.sign(row_changes))
    is_changed = direction != 0
    while True:
        totals = layout.sum_by_feature(counts * is_changed) + row_changes
        weight_totals = np.maximum(layout.sum_by_feature(weights * is_changed), 1e-9)
        targets = weights * layout.repeat_by_bin(totals / weight_totals)
        is_wrong_direction = is_changed & (direction * (targets - counts) < 0)
        if not is_wrong_direction.any():
            return np.where(is_changed, np.maximum(targets, 0), counts)
        is_changed &= ~is_wrong_direction


def _split_by_segment(
    missing_count: int, row_counts: FloatArray, reference_row_counts: FloatArray
) -> FloatArray:
    """Return the missing rows of each segment: its usual share, or its shortfall if greater."""
    shares = reference_row_counts / np.maximum(reference_row_counts[:1], 1)
    shortfalls = shares * (row_counts[:1] + missing_count) - row_counts
    return np.clip(shortfalls, shares * missing_count, missing_count)
