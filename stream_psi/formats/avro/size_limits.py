"""Bounds the rows of a message, and stops fastavro before it has built all of a long list.

fastavro calls a logical type's reader after each value, which is its only hook during a read.
"""

import math
from dataclasses import dataclass
from typing import Any

from stream_psi.formats.avro.logical_types import register_reader
from stream_psi.formats.avro.schema import (
    CONTAINER_TYPES,
    AvroSchema,
    create_union,
    get_branches,
    get_field_types,
    get_type_name,
)
from stream_psi.formats.base import MessageRejectedError, create_row_limit_error
from stream_psi.formats.json.parser import MAX_CONTAINERS
from stream_psi.formats.projection import Projection, ProjectionNode


@dataclass(slots=True)
class _Counter:
    max_count: int
    error: MessageRejectedError
    count: int = 0


class LimitedSchema:
    """A writer's schema with which fastavro raises MessageRejectedError past a limit.

    Args:
        schema: The writer's schema.
        projection: Says which records are rows, and how many a message may have.

    Attributes:
        parsed: The schema, for fastavro. Call `reset_counts` before each message.
    """

    def __init__(self, schema: AvroSchema, projection: Projection) -> None:
        cause = f"holds more than {MAX_CONTAINERS} records, arrays and maps"
        self._containers = _Counter(
            MAX_CONTAINERS, MessageRejectedError(f"{cause}; publish smaller batches", "too_large")
        )
        self._rows = _Counter(projection.max_rows, create_row_limit_error(projection.max_rows))
        self._row_node = projection.row
        self._schema = AvroSchema(schema.texts)
        for container in self._schema.containers:
            if "logicalType" not in container:
                container |= {"logicalType": _LOGICAL_TYPE, "counter": self._containers}
        (field,) = self._schema.parsed["fields"]
        field["type"] = self._mark_rows(field["type"], projection.root)
        self.parsed = self._schema.parsed

    def reset_counts(self) -> None:
        """Start counting another message."""
        self._containers.count = 0
        self._rows.count = 0

    def _mark_rows(self, schema: Any, node: ProjectionNode | None) -> Any:
        """Return a copy of `schema`, the type at `node`, in which the rows count as rows."""
        resolved = self._schema.resolve(schema)
        type_name = get_type_name(resolved)
        if node is None:
            return schema
        if type_name == "union":
            return create_union(self._mark_rows(branch, node) for branch in get_branches(schema))
        if type_name == "array" and node.element:
            return resolved | {"items": self._mark_rows(resolved["items"], node.element)}
        if type_name not in ("record", "map"):
            return schema
        node = node.element or node
        if node is self._row_node:
            return resolved | {"counter": self._rows}
        if type_name == "map":
            return schema
        fields = [
            field | {"type": self._mark_rows(field["type"], node.children.get(field["name"]))}
            for field in resolved["fields"]
        ]
        return resolved | {"fields": fields}


def measure_listed_row(schema: AvroSchema, value_type: Any, node: ProjectionNode) -> float:
    """Return a lower bound on the bytes of each row that a value lists, or inf if it lists none.

    Args:
        schema: The writer's schema.
        value_type: The type of the value.
        node: The path of the value.
    """
    value_type = schema.resolve(value_type)
    children = (node.element or node).children
    members: list[tuple[Any, ProjectionNode]] = []
    match get_type_name(value_type):
        case "union":
            members = [(branch, node) for branch in get_branches(value_type)]
        case "map":
            members = [(value_type["values"], child) for child in children.values()]
        case "record":
            types = get_field_types(value_type)
            members = [(types[key], child) for key, child in children.items() if key in types]
        case "array" if node.element:
            item = schema.resolve(value_type["items"])
            if node.element.scope != "row" or get_type_name(item) != "record":
                return 1
            return sum(not schema.is_empty(field["type"]) for field in item["fields"])
        case "array":
            members = [(value_type["items"], child) for child in children.values()]
    return min((measure_listed_row(schema, *member) for member in members), default=math.inf)


def _count_value(value: object, writer_schema: Any, reader_schema: Any) -> object:
    counter: _Counter = writer_schema["counter"]
    counter.count += 1
    if counter.count > counter.max_count:
        raise counter.error
    return value


_LOGICAL_TYPE = register_reader(CONTAINER_TYPES, "counted", _count_value)
