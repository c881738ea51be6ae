"""Alerting: from evaluated windows to alert levels, crossings and their causes."""

from copy import replace
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from stream_psi.data.batch import IntArray
from stream_psi.drift.attribution import get_top_bins
from stream_psi.drift.result import NO_TIMESTAMP, WindowResult
from stream_psi.drift.scorer import Scorer, Status, Statuses
from stream_psi.drift.sudden_evidence import SuddenEvidence
from stream_psi.streaming.alerts.state import AlertState, WindowAlertState, advance_alert_state
from stream_psi.streaming.window_store import InMemoryWindowStore
from stream_psi.streaming.windows.evaluator import Evaluation

KEEP_LEVEL = -1
_THRESHOLD_LEVELS = np.array([Status.WARN, Status.PAGE], np.int8)[:, None, None]


class ResultOrder(Enum):
    """Where a result lies relative to the one that the alert level follows."""

    NEXT = auto()  # After it. The level now follows this result.
    SAME = auto()  # A revision of it, or the same result under another policy.
    EARLIER = auto()  # Before it. It can record a crossing, but does not change the level.


@dataclass(frozen=True, slots=True)
class AlertDecision:
    """The levels that a window with its own detector calls for.

    Args:
        level: By segment and feature: 0, 1, 2 or KEEP_LEVEL.
        cause_bin: By segment and feature, the bin to name as the cause. The default is the one
            with the largest PSI contribution.
        evidence: Stored as `WindowResult.evidence`.
    """

    level: Statuses
    cause_bin: IntArray | None = None
    evidence: tuple[SuddenEvidence, ...] = ()


