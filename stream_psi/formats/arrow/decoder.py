"""`format: arrow`: one Arrow IPC stream or file per message, validated before it is read."""

import struct
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_psi import limits
from stream_psi.data.arrow import (
    convert_arrow_array,
    convert_arrow_vectors,
    is_numeric_list,
    take_values,
)
from stream_psi.data.batch import Column, DictionaryColumn, IntArray
from stream_psi.data.value_parser import INVALID
from stream_psi.errors import InputError
from stream_psi.formats.arrow.size_limits import (
    FILE_MAGIC,
    MessageSize,
    count_repeated_bytes,
    measure_message,
)
from stream_psi.formats.base import FormatDecoder, Headers, MessageRejectedError
from stream_psi.formats.column_builder import ColumnBuilder
from stream_psi.formats.field_path import parse_list_index
from stream_psi.formats.projection import MAX_BATCH_VALUES, Projection, ProjectionNode

MAX_DECOMPRESSED_BYTES = 4 * limits.MAX_MESSAGE_BYTES
_MAX_REPEATED_BYTES = 4 * MAX_DECOMPRESSED_BYTES
# Types whose values never share bytes.
_FLAT_TYPE_IDS = frozenset(
    data_type.id
    for data_type in (
        *(pa.float64(), pa.float32(), pa.int64(), pa.int32()),
        *(pa.bool_(), pa.string(), pa.timestamp("ms")),
    )
)
_LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
_ARROW_ERRORS = (pa.ArrowException, OSError, ValueError, OverflowError, LookupError, struct.error)


