"""Ranking slices of the traffic by the drift that they account for.

A slice is a cause if the rest of the traffic has not changed. Among such slices, the best is the
one that says most about whether a row is from before or after the onset, given the row's bin.
By the data processing inequality the true cause says more than any field that only correlates
with it, and a field that is computed from the feature says nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from stream_psi.data.batch import BoolArray, FloatArray, IntArray
from stream_psi.drift.explanation import Cause, Mechanism
from stream_psi.drift.metrics.chi_square import compute_p_value
from stream_psi.drift.metrics.psi import compute_contributions
from stream_psi.explain.fields import CandidateField
from stream_psi.explain.onset import smooth_shares

_FALSE_CAUSE_RATE = 1e-3  # Over all slices of all fields.
_MAX_RESIDUAL_DRIFT = 0.5  # The drift in the rest of the traffic, as a fraction of the total.
_MAX_RESIDUAL_PSI = 0.4
# Without earlier rows, a slice may resemble the reference by coincidence.
_MAX_RESIDUAL_PSI_AGAINST_REFERENCE = 0.15
_MIN_ROWS = 20
_MIN_REST_SHARE = 0.02
_MAX_COMBINED_LEVELS = 3
_MIN_LEVEL_Z_SCORE = 3
_MIN_POWER_Z_SCORE = 7  # Of the whole shift. Half of the rows then give a z-score of 5.


@dataclass(frozen=True, slots=True)
class RankedCause:
    """A cause, with the sampled rows in its slice and the statistic by which it is ranked."""

    cause: Cause
    mask: BoolArray
    information: float


class CauseRanker:
    """Compares the drifted rows with the rows before them, slice by slice.

    Args:
        bins: Each sampled row's bin index, in time order.
        drifted_rows: The rows from the onset on.
        previous_rows: The rows before the onset, or None to compare with the reference alone.
        reference_counts: The reference's rows in each bin.
    """

    def __init__(
        self,
        bins: IntArray,
        drifted_rows: slice,
        previous_rows: slice | None,
        reference_counts: IntArray,
    ) -> None:
        self._bins = bins
        self._drifted_rows = drifted_rows
        self._previous_rows = previous_rows
        self._bin_count = len(reference_counts)
        self._current = np.bincount(bins[drifted_rows], minlength=self._bin_count)
        self._previous = reference_counts
        if previous_rows is not None:
            self._previous = np.bincount(bins[previous_rows], minlength=self._bin_count)
        # With these weights, the difference between two histograms' mean scores is their PSI.
        self._weights = np.log(smooth_shares(self._current) / smooth_shares(self._previous))
        self._total_shift, self._standard_error = self._compute_shift(self._current, self._previous)

    def has_power(self) -> bool:
        """Return whether a cause in half of the traffic would have been found."""
        has_rows = self._current.sum() >= 5 * _MIN_ROWS
        return bool(has_rows and self._total_shift > _MIN_POWER_Z_SCORE * self._standard_error)

    def rank_fields(self, fields: Sequence[CandidateField]) -> list[RankedCause]:
        """Return the best slice of each field that has a significant one, best first."""
        if self._total_shift <= 0:
            return []
        slice_count = sum(len(field.labels) + _MAX_COMBINED_LEVELS for field in fields)
        alpha = _FALSE_CAUSE_RATE / max(slice_count, 1)
        causes = filter(None, (self._find_best_slice(field, alpha) for field in fields))
        return sorted(causes, key=lambda ranked: -ranked.information)

    def _find_best_slice(self, field: CandidateField, alpha: float) -> RankedCause | None:
        current = self._count_by_level(field, self._drifted_rows)
        if self._previous_rows is None:
            previous = np.outer(current.sum(axis=1) / current.sum(), self._previous)
        else:
            previous = self._count_by_level(field, self._previous_rows)
        # Only levels that have each drifted are tried in combination.
        row_counts = np.maximum(current.sum(axis=1), 1)
        previous_score = self._previous @ self._weights / self._previous.sum()
        shifts = current @ self._weights / row_counts - previous_score
        z_scores = shifts * np.sqrt(row_counts / self._compute_variance(self._current))
        is_drifted = (shifts > self._total_shift) & (z_scores > _MIN_LEVEL_Z_SCORE)
        leading_levels = [level for level in np.argsort(-z_scores).tolist() if is_drifted[level]]

        best = None
        for levels in field.list_slices(leading_levels[:_MAX_COMBINED_LEVELS]):
            # Against the reference alone, leaving out enough of a correlated field cancels a shift.
            if self._previous_rows is None and (field.is_range(levels) or len(levels) > 1):
                continue
            slice_current = current[levels].sum(axis=0)
            slice_previous = previous[levels].sum(axis=0)
            is_new = field.is_named_level(levels) and slice_previous.sum() < _MIN_ROWS
            statistics = self._test_slice(slice_current, slice_previous, alpha, is_new=is_new)
            if not statistics:
                continue
            information, share = statistics
            # A further level must pay for itself, and both sides of a mix change tie.
            information += np.log(alpha) * 2 * field.count_parameters(levels)
            information += (
                slice_current.sum() / current.sum() - slice_previous.sum() / previous.sum()
            )
            if best is None or information > best[0]:
                best = (information, share, levels, slice_current, slice_previous)
        if best is None:
            return None
        information, share, levels, slice_current, slice_previous = best
        previous_share = float(slice_previous.sum() / previous.sum())
        cause = Cause(
            field=field.name,
            value=field.format_value(levels),
            share=round(share, 3),
            mechanism=self._classify(field, levels, slice_current, slice_previous),
            traffic_share=round(float(slice_current.sum() / current.sum()), 4),
            previous_traffic_share=round(previous_share, 4) if self._previous_rows else None,
        )
        return RankedCause(cause, np.isin(field.codes, levels), float(information))

    def _test_slice(
        self, current: FloatArray, previous: FloatArray, alpha: float, *, is_new: bool
    ) -> tuple[float, float] | None:
        """Return a slice's G statistic and share of the drift, or None if it is not a cause."""
        rest_current = self._current - current
        rest_previous = np.maximum(self._previous - previous, 0)
        rest_share = rest_current.sum() / self._current.sum()
        smallest_count = min(current.sum(), rest_current.sum(), rest_previous.sum())
        if smallest_count < _MIN_ROWS or rest_share < _MIN_REST_SHARE:
            return None

        rest_shift, standard_error = self._compute_shift(rest_current, rest_previous)
        if rest_shift > _MAX_RESIDUAL_DRIFT * self._total_shift:
            return None
        if self._total_shift - rest_shift < NormalDist().inv_cdf(1 - alpha) * standard_error:
            return None
        max_residual = (
            _MAX_RESIDUAL_PSI if self._previous_rows else _MAX_RESIDUAL_PSI_AGAINST_REFERENCE
        )
        if estimate_psi(rest_current, rest_previous) > max_residual * self._total_shift:
            return None

        if is_new:
            # A new level may fill a bin that was empty, where there is nothing to condition on.
            scale = self._previous.sum() / self._current.sum()
            rest_previous = np.maximum(rest_previous, current * scale)
        table = np.array([[current, rest_current], [previous, rest_previous]])
        information = _compute_conditional_g(table)
        if compute_p_value(information, self._bin_count) > alpha:
            return None
        return information, float(np.clip(1 - rest_share * rest_shift / self._total_shift, 0, 1))

    def _classify(
        self, field: CandidateField, levels: list[int], current: FloatArray, previous: FloatArray
    ) -> Mechanism:
        traffic_share = current.sum() / self._current.sum()
        previous_share = previous.sum() / self._previous.sum()
        has_grown = self._previous_rows is None or traffic_share > 2 * previous_share
        if field.is_single_sender(levels) and has_grown:
            return "single_sender"
        if self._previous_rows is None or previous.sum() < _MIN_ROWS:
            return "within"
        within_shift = traffic_share * self._compute_shift(current, previous)[0]
        return "within" if within_shift > self._total_shift / 2 else "mix"

    def _count_by_level(self, field: CandidateField, rows: slice) -> FloatArray:
        cells = field.codes[rows] * self._bin_count + self._bins[rows]
        counts = np.bincount(cells, minlength=len(field.labels) * self._bin_count)
        return counts.reshape(-1, self._bin_count).astype(np.float64)

    def _compute_shift(
        self, current: FloatArray | IntArray, previous: FloatArray | IntArray
    ) -> tuple[float, float]:
        """Return the change in mean score, and its standard error if the drift were uniform."""
        shift = self._weights @ (current / current.sum() - previous / previous.sum())
        variance = (
            self._compute_variance(self._current) / current.sum()
            + self._compute_variance(self._previous) / previous.sum()
        )
        return float(shift), float(np.sqrt(variance))

    def _compute_variance(self, counts: IntArray) -> float:
        return max(float(np.cov(self._weights, fweights=counts, ddof=0)), 1e-9)


def estimate_psi(current: FloatArray | IntArray, previous: FloatArray | IntArray) -> float:
    """Return the PSI of two histograms, less its expected value under sampling noise alone."""
    is_occupied = current + previous > 0
    current_shares = smooth_shares(current[is_occupied])
    previous_shares = smooth_shares(previous[is_occupied])
    psi = compute_contributions(previous_shares, current_shares).sum()
    noise = (is_occupied.sum() - 1) * (1 / current.sum() + 1 / previous.sum())
    return float(psi - noise)


def _compute_conditional_g(table: FloatArray) -> float:
    """Return the G statistic for independence of the first two axes, given the third."""
    expected = (
        table.sum(axis=0, keepdims=True)
        * table.sum(axis=1, keepdims=True)
        / np.maximum(table.sum(axis=(0, 1)), 1e-9)
    )
    is_occupied = table > 1e-9
    return float(2 * table[is_occupied] @ np.log(table[is_occupied] / expected[is_occupied]))