class AlertEvaluator:
    """Moves the alert state of one configured window, and sets the alert fields of its results.

    Args:
        scorer: The baseline and the policy in force.
        kind: The window's `WindowSpec.kind`.
        store: The window's store.
    """

    def __init__(self, scorer: Scorer, kind: str, store: InMemoryWindowStore) -> None:
        self._scorer = scorer
        self._kind = kind
        self._store = store

    @cached_property
    def state(self) -> WindowAlertState:
        return self._store.get_alert_state() or WindowAlertState.create_initial(self._scorer.layout)

    def prepare_revision(
        self, result: WindowResult, previous: WindowResult, order: ResultOrder
    ) -> None:
        """Let late rows raise a level only by crossing a threshold, and lower it only by a status.

        Args:
            result: The new revision.
            previous: The revision before it.
            order: Their position relative to the evaluated result.
        """
        if order is ResultOrder.SAME:
            current_level = self.state.current.level
            lower_level = np.minimum(self.state.previous.level, current_level)
            level = np.where(result.status <= Status.PAGE, lower_level, current_level)
            self.state.previous = replace(self.state.previous, level=level)
        else:
            reached_level = previous.status * (previous.status <= Status.PAGE)
            if previous.alert_level is not None:
                reached_level = np.maximum(previous.alert_level, reached_level)
            result.alert_level = reached_level

    def apply_evaluation(
        self,
        evaluation: Evaluation,
        order: ResultOrder,
        now_ms: int,
        *,
        is_enabled: bool,
        is_known: bool = False,
    ) -> bool:
        """Advance the alert state by one result, and return whether that was a crossing.

        Args:
            evaluation: The result and its scores.
            order: Its position relative to the evaluated result.
            now_ms: The processing time, for mutes and the time of a crossing.
            is_enabled: If false, as in a backfill, the levels stay and only streaks advance.
            is_known: Whether the current levels already cover this result's rows.
        """
        state = self.state
        result = evaluation.result
        is_unmuted = ~self._scorer.get_muted_mask(now_ms)
        next_state, target_level = advance_alert_state(
            self._get_preceding_state(result, order),
            self._scorer,
            evaluation.scores,
            evaluation.status,
            result.start_ms or 0,
            kind=self._kind,
            can_raise=evaluation.can_raise,
            is_unmuted=is_unmuted & is_enabled,
            can_lower=result.estimated_missing_rows <= result.row_count,
        )
        known_level = np.zeros_like(target_level)
        if is_known or self._kind in ("calendar", "rolling"):
            known_level = state.current.level
        if result.max_raised_level is not None:
            known_level = np.maximum(known_level, result.max_raised_level)
        if order is ResultOrder.EARLIER and result.alert_level is not None:
            known_level = np.maximum(known_level, result.alert_level)
        crossed_level = target_level * (target_level > known_level)
        result.alert_level = next_state.level
        result.drift_since_ms = next_state.since_ms

        if not is_enabled:
            level = state.current.level * is_unmuted
            since_ms = np.where(level > 0, state.current.since_ms, next_state.since_ms)
            next_state = AlertState(level, next_state.streak, since_ms)
        if order is ResultOrder.NEXT:
            state.previous = state.current
        if order is not ResultOrder.EARLIER:
            state.current = next_state
        cause_level = crossed_level if order is ResultOrder.EARLIER else target_level
        self._record_cause(cause_level, evaluation, next_state.since_ms)
        return self._record_crossings(crossed_level, result, now_ms)

    def resolve_levels(self, decision: AlertDecision, now_ms: int) -> Statuses:
        """Return the levels that `decision` leads to, with the mutes at `now_ms` applied."""
        level = np.where(decision.level == KEEP_LEVEL, self.state.current.level, decision.level)
        return (level * ~self._scorer.get_muted_mask(now_ms)).astype(np.int8)

    def apply_decision(self, evaluation: Evaluation, decision: AlertDecision, now_ms: int) -> None:
        """Set the levels that a window's own detector calls for.

        Args:
            evaluation: Recorded as the cause of each level that rises.
            decision: The levels.
            now_ms: The processing time, for mutes and the time of a crossing.
        """
        current = self.state.current
        result = evaluation.result
        level = self.resolve_levels(decision, now_ms)
        since_ms = np.where(current.level > 0, current.since_ms, result.start_ms or 0)
        since_ms = np.where(level > 0, since_ms, NO_TIMESTAMP)
        self.state.previous = current
        self.state.current = AlertState(level, current.streak, since_ms)
        result.alert_level = level
        result.drift_since_ms = since_ms
        crossed_level = level * (level > current.level)
        self._record_cause(crossed_level, evaluation, since_ms, decision.cause_bin)
        self._record_crossings(crossed_level, result, now_ms)

    def _get_preceding_state(self, result: WindowResult, order: ResultOrder) -> AlertState:
        if order is ResultOrder.NEXT:
            return self.state.current
        if order is ResultOrder.EARLIER:
            state = AlertState.create_initial(self._scorer.layout)
        elif self._kind == "rolling":
            level = np.maximum(self.state.previous.level, self.state.current.level)
            state = replace(self.state.previous, level=level)
        else:
            state = self.state.previous
        if self._kind == "calendar":
            streak = np.maximum(state.streak, self._count_streak_before(result.window_index))
            state = replace(state, streak=streak)
        return state

    def _count_streak_before(self, index: int) -> IntArray:
        """Count from the stored results, which late rows may have revised since they alerted."""
        indices = range(index + 1 - int(self._scorer.persist_counts.max()), index)
        results = self._store.get_results(map(str, indices)).values()
        streak = AlertState.create_initial(self._scorer.layout).streak
        for result in sorted(results, key=lambda result: result.window_index):
            next_streak = (streak + 1) * (result.status == Status.PAGE)
            streak = np.where(result.status <= Status.PAGE, next_streak, streak)
        return streak

    def _record_crossings(self, crossed_level: Statuses, result: WindowResult, now_ms: int) -> bool:
        state = self.state
        if has_crossed := bool(crossed_level.any()):
            is_crossed = crossed_level == _THRESHOLD_LEVELS
            state.crossings = state.crossings + is_crossed
            state.crossed_ms = np.where(is_crossed, now_ms, state.crossed_ms)
        if result.max_raised_level is not None:
            crossed_level = np.maximum(crossed_level, result.max_raised_level)
        result.max_raised_level = crossed_level
        self._store.put_alert_state(state)
        return has_crossed

    def _record_cause(
        self,
        level: Statuses,
        evaluation: Evaluation,
        since_ms: IntArray,
        bin_indices: IntArray | None = None,
    ) -> None:
        if not level.any():
            return
        state = self.state
        layout = self._scorer.layout
        result = evaluation.result
        if bin_indices is None:
            bin_indices = get_top_bins(layout, evaluation.scores.contributions)[..., 0]
        reference = result.get_reference_counts(self._scorer.baseline)
        share, reference_share = (
            np.take_along_axis(layout.compute_shares(counts), layout.starts + bin_indices, axis=-1)
            for counts in (result.counts, reference)
        )
        is_reached = level >= _THRESHOLD_LEVELS
        row_counts = layout.count_rows(result.counts)[:, None]
        state.cause_psi = np.where(is_reached, evaluation.scores.psi, state.cause_psi)
        state.cause_rows = np.where(is_reached, row_counts, state.cause_rows)
        state.cause_bin = np.where(is_reached, bin_indices, state.cause_bin)
        state.cause_since_ms = np.where(is_reached, since_ms, state.cause_since_ms)
        state.cause_share = np.where(is_reached, share, state.cause_share)
        state.cause_reference_share = np.where(
            is_reached, reference_share, state.cause_reference_share
        )
