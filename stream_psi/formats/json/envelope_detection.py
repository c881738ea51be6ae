"""Recognizes well-known envelopes where rows should be, to name the setting that opens them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from stream_psi.formats.base import MessageRejectedError
from stream_psi.formats.column_extractor import resolve_path
from stream_psi.formats.field_path import FieldPath, format_path
from stream_psi.formats.json.parser import parse_lenient


class _Envelope(NamedTuple):
    description: str
    marker: bytes  # Searched for before the message is parsed.
    keys: tuple[str, ...]
    rows_key: str | None


_ENVELOPES = (
    _Envelope("a Kafka Connect envelope", b'"payload"', ("payload", "schema"), "payload"),
    _Envelope("a Debezium envelope", b'"after"', ("after", "op"), "after"),
    _Envelope("a CloudEvent", b'"specversion"', ("specversion",), "data"),
    _Envelope("a KServe request", b'"instances"', ("instances",), None),
    _Envelope("a KServe request", b'"datatype"', ("inputs",), None),
)


def detect_envelopes(
    payloads: Sequence[bytes], rows_path: FieldPath
) -> dict[int, MessageRejectedError]:
    """Return, by index, an error for each payload that holds an envelope at `rows_path`."""
    errors = {}
    for description, marker, keys, rows_key in _ENVELOPES:
        fix = f"rows_at: {format_path((*rows_path, rows_key))}" if rows_key else "format: kserve"
        for index, payload in enumerate(payloads):
            if marker in payload and any(
                row.keys() >= set(keys) for row in _parse_rows(payload, rows_path)
            ):
                errors[index] = MessageRejectedError(
                    f"holds {description} where a row should be; set {fix}"
                )
    return errors


def _parse_rows(payload: bytes, rows_path: FieldPath) -> list[dict[str, Any]]:
    return [
        row
        for envelope in _to_list(parse_lenient(payload))
        for row in _to_list(resolve_path(envelope, rows_path))
        if isinstance(row, dict)
    ]


def _to_list(document: object) -> list[Any]:
    return document if isinstance(document, list) else [document]
