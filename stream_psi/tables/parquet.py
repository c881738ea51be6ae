"""Parquet files. Memory depends on the chunk size, and not on the size of a row group."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stream_psi.data.arrow import (
    convert_arrow_array,
    convert_arrow_vectors,
    get_leaf_array,
    is_numeric_list,
    iter_leaf_fields,
)
from stream_psi.data.batch import Column, ColumnType, DictionaryColumn
from stream_psi.errors import InputError
from stream_psi.tables.base import Chunk, Table, get_chunk_row_count, normalize_column_name
from stream_psi.tables.files import InputFile, translate_read_errors
from stream_psi.tables.pandas_periods import convert_periods, get_period_frequency
from stream_psi.tables.parquet_directory import ParquetPart
from stream_psi.tables.prefetch import prefetch

_UTC_TIMESTAMP = pa.timestamp("us", "UTC")
# The chunk that starts a data page bears the cost of decompressing it for the next few.
_PREFETCH_DEPTH = 6


class _Leaf(NamedTuple):
    name: str
    top_level_name: str | None  # None for a partition column.
    path: tuple[int, ...]  # For `get_leaf_array`.


class ParquetTable(Table):
    """One or more Parquet files with the same columns.

    Args:
        name: Identifies the table in messages.
        parts: The files, in reading order.
        source: Keeps a temporary file among `parts` from being deleted.
    """

    def __init__(
        self, name: str, parts: Sequence[ParquetPart], source: InputFile | None = None
    ) -> None:
        super().__init__(name)
        self._parts = parts
        self._source = source
        self.row_count = 0
        self._leaves: list[_Leaf] = []
        for part in parts:
            with (
                translate_read_errors(self._get_part_name(part)),
                pq.ParquetFile(part.path) as file,
            ):
                self.row_count += file.metadata.num_rows
                schema = file.schema_arrow
            leaves = [
                _Leaf(leaf_name, field.name, path)
                for field in schema
                for leaf_name, path in iter_leaf_fields(field.name, field.type)
            ]
            leaves += [
                _Leaf(key, None, ()) for key in part.partition_values if key not in schema.names
            ]
            if part is parts[0]:
                self._leaves = leaves
            elif differences := set(leaves) ^ set(self._leaves):
                raise InputError(
                    f"{part.path} and {parts[0].path} have different columns, such as "
                    f"{min(leaf.name for leaf in differences)!r}; keep one table in a directory"
                )

    def _read_header(self, required_names: Iterable[str] | None) -> Sequence[str]:
        return [
            "" if leaf.name.startswith("__index_level_") else normalize_column_name(leaf.name)
            for leaf in self._leaves
        ]

    def _read_chunks(
        self, indices: Sequence[int], column_types: Sequence[ColumnType]
    ) -> Iterator[Chunk]:
        leaves = [self._leaves[index] for index in indices]
        names = dict.fromkeys(leaf.top_level_name for leaf in leaves if leaf.top_level_name)
        read_count = 0
        for part in self._parts:
            with translate_read_errors(self._get_part_name(part)):
                metadata = pq.read_metadata(part.path)
                # Spark and Hive store UTC instants as INT96, which Arrow reads without a zone.
                int96_names = {
                    column.path for column in metadata.schema if column.physical_type == "INT96"
                }
                batches = _read_record_batches(part, metadata, list(names))
                for batch in prefetch(batches, _PREFETCH_DEPTH):
                    read_count += batch.num_rows
                    columns = [
                        _convert_leaf(batch, leaf, column_type, leaf.name in int96_names)
                        if leaf.top_level_name
                        else _repeat_value(part.partition_values[leaf.name], batch.num_rows)
                        for leaf, column_type in zip(leaves, column_types, strict=True)
                    ]
                    yield batch.num_rows, columns, read_count / (self.row_count or 1)

    def _get_part_name(self, part: ParquetPart) -> str:
        return self.name if self._source else str(part.path)


def _convert_leaf(batch: Any, leaf: _Leaf, column_type: ColumnType, is_int96: bool) -> Column:
    array = get_leaf_array(batch.column(leaf.top_level_name), leaf.path)
    if frequency := get_period_frequency(batch.schema.field(leaf.top_level_name)):
        return convert_periods(array, frequency)
    if column_type == "vector":
        return convert_arrow_vectors(array)
    if is_numeric_list(array.type) and pa.types.is_floating(array.type.value_type):
        return list(map(_detach_vector, array.to_numpy(zero_copy_only=False)))
    return convert_arrow_array(array.cast(_UTC_TIMESTAMP) if is_int96 else array)


def _detach_vector(vector: Any) -> object:
    """Copy a view of the batch's memory. An array is 8 times smaller than a list of floats."""
    if vector is None:
        return None
    # An array of one element would be parsed as a scalar.
    return vector.copy() if len(vector) > 1 else vector.tolist()


def _repeat_value(value: str | None, row_count: int) -> Column:
    return DictionaryColumn([value], np.zeros(row_count, np.intp))


def _read_record_batches(part: ParquetPart, metadata: Any, names: list[str]) -> Iterator[Any]:
    """Read the top-level columns `names` of one file."""
    if not metadata.num_rows:
        return
    row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    selected_names = set(names)
    dictionary_names = []
    list_value_count = 0
    for index in range(metadata.num_columns):
        chunk = row_groups[0].column(index)
        if chunk.path_in_schema.partition(".")[0] in selected_names:
            list_value_count += chunk.num_values - row_groups[0].num_rows
        # A dictionary of few strings is faster to keep than to rebuild; one of many would grow
        # through the whole row group. Arrow cannot read the DELTA encodings as a dictionary.
        if (
            chunk.path_in_schema in selected_names
            and chunk.physical_type == "BYTE_ARRAY"
            and chunk.total_uncompressed_size < 2 * chunk.num_values
            and not any("DELTA" in "".join(group.column(index).encodings) for group in row_groups)
        ):
            dictionary_names.append(chunk.path_in_schema)
    values_per_row = len(names) + list_value_count // max(row_groups[0].num_rows, 1)
    with pq.ParquetFile(
        part.path,
        metadata=metadata,
        read_dictionary=dictionary_names,
        buffer_size=2**16,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",
    ) as file:
        yield from file.iter_batches(
            get_chunk_row_count(values_per_row), columns=names, use_threads=False
        )
    pa.default_memory_pool().release_unused()
