"""Change-point detection: the run of rows, in time order, that differs from the reference."""

import numpy as np

from stream_psi.data.batch import FloatArray, IntArray
from stream_psi.drift.metrics.psi import compute_shares

_GRID_SIZE = 96
_REFINEMENT_COUNT = 2
_PSEUDOCOUNT = 0.5


def smooth_shares(counts: FloatArray | IntArray) -> FloatArray:
    """Return the shares along the last axis, with a pseudocount so that none is 0."""
    row_counts = counts.sum(axis=-1, keepdims=True)
    return compute_shares(counts, row_counts, counts.shape[-1], "laplace", _PSEUDOCOUNT)


def find_drifted_rows(bins: IntArray, reference_counts: IntArray, window_start: int) -> slice:
    """Return the run of rows with the highest likelihood ratio against the reference.

    A search over a coarse grid gives the run's distribution. Its ends then move to the exact rows
    that best separate this distribution from that of the rows outside it.

    Args:
        bins: Each row's bin index, in time order.
        reference_counts: The reference's rows in each bin.
        window_start: The index of the window's first row. The run must end after it.
    """
    bin_count = len(reference_counts)
    grid = np.unique(np.linspace(0, len(bins), _GRID_SIZE + 1).astype(np.int64))
    cell_indices = np.searchsorted(grid, np.arange(len(bins)), side="right")
    cell_counts = np.bincount(cell_indices * bin_count + bins, minlength=len(grid) * bin_count)
    cumulative_counts = cell_counts.reshape(len(grid), bin_count).cumsum(axis=0)
    starts, stops = np.triu_indices(len(grid), 1)
    counts = cumulative_counts[stops] - cumulative_counts[starts]
    log_ratios = np.log(smooth_shares(counts) / smooth_shares(reference_counts))
    log_likelihoods = (counts * log_ratios).sum(axis=-1)
    best = np.where(grid[stops] > window_start, log_likelihoods, -np.inf).argmax()

    run = slice(int(grid[starts[best]]), int(grid[stops[best]]))
    for _ in range(_REFINEMENT_COUNT):
        weights = compute_bin_weights(bins, run, reference_counts)
        cumulative_scores = np.concatenate([[0.0], weights[bins].cumsum()])
        gains = cumulative_scores - np.minimum.accumulate(cumulative_scores)
        stop = window_start + 1 + int(gains[window_start + 1 :].argmax())
        run = slice(int(cumulative_scores[:stop].argmin()), stop)
    return run


def compute_bin_weights(bins: IntArray, run: slice, reference_counts: IntArray) -> FloatArray:
    """Return each bin's log likelihood ratio of being inside `run` rather than outside it."""
    inside_counts = np.bincount(bins[run], minlength=len(reference_counts))
    outside_counts = np.bincount(bins, minlength=len(reference_counts)) - inside_counts
    # The reference stands in for the rows outside the run when those are few.
    prior_counts = smooth_shares(reference_counts) * min(int(reference_counts.sum()), len(bins) / 4)
    weights: FloatArray = np.log(
        smooth_shares(inside_counts) / smooth_shares(outside_counts + prior_counts)
    )
    return weights


def find_change_index(bins: IntArray, weights: FloatArray) -> int:
    """Return the index of the first changed row, given `compute_bin_weights`' result."""
    return int(weights[bins][::-1].cumsum()[::-1].argmax())
