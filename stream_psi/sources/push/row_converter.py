"""Converting whatever a caller observes into values that the caller can no longer change."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from stream_psi.data.batch import Column, ColumnType, RowBatch, to_list
from stream_psi.data.column_names import find_column
from stream_psi.data.value_parser import normalize_scalar
from stream_psi.errors import InputError
from stream_psi.tables import open_dataframe

type Row = tuple[object, ...]  # One value for each column of the schema.

# Binning has a fixed cost, so a table with at most this many rows is queued with other rows.
_MAX_QUEUED_TABLE_ROWS = 64
_BATCH_ROWS = 8192
_ABSENT = sentinel("_ABSENT")
_NUMPY_SCALAR_TYPES = {np.dtype(code).type for code in "?bhilqBHILQefdUS"}
_IMMUTABLE_TYPES = frozenset(
    {float, int, str, bool, type(None), bytes, datetime, date, Decimal, UUID, *_NUMPY_SCALAR_TYPES}
)


class FeaturelessRows(NamedTuple):
    """Rows that hold no feature's key, such as heartbeats. They are skipped, as in a topic."""

    row_count: int


type ConvertedRows = list[Row] | RowBatch | FeaturelessRows


class RowConverter:
    """Extracts a monitor's columns from rows and tables.

    Args:
        schema: The columns to extract, and the type of each.
        feature_columns: Those columns of which a row must have at least one key, even if null.
    """

    def __init__(self, schema: Mapping[str, ColumnType], feature_columns: Collection[str]) -> None:
        self._feature_keys = {*feature_columns, *(name.split(".")[0] for name in feature_columns)}
        self._schema = schema
        self._names = tuple(schema)
        self._nested_paths = {
            index: name.split(".") for index, name in enumerate(schema) if "." in name
        }
        self._copy_functions = [
            _copy_vector if column_type == "vector" else normalize_scalar
            for column_type in schema.values()
        ]

    def convert_plain_dict(self, observed: object) -> Row | None:
        """The fast path: return the row of a dict of immutable values, and None for the rest."""
        if type(observed) is dict:
            row = tuple(map(observed.get, self._names))
            if (
                _IMMUTABLE_TYPES.issuperset(map(type, row))
                and not (self._nested_paths and None in row)
                and not self._feature_keys.isdisjoint(observed)
            ):
                return row
        return None

    def convert(self, observed: Any) -> Iterator[ConvertedRows]:
        """Yield the rows of any input of `Monitor.observe`. An absent column is missing values.

        Yields:
            Lists of rows, which are copies; or batches, which may share the caller's memory and
            must be counted before `observe` returns.

        Raises:
            InputError: `observed` is neither rows nor a table.
        """
        if isinstance(observed, list | tuple) and not hasattr(observed, "_asdict"):
            rows = [
                self.convert_plain_dict(record) or self._convert_record(record)
                for record in observed
            ]
            yield list(filter(None, rows))
            yield FeaturelessRows(rows.count(()))
        elif isinstance(observed, np.ndarray) or hasattr(observed, "columns"):
            yield from self._convert_table(observed)
        elif values := self._extract_values(observed):
            yield from self._convert_mapping(values)
        else:
            yield FeaturelessRows(1)

    def create_batch(self, rows: Sequence[Row]) -> RowBatch:
        """Transpose converted `rows` into columns."""
        columns: dict[str, Column] = dict(zip(self._names, zip(*rows, strict=True), strict=True))
        return RowBatch(len(rows), columns)

    def _convert_record(self, record: object) -> Row:
        values = self._extract_values(record)
        return self._copy_row(values) if values else ()

    def _extract_values(self, record: object) -> list[Any]:
        """Return a value for each column, or an empty list if `record` is featureless."""
        get_field = _create_getter(record)
        if get_field is None:
            raise InputError(
                f"a {type(record).__name__} has no names for its values; pass a dict or a frame"
            )
        if all(get_field(key, _ABSENT) is _ABSENT for key in self._feature_keys):
            return []
        values = [get_field(name, None) for name in self._names]
        for index, path in self._nested_paths.items():
            if values[index] is None:
                values[index] = _get_nested_value(record, path)
        return values

    def _copy_row(self, values: Sequence[Any]) -> Row:
        return tuple(
            value if type(value) in _IMMUTABLE_TYPES else copy_value(value)
            for copy_value, value in zip(self._copy_functions, values, strict=True)
        )

    def _convert_mapping(self, values: list[Any]) -> Iterator[ConvertedRows]:
        """A mapping is a table if at least half of its values are columns, and else one row."""
        present = {
            name: value
            for name, value in zip(self._names, values, strict=True)
            if value is not None
        }
        columns = {
            name: value for name, value in present.items() if _is_column(value, self._schema[name])
        }
        if not columns or 2 * len(columns) < len(present):
            yield [self._copy_row(values)]
            return
        row_count = len(next(iter(columns.values())))
        table = {}
        for name, copy_value in zip(self._names, self._copy_functions, strict=True):
            if name in columns:
                is_vector = self._schema[name] == "vector"
                table[name] = columns[name] if is_vector else _flatten_column(columns[name])
            elif name in present:  # A single value, such as a batch id, applies to every row.
                table[name] = [copy_value(present[name])] * row_count
        yield from self._convert_table(table)

    def _convert_table(self, observed: object) -> Iterator[ConvertedRows]:
        table = open_dataframe(observed)
        header = dict.fromkeys(table.column_names)
        present: dict[str, ColumnType] = {}
        for name, column_type in self._schema.items():
            with suppress(InputError):
                find_column(name, header, table.name)
                present[name] = "vector" if column_type == "vector" else "any"
        if self._feature_keys.isdisjoint(present):
            yield FeaturelessRows(table.row_count or 0)
            return
        for chunk in table.read(present):
            absent = np.full(chunk.row_count, np.nan)
            columns = {name: chunk.columns.get(name, absent) for name in self._names}
            if chunk.row_count <= _MAX_QUEUED_TABLE_ROWS:
                rows = zip(*map(to_list, columns.values()), strict=True)
                yield list(map(self._copy_row, rows))
                continue
            batch = RowBatch(chunk.row_count, columns)
            for start in range(0, chunk.row_count, _BATCH_ROWS):
                yield batch.slice(slice(start, start + _BATCH_ROWS))


