"""A table's bin codes and times in a temporary file, so that it is parsed and binned only once."""

import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from stream_psi.baselines.binner import BinnedRows
from stream_psi.data.batch import IntArray
from stream_psi.data.timezones import DAY_MS
from stream_psi.errors import InputError

type TimedRows = tuple[BinnedRows, IntArray]


class BinnedTable:
    """Takes one byte for each value and eight for each row. Each batch is stored in time order."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._batches: list[tuple[int, int]] = []  # The byte offset and the row count of each.
        self._day_ranges: dict[int, list[tuple[int, slice]]] = {}  # Batch indices and their rows.
        self._feature_count = 0
        self._has_segments = False

    def append(self, binned: BinnedRows, times_ms: IntArray) -> None:
        """Store a batch of at least one row."""
        self._feature_count = len(binned.codes)
        self._has_segments = binned.segment_indices is not None
        arrays: list[np.ndarray] = [times_ms, binned.codes]
        if binned.segment_indices is not None:
            arrays.append(binned.segment_indices)
        if (times_ms[1:] < times_ms[:-1]).any():
            order = times_ms.argsort(kind="stable")
            arrays = [array.take(order, axis=-1) for array in arrays]
        days = arrays[0] // DAY_MS
        starts = [0, *(np.flatnonzero(np.diff(days)) + 1).tolist()]
        for start, end in zip(starts, [*starts[1:], len(days)], strict=True):
            day_ranges = self._day_ranges.setdefault(int(days[start]), [])
            day_ranges.append((len(self._batches), slice(start, end)))
        self._batches.append((self._file.tell(), len(days)))
        try:
            self._file.writelines(np.ascontiguousarray(array).data for array in arrays)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a directory with more space"
            ) from None

    def iter_batches(self) -> Iterator[TimedRows]:
        """Yield the batches in the order in which they were appended."""
        for index in range(len(self._batches)):
            yield self._read_rows(index, slice(None))

    def iter_days(self) -> Iterator[Iterator[TimedRows]]:
        """Yield the rows of each UTC day, in ascending order of days."""
        for _, day_ranges in sorted(self._day_ranges.items()):
            yield (self._read_rows(index, rows) for index, rows in day_ranges)

    def _read_rows(self, batch_index: int, rows: slice) -> TimedRows:
        offset, row_count = self._batches[batch_index]
        row_bytes = 8 + self._feature_count + self._has_segments
        content = np.asarray(np.memmap(self._file, np.uint8, "r", offset, (row_bytes, row_count)))
        codes = content[8:, rows].copy()
        binned = BinnedRows(
            codes[: self._feature_count],
            codes[-1] if self._has_segments else None,
            np.zeros(self._feature_count, np.int64),
        )
        return binned, content[:8].reshape(-1).view(np.int64)[rows].copy()
