"""The noise ceiling that a baseline's own hours and days give.

For independent rows, PSI / (1/n + 1/m) is chi-square (Yurdakul and Naranjo, 2020). Rows that come
in clusters, and days that differ, make it larger. So each of the baseline's windows is scored
against the rest, and a scaled chi-square is fitted to those scores by its mean and variance
(Satterthwaite, 1946).
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from stream_psi.baselines.history import WindowSample, deserialize_history
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import BoolArray, FloatArray, IntArray
from stream_psi.data.timezones import DAY_MS, HOUR_MS
from stream_psi.drift.metrics.chi_square import compute_critical_value
from stream_psi.drift.metrics.psi import compute_contributions, compute_shares
from stream_psi.drift.policy import Policy

_MIN_WINDOW_COUNT = 7
_OUTLIER_RATIO = 10  # A window that scores this many times the median is taken to be broken...
_MAX_OUTLIER_SHARE = 0.08  # ...unless more than this share of the windows do.
_MIN_EXCESS_ERRORS = 3  # Standard errors by which the mean must exceed that of independent rows.
_MAX_RECORD_RATIO = 1.3
_MIN_ROW_RATIO = 0.25


@dataclass(frozen=True, slots=True)
class LearnedCeilings:
    """Arrays are by segment and feature."""

    is_available: BoolArray
    critical_values: FloatArray  # 0 where the windows vary no more than independent rows do.
    min_row_counts: FloatArray  # The ceiling grows no further in a smaller window.


def select_sample_duration_ms(duration_ms: int) -> int:
    """Return the length of the baseline's windows that stand for a window of `duration_ms`."""
    return DAY_MS if duration_ms >= DAY_MS / 2 else HOUR_MS


def learn_ceilings(
    baseline: FrozenBaseline, policy: Policy, sample_duration_ms: int, alpha: float
) -> LearnedCeilings:
    """Fit each segment and feature that has enough windows in the baseline's history.

    Args:
        baseline: Supplies the windows, and the counts to score them against.
        policy: Supplies the smoothing, the treatment of missing values and `min_rows`.
        sample_duration_ms: A result of `select_sample_duration_ms`.
        alpha: The false alarm rate of one segment and feature.
    """
    shape = (baseline.layout.segment_count, baseline.layout.feature_count)
    ceilings = LearnedCeilings(np.zeros(shape, np.bool_), np.zeros(shape), np.ones(shape))

    @lru_cache
    def get_references(starts_ms: tuple[int, ...]) -> IntArray:
        return _get_references(baseline, starts_ms, sample_duration_ms)

    for feature_index, feature in enumerate(baseline.features):
        if not feature.history:
            continue
        history = deserialize_history(feature.history)
        if not (sample := _find_sample(history.window_samples, sample_duration_ms)):
            continue
        bins = slice(None if policy.missing == "bin" else -1)
        counts = history.get_sample_counts(sample)[..., bins]
        references = get_references(tuple(sample.starts_ms))
        references = references[..., baseline.layout.feature_slices[feature_index]][..., bins]
        for segment in range(history.segment_count):
            row_counts = counts[:, segment].sum(axis=-1)
            is_scored = row_counts >= policy.min_rows
            if is_scored.sum() < _MIN_WINDOW_COUNT:
                continue
            reference = np.broadcast_to(references[:, segment], counts[:, segment].shape)
            # Segments that the history leaves out take the ceiling of `all`.
            cells = (slice(None) if history.segment_count == 1 else segment, feature_index)
            ceilings.is_available[cells] = True
            ceilings.critical_values[cells] = _fit_critical_value(
                counts[is_scored, segment], reference[is_scored], policy, alpha
            )
            ceilings.min_row_counts[cells] = _MIN_ROW_RATIO * np.median(row_counts[is_scored])
    return ceilings


def _find_sample(samples: list[WindowSample], duration_ms: int) -> WindowSample | None:
    return next((sample for sample in samples if sample.duration_ms == duration_ms), None)


def _get_references(
    baseline: FrozenBaseline, starts_ms: tuple[int, ...], duration_ms: int
) -> IntArray:
    """Return the counts that each window is compared with. Without seasons, axis 0 has size 1."""
    if not baseline.seasons:
        return baseline.counts[None]
    seasonal = [
        baseline.seasons.get_expected_counts(baseline.season_counts, start, start + duration_ms)
        for start in starts_ms
    ]
    return np.array([counts[0] if counts else baseline.counts for counts in seasonal])


