"""Measures what an Arrow IPC message decompresses to, before anything is allocated.

pyarrow trusts the lengths that compressed buffers declare, and cannot report them in advance.
The field indices are those of Message.fbs and File.fbs in the Arrow format.
"""

import struct
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FILE_MAGIC = b"ARROW1"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_LEGACY_COMPRESSION_KEY = b"ARROW:experimental_compression"
_MAX_BATCHES = 10_000
_VIEW_TYPES = (pa.string_view(), pa.binary_view())
_STRING_TYPES = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())

# Values of MessageHeader.
_DICTIONARY_BATCH = 2
_RECORD_BATCH = 3
# Field indices, by table.
_FOOTER_DICTIONARIES = 2
_FOOTER_RECORD_BATCHES = 3
_MESSAGE_HEADER_TYPE = 1
_MESSAGE_HEADER = 2
_MESSAGE_BODY_LENGTH = 3
_DICTIONARY_DATA = 1
_BATCH_LENGTH = 0
_BATCH_BUFFERS = 2
_BATCH_COMPRESSION = 3


class MessageSize(NamedTuple):
    row_count: int
    decompressed_bytes: int


class _Table(NamedTuple):
    """A FlatBuffers table at `offset` in `data`."""

    data: bytes
    offset: int

    def find_field(self, index: int) -> int:
        """Return the offset of a field, or 0 if it is absent."""
        vtable = self.offset - struct.unpack_from("<i", self.data, self.offset)[0]
        if vtable < 0:
            raise ValueError("a vtable is out of range")
        slot = 4 + 2 * index
        if slot >= struct.unpack_from("<H", self.data, vtable)[0]:
            return 0
        (field_offset,) = struct.unpack_from("<H", self.data, vtable + slot)
        return self.offset + field_offset if field_offset else 0

    def read_number(self, index: int, layout: str) -> int:
        offset = self.find_field(index)
        return int(struct.unpack_from(layout, self.data, offset)[0]) if offset else 0

    def read_table(self, index: int) -> _Table:
        return _Table(self.data, _dereference(self.data, self.find_field(index)))

    def iter_structs(self, index: int, layout: str) -> Iterator[tuple[int, ...]]:
        if not (offset := self.find_field(index)):
            return iter(())
        vector = _dereference(self.data, offset)
        size = struct.unpack_from("<I", self.data, vector)[0] * struct.calcsize(layout)
        return struct.iter_unpack(layout, self.data[vector + 4 : vector + 4 + size])


def measure_message(payload: bytes) -> MessageSize:
    """Return the size of `payload`.

    Raises:
        ValueError, struct.error: `payload` is not one complete stream or file.
    """
    iter_sizes = _iter_file_sizes if payload.startswith(FILE_MAGIC) else _iter_stream_sizes
    sizes = list(islice(iter_sizes(payload), _MAX_BATCHES + 1))
    if len(sizes) > _MAX_BATCHES:
        raise ValueError(f"there are more than {_MAX_BATCHES} batches")
    return MessageSize(
        sum(size.row_count for size in sizes), sum(size.decompressed_bytes for size in sizes)
    )


def count_repeated_bytes(array: Any, repeat_count: int = 1) -> int:
    """Return a bound on the text in `array` that views, dictionaries or runs may repeat."""
    data_type = array.type
    if data_type in _VIEW_TYPES:
        views = array.buffers()[1] or b""
        lengths = np.frombuffer(views, np.int32, 4 * len(array), 16 * array.offset)[::4]
        return max(int(lengths.sum()), int(lengths.max(initial=0)) * repeat_count)
    if data_type in _STRING_TYPES:
        if repeat_count == 1:
            return 0
        return (pc.max(pc.binary_length(array)).as_py() or 0) * repeat_count
    if isinstance(array, pa.ExtensionArray):
        return count_repeated_bytes(array.storage, repeat_count)
    if pa.types.is_dictionary(data_type):
        return count_repeated_bytes(array.dictionary, max(repeat_count, len(array)))
    if pa.types.is_run_end_encoded(data_type):
        return count_repeated_bytes(array.values, max(repeat_count, len(array)))
    if pa.types.is_struct(data_type) or pa.types.is_union(data_type):
        fields = map(array.field, range(data_type.num_fields))
        return sum(count_repeated_bytes(field, repeat_count) for field in fields)
    return count_repeated_bytes(array.values, repeat_count) if data_type.num_fields else 0


def _iter_stream_sizes(payload: bytes) -> Iterator[MessageSize]:
    marker_offset = len(payload) - len(_END_OF_STREAM) if payload.endswith(_END_OF_STREAM) else -1
    offset = 0
    row_count = 0
    # The end marker is optional. Without it and without rows, the stream is probably truncated.
    while offset != marker_offset and not (row_count and offset == len(payload)):
        size, _, offset = _measure_ipc_message(payload, offset)
        row_count += size.row_count
        yield size


def _iter_file_sizes(payload: bytes) -> Iterator[MessageSize]:
    footer_end = len(payload) - len(FILE_MAGIC) - 4
    (footer_size,) = struct.unpack_from("<I", payload, footer_end)
    footer = _open_root(payload[footer_end - footer_size : footer_end])
    for index in (_FOOTER_DICTIONARIES, _FOOTER_RECORD_BATCHES):
        for offset, metadata_size, _ in footer.iter_structs(index, "<Qi4xQ"):
            size, body_start, _ = _measure_ipc_message(payload, offset)
            if body_start != offset + metadata_size:
                raise ValueError("the footer disagrees with a message")
            yield size


def _measure_ipc_message(payload: bytes, offset: int) -> tuple[MessageSize, int, int]:
    """Return the size of the IPC message at `offset`, and the start and end of its body."""
    marker, metadata_size = struct.unpack_from("<iI", payload, offset)
    body_start = offset + 8 + metadata_size
    metadata = payload[offset + 8 : body_start]
    if marker != -1 or _LEGACY_COMPRESSION_KEY in metadata:
        raise ValueError("the message is not in the current IPC format")
    message = _open_root(metadata)
    body_size = message.read_number(_MESSAGE_BODY_LENGTH, "<Q")
    body_end = body_start + body_size
    header_type = message.read_number(_MESSAGE_HEADER_TYPE, "<B")
    if header_type not in (_DICTIONARY_BATCH, _RECORD_BATCH):
        return MessageSize(0, 0), body_start, body_end
    batch = message.read_table(_MESSAGE_HEADER)
    if header_type == _DICTIONARY_BATCH:
        batch = batch.read_table(_DICTIONARY_DATA)
    if batch.find_field(_BATCH_COMPRESSION):
        # Each buffer starts with its decompressed length, or -1 if it is not compressed.
        body_size = sum(
            max(struct.unpack_from("<q", payload, body_start + buffer_offset)[0], size)
            for buffer_offset, size in batch.iter_structs(_BATCH_BUFFERS, "<QQ")
            if size
        )
    row_count = batch.read_number(_BATCH_LENGTH, "<Q") if header_type == _RECORD_BATCH else 0
    return MessageSize(row_count, body_size), body_start, body_end


def _open_root(data: bytes) -> _Table:
    return _Table(data, _dereference(data, 0))


def _dereference(data: bytes, offset: int) -> int:
    return offset + int(struct.unpack_from("<I", data, offset)[0])
