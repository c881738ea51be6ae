"""Reads the Avro messages of one writer's schema with fastavro."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from itertools import compress, repeat
from typing import Any

import fastavro
import numpy as np
from fastavro import _read_py
from fastavro.read import SchemaResolutionError

from stream_psi import limits
from stream_psi.data.batch import BoolArray, IntArray
from stream_psi.data.iteration import extend_and_yield_failures
from stream_psi.formats.avro.flat_schema import FlatSchema
from stream_psi.formats.avro.schema import (
    DATUM_FIELD,
    AvroSchema,
    get_branches,
    get_field_types,
    get_type_name,
)
from stream_psi.formats.avro.size_limits import LimitedSchema, measure_listed_row
from stream_psi.formats.base import MessageRejectedError, create_nesting_error, get_sizes
from stream_psi.formats.column_builder import ColumnBuilder
from stream_psi.formats.column_extractor import extract_documents
from stream_psi.formats.projection import Projection, ProjectionNode
from stream_psi.formats.schema_registry.wire_format import LIST_SIZE_ERROR, MAX_LIST_MESSAGE_BYTES

# Fewer messages do not repay reading the samples twice, and building a flat schema.
MIN_FLATTENED_MESSAGES = 128
_SAMPLE_COUNT = 32


class MessageReader:
    """Implements `ReadMessages` for one schema.

    Args:
        schema: The writer's schema.
        reader_schema: The schema that supplies defaults and aliases, if there is one.
        projection: The paths to read.

    Attributes:
        min_row_bytes: A lower bound on the size of a listed row; inf if the schema lists none.
    """

    def __init__(
        self, schema: AvroSchema, reader_schema: AvroSchema | None, projection: Projection
    ) -> None:
        self._schema = schema
        self._projection = projection
        self._reader_schema = None
        self.min_row_bytes = measure_listed_row(schema, schema.datum_type, projection.root)
        # Schema resolution is slow, so it is skipped where it has no effect.
        if reader_schema and not _are_read_alike(schema, reader_schema, projection.root):
            self._reader_schema = reader_schema.parsed
            self.min_row_bytes = 1 if schema.has_array else math.inf
        self._can_flatten = not (
            schema.is_recursive or self._reader_schema or projection.row.is_wildcard
        )
        # Each item of a list takes at least one byte, so a smaller message is within the limits.
        self._max_unchecked_bytes = (
            projection.max_rows if schema.lists_containers else limits.MAX_MESSAGE_BYTES
        )
        # The compiled reader has no depth limit, so deep recursion would overflow the C stack.
        self._read: Any = (_read_py if schema.is_recursive else fastavro).schemaless_reader

    def read_messages(
        self, builder: ColumnBuilder, ids: IntArray, payloads: Sequence[bytes], offset: int
    ) -> None:
        """See `ReadMessages`."""
        if self._can_flatten and len(ids) >= MIN_FLATTENED_MESSAGES:
            is_pending = ~self._read_flattened(builder, ids, payloads, offset)
            ids = ids[is_pending]
            payloads = list(map(payloads.__getitem__, np.flatnonzero(is_pending).tolist()))
        if len(ids):
            documents = [self._read_datum(payload, offset) for payload in payloads]
            extract_documents(builder, self._projection.root, ids, documents)

    def _read_flattened(
        self, builder: ColumnBuilder, ids: IntArray, payloads: Sequence[bytes], offset: int
    ) -> BoolArray:
        """Read the messages that are structured like a sample, and return which they are."""
        is_read = np.zeros(len(ids), np.bool_)
        sizes = get_sizes(payloads)
        if sizes.max() > self._max_unchecked_bytes:
            return is_read
        sample_indices = np.linspace(0, len(ids) - 1, _SAMPLE_COUNT, dtype=np.int64).tolist()
        samples = [self._read_datum(payloads[index], offset) for index in sample_indices]
        samples = [sample for sample in samples if not isinstance(sample, MessageRejectedError)]
        if not samples:
            return is_read
        flat_schema = FlatSchema(self._schema, self._projection.root, samples, offset)

        streams = list(map(BytesIO, payloads))
        pending = map(self._read, streams, repeat(flat_schema.parsed), strict=False)
        records: list[Any] = []
        failed_indices = []
        for index in extend_and_yield_failures(records, pending, Exception):
            failed_indices.append(index)
            records.append(None)
        is_read = np.fromiter(map(BytesIO.tell, streams), np.int64, len(streams)) == sizes
        is_read[failed_indices] = False
        if is_read.any():
            records = list(compress(records, is_read.tolist()))
            is_read[is_read] = flat_schema.write_records(builder, ids[is_read], records)
        return is_read

    def _read_datum(self, payload: bytes, offset: int) -> Any:
        """Return the datum at `offset`, or a MessageRejectedError."""
        if self._schema.lists_containers and len(payload) - offset > MAX_LIST_MESSAGE_BYTES:
            return LIST_SIZE_ERROR
        try:
            if self._reader_schema:
                # It may be another event type than the reader's schema describes.
                with suppress(SchemaResolutionError):
                    return self._read_with_schema(payload, offset, self._reader_schema)
            return self._read_with_schema(payload, offset, None)
        except MessageRejectedError as error:
            return error.clear_traceback()
        except RecursionError:
            return create_nesting_error(limits.MAX_MESSAGE_NESTING)
        except Exception as error:  # Its type depends on where the bytes stop matching.
            return MessageRejectedError(f"does not match its Avro schema ({type(error).__name__})")

    def _read_with_schema(self, payload: bytes, offset: int, reader_schema: Any) -> Any:
        writer_schema = self._schema.parsed
        if len(payload) > self._max_unchecked_bytes:
            self._limited_schema.reset_counts()
            writer_schema = self._limited_schema.parsed
        stream = BytesIO(payload)
        stream.seek(offset)
        record = self._read(stream, writer_schema, reader_schema, handle_unicode_errors="replace")
        if stream.tell() != len(payload):
            return MessageRejectedError("does not match its Avro schema (bytes are left over)")
        return record[DATUM_FIELD]

    @cached_property
    def _limited_schema(self) -> LimitedSchema:
        return LimitedSchema(self._schema, self._projection)


def _are_read_alike(writer: AvroSchema, reader: AvroSchema, root: ProjectionNode) -> bool:
    """Return whether the two schemas are known to have the same types at every path of `root`."""

    def compare_types(writer_type: Any, reader_type: Any, node: ProjectionNode) -> bool:
        if node.is_wildcard:
            return False
        writer_type = writer.resolve(writer_type)
        reader_type = reader.resolve(reader_type)
        match get_type_name(writer_type), get_type_name(reader_type):
            case "union", "union" if len(get_branches(writer_type)) == len(reader_type):
                branches = zip(get_branches(writer_type), reader_type, strict=True)
                return all(compare_types(*pair, node) for pair in branches)
            case "enum", "enum":
                return set(writer_type["symbols"].values()) <= set(reader_type["symbols"])
            case ("array", "array") | ("map", "map"):
                key = "items" if "items" in writer_type else "values"
                members = [*(node.element or node).children.values()]
                if node.element and key == "items":
                    members = [node.element]
                return all(
                    compare_types(writer_type[key], reader_type[key], member) for member in members
                )
            case "record", "record" if not node.column_type:
                writer_fields = get_field_types(writer_type)
                reader_fields = get_field_types(reader_type)
                return all(
                    compare_types(writer_fields.get(key), reader_fields.get(key), child)
                    for key, child in (node.element or node).children.items()
                )
        return bool(writer_type == reader_type)

    return compare_types(writer.datum_type, reader.datum_type, root)
