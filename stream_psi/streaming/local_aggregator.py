"""Pre-aggregation between checkpoints. Each batch of rows is binned once for all windows."""

from typing import NamedTuple

import numpy as np

from stream_psi import limits
from stream_psi.baselines.binner import BinnedRows, Binner
from stream_psi.data.batch import BoolArray, Column, IntArray, RowBatch, parse_levels
from stream_psi.data.timestamps import INVALID_TIMESTAMP
from stream_psi.data.timezones import HOUR_MS
from stream_psi.drift.result import Flag
from stream_psi.streaming.accumulator import (
    Accumulator,
    LocalAggregate,
    merge_accumulator,
    to_batch_key,
)
from stream_psi.streaming.event_time_sample import record_event_times, select_least_times
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.state import StreamState, WindowState
from stream_psi.streaming.timestamp_outliers import find_min_timestamp
from stream_psi.streaming.windows.assigner import WindowAssigner
from stream_psi.streaming.windows.traffic_profile import SLICE_COUNT, count_by_hour, count_slices

MAX_FUTURE_MS = HOUR_MS
_MAX_ACCUMULATORS = 2_000
_MAX_COUNTS = 2**23


class _Grouping(NamedTuple):
    """The accumulators of one window that a batch's rows belong to.

    `groups` has each row's index into `keys`, or -1 to omit the row. None means index 0 for all.
    """

    keys: list[str]
    groups: IntArray | None


class _Batch(NamedTuple):
    """Accepted rows, their event times, and the least and greatest of those."""

    rows: RowBatch
    times_ms: IntArray
    min_ms: int
    max_ms: int


