"""The base class of the window kinds, and the only owner of `WindowState`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from stream_psi.baselines.diff import BaselineDiff
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import IntArray
from stream_psi.data.timezones import DAY_MS
from stream_psi.drift.result import Flag, WindowResult
from stream_psi.drift.scorer import Scorer, Status
from stream_psi.drift.sudden_evidence import SuddenStatus
from stream_psi.streaming import replacement
from stream_psi.streaming.accumulator import Accumulator, LocalAggregate
from stream_psi.streaming.alerts import liveness
from stream_psi.streaming.alerts.evaluator import AlertEvaluator, ResultOrder
from stream_psi.streaming.alerts.liveness import BlockedCause
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.state import StreamState, WindowState
from stream_psi.streaming.watermark import END_OF_TIME, TriggerContext
from stream_psi.streaming.window_store import InMemoryWindowStore
from stream_psi.streaming.windows import traffic_profile, unobserved_time
from stream_psi.streaming.windows.evaluator import ClosedWindow, Evaluation, WindowEvaluator

type OpenCounts = tuple[IntArray, IntArray | None]  # The counts, and their reference.

_MAX_ALERT_AGE_MS = 730 * DAY_MS  # An older window holds rows from a clock that was never set.
_MAX_COUNTS_PER_CHECKPOINT = 2**23


class Window(ABC):
    """One configured window during one checkpoint. What must last is in `state` and `store`.

    A subclass decides when counts are complete. This class scores them, applies the result to the
    alert state, and stores it.

    Args:
        monitor: The monitor's settings.
        name: The window's name in `monitor.windows`.
        scorer: The baseline and the policy in force.
        stream: The stream's state. A window modifies only its own entry of `stream.windows`.
        store: The window's accumulators, results and alert state.
    """

    def __init__(
        self,
        monitor: MonitorSpec,
        name: str,
        scorer: Scorer,
        stream: StreamState,
        store: InMemoryWindowStore,
    ) -> None:
        self.monitor = monitor
        self.name = name
        self.spec = monitor.windows[name]
        self.scorer = scorer
        self.layout = scorer.layout
        self.stream = stream
        self.state = stream.windows.setdefault(monitor.get_window_id(name), WindowState())
        self.store = store
        self.evaluator = WindowEvaluator(scorer)
        self.alerts = AlertEvaluator(scorer, self.spec.kind, store)

    @abstractmethod
    def add_accumulators(self, accumulators: Mapping[str, Accumulator]) -> int:
        """Add a worker's new accumulators, and return the number of their rows that are late."""

    @abstractmethod
    def close_windows(self, context: TriggerContext) -> Iterator[WindowResult]:
        """Score all that is complete, oldest first."""

    @abstractmethod
    def get_open_counts(self) -> OpenCounts | None:
        """Return the counts of the window that is still open, if there is one."""

    @abstractmethod
    def has_pending_backfill(self) -> bool:
        """Return whether a window of the backfill has yet to close."""

    @abstractmethod
    def get_period_ms(self) -> int:
        """Return the usual time between two results that can page."""

    def get_status(self) -> SuddenStatus | None:
        """Return the live state of a window kind that stores no result for each step."""
        return None

    def merge_aggregate(self, aggregate: LocalAggregate, now_ms: int) -> int:
        """Add this window's accumulators, and return the number of their rows that are late.

        Args:
            aggregate: A worker's counts, which the stream's totals must not include yet.
            now_ms: The processing time.
        """
        state = self.state
        if state.seen_row_count != self.stream.row_count:
            state.last_missed_event_ms = self.stream.max_event_time_ms
        state.seen_row_count = self.stream.row_count + aggregate.row_count
        state.unbatched_row_count += aggregate.unbatched_row_counts[self.name]
        if aggregate.row_count and self.stream.last_row_arrival_ms is not None:
            elapsed_ms = max(now_ms - self.stream.last_row_arrival_ms, 0)
            active_ms = self._get_active_time_ms(elapsed_ms, aggregate.row_count, now_ms)
            liveness.record_activity(state, active_ms, elapsed_ms / self.get_period_ms())
        accumulators = aggregate.accumulators[self.name]
        for accumulator in accumulators.values():
            accumulator.arrived_ms = now_ms
        return self.add_accumulators(accumulators) if accumulators else 0

    def fire(self, context: TriggerContext) -> Iterator[WindowResult]:
        """Yield each new result. A stored one is yielded again if it raises a level only now."""
        yield from self.close_windows(context)
        if not self.state.alerting_enabled and context.is_backfill_complete:
            self.state.alerting_enabled = not self.has_pending_backfill()
        if not context.is_final and (result := self.reevaluate_alerts(context.now_ms)):
            yield result
        is_rollback = len(self.stream.activation_times_ms) > 1
        if self.state.alerting_enabled and not is_rollback:
            # What follows the backfill is new to the previous stream too, even with old times.
            self.state.inherited_end_ms = None

    def reevaluate_alerts(self, now_ms: int) -> WindowResult | None:
        """Compute the level again after a change of policy, of mutes or of `alerting_enabled`.

        Returns the evaluated result if that raised the level. Its scores are unchanged.
        """
        state = self.state
        muted_indices = np.flatnonzero(self.scorer.get_muted_mask(now_ms)).tolist()
        fingerprint = f"{self.scorer.policy.version} {state.alerting_enabled} {muted_indices}"
        if state.evaluation_fingerprint == fingerprint:
            return None
        state.evaluation_fingerprint = fingerprint
        if state.evaluated_key is None or not (
            result := self.store.get_result(state.evaluated_key)
        ):
            return None
        evaluation = self.evaluator.reevaluate_result(result)
        has_crossed = self._apply_to_alerts(evaluation, ResultOrder.SAME, now_ms)
        self.store.put_result(state.evaluated_key, result)
        return result if has_crossed else None

    def can_alert(self, end_ms: int, flags: int) -> bool:
        """Return whether a result that ends at `end_ms` and has `flags` may change alert levels."""
        stream = self.stream
        if end_ms < (self.state.inherited_end_ms or end_ms):
            return False
        if stream.watermark_ms is not None:
            newest_ms = min(stream.watermark_ms, stream.max_event_time_ms or 0)
            if end_ms < newest_ms - _MAX_ALERT_AGE_MS:
                return False
        if self.state.alerting_enabled:
            return True
        # While the backfill is read, only new rows alert. One late row does not make a window new.
        has_backfill = any(each.backfill_end_offset for each in stream.partitions.values())
        is_backfill = has_backfill and self.spec.every and end_ms <= stream.created_ms
        return bool(flags & Flag.LIVE) and not is_backfill

    def get_reference_start_ms(self) -> IntArray:
        """Return, by feature, the event time before which rows belong to a previous reference."""
        return self._reference_start_ms

    def get_blocked_timeout_ms(self) -> int:
        """Return how long the window may be unable to page before that is reported."""
        return 2 * self.get_period_ms() + self.monitor.time.lateness + self.monitor.time.idle_after

    def inherit(self, previous: Window, diff: BaselineDiff) -> None:
        """Inherit the alert state, the blocked time and the usual traffic of a replaced stream.

        Args:
            previous: The same window in that stream.
            diff: From that stream's baseline to this one's.
        """
        state = self.state
        previous_state = previous.state
        self.store.put_alert_state(
            replacement.carry_over_alerts(
                previous.alerts.state, self.alerts.state, self.scorer.baseline, diff
            )
        )
        state.inherited_end_ms = previous_state.evaluated_end_ms or previous_state.inherited_end_ms
        liveness.inherit_blocked_time(state, previous_state)
        state.recent_slice_counts = previous_state.recent_slice_counts
        state.last_sampled_index = previous_state.last_sampled_index
        state.last_grown_index = previous_state.last_grown_index
        self.inherit_values(previous.store, previous.scorer.baseline)

    def inherit_values(  # noqa: B027
        self, previous_store: InMemoryWindowStore, previous_baseline: FrozenBaseline
    ) -> None:
        """Inherit the state that a subclass keeps in `store.put_value`.

        Args:
            previous_store: The store of the same window in the replaced stream.
            previous_baseline: That stream's baseline.
        """

    def _emit_result(
        self,
        window: ClosedWindow,
        previous: WindowResult | None,
        context: TriggerContext,
        *,
        is_out_of_order: bool = False,
    ) -> WindowResult:
        """Score `window`, apply it to the alert state and store its result.

        Args:
            window: The closed window.
            previous: Its last revision.
            context: The trigger context.
            is_out_of_order: Whether it is older than the evaluated result despite its index.
        """
        state = self.state
        evaluation = self.evaluator.evaluate_window(window, previous)
        result = evaluation.result
        if traffic_profile.is_low_volume(state, result.row_count):
            result.flags |= int(Flag.LOW_VOLUME)
        order = self._get_order(window, is_out_of_order)
        if previous:
            self.alerts.prepare_revision(result, previous, order)
        if result.row_count < self.scorer.policy.min_rows and order is not ResultOrder.SAME:
            result.alert_level = self.alerts.state.current.level
        else:
            self._apply_to_alerts(evaluation, order, context.get_close_time_ms(window.end_ms))
            if order is ResultOrder.NEXT:
                state.evaluated_key = window.key
                state.evaluated_index = window.index
                state.evaluated_end_ms = window.end_ms
        if result.row_count and order is not ResultOrder.EARLIER:
            is_muted = self.scorer.get_muted_mask(self.stream.processing_time_ms)
            is_exempt = is_muted | (self.alerts.state.current.level == Status.PAGE)
            cause = liveness.classify_evaluation(evaluation, window.coverage, is_exempt)
            self._record_liveness(window.end_ms, cause, is_revision=order is ResultOrder.SAME)
        self.store.put_result(window.key, result)
        if not is_out_of_order and window.index >= (state.latest_index or -END_OF_TIME):
            state.latest_key = window.key
            state.latest_index = window.index
        return result

    def _get_order(self, window: ClosedWindow, is_out_of_order: bool) -> ResultOrder:
        if self.state.evaluated_index is None:
            return ResultOrder.NEXT
        if window.key == self.state.evaluated_key:
            return ResultOrder.SAME
        is_next = window.index > self.state.evaluated_index and not is_out_of_order
        return ResultOrder.NEXT if is_next else ResultOrder.EARLIER

    def _apply_to_alerts(self, evaluation: Evaluation, order: ResultOrder, now_ms: int) -> bool:
        end_ms = evaluation.result.end_ms or 0
        flags = evaluation.result.flags
        is_old_backfill = order is ResultOrder.EARLIER and not flags & Flag.LIVE
        return self.alerts.apply_evaluation(
            evaluation,
            order,
            now_ms,
            is_enabled=self.can_alert(end_ms, flags) and not is_old_backfill,
            is_known=end_ms == self.state.inherited_end_ms,
        )

    def _record_liveness(self, end_ms: int, cause: BlockedCause | None, is_revision: bool) -> None:
        """Record why the result that ends at `end_ms` could not page, or None if it could."""
        if end_ms > (self.state.inherited_end_ms or -END_OF_TIME):
            is_repeated = is_revision and self.spec.every is not None
            timeout_ms = self.get_blocked_timeout_ms()
            if cause is None and liveness.is_stale(self.stream, end_ms, timeout_ms, is_repeated):
                cause = BlockedCause.WATERMARK
            liveness.record_cause(self.state, cause)

    def _get_active_time_ms(self, elapsed_ms: int, row_count: int, now_ms: int) -> int:
        """Return the part of the time since the previous rows in which rows count as arriving."""
        return min(elapsed_ms, self.get_period_ms())

    def _get_close_limit(self, context: TriggerContext) -> int | None:
        """Return how many windows one checkpoint may close while other workers wait for it."""
        if context.is_final:
            return None
        size = self.layout.segment_count * self.layout.width
        return max(10, min(2_000, _MAX_COUNTS_PER_CHECKPOINT // size))

    def _merge_accumulators(self, accumulators: Mapping[str, Accumulator]) -> None:
        stored = self.store.get_accumulators(accumulators)
        for key, accumulator in accumulators.items():
            if key in stored:
                stored[key].merge(accumulator)
            self.store.put_accumulator(stored.get(key, accumulator))

    @cached_property
    def _reference_start_ms(self) -> IntArray:
        return replacement.get_reference_start_ms(self.stream, self.scorer.baseline)

    @cached_property
    def _counting_start_ms(self) -> int:
        return unobserved_time.get_counting_start_ms(self.stream, self.state, self.spec)
