"""Rewrites a writer's schema as one flat record, which fastavro reads several times faster.

fastavro's cost is per value, and a union costs three times a number. Most messages of a batch take
the same branch of a nullable field, and have the same vector lengths and map keys, and the same
length of a UUID or a code. These are then constant bytes. Adjacent constants, floating-point
numbers and strings of constant length merge into one `fixed` field.

A message that has all the constants, and ends where the flat record ends, has the same values
under both schemas. Any other message must be read with the writer's schema.
"""

from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from itertools import compress
from typing import Any

import fastavro
import numpy as np

from stream_psi.data.batch import (
    BoolArray,
    IntArray,
)
from stream_psi.formats.avro import flat_columns
from stream_psi.formats.avro.flat_columns import FlatColumns, Write, skip_value
from stream_psi.formats.avro.logical_types import get_timestamp_unit
from stream_psi.formats.avro.schema import (
    AvroSchema,
    create_union,
    get_branches,
    get_field_types,
    get_type_name,
)
from stream_psi.formats.column_builder import ColumnBuilder
from stream_psi.formats.column_extractor import concatenate
from stream_psi.formats.projection import ProjectionNode

_FLOAT_DTYPES: dict[str, np.dtype[Any]] = {"float": np.dtype("<f4"), "double": np.dtype("<f8")}
_MAX_FLATTENED_DEPTH = 16
_MAX_MAP_KEYS = 5000
# Fewer strings of one size may be the frequent levels of a field whose rare ones differ in size.
_MIN_DISTINCT_STRINGS = 4
_END_OF_BLOCKS = b"\0"


