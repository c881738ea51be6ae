"""A seeded random sample of rows, of bounded size. It does not depend on the batch sizes."""

from collections.abc import Collection
from contextlib import suppress
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_psi import limits
from stream_psi.data.batch import (
    Column,
    DictionaryColumn,
    FloatArray,
    IntArray,
    RowBatch,
    dictionary_encode,
)
from stream_psi.errors import InputError

MAX_SAMPLE_ROWS = 100_000
MAX_RETAINED_BYTES = 160 * 2**20

_MIN_SAMPLE_ROWS = 2_000
_MAX_SAMPLE_VALUES = 5_000_000
_MEASURED_VALUE_COUNT = 16
_NUMBER_BYTES = 8
_OBJECT_BYTES = 48  # A Python number or short string, and the reference to it.

type SampleColumn = NDArray[Any] | list[object]


class _Piece(NamedTuple):
    keys: FloatArray
    row_indices: IntArray
    columns: dict[str, NDArray[Any]]


class ReservoirSample:
    """Each row draws a random key, and the sample is the rows with the smallest keys.

    A column that a batch lacks is missing in that batch's rows.

    Args:
        ignored_columns: Columns whose names are recorded, and whose values are not sampled.
        expected_row_count: With it, the batches of a table that is too large are never retained.

    Attributes:
        total_row_count: The number of rows that were added.
        batches: All added batches, if they fit in `MAX_RETAINED_BYTES`; otherwise empty.
    """

    def __init__(self, ignored_columns: Collection[str] = (), expected_row_count: int = 0) -> None:
        self.total_row_count = 0
        self.batches: list[RowBatch] = []
        self._ignored_columns = ignored_columns
        self._expected_row_count = expected_row_count
        self._column_widths: dict[str, int] = {}
        self._generator = np.random.default_rng(0)
        self._max_key = 1.0
        self._pieces: list[_Piece] = []
        self._sampled_row_count = 0
        self._keyed_row_count = 0
        self._total_bytes = 0

    @property
    def column_names(self) -> Collection[str]:
        return self._column_widths.keys()

    def add(self, rows: RowBatch) -> None:
        columns = {
            name: column if name in self._ignored_columns else _compact_column(column)
            for name, column in rows.columns.items()
        }
        for name, column in columns.items():
            width = _estimate_width(column)
            self._total_bytes += _estimate_bytes(column, width)
            if name in self._ignored_columns:
                width = 1
            self._column_widths[name] = max(width, self._column_widths.get(name, 1))
        if len(self._column_widths) > 2 * limits.MAX_FEATURES:
            raise InputError(
                f"there are {len(self._column_widths)} columns; "
                f"name at most {limits.MAX_FEATURES} with --features"
            )
        self.total_row_count += rows.row_count
        self.batches.append(RowBatch(rows.row_count, columns))
        growth_ratio = max(self._expected_row_count / max(self.total_row_count, 1), 1)
        if self._keyed_row_count or self._total_bytes * growth_ratio > MAX_RETAINED_BYTES:
            self._sample_batches()
            self.batches.clear()

    def finish(self) -> IntArray:
        """Cut the sample to its final size, and return the index of each row among all rows."""
        self._sample_batches()
        self._evict_rows()
        return np.concatenate([piece.row_indices for piece in self._pieces])

    def get_column(self, name: str) -> SampleColumn:
        """Return an array if that loses nothing, and otherwise a list."""
        arrays = [
            piece.columns[name] if name in piece.columns else np.full(len(piece.keys), np.nan)
            for piece in self._pieces
        ]
        kinds = {array.dtype.kind for array in arrays}
        if kinds <= {"f", "i", "u"} or kinds in ({"b"}, {"M"}):
            values = np.concatenate(arrays)
            if len(kinds) == 1 or not (np.abs(values) >= 2**53).any():
                return values
        return list(np.concatenate(arrays, dtype=object).tolist())

    def _get_capacity(self) -> int:
        row_width = max(sum(self._column_widths.values()), 1)
        return min(max(_MAX_SAMPLE_VALUES // row_width, _MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)

    def _sample_batches(self) -> None:
        keys = self._generator.random(self.total_row_count - self._keyed_row_count)
        self._lower_max_key(keys)
        for rows in self.batches:
            batch_keys = keys[: rows.row_count]
            keys = keys[rows.row_count :]
            indices = np.flatnonzero(batch_keys < self._max_key)
            columns = {
                name: _take_rows(column, indices)
                for name, column in rows.columns.items()
                if name not in self._ignored_columns
            }
            row_indices = indices + self._keyed_row_count
            self._pieces.append(_Piece(batch_keys[indices], row_indices, columns))
            self._keyed_row_count += rows.row_count
            self._sampled_row_count += len(indices)
        if self._sampled_row_count > 2 * self._get_capacity():
            self._evict_rows()

    def _lower_max_key(self, keys: FloatArray) -> None:
        """Lower `_max_key` until no more of `keys` are below it than the sample can hold."""
        if len(keys) > (capacity := self._get_capacity()):
            self._max_key = min(self._max_key, float(np.partition(keys, capacity)[capacity]))

    def _evict_rows(self) -> None:
        if self._sampled_row_count <= self._get_capacity():
            return
        self._lower_max_key(np.concatenate([piece.keys for piece in self._pieces]))
        self._pieces = [
            _Piece(
                piece.keys[kept],
                piece.row_indices[kept],
                {name: values[kept] for name, values in piece.columns.items()},
            )
            for piece in self._pieces
            if len(kept := np.flatnonzero(piece.keys < self._max_key))
        ]
        self._sampled_row_count = sum(len(piece.keys) for piece in self._pieces)


def _compact_column(column: Column) -> Column:
    """Convert a list to a smaller form that parses faster, if that loses nothing."""
    if not isinstance(column, list):
        return column
    value_types = set(map(type, column)) - {NoneType}
    if value_types in ({str}, {bool}):
        return dictionary_encode(column)
    if value_types <= {int, float}:
        with suppress(OverflowError):
            numbers = np.array(column, np.float64)
            if int not in value_types or not (np.abs(numbers) >= 2**53).any():
                return numbers
    return column


def _take_rows(column: Column, indices: IntArray) -> NDArray[Any]:
    if isinstance(column, DictionaryColumn):
        values = np.fromiter(column.values, object, len(column.values))
        return np.asarray(values[column.codes[indices]])
    if not isinstance(column, np.ndarray):
        return np.fromiter(map(column.__getitem__, indices.tolist()), object, len(indices))
    if column.ndim > 1:
        return np.fromiter((column[index].copy() for index in indices), object, len(indices))
    return column[indices].astype("datetime64[us]") if column.dtype.kind == "M" else column[indices]


def _estimate_width(column: Column) -> int:
    """Return the size of one value, in numbers. It is over 1 for vectors and long text."""
    values = column.values if isinstance(column, DictionaryColumn) else column
    if isinstance(values, np.ndarray):
        return values.shape[1] if values.ndim > 1 else 1
    if not isinstance(values, list | tuple):
        return 1
    step = max(len(values) // _MEASURED_VALUE_COUNT, 1)
    return max(map(_estimate_value_width, values[::step]), default=1)


def _estimate_value_width(value: object) -> int:
    if isinstance(value, str):
        return max(len(value) // _OBJECT_BYTES, 1)
    if isinstance(value, list | tuple) and value and isinstance(value[0], str | list | dict):
        return len(value) * (1 + len(value[0]))  # A list of objects, lists or strings.
    if isinstance(value, np.ndarray):
        return max(value.size, 1)
    return max(len(value), 1) if isinstance(value, list | tuple) else 1


def _estimate_bytes(column: Column, width: int) -> int:
    if isinstance(column, DictionaryColumn):
        return column.codes.nbytes + _estimate_bytes(column.values, width)
    return len(column) * width * (_OBJECT_BYTES if isinstance(column, list) else _NUMBER_BYTES)
