"""The Jensen-Shannon distance between two histograms."""

import numpy as np

from stream_psi.baselines.histogram_layout import HistogramLayout
from stream_psi.data.batch import FloatArray, IntArray


def compute_js_distances(
    layout: HistogramLayout, reference: IntArray, current: IntArray
) -> FloatArray:
    """Return, by feature, the square root of the Jensen-Shannon divergence (Lin, 1991).

    Shares are unsmoothed, and logarithms natural.

    Args:
        layout: The layout of both vectors.
        reference: One segment's reference counts.
        current: That segment's current counts.
    """
    shares = layout.compute_shares(np.array([reference, current]))
    ratios = np.divide(shares, shares.mean(axis=0), out=np.ones_like(shares), where=shares > 0)
    divergences = layout.sum_by_feature((shares * np.log(ratios)).mean(axis=0))
    distances: FloatArray = np.sqrt(np.maximum(divergences, 0))
    return distances
