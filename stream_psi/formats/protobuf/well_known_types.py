"""Protobuf messages that stand for one value or for a JSON document.

A value outside its type's range is INVALID, and keeps its row.
"""

from collections.abc import Callable, Mapping
from datetime import date
from operator import itemgetter
from typing import Any

import numpy as np

from stream_psi.data.batch import Column, DictionaryColumn, dictionary_encode, to_list
from stream_psi.data.value_parser import INVALID, decode_decimal
from stream_psi.formats.columns import merge_fragments

# The column of each of a type's fields, by name.
type _Columns = Mapping[str, Any]

_WRAPPED_TYPES = (
    "Double",
    "Float",
    "Int64",
    "UInt64",
    "Int32",
    "UInt32",
    "Bool",
    "String",
    "Bytes",
)
_MIN_SECONDS = -62_135_596_800  # The start of the year 1.
_MAX_SECONDS = 253_402_300_799  # The end of the year 9999.


def convert_to_document(message: Any) -> Any:
    """Convert a message of one of DOCUMENT_TYPES. `json_format` would raise an error for NaN."""
    match message.DESCRIPTOR.name:
        case "Struct":
            return {key: convert_to_document(value) for key, value in message.fields.items()}
        case "ListValue":
            return list(map(convert_to_document, message.values))
    kind = message.WhichOneof("kind")
    if kind in (None, "null_value"):
        return None
    value = getattr(message, kind)
    return convert_to_document(value) if kind in ("struct_value", "list_value") else value


def _convert_timestamps(columns: _Columns) -> Column:
    seconds = columns["seconds"]
    is_valid = (seconds >= _MIN_SECONDS) & (seconds <= _MAX_SECONDS)
    microseconds = np.where(is_valid, seconds, 0) * 10**6 + columns["nanos"] // 1000
    times: Column = microseconds.astype("datetime64[us]")
    if is_valid.all():
        return times
    ids = np.arange(len(times))
    invalid_ids = ids[~is_valid]
    return merge_fragments([(ids, times), (invalid_ids, [INVALID] * len(invalid_ids))], len(ids))


def _convert_distinct(convert: Callable[..., object], *columns: Column) -> Column:
    """Call `convert` once for each distinct row of `columns`, with one argument per column."""
    encoded: Any = dictionary_encode(list(zip(*map(to_list, columns), strict=True)))
    values = []
    for arguments in encoded.values:
        try:
            values.append(convert(*arguments))
        except ValueError, ArithmeticError:
            values.append(INVALID)
    return DictionaryColumn(values, encoded.codes)


def _to_date(year: int, month: int, day: int) -> date | None:
    return date(year, month, day) if year or month or day else None


DOCUMENT_TYPES = tuple(f"google.protobuf.{name}" for name in ("Struct", "Value", "ListValue"))
SCALAR_CONVERTERS: dict[str, Callable[[_Columns], Column]] = {
    **{f"google.protobuf.{name}Value": itemgetter("value") for name in _WRAPPED_TYPES},
    "google.protobuf.Timestamp": _convert_timestamps,
    "google.protobuf.Duration": lambda columns: columns["seconds"] + columns["nanos"] / 1e9,
    "google.type.Date": lambda columns: _convert_distinct(
        _to_date, columns["year"], columns["month"], columns["day"]
    ),
    "google.type.Decimal": itemgetter("value"),
    "confluent.type.Decimal": lambda columns: _convert_distinct(
        decode_decimal, columns["value"], columns["scale"]
    ),
}
