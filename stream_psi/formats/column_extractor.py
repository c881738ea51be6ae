"""Extracts columns from documents, one level of nesting at a time and all records at once.

A document is a dict, a list, a `ProjectedStruct` or a scalar.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain, compress, repeat
from operator import iadd, itemgetter
from typing import Any, ClassVar

import msgspec
import numpy as np
from msgspec.structs import astuple

from stream_psi.data.batch import IntArray, convert_to_floats
from stream_psi.formats.base import MessageRejectedError
from stream_psi.formats.column_builder import ColumnBuilder
from stream_psi.formats.columns import ABSENT
from stream_psi.formats.field_path import FieldPath, parse_list_index
from stream_psi.formats.projection import ProjectionNode

_AVRO_TYPE_NAMES = frozenset(("boolean", "int", "long", "float", "double", "string", "array"))


class ProjectedStruct(msgspec.Struct, gc=False):
    """A JSON object of which only `keys` were decoded. A key that it lacks has the value ABSENT."""

    keys: ClassVar[tuple[str, ...]]


def resolve_path(document: object, path: FieldPath) -> Any:
    """Return the value at `path`: None if it passes through a null, ABSENT if it does not exist."""
    for key in path:
        document = _get_child(document, key)
    return document


def concatenate(sequences: Iterable[Iterable[Any]]) -> list[Any]:
    """Join lists or tuples. It is about twice as fast as `itertools.chain`."""
    return reduce(iadd, sequences, [])


def extract_documents(
    builder: ColumnBuilder, node: ProjectionNode, ids: IntArray, documents: Sequence[Any]
) -> None:
    """Write to `builder` what is read of `documents`, the values at `node` of the records `ids`.

    If `node` has an `element`, a MessageRejectedError may stand for a document.
    """
    if node.column_type:
        builder.add_values(node, ids, _unwrap_unions(documents))
    if node.element:
        node, ids, documents = open_documents(builder, node, ids, documents)
    extract_fields(builder, node, ids, documents)


def extract_fields(
    builder: ColumnBuilder, node: ProjectionNode, ids: IntArray, documents: Sequence[Any]
) -> None:
    """Like `extract_documents`, for the children of `node` only."""
    if node.is_wildcard and (objects := [item for item in documents if isinstance(item, dict)]):
        builder.select_children(node, dict.fromkeys(chain.from_iterable(objects)))
    if node.children and len(ids):
        keys, values = _get_children(documents, tuple(node.children))
        extract_row_major(builder, node, ids, keys, values)


def extract_row_major(
    builder: ColumnBuilder,
    node: ProjectionNode,
    ids: IntArray,
    keys: Sequence[str],
    values: list[Any],
) -> None:
    """Write the children of `node`, given each record's values for `keys`, record after record.

    `values` is modified.
    """
    width = len(keys)
    number_nodes = {}
    zeros = [0.0] * len(ids)
    for index, key in enumerate(keys):
        child = node.children.get(key)
        if child and child.column_type == "number" and not child.children:
            number_nodes[index] = child
            continue
        if child:
            extract_documents(builder, child, ids, values[index::width])
        values[index::width] = zeros
    # One conversion in row order visits the objects as they lie in memory, which is faster.
    numbers = convert_to_floats(values) if number_nodes else None
    for index, child in number_nodes.items():
        if numbers is not None:
            builder.add_values(child, ids, numbers[index::width])
            continue
        column = _unwrap_unions(values[index::width])
        column_numbers = convert_to_floats(column)
        builder.add_values(child, ids, column if column_numbers is None else column_numbers)


def open_documents(
    builder: ColumnBuilder, node: ProjectionNode, ids: IntArray, documents: Sequence[Any]
) -> tuple[ProjectionNode, IntArray, Sequence[Any]]:
    """Open the objects that `documents` are or list, and return their node, ids and values."""
    types = set(map(type, documents))
    object_types = set(filter(_is_object_type, types))
    if types == object_types:
        return *builder.open_records(node, ids), documents
    if types == {list} and _are_objects(records := concatenate(documents)):
        counts = np.fromiter(map(len, documents), np.int64, len(documents))
    else:
        counts = np.ones(len(documents), np.int64)
        parts = []
        start = 0
        for index in [i for i, item in enumerate(documents) if type(item) not in object_types]:
            listed_records = _list_records(builder, node, int(ids[index]), documents[index])
            parts += [documents[start:index], listed_records]
            counts[index] = len(listed_records)
            start = index + 1
        records = concatenate([*parts, documents[start:]])
    limited_counts = builder.limit_counts(node, ids, counts)
    if limited_counts is not counts:
        records = list(compress(records, np.repeat(limited_counts > 0, counts).tolist()))
    return *builder.open_records(node, ids, limited_counts), records


def _list_records(
    builder: ColumnBuilder, node: ProjectionNode, record_id: int, document: Any
) -> list[Any]:
    """Return the objects in a document that is not itself one, or else reject it."""
    if isinstance(document, list) and _are_objects(document):
        return document
    is_null = document is None or (document != document and document is not ABSENT)
    if is_null and node.scope == "message":  # A deleted row.
        return []
    error = document if isinstance(document, MessageRejectedError) else None
    if isinstance(document, str) and document.startswith(("{", "[")):
        error = MessageRejectedError(
            "holds JSON inside a string; have the producer serialize its rows only once"
        )
    builder.reject_rows(node, [record_id], error)
    return []


def _unwrap_unions(values: Sequence[Any]) -> Sequence[Any]:
    """Replace {"double": 1.5}, as Avro's JSON encoding writes a nullable value, by the value."""
    with suppress(TypeError):
        "".join(values)  # The fastest test for a column of strings alone.
        return values
    if dict not in map(type, values):
        return values
    return [
        next(iter(value.values()))
        if type(value) is dict and len(value) == 1 and value.keys() <= _AVRO_TYPE_NAMES
        else value
        for value in values
    ]