class LocalAggregator:
    """Adds batches of rows to `aggregate`, until `reset` starts the next one.

    Args:
        spec: The monitor's settings.
    """

    def __init__(self, spec: MonitorSpec) -> None:
        self._spec = spec
        self._binner = Binner(spec.baseline)
        self._assigners = {
            name: WindowAssigner(window.every, spec.time.zone)
            for name, window in spec.windows.items()
            if window.every
        }
        self.reset(StreamState())

    def reset(self, state: StreamState) -> None:
        """Start an empty aggregate that continues from the stored `state`."""
        spec = self._spec
        self.aggregate = self._create_aggregate()
        self._watermark_ms = state.watermark_ms
        self._open_row_counts: dict[str, int] = {}
        self._id_overflow_until_ms: dict[str, int] = {}
        for name in spec.windows:
            window_state = state.windows.get(spec.get_window_id(name)) or WindowState()
            self._open_row_counts[name] = window_state.open_row_count
            self._id_overflow_until_ms[name] = window_state.id_overflow_until_ms

    def drain(self) -> LocalAggregate:
        """Return the aggregate, and start an empty one as if it had been stored."""
        aggregate = self.aggregate
        for name, window in self._spec.windows.items():
            if window.rows:
                row_count = self._open_row_counts[name] + aggregate.row_count
                self._open_row_counts[name] = row_count % window.rows
        self.aggregate = self._create_aggregate()
        return aggregate

    @property
    def is_full(self) -> bool:
        """Whether the aggregate should be checkpointed now, to keep memory bounded."""
        layout = self._spec.baseline.layout
        accumulator_count = sum(map(len, self.aggregate.accumulators.values()))
        size = accumulator_count * layout.segment_count * layout.width
        return accumulator_count >= _MAX_ACCUMULATORS or size >= _MAX_COUNTS

    def add_batch(
        self,
        rows: RowBatch,
        times_ms: IntArray,
        now_ms: int,
        partitions: IntArray | None = None,
        is_live: bool = True,
        binned: BinnedRows | None = None,
    ) -> dict[str, BoolArray]:
        """Count the rows whose event time is acceptable.

        Args:
            rows: The decoded rows.
            times_ms: Each row's event time, or INVALID_TIMESTAMP.
            now_ms: The processing time.
            partitions: Each row's partition. None means partition 0.
            is_live: False for rows that were in the topic before the monitor first ran.
            binned: The binned `rows`, if the caller has them.

        Returns:
            A mask of the rejected rows for each reason that occurred.
        """
        if not rows.row_count:
            return {}
        batch = _Batch(rows, times_ms, int(times_ms.min()), int(times_ms.max()))
        lower_bound_ms = self._get_lower_bound_ms(times_ms)
        upper_bound_ms = now_ms + MAX_FUTURE_MS
        if batch.min_ms >= lower_bound_ms and batch.max_ms <= upper_bound_ms:
            self._count_batch(batch, now_ms, partitions, is_live, binned)
            return {}
        is_invalid = times_ms == INVALID_TIMESTAMP
        is_old = times_ms < lower_bound_ms
        is_future = times_ms > upper_bound_ms
        masks = {
            "bad_time": is_invalid,
            "expired": is_old & ~is_invalid & ~is_future,
            "future": is_future,
        }
        rejected = {reason: mask for reason, mask in masks.items() if mask.any()}
        for reason, mask in rejected.items():
            self.aggregate.rejected_counts[reason] += int(mask.sum())
        if (is_accepted := ~(is_old | is_future)).any():
            times_ms = times_ms[is_accepted]
            batch = _Batch(
                rows.filter(is_accepted), times_ms, int(times_ms.min()), int(times_ms.max())
            )
            partitions = None if partitions is None else partitions[is_accepted]
            self._count_batch(batch, now_ms, partitions, is_live)
        return rejected

    def _create_aggregate(self) -> LocalAggregate:
        return LocalAggregate(
            invalid_counts=np.zeros(len(self._spec.baseline.features), np.int64),
            accumulators={name: {} for name in self._spec.windows},
        )

    def _get_lower_bound_ms(self, times_ms: IntArray) -> int:
        """Return the least event time within retention."""
        reference_ms = self._watermark_ms
        if reference_ms is None:
            valid_times_ms = select_least_times(times_ms[times_ms != INVALID_TIMESTAMP])
            reference_ms = find_min_timestamp([*self.aggregate.min_event_times_ms, *valid_times_ms])
        if reference_ms is None:
            return INVALID_TIMESTAMP + 1
        return reference_ms - self._spec.retention_ms

    def _count_batch(
        self,
        batch: _Batch,
        now_ms: int,
        partitions: IntArray | None,
        is_live: bool,
        binned: BinnedRows | None = None,
    ) -> None:
        row_count = batch.rows.row_count
        binned = binned or self._binner.bin_rows(batch.rows)
        total_counts = None
        for name, window in self._spec.windows.items():
            if window.batch:
                grouping = self._group_by_id(name, batch.rows.columns[window.batch], now_ms)
            elif window.rows:
                grouping = self._group_by_count(name, window.rows, row_count)
            else:
                grouping = self._group_by_time(name, batch)
            if grouping.groups is not None:
                accumulators = self._count_groups(binned, batch, grouping.keys, grouping.groups)
            else:
                if total_counts is None:
                    total_counts = self._binner.count_rows(binned)
                accumulator = Accumulator(
                    key=grouping.keys[0],
                    counts=total_counts,
                    row_count=row_count,
                    first_ms=batch.min_ms,
                    last_ms=batch.max_ms,
                )
                accumulators = [accumulator]
            slice_counts = None
            if window.kind in ("calendar", "rolling"):
                slice_counts = self._count_slices(name, batch, grouping, binned)
            elif window.rows:
                slice_counts = count_by_hour(batch.times_ms, grouping.groups, len(grouping.keys))
            for group, accumulator in enumerate(accumulators):
                accumulator.index = 0 if window.batch else int(accumulator.key)
                accumulator.flags = int(Flag.LIVE) if is_live else 0
                accumulator.slice_counts = None if slice_counts is None else slice_counts[group]
                merge_accumulator(self.aggregate.accumulators[name], accumulator)
        self.aggregate.row_count += row_count
        self.aggregate.invalid_counts += binned.invalid_counts
        record_event_times(self.aggregate, batch.times_ms, batch.min_ms, batch.max_ms, partitions)

    def _count_groups(
        self, binned: BinnedRows, batch: _Batch, keys: list[str], groups: IntArray
    ) -> list[Accumulator]:
        # One extra element at the end takes the rows of group -1.
        first_times_ms = np.full(len(keys) + 1, batch.max_ms)
        last_times_ms = np.full(len(keys) + 1, batch.min_ms)
        np.minimum.at(first_times_ms, groups, batch.times_ms)
        np.maximum.at(last_times_ms, groups, batch.times_ms)
        columns = zip(
            keys,
            self._binner.count_groups(binned, groups, len(keys)),
            np.bincount(groups + 1, minlength=len(keys) + 1)[1:].tolist(),
            first_times_ms[:-1].tolist(),
            last_times_ms[:-1].tolist(),
            strict=True,
        )
        return [
            Accumulator(key=key, counts=counts, row_count=size, first_ms=first_ms, last_ms=last_ms)
            for key, counts, size, first_ms, last_ms in columns
        ]

    def _count_slices(
        self, name: str, batch: _Batch, grouping: _Grouping, binned: BinnedRows
    ) -> IntArray:
        """Return the `Accumulator.slice_counts` of each pane."""
        segment_count = self._spec.baseline.layout.segment_count
        get_start_ms = self._assigners[name].get_start_ms
        pane_count = self._spec.windows[name].pane_count
        # A slice is a fraction of the span, as if all of the span's panes had this pane's length.
        origins_ms = []
        spans_ms = []
        for index in map(int, grouping.keys):
            length_ms = get_start_ms(index + 1) - get_start_ms(index)
            origins_ms.append(get_start_ms(index) - index % pane_count * length_ms)
            spans_ms.append(pane_count * length_ms)
        if (groups := grouping.groups) is None:
            first_slice = (batch.min_ms - origins_ms[0]) * SLICE_COUNT // spans_ms[0]
            last_slice = (batch.max_ms - origins_ms[0]) * SLICE_COUNT // spans_ms[0]
            if first_slice == last_slice and segment_count == 1:
                slice_counts = np.zeros((1, SLICE_COUNT), np.int64)
                slice_counts[0, first_slice] = batch.rows.row_count
                return slice_counts
            slices = (batch.times_ms - origins_ms[0]) * SLICE_COUNT // spans_ms[0]
        else:
            offsets_ms = batch.times_ms - np.take(origins_ms, groups)
            slices = offsets_ms * SLICE_COUNT // np.take(spans_ms, groups)
        return count_slices(slices, groups, len(spans_ms), binned.segment_indices, segment_count)

    def _group_by_time(self, name: str, batch: _Batch) -> _Grouping:
        assigner = self._assigners[name]
        first_index = assigner.get_index(batch.min_ms)
        if batch.max_ms < assigner.get_start_ms(first_index + 1):
            return _Grouping([str(first_index)], None)
        indices, groups = assigner.group_times(batch.times_ms)
        return _Grouping(list(map(str, indices)), groups)

    def _group_by_count(self, name: str, batch_size: int, row_count: int) -> _Grouping:
        """Split where the stored open batch will be full, unless another worker adds to it."""
        start = self._open_row_counts[name] + self.aggregate.row_count
        first_index = start // batch_size
        last_index = (start + row_count - 1) // batch_size
        keys = list(map(str, range(first_index, last_index + 1)))
        if first_index == last_index:
            return _Grouping(keys, None)
        return _Grouping(keys, np.arange(start, start + row_count) // batch_size - first_index)

    def _group_by_id(self, name: str, column: Column, now_ms: int) -> _Grouping:
        ids, _ = parse_levels(column, self._spec.baseline.value_parser)
        row_counts = np.bincount(ids.codes, minlength=len(ids.values))
        # After an overflow, an id with one row in a whole fetch is taken to be a request id.
        min_row_count = 2 if now_ms < self._id_overflow_until_ms[name] else 1
        group_by_key: dict[str, int] = {}
        group_by_code = np.full(len(ids.values), -1)
        for code in np.flatnonzero(row_counts >= min_row_count).tolist():
            batch_id = ids.values[code]
            if isinstance(batch_id, str) and len(batch_id) <= limits.MAX_BATCH_ID_CHARACTERS:
                key = to_batch_key(batch_id)
                group_by_code[code] = group_by_key.setdefault(key, len(group_by_key))
        unbatched_count = int(row_counts[group_by_code < 0].sum())
        self.aggregate.unbatched_row_counts[name] += unbatched_count
        is_one_batch = len(group_by_key) == 1 and not unbatched_count
        return _Grouping(list(group_by_key), None if is_one_batch else group_by_code[ids.codes])