def _fit_critical_value(
    counts: IntArray, references: IntArray, policy: Policy, alpha: float
) -> float:
    """Return the value that PSI / (1/n + 1/m) exceeds with probability `alpha`, or 0.

    Args:
        counts: By window and bin.
        references: The same shape. Each includes its window's own rows.
        policy: Supplies the smoothing.
        alpha: The false alarm rate.
    """
    statistics = _compute_statistics(counts, references - counts, policy)
    # A broken window also distorts each reference that holds it, and so hides smaller outliers.
    is_broken = _find_outliers(statistics)
    holds_broken = (references[:, None] == references[is_broken]).all(axis=-1)
    references = references - counts - holds_broken @ counts[is_broken]
    counts = counts[~is_broken]
    statistics = _compute_statistics(counts, references[~is_broken], policy)
    is_outlier = _find_outliers(statistics)
    statistics = np.sort(statistics[~is_outlier])
    # Winsorized, so that no single window decides the variance.
    statistics[-1] = min(statistics[-1], _MAX_RECORD_RATIO * statistics[-2])

    size = len(statistics)
    max_degrees = max(int(np.count_nonzero(counts[~is_outlier].sum(axis=0))) - 1, 1)
    mean = statistics.mean()
    if mean <= max_degrees + _MIN_EXCESS_ERRORS * np.sqrt(2 * max_degrees / size):
        return 0.0
    empty_bin_value = _estimate_empty_bin_value(counts[~is_outlier], mean, policy, alpha)
    # The moments come from few windows, so both are raised by their sampling error.
    variance = statistics.var(ddof=1)
    mean += np.sqrt(variance / size)
    variance *= 1 + 2 * np.sqrt(2 / (size - 1))
    degrees = int(np.clip(2 * mean**2 / max(variance, 1e-12), 1, max_degrees))
    critical_value = mean / degrees * compute_critical_value(alpha, degrees)
    return float(max(critical_value, empty_bin_value))


def _find_outliers(statistics: FloatArray) -> BoolArray:
    is_outlier: BoolArray = statistics > _OUTLIER_RATIO * np.median(statistics)
    max_count = max(int(_MAX_OUTLIER_SHARE * len(statistics)), 1)
    is_outlier[statistics.argsort()[:-max_count]] = False
    return is_outlier


def _estimate_empty_bin_value(counts: IntArray, mean: float, policy: Policy, alpha: float) -> float:
    """Return the statistic of a window whose few clusters happen to miss one bin, or 0.

    The chi-square's tail does not cover this: with 60 clusters, one window in 50 misses a decile,
    which alone adds about 0.5 to its PSI.

    Args:
        counts: By window and bin.
        mean: The mean statistic of the windows.
        policy: Supplies the smoothing.
        alpha: A bin that is empty less often than this is not considered.
    """
    totals = counts.sum(axis=0)
    shares = np.sort(totals[totals > 0])[::-1] / totals.sum()
    degrees = max(len(shares) - 1, 1)
    design_effect = mean / degrees
    row_count = np.median(counts.sum(axis=-1))
    # For each bin: the probability that it or a larger one is empty.
    probabilities = np.cumsum((1 - shares) ** (row_count / design_effect))
    if probabilities[-1] <= alpha:
        return 0.0
    smoothing = policy.smoothing
    empty_share = compute_shares(
        np.zeros(1), row_count, len(shares), smoothing.method, smoothing.value
    )
    share = shares[(probabilities > alpha).argmax()]
    probability = min(probabilities[shares >= share / 2][-1], 1)
    contribution = compute_contributions(np.array([share]), empty_share)[0]
    remainder = design_effect * compute_critical_value(min(alpha / probability, 0.5), degrees)
    return float(contribution * row_count + remainder)


def _compute_statistics(counts: IntArray, references: IntArray, policy: Policy) -> FloatArray:
    """Return PSI / (1/n + 1/m) for each window."""
    sides = np.array([np.maximum(references, 0), counts])
    is_active = sides.any(axis=0)
    row_counts = np.maximum(sides.sum(axis=-1, keepdims=True), 1)
    bin_counts = is_active.sum(axis=-1, keepdims=True)
    smoothing = policy.smoothing
    shares = compute_shares(sides, row_counts, bin_counts, smoothing.method, smoothing.value)
    psi = (is_active * compute_contributions(shares[0], shares[1])).sum(axis=-1)
    statistics: FloatArray = psi / (1 / row_counts[..., 0]).sum(axis=0)
    return statistics
