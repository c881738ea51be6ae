"""Batches of a fixed number of rows, in order of arrival.

A backlog is read partition by partition, so a batch that is cut from one may hold the rows of a
single partition. The coverage rule then applies to all that has been read of the backlog, with the
unread rest as the missing rows.
"""

from collections.abc import Iterator, Mapping
from copy import replace
from typing import TypedDict

import numpy as np

from stream_psi.data.batch import IntArray
from stream_psi.data.timezones import DAY_MS, HOUR_MS
from stream_psi.drift.result import Flag, WindowResult
from stream_psi.streaming.accumulator import Accumulator
from stream_psi.streaming.backlog import Backlog
from stream_psi.streaming.watermark import TriggerContext
from stream_psi.streaming.windows.batch import BatchWindow
from stream_psi.streaming.windows.coverage import COMPLETE, TOLERANCE, Coverage
from stream_psi.streaming.windows.traffic_profile import TrafficProfile, record_slice_counts

_POOL_KEY = "backlog"
# Rows that were read out of order cannot skew a pool that is this many times as large.
_MAX_POOL_RATIO = 16


class _Pool(TypedDict):
    """The batches that were cut from one backlog. These are the stored keys."""

    backlog_id: int | None
    counts: IntArray
    max_pending_count: int  # The most rows that were recently unread or in the open batch.
    open_key: str  # The batch that was left open, which holds the rest of the backlog.
    earlier_counts: IntArray  # The pool of the backlog whose rest is in this pool's first batch.


class CountWindow(BatchWindow):
    """A window of kind `rows`. Batches are numbered from 1, and close as soon as they are full."""

    @property
    def _batch_size(self) -> int:
        assert self.spec.rows is not None
        return self.spec.rows

    def add_accumulators(self, accumulators: Mapping[str, Accumulator]) -> int:
        index = self.state.closed_batch_count + 1
        for accumulator in sorted(accumulators.values(), key=lambda each: each.index):
            accumulator.key = str(index)
            accumulator.index = index
            self._merge_accumulators({accumulator.key: accumulator})
            self.state.open_row_count += accumulator.row_count
            if self.state.open_row_count >= self._batch_size:
                index += 1
                self.state.open_row_count = 0
        return 0

    def close_windows(self, context: TriggerContext) -> Iterator[WindowResult]:
        metadata = sorted(self.store.list_metadata(), key=lambda batch: batch.index)
        keys = [
            each.key for each in metadata if context.is_final or each.row_count >= self._batch_size
        ]
        if not keys:
            return
        batches = self.store.get_accumulators(batch.key for batch in metadata)
        closing_batches = [batches.pop(key) for key in keys]
        coverage = self._pool_backlog(closing_batches, list(batches.values()), context.backlog)
        for batch in closing_batches:
            batch.flags |= int(Flag.BACKLOG) * (coverage is not COMPLETE)
            batch_coverage = coverage
            if (skipped_count := self._estimate_skipped_rows(batch)) > coverage.missing_row_count:
                batch.flags |= int(Flag.MISSING_PERIODS)
                batch_coverage = replace(coverage, missing_row_count=skipped_count)
            yield self._close_batch(batch, None, self._batch_size, context, batch_coverage)

    def has_pending_backfill(self) -> bool:
        return False

    def get_period_ms(self) -> int:
        """The period is a row count. This is the least time that one batch stands for."""
        return HOUR_MS

    def _get_active_time_ms(self, elapsed_ms: int, row_count: int, now_ms: int) -> int:
        return min(elapsed_ms, HOUR_MS, HOUR_MS * row_count // self._batch_size)

    def _estimate_skipped_rows(self, batch: Accumulator) -> int:
        """Return the rows of the hours that `batch` lacks, and add it to the recent batches."""
        if batch.slice_counts is None:
            return 0
        samples = self.state.recent_slice_counts
        record_slice_counts(self.state, batch.slice_counts)
        if batch.last_ms - batch.first_ms < DAY_MS:
            return 0  # It cannot hold every hour, with or without an outage.
        return TrafficProfile(samples).estimate_skipped_rows(batch.slice_counts)

    def _pool_backlog(
        self,
        closing_batches: list[Accumulator],
        open_batches: list[Accumulator],
        backlog: Backlog | None,
    ) -> Coverage:
        """Add `closing_batches` to the pool of `backlog`, and return their coverage."""
        pool = self._open_pool(closing_batches[0].key, backlog)
        if backlog is None and not pool["earlier_counts"].any():
            return COMPLETE
        pool["counts"] = sum((batch.counts for batch in closing_batches), pool["counts"])
        counts = sum(
            (batch.counts for batch in open_batches), pool["counts"] + pool["earlier_counts"]
        )
        unread_count = backlog.unread_row_count if backlog else 0
        pending_count = unread_count + sum(batch.row_count for batch in open_batches)
        if backlog and pending_count > TOLERANCE * self._batch_size:
            self._save_pool(pool, closing_batches, pending_count)
        pooled_count = self.layout.count_rows(counts[0]) + unread_count
        if pooled_count <= (1 + TOLERANCE) * closing_batches[0].row_count:
            return COMPLETE
        return Coverage(missing_row_count=unread_count, pooled_counts=counts)

    def _save_pool(
        self, pool: _Pool, closed_batches: list[Accumulator], pending_count: int
    ) -> None:
        """Store `pool`, scaled down so that under steady lag old rows do not dilute new drift."""
        closed_count = sum(batch.row_count for batch in closed_batches)
        decayed_count = pool["max_pending_count"] - closed_count // _MAX_POOL_RATIO
        pool["max_pending_count"] = max(decayed_count, pending_count)
        pool["open_key"] = str(closed_batches[-1].index + 1)
        pooled_count = int(self.layout.count_rows(pool["counts"][0]))
        if (scale := _MAX_POOL_RATIO * pool["max_pending_count"] / pooled_count) < 1:
            pool["counts"] = np.rint(pool["counts"] * scale).astype(np.int64)
            pool["earlier_counts"] = self.layout.create_counts()
        self.store.put_value(_POOL_KEY, pool)

    def _open_pool(self, first_key: str, backlog: Backlog | None) -> _Pool:
        """Return the pool that the batch `first_key` continues, or a new one."""
        backlog_id = backlog.id if backlog else None
        empty_counts = self.layout.create_counts()
        stored: _Pool | None = self.store.get_value(_POOL_KEY)
        if stored and stored["open_key"] != first_key:
            stored = None
        if stored and stored["backlog_id"] == backlog_id:
            return stored
        return _Pool(
            backlog_id=backlog_id,
            counts=empty_counts,
            max_pending_count=0,
            open_key="",
            earlier_counts=stored["counts"] if stored else empty_counts,
        )
