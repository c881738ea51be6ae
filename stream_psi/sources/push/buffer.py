"""The rows and counts that one process has observed and not yet stored."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import islice
from logging import WARNING

import numpy as np

from stream_psi import clock
from stream_psi.data.batch import IntArray, RowBatch
from stream_psi.data.timestamps import INVALID_TIMESTAMP, parse_timestamps
from stream_psi.errors import InputError
from stream_psi.logs import RateLimitedLogger
from stream_psi.sources.push.row_converter import FeaturelessRows, Row, RowConverter
from stream_psi.sources.push.writer_lease import LostRows
from stream_psi.streaming.accumulator import LocalAggregate
from stream_psi.streaming.local_aggregator import LocalAggregator
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.state import StreamState

MAX_BUFFERED_BYTES = 64 * 2**20
_ACCUMULATOR_OVERHEAD_BYTES = 500
_MAX_QUEUED_ROWS = 1000


class RowBuffer:
    """Queues rows and bins them in batches. Its lock is never held while waiting for the store.

    A batch is binned at the next checkpoint, or by the caller that fills the queue. A background
    thread alone would get too little of the interpreter against a busy caller, and the queue
    would have to grow or drop rows.

    Args:
        spec: The monitor.
        on_full: Called when the buffered counts should be checkpointed early.
    """

    def __init__(self, spec: MonitorSpec, on_full: Callable[[], None]) -> None:
        self._spec = spec
        self._on_full = on_full
        segmentation = spec.baseline.segmentation
        feature_columns = set(spec.baseline.required_columns)
        if segmentation and len(feature_columns) > 1:
            feature_columns.remove(segmentation.column)  # A heartbeat may name its segment too.
        self._converter = RowConverter(spec.input_schema, feature_columns)
        self._aggregator = LocalAggregator(spec)
        self._queue: deque[tuple[Row, int]] = deque()  # With the time of each `add` call.
        self._lock = threading.Lock()
        self._logger = RateLimitedLogger(3)
        counts_bytes = spec.baseline.layout.create_counts().nbytes
        accumulator_bytes = counts_bytes + _ACCUMULATOR_OVERHEAD_BYTES
        self._max_accumulators = MAX_BUFFERED_BYTES // accumulator_bytes + 1
        self._dropped: LostRows | None = None

    def add(self, observed: object) -> None:
        """Buffer any input of `Monitor.observe`. An invalid one is counted as rejected."""
        now_ms = clock.now_ms()
        if row := self._converter.convert_plain_dict(observed):
            self._queue.append((row, now_ms))
        else:
            self._convert_and_add(observed, now_ms)
        if len(self._queue) >= _MAX_QUEUED_ROWS:
            with self._lock:
                self._count_queue()

    def drain(self) -> LocalAggregate:
        """Return all buffered counts. Counting continues as if they were already stored."""
        with self._lock:
            self._count_queue()
            return self._aggregator.drain()

    def restore_state(self, state: StreamState) -> None:
        """Continue from a stored `state`, and keep what has been counted since `drain`."""
        with self._lock:
            aggregate = self._aggregator.aggregate
            self._aggregator.reset(state)
            self._aggregator.aggregate = aggregate

    def pop_dropped_rows(self) -> LostRows | None:
        """Return the rows dropped since the last call because the buffer was full, if any."""
        with self._lock:
            dropped = self._dropped
            self._dropped = None
            return dropped

    def _convert_and_add(self, observed: object, now_ms: int) -> None:
        try:
            for part in self._converter.convert(observed):
                if isinstance(part, list):
                    self._queue.extend([(row, now_ms) for row in part])
                    continue
                with self._lock:
                    if isinstance(part, FeaturelessRows):
                        self._aggregator.aggregate.skipped_count += part.row_count
                        self._aggregator.aggregate.featureless_count += part.row_count
                        continue
                    self._count_queue()  # A `rows` window follows the order of arrival.
                    self._count_batch(part, np.full(part.row_count, now_ms))
        except Exception as error:
            with self._lock:
                self._reject_row(error)

    def _count_queue(self) -> None:
        if row_count := len(self._queue):
            entries = islice(iter(self._queue.popleft, None), row_count)
            rows, observed_ms = zip(*entries, strict=True)
            self._count_batch(self._converter.create_batch(rows), np.array(observed_ms))

    def _count_batch(self, batch: RowBatch, observed_ms: IntArray) -> None:
        time_field = self._spec.time.field
        aggregate = self._aggregator.aggregate
        rejected_counts = aggregate.rejected_counts.copy()
        try:
            times_ms = observed_ms
            if time_field:
                times_ms = parse_timestamps(batch.columns[time_field], self._spec.time.zone)
            if sum(map(len, aggregate.accumulators.values())) >= self._max_accumulators:
                self._drop_rows(times_ms)
                return
            rejected_by_time = self._aggregator.add_batch(batch, times_ms, clock.now_ms())
        except Exception as error:
            # Callers can pass any object. Bisection finds the row at fault and keeps the others.
            aggregate.rejected_counts = rejected_counts
            if batch.row_count == 1:
                self._reject_row(error)
                return
            middle = batch.row_count // 2
            for half in (slice(middle), slice(middle, None)):
                self._count_batch(batch.slice(half), observed_ms[half])
            return
        for reason, mask in rejected_by_time.items():
            self._log_warning("rejected", int(mask.sum()), reason, field=time_field)
        if self._aggregator.is_full:
            self._on_full()

    def _drop_rows(self, times_ms: IntArray) -> None:
        valid_ms = times_ms[times_ms != INVALID_TIMESTAMP].tolist() or [clock.now_ms()]
        self._dropped = LostRows(len(times_ms), min(valid_ms), max(valid_ms)).merge(self._dropped)
        reason = "too many windows and batches are waiting for the store"
        self._log_warning("dropped", len(times_ms), reason)

    def _reject_row(self, error: Exception) -> None:
        self._aggregator.aggregate.rejected_counts["malformed"] += 1
        # The text of any other exception may quote a value.
        cause = str(error) if isinstance(error, InputError) else type(error).__name__
        self._log_warning("rejected", 1, "malformed", cause=cause)

    def _log_warning(self, event: str, row_count: int, reason: str, **fields: object) -> None:
        self._logger.log(
            reason, WARNING, event, row_count, monitor=self._spec.name, reason=reason, **fields
        )
