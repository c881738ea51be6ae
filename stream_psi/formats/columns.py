"""Selection and merging of raw columns, and the difference between absent and null."""

import struct
from collections.abc import Sequence
from itertools import repeat
from operator import is_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_psi.data.batch import (
    BoolArray,
    Column,
    DictionaryColumn,
    IntArray,
    dictionary_encode,
    to_list,
)

_ABSENT_BITS = 0x7FF8_0000_00AB_5E17
# The value of a key that an object lacks. It is a quiet NaN, so every parser reads it as missing,
# and its payload distinguishes it from a null even after conversion to a float array.
ABSENT: float = struct.unpack("<d", struct.pack("<Q", _ABSENT_BITS))[0]

_MAX_EXACT_INTEGER = 2**53

# The values of some records: their ids in ascending order, and one value for each.
type Fragment = tuple[IntArray, Column]


def take_rows(column: Column, indices: IntArray) -> Column:
    """Return the rows of `column` at `indices`."""
    if isinstance(column, np.ndarray):
        return column[indices]
    if not isinstance(column, DictionaryColumn):
        return list(map(column.__getitem__, indices.tolist()))
    codes = column.codes[indices]
    if len(column.values) <= len(codes):
        return DictionaryColumn(column.values, codes)
    # Every value of a dictionary is parsed, so the unused ones are dropped.
    used_codes, codes = np.unique(codes, return_inverse=True)
    return DictionaryColumn(list(map(column.values.__getitem__, used_codes.tolist())), codes)


def get_absent_mask(column: Column) -> BoolArray:
    """Return which rows of `column` hold ABSENT."""
    if isinstance(column, np.ndarray) and column.dtype == np.float64 and column.ndim == 1:
        is_absent: BoolArray = column.view(np.uint64) == _ABSENT_BITS
        return is_absent
    if isinstance(column, np.ndarray | DictionaryColumn):
        return np.zeros(len(column), np.bool_)
    return np.frombuffer(bytes(map(is_, column, repeat(ABSENT), strict=False)), np.bool_)


def get_null_mask(column: Column) -> BoolArray:
    """Return which rows of `column` hold None, NaN or NaT."""
    if isinstance(column, DictionaryColumn):
        is_null_row: BoolArray = get_null_mask(column.values).take(column.codes)
        return is_null_row
    if not isinstance(column, np.ndarray):
        return np.array([value is None or value != value for value in column], np.bool_)
    is_null: BoolArray = column != column
    return is_null if column.ndim == 1 else np.asarray(is_null.all(axis=1))


def merge_fragments(fragments: Sequence[Fragment], row_count: int) -> Column:
    """Return a column of `row_count` rows from `fragments`, with null where they have no value.

    Where fragments overlap, the later one applies.
    """
    if not fragments:
        return np.full(row_count, np.nan)
    if len(fragments[-1][0]) == row_count:
        return fragments[-1][1]
    merged_array = _allocate_array([column for _, column in fragments], row_count)
    if merged_array is not None:
        for ids, column in fragments:
            merged_array[ids] = column
        return merged_array
    # Each value of a dictionary is parsed in Python, and each row of a list in native code.
    is_encoded = any(isinstance(column, DictionaryColumn) for _, column in fragments)
    values: list[object] = [None]
    codes = np.zeros(row_count, np.intp)
    for ids, column in fragments:
        if not isinstance(column, DictionaryColumn):
            items = to_list(column)
            column = (
                dictionary_encode(items)
                if is_encoded
                else DictionaryColumn(items, np.arange(len(items)))
            )
        codes[ids] = column.codes.astype(np.intp) + len(values)
        values += column.values
    merged = DictionaryColumn(values, codes)
    return merged if is_encoded else to_list(merged)


def _allocate_array(columns: Sequence[Column], row_count: int) -> NDArray[Any] | None:
    """Return an array of nulls that can hold all `columns` exactly, if there is such a type."""
    arrays = [column for column in columns if isinstance(column, np.ndarray)]
    if len(arrays) < len(columns) or len({array.shape[1:] for array in arrays}) > 1:
        return None
    shape = (row_count, *arrays[0].shape[1:])
    if shape[1:] and 2 * sum(map(len, arrays)) < row_count:
        return None  # A few long vectors must not be padded to a huge matrix.
    if all(array.dtype.kind == "M" for array in arrays):
        return np.full(shape, np.datetime64("NaT", "us"))
    if all(array.dtype == np.float32 for array in arrays):
        return np.full(shape, np.nan, np.float32)
    return np.full(shape, np.nan) if all(map(_is_exact_as_float, arrays)) else None


def _is_exact_as_float(array: NDArray[Any]) -> bool:
    if array.dtype.kind in "iu":
        return max(-int(array.min(initial=0)), int(array.max(initial=0))) <= _MAX_EXACT_INTEGER
    return array.dtype.kind == "f"
