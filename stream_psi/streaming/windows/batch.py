"""The base class of batch windows, and batches of rows that share an id."""

import re
from collections.abc import Iterator, Mapping
from copy import replace
from typing import Any

import numpy as np

from stream_psi import limits
from stream_psi.data.timezones import DAY_MS, HOUR_MS
from stream_psi.drift.reference import Reference
from stream_psi.drift.result import Flag, WindowResult
from stream_psi.drift.scorer import Status
from stream_psi.streaming.accumulator import Accumulator, AccumulatorMetadata
from stream_psi.streaming.watermark import TriggerContext
from stream_psi.streaming.windows.base import OpenCounts, Window
from stream_psi.streaming.windows.coverage import COMPLETE, TOLERANCE, Coverage
from stream_psi.streaming.windows.evaluator import ClosedWindow
from stream_psi.streaming.windows.traffic_profile import record_row_count
from stream_psi.streaming.windows.unobserved_time import compute_lost_time_ms

_ID_OVERFLOW_MS = HOUR_MS


class BatchWindow(Window):
    """A window whose results span from their first row to their last."""

    def get_open_counts(self) -> OpenCounts | None:
        batches = [batch for batch in self.store.list_metadata() if not batch.is_late]
        if not batches:
            return None
        batch = max(batches, key=lambda batch: (batch.arrived_ms, batch.last_ms))
        if self.spec.reference_lag:
            reference = self._get_previous_batch()[0]
        else:
            reference = self.evaluator.get_reference(batch.first_ms, batch.last_ms)
        return self.store.get_accumulators([batch.key])[batch.key].counts, reference.counts

    def _close_batch(
        self,
        batch: Accumulator,
        previous: WindowResult | None,
        expected_row_count: int | None,
        context: TriggerContext,
        coverage: Coverage = COMPLETE,
    ) -> WindowResult:
        """Score `batch` together with `previous`, its last revision."""
        self.store.delete_accumulator(batch.key)
        self.state.closed_batch_count += not previous
        window = ClosedWindow(
            key=batch.key,
            period=batch.key,
            index=self.state.closed_batch_count,
            start_ms=batch.first_ms,
            end_ms=batch.last_ms,
            counts=batch.counts,
            flags=batch.flags,
            coverage=coverage,
        )
        row_count = batch.row_count
        if previous and previous.start_ms is not None and previous.end_ms is not None:
            row_count += previous.row_count
            window.index = previous.window_index
            window.start_ms = min(previous.start_ms, batch.first_ms)
            window.end_ms = max(previous.end_ms, batch.last_ms)
            window.counts = previous.counts + batch.counts
        if self.spec.expected_rows and row_count >= 2 * self.spec.expected_rows:
            window.withheld = Status.DUPLICATE_PERIOD
        if self.spec.pattern and not re.fullmatch(self.spec.pattern, window.key):
            window.withheld = Status.UNEXPECTED_PERIOD
        self._assess_coverage(window, row_count, expected_row_count, previous)
        is_out_of_order = self._is_out_of_order(window, previous)
        result = self._emit_result(window, previous, context, is_out_of_order=is_out_of_order)
        is_sample = self.state.evaluated_key == window.key and not window.flags & Flag.BEFORE_START
        if is_sample and not previous:
            record_row_count(self.state, row_count)
            self.state.last_batch_duration_ms = window.end_ms - window.start_ms
        return result

    def _assess_coverage(
        self,
        window: ClosedWindow,
        row_count: int,
        expected_row_count: int | None,
        previous: WindowResult | None,
    ) -> None:
        """Set the reference, the coverage and the partial flags of `window`."""
        changes: dict[str, Any] = {}
        start_ms = window.start_ms
        is_invalid = False
        if previous and previous.reference is not None and self.spec.reference_lag:
            window.reference = Reference(previous.reference, previous.reference_name)
        elif self.spec.reference_lag:
            window.reference, earlier = self._get_previous_batch()
            if earlier:
                start_ms = min(start_ms, earlier.start_ms or start_ms)
                is_invalid = bool(earlier.flags & Flag.BACKLOG)
                if earlier.estimated_missing_rows:
                    changes["reference_missing_row_count"] = earlier.estimated_missing_rows

        is_cut_short = window.start_ms < self._counting_start_ms
        if compute_lost_time_ms(self.stream, window.start_ms, window.end_ms) is not None:
            window.flags |= Flag.LOST_RECORDS
        if expected_row_count is None:
            is_invalid |= is_cut_short  # Nothing bounds the rows that it lacks.
        elif row_count < expected_row_count:
            window.flags |= Flag.SHORT_BATCH
            if expected_row_count - row_count >= TOLERANCE * expected_row_count:
                changes["missing_row_count"] = expected_row_count - row_count
        else:
            is_cut_short = False
        has_earlier_reference = self._reference_start_ms > start_ms
        if is_cut_short or has_earlier_reference.any():
            window.flags |= Flag.BEFORE_START
        if is_invalid or has_earlier_reference.any():
            changes["invalid_shares"] = (has_earlier_reference | is_invalid).astype(np.float64)
        if changes:
            window.coverage = replace(window.coverage, **changes)

    def _get_previous_batch(self) -> tuple[Reference, WindowResult | None]:
        if result := self.store.get_result(self.state.evaluated_key):
            return Reference(result.counts, str(result.period)), result
        return Reference(self.layout.create_counts(), "previous"), None

    def _is_out_of_order(self, window: ClosedWindow, previous: WindowResult | None) -> bool:
        return False


