"""Reads a projection from Protobuf messages, one level of nesting at a time.

An unset field that tracks presence is null. A plain proto3 field does not, and is its type's zero.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from google.protobuf import message_factory
from google.protobuf.message import DecodeError

from stream_psi.data.batch import (
    BoolArray,
    DictionaryColumn,
    IntArray,
    dictionary_encode,
)
from stream_psi.formats.base import MessageRejectedError
from stream_psi.formats.column_builder import ColumnBuilder
from stream_psi.formats.column_extractor import extract_documents
from stream_psi.formats.columns import take_rows
from stream_psi.formats.projection import ProjectionNode
from stream_psi.formats.protobuf.oneofs import drop_cleared_members, find_oneofs
from stream_psi.formats.protobuf.transposer import FieldValues, Transposer
from stream_psi.formats.protobuf.well_known_types import (
    DOCUMENT_TYPES,
    SCALAR_CONVERTERS,
    convert_to_document,
)

_MAX_DISCOVERY_DEPTH = 16  # A recursive type has endless paths.


class MessageReader:
    """Writes the values of one batch to `builder`. See `ColumnBuilder` for `node` and `ids`."""

    def __init__(self, builder: ColumnBuilder) -> None:
        self._builder = builder

    def read_messages(
        self,
        descriptor: Any,
        node: ProjectionNode,
        ids: IntArray,
        payloads: Sequence[bytes],
        prefix: bytes = b"",
    ) -> None:
        """Read one serialized message of the type `descriptor`, after `prefix`, for each record."""
        builder = self._builder
        if descriptor.full_name in DOCUMENT_TYPES:
            documents = [
                self._parse_document(descriptor, node, record_id, payload[len(prefix) :])
                for record_id, payload in zip(ids.tolist(), payloads, strict=True)
            ]
            extract_documents(builder, node, ids, documents)
            return
        if descriptor.full_name in SCALAR_CONVERTERS and node.scope != "payload":
            fields = self._transpose(descriptor, descriptor.fields_by_name, node, ids, payloads)
            columns = {
                field.name: _fill_defaults(field, fields[field.name], len(ids))
                for field in descriptor.fields
            }
            builder.add_values(node, ids, SCALAR_CONVERTERS[descriptor.full_name](columns))
            return
        builder.add_containers(node, ids)
        is_top_level = node.scope == "payload"
        node, ids = builder.open_records(node, ids)
        is_discovering = len(node.path) < _MAX_DISCOVERY_DEPTH
        children = builder.select_children(
            node, descriptor.fields_by_name if is_discovering else ()
        )
        fields = self._transpose(descriptor, children, node, ids, payloads, prefix, is_top_level)
        for name, field_values in fields.items():
            field = descriptor.fields_by_name[name]
            if not field.is_repeated:
                self._read_singular(field, children[name], ids, field_values)
            elif field.message_type and field.message_type.GetOptions().map_entry:
                self._read_map(field.message_type, children[name], ids, field_values)
            else:
                self._read_repeated(field, children[name], ids, field_values)

    def _transpose(
        self,
        descriptor: Any,
        names: Mapping[str, object],
        node: ProjectionNode,
        ids: IntArray,
        payloads: Sequence[bytes],
        prefix: bytes = b"",
        is_top_level: bool = False,
    ) -> dict[str, FieldValues]:
        """Return the values of the fields `names`, and reject the messages that are not valid."""
        oneofs = find_oneofs(descriptor, names)
        unread_members = [*oneof.fields for oneof in oneofs]
        unread_members = [field for field in unread_members if field.name not in names]
        transposer = _get_transposer(descriptor, (*names, *(f.name for f in unread_members)))
        fields, errors = transposer.transpose(payloads, prefix, is_top_level)
        for index, error in errors.items():
            self._builder.reject(node, [ids[index]], error)
        for field in unread_members:
            values, owners = fields[field.name]
            if field.message_type and values:  # To validate them.
                member_ids = ids if owners is None else ids[owners]
                self._transpose(field.message_type, {}, node, member_ids, values)
        for oneof in oneofs:
            drop_cleared_members(oneof, fields, payloads, len(prefix))
        return {name: values for name, values in fields.items() if name in names}

    def _read_singular(
        self, field: Any, node: ProjectionNode, ids: IntArray, field_values: FieldValues
    ) -> None:
        if not field.has_presence:
            self._read_values(field, node, ids, _fill_defaults(field, field_values, len(ids)))
            return
        values, owners = _deduplicate(field, field_values)
        if owners is not None:
            # An unset message in a oneof is another type of event, and holds no feature's key.
            is_alternative = (
                field.message_type and len(getattr(field.containing_oneof, "fields", ())) > 1
            )
            if not is_alternative or node.scope == "message" or not node.children:
                self._builder.add_nulls(node, np.delete(ids, owners))
            ids = ids[owners]
        self._read_values(field, node, ids, values)

    def _read_repeated(
        self, field: Any, node: ProjectionNode, ids: IntArray, field_values: FieldValues
    ) -> None:
        builder = self._builder
        values = field_values.values
        counts = field_values.count_by_owner(len(ids))
        is_numeric = isinstance(values, np.ndarray) and not field.enum_type
        if is_numeric and node.column_type in ("vector", "any"):
            # An empty list is how Protobuf encodes an unset one.
            is_set = counts > 0
            builder.add_nulls(node, ids[~is_set])
            builder.add_vectors(node, ids[is_set], values, counts[is_set])
        else:
            builder.add_containers(node, ids)
        if node.element and not field.message_type:
            builder.reject_rows(node, ids)
        elif node.element:
            limited_counts = builder.limit_counts(node, ids, counts)
            rows = values
            if limited_counts is not counts:
                rows = take_rows(values, np.repeat(limited_counts > 0, counts).nonzero()[0])
            self._read_values(field, *builder.open_records(node, ids, limited_counts), rows)
        first_items = np.cumsum(counts) - counts
        for index, child in node.iter_indexed_children():
            has_item = counts > index
            items = take_rows(values, first_items[has_item] + index)
            self._read_values(field, child, ids[has_item], items)

    def _read_map(
        self, entry_type: Any, node: ProjectionNode, ids: IntArray, field_values: FieldValues
    ) -> None:
        self._builder.add_containers(node, ids)
        node, ids = self._builder.open_records(node, ids)
        entries = field_values.values
        if not entries or not (node.children or node.is_wildcard):
            return
        entry_ids = ids.repeat(field_values.count_by_owner(len(ids)))
        fields = self._transpose(entry_type, entry_type.fields_by_name, node, entry_ids, entries)
        key_field = entry_type.fields_by_name["key"]
        value_field = entry_type.fields_by_name["value"]
        keys = dictionary_encode(_fill_defaults(key_field, fields["key"], len(entries)))
        values = _fill_defaults(value_field, fields["value"], len(entries))
        names = [
            key.decode(errors="replace") if isinstance(key, bytes) else str(key)
            for key in keys.values
        ]
        children = self._builder.select_children(node, names)
        for code, name in enumerate(names):
            if name in children:
                selected = (keys.codes == code).nonzero()[0]
                selected = selected[_get_last_mask(entry_ids[selected])]
                child_values = take_rows(values, selected)
                self._read_values(value_field, children[name], entry_ids[selected], child_values)

    def _read_values(self, field: Any, node: ProjectionNode, ids: IntArray, values: Any) -> None:
        """Read one value of `field` for each record."""
        if not len(ids):
            return
        if field.message_type:
            self.read_messages(field.message_type, node, ids, values)
            return
        if field.enum_type and node.column_type != "number":
            # Of several names for one number, the first applies.
            names = {value.number: value.name for value in reversed(field.enum_type.values)}
            encoded = dictionary_encode(values)
            values = DictionaryColumn([names.get(n, n) for n in encoded.values], encoded.codes)
        self._builder.add_values(node, ids, values)

    def _parse_document(
        self, descriptor: Any, node: ProjectionNode, record_id: int, payload: bytes
    ) -> Any:
        try:
            return convert_to_document(
                message_factory.GetMessageClass(descriptor).FromString(payload)
            )
        except DecodeError:
            cause = f"is not a Protobuf message of type {descriptor.full_name}"
            self._builder.reject(node, [record_id], MessageRejectedError(cause))
            return None


@lru_cache(maxsize=1024)
def _get_transposer(descriptor: Any, field_names: tuple[str, ...]) -> Transposer:
    return Transposer(descriptor, frozenset(field_names))


def _get_last_mask(owners: IntArray) -> BoolArray:
    """Return which items are the last of their owner."""
    is_last: BoolArray = np.diff(owners, append=-1) != 0
    return is_last


def _deduplicate(field: Any, field_values: FieldValues) -> FieldValues:
    """Apply the rule for a singular field that repeats: messages merge, and else the last wins."""
    values, owners = field_values
    if owners is None or not (owners[1:] == owners[:-1]).any():
        return field_values
    last_indices = _get_last_mask(owners).nonzero()[0]
    if field.message_type:
        bounds = pairwise([0, *(last_indices + 1).tolist()])
        values = [b"".join(values[start:end]) for start, end in bounds]
    else:
        values = take_rows(values, last_indices)
    return FieldValues(values, owners[last_indices])


def _fill_defaults(field: Any, field_values: FieldValues, message_count: int) -> Any:
    """Return one value for each message, which is the type's zero where the field is unset."""
    values, owners = _deduplicate(field, field_values)
    if owners is None:
        return values
    if isinstance(values, np.ndarray):
        filled = np.zeros(message_count, values.dtype)
        filled[owners] = values
        return filled
    zero = "" if field.type == field.TYPE_STRING else b""
    indices = np.zeros(message_count, np.intp)
    if isinstance(values, DictionaryColumn):
        indices[owners] = values.codes + 1
        return DictionaryColumn([zero, *values.values], indices)
    indices[owners] = np.arange(1, len(values) + 1)
    return take_rows([zero, *values], indices)
