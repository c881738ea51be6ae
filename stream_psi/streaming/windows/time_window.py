"""The base class of the windows that are made of calendar periods, called panes."""

from collections.abc import Mapping
from functools import cached_property, lru_cache

import numpy as np

from stream_psi.data.durations import CalendarInterval
from stream_psi.data.timezones import DAY_MS, HOUR_MS, MINUTE_MS
from stream_psi.drift.result import Flag, WindowResult
from stream_psi.drift.scorer import Status
from stream_psi.streaming.accumulator import Accumulator, AccumulatorMetadata
from stream_psi.streaming.alerts.evaluator import KEEP_LEVEL, AlertDecision
from stream_psi.streaming.alerts.liveness import BlockedCause
from stream_psi.streaming.arrivals import get_job_start_ms
from stream_psi.streaming.watermark import TriggerContext
from stream_psi.streaming.windows.assigner import WindowAssigner
from stream_psi.streaming.windows.base import Window
from stream_psi.streaming.windows.evaluator import ClosedWindow, Evaluation

_get_assigner = lru_cache(maxsize=256)(WindowAssigner)
# A backfill that ends this close to a window's end has that window as its newest.
_BACKFILL_TOLERANCE_MS = 15 * MINUTE_MS
_MAX_MONTH_MS = 31 * DAY_MS
MAX_JOB_WAIT_MS = HOUR_MS  # How long after its last row a pane waits for the end of its job.


