"""Columnar batches of raw rows, and `ValueParser` applied to a whole column at once.

Every source produces `RowBatch`. A column has whichever representation is cheapest for its source.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count, repeat
from operator import itemgetter
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_psi.data.value_parser import InvalidValueError, ValueParser

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]

# How a reader will parse a column. A source must not convert a column of type "any".
type ColumnType = Literal["number", "level", "time", "any", "text", "vector"]

# An array has a numeric, bool or datetime64 (UTC) dtype, with NaN or NaT for null. A 2-D array
# holds one vector per row. A list or tuple holds any values.
type Column = NDArray[Any] | DictionaryColumn | Sequence[object]

_DEFAULT_PARSER = ValueParser()
_CONVERSION_ERRORS = (struct.error, TypeError, ValueError, OverflowError)


@dataclass(frozen=True, slots=True)
class DictionaryColumn:
    """A dictionary-encoded column: row i holds `values[codes[i]]`. A null is a None in `values`."""

    values: Sequence[object]
    codes: NDArray[np.integer[Any]]

    def __len__(self) -> int:
        return len(self.codes)


class NaiveDatetimes(Sequence[Any]):
    """Datetimes without a time zone, as the `values` of a `DictionaryColumn`.

    `parse_timestamps` reads `array` directly; Python objects are created only for other readers.
    """

    def __init__(self, array: NDArray[np.datetime64]) -> None:
        self.array = array.astype("datetime64[us]")

    @cached_property
    def _values(self) -> list[Any]:
        return list(self.array.tolist())

    def __getitem__(self, index: int | slice) -> Any:
        return self._values[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self.array)


@dataclass(frozen=True, slots=True)
class RowBatch:
    """Columns of `row_count` values each, by the name that the baseline or config gives them."""

    row_count: int
    columns: Mapping[str, Column]

    def filter(self, mask: BoolArray) -> RowBatch:
        """Return the rows for which `mask` is true."""
        selectors = mask.tolist()
        columns = {
            name: _index_column(column, mask)
            if isinstance(column, DictionaryColumn | np.ndarray)
            else list(compress(column, selectors))
            for name, column in self.columns.items()
        }
        return RowBatch(int(np.count_nonzero(mask)), columns)

    def slice(self, rows: slice) -> RowBatch:
        """Return the rows in the range `rows`. Arrays are not copied."""
        columns = {name: _index_column(column, rows) for name, column in self.columns.items()}
        return RowBatch(len(range(self.row_count)[rows]), columns)


def wrap_naive_datetimes(times: NDArray[np.datetime64]) -> DictionaryColumn:
    """Return `times` as a column of wall-clock times. A bare datetime64 column would mean UTC."""
    return DictionaryColumn(NaiveDatetimes(times), np.arange(len(times)))


def _index_column(column: Column, index: Any) -> Column:
    if isinstance(column, DictionaryColumn):
        return DictionaryColumn(column.values, column.codes[index])
    selected: Any = column[index]
    return selected  # type: ignore[no-any-return]


def to_list(column: Column) -> list[object]:
    """Return one Python value per row. Each parser gives the same result as for `column`."""
    if isinstance(column, DictionaryColumn):
        return list(map(column.values.__getitem__, column.codes.tolist()))
    if not isinstance(column, np.ndarray):
        return list(column)
    if column.dtype.kind == "M":
        # tolist() would return naive datetimes, and the array is in UTC.
        texts = np.datetime_as_string(column.astype("datetime64[us]"), timezone="UTC")
        return [None if text == "NaT" else text for text in texts.tolist()]
    return list(column.tolist())


def dictionary_encode(column: Column) -> DictionaryColumn:
    """Find the distinct values of `column`, so that Python code runs once for each."""
    if isinstance(column, DictionaryColumn):
        return column
    if isinstance(column, np.ndarray):
        if column.ndim > 1:
            return DictionaryColumn(list(column), np.arange(len(column)))
        values, codes = np.unique(column, return_inverse=True)
        return DictionaryColumn(values.tolist(), codes)
    try:
        distinct_values, codes = _encode_keys(column)
    except TypeError:  # A list or dict is unhashable.
        return DictionaryColumn(column, np.arange(len(column)))
    # True and 1 are equal as dict keys, but they are different levels.
    if (0 in distinct_values or 1 in distinct_values) and bool in set(map(type, column)):
        typed_values, codes = _encode_keys(list(zip(map(type, column), column, strict=True)))
        return DictionaryColumn([value for _, value in typed_values], codes)
    return DictionaryColumn(list(distinct_values), codes)


def _encode_keys(keys: Sequence[Any]) -> tuple[Collection[Any], NDArray[np.intp]]:
    """Return the distinct `keys` in order of appearance, and each key's index among them."""
    codes_by_key = defaultdict[Any, int](count().__next__)
    # With one key, itemgetter would not return a tuple.
    codes = (
        itemgetter(*keys)(codes_by_key) if len(keys) > 1 else [codes_by_key[key] for key in keys]
    )
    if len(codes_by_key) <= 256:  # bytes() is faster than np.array.
        return codes_by_key, np.frombuffer(bytes(codes), np.uint8).astype(np.intp)
    return codes_by_key, np.array(codes, np.intp)


