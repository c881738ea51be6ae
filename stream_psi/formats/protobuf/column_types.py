"""The message type in which `Transposer` parses concatenated messages.

A field that is read is repeated. A nested message that is read is declared as bytes, to be parsed
in the same way once it has been counted. All other nested messages are declared as singular. They
are validated, but each merges into the previous one, so that a long list of them takes no memory.
"""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_DTYPES: dict[int, str] = {
    _Field.TYPE_DOUBLE: "f8",
    _Field.TYPE_FLOAT: "f4",
    _Field.TYPE_FIXED64: "u8",
    _Field.TYPE_FIXED32: "u4",
    _Field.TYPE_SFIXED64: "i8",
    _Field.TYPE_SFIXED32: "i4",
}
_VARINT_TYPES = (
    *(_Field.TYPE_INT64, _Field.TYPE_UINT64, _Field.TYPE_SINT64, _Field.TYPE_BOOL),
    *(_Field.TYPE_INT32, _Field.TYPE_UINT32, _Field.TYPE_SINT32, _Field.TYPE_ENUM),
)
_MAX_FIELD_NUMBER = 2**29 - 1


def convert_numbers(raw: Any, field_type: int) -> Any:
    """Convert the unsigned integers of a column to the values of a field of `field_type`."""
    if field_type in _DTYPES:
        return raw.view(_DTYPES[field_type])
    match field_type:
        case _Field.TYPE_BOOL:
            return raw != 0
        case _Field.TYPE_UINT64:
            return raw
        case _Field.TYPE_INT64:
            return raw.view(np.int64)
        case _Field.TYPE_UINT32:
            return raw.astype(np.uint32)
        case _Field.TYPE_SINT32 | _Field.TYPE_SINT64:
            if field_type == _Field.TYPE_SINT32:
                raw = raw & 0xFFFF_FFFF
            return (raw >> 1).view(np.int64) ^ -(raw & 1).view(np.int64)
    return raw.astype(np.int32).astype(np.int64)


def get_column_name(field: Any) -> str:
    """A field's own name may collide with a method of the message class."""
    return f"field_{field.number}"


def get_column_type(field: Any) -> Any:
    """Return the type with the wire encoding of `field` that can also hold the marker."""
    if field.type in _DTYPES:
        return _Field.TYPE_FIXED64 if _DTYPES[field.type][1] == "8" else _Field.TYPE_FIXED32
    if field.type in _VARINT_TYPES:
        return _Field.TYPE_UINT64
    return _Field.TYPE_STRING if _is_validated_string(field) else _Field.TYPE_BYTES


def _is_validated_string(field: Any) -> bool:
    return field.type == _Field.TYPE_STRING and _get_syntax(field.file) not in ("", "proto2")


@lru_cache(maxsize=256)
def _get_syntax(file: Any) -> str:
    return descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb).syntax


def create_columns_class(descriptor: Any, read_fields: Collection[Any]) -> Any:
    """Return a message class with the wire format of `descriptor`, as the module describes."""
    file = descriptor_pb2.FileDescriptorProto(
        name="columns.proto", syntax="editions", edition=descriptor_pb2.EDITION_2023
    )
    file.message_type.add(name="Opaque")
    type_names: dict[str, str] = {}
    pending = [("Columns", descriptor)]
    for type_name, message_type in pending:
        message = file.message_type.add(name=type_name)
        for field in message_type.fields:
            declaration = message.field.add(name=get_column_name(field), number=field.number)
            is_read = type_name == "Columns" and field in read_fields
            is_packable = field.type in _DTYPES or field.type in _VARINT_TYPES
            is_repeated = is_read or (field.is_repeated and is_packable)
            declaration.label = _Field.LABEL_REPEATED if is_repeated else _Field.LABEL_OPTIONAL
            if field.type == _Field.TYPE_GROUP or (field.message_type and not is_read):
                full_name = field.message_type.full_name
                if not is_read and full_name not in type_names:
                    type_names[full_name] = f"Type{len(type_names)}"
                    pending.append((type_names[full_name], field.message_type))
                declaration.type = _Field.TYPE_MESSAGE
                declaration.type_name = ".Opaque" if is_read else f".{type_names[full_name]}"
            else:
                declaration.type = get_column_type(field)
            features = declaration.options.features
            if field.type == _Field.TYPE_GROUP:
                features.message_encoding = features.DELIMITED
            elif is_repeated and is_packable:
                features.repeated_field_encoding = features.EXPANDED
    columns = file.message_type[1]
    numbers = (n for n in range(_MAX_FIELD_NUMBER, 0, -1) if n not in descriptor.fields_by_number)
    columns.field.add(
        name="boundaries",
        number=next(numbers),
        label=_Field.LABEL_REPEATED,
        type=_Field.TYPE_FIXED32,
    )
    columns.field.add(name="prefix", number=next(numbers), type=_Field.TYPE_BYTES)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Columns"))
