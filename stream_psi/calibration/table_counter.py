"""Reads a table once, and counts it for a monitor's windows as the service would."""

from collections.abc import Iterator

import numpy as np

from stream_psi import limits
from stream_psi.baselines.binner import Binner
from stream_psi.calibration.binned_table import BinnedTable
from stream_psi.calibration.permutation import PermutationCells
from stream_psi.data import timezones
from stream_psi.data.batch import ColumnType, IntArray, RowBatch
from stream_psi.data.time_resolution import TimeResolution
from stream_psi.data.timestamps import parse_timestamps
from stream_psi.errors import InputError
from stream_psi.streaming import timestamp_outliers
from stream_psi.streaming.local_aggregator import MAX_FUTURE_MS, LocalAggregator
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.state import StreamState
from stream_psi.streaming.watermark import END_OF_TIME
from stream_psi.tables.base import ProgressCallback, Table

_MAX_EXPIRED_SHARE = 0.05


class TableCounter:
    """Counts rows in any order. All periods stay in memory until the table ends.

    Args:
        spec: The monitor, with the windows to count.
        table: The rows.
        time_field: The column or columns of event times. With None, each row's is `now_ms`.
        now_ms: The current time, against which rows are rejected as `future`.

    Attributes:
        aggregate: The accumulators and the totals.
        cells: The cells in which to permute the accepted rows.
        binned_table: The accepted rows.
        resolution: The resolution of the accepted rows' times.
        notes: Messages about what was left out.
    """

    def __init__(
        self, spec: MonitorSpec, table: Table, time_field: str | None, now_ms: int
    ) -> None:
        self._spec = spec
        self._table = table
        self._time_field = time_field
        self._now_ms = now_ms

    def count_table(self, progress: ProgressCallback | None) -> None:
        """Set the attributes. Raises InputError if no row is accepted, or past a limit."""
        self._count_rows(-END_OF_TIME, progress)
        # What has expired must not depend on row order, so it is known only after a full pass.
        start_ms = self._find_history_start_ms()
        min_time_ms = self.aggregate.min_event_times_ms[0]
        if start_ms is not None and min_time_ms < start_ms - self._spec.retention_ms:
            self._count_rows(start_ms, progress)

    def _count_rows(self, watermark_ms: int, progress: ProgressCallback | None) -> None:
        spec = self._spec
        binner = Binner(spec.baseline)
        aggregator = LocalAggregator(spec)
        aggregator.reset(StreamState(watermark_ms=watermark_ms))
        self.aggregate = aggregator.aggregate
        self.cells = PermutationCells(spec)
        self.binned_table = BinnedTable()
        self.resolution = TimeResolution(spec.time.zone)
        first_rejected_rows: dict[str, int] = {}
        row_count = 0
        for rows, times_ms in self._read_batches(progress):
            is_accepted = times_ms >= watermark_ms - spec.retention_ms
            is_accepted &= times_ms <= self._now_ms + MAX_FUTURE_MS
            if not is_accepted.all():
                rejected_rows = np.flatnonzero(~is_accepted)
                reasons = aggregator.add_batch(
                    rows.filter(~is_accepted), times_ms[rejected_rows], self._now_ms
                )
                for reason, mask in reasons.items():
                    first_rejected_rows.setdefault(reason, row_count + rejected_rows[mask][0])
                rows = rows.filter(is_accepted)
                times_ms = times_ms[is_accepted]
            row_count += len(is_accepted)
            if rows.row_count:
                self.cells.add_batch(rows, times_ms)
                self._validate_size()
                self.resolution.update(times_ms)
                binned = binner.bin_rows(rows)
                self.binned_table.append(binned, times_ms)
                aggregator.add_batch(rows, times_ms, self._now_ms, binned=binned)

        table = self._table
        rejections = [
            f"{self.aggregate.rejected_counts[reason]:,} of {row_count:,} rows were rejected as "
            f"{reason}, first at {table.format_row_location(int(row))}"
            for reason, row in first_rejected_rows.items()
        ]
        if not row_count:
            raise InputError(f"{table.name}: it has no rows")
        if not self.aggregate.row_count:
            raise InputError(
                f"{table.name}: {rejections[0]}; "
                f"check that {self._time_field!r} holds ISO 8601 or epoch times"
            )
        self.notes = [*table.notes.values(), *rejections, *self._iter_warnings()]

    def _read_batches(
        self, progress: ProgressCallback | None
    ) -> Iterator[tuple[RowBatch, IntArray]]:
        extra_columns: list[tuple[str, ColumnType]] = [
            (window.batch, "level") for window in self._spec.windows.values() if window.batch
        ]
        if self._time_field:
            extra_columns.append((self._time_field, "time"))
        for rows in self._table.read(self._spec.baseline.get_input_schema(extra_columns), progress):
            if self._time_field:
                yield rows, parse_timestamps(rows.columns[self._time_field], self._spec.time.zone)
            else:
                yield rows, np.full(rows.row_count, self._now_ms)

    def _find_history_start_ms(self) -> int | None:
        """Return the first time after any outliers, and after a few rows a retention too old."""
        order = self.cells.starts_ms.argsort()
        starts_ms = self.cells.starts_ms[order]
        cumulative_rows = self.cells.row_counts[order].cumsum()
        follows_few_rows = cumulative_rows[:-1] < _MAX_EXPIRED_SHARE * cumulative_rows[-1]
        follows_long_gap = np.diff(starts_ms) > self._spec.retention_ms
        resumed_ms = starts_ms[1:][follows_few_rows & follows_long_gap]
        if resumed_ms.size:
            return int(resumed_ms[-1])
        return timestamp_outliers.find_min_timestamp(self.aggregate.min_event_times_ms)

    def _validate_size(self) -> None:
        """Raise before a batch is counted, so that the memory is never allocated."""
        row_count = int(self.cells.row_counts.sum())
        period_count = 0
        for name, window in self._spec.windows.items():
            if every := window.every:
                period_ms = every.amount * (30 * timezones.DAY_MS if every.is_months else 1)
                period_count += len(np.unique(self.cells.starts_ms // period_ms))
                continue
            batch_count = len(self.cells.batch_ids[name])
            period_count += batch_count
            if window.batch and batch_count > max(limits.MAX_OPEN_BATCHES, row_count // 2):
                raise InputError(
                    f"{self._table.name}: {window.batch!r} has {batch_count:,} values in "
                    f"{row_count:,} rows, so it is not a batch id; "
                    f"give window {name} another column"
                )
        layout = self._spec.baseline.layout
        max_period_count = limits.MAX_BACKTEST_COUNTS // (layout.segment_count * layout.width)
        if period_count > max_period_count:
            raise InputError(
                f"{self._table.name} fills {period_count:,} periods or more, and a backtest of "
                f"this baseline can hold {max_period_count:,}; "
                "use a shorter history, a longer every, or one --window at a time"
            )

    def _iter_warnings(self) -> Iterator[str]:
        aggregate = self.aggregate
        feature_names = self._spec.baseline.feature_names
        for name, count in zip(feature_names, aggregate.invalid_counts.tolist(), strict=True):
            if count:
                yield f"{count:,} values of {name} do not fit that feature, and count as missing"
        for name, window in self._spec.windows.items():
            if count := aggregate.unbatched_row_counts[name]:
                yield (
                    f"{count:,} rows have no usable {window.batch}, "
                    f"so window {name} leaves them out"
                )
            ends_ms = [accumulator.last_ms for accumulator in aggregate.accumulators[name].values()]
            if window.rows and ends_ms != sorted(ends_ms):
                yield (
                    f"window {name} follows the order of the rows, "
                    "which is not that of their times; sort the table"
                )