class FlatSchema:
    """A schema with the encoding of `schema` for messages that are structured like `samples`.

    Args:
        schema: The writer's schema, which must not be recursive.
        root: The root of the projection.
        samples: At least one datum of `schema`.
        offset: The number of bytes before the datum.

    Attributes:
        parsed: The flat record, for fastavro.
    """

    def __init__(
        self, schema: AvroSchema, root: ProjectionNode, samples: Sequence[Any], offset: int
    ) -> None:
        self._schema = schema
        self._field_types: list[Any] = []
        self._fixed_indices: list[int] = []
        self._fixed_size = 0
        self._constants: dict[int, int] = {}  # Byte values by offset in `FlatColumns.fixed_bytes`.
        self._add_fixed(offset)
        self._write = self._add_value(schema.datum_type, root, samples, 0)
        fields = [
            {"name": str(index), "type": field_type}
            for index, field_type in enumerate(self._field_types)
        ]
        self.parsed = schema.parsed | {"fields": fields}

    def write_records(
        self, builder: ColumnBuilder, ids: IntArray, records: Sequence[dict[str, Any]]
    ) -> BoolArray:
        """Write the `records` that have the expected constants, and return which they are.

        Args:
            builder: Receives the values.
            ids: The message of each record.
            records: At least one whole message, as read with `parsed`.
        """
        width = len(self._field_types)
        values = concatenate(map(dict.values, records))
        fields = [values[index::width] for index in range(width)]
        fixed_bytes = np.hstack(
            [
                np.frombuffer(b"".join(fields[index]), np.uint8).reshape(len(records), -1)
                for index in self._fixed_indices
            ]
        )
        expected_bytes = np.array(list(self._constants.values()), np.uint8)
        is_match: BoolArray = (fixed_bytes[:, list(self._constants)] == expected_bytes).all(axis=1)
        if not is_match.all():
            selectors = is_match.tolist()
            fields = [list(compress(field, selectors)) for field in fields]
            fixed_bytes = fixed_bytes[is_match]
        if is_match.any():
            self._write(builder, ids[is_match], FlatColumns(fields, fixed_bytes))
        return is_match

    def _add_value(
        self, schema: Any, node: ProjectionNode | None, samples: Sequence[Any], depth: int
    ) -> Write:
        """Append the fields for one value of `schema`. `node` is None if it is not read."""
        schema = self._schema.resolve(schema)
        has_logical_type = isinstance(schema, dict) and "logicalType" in schema
        write: Write | None = None
        match None if has_logical_type else get_type_name(schema):
            case "null":
                write = partial(flat_columns.write_nulls, node) if node else skip_value
            case "float" | "double" as type_name if _is_leaf(node):
                dtype = _FLOAT_DTYPES[type_name]
                start = self._add_fixed(dtype.itemsize)
                write = (
                    partial(flat_columns.write_floats, node, dtype, start) if node else skip_value
                )
            case "string":
                write = self._add_string(node, samples)
            case "union":
                write = self._add_branch(schema, node, samples, depth)
            case "array":
                write = self._add_vector(schema, node, samples)
            case "record" | "map" if depth < _MAX_FLATTENED_DEPTH:
                write = self._add_object(schema, node, samples, depth)
        return write or self._add_field(schema, node)

    def _add_string(self, node: ProjectionNode | None, samples: Sequence[str]) -> Write | None:
        """Append a level or an unread string, if it has one size in all `samples`."""
        if not _is_leaf(node) or (node and node.column_type != "level"):
            return None
        distinct_samples = set(samples)
        size, *other_sizes = {len(sample.encode()) for sample in distinct_samples}
        if other_sizes or len(distinct_samples) < _MIN_DISTINCT_STRINGS:
            return None
        self._add_constant(_encode("long", size))
        start = self._add_fixed(size)
        return partial(flat_columns.write_fixed_levels, node, start, size) if node else skip_value

    def _add_branch(
        self, schema: Any, node: ProjectionNode | None, samples: Sequence[Any], depth: int
    ) -> Write | None:
        """Append one branch of a union, if it is the only one that `samples` can have taken."""
        is_null = {sample is None for sample in samples}
        indices = [
            index
            for index, branch in enumerate(get_branches(schema))
            if (get_type_name(branch) == "null") in is_null
        ]
        if len(indices) > 1:
            return None
        self._add_constant(_encode("long", indices[0]))
        return self._add_value(schema[indices[0]], node, samples, depth)

    def _add_object(
        self, schema: Any, node: ProjectionNode | None, samples: Sequence[Any], depth: int
    ) -> Write | None:
        """Append the members of a record, or of a map whose keys are the same in all `samples`."""
        if node and node.column_type:
            return None
        is_map = "values" in schema
        if is_map:
            if not 0 < len(samples[0]) <= _MAX_MAP_KEYS or len(set(map(tuple, samples))) > 1:
                return None
            member_types = dict.fromkeys(samples[0], schema["values"])
            self._add_constant(_encode("long", len(member_types)))
        else:
            member_types = get_field_types(schema)
            if len(member_types) < len(schema["fields"]):  # fastavro allows a repeated name.
                return None
        children = (node.element or node).children if node else {}
        writers = []
        for key, member_type in member_types.items():
            if is_map:
                self._add_constant(_encode("string", key))
            members = [sample[key] for sample in samples]
            writers.append(self._add_value(member_type, children.get(key), members, depth + 1))
        if is_map:
            self._add_constant(_END_OF_BLOCKS)
        return partial(flat_columns.write_object, node, writers) if node else skip_value

    def _add_vector(
        self, schema: Any, node: ProjectionNode | None, samples: Sequence[Any]
    ) -> Write | None:
        """Append an array of floating-point numbers, if it has one length in all `samples`."""
        dtype = _FLOAT_DTYPES.get(get_type_name(schema["items"]))
        length = len(samples[0])
        if dtype is None or not length or len(set(map(len, samples))) > 1:
            return None
        if node and (
            node.element
            or node.column_type not in (None, "vector")
            or not all(map(_is_leaf, node.children.values()))
        ):
            return None
        self._add_constant(_encode("long", length))
        start = self._add_fixed(length * dtype.itemsize)
        self._add_constant(_END_OF_BLOCKS)
        return (
            partial(flat_columns.write_vectors, node, dtype, start, length) if node else skip_value
        )

    def _add_field(self, schema: Any, node: ProjectionNode | None) -> Write:
        """Append a value that fastavro reads as a field of its own."""
        index = len(self._field_types)
        if node is None:
            self._field_types.append(_simplify_unread(schema))
            return skip_value
        write: Callable[..., None] = flat_columns.write_documents
        match node.column_type if _is_leaf(node) else None:
            case "number":
                write = flat_columns.write_numbers
            case "level" if schema == "string":
                write = flat_columns.write_levels
                schema = "bytes"
            case "time" if unit := get_timestamp_unit(schema):
                write = partial(flat_columns.write_timestamps, unit)
                schema = "long"
        self._field_types.append(schema)
        return partial(write, node, index)

    def _add_constant(self, data: bytes) -> None:
        self._constants.update(enumerate(data, self._add_fixed(len(data))))

    def _add_fixed(self, size: int) -> int:
        """Append `size` bytes, and return their offset in `FlatColumns.fixed_bytes`."""
        if len(self._field_types) - 1 not in self._fixed_indices[-1:]:
            self._fixed_indices.append(len(self._field_types))
            self._field_types.append({"type": "fixed", "size": 0})
        self._field_types[-1]["size"] += size
        self._fixed_size += size
        return self._fixed_size - size


def _is_leaf(node: ProjectionNode | None) -> bool:
    return node is None or not (node.children or node.element)


def _encode(type_name: str, value: object) -> bytes:
    stream = BytesIO()
    fastavro.schemaless_writer(stream, type_name, value)
    return stream.getvalue()


def _simplify_unread(schema: Any) -> Any:
    """Return the type with the encoding of `schema` that is cheapest to read."""
    match get_type_name(schema):
        case "union":
            return create_union(map(_simplify_unread, get_branches(schema)))
        case "string" | "bytes":
            return "bytes"
        case "int" | "long":
            return "long"
    return schema
