"""In-memory tables: pandas, Polars and Arrow frames, and mappings of columns.

None of these libraries is imported unless the caller passes one of its objects.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np
lazy import pyarrow as pa

from stream_psi.data.batch import Column, ColumnType, wrap_naive_datetimes
from stream_psi.errors import InputError
from stream_psi.tables.base import Chunk, Table, get_chunk_row_count, normalize_column_name
lazy from stream_psi.data import arrow

_LIBRARIES = ("pandas", "polars", "pyarrow")
_PANDAS_RANGE_DTYPES = ("interval", "period")


class DataFrameTable(Table):
    """A view of `frame`, which is not copied.

    Args:
        frame: A data frame, a structured array, or a mapping from names to columns. A column
            that is a 2-D array holds one vector per row.
    """

    def __init__(self, frame: object) -> None:
        super().__init__("the table")
        named_columns = [
            *_flatten_column(normalize_column_name(name), column)
            for name, column in _get_named_columns(frame)
        ]
        self._names = [name for name, _ in named_columns]
        self._columns = [column for _, column in named_columns]
        self.row_count = len(self._columns[0]) if named_columns else 0
        for name, column in named_columns:
            if len(column) != self.row_count:
                raise InputError(
                    f"column {name!r} has {len(column)} rows and {self._names[0]!r} has "
                    f"{self.row_count}; make them equal"
                )

    def _read_header(self, required_names: Iterable[str] | None) -> Sequence[str]:
        return self._names

    def _read_chunks(
        self, indices: Sequence[int], column_types: Sequence[ColumnType]
    ) -> Iterator[Chunk]:
        arrays = [_to_sliceable(self._columns[index]) for index in indices]
        row_count = self.row_count or 0
        chunk_size = get_chunk_row_count(sum(map(_estimate_values_per_row, arrays)))
        for start in range(0, row_count, chunk_size):
            stop = min(start + chunk_size, row_count)
            columns = [
                _convert_slice(array[start:stop], column_type)
                for array, column_type in zip(arrays, column_types, strict=True)
            ]
            yield stop - start, columns, stop / row_count


def open_dataframe(frame: object) -> Table:
    """Return `frame` as a `Table`; see `DataFrameTable`."""
    return frame if isinstance(frame, Table) else DataFrameTable(frame)


def _get_library(value: object) -> str:
    """Return which of `_LIBRARIES` defines the class of `value` or a base class, or else ""."""
    packages = (cls.__module__.partition(".")[0] for cls in type(value).__mro__)
    return next((package for package in packages if package in _LIBRARIES), "")


def _get_named_columns(frame: Any) -> Iterable[tuple[object, Any]]:
    library = _get_library(frame)
    if isinstance(frame, Mapping) or (library == "pandas" and hasattr(frame, "columns")):
        return list(frame.items())
    if library == "polars" and hasattr(frame, "get_columns"):
        return [(column.name, column) for column in frame.get_columns()]
    if isinstance(frame, np.ndarray) and frame.dtype.names:
        return [(name, frame[name]) for name in frame.dtype.names]
    if (
        hasattr(frame, "__arrow_c_stream__")
        and library in ("", "pyarrow")
        and not hasattr(frame, "chunks")
    ):
        table = pa.table(frame)
        return list(zip(table.column_names, table.columns, strict=True))
    raise InputError(
        "a table is a pandas, Polars or Arrow frame, or a mapping of columns, not a "
        f"{type(frame).__name__}; collect a lazy frame, or pass {{'name': values}}"
    )


def _flatten_column(name: str, column: Any) -> Iterable[tuple[str, Any]]:
    """Return the column itself or, for a struct, each leaf field under its dotted name."""
    library = _get_library(column)
    if (
        isinstance(column, str | bytes | Mapping)
        or not isinstance(column, Sized)
        or getattr(column, "ndim", 1) not in ((1,) if library else (1, 2))
    ):
        raise InputError(
            f"column {name!r} must be a flat sequence of values, or a 2-D array of vectors, "
            f"not a {type(column).__name__}"
        )
    if library == "pyarrow" or (library == "polars" and column.dtype.is_nested()):  # type: ignore[attr-defined]
        array = _to_sliceable(column)
        return [
            (dotted_name, arrow.get_leaf_array(array, path))
            for dotted_name, path in arrow.iter_leaf_fields(name, array.type)
        ]
    return [(name, column)]


def _to_sliceable(column: Any) -> Any:
    """Return a numpy array, an Arrow array or a list, sharing the column's memory if possible."""
    library = _get_library(column)
    if library == "pandas":
        return _convert_pandas_column(column)
    if library == "polars":
        try:
            return column.to_list() if column.dtype.is_object() else pa.chunked_array(column)
        except pa.ArrowException, TypeError:
            return column.to_list()
    if isinstance(column, np.ma.MaskedArray):
        return column.tolist()
    if library or isinstance(column, list | tuple | np.ndarray):
        return column
    return np.asarray(column) if hasattr(column, "__array__") else list(column)


def _convert_pandas_column(column: Any) -> Any:
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy(na_value=None) if column.dtype.kind == "O" else column.to_numpy()
    if getattr(column.dtype, "categories", column).dtype.name.startswith(_PANDAS_RANGE_DTYPES):
        # As text, like the frame's CSV. Arrow would give an interval's bounds or a period's number.
        return _convert_pandas_column(column.map(str, na_action="ignore"))
    try:
        return pa.array(column)
    except pa.ArrowException, TypeError:  # Categories of mixed types, or a sparse column.
        return column.to_numpy(object, na_value=None)


def _estimate_values_per_row(array: Any) -> int:
    if isinstance(array, np.ndarray):
        return array.shape[1] if array.ndim == 2 else 1
    if isinstance(array, list | tuple) or not arrow.is_numeric_list(array.type):
        return 1
    return int(array.nbytes // max(len(array), 1) // array.type.value_type.byte_width)


def _convert_slice(values: Any, column_type: ColumnType) -> Column:
    if isinstance(values, list | tuple):
        return values
    if not isinstance(values, np.ndarray):
        is_vector = column_type == "vector"
        return (arrow.convert_arrow_vectors if is_vector else arrow.convert_arrow_array)(values)
    if values.ndim == 2:
        return values if column_type == "vector" else list(values)
    if values.dtype.kind == "M":  # It has no time zone, so it is wall-clock time.
        return wrap_naive_datetimes(values)
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "s")
    return values if values.dtype.kind in "fiub" else list(values.tolist())
