"""Parses Avro schemas for fastavro, and finds what in them can exhaust memory or the stack."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import fastavro

from stream_psi.formats.avro.logical_types import rename_logical_type

# fastavro resolves references only inside a record. So each schema becomes the type of this one
# field of a record, which has the same encoding.
DATUM_FIELD = "datum"
CONTAINER_TYPES = ("record", "error", "array", "map")
_INVALID_BRANCH = "(invalid)"  # A reference to no type.
_PADDING_COUNT = 64  # The number of negative indices that take one byte.


def get_type_name(schema: Any) -> str:
    """Return the name of a primitive or complex type, or the name that a reference holds."""
    if isinstance(schema, list):
        return "union"
    return str(schema["type"] if isinstance(schema, dict) else schema)


def get_field_types(record: dict[str, Any]) -> dict[str, Any]:
    """Return the type of each field of `record`, by name."""
    return {field["name"]: field["type"] for field in record["fields"]}


def create_union(branches: Iterable[Any]) -> list[Any]:
    """Return a writer's union, padded so that a negative index selects no type.

    fastavro searches the union for each value that it reads, so searches skip the padding.
    """
    branches = tuple(branches)
    union_type = type("Union", (list,), {"__contains__": branches.__contains__})
    union: list[Any] = union_type([*branches, *[_INVALID_BRANCH] * _PADDING_COUNT])
    return union


def get_branches(union: list[Any]) -> list[Any]:
    """Return the types in a parsed `union`, without its padding."""
    return [branch for branch in union if branch != _INVALID_BRANCH]


class AvroSchema:
    """The last of `texts`, which may use the types that the earlier ones define.

    Args:
        texts: Schemas as JSON.
        is_reader: Whether this is a reader's schema. A writer's defaults have no effect, and
            registries hold schemas whose defaults do not match their types.

    Attributes:
        parsed: A record for fastavro, whose DATUM_FIELD has the schema.
        datum_type: The type of DATUM_FIELD.
        containers: Every record, array and map in `datum_type`.
        has_array: Whether an array occurs anywhere.
        lists_containers: Whether an array or a map holds records, arrays or maps.
        is_recursive: Whether a record can contain itself.

    Raises:
        Exception: A schema is not valid. fastavro has no common class for these errors.
    """

    def __init__(self, texts: Sequence[str | bytes], is_reader: bool = False) -> None:
        def convert_object(item: dict[str, Any]) -> dict[str, Any]:
            if not is_reader and item.get("type") != "enum":
                item.pop("default", None)
            return rename_logical_type(item)

        self.texts = texts
        self._named_types: dict[str, Any] = {}
        *references, schema = (json.loads(text, object_hook=convert_object) for text in texts)
        for reference in references:
            fastavro.parse_schema(reference, self._named_types)
        fields = [{"name": DATUM_FIELD, "type": schema}]
        parsed: Any = fastavro.parse_schema(
            {"type": "record", "name": "StreamPsiMessage", "fields": fields}, self._named_types
        )
        self.parsed = parsed

        self.containers = containers = list(self._iter_nested(parsed, set()))
        arrays = [item for item in containers if item["type"] == "array"]
        if any(self.is_empty(array["items"]) for array in arrays):
            raise ValueError("an array's items take no bytes, so nothing bounds its length")
        self.has_array = bool(arrays)
        self.lists_containers = any(
            "fields" not in item and any(self._iter_nested(item, set())) for item in containers
        )
        self.is_recursive = any(
            nested is item for item in containers for nested in self._iter_nested(item, set())
        )
        if not is_reader:
            for container in (parsed, *containers):
                for owner in (container, *container.get("fields", ())):
                    self._forbid_negative_indices(owner)
        self.datum_type = parsed["fields"][0]["type"]

    def resolve(self, schema: Any) -> Any:
        """Return the definition of `schema` if it is a reference, and else `schema`."""
        return self._named_types.get(schema, schema) if isinstance(schema, str) else schema

    def _forbid_negative_indices(self, owner: dict[str, Any]) -> None:
        """Make a negative index fail in the type of a field, an array's items or a map's values.

        fastavro would count it from the end of a union's branches or of an enum's symbols.
        """
        for key in owner.keys() & {"type", "items", "values"}:
            is_union = isinstance(owner[key], list)
            for schema in map(self.resolve, owner[key] if is_union else [owner[key]]):
                if get_type_name(schema) == "enum" and isinstance(schema["symbols"], list):
                    schema["symbols"] = dict(enumerate(schema["symbols"]))
            if is_union:
                owner[key] = create_union(get_branches(owner[key]))

    def _iter_nested(
        self, container: dict[str, Any], visited_ids: set[int]
    ) -> Iterator[dict[str, Any]]:
        """Yield the records, arrays and maps inside `container`, at any depth."""
        members = [field["type"] for field in container.get("fields", ())]
        for member in (*members, container.get("items"), container.get("values")):
            for schema in map(self.resolve, member if isinstance(member, list) else [member]):
                is_container = isinstance(schema, dict) and schema["type"] in CONTAINER_TYPES
                if is_container and id(schema) not in visited_ids:
                    visited_ids.add(id(schema))
                    yield schema
                    yield from self._iter_nested(schema, visited_ids)

    def is_empty(self, schema: Any, ancestor_ids: frozenset[int] = frozenset()) -> bool:
        """Return whether a value of `schema` takes no bytes."""
        schema = self.resolve(schema)
        if not isinstance(schema, dict):
            return bool(schema == "null")
        if "fields" not in schema:
            return bool(schema["type"] == "null" or schema.get("size") == 0)
        return id(schema) in ancestor_ids or all(
            self.is_empty(field["type"], ancestor_ids | {id(schema)}) for field in schema["fields"]
        )
