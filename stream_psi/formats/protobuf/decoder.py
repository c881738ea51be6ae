"""`format: protobuf`: one message of the type that its schema id, or `message_type`, names."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from stream_psi.config import MonitorConfig
from stream_psi.data.batch import IntArray
from stream_psi.errors import InputError
from stream_psi.formats.base import BATCH_SIZE, MessageRejectedError, get_sizes
from stream_psi.formats.column_builder import ColumnBuilder
from stream_psi.formats.field_path import FieldPath
from stream_psi.formats.projection import MAX_BATCH_VALUES, Projection
from stream_psi.formats.protobuf.descriptors import SchemaFile, is_named, load_file, load_registered
from stream_psi.formats.protobuf.reader import MessageReader
from stream_psi.formats.protobuf.well_known_types import DOCUMENT_TYPES
from stream_psi.formats.schema_registry.wire_format import (
    LIST_SIZE_ERROR,
    MAX_LIST_MESSAGE_BYTES,
    FramedDecoder,
    ReadMessages,
)
lazy from stream_psi.formats.schema_registry.client import RegistryClient

_EMPTY_ROW_BYTES = 2  # A tag and a length.
_LENGTH_DELIMITED = 2  # The wire type of a message.
_MAX_TYPE_DEPTH = 32
_MAX_VARINT_BYTES = 5


class ProtobufDecoder(FramedDecoder[SchemaFile]):
    """Decodes Protobuf. With a registry, `message_type` skips the messages of other types."""

    def __init__(self, projection: Projection, monitor: MonitorConfig) -> None:
        super().__init__(projection, monitor)
        self._message_type = monitor.message_type
        self._row_tags: set[int] | None = None  # Of the types so far; None before the first.
        if monitor.schema_file and monitor.registry:
            raise InputError(
                "format protobuf takes its schemas from registry or from schema_file; remove one"
            )
        if monitor.schema_file:
            descriptor = load_file(monitor.schema_file).find_type(monitor.message_type)
            self.read_unframed = self._create_reader(descriptor)

    @property
    def batch_size(self) -> int:
        return 2 * BATCH_SIZE  # Numbers are parsed into arrays, so it keeps few objects.

    def fetch_schema(self, registry: RegistryClient, key: int | str) -> SchemaFile:
        return load_registered(registry, key)

    def measure_selector(self, frame: bytes, offset: int) -> int:
        try:
            return _parse_type_indices(frame, offset)[1] - offset
        except IndexError, ValueError:
            return 0

    def get_reader(self, schema: SchemaFile, selector: bytes) -> ReadMessages:
        try:
            descriptor = schema.get_type(_parse_type_indices(selector, 0)[0])
        except IndexError, ValueError:
            raise MessageRejectedError("names no message type of its schema") from None
        if self._message_type and not is_named(descriptor.full_name, self._message_type):
            return lambda builder, ids, payloads, offset: None
        return self._create_reader(descriptor)

    def estimate_max_rows(self, payloads: Sequence[bytes]) -> IntArray | None:
        if not self.projection.rows_path or self._row_tags == set():
            return None
        sizes = get_sizes(payloads)
        row_counts = sizes // _EMPTY_ROW_BYTES + 1
        if self._row_tags is None or row_counts.sum() * self.projection.width <= MAX_BATCH_VALUES:
            return row_counts
        tags = bytes(self._row_tags)
        other_counts = np.array([len(payload.translate(None, tags)) for payload in payloads])
        return np.minimum(row_counts, sizes - other_counts + 1)

    def _create_reader(self, descriptor: Any) -> ReadMessages:
        row_tags = _find_row_tags(descriptor, self.projection.rows_path)
        self._row_tags = {*(self._row_tags or ()), *row_tags}
        return partial(_read_messages, descriptor)


def _read_messages(
    descriptor: Any, builder: ColumnBuilder, ids: IntArray, payloads: Sequence[bytes], offset: int
) -> None:
    root = builder.projection.root
    prefix = payloads[0][:offset]
    is_oversized = get_sizes(payloads) > MAX_LIST_MESSAGE_BYTES + offset
    if is_oversized.any() and _has_message_list(descriptor):
        builder.reject(root, ids[is_oversized], LIST_SIZE_ERROR)
        payloads = [payloads[index] for index in np.flatnonzero(~is_oversized).tolist()]
        ids = ids[~is_oversized]
    if len(ids):
        MessageReader(builder).read_messages(descriptor, root, ids, payloads, prefix)


def _parse_type_indices(data: bytes, offset: int) -> tuple[list[int], int]:
    """Return the path to a message's type within its file, and the offset after it.

    It is a count and that many indices, as zigzag varints. A count of 0 means the first type.
    """
    count, offset = _read_varint(data, offset)
    if count > _MAX_TYPE_DEPTH:
        raise ValueError("there are too many indices")
    indices = []
    for _ in range(count):
        index, offset = _read_varint(data, offset)
        indices.append(index)
    return indices or [0], offset


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the non-negative zigzag varint at `offset`, and the offset after it."""
    value = 0
    for size in range(_MAX_VARINT_BYTES):
        value |= (data[offset + size] & 0x7F) << (7 * size)
        if data[offset + size] < 0x80 and not value & 1:
            return value >> 1, offset + size + 1
    raise ValueError("a varint is negative or too long")


def _find_row_tags(descriptor: Any, rows_path: FieldPath) -> Iterable[int]:
    """Return the bytes with which an item of a list at `rows_path` can start: none for no list."""
    for depth, key in enumerate(rows_path, 1):
        field = descriptor.fields_by_name.get(key)
        if field is None or field.message_type is None:
            break
        if field.is_repeated:
            if depth < len(rows_path) or field.type == field.TYPE_GROUP:
                return range(256)
            low_bits = (field.number << 3 | _LENGTH_DELIMITED) & 0x7F
            return low_bits, low_bits | 0x80  # Any varint may be continued.
        descriptor = field.message_type
    return range(256 if descriptor.full_name in DOCUMENT_TYPES else 0)


@lru_cache(maxsize=256)
def _has_message_list(descriptor: Any) -> bool:
    message_types = [descriptor]
    for message_type in message_types:
        for field in message_type.fields:
            if field.message_type and field.is_repeated:
                return True
            if field.message_type and field.message_type not in message_types:
                message_types.append(field.message_type)
    return False
