"""Avro's logical types, and Debezium's. A value outside its type is invalid, and keeps its row.

The readers are registered under prefixed names, so that fastavro is unchanged for other code in
the process.
"""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

import fastavro
from fastavro import _read_py

from stream_psi.data import timezones
from stream_psi.data.value_parser import INVALID, decode_decimal

# Takes the raw value, the writer's schema and the reader's schema.
type _LogicalReader = Callable[[Any, Any, Any], object]

_PREFIX = "stream-psi:"
_TIMESTAMP_UNITS = {f"{_PREFIX}timestamp-millis": "ms", f"{_PREFIX}timestamp-micros": "us"}
_DEBEZIUM_TYPES = {
    "io.debezium.time.Date": "date",
    "io.debezium.data.VariableScaleDecimal": "decimal",
}


def rename_logical_type(schema: dict[str, Any]) -> dict[str, Any]:
    """Make one JSON object of a schema use this module's reader, if it has a logical type."""
    name = schema.get("logicalType") or _DEBEZIUM_TYPES.get(str(schema.get("connect.name")))
    return schema | {"logicalType": f"{_PREFIX}{name}"} if name else schema


def get_timestamp_unit(schema: Any) -> str | None:
    """Return the datetime64 unit of a parsed `schema` that is a UTC timestamp, or else None."""
    is_long = isinstance(schema, dict) and schema["type"] == "long"
    return _TIMESTAMP_UNITS.get(schema.get("logicalType")) if is_long else None


def register_reader(type_names: Iterable[str], name: str, read: _LogicalReader) -> str:
    """Make fastavro call `read` for a logical type, and return its value of `logicalType`.

    Args:
        type_names: The Avro types that it annotates.
        name: The name of the logical type.
        read: Converts each value.
    """
    for registry in (fastavro.read.LOGICAL_READERS, vars(_read_py)["LOGICAL_READERS"]):
        registry |= {f"{type_name}-{_PREFIX}{name}": read for type_name in type_names}
    return f"{_PREFIX}{name}"


def _catch_range_errors(read: _LogicalReader) -> _LogicalReader:
    def read_or_invalid(value: Any, writer_schema: Any, reader_schema: Any) -> object:
        try:
            return read(value, writer_schema, reader_schema)
        except ValueError, ArithmeticError:
            return value if isinstance(value, str) else INVALID

    return read_or_invalid


def _register_readers() -> None:
    readers: dict[str, _LogicalReader] = {
        **fastavro.read.LOGICAL_READERS,
        **dict.fromkeys(
            ("bytes-decimal", "fixed-decimal"),
            lambda value, schema, _: decode_decimal(value, schema.get("scale", 0)),
        ),
        "record-decimal": lambda value, *_: decode_decimal(value["value"], value["scale"]),
        # fastavro would leave it an integer, which is parsed as UTC.
        "long-local-timestamp-nanos": lambda value, *_: (
            timezones.NAIVE_EPOCH + timedelta(microseconds=value // 1000)
        ),
    }
    for key, read in readers.items():
        type_name, _, name = key.partition("-")
        register_reader([type_name], name, _catch_range_errors(read))


_register_readers()
