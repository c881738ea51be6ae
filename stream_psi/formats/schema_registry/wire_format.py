"""The base of formats whose schema is a local file, or is named by each message.

A message names its schema in its first bytes or in the header `__value_schema_id`: a 0 and a
4-byte id, or a 1 and a 16-byte GUID.
"""

import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, Protocol
from uuid import UUID

import numpy as np

from stream_psi.config import MonitorConfig
from stream_psi.data.batch import IntArray
from stream_psi.errors import InputError
from stream_psi.formats.base import (
    FormatDecoder,
    Headers,
    MessageRejectedError,
    Payloads,
    get_header_values,
)
from stream_psi.formats.column_builder import ColumnBuilder
from stream_psi.formats.projection import Projection
lazy from stream_psi.formats.schema_registry.client import RegistryClient

# A replica of the registry may not have a new schema yet.
UNKNOWN_SCHEMA_TTL_S = 10.0
# For a schema with a list or map of records, in which one or two bytes can be a whole record.
MAX_LIST_MESSAGE_BYTES = 4 * 2**20
LIST_SIZE_ERROR = MessageRejectedError(
    f"lists records and is over {MAX_LIST_MESSAGE_BYTES} bytes; publish smaller batches",
    "too_large",
)
_SCHEMA_HEADER = "__value_schema_id"
_ID_SIZES = {b"\0": 5, b"\1": 17}
_MAX_CACHED_SCHEMAS = 1000
_HINTS_BY_PREFIX = {
    b"\0\0": "if it starts with a schema id, set registry.url",
    b"Obj\1": "it is an Avro container file, so have the producer write one datum per message",
    b"\xc3\1": "it is in Avro's single-object encoding, so have the producer write the datum alone",
    b'{"': "it is JSON, so set format: json",
}


class ReadMessages(Protocol):
    """Decodes the messages `ids`, which have one type, from byte `offset` of each payload."""

    def __call__(
        self, builder: ColumnBuilder, ids: IntArray, payloads: Sequence[bytes], offset: int
    ) -> None: ...


