"""Calendar windows.

An accumulator holds only the rows that are in no result yet, so late rows make the next revision.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from stream_psi.data.batch import IntArray
from stream_psi.drift.reference import Reference
from stream_psi.drift.result import Flag, WindowResult
from stream_psi.streaming.accumulator import Accumulator, AccumulatorMetadata, add_slice_counts
from stream_psi.streaming.watermark import END_OF_TIME, TriggerContext
from stream_psi.streaming.windows.base import OpenCounts
from stream_psi.streaming.windows.evaluator import ClosedWindow
from stream_psi.streaming.windows.sliced_window import SlicedWindow
from stream_psi.streaming.windows.time_window import MAX_JOB_WAIT_MS
from stream_psi.streaming.windows.traffic_profile import SLICE_COUNT, spread_over_slices


class TumblingWindow(SlicedWindow):
    """A window of kind `calendar`: each pane is one window."""

    def add_accumulators(self, accumulators: Mapping[str, Accumulator]) -> int:
        late_row_count = super().add_accumulators(accumulators)
        if (watermark_ms := self.stream.watermark_ms) is not None:
            indices = [
                pane.index
                for pane in accumulators.values()
                if pane.flags & Flag.LIVE
                and not pane.is_late
                and self.assigner.get_start_ms(pane.index + 1) <= watermark_ms
            ]
            self.state.out_of_order_index = max(indices, default=self.state.out_of_order_index)
        return late_row_count

    def close_windows(self, context: TriggerContext) -> Iterator[WindowResult]:
        self._drop_future_result(context)
        panes = sorted(self.store.list_metadata(), key=lambda pane: pane.index)
        occupied_indices = {pane.index for pane in panes}
        for index in self._list_confirmed_indices(context)[: self._get_close_limit(context)]:
            del self.state.unconfirmed_windows[index]
            if index not in occupied_indices and (previous := self.store.get_result(str(index))):
                pane = self._create_empty_pane(index, previous.flags & Flag.LIVE)
                yield self._close_pane(pane, previous, context)
        complete_keys = [pane.key for pane in panes if self._is_complete(pane, context)]
        keys = complete_keys[: self._get_close_limit(context)]
        accumulators = self.store.get_accumulators(keys)
        previous_results = self.store.get_results(keys)
        for key in keys:
            accumulator = accumulators[key]
            yield from self._close_empty(accumulator.index - 1, occupied_indices, context)
            self.store.delete_accumulator(key)
            yield self._close_pane(accumulator, previous_results.get(key), context)
        if context.min_progress_ms is not None and not context.is_final and keys == complete_keys:
            due_index = self._get_last_due_index(context.min_progress_ms)
            yield from self._close_empty(due_index, occupied_indices, context)

    def get_open_counts(self) -> OpenCounts | None:
        panes = [pane for pane in self.store.list_metadata() if not pane.is_late]
        if not panes:
            return None
        panes.sort(key=lambda pane: pane.index)
        newest_index = self.assigner.get_index(self.stream.max_event_time_ms or 0)
        pane = next((pane for pane in reversed(panes) if pane.index <= newest_index), panes[0])
        if self.spec.reference_lag:
            reference, _ = self._get_earlier_window(pane.index)
        else:
            start_ms = self.assigner.get_start_ms(pane.index)
            reference = self.evaluator.get_reference(start_ms, pane.last_ms + 1)
        return self.store.get_accumulators([pane.key])[pane.key].counts, reference.counts

    def _is_complete(self, pane: AccumulatorMetadata, context: TriggerContext) -> bool:
        # Live rows move the watermark while a job still publishes the window that has just ended.
        idle_after_ms = self.monitor.time.idle_after
        delay_ms = pane.arrived_ms - self.assigner.get_start_ms(pane.index + 1)
        is_growing = (
            pane.index == self.state.out_of_order_index
            and idle_after_ms < delay_ms < MAX_JOB_WAIT_MS
            and not (context.is_flush or context.has_paused(pane.arrived_ms, idle_after_ms))
        )
        return not is_growing and super()._is_complete(pane, context)

    def _close_empty(
        self, index: int, occupied_indices: set[int], context: TriggerContext
    ) -> Iterator[WindowResult]:
        """Close a run of empty windows that ends at `index`. Only its last has a result."""
        latest_index = self.state.latest_index
        if latest_index is None or index <= latest_index or index in occupied_indices:
            return
        latest = self.store.get_result(self.state.latest_key)
        if latest and not latest.row_count and latest_index not in occupied_indices:
            self.store.delete_result(str(latest_index))
        yield self._close_pane(self._create_empty_pane(index), None, context)

    def _create_empty_pane(self, index: int, flags: int = 0) -> Accumulator:
        return Accumulator(
            key=str(index),
            index=index,
            row_count=0,
            first_ms=0,
            last_ms=0,
            flags=int(flags),
            counts=self.layout.create_counts(),
            slice_counts=np.zeros(SLICE_COUNT, np.int64),
        )

    def _close_pane(
        self, pane: Accumulator, previous: WindowResult | None, context: TriggerContext
    ) -> WindowResult:
        self.state.unconfirmed_windows.pop(pane.index, None)
        counts = pane.counts
        slice_counts = _get_slice_counts(pane)
        last_event_ms = pane.last_ms
        if previous and previous.row_count:
            counts = counts + previous.counts
            slice_counts = add_slice_counts(slice_counts, _get_slice_counts(previous))
            last_event_ms = END_OF_TIME
        start_ms, end_ms = self._get_bounds_ms(pane.index)
        window = ClosedWindow(
            key=pane.key,
            period=self.assigner.format_label(pane.index),
            index=pane.index,
            start_ms=start_ms,
            end_ms=end_ms,
            counts=counts,
            slice_counts=slice_counts,
            flags=pane.flags,
        )
        reference_slice_counts = None
        if self.spec.reference_lag:
            window.reference, reference_slice_counts = self._get_earlier_window(pane.index)
        self._assess_coverage(
            window,
            slice_counts,
            reference_slice_counts,
            last_event_ms=last_event_ms,
            is_late=self._is_published_late(pane),
        )
        return self._emit_result(window, previous, context)

    def _get_earlier_window(self, index: int) -> tuple[Reference, IntArray | None]:
        """Return the reference of the window at `index`, and its slice counts."""
        reference_index = self._get_reference_index(index)
        label = self.assigner.format_label(reference_index)
        if result := self.store.get_result(str(reference_index)):
            return Reference(result.counts, label), _get_slice_counts(result)
        return Reference(self.layout.create_counts(), label), None


def _get_slice_counts(record: Accumulator | WindowResult) -> IntArray:
    if record.slice_counts is None:
        return spread_over_slices(record.row_count, 0, 1)
    return record.slice_counts
