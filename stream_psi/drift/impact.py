"""What a drift does to the model: the shift in scorecard points, and estimated performance."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from stream_psi.baselines.model import Feature, FrozenBaseline
from stream_psi.data.batch import FloatArray, IntArray


class PerformanceReport(TypedDict):
    """Estimates without labels. They assume that each output bin keeps its positive rate."""

    label: str
    positive_rate: float | None
    auc: float | None
    baseline_positive_rate: float | None
    baseline_auc: float | None


def compute_score_shift(
    points: Sequence[float | None], reference_shares: Sequence[float], shares: Sequence[float]
) -> float | None:
    """Return the change in a characteristic's mean points: the sum of (q - p) times points.

    The result is None if the share of a bin without points changed.

    Args:
        points: By bin; None for a bin that the scorecard does not list.
        reference_shares: The unsmoothed reference shares, p.
        shares: The unsmoothed current shares, q.

    >>> compute_score_shift([10, 30, None], [0.5, 0.5, 0], [0.25, 0.75, 0])
    5.0
    """
    shift = 0.0
    for bin_points, reference_share, share in zip(points, reference_shares, shares, strict=True):
        if bin_points is not None:
            shift += (share - reference_share) * bin_points
        elif share != reference_share:
            return None
    return shift


def estimate_performance(
    baseline: FrozenBaseline, reference: IntArray, counts: IntArray
) -> PerformanceReport | None:
    """Return the expected positive rate and AUC, or None if the baseline has no label.

    This is confidence-based performance estimation, with the baseline's
    positive rate in each output bin as the calibrated probability.

    Args:
        baseline: Supplies the output feature and its positive rates.
        reference: One segment's reference counts.
        counts: That segment's current counts.
    """
    if not baseline.output or baseline.output.label is None or baseline.output_index is None:
        return None
    feature = baseline.features[baseline.output_index]
    bins = baseline.layout.feature_slices[baseline.output_index]
    rates = np.array(baseline.output.positive_rates, np.float64)
    ranking = _rank_bins(feature, rates)
    return {
        "label": baseline.output.label,
        "positive_rate": _compute_positive_rate(counts[bins], rates),
        "auc": _compute_auc(counts[bins][ranking], rates[ranking]),
        "baseline_positive_rate": _compute_positive_rate(reference[bins], rates),
        "baseline_auc": _compute_auc(reference[bins][ranking], rates[ranking]),
    }


def _rank_bins(feature: Feature, rates: FloatArray) -> IntArray:
    """Return the bins that hold a prediction, from the least to the most likely positive."""
    ordered_count = len(feature.edges) + 1 if feature.kind == "numeric" else feature.bin_count - 1
    ranking = np.flatnonzero(~np.isnan(rates[:ordered_count]))
    if feature.kind == "categorical":
        return ranking[np.argsort(rates[ranking], kind="stable")]
    # A credit score falls as the risk rises.
    auc = _compute_auc(np.array(feature.counts)[ranking], rates[ranking])
    return ranking[::-1] if auc is not None and auc < 0.5 else ranking


def _compute_positive_rate(counts: IntArray, rates: FloatArray) -> float | None:
    has_rate = ~np.isnan(rates)
    row_count = counts[has_rate].sum()
    return float(counts[has_rate] @ rates[has_rate] / row_count) if row_count else None


def _compute_auc(counts: IntArray, rates: FloatArray) -> float | None:
    """Return the probability that a positive outranks a negative. A tie counts as half."""
    positives = counts * rates
    negatives = counts - positives
    pair_count = positives.sum() * negatives.sum()
    if not pair_count:
        return None
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pair_count)