class FramedDecoder[Schema](FormatDecoder):
    """Groups messages by schema, and decodes each group at once.

    Args:
        projection: The paths to read.
        monitor: Supplies the registry's settings.
    """

    read_unframed: ReadMessages  # For messages without a schema id, if there is no registry.

    def __init__(self, projection: Projection, monitor: MonitorConfig) -> None:
        super().__init__(projection)
        self._registry = None
        if monitor.registry:
            subject = monitor.registry.subject or (monitor.topic and f"{monitor.topic}-value")
            self._registry = RegistryClient(monitor.registry, monitor.format.upper(), subject)
            self.needs_headers = True
        self._schemas: dict[bytes, Schema] = {}
        self._unknown_schemas: dict[bytes, tuple[float, str]] = {}

    @abstractmethod
    def fetch_schema(self, registry: RegistryClient, key: int | str) -> Schema:
        """Fetch and compile the schema with the id or GUID `key`."""

    @abstractmethod
    def get_reader(self, schema: Schema, selector: bytes) -> ReadMessages:
        """Return the reader for the type of `schema` that `selector` names."""

    def measure_selector(self, frame: bytes, offset: int) -> int:
        """Return the size of the type selector at `offset`, which follows the schema id."""
        return 0

    def decode(
        self, payloads: Sequence[bytes], headers: Sequence[Headers], builder: ColumnBuilder
    ) -> None:
        if self._registry is None:
            self.read_unframed(builder, builder.payload_ids, payloads, 0)
            for index, error in builder.errors.items():
                if error.reason == "malformed":
                    hint = _suggest_fix(payloads[index], "check schema_file")
                    builder.errors[index] = MessageRejectedError(f"{error.cause}; {hint}")
            return
        for (frame, offset), indices in self._group_by_frame(payloads, headers).items():
            ids = np.array(indices) if isinstance(indices, list) else builder.payload_ids
            group = payloads
            if len(ids) < len(payloads):
                group = Payloads(map(payloads.__getitem__, indices))  # type: ignore[assignment]
            if not frame:
                for index, payload in zip(indices, group, strict=True):
                    hint = _suggest_fix(payload, "for such messages, set schema_file, not registry")
                    builder.errors[index] = MessageRejectedError(f"has no schema id; {hint}")
                continue
            id_size = _ID_SIZES[frame[:1]]
            try:
                schema = self._get_schema(self._registry, frame[:id_size])
                read_messages = self.get_reader(schema, frame[id_size:])
            except MessageRejectedError as error:
                builder.reject(self.projection.root, ids, error)
            else:
                read_messages(builder, ids, group, offset)

    def _group_by_frame(
        self, payloads: Sequence[bytes], headers: Sequence[Headers]
    ) -> dict[tuple[bytes, int], Sequence[int]]:
        """Return the message indices by frame and offset of the body. No frame is b""."""
        header_values = get_header_values(headers, _SCHEMA_HEADER)
        frame = self._parse_frame(payloads[0])
        is_shared = not any(header_values) and self._is_complete(frame)
        if is_shared and all(map(bytes.startswith, payloads, repeat(frame), strict=False)):
            return {(frame, len(frame)): range(len(payloads))}
        groups: defaultdict[tuple[bytes, int], list[int]] = defaultdict(list)
        complete_frames: set[bytes] = set()
        for index, (payload, header) in enumerate(zip(payloads, header_values, strict=True)):
            data = header if isinstance(header, bytes) else payload
            frame = data[: len(frame)]  # Frames usually have one size.
            if frame not in complete_frames:
                frame = self._parse_frame(data)
                if self._is_complete(frame):
                    complete_frames.add(frame)
            groups[frame, 0 if isinstance(header, bytes) else len(frame)].append(index)
        return dict(groups)

    def _is_complete(self, frame: bytes) -> bool:
        """Return whether `frame` is the frame of all data that starts with it."""
        return bool(frame) and self._parse_frame(frame + b"\0") == frame

    def _parse_frame(self, data: bytes) -> bytes:
        id_size = _ID_SIZES.get(data[:1], 0)
        if not 0 < id_size <= len(data):
            return b""
        return data[: id_size + self.measure_selector(data, id_size)]

    def _get_schema(self, registry: RegistryClient, schema_id: bytes) -> Schema:
        if schema_id in self._schemas:
            return self._schemas[schema_id]
        expiry_s, cause = self._unknown_schemas.get(schema_id, (0.0, ""))
        if time.monotonic() < expiry_s:
            raise MessageRejectedError(cause)
        is_guid = schema_id[0]
        key = (
            str(UUID(bytes=schema_id[1:]))
            if is_guid
            else int.from_bytes(schema_id[1:], signed=True)
        )
        if isinstance(key, int) and key < 0:  # The registry would answer as for a wrong URL.
            raise MessageRejectedError("has a negative schema id")
        try:
            schema = self.fetch_schema(registry, key)
        except MessageRejectedError as error:
            expiry_s = time.monotonic() + UNKNOWN_SCHEMA_TTL_S
            _add_to_cache(self._unknown_schemas, schema_id, (expiry_s, error.cause))
            raise
        _add_to_cache(self._schemas, schema_id, schema)
        return schema


def read_schema_file(path: Path) -> bytes:
    """Return the content of `schema_file`, or raise InputError."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"schema_file: {path}: {error.strerror}; paths are relative to the config file"
        ) from None


def _suggest_fix(payload: bytes, default: str) -> str:
    hints = (hint for prefix, hint in _HINTS_BY_PREFIX.items() if payload.startswith(prefix))
    return next(hints, default)


def _add_to_cache(cache: dict[bytes, Any], key: bytes, value: object) -> None:
    if len(cache) >= _MAX_CACHED_SCHEMAS:
        del cache[next(iter(cache))]
    cache[key] = value