class BatchSessionWindow(BatchWindow):
    """A window of kind `batch`: the rows of one id, which closes like a session window."""

    def add_accumulators(self, accumulators: Mapping[str, Accumulator]) -> int:
        closed_keys = self.store.get_results(accumulators).keys()
        for key in closed_keys:
            accumulators[key].is_late = True
        self._merge_accumulators(accumulators)
        return sum(accumulators[key].row_count for key in closed_keys)

    def close_windows(self, context: TriggerContext) -> Iterator[WindowResult]:
        keys: list[str] = []
        open_batches = []
        close_limit = self._get_close_limit(context)
        for batch in sorted(self.store.list_metadata(), key=lambda each: (each.last_ms, each.key)):
            if len(keys) != close_limit and self._is_complete(batch, context):
                keys.append(batch.key)
            else:
                open_batches.append(batch)
        if len(open_batches) > limits.MAX_OPEN_BATCHES:
            keys += self._evict_batches(open_batches, context.now_ms)
        accumulators = self.store.get_accumulators(keys)
        previous_results = self.store.get_results(keys)
        for key in keys:
            previous = previous_results.get(key)
            yield self._close_batch(accumulators[key], previous, self.spec.expected_rows, context)

    def has_pending_backfill(self) -> bool:
        newest_ms = self.stream.max_event_time_ms or 0
        return any(
            not batch.flags & Flag.LIVE and batch.first_ms <= newest_ms
            for batch in self.store.list_metadata()
        )

    def get_period_ms(self) -> int:
        """The config gives no period, so it is a day, or the last batch's duration if longer."""
        return max(DAY_MS, self.spec.gap, self.state.last_batch_duration_ms)

    def _is_complete(self, batch: AccumulatorMetadata, context: TriggerContext) -> bool:
        if batch.is_late:
            return context.has_paused(batch.arrived_ms, self.monitor.time.idle_after)
        if self.spec.expected_rows and batch.row_count >= self.spec.expected_rows:
            return True
        # An outlier among its event times must not keep a batch open.
        last_ms = min(batch.last_ms, self.stream.max_event_time_ms or batch.last_ms)
        return context.has_paused(batch.arrived_ms, self.spec.gap) and context.has_passed(last_ms)

    def _is_out_of_order(self, window: ClosedWindow, previous: WindowResult | None) -> bool:
        """Batches are indexed as they close, and a short one in the backfill closes last."""
        if window.flags & Flag.LIVE and not previous:
            return False
        evaluated = self.store.get_result(self.state.evaluated_key)
        return evaluated is not None and window.end_ms < (evaluated.start_ms or 0)

    def _evict_batches(self, open_batches: list[AccumulatorMetadata], now_ms: int) -> list[str]:
        """Return the keys of the least recently used batches. Drop those too small to score."""
        open_batches.sort(key=lambda batch: (batch.arrived_ms, batch.last_ms))
        keys = []
        for batch in open_batches[: -limits.MAX_OPEN_BATCHES]:
            if batch.is_late or batch.row_count >= self.scorer.policy.min_rows:
                keys.append(batch.key)
            else:
                self.store.delete_accumulator(batch.key)
                self.state.unbatched_row_count += batch.row_count
                self.state.id_overflow_until_ms = now_ms + _ID_OVERFLOW_MS
        return keys
