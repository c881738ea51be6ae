"""`format: avro`: one datum per message, read by fastavro with the schema that it was written in.

docs/performance.md says why no faster library replaces fastavro.
"""

import math
from collections.abc import Sequence

from stream_psi.config import MonitorConfig
from stream_psi.data.batch import IntArray
from stream_psi.errors import InputError
from stream_psi.formats.avro.reader import MessageReader
from stream_psi.formats.avro.schema import AvroSchema
from stream_psi.formats.base import MessageRejectedError, get_sizes
from stream_psi.formats.projection import Projection
from stream_psi.formats.schema_registry.wire_format import (
    FramedDecoder,
    ReadMessages,
    read_schema_file,
)
lazy from stream_psi.formats.schema_registry.client import RegistryClient


class AvroDecoder(FramedDecoder[ReadMessages]):
    """Decodes Avro. A `schema_file` beside a registry is the reader's schema."""

    def __init__(self, projection: Projection, monitor: MonitorConfig) -> None:
        super().__init__(projection, monitor)
        if monitor.message_type:
            raise InputError("message_type is for format protobuf; remove it")
        self._reader_schema: AvroSchema | None = None
        self._min_row_sizes: set[float] = set()  # Of the schemas so far.
        if path := monitor.schema_file:
            text = read_schema_file(path)
            try:
                if monitor.registry:
                    self._reader_schema = AvroSchema([text], is_reader=True)
                else:
                    self.read_unframed = self._create_reader(AvroSchema([text]))
            except Exception as error:
                raise InputError(
                    f"schema_file: {path} is not a usable Avro schema (.avsc): {error}"
                ) from None

    def fetch_schema(self, registry: RegistryClient, key: int | str) -> ReadMessages:
        sources = registry.fetch_schemas(key)
        try:
            return self._create_reader(AvroSchema([source.text for source in sources]))
        except Exception:
            raise MessageRejectedError(
                f"has schema {key}, which is not a usable Avro schema"
            ) from None

    def get_reader(self, schema: ReadMessages, selector: bytes) -> ReadMessages:
        return schema

    def estimate_max_rows(self, payloads: Sequence[bytes]) -> IntArray | None:
        min_row_bytes = min(self._min_row_sizes, default=1)
        if min_row_bytes == math.inf:
            return None
        return (get_sizes(payloads) // int(min_row_bytes)).clip(1, self.projection.max_rows)

    def _create_reader(self, schema: AvroSchema) -> ReadMessages:
        reader = MessageReader(schema, self._reader_schema, self.projection)
        self._min_row_sizes.add(reader.min_row_bytes)
        return reader.read_messages
