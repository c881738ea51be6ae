"""Decoding of messages into row batches, and encoding of rows for `stream-psi send`.

A `MonitorQuery` says what a monitor reads, and a `Projection` merges the queries that share one
parse. A `FormatDecoder` writes the projected values to a `ColumnBuilder`, and `DecoderGroup`
selects each monitor's rows from the result. To add a format, subclass `FormatDecoder` and add it
to `factory.py`.
"""

lazy from stream_psi.formats.base import DecoderUnavailableError, Headers, Payloads
lazy from stream_psi.formats.json.encoder import EncodedMessage, create_encoder
lazy from stream_psi.formats.record_decoder import RecordDecoder, discover_fields
lazy from stream_psi.formats.records import DecodedRecords, Rejection
lazy from stream_psi.formats.shared_decoder import DecoderInput, SharedDecoder

__all__ = [
    "DecodedRecords",
    "DecoderInput",
    "DecoderUnavailableError",
    "EncodedMessage",
    "Headers",
    "Payloads",
    "RecordDecoder",
    "Rejection",
    "SharedDecoder",
    "create_encoder",
    "discover_fields",
]
