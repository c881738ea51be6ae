"""Rolling windows: a sliding sum of panes, scored at each step.

The window steps only to panes that hold rows. When traffic stops, it is therefore not scored on a
span that shrinks to the last evening: it keeps its last span until that has passed, and is then
empty.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, takewhile

from stream_psi.data import timezones
from stream_psi.drift.reference import Reference
from stream_psi.drift.result import Flag, WindowResult
from stream_psi.drift.scorer import Status
from stream_psi.streaming.accumulator import Accumulator, AccumulatorMetadata
from stream_psi.streaming.watermark import TriggerContext
from stream_psi.streaming.windows.base import OpenCounts
from stream_psi.streaming.windows.evaluator import ClosedWindow
from stream_psi.streaming.windows.sliced_window import SlicedWindow
from stream_psi.streaming.windows.sliding_sum import NO_PANE, SlidingSum, SpanCounts

# The most by which the same wall-clock time of an earlier day can step back.
_MAX_CLOCK_CHANGE_MS = 2 * timezones.HOUR_MS


class SlidingWindow(SlicedWindow):
    """A window of kind `rolling`."""

    def add_accumulators(self, accumulators: Mapping[str, Accumulator]) -> int:
        late_row_count = self._mark_late(accumulators)
        last_index = self._last_step_index
        if summed_panes := [pane for pane in accumulators.values() if pane.index <= last_index]:
            for sliding_sum in self._open_sums():
                if added_panes := [
                    pane for pane in summed_panes if sliding_sum.add_late_pane(pane)
                ]:
                    self.state.late_ms = added_panes[0].arrived_ms
                    sliding_sum.save()
        expired_index = NO_PANE if last_index == NO_PANE else self._get_last_expired(last_index)
        self._merge_accumulators(
            {key: pane for key, pane in accumulators.items() if pane.index > expired_index}
        )
        return late_row_count

    def close_windows(self, context: TriggerContext) -> Iterator[WindowResult]:
        state = self.state
        self._drop_future_result(context)
        if panes := self._list_next_steps(context):
            yield from self._step_to(panes, context)
        elif state.late_ms and context.has_paused(state.late_ms, self.monitor.time.idle_after):
            state.late_ms = None
            yield self._revise_last_step(context, is_late=True)
        elif not state.late_ms and self._list_confirmed_indices(context):
            yield self._revise_last_step(context, is_late=False)
        if state.last_summed_pane is None or context.min_progress_ms is None or context.is_final:
            return
        due_index = self._get_last_due_index(context.min_progress_ms)
        if (
            due_index >= state.last_summed_pane + self.spec.pane_count
            and due_index > (state.latest_index or NO_PANE)
            and not self.store.list_metadata(state.last_summed_pane, due_index)
        ):
            yield self._close_step(
                due_index, [SpanCounts.create_empty(self.layout)] * 2, 0, context
            )

    def get_open_counts(self) -> OpenCounts | None:
        newest_index = self.assigner.get_index(self.stream.max_event_time_ms or 0)
        if not (panes := self.store.list_metadata(self._last_step_index, newest_index)):
            return None
        index = max(pane.index for pane in panes)
        spans = next(self._slide(self._open_sums(), [index]))
        if self.spec.reference_lag:
            return spans[0].counts, spans[1].counts
        return spans[0].counts, self.evaluator.get_reference(*self._get_bounds_ms(index)).counts

    def has_pending_backfill(self) -> bool:
        return self.state.late_ms is not None or super().has_pending_backfill()

    @property
    def _last_step_index(self) -> int:
        return NO_PANE if self.state.last_summed_pane is None else self.state.last_summed_pane

    def _list_next_steps(self, context: TriggerContext) -> list[AccumulatorMetadata]:
        """Return the panes to step to, oldest first.

        A late pane also waits for late rows in the span after it, because their job may pass
        through the same hours again. Late rows that never pause are waited for during one span.
        """
        pane_count = self.spec.pane_count
        panes = sorted(self.store.list_metadata(self._last_step_index), key=lambda pane: pane.index)
        final_indices = (
            pane.index
            for pane in reversed(panes)
            if not pane.is_late
            and self._is_complete(pane, context)
            and context.has_paused(pane.arrived_ms, self.monitor.time.idle_after)
        )
        overdue_index = next(final_indices, NO_PANE) - pane_count
        growing_indices = (
            pane.index for pane in panes if pane.is_late and not self._is_complete(pane, context)
        )
        growing_index = next(growing_indices, -NO_PANE)

        def is_ready(pane: AccumulatorMetadata) -> bool:
            may_grow = pane.is_late and growing_index < pane.index + pane_count
            return pane.index <= overdue_index or (
                not may_grow and self._is_complete(pane, context)
            )

        return list(islice(takewhile(is_ready, panes), self._get_close_limit(context)))

    def _open_sums(self) -> list[SlidingSum]:
        """Return the span's sum, followed by that of the reference span if there is one."""
        index = self.state.last_summed_pane
        end_indices = {0: index}
        if lag := self.spec.reference_lag:
            end_indices[lag] = None if index is None else self._get_reference_index(index)
        return [
            SlidingSum(self.store, self.layout, f"sum {lag}", self.spec.pane_count, end_index)
            for lag, end_index in end_indices.items()
        ]

    def _slide(self, sums: list[SlidingSum], indices: list[int]) -> Iterator[Sequence[SpanCounts]]:
        end_indices = (indices, [self._get_reference_index(index) for index in indices])
        return zip(*map(SlidingSum.slide, sums, end_indices, strict=False), strict=True)

    def _get_last_expired(self, last_step_index: int) -> int:
        """Return the newest pane that no step after `last_step_index` can need."""
        index = self._get_reference_index(last_step_index)
        if self.spec.reference_lag:
            start_ms = self.assigner.get_start_ms(index)
            index = self.assigner.get_index(start_ms - _MAX_CLOCK_CHANGE_MS)
        return index - self.spec.pane_count

    def _step_to(
        self, panes: list[AccumulatorMetadata], context: TriggerContext
    ) -> Iterator[WindowResult]:
        state = self.state
        sums = self._open_sums()
        indices = [pane.index for pane in panes]
        for pane, spans in zip(panes, self._slide(sums, indices), strict=True):
            yield self._close_step(
                pane.index, spans, pane.flags, context, is_late=self._is_published_late(pane)
            )
        state.last_summed_pane = indices[-1]
        state.late_ms = None
        for sliding_sum in sums:
            sliding_sum.save()
        expired_index = self._get_last_expired(indices[-1])
        state.last_evicted_pane = max(expired_index, state.last_evicted_pane or NO_PANE)
        for pane in self.store.list_metadata(None, expired_index):
            self.store.delete_accumulator(pane.key)

    def _revise_last_step(self, context: TriggerContext, *, is_late: bool) -> WindowResult:
        spans = next(self._slide(self._open_sums(), [self._last_step_index]))
        # Rows that are out of order within the backfill are no reason to alert.
        flags = Flag.LIVE if self.state.alerting_enabled else 0
        return self._close_step(self._last_step_index, spans, flags, context, is_late=is_late)

    def _format_label(self, index: int) -> str:
        end_ms = self.assigner.get_start_ms(index + 1)
        return f"{self.spec.span} to {timezones.format_timestamp(end_ms, self.monitor.time.zone)}"

    def _close_step(
        self,
        index: int,
        spans: Sequence[SpanCounts],
        flags: int,
        context: TriggerContext,
        *,
        is_late: bool = False,
    ) -> WindowResult:
        """Score one step. Earlier results stay only if they raised a level or ended a page."""
        state = self.state
        start_ms, end_ms = self._get_bounds_ms(index)
        window = ClosedWindow(
            key=str(index),
            period=self._format_label(index),
            index=index,
            start_ms=start_ms,
            end_ms=end_ms,
            counts=spans[0].counts,
            flags=flags,
        )
        if spans[0].slice_counts.any():
            state.unconfirmed_windows.clear()  # Only the last step can be revised.
        reference_slice_counts = None
        if self.spec.reference_lag:
            reference_index = self._get_reference_index(index)
            window.reference = Reference(spans[1].counts, self._format_label(reference_index))
            reference_slice_counts = spans[1].slice_counts
            if reference_index - self.spec.pane_count < (state.last_evicted_pane or NO_PANE):
                window.flags |= Flag.BEFORE_START
        self._assess_coverage(
            window, spans[0].slice_counts, reference_slice_counts, is_late=is_late
        )

        stored_results = self.store.get_results(
            filter(None, (state.latest_key, state.evaluated_key))
        )
        alerts = self.alerts.state
        has_resolved = (alerts.previous.level == Status.PAGE) & (alerts.current.level < Status.PAGE)
        resolving_key = state.evaluated_key if has_resolved.any() else None
        state.latest_index = None  # Late rows may bring a step that precedes an empty one.
        result = self._emit_result(window, stored_results.get(window.key), context)
        for key, stored in stored_results.items():
            has_crossing = stored.max_raised_level is not None and stored.max_raised_level.any()
            if key not in (window.key, state.evaluated_key, resolving_key) and not has_crossing:
                self.store.delete_result(key)
        return result
