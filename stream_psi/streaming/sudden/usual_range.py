"""From history to the range that each share usually has, and to the score of a share beyond it."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from stream_psi.baselines.history_indicators import Indicators
from stream_psi.baselines.history_spans import (
    ANGLE_STEP,
    NEIGHBOR_HOURS,
    HistoryBlock,
    Spans,
    reduce_neighbors,
    to_angles,
    to_shares,
)
from stream_psi.data.batch import BoolArray, FloatArray, IntArray
from stream_psi.streaming.sudden.history import History
from stream_psi.streaming.sudden.joint_margins import JointMargins
from stream_psi.streaming.sudden.margins import compute_bounds

# Until the design effect is known, a pane counts as at most this many rows, unless they are null.
_MAX_ROWS_PER_PANE = 8
_MAX_OUTSIDE_ROWS_PER_PANE = 2
_DISCOUNTED_CLUSTERS = 3
_MIN_RISEN_SHARE = 0.05  # A smaller share is not what has raised a PSI to 0.25.
_THRESHOLD = 2.5  # Scores are log-likelihood ratios.
_THRESHOLD_TESTS = 6  # Beyond this many features times segments, a Bonferroni term is added.


@dataclass(frozen=True, slots=True)
class Deviations:
    """Shares beyond their usual range and its margin. All arrays have one entry for each."""

    steps: IntArray
    length_indices: IntArray
    segments: IntArray
    features: IntArray
    indicators: IntArray
    scores: FloatArray

    def select(self, selection: np.ndarray) -> Deviations:
        """Return the entries that a mask or an array of positions selects."""
        return Deviations(*(getattr(self, name)[selection] for name in self.__slots__))


class UsualRanges:
    """What is usual at each hour of the day.

    Args:
        history: The blocks to merge. It may be empty.
        indicators: The indicators of the blocks. The baseline's shares are always usual.

    Attributes:
        indicators: The argument.
        low: The usual range's lower end, by hour, span length, segment and indicator, as an angle.
        high: Its upper end.
        observed_days: By hour, segment and feature.
        design_effects: How many rows count as one, by segment and indicator.
    """

    def __init__(self, history: History, indicators: Indicators) -> None:
        self.indicators = indicators
        block = reduce(HistoryBlock.merge, history or [HistoryBlock.create_empty(indicators)])
        baseline_angles = to_angles(indicators.baseline_shares).astype(np.float32)
        step = np.float32(ANGLE_STEP)
        self.low = np.minimum(reduce_neighbors(np.minimum, block.low) * step, baseline_angles)
        self.high = np.maximum(reduce_neighbors(np.maximum, block.high) * step, baseline_angles)
        self.observed_days = block.observed_days
        if block.day_count == 1:
            # The first day is incomplete, and a span reaches back into the hours before its own.
            shifted = [
                np.roll(block.observed_days, hours, axis=0) for hours in range(NEIGHBOR_HOURS + 1)
            ]
            self.observed_days = np.minimum.reduce(shifted)
        observed, expected, squared_rows, rows = block.variation[..., indicators.feature_indices]
        self.design_effects = np.maximum(observed / np.maximum(expected, 1e-9), 1)
        bounds = compute_bounds(
            self.low,
            self.high,
            baseline_angles,
            self.observed_days,
            self.design_effects,
            indicators,
        )
        self._lower_bounds, self._upper_bounds = map(to_shares, bounds)
        self._joint_margins = JointMargins(self.low, self.high, self.design_effects, indicators)
        self._min_high_shares = np.maximum(self._upper_bounds, _MIN_RISEN_SHARE)

        pane_limits = np.where(
            indicators.is_outside, _MAX_OUTSIDE_ROWS_PER_PANE, _MAX_ROWS_PER_PANE
        )
        self._pane_limits = np.where((expected > 0) | indicators.is_missing, np.inf, pane_limits)
        self._pane_sizes = np.where(rows > 0, squared_rows / np.maximum(rows, 1), np.inf)
        test_count = indicators.segment_count * indicators.layout.feature_count
        self._threshold = _THRESHOLD + np.log(max(test_count / _THRESHOLD_TESTS, 1))

    def find_deviations(
        self, spans: Spans, hours: IntArray, min_rows: int, is_partial: BoolArray
    ) -> Deviations:
        """Return the shares in `spans` that score over the threshold, in the order of their steps.

        The score is the log-likelihood ratio of a share against the nearest bound, for the
        effective number of rows.

        Args:
            spans: The spans to test.
            hours: Each step's local hour of day.
            min_rows: A span with fewer rows never deviates.
            is_partial: By step and span length. Such a span may lack up to half of its rows, which
                are assumed to lie where they make its shares most usual.
        """
        all_shares = spans.counts / np.where(spans.row_counts >= min_rows, spans.row_counts, np.nan)
        is_deviating = all_shares < self._lower_bounds.take(hours, axis=0)
        is_deviating |= all_shares > self._min_high_shares.take(hours, axis=0)
        positions = np.unravel_index(np.flatnonzero(is_deviating), is_deviating.shape)
        steps, length_indices, segments, indicators = positions
        bound_positions = (hours[steps], length_indices, segments, indicators)
        shares = all_shares[positions].astype(np.float64)
        bounds = np.clip(
            shares, self._lower_bounds[bound_positions], self._upper_bounds[bound_positions]
        )
        bounds = self._joint_margins.widen_bounds(bounds, shares, positions, spans, hours)
        # An excess has the sampling noise of all of the feature's missing rows.
        is_excess = self.indicators.is_excess[indicators]
        offsets = all_shares[steps, length_indices, segments, indicators - is_excess] - shares
        shares += offsets
        bounds += offsets
        best_case_shares = np.clip(bounds, shares / 2, (shares + 1) / 2)
        shares = np.where(is_partial[steps, length_indices], best_case_shares, shares)
        row_counts = spans.row_counts[steps, length_indices, segments, 0]
        # A pane that is larger than usual may hold one large cluster, so it counts for less.
        pane_sizes = spans.squared_row_counts[steps, length_indices, segments, 0] / row_counts
        size_ratios = np.maximum(pane_sizes / self._pane_sizes[segments, indicators], 1)
        usual_effects = self.design_effects[segments, indicators]
        min_effects = pane_sizes / self._pane_limits[segments, indicators]
        design_effects = np.maximum(1 + (usual_effects - 1) * size_ratios, min_effects)
        # One row is no evidence of a break. Nor are a few clusters, since their sizes vary.
        sample_sizes = row_counts / design_effects - 1
        sample_sizes -= _DISCOUNTED_CLUSTERS * (1 - 1 / usual_effects)
        scores = compute_log_ratios(shares, shares, bounds) * sample_sizes
        features = self.indicators.feature_indices[indicators]
        deviations = Deviations(steps, length_indices, segments, features, indicators, scores)
        return deviations.select(scores > self._threshold)


def compute_log_ratios(
    observed: np.ndarray, hypothesis: np.ndarray, alternative: np.ndarray
) -> FloatArray:
    """Return the binomial log-likelihood ratio per row of `hypothesis` to `alternative`.

    >>> round(float(compute_log_ratios(np.array(1.0), np.array(0.5), np.array(0.25))), 3)
    0.693
    """
    hypothesis = np.clip(hypothesis.astype(np.float64), 1e-9, 1 - 1e-9)
    alternative = np.clip(alternative.astype(np.float64), 1e-9, 1 - 1e-9)
    log_ratios: FloatArray = observed * np.log(hypothesis / alternative)
    log_ratios += (1 - observed) * np.log((1 - hypothesis) / (1 - alternative))
    return log_ratios
