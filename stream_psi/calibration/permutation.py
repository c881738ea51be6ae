"""The same windows at the same sizes, with the rows permuted among them.

A cell is a time interval and a combination of batch ids that no window divides. The first pass
counts each cell's rows, and the second assigns each row to a random free position. That is a
uniform permutation, in memory proportional to the cells. Rows stay within their season, because a
window is compared with its own season.
"""

import math
from dataclasses import replace

import numpy as np

from stream_psi.baselines.binner import BinnedRows, Binner
from stream_psi.calibration.binned_table import BinnedTable
from stream_psi.data import timezones
from stream_psi.data.batch import DictionaryColumn, IntArray, RowBatch, parse_levels
from stream_psi.streaming.accumulator import LocalAggregate, to_batch_key
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.windows.assigner import WindowAssigner

_SEED = 0
# UTC offsets, and so days and seasons, change on a quarter of an hour.
_MAX_CELL_MS = 15 * timezones.MINUTE_MS


class PermutationCells:
    """Counts a table's accepted rows by cell.

    Args:
        spec: The monitor whose windows define the cells.

    Attributes:
        interval_ms: The length of a cell in time.
        batch_ids: For each `batch` and `rows` window, the code of each batch id.
        keys: The interval's index and then each of those windows' code, by cell.
        row_counts: By cell.
    """

    def __init__(self, spec: MonitorSpec) -> None:
        self.spec = spec
        intervals = [window.every for window in spec.windows.values() if window.every]
        self.interval_ms = math.gcd(
            _MAX_CELL_MS, *(interval.amount for interval in intervals if not interval.is_months)
        )
        self.batch_ids: dict[str, dict[object, int]] = {
            name: {} for name, window in spec.windows.items() if not window.every
        }
        self.keys = np.zeros((1 + len(self.batch_ids), 0), np.int64)
        self.row_counts = np.zeros(0, np.int64)

    @property
    def starts_ms(self) -> IntArray:
        """The start of each cell's time interval."""
        starts_ms: IntArray = self.keys[0] * self.interval_ms
        return starts_ms

    def add_batch(self, rows: RowBatch, times_ms: IntArray) -> None:
        """Count a batch of at least one row."""
        codes = [self._encode_batch_ids(name, rows) for name in self.batch_ids]
        keys, row_counts = _merge_runs(
            np.array([times_ms // self.interval_ms, *codes]), np.ones(rows.row_count, np.int64)
        )
        keys = np.hstack([self.keys, keys])
        row_counts = np.concatenate([self.row_counts, row_counts])
        order = np.lexsort(keys)
        self.keys, self.row_counts = _merge_runs(keys[:, order], row_counts[order])

    def find_accumulator_indices(self, window_name: str, keys: list[str]) -> IntArray:
        """Return, by cell, the index of its accumulator among one window's `keys`, or -1."""
        cell_keys: list[str | None]
        if every := self.spec.windows[window_name].every:
            indices, codes = WindowAssigner(every, self.spec.time.zone).group_times(self.starts_ms)
            cell_keys = list(map(str, indices))
        else:
            codes = self.keys[1 + list(self.batch_ids).index(window_name)]
            cell_keys = [
                to_batch_key(batch_id) if isinstance(batch_id, str) else None
                for batch_id in self.batch_ids[window_name]
            ]
        key_indices: dict[str | None, int] = {key: index for index, key in enumerate(keys)}
        return np.array([key_indices.get(key, -1) for key in cell_keys], np.int64).take(codes)

    def _encode_batch_ids(self, window_name: str, rows: RowBatch) -> IntArray:
        window = self.spec.windows[window_name]
        if window.batch:
            column, _ = parse_levels(rows.columns[window.batch], self.spec.baseline.value_parser)
        else:
            numbers = (self.row_counts.sum() + np.arange(rows.row_count)) // (window.rows or 1)
            labels = list(map(str, range(numbers[0], numbers[-1] + 1)))
            column = DictionaryColumn(labels, numbers - numbers[0])
        batch_ids = self.batch_ids[window_name]
        codes = [batch_ids.setdefault(value, len(batch_ids)) for value in column.values]
        return np.asarray(np.array(codes, np.int64).take(column.codes))


class RowPermuter:
    """Counts the rows of a table again, each in a random cell.

    Args:
        cells: The cells of the table's rows.
        aggregate: The table's real accumulators.
        buffer_bytes: Permuted rows reach every accumulator, so this many are counted at once.
    """

    def __init__(
        self, cells: PermutationCells, aggregate: LocalAggregate, buffer_bytes: int = 2**23
    ) -> None:
        self._aggregate = aggregate
        self._buffer_bytes = buffer_bytes
        self._baseline = cells.spec.baseline
        self._binner = Binner(self._baseline)
        self._random = np.random.default_rng(_SEED)
        self._free_counts = cells.row_counts.copy()
        self._cell_seasons = self._get_seasons(cells.starts_ms)
        self._accumulator_indices = {}
        self._counts = {}
        layout = self._baseline.layout
        for name, accumulators in aggregate.accumulators.items():
            shape = (len(accumulators), layout.segment_count, layout.width)
            self._counts[name] = np.zeros(shape, np.int64)
            self._accumulator_indices[name] = cells.find_accumulator_indices(name, [*accumulators])

    def permute(self, table: BinnedTable) -> LocalAggregate:
        """Return the real accumulators with the counts of the permuted rows. Call it once."""
        buffer: list[tuple[BinnedRows, IntArray]] = []
        for binned, times_ms in table.iter_batches():
            buffer.append((binned, self._assign_cells(times_ms)))
            if (
                sum(rows.codes.nbytes + cells.nbytes for rows, cells in buffer)
                >= self._buffer_bytes
            ):
                self._count_rows(buffer)
                buffer = []
        if buffer:
            self._count_rows(buffer)
        accumulators = {
            name: {
                key: replace(accumulator, counts=counts)
                for (key, accumulator), counts in zip(real.items(), self._counts[name], strict=True)
            }
            for name, real in self._aggregate.accumulators.items()
        }
        return replace(self._aggregate, accumulators=accumulators)

    def _assign_cells(self, times_ms: IntArray) -> IntArray:
        seasons = self._get_seasons(times_ms)
        assigned_cells = np.empty(len(times_ms), np.int64)
        for season in np.unique(seasons).tolist():
            rows = np.flatnonzero(seasons == season)
            cells = np.flatnonzero(self._cell_seasons == season)
            cumulative_free = np.cumsum(self._free_counts[cells])
            positions = self._random.choice(int(cumulative_free[-1]), len(rows), replace=False)
            assigned_cells[rows] = cells[cumulative_free.searchsorted(positions, "right")]
        self._free_counts -= np.bincount(assigned_cells, minlength=len(self._free_counts))
        return assigned_cells

    def _count_rows(self, buffer: list[tuple[BinnedRows, IntArray]]) -> None:
        segments = [rows.segment_indices for rows, _ in buffer if rows.segment_indices is not None]
        binned = BinnedRows(
            np.hstack([rows.codes for rows, _ in buffer]),
            np.hstack(segments) if segments else None,
            self._aggregate.invalid_counts,
        )
        cells = np.hstack([cells for _, cells in buffer])
        for name, totals in self._counts.items():
            groups = self._accumulator_indices[name][cells]
            for index, counts in enumerate(self._binner.count_groups(binned, groups, len(totals))):
                totals[index] += counts

    def _get_seasons(self, times_ms: IntArray) -> IntArray:
        seasons = self._baseline.seasons
        return seasons.get_season_indices(times_ms) if seasons else np.zeros_like(times_ms)


def _merge_runs(keys: IntArray, row_counts: IntArray) -> tuple[IntArray, IntArray]:
    """Merge adjacent columns of `keys` that are equal, and add their `row_counts`."""
    starts = np.flatnonzero(np.insert(np.diff(keys).any(axis=0), 0, True))
    return keys[:, starts], np.add.reduceat(row_counts, starts)
