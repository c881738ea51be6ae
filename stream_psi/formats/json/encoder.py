"""Encodes rows as JSON messages, one per row, in the shape that a monitor decodes."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from stream_psi.config import MonitorConfig
from stream_psi.data.batch import Column, DictionaryColumn, RowBatch, to_list
from stream_psi.data.value_parser import INVALID, normalize_scalar
from stream_psi.errors import InputError
from stream_psi.formats.decoder_group import DecoderGroup
from stream_psi.formats.field_path import FieldPath, FieldReference, format_path, parse_list_index
from stream_psi.formats.kserve.bodies import BodySettings
from stream_psi.formats.query import MonitorQuery, parse_rows_path

type EncodedMessage = tuple[bytes, list[tuple[str, bytes]] | None]
type _GetValues = Callable[[RowBatch], Iterable[object]]
type _Template = dict[str, _Template | _GetValues]

_MAX_LIST_LENGTH = 10_000  # A larger index is written as an object's key.
_encode_json = msgspec.json.Encoder(enc_hook=str).encode


def create_encoder(monitor: MonitorConfig, names: Sequence[str]) -> Encoder:
    """Return a function from a `RowBatch` to one (value, headers) pair per row.

    Args:
        monitor: The monitor that must be able to decode the messages.
        names: The columns to write.

    Raises:
        InputError: The monitor's format cannot be written, or its settings are not valid.
    """
    if monitor.format not in ("json", "kserve"):
        raise InputError(
            f"only json and kserve can be sent; publish {monitor.format} with your own producer"
        )
    query = MonitorQuery(monitor, dict.fromkeys(names, "any"))
    DecoderGroup([query])  # Validates the format settings.
    return Encoder(query)


class Encoder:
    """Writes the columns and the `where` values of `query` at their paths."""

    def __init__(self, query: MonitorQuery) -> None:
        self._template: _Template = {}
        self._headers: dict[str, _GetValues] = {}
        self._row_path = parse_rows_path(query.monitor)
        self._body_key: str | None = None
        self._indices_by_column: dict[str, str] = {}
        self._object_paths = {(), self._row_path}  # Never lists, even if their keys are digits.
        if query.monitor.format == "kserve":
            self._configure_kserve(query)
        written_references = set()
        for name, (reference, *_) in query.lookups.items():
            if reference not in written_references:
                written_references.add(reference)
                self._add_field(reference, _create_column_getter(name))
        for condition in query.conditions:
            # A row keeps its own value, so that the monitor filters it as it would in production.
            if written_references.isdisjoint(condition.lookup) and condition.values:
                self._add_field(condition.lookup[-1], _create_constant(condition.values[0]))

    def __call__(self, rows: RowBatch) -> list[EncodedMessage]:
        payloads = map(_encode_json, self._build_documents(self._template, rows, ()))
        if not self._headers:
            return [(payload, None) for payload in payloads]
        header_rows = zip(*(get_values(rows) for get_values in self._headers.values()), strict=True)
        headers = (
            [
                (name, str(value).encode(errors="replace"))
                for name, value in zip(self._headers, values, strict=True)
                if value is not None
            ]
            for values in header_rows
        )
        return list(zip(payloads, headers, strict=True))

    def _configure_kserve(self, query: MonitorQuery) -> None:
        settings = BodySettings.from_query(query)
        is_response = settings.selects_responses or "predictions" in settings.read_keys
        self._body_key = "predictions" if is_response else "instances"
        self._row_path = (*self._row_path, self._body_key, "0")
        written_keys = {path[0] for (scope, path), *_ in query.lookups.values() if scope == "row"}
        if written_keys <= set(settings.columns):
            for index, name in enumerate(settings.columns):
                self._indices_by_column[name] = str(index)
                if name not in written_keys:
                    self._set_path((*self._row_path, str(index)), _create_constant(None))

    def _add_field(self, reference: FieldReference, get_values: _GetValues) -> None:
        scope, path = reference
        if scope == "header":
            self._headers[path[0]] = get_values
        elif scope == "message":
            self._set_path(path, get_values)
        elif path[0] == self._body_key:
            self._set_path((*self._row_path, *path[1:]), get_values)
        else:
            key = self._indices_by_column.get(path[0], path[0])
            self._set_path((*self._row_path, key, *path[1:]), get_values)

    def _set_path(self, path: FieldPath, get_values: _GetValues) -> None:
        template: Any = self._template
        for key in path[:-1]:
            template = template.setdefault(key, {}) if isinstance(template, dict) else None
        if not isinstance(template, dict) or path[-1] in template:
            raise InputError(
                f"fields: {format_path(path)} is inside another field, or holds one; "
                "a message cannot have both"
            )
        template[path[-1]] = get_values

    def _build_documents(
        self, template: _Template | _GetValues, rows: RowBatch, path: FieldPath
    ) -> Iterable[object]:
        if not isinstance(template, dict):
            return template(rows)
        if not template:
            return repeat({}, rows.row_count)
        children = {
            key: self._build_documents(child, rows, (*path, key)) for key, child in template.items()
        }
        indices = [parse_list_index(key) for key in template]
        length = 1 + max(_MAX_LIST_LENGTH if index is None else index for index in indices)
        if path not in self._object_paths and length <= _MAX_LIST_LENGTH:
            items = (children.get(str(i), repeat(None, rows.row_count)) for i in range(length))
            return zip(*items, strict=True)
        keys = list(children)
        return (
            dict(zip(keys, values, strict=True)) for values in zip(*children.values(), strict=True)
        )


def _create_constant(value: object) -> _GetValues:
    return lambda rows: repeat(value, rows.row_count)


def _create_column_getter(name: str) -> _GetValues:
    return lambda rows: _to_json_values(rows.columns[name])


def _to_json_values(column: Column) -> Sequence[object]:
    if isinstance(column, DictionaryColumn):
        return to_list(DictionaryColumn(_to_json_values(column.values), column.codes))
    is_numeric = isinstance(column, np.ndarray) and column.dtype.kind in "fiub"
    if is_numeric and not np.isinf(np.asarray(column)).any():
        return to_list(column)
    return list(map(_to_json_value, to_list(column)))


def _to_json_value(value: object) -> object:
    """Return a JSON value that `ValueParser` parses as it would `value`."""
    if isinstance(value, np.ndarray) and value.ndim:
        return value.tolist()
    scalar = normalize_scalar(value)
    if scalar is INVALID:
        return value if isinstance(value, list | tuple | dict) else str(value)
    if scalar is None or isinstance(scalar, int):
        return scalar
    return scalar if isinstance(scalar, float) and not math.isinf(scalar) else str(scalar)