class ArrowDecoder(FormatDecoder):
    """Decodes Arrow. Consecutive messages with the same schema are converted together."""

    def __init__(self, projection: Projection) -> None:
        super().__init__(projection)
        if projection.rows_path:
            raise InputError(
                "rows_at: an Arrow batch is its rows; remove it, and reach nested columns "
                "with fields"
            )

    def decode(
        self, payloads: Sequence[bytes], headers: Sequence[Headers], builder: ColumnBuilder
    ) -> None:
        tables = {}
        for index, payload in enumerate(payloads):
            try:
                tables[index] = self._read_table(payload)
            except MessageRejectedError as error:
                builder.errors[index] = error.clear_traceback()
        for _, indices in groupby(tables, lambda index: tables[index].schema):
            self._write_tables(builder, {index: tables[index] for index in indices})

    def estimate_max_rows(self, payloads: Sequence[bytes]) -> IntArray | None:
        def estimate(payload: bytes) -> int:
            try:
                size = self._measure(payload)
            except MessageRejectedError:
                return 0
            return max(size.row_count, size.decompressed_bytes // (8 * self.projection.width))

        return np.fromiter(map(estimate, payloads), np.int64, len(payloads))

    def _measure(self, payload: bytes) -> MessageSize:
        try:
            size = measure_message(payload)
        except _ARROW_ERRORS:
            raise MessageRejectedError("is not one complete Arrow IPC stream or file") from None
        self.check_row_count(size.row_count)
        if size.decompressed_bytes > MAX_DECOMPRESSED_BYTES:
            raise MessageRejectedError(
                f"decompresses to over {MAX_DECOMPRESSED_BYTES} bytes; publish smaller batches",
                "too_large",
            )
        return size

    def _read_table(self, payload: bytes) -> Any:
        self._measure(payload)
        open_reader = pa.ipc.open_file if payload.startswith(FILE_MAGIC) else pa.ipc.open_stream
        try:
            table = open_reader(pa.py_buffer(payload), options=_READ_OPTIONS).read_all()
            if not _FLAT_TYPE_IDS.issuperset(map(attrgetter("id"), table.schema.types)):
                table.validate()
                chunks = [*column.chunks for column in table.columns]
                if sum(map(count_repeated_bytes, chunks)) > _MAX_REPEATED_BYTES:
                    raise MessageRejectedError(
                        "repeats too much text; publish smaller batches", "too_large"
                    )
            table.validate(full=True)
        except _ARROW_ERRORS as error:
            raise MessageRejectedError(f"is not valid Arrow ({type(error).__name__})") from None
        return table

    def _write_tables(self, builder: ColumnBuilder, tables: dict[int, Any]) -> None:
        try:
            table = pa.concat_tables(tables.values())
            arrays = dict(zip(table.schema.names, table.columns, strict=True))
            columns = [
                *_convert_fields(builder, child, arrays[name])
                for name, child in builder.select_children(self.projection.row, arrays).items()
                if name in arrays
            ]
        except _ARROW_ERRORS as error:
            # A valid value may still have no Python form, such as a date in the year 300,000.
            for index, table in tables.items():
                if len(tables) > 1:
                    self._write_tables(builder, {index: table})
                else:
                    cause = f"has an Arrow column that cannot be read ({type(error).__name__})"
                    builder.errors[index] = MessageRejectedError(cause)
            return
        counts = np.array([table.num_rows for table in tables.values()])
        _, ids = builder.open_records(self.projection.root, np.array(list(tables)), counts)
        for node, column in columns:
            builder.add_values(node, ids, column)


def _convert_fields(
    builder: ColumnBuilder, node: ProjectionNode, array: Any
) -> Iterator[tuple[ProjectionNode, Column]]:
    """Yield a column for `node` and for each of its descendants that `array` has."""
    if isinstance(array.type, pa.BaseExtensionType) and _is_nested(array.type):
        # Such as a tensor, which is stored as a list.
        array = pa.chunked_array([chunk.storage for chunk in array.chunks], array.type.storage_type)
    if node.column_type:
        yield node, _convert_array(node, array)
    if pa.types.is_struct(array.type):
        builder.select_children(node, array.type.names)
    elif node.is_wildcard and _is_string_map(array.type):
        keys = [*pc.unique(chunk.keys)[: limits.MAX_FEATURES].to_pylist() for chunk in array.chunks]
        builder.select_children(node, keys)
    for key, child in node.children.items():
        if (child_array := _get_child_array(array, key)) is not None:
            yield from _convert_fields(builder, child, child_array)


def _convert_array(node: ProjectionNode, array: Any) -> Column:
    if not _is_nested(array.type):
        return convert_arrow_array(array)
    if node.column_type in ("vector", "any") and is_numeric_list(array.type):
        lengths = pc.list_value_length(array)
        # Null rows are padded to the full length, and values become Python objects for "any".
        max_length = pc.max(lengths).as_py() or 0
        if node.column_type == "vector" and 2 * array.null_count <= len(array):
            return convert_arrow_vectors(array)
        if max_length * (len(array) - array.null_count) <= 4 * MAX_BATCH_VALUES:
            return convert_arrow_array(array)
    # The value is invalid whatever it holds, so it is not converted.
    return DictionaryColumn([None, INVALID], pc.is_valid(array).to_numpy().astype(np.intp))


def _is_nested(data_type: Any) -> bool:
    if isinstance(data_type, pa.BaseExtensionType):
        return _is_nested(data_type.storage_type)
    if pa.types.is_dictionary(data_type) or pa.types.is_run_end_encoded(data_type):
        return _is_nested(data_type.value_type)
    return bool(pa.types.is_nested(data_type))


def _is_string_map(data_type: Any) -> bool:
    return pa.types.is_map(data_type) and data_type.key_type in (pa.string(), pa.large_string())


def _get_child_array(array: Any, key: str) -> Any:
    """Return the field, map value or list item `key` of each row, or None if there is none."""
    data_type = array.type
    if pa.types.is_struct(data_type):
        index = data_type.get_field_index(key)
        return pc.struct_field(array, [index]) if index >= 0 else None
    if pa.types.is_map(data_type):
        return pc.map_lookup(array, key, "last") if _is_string_map(data_type) else None
    if not isinstance(data_type, _LIST_TYPES) or (list_index := parse_list_index(key)) is None:
        return None
    items = [_take_list_item(chunk, list_index) for chunk in array.chunks if len(chunk)]
    return pa.chunked_array(items) if items else None


def _take_list_item(lists: Any, index: int) -> Any:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    if isinstance(lists.type, pa.FixedSizeListType):
        starts = (np.arange(len(lists)) + lists.offset) * lists.type.list_size
    else:
        starts = lists.offsets.to_numpy()[: len(lists)].astype(np.int64)
    return take_values(lists.values, pa.array(starts + index, mask=lengths <= index))
