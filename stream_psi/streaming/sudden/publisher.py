"""Turns a detector's transitions into alert levels and stored results."""

from collections.abc import Iterator, Sequence
from copy import replace

import numpy as np

from stream_psi.data import timezones
from stream_psi.data.durations import format_duration
from stream_psi.drift.result import NO_TIMESTAMP, Flag, WindowResult
from stream_psi.drift.scorer import Status
from stream_psi.streaming.alerts.evaluator import KEEP_LEVEL, AlertDecision
from stream_psi.streaming.sudden.scanner import Transition
from stream_psi.streaming.watermark import TriggerContext
from stream_psi.streaming.windows.evaluator import ClosedWindow
from stream_psi.streaming.windows.time_window import TimeWindow


class ResultPublisher:
    """A result's key is the index of its last pane.

    Args:
        window: The sudden window.
        context: The trigger context.
        flags: The `Flag` bits of the panes that were just evaluated.
    """

    def __init__(self, window: TimeWindow, context: TriggerContext, flags: int) -> None:
        self._window = window
        self._store = window.store
        self._context = context
        self._flags = flags & int(Flag.LIVE)

    def publish(self, transition: Transition) -> WindowResult | None:
        """Apply a new transition. In a backfill it is stored, and changes no level."""
        span = self._create_span(transition)
        decision = self._create_decision(transition)
        if self._window.can_alert(span.end_ms, span.flags):
            if applied := self._window.apply_decision(span, decision, self._context):
                _set_drift_start(applied)
            return applied
        result = self._build_result(transition)
        latest = self._store.get_result(self._window.state.latest_key)
        was_paging = _get_paging_mask(latest) if latest else False
        if (_get_paging_mask(result) == was_paging).all():
            return None
        self._put_result(result)
        return result

    def restate(
        self, transitions: Sequence[Transition], stored_indices: Sequence[int]
    ) -> Iterator[WindowResult]:
        """Replace stored results with those of a replay, and yield any that is a new crossing.

        Args:
            transitions: The replay's transitions, up to the last step that was evaluated before.
            stored_indices: The results of the same steps.
        """
        window = self._window
        stored = self._store.get_results(map(str, stored_indices))
        has_paged = window.alerts.state.current.level > 0
        for result in stored.values():
            has_paged |= _get_paging_mask(result)
        for transition in transitions:
            result = self._build_result(transition)
            previous = stored.pop(str(transition.index), None)
            if previous and _has_same_rows(previous, result):
                continue
            is_raised = np.zeros_like(has_paged)
            for evidence in transition.evidence:
                if evidence.end_ms == result.end_ms:
                    is_raised[evidence.segment_index, evidence.feature_index] = True
            is_raised &= _get_paging_mask(result)
            level = np.where(is_raised & ~has_paged, Status.PAGE, KEEP_LEVEL).astype(np.int8)
            decision = replace(self._create_decision(transition), level=level)
            is_new = window.apply_decision(self._create_span(transition), decision, self._context)
            if window.can_alert(result.end_ms or 0, result.flags):
                result.max_raised_level = (is_raised * Status.PAGE).astype(np.int8)
            result.revision = previous.revision + 1 if previous else 1
            self._put_result(result)
            if is_new:
                yield result
        for key in stored:
            self._store.delete_result(key)
        if window.state.latest_key in stored or transitions:
            index = transitions[-1].index if transitions else None
            window.state.latest_key = None if index is None else str(index)
            window.state.latest_index = index

    def synchronize(self, current: Transition) -> WindowResult | None:
        """Bring the levels into line with `current`, after a backfill, a replay or a mute.

        The latest result is reused if it has the same evidence, so that a page has one report.
        """
        window = self._window
        decision = self._create_decision(current)
        level = window.alerts.resolve_levels(decision, self._get_close_time_ms(current))
        if (level == window.alerts.state.current.level).all():
            return None
        span = self._create_span(current)
        latest = self._store.get_result(window.state.latest_key)
        if not latest or latest.evidence != current.evidence:
            return window.apply_decision(span, decision, self._context)
        if not window.can_alert(span.end_ms, span.flags):
            return None
        # The decision is taken now, on the span that was stored then.
        evaluation = window.evaluator.reevaluate_result(latest)
        window.alerts.apply_decision(evaluation, decision, self._get_close_time_ms(current))
        _set_drift_start(latest)
        self._put_result(latest)
        return latest

    def _get_close_time_ms(self, transition: Transition) -> int:
        end_ms = self._window.assigner.get_start_ms(transition.index + 1)
        return self._context.get_close_time_ms(end_ms)

    def _put_result(self, result: WindowResult) -> None:
        state = self._window.state
        state.latest_key = str(result.window_index)
        state.latest_index = result.window_index
        self._store.put_result(state.latest_key, result)

    def _build_result(self, transition: Transition) -> WindowResult:
        decision = self._create_decision(transition)
        level = self._window.alerts.resolve_levels(decision, self._get_close_time_ms(transition))
        span = self._create_span(transition)
        result = self._window.build_result(span, replace(decision, level=level))
        _set_drift_start(result)
        return result

    def _create_span(self, transition: Transition) -> ClosedWindow:
        window = self._window
        start_ms = window.assigner.get_start_ms(transition.index + 1 - transition.length)
        end_ms = window.assigner.get_start_ms(transition.index + 1)
        end_time = timezones.format_timestamp(end_ms, window.monitor.time.zone)
        return ClosedWindow(
            key=str(transition.index),
            period=f"{format_duration(end_ms - start_ms)} to {end_time}",
            index=transition.index,
            start_ms=start_ms,
            end_ms=end_ms,
            counts=transition.counts,
            flags=self._flags,
        )

    def _create_decision(self, transition: Transition) -> AlertDecision:
        layout = self._window.layout
        level = np.zeros((layout.segment_count, layout.feature_count), np.int8)
        cause_bin = np.zeros(level.shape, np.int64)
        for evidence in transition.evidence:
            level[evidence.segment_index, evidence.feature_index] = Status.PAGE
            cause_bin[evidence.segment_index, evidence.feature_index] = evidence.bin_index
        return AlertDecision(level, cause_bin, transition.evidence)


def _set_drift_start(result: WindowResult) -> None:
    """Date each page from its evidence, which a replay may have moved since the level rose."""
    starts_ms = np.full(result.status.shape, NO_TIMESTAMP)
    for evidence in result.evidence or ():
        starts_ms[evidence.segment_index, evidence.feature_index] = evidence.start_ms
    result.drift_since_ms = np.where(_get_paging_mask(result), starts_ms, NO_TIMESTAMP)


def _get_paging_mask(result: WindowResult) -> np.ndarray:
    return np.asarray(result.alert_level == Status.PAGE)


def _has_same_rows(first: WindowResult, second: WindowResult) -> bool:
    has_same_span = (first.start_ms, first.evidence) == (second.start_ms, second.evidence)
    return has_same_span and np.array_equal(first.counts, second.counts)
