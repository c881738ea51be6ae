"""Scoring: from a closed window's counts to its result. Alerting is in `alerts.evaluator`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_psi.data.batch import BoolArray, IntArray
from stream_psi.drift.reference import Reference, get_baseline_reference
from stream_psi.drift.result import Flag, WindowResult
from stream_psi.drift.scorer import Scorer, Scores, Status, Statuses
from stream_psi.drift.sudden_evidence import SuddenEvidence
from stream_psi.streaming.windows.coverage import COMPLETE, Coverage, compute_min_psi

_UNSCORED = np.empty(0, np.int8)
_WINDOW_STATUSES = (Status.DUPLICATE_PERIOD, Status.UNEXPECTED_PERIOD)


@dataclass(slots=True, kw_only=True)
class ClosedWindow:
    """A window that is ready to be scored.

    Args:
        key: The key of its result.
        period: Its label in reports.
        index: Its order among the results of the same configured window.
        start_ms: The event time at which it starts.
        end_ms: The event time at which it ends.
        counts: Its histograms.
        slice_counts: Its rows by time slice, to be stored for later revisions.
        flags: `Flag` bits.
        coverage: What it lacks.
        withheld: A status that replaces every feature's.
        reference: An earlier window to score against. None means the baseline.
        scores: Cached by its first evaluation. They do not depend on `flags` or `coverage`.
    """

    key: str
    period: str
    index: int
    start_ms: int
    end_ms: int
    counts: IntArray
    slice_counts: IntArray | None = None
    flags: int = 0
    coverage: Coverage = COMPLETE
    withheld: Status | None = None
    reference: Reference | None = None
    scores: Scores | None = None


class Evaluation(NamedTuple):
    """A result under the policy in force, which may be newer than the one it was stored with.

    Args:
        result: The result.
        scores: Its scores.
        status: `scores.status` after the coverage rule.
        can_raise: Where the coverage rule allows the alert level to rise.
    """

    result: WindowResult
    scores: Scores
    status: Statuses
    can_raise: BoolArray


class WindowEvaluator:
    """Scores closed windows. It has no state.

    Args:
        scorer: The baseline and the policy in force.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def get_reference(self, start_ms: int, end_ms: int) -> Reference:
        """Return the baseline's counts for the seasons between `start_ms` and `end_ms`."""
        return get_baseline_reference(self._scorer.baseline, start_ms, end_ms)

    def evaluate_window(
        self,
        window: ClosedWindow,
        previous: WindowResult | None = None,
        evidence: tuple[SuddenEvidence, ...] | None = None,
    ) -> Evaluation:
        """Score `window` and build its result.

        Args:
            window: The closed window.
            previous: Its last revision, whose alert fields are kept.
            evidence: A sudden window's reasons for paging.
        """
        scorer = self._scorer
        reference = window.reference or self.get_reference(window.start_ms, window.end_ms)
        result = WindowResult(
            period=window.period,
            window_index=window.index,
            start_ms=window.start_ms,
            end_ms=window.end_ms,
            revision=previous.revision + 1 if previous else 1,
            flags=int(window.flags),
            row_count=int(scorer.layout.count_rows(window.counts[0])),
            estimated_missing_rows=window.coverage.missing_row_count,
            counts=window.counts,
            slice_counts=window.slice_counts,
            reference=reference.counts,
            reference_name=reference.name,
            policy_version=scorer.policy.version,
            status=_UNSCORED,
            evidence=evidence,
            alert_level=previous.alert_level if previous else None,
            max_raised_level=previous.max_raised_level if previous else None,
        )
        scores = window.scores or scorer.score_result(result)
        if evidence is None:  # A sudden window modifies the statuses.
            window.scores = scores
        if window.coverage is not COMPLETE:
            reference_counts = result.get_reference_counts(scorer.baseline)
            min_psi = compute_min_psi(scorer, window.counts, reference_counts, window.coverage)
            result.min_psi = np.fmin(min_psi, scores.psi)
        evaluation = self._apply_coverage(result, scores, window.withheld)
        result.status = evaluation.status
        return evaluation

    def reevaluate_result(self, result: WindowResult) -> Evaluation:
        """Evaluate a stored result under the policy in force. Its stored status is unchanged."""
        stored_status = Status(result.status[0, 0])
        withheld = stored_status if stored_status in _WINDOW_STATUSES else None
        scores = self._scorer.score_result(result)
        is_partial = result.flags & (Flag.BEFORE_START | Flag.MISSING_PERIODS)
        if result.min_psi is None and is_partial and (result.status == Status.INCONCLUSIVE).any():
            result.min_psi = np.zeros(result.status.shape)  # Stored without one, by release 1.
        return self._apply_coverage(result, scores, withheld)

    def _apply_coverage(
        self, result: WindowResult, scores: Scores, withheld: Status | None
    ) -> Evaluation:
        status = np.full_like(scores.status, withheld) if withheld else scores.status
        if result.min_psi is None:
            return Evaluation(result, scores, status, np.ones(status.shape, np.bool_))
        # The added rows have no sampling noise, so the ceiling applies in proportion to the others.
        expected_row_count = max(result.row_count + result.estimated_missing_rows, 1)
        ceiling = scores.ceiling * (result.row_count / expected_row_count)
        can_page = result.min_psi > np.maximum(self._scorer.page_thresholds, ceiling)
        status = np.where((status == Status.PAGE) & ~can_page, np.int8(Status.INCONCLUSIVE), status)
        return Evaluation(result, scores, status, result.min_psi >= self._scorer.warn_thresholds)
