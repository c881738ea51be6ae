"""Parses many Protobuf messages into columns, with Protobuf's own parser.

Concatenated messages parse as one, whose repeated fields hold the values of all. So a batch is
concatenated and parsed as a type in which the fields to read are declared as repeated, and each
such field becomes a column. A separator before each message appends a marker to every
column, which shows which message each value came from.
"""

import secrets
import threading
from collections.abc import Collection, Sequence
from itertools import batched, compress, repeat
from operator import attrgetter, ne
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from stream_psi.data.batch import Column, DictionaryColumn, IntArray, dictionary_encode
from stream_psi.formats.base import MessageRejectedError
from stream_psi.formats.protobuf.column_types import (
    convert_numbers,
    create_columns_class,
    get_column_name,
    get_column_type,
)

_MAX_ATTEMPTS = 8
_SEARCH_CHUNK_SIZE = 64
# Python allocates no object for one character. It is replaced if a value equals it.
_FIRST_TEXT_MARKER = "\x1f"
_get_field_number = attrgetter("field_number")


class FieldValues(NamedTuple):
    """Every occurrence of one field in some messages, in order.

    Attributes:
        values: An array of numbers, a column of strings, or a list of bytes or of messages.
        owners: The index of each value's message; None if each message has exactly one.
    """

    values: Any
    owners: IntArray | None

    def count_by_owner(self, message_count: int) -> IntArray:
        """Return the number of values in each of `message_count` messages."""
        if self.owners is None:
            return np.ones(message_count, np.int64)
        return np.bincount(self.owners, minlength=message_count)


class Transposed(NamedTuple):
    """The values of each field by name, and the errors by message index."""

    fields: dict[str, FieldValues]
    errors: dict[int, MessageRejectedError]


