"""The chi-square distribution for integer degrees of freedom, without a dependency on SciPy."""

import math
from functools import lru_cache

import numpy as np

from stream_psi.baselines.histogram_layout import HistogramLayout
from stream_psi.data.batch import IntArray


def compute_p_value(statistic: float, degrees: int) -> float:
    """Return P(X > statistic), by the series of Abramowitz and Stegun, 26.4.4 and 26.4.5.

    Args:
        statistic: The observed value.
        degrees: The degrees of freedom.

    >>> round(compute_p_value(16.919, 9), 4)
    0.05
    """
    if statistic <= 0:
        return 1.0
    half_statistic = statistic / 2
    exponent_offset = degrees % 2 / 2
    exponents = (index + exponent_offset for index in range(degrees // 2))
    series = sum(
        math.exp(exponent * math.log(half_statistic) - half_statistic - math.lgamma(exponent + 1))
        for exponent in exponents
    )
    normal_tail = math.erfc(math.sqrt(half_statistic)) if degrees % 2 else 0.0
    return min(1.0, series + normal_tail)


@lru_cache(maxsize=4096)
def compute_critical_value(alpha: float, degrees: int) -> float:
    """Return the x at which P(X > x) is `alpha`, by bisection.

    Args:
        alpha: The upper tail probability.
        degrees: The degrees of freedom.

    >>> round(compute_critical_value(0.05, 9), 3)
    16.919
    """
    lower_bound = 0.0
    upper_bound = 2000.0 + 4 * degrees
    while upper_bound - lower_bound > 1e-11:
        midpoint = (lower_bound + upper_bound) / 2
        if compute_p_value(midpoint, degrees) > alpha:
            lower_bound = midpoint
        else:
            upper_bound = midpoint
    return upper_bound


def compute_homogeneity_p_values(
    layout: HistogramLayout, expected: IntArray, current: IntArray
) -> list[float]:
    """Return each feature's p-value in Pearson's test of homogeneity, without Yates' correction.

    Args:
        layout: The layout of both count vectors.
        expected: The reference's counts, by bin.
        current: The window's counts, by bin.
    """
    expected_row_counts = layout.sum_by_feature(expected)
    current_row_counts = layout.sum_by_feature(current)
    expected_shares = expected / layout.repeat_by_bin(np.maximum(expected_row_counts, 1))
    current_shares = current / layout.repeat_by_bin(np.maximum(current_row_counts, 1))
    pooled_counts = expected + current
    terms = (expected_shares - current_shares) ** 2 / np.maximum(pooled_counts, 1)
    statistics = layout.sum_by_feature(terms) * expected_row_counts * current_row_counts
    degrees = np.maximum(layout.sum_by_feature((pooled_counts > 0).astype(np.intp)) - 1, 1)
    return list(map(compute_p_value, statistics.tolist(), degrees.tolist(), strict=True))