class TimeWindow(Window):
    """A window whose accumulators are panes of length `spec.every`, keyed by pane index."""

    @cached_property
    def assigner(self) -> WindowAssigner:
        return _get_assigner(self.spec.every, self.monitor.time.zone)

    def add_accumulators(self, accumulators: Mapping[str, Accumulator]) -> int:
        late_row_count = self._mark_late(accumulators)
        self._merge_accumulators(accumulators)
        return late_row_count

    def has_pending_backfill(self) -> bool:
        if (newest_ms := self.stream.max_event_time_ms) is None:
            return False
        last_index = self.assigner.get_index(newest_ms + _BACKFILL_TOLERANCE_MS) - 1
        panes = self.store.list_metadata(self.state.last_summed_pane, last_index)
        return any(not pane.flags & Flag.LIVE for pane in panes)

    def get_period_ms(self) -> int:
        interval = self.spec.span or self.spec.every
        assert interval is not None
        return interval.amount * (_MAX_MONTH_MS if interval.is_months else 1)

    def get_blocked_timeout_ms(self) -> int:
        timeout_ms = super().get_blocked_timeout_ms()
        if self.state.blocked_cause in (BlockedCause.NO_REFERENCE, BlockedCause.PARTIAL):
            # The first whole reference window is that much later.
            timeout_ms += self.spec.reference_lag * self.get_period_ms() // self.spec.pane_count
        return timeout_ms

    def apply_decision(
        self, window: ClosedWindow, decision: AlertDecision, context: TriggerContext
    ) -> WindowResult | None:
        """Set the alert levels that a subclass's own detector has decided on.

        Mutes and `can_alert` apply, and the coverage rule does not.

        Args:
            window: The span on which the decision rests.
            decision: The levels and their evidence.
            context: The trigger context.

        Returns:
            The stored result, or None if no level changed.
        """
        now_ms = context.get_close_time_ms(window.end_ms)
        level = self.alerts.resolve_levels(decision, now_ms)
        has_changed = (level != self.alerts.state.current.level).any()
        if not (has_changed and self.can_alert(window.end_ms, window.flags)):
            return None
        previous = self.store.get_result(window.key)
        evaluation = self._evaluate_decision(window, decision, previous)
        self.alerts.apply_decision(evaluation, decision, now_ms)
        self.store.put_result(window.key, evaluation.result)
        self.state.latest_key = window.key
        self.state.latest_index = window.index
        return evaluation.result

    def build_result(self, window: ClosedWindow, decision: AlertDecision) -> WindowResult:
        """Return the result of a decision without KEEP_LEVEL entries, and change no state."""
        result = self._evaluate_decision(window, decision, None).result
        result.alert_level = decision.level
        return result

    def record_step(self, end_ms: int, cause: BlockedCause | None = None) -> None:
        """Record a step that a subclass evaluated without `_emit_result`.

        Args:
            end_ms: The end of the step's pane.
            cause: Why the step could not have paged, or None if it could.
        """
        self._record_liveness(end_ms, cause, is_revision=end_ms == self.state.evaluated_end_ms)
        self.state.evaluated_end_ms = end_ms

    def _evaluate_decision(
        self, window: ClosedWindow, decision: AlertDecision, previous: WindowResult | None
    ) -> Evaluation:
        """Score a decision's span. A high PSI that the detector accepts is inconclusive."""
        evaluation = self.evaluator.evaluate_window(window, previous, decision.evidence)
        level = np.where(
            decision.level == KEEP_LEVEL, self.alerts.state.current.level, decision.level
        )
        evaluation.status[(evaluation.status == Status.PAGE) & (level != Status.PAGE)] = (
            Status.INCONCLUSIVE
        )
        return evaluation

    def _get_active_time_ms(self, elapsed_ms: int, row_count: int, now_ms: int) -> int:
        job_start_ms = get_job_start_ms(self.stream)
        if job_start_ms is not None and now_ms - job_start_ms < MAX_JOB_WAIT_MS:
            return 0
        return super()._get_active_time_ms(elapsed_ms, row_count, now_ms)

    def _get_due_ms(self, index: int) -> int:
        return self.assigner.get_start_ms(index + 1) + self.monitor.time.lateness

    def _get_last_due_index(self, progress_ms: int) -> int:
        return self.assigner.get_index(progress_ms - self.monitor.time.lateness) - 1

    def _get_bounds_ms(self, index: int) -> tuple[int, int]:
        """Return the start and end of the window whose last pane is `index`."""
        start_ms = self.assigner.get_start_ms(index + 1 - self.spec.pane_count)
        return start_ms, self.assigner.get_start_ms(index + 1)

    def _get_reference_index(self, index: int) -> int:
        """Return the last pane of the reference window, or `index` if that is the baseline."""
        against = self.spec.against
        if self.assigner.is_fixed and isinstance(against, CalendarInterval):
            day_count, remainder_ms = divmod(against.amount, DAY_MS)
            if not remainder_ms:
                return self.assigner.get_index_days_before(index, day_count)
        return index - self.spec.reference_lag

    def _mark_late(self, panes: Mapping[str, Accumulator]) -> int:
        watermark_ms = self.stream.watermark_ms
        for pane in panes.values():
            pane.is_late = watermark_ms is not None and watermark_ms >= self._get_due_ms(pane.index)
        return sum(pane.row_count for pane in panes.values() if pane.is_late)

    def _is_complete(self, pane: AccumulatorMetadata, context: TriggerContext) -> bool:
        if (
            context.job_start_ms is not None
            and pane.arrived_ms >= max(context.job_start_ms, context.now_ms - MAX_JOB_WAIT_MS)
            and self.can_alert(self.assigner.get_start_ms(pane.index + 1), pane.flags)
        ):
            return False
        if pane.is_late:
            # The watermark says nothing about late rows, which may be the first of a whole day's.
            return context.has_paused(pane.arrived_ms, self.monitor.time.idle_after)
        return context.has_passed(self._get_due_ms(pane.index))

    def _drop_future_result(self, context: TriggerContext) -> None:
        """Drop an empty result that a wrong clock closed, which would remain the latest."""
        state = self.state
        if state.latest_key is None or state.latest_key == state.evaluated_key:
            return
        if context.is_ahead(self.assigner.get_start_ms(int(state.latest_key) + 1)):
            if (result := self.store.get_result(state.latest_key)) and not result.row_count:
                self.store.delete_result(state.latest_key)
            state.latest_key = state.evaluated_key
            state.latest_index = state.evaluated_index