def convert_to_floats(
    values: Sequence[Any], parser: ValueParser = _DEFAULT_PARSER
) -> FloatArray | None:
    """Convert all `values` in native code: the fast path of `parse_numbers`.

    Each attempt accepts only values for which it agrees with `ValueParser.parse_number`.

    Args:
        values: Numbers, nulls, or the text of numbers.
        parser: Supplies the missing tokens. Its `missing_numbers` are left to `parse_numbers`.

    Returns:
        The values with NaN for missing, or None if some value needs `parse_numbers`.
    """
    with suppress(*_CONVERSION_ERRORS):
        return _pack_floats(values)
    with suppress(*_CONVERSION_ERRORS):
        # Validated first, because numpy would parse text more leniently than ValueParser.
        validated = msgspec.convert(values, list[float | bool | None])
        return np.fromiter(validated, np.float64, len(values))
    with suppress(*_CONVERSION_ERRORS):
        return _pack_floats(msgspec.convert(values, list[float], strict=False))
    with suppress(*_CONVERSION_ERRORS):
        filled = list(map(parser.missing_to_nan.get, values, values, strict=True))
        return _pack_floats(msgspec.convert(filled, list[float], strict=False))
    return None


def _pack_floats(values: Sequence[Any]) -> FloatArray:
    # struct validates and converts in one call, several times faster than np.array.
    return np.frombuffer(struct.Struct(f"{len(values)}d").pack(*values))


def parse_numbers(column: Column, parser: ValueParser) -> tuple[FloatArray, BoolArray | None]:
    """Apply `parser.parse_number` to each row of `column`.

    Returns:
        The numbers, with NaN for missing and invalid values, and the mask of the invalid rows
        (None if there is none).
    """
    if isinstance(column, DictionaryColumn):
        numbers, invalid = parse_numbers(column.values, parser)
        return numbers.take(column.codes), _expand_invalid_mask(invalid, column)
    invalid = None
    if not isinstance(column, np.ndarray):
        column, invalid = _parse_number_list(column, parser)
    elif column.dtype.kind not in "fiub" or column.ndim > 1:
        return parse_numbers(dictionary_encode(column), parser)
    numbers = column.astype(np.float64, copy=False)
    if parser.missing_numbers:
        # Compared in the column's own width: -999.9 as a float32 differs from the float64.
        dtype = column.dtype if column.dtype.kind == "f" else np.float64
        with np.errstate(over="ignore"):
            missing_numbers = np.array(parser.missing_numbers, dtype)
        numbers = np.where(np.isin(column, missing_numbers), np.nan, numbers)
    return numbers, invalid


def _parse_number_list(
    values: Sequence[Any], parser: ValueParser
) -> tuple[FloatArray, BoolArray | None]:
    if (converted := convert_to_floats(values, parser)) is not None:
        return converted, None
    is_float = np.fromiter(map(isinstance, values, repeat(float)), np.bool_, len(values))
    others = dictionary_encode(list(compress(values, (~is_float).tolist())))
    parsed_values, invalid_others = _parse_distinct_values(others, parser.parse_number)
    numbers = np.empty(len(values))
    numbers[is_float] = list(compress(values, is_float.tolist()))
    numbers[~is_float] = np.array(parsed_values, np.float64)[others.codes]
    if invalid_others is None:
        return numbers, None
    invalid = np.zeros(len(values), np.bool_)
    invalid[~is_float] = invalid_others
    return numbers, invalid


def parse_levels(column: Column, parser: ValueParser) -> tuple[DictionaryColumn, BoolArray | None]:
    """Apply `parser.parse_level` to each row of `column`.

    Returns:
        The levels, with None for missing and invalid values, and the mask of the invalid rows
        (None if there is none). A level may occur more than once in `values`.
    """
    encoded = dictionary_encode(column)
    levels, invalid = _parse_distinct_values(encoded, parser.parse_level)
    return DictionaryColumn(levels, encoded.codes), invalid


def _parse_distinct_values(
    column: DictionaryColumn, parse: Callable[[object], object]
) -> tuple[list[object], BoolArray | None]:
    parsed_values: list[object] = []
    invalid = np.zeros(len(column.values), np.bool_)
    for index, value in enumerate(column.values):
        try:
            parsed_values.append(parse(value))
        except InvalidValueError:
            parsed_values.append(None)
            invalid[index] = True
    return parsed_values, _expand_invalid_mask(invalid, column)


def _expand_invalid_mask(invalid: BoolArray | None, column: DictionaryColumn) -> BoolArray | None:
    """Convert a mask over `column.values` to one over rows, or None if no row is invalid."""
    if invalid is None or not invalid.any():
        return None
    invalid_rows = invalid.take(column.codes)
    return invalid_rows if invalid_rows.any() else None