def _is_object_type(document_type: type) -> bool:
    return document_type is dict or issubclass(document_type, ProjectedStruct)


def _are_objects(documents: Iterable[object]) -> bool:
    return all(map(_is_object_type, set(map(type, documents))))


def _get_child(document: object, key: str) -> Any:
    if isinstance(document, dict):
        return document.get(key, ABSENT)
    if isinstance(document, list):
        index = parse_list_index(key)
        return document[index] if index is not None and index < len(document) else ABSENT
    is_null = document is None or (isinstance(document, float) and document != document)
    return document if is_null else ABSENT


def _get_children(
    documents: Sequence[Any], keys: tuple[str, ...]
) -> tuple[tuple[str, ...], list[Any]]:
    """Return `keys`, perhaps reordered, and each document's values for them, in row-major order."""
    types = set(map(type, documents))
    struct_type = next((item for item in types if issubclass(item, ProjectedStruct)), None)
    if struct_type:
        keys = struct_type.keys
        if len(types) == 1:
            return keys, concatenate(map(astuple, documents))
    if types in ({dict}, {list}):
        with suppress(LookupError, TypeError):
            get_values = itemgetter(*(keys if dict in types else map(parse_list_index, keys)))
            rows = map(get_values, documents)
            return keys, concatenate(rows) if len(keys) > 1 else list(rows)
    defaults = (ABSENT,) * len(keys)

    def iter_values(document: Any) -> Iterable[Any]:
        if isinstance(document, dict):
            return map(document.get, keys, defaults, strict=True)
        if isinstance(document, list):
            return map(_get_child, repeat(document), keys, strict=False)
        return (_get_child(document, ""),) * len(keys)

    return keys, concatenate(
        astuple(document) if type(document) is struct_type else iter_values(document)
        for document in documents
    )
