"""PSI, noise ceiling and status for every feature and segment at once, under one policy."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from stream_psi.baselines.history_spans import HOURS_PER_DAY
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import BoolArray, FloatArray, IntArray
from stream_psi.data.timezones import DAY_MS
from stream_psi.drift.daily_cycle import DailyCycle, HourSpan
from stream_psi.drift.metrics import chi_square
from stream_psi.drift.metrics.psi import compute_contributions, compute_shares
from stream_psi.drift.noise_ceiling import (
    LearnedCeilings,
    learn_ceilings,
    select_sample_duration_ms,
)
from stream_psi.drift.policy import Policy

if TYPE_CHECKING:
    from stream_psi.drift.result import WindowResult

Statuses = NDArray[np.int8]


class Status(IntEnum):
    """Stored by value. From TOO_FEW_ROWS on, the score is withheld and the name is the reason."""

    STABLE = 0
    WARN = 1
    PAGE = 2
    INCONCLUSIVE = 3
    TOO_FEW_ROWS = 4
    CONSTANT_BASELINE = 5
    NO_REFERENCE = 6
    DUPLICATE_PERIOD = 7
    UNEXPECTED_PERIOD = 8


STATUS_NAMES = tuple(status.name.lower() for status in Status)
FIRST_WITHHELD = int(Status.TOO_FEW_ROWS)


@dataclass(frozen=True, slots=True)
class Scores:
    """The last axis is the feature, or the bin for `contributions` and `active_bins`."""

    psi: FloatArray  # NaN where the status is a withheld one.
    ceiling: FloatArray  # The noise ceiling that applied. 0 if the policy sets none.
    sampling_ceiling: FloatArray  # The ceiling for independent rows. At most `ceiling`.
    has_learned_ceiling: BoolArray  # Whether `ceiling` accounts for the baseline's own windows.
    status: Statuses
    contributions: FloatArray
    active_bins: BoolArray  # Bins that hold rows on either side.


class Scorer:
    """Scores histograms on a baseline's bins. Its threshold arrays are indexed by feature.

    Args:
        baseline: The bins and the default reference counts.
        policy: The thresholds, the smoothing and the false alarm rate.
    """

    def __init__(self, baseline: FrozenBaseline, policy: Policy) -> None:
        self.baseline = baseline
        self.policy = policy
        self.layout = baseline.layout
        names = baseline.feature_names
        self.feature_policies = [policy.get_feature_policy(name) for name in names]
        thresholds = np.array([policy.get_thresholds(name) for name in names])
        self.warn_thresholds = thresholds[:, 0]
        self.page_thresholds = thresholds[:, 1]
        self.persist_counts = np.array([policy.get_persistence(name) for name in names])
        self.missing_thresholds = self._resolve_override("max_missing_increase")
        self.outside_thresholds = self._resolve_override("max_outside_ratio")
        self.scored_bins = np.ones(self.layout.bin_count, np.bool_)
        self.scored_bins[self.layout.missing_indices] = policy.missing == "bin"
        # A single value with some missing ones is a binary flag, and can be scored.
        self._is_constant = np.array(
            [
                feature.constant
                and (policy.missing == "drop" or feature.counts[-1] in (0, feature.row_count))
                for feature in baseline.features
            ]
        )
        self._has_mutes = any(overrides.mute for overrides in self.feature_policies)
        # Indexed by the number of active bins.
        self._critical_values = np.zeros(int(self.layout.bin_counts.max()) + 1)
        test_count = self.layout.feature_count * self.layout.segment_count
        self._alpha = (policy.false_alarm_rate or 0) / test_count
        self._has_history = any(feature.history for feature in baseline.features)
        self._learned_ceilings: dict[int, LearnedCeilings] = {}  # By sample duration, on demand.
        self._cycle_psi: dict[HourSpan, FloatArray] = {}  # On demand.
        if self._alpha:
            self._critical_values[:] = [
                chi_square.compute_critical_value(self._alpha, max(bin_count - 1, 1))
                for bin_count in range(len(self._critical_values))
            ]

    def score(
        self,
        counts: IntArray,
        reference: IntArray | None = None,
        *,
        duration_ms: int | None = None,
        hours: HourSpan | None = None,
        segment: int | None = None,
    ) -> Scores:
        """Score counts against a reference on the same bins.

        Args:
            counts: Shape (..., segments, width), or (..., width) for one segment.
            reference: Counts that broadcast against `counts`. None means the baseline's.
            duration_ms: The window's length, which selects the ceiling learned from the baseline's
                own windows. With None, only the sampling ceiling applies.
            hours: The window's time of day. The ceiling then allows for the baseline's daily cycle.
            segment: The segment's index, if `counts` has no segment axis.
        """
        layout = self.layout
        selection = slice(None) if segment is None else segment
        if reference is None:
            reference = self.baseline.counts[selection]
        current = counts[..., : layout.bin_count] * self.scored_bins
        expected = reference[..., : layout.bin_count] * self.scored_bins
        active_bins = (current > 0) | (expected > 0)
        active_bin_counts = layout.sum_by_feature(active_bins.astype(np.intp))
        row_counts = layout.sum_by_feature(current)
        expected_row_counts = layout.sum_by_feature(expected)
        contributions = active_bins * compute_contributions(
            self._compute_shares(expected, expected_row_counts, active_bin_counts),
            self._compute_shares(current, row_counts, active_bin_counts),
        )
        psi = layout.sum_by_feature(contributions)

        # For independent rows, PSI / (1/n + 1/m) is chi-square: Yurdakul and Naranjo (2020).
        reference_scale = 1 / np.maximum(expected_row_counts, 1)
        scale = 1 / np.maximum(row_counts, 1) + reference_scale
        sampling_ceiling = scale * self._critical_values[active_bin_counts]
        ceiling = sampling_ceiling
        has_learned_ceiling = np.zeros(psi.shape, np.bool_)
        if duration_ms is not None and self._has_history and self._alpha:

            def compute_ceiling(learned: LearnedCeilings) -> FloatArray:
                scale = 1 / np.maximum(row_counts, learned.min_row_counts[selection])
                learned_ceiling = (scale + reference_scale) * learned.critical_values[selection]
                return np.asarray(np.maximum(sampling_ceiling, learned_ceiling))

            learned = self._get_learned_ceilings(select_sample_duration_ms(duration_ms))
            ceiling = compute_ceiling(learned)
            has_learned_ceiling |= learned.is_available[selection]
            if hours and (cycle_psi := self._get_cycle_psi(hours)[selection]).any():
                # The square root of PSI is about a distance, so the cycle's and the noise's add.
                day_ceiling = compute_ceiling(self._get_learned_ceilings(DAY_MS))
                cycle_ceiling = (np.sqrt(cycle_psi) + np.sqrt(day_ceiling)) ** 2
                ceiling = np.maximum(ceiling, cycle_ceiling * (cycle_psi > 0))
                has_learned_ceiling |= cycle_psi > 0

        status = (psi >= self.warn_thresholds).astype(np.int8)
        is_over_threshold = psi > self.page_thresholds
        status[is_over_threshold & (psi > ceiling)] = Status.PAGE
        status[is_over_threshold & (psi <= sampling_ceiling)] = Status.INCONCLUSIVE
        np.copyto(status, np.int8(Status.NO_REFERENCE), where=expected_row_counts == 0)
        np.copyto(status, np.int8(Status.TOO_FEW_ROWS), where=row_counts < self.policy.min_rows)
        np.copyto(status, np.int8(Status.CONSTANT_BASELINE), where=self._is_constant)
        return Scores(
            psi=np.where(status < FIRST_WITHHELD, psi, np.nan),
            ceiling=ceiling,
            sampling_ceiling=sampling_ceiling,
            has_learned_ceiling=has_learned_ceiling,
            status=status,
            contributions=contributions,
            active_bins=active_bins,
        )

    def score_result(self, result: WindowResult, segment: int | None = None) -> Scores:
        """Score a stored result again, with its own reference and duration.

        Args:
            result: A result on this scorer's bins.
            segment: A segment's index, or None for all segments.
        """
        selection = slice(None) if segment is None else segment
        return self.score(
            result.counts[selection],
            None if result.reference is None else result.reference[selection],
            duration_ms=get_ceiling_duration_ms(result),
            hours=HourSpan.from_times(result.start_ms or 0, result.end_ms or 0),
            segment=segment,
        )

    def compute_min_page_rows(self) -> list[int | None]:
        """Return, by feature, the row count from which the sampling ceiling is under `page`.

        A smaller window pages only on a PSI above its ceiling. The count is None if the feature is
        constant, or if the baseline is too small for a window of any size.
        """
        expected = self.baseline.counts[0] * self.scored_bins
        active_bin_counts = self.layout.sum_by_feature((expected > 0).astype(np.intp))
        expected_row_counts = np.maximum(self.layout.sum_by_feature(expected), 1)
        with np.errstate(divide="ignore"):
            max_scales = self.page_thresholds / self._critical_values[active_bin_counts]
        max_reciprocals = (max_scales - 1 / expected_row_counts).tolist()
        return [
            None
            if is_constant or reciprocal <= 0
            else max(int(1 / reciprocal) + 1, self.policy.min_rows)
            for reciprocal, is_constant in zip(max_reciprocals, self._is_constant, strict=True)
        ]

    def get_muted_mask(self, now_ms: int) -> BoolArray:
        """Return, by feature, whether a mute is in force at `now_ms`."""
        if not self._has_mutes:
            return np.zeros(self.layout.feature_count, np.bool_)
        return np.array([overrides.is_muted(now_ms) for overrides in self.feature_policies])

    def _get_learned_ceilings(self, sample_duration_ms: int) -> LearnedCeilings:
        if sample_duration_ms not in self._learned_ceilings:
            self._learned_ceilings[sample_duration_ms] = learn_ceilings(
                self.baseline, self.policy, sample_duration_ms, self._alpha
            )
        return self._learned_ceilings[sample_duration_ms]

    def _get_cycle_psi(self, hours: HourSpan) -> FloatArray:
        """Return the PSI of `hours` in the baseline's typical day, less that score's own noise."""
        if hours not in self._cycle_psi:
            psi = np.zeros(1)
            seasons = self.baseline.seasons
            if hours.hour_count < HOURS_PER_DAY and not (seasons and "hour" in seasons.by):
                cycle = self._daily_cycle
                segment = 0 if len(cycle.day_counts) == 1 else None
                scores = self.score(
                    cycle.sum_hours(hours), cycle.day_counts, duration_ms=DAY_MS, segment=segment
                )
                psi = np.fmax(scores.psi - scores.ceiling, 0).max(axis=0)
            shape = (self.layout.segment_count, self.layout.feature_count)
            self._cycle_psi[hours] = np.broadcast_to(psi, shape)
        return self._cycle_psi[hours]

    @cached_property
    def _daily_cycle(self) -> DailyCycle:
        return DailyCycle(self.baseline)

    def _resolve_override(self, key: str) -> FloatArray:
        default = getattr(self.policy, key)
        return np.array([getattr(overrides, key) or default for overrides in self.feature_policies])

    def _compute_shares(
        self, counts: IntArray, row_counts: IntArray, active_bin_counts: IntArray
    ) -> FloatArray:
        return compute_shares(
            counts,
            self.layout.repeat_by_bin(np.maximum(row_counts, 1)),
            self.layout.repeat_by_bin(active_bin_counts),
            self.policy.smoothing.method,
            self.policy.smoothing.value,
        )


def get_ceiling_duration_ms(result: WindowResult) -> int | None:
    """Return the `duration_ms` with which `result` is scored.

    It is None without times, and for a sudden window, which has its own history. It is also None
    against an earlier window, which cancels a cycle that the learned ceiling includes.
    """
    if not result.reference_name.startswith("baseline"):
        return None
    if result.start_ms is None or result.end_ms is None or result.evidence is not None:
        return None
    return result.end_ms - result.start_ms