class Transposer:
    """Reads some fields from messages of one type. Threads may share it.

    Args:
        descriptor: The message type.
        field_names: The fields to read.
    """

    def __init__(self, descriptor: Any, field_names: Collection[str]) -> None:
        self._descriptor = descriptor
        self._fields = [field for field in descriptor.fields if field.name in field_names]
        self._columns_class = create_columns_class(descriptor, self._fields)
        self._lock = threading.Lock()  # The markers must not change during a parse.
        self._choose_markers(_FIRST_TEXT_MARKER)

    def transpose(
        self, payloads: Sequence[bytes], prefix: bytes = b"", is_top_level: bool = False
    ) -> Transposed:
        """Parse `payloads`. A message that has an error has no values.

        Args:
            payloads: The serialized messages.
            prefix: Bytes that each payload starts with, which are not part of its message.
            is_top_level: Whether a message that holds only unknown fields is an error.
        """
        with self._lock:
            return self._transpose(payloads, prefix, is_top_level)

    def _transpose(
        self, payloads: Sequence[bytes], prefix: bytes, is_top_level: bool
    ) -> Transposed:
        errors: dict[int, MessageRejectedError] = {}
        for _ in range(_MAX_ATTEMPTS):
            columns = self._parse_all(payloads, prefix)
            fields = None if columns is None else self._split_columns(columns, len(payloads))
            if fields is None:
                suspects = self._find_invalid_chunks(payloads, prefix)
            else:
                suspects = self._find_suspects(columns, fields, len(payloads), is_top_level)
            new_errors = {
                index: error
                for index in suspects
                if (error := self._check_message(payloads[index][len(prefix) :], is_top_level))
            }
            if new_errors:
                errors |= new_errors
                payloads = [prefix if i in errors else item for i, item in enumerate(payloads)]
            elif fields is None:  # A value equals a marker.
                self._choose_markers(secrets.token_hex(8))
            else:
                return Transposed(fields, errors)
        raise RuntimeError(f"valid messages of {self._descriptor.full_name} do not parse together")

    def _choose_markers(self, text_marker: str) -> None:
        self._marker = secrets.randbits(32)
        self._text_marker = text_marker
        self._boundary: bytes = self._columns_class(boundaries=[self._marker]).SerializeToString()
        markers = self._columns_class()
        for field in self._fields:
            column = getattr(markers, get_column_name(field))
            if field.type == field.TYPE_GROUP:
                column.add().MergeFromString(self._get_marker(field))
            else:
                column.append(self._get_marker(field))
        self._separator = self._boundary + markers.SerializeToString()

    def _get_marker(self, field: Any) -> Any:
        if field.type == field.TYPE_GROUP:  # It must itself be a valid message.
            return bytes([0x0A, len(self._text_marker)]) + self._text_marker.encode()
        column_type = get_column_type(field)
        if column_type == field.TYPE_STRING:
            return self._text_marker
        return self._text_marker.encode() if column_type == field.TYPE_BYTES else self._marker

    def _parse_all(self, payloads: Sequence[bytes], prefix: bytes) -> Any:
        """Return the message that holds the columns, or None if some payload is not valid."""
        separator = self._separator
        if prefix:  # A tag and a length before each prefix make it the value of a field.
            separator += self._columns_class(prefix=prefix).SerializeToString()[: -len(prefix)]
        parts = [b"", *payloads]
        parts[-1] += self._boundary
        try:
            columns = self._columns_class.FromString(separator.join(parts))
        except DecodeError:
            return None
        # A truncated message consumes the boundary that follows it.
        boundary_count = np.count_nonzero(np.asarray(columns.boundaries) == self._marker)
        return columns if boundary_count == len(payloads) + 1 else None

    def _split_columns(self, columns: Any, message_count: int) -> dict[str, FieldValues] | None:
        fields = {}
        for field in self._fields:
            column = getattr(columns, get_column_name(field))
            marker = self._get_marker(field)
            if field.type == field.TYPE_GROUP:
                column = [group.SerializeToString() for group in column]
            split = _split_numbers if isinstance(marker, int) else _split_strings
            field_values = split(column, marker, message_count)
            if field_values is None:
                return None
            values, owners = field_values
            if isinstance(marker, int):
                values = convert_numbers(values, field.type)
            fields[field.name] = FieldValues(values, owners)
        return fields

    def _find_invalid_chunks(self, payloads: Sequence[bytes], prefix: bytes) -> Sequence[int]:
        """Return the messages of each chunk that does not parse: a chunk costs less per message."""
        return [
            *chunk
            for chunk in batched(range(len(payloads)), _SEARCH_CHUNK_SIZE, strict=False)
            if self._parse_all(payloads[chunk[0] : chunk[-1] + 1], prefix) is None
        ]

    def _find_suspects(
        self, columns: Any, fields: dict[str, FieldValues], message_count: int, is_top_level: bool
    ) -> Sequence[int]:
        """Return the messages that may be of another type, which often parse as unknown fields."""
        unknown_fields: Any = UnknownFieldSet(columns)
        if not unknown_fields:
            return ()
        unknown_numbers = set(map(_get_field_number, unknown_fields))
        if not unknown_numbers.isdisjoint(self._descriptor.fields_by_number):
            return range(message_count)
        is_suspect = np.full(message_count, is_top_level)
        for _, owners in fields.values():
            is_suspect[slice(None) if owners is None else owners] = False
        suspects: list[int] = np.flatnonzero(is_suspect).tolist()
        return suspects

    def _check_message(self, payload: bytes, is_top_level: bool) -> MessageRejectedError | None:
        type_name = self._descriptor.full_name
        try:
            message = self._columns_class.FromString(payload)
        except DecodeError:
            return MessageRejectedError(f"is not a Protobuf message of type {type_name}")
        unknown_fields: Any = UnknownFieldSet(message)
        for number in map(_get_field_number, unknown_fields):
            if field := self._descriptor.fields_by_number.get(number):
                return MessageRejectedError(
                    f"has {field.name} in another type than {type_name} declares"
                )
        if is_top_level and unknown_fields and not message.ListFields():
            return MessageRejectedError(f"holds no field of {type_name}")
        return None


def _split_numbers(column: Any, marker: int, message_count: int) -> FieldValues | None:
    """Return the values between the markers, or None if a value equals `marker`."""
    numbers = np.asarray(column)
    is_value = numbers != marker
    if len(numbers) - np.count_nonzero(is_value) != message_count:
        return None
    if len(numbers) == 2 * message_count and is_value[1::2].all():
        return FieldValues(numbers[1::2], None)
    indices = is_value.nonzero()[0]
    return FieldValues(numbers[indices], _find_owners(indices))


def _split_strings(column: Any, marker: Any, message_count: int) -> FieldValues | None:
    """Like `_split_numbers`, for a column of str or of bytes."""
    if len(column) == 2 * message_count and marker not in (strings := column[1::2]):
        return FieldValues(strings, None)
    items = column[:]
    values: Column
    if isinstance(marker, str):
        encoded = dictionary_encode(items)  # The first item is a marker, so its code is 0.
        indices = (encoded.codes != 0).nonzero()[0]
        values = DictionaryColumn(encoded.values[1:], encoded.codes[indices] - 1)
    else:
        is_value = bytes(map(ne, items, repeat(marker), strict=False))
        indices = np.frombuffer(is_value, np.bool_).nonzero()[0]
        values = list(compress(items, is_value))
    if len(items) - len(indices) != message_count:
        return None
    return FieldValues(values, _find_owners(indices))


def _find_owners(value_indices: IntArray) -> IntArray:
    """A value belongs to the message of the last marker before it."""
    return value_indices - np.arange(1, len(value_indices) + 1)
