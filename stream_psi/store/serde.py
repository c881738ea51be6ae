"""Stored records as text and bytes. Their keys are in `storage_format`.

A stream's state is JSON. Everything that holds arrays is MessagePack, compressed with zlib.
"""

import zlib
from typing import Any

import msgspec
import numpy as np

from stream_psi import storage_format
from stream_psi.drift.result import WindowResult
from stream_psi.drift.sudden_evidence import SuddenEvidence
from stream_psi.storage_format import RecordFormat
from stream_psi.streaming.alerts.state import AlertState, WindowAlertState
from stream_psi.streaming.state import StreamState

_ARRAY_TYPE_CODE = 1  # The MessagePack extension type of [dtype, shape, bytes].
_COMPRESSION_LEVEL = 1


def serialize(value: object) -> bytes:
    """Encode a record, an array, or any nesting of those in lists and dictionaries."""
    encoded = msgspec.msgpack.encode(value, enc_hook=_encode_array)
    return zlib.compress(encoded, _COMPRESSION_LEVEL)


def deserialize(content: bytes) -> Any:
    """Decode the output of `serialize`. Records become dictionaries, and arrays are read-only."""
    return msgspec.msgpack.decode(zlib.decompress(content), ext_hook=_decode_array)


def deserialize_result(content: bytes) -> WindowResult:
    """Raises MissingKeyError if a required key is absent."""
    fields = _select_fields(storage_format.RESULT_RECORD, deserialize(content))
    if fields.get("evidence") is not None:
        fields["evidence"] = msgspec.convert(fields["evidence"], tuple[SuddenEvidence, ...])
    return WindowResult(**fields)


def deserialize_alert_state(content: bytes) -> WindowAlertState:
    """Raises MissingKeyError if a required key is absent."""
    fields = _select_fields(storage_format.WINDOW_ALERT_RECORD, deserialize(content))
    for name in ("current", "previous"):
        fields[name] = AlertState(**_select_fields(storage_format.ALERT_RECORD, fields[name]))
    for name in ("cause_share", "cause_reference_share"):
        fields.setdefault(name, np.full_like(fields["cause_psi"], np.nan))
    return WindowAlertState(**fields)


def serialize_state(state: StreamState) -> str:
    return msgspec.json.encode(state).decode()


def deserialize_state(content: str) -> StreamState:
    """Raises MissingKeyError if a required key is absent."""
    stored = msgspec.json.decode(content)
    storage_format.STREAM_RECORD.validate_keys(stored)
    for partition in stored["partitions"].values():
        storage_format.PARTITION_RECORD.validate_keys(partition)
    for window in stored["windows"].values():
        storage_format.WINDOW_RECORD.validate_keys(window)
    return msgspec.convert(stored, StreamState, str_keys=True)


def _select_fields(record: RecordFormat, stored: dict[str, Any]) -> dict[str, Any]:
    record.validate_keys(stored)
    return {name: stored[key] for name, key in record.keys.items() if key in stored}


def _encode_array(array: Any) -> Any:
    if isinstance(array, np.generic):
        return array.item()
    content = msgspec.msgpack.encode([array.dtype.str, array.shape, array.tobytes()])
    return msgspec.msgpack.Ext(_ARRAY_TYPE_CODE, content)


def _decode_array(_type_code: int, data: memoryview) -> Any:
    dtype, shape, content = msgspec.msgpack.decode(data)
    return np.frombuffer(content, dtype).reshape(shape)