def _create_getter(record: Any) -> Callable[[str, Any], Any] | None:
    """Return a function like `dict.get` for the fields of `record`, or None if it has no fields."""
    getter: Callable[[str, Any], Any] | None = None
    if isinstance(record, Mapping) or hasattr(record, "keys"):  # Such as a pandas Series.
        getter = record.get
    elif hasattr(record, "_asdict"):
        getter = record._asdict().get
    elif (
        is_dataclass(record)
        or hasattr(record, "model_dump")
        or hasattr(record, "__struct_fields__")
    ):
        getter = partial(getattr, record)
    return getter


def _get_nested_value(value: Any, path: Sequence[str]) -> Any:
    for key in path:
        if get_field := _create_getter(value):
            value = get_field(key, None)
        elif key.isdecimal() and _is_sequence(value) and int(key) < len(value):
            value = value[int(key)]
        else:
            return None
    return value


def _is_sequence(value: Any) -> bool:
    return (
        isinstance(value, Sized)
        and not isinstance(value, str | bytes | Mapping)
        and getattr(value, "ndim", 1) > 0
    )


def _is_column(value: Any, column_type: ColumnType) -> bool:
    if column_type == "vector":  # One vector is a sequence too, but of numbers.
        return _is_sequence(value) and not all(map(_is_number_like, islice(value, 1)))
    return _is_sequence(value)


def _is_number_like(value: object) -> bool:
    return not (value is None or isinstance(value, str) or _is_sequence(value))


def _flatten_column(column: Any) -> Any:
    """Models often return one prediction a row in the shape (n, 1)."""
    return column[:, 0] if isinstance(column, np.ndarray) and column.shape[1:] == (1,) else column


def _copy_vector(value: Any) -> object:
    if isinstance(value, list | tuple):
        return tuple(value)
    if not _is_sequence(value):
        return normalize_scalar(value)
    vector = np.asarray(value).copy()
    # For one row, an encoder returns the shape (1, n).
    return vector[0] if vector.ndim == 2 and len(vector) == 1 else vector
