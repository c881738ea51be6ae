"""Writes the fields of a `FlatSchema`'s records to a builder, as values of the writer's schema."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_psi.data.batch import (
    DictionaryColumn,
    FloatArray,
    IntArray,
    convert_to_floats,
    dictionary_encode,
)
from stream_psi.formats.column_builder import ColumnBuilder
from stream_psi.formats.column_extractor import extract_documents
from stream_psi.formats.projection import ProjectionNode

_MAX_EPOCHS = {"ms": 10**15, "us": 10**18}  # After the year 30,000.


@dataclass(frozen=True, slots=True)
class FlatColumns:
    """The values of the messages that match a flat schema.

    Attributes:
        fields: By index, the values of each field of the flat record.
        fixed_bytes: For each message, a row with the bytes of all `fixed` fields.
    """

    fields: Sequence[list[Any]]
    fixed_bytes: NDArray[np.uint8]


# Writes one part of the writer's schema to a builder, given the ids of its records.
type Write = Callable[[ColumnBuilder, IntArray, FlatColumns], None]


def _to_float64(numbers: NDArray[Any]) -> FloatArray:
    with np.errstate(invalid="ignore"):  # A signalling NaN would warn.
        return numbers.astype(np.float64)


def _decode_levels(strings: list[bytes]) -> DictionaryColumn:
    encoded: Any = dictionary_encode(strings)
    levels = [value.decode(errors="replace") for value in encoded.values]
    return DictionaryColumn(levels, encoded.codes)


def skip_value(builder: ColumnBuilder, ids: IntArray, columns: FlatColumns) -> None:
    """Write nothing, for a value that is not read."""


def write_nulls(
    node: ProjectionNode, builder: ColumnBuilder, ids: IntArray, columns: FlatColumns
) -> None:
    """Write a value that is null in every record."""
    extract_documents(builder, node, ids, [None] * len(ids))


def write_object(
    node: ProjectionNode,
    writers: Sequence[Write],
    builder: ColumnBuilder,
    ids: IntArray,
    columns: FlatColumns,
) -> None:
    """Write a record or a map, given the `writers` of its members."""
    _, ids = builder.open_records(node, ids)
    for write in writers:
        write(builder, ids, columns)


def write_floats(
    node: ProjectionNode,
    dtype: np.dtype[Any],
    start: int,
    builder: ColumnBuilder,
    ids: IntArray,
    columns: FlatColumns,
) -> None:
    """Write the number at offset `start` of the fixed bytes."""
    numbers = columns.fixed_bytes[:, start : start + dtype.itemsize].view(dtype)
    builder.add_values(node, ids, _to_float64(numbers[:, 0]))


def write_vectors(
    node: ProjectionNode,
    dtype: np.dtype[Any],
    start: int,
    length: int,
    builder: ColumnBuilder,
    ids: IntArray,
    columns: FlatColumns,
) -> None:
    """Write the `length` numbers from offset `start` of the fixed bytes."""
    if node.column_type:
        vectors = columns.fixed_bytes[:, start : start + length * dtype.itemsize].view(dtype)
        builder.add_values(node, ids, _to_float64(vectors))
    for index, child in node.iter_indexed_children():
        if index < length:
            write_floats(child, dtype, start + index * dtype.itemsize, builder, ids, columns)


def write_levels(
    node: ProjectionNode, index: int, builder: ColumnBuilder, ids: IntArray, columns: FlatColumns
) -> None:
    """Write strings that were read as bytes, so that each distinct one is decoded once."""
    builder.add_values(node, ids, _decode_levels(columns.fields[index]))


def write_fixed_levels(
    node: ProjectionNode,
    start: int,
    size: int,
    builder: ColumnBuilder,
    ids: IntArray,
    columns: FlatColumns,
) -> None:
    """Write the string of `size` bytes at offset `start` of the fixed bytes."""
    strings = columns.fixed_bytes[:, start : start + size].view(f"V{size}")
    builder.add_values(node, ids, _decode_levels(strings[:, 0].tolist()))


def write_timestamps(
    unit: str,
    node: ProjectionNode,
    index: int,
    builder: ColumnBuilder,
    ids: IntArray,
    columns: FlatColumns,
) -> None:
    """Write a field of epoch times in `unit`, a unit of datetime64."""
    # Clipped, because a later cast to microseconds would overflow into the valid range.
    epochs = np.array(columns.fields[index]).clip(-_MAX_EPOCHS[unit], _MAX_EPOCHS[unit])
    builder.add_values(node, ids, epochs.astype(f"datetime64[{unit}]"))


def write_numbers(
    node: ProjectionNode, index: int, builder: ColumnBuilder, ids: IntArray, columns: FlatColumns
) -> None:
    """Write a field that is read as a number."""
    numbers = convert_to_floats(columns.fields[index])
    if numbers is None:
        write_documents(node, index, builder, ids, columns)
    else:
        builder.add_values(node, ids, numbers)


def write_documents(
    node: ProjectionNode, index: int, builder: ColumnBuilder, ids: IntArray, columns: FlatColumns
) -> None:
    """Write a field of any type."""
    extract_documents(builder, node, ids, columns.fields[index])
