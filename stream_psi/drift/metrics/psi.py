"""The Population Stability Index: the scorer's arithmetic, and the textbook function."""

import math
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_psi.data.batch import FloatArray, parse_numbers
from stream_psi.data.value_parser import ValueParser
from stream_psi.errors import InputError

type SmoothingMethod = Literal["laplace", "floor", "epsilon", "empty"]

# Replaces a share of 0, which only a smoothing value of 0 allows, so that PSI stays finite.
MIN_SHARE = 1e-12

_MAX_TEXTBOOK_BINS = 1_000_000
_PARSER = ValueParser()


def compute_shares(
    counts: NDArray[Any], row_count: Any, bin_count: Any, method: SmoothingMethod, value: float
) -> FloatArray:
    """Return each bin's smoothed share. Only the shares of `laplace` sum to 1.

    Args:
        counts: The rows in each bin.
        row_count: The total of the active bins. Broadcasts against `counts`.
        bin_count: The number of active bins. Broadcasts against `counts`.
        method: The smoothing method.
        value: The method's parameter.

    >>> compute_shares(np.array([0, 4]), 4, 2, "laplace", 0.5).tolist()
    [0.1, 0.9]
    """
    shares: FloatArray
    if method == "laplace":
        shares = (counts + value) / (row_count + value * bin_count)
    elif method == "floor":
        shares = np.maximum(counts / row_count, value)
    elif method == "epsilon":
        shares = counts / row_count + value
    else:
        shares = np.where(counts > 0, counts, value) / row_count
    if not value:
        shares = np.where(shares > 0, shares, MIN_SHARE)
    return np.asarray(shares, np.float64)


def compute_contributions(reference_shares: FloatArray, current_shares: FloatArray) -> FloatArray:
    """Return (q - p) ln(q / p) for each bin. PSI is their sum.

    >>> round(float(compute_contributions(np.array([0.5, 0.5]), np.array([0.75, 0.25])).sum()), 6)
    0.274653
    """
    return (current_shares - reference_shares) * np.log(current_shares / reference_shares)


def psi(expected: ArrayLike, actual: ArrayLike, n_bins: int = 10, eps: float = 1e-10) -> float:
    """Return the Population Stability Index of `actual` against `expected`.

    Missing values are dropped. The result is 0.0 if `expected` is constant. For ties, outliers,
    nulls or categories, use `Baseline`.

    Args:
        expected: The reference sample.
        actual: The current sample. Values beyond the range of `expected` fall in the outer bins.
        n_bins: The number of equal-width bins on the finite range of `expected`.
        eps: Added to each share.

    >>> round(psi([0.1, 0.4, 0.6, 0.9], [0.2, 0.3, 0.4, 0.7], n_bins=2), 6)
    0.274653
    """
    if not (isinstance(n_bins, Integral) and 1 <= n_bins <= _MAX_TEXTBOOK_BINS):
        raise InputError(
            f"n_bins must be an integer from 1 to {_MAX_TEXTBOOK_BINS:,}, not {n_bins!r}"
        )
    if not 0 <= eps <= 1:
        raise InputError(f"eps must be from 0 to 1, not {eps!r}")
    reference = _sort_sample(expected, "expected")
    current = _sort_sample(actual, "actual")
    finite = reference[
        reference.searchsorted(-math.inf, "right") : reference.searchsorted(math.inf)
    ]
    if not len(finite) or finite[0] == finite[-1]:
        return 0.0
    edges = _compute_edges(float(finite[0]), float(finite[-1]), n_bins)
    starts = np.array([reference.searchsorted(edges), current.searchsorted(edges)])
    shares = compute_shares(starts[:, 1:] - starts[:, :-1], starts[:, -1:], n_bins, "epsilon", eps)
    return float(compute_contributions(shares[0], shares[1]).sum())


def _compute_edges(low: float, high: float, bin_count: int) -> FloatArray:
    steps = np.arange(bin_count + 1.0)
    edges: FloatArray
    if math.isinf(high - low):
        edges = 2 * (steps * ((high / 2 - low / 2) / bin_count) + low / 2).clip(low / 2, high / 2)
    else:
        edges = steps * ((high - low) / bin_count) + low
    edges[0] = -math.inf
    edges[-1] = math.nan  # NaN sorts after infinity.
    return np.asarray(edges, np.float64)


def _sort_sample(values: ArrayLike, name: str) -> FloatArray:
    """Return the values as sorted floats, with the missing ones last."""
    try:
        array = values.compressed() if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
    except ValueError:
        raise InputError(
            f"{name} has rows of different lengths; pass one flat sequence of numbers"
        ) from None
    if array.ndim == 0 or array.size not in array.shape:
        raise InputError(f"{name} has the shape {array.shape}; pass one flat sequence of numbers")
    array = array.ravel()
    column = array if array.dtype.kind in "fiub" else array.tolist()
    numbers, invalid_mask = parse_numbers(column, _PARSER)
    if invalid_mask is not None:
        index = int(invalid_mask.argmax())
        raise InputError(
            f"{name}[{index}] is {array.item(index)!r}, which is not a number; "
            "use Baseline for categories"
        )
    sorted_numbers = np.sort(numbers)
    if not len(sorted_numbers) or math.isnan(sorted_numbers[0]):
        raise InputError(f"{name} holds no number, so PSI is undefined; pass at least one")
    return sorted_numbers
