"""Builds the msgspec type that decodes only a projection. It affects speed, never the result.

msgspec finds each key by scanning a struct's fields, starting after the last match. With the
fields in message order that is one comparison per key; in another order the cost grows with the
square of the width. So the order comes from sample messages, and dicts are used if it varies.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from stream_psi.formats.column_extractor import ProjectedStruct
from stream_psi.formats.columns import ABSENT
from stream_psi.formats.json.parser import Parse
from stream_psi.formats.projection import Projection, ProjectionNode

_MAX_COMPARISONS_PER_KEY = 30  # About the cost of a key in a dict.
_SAMPLED_ROW_COUNT = 4
_MAX_STRUCT_DEPTH = 16
# msgspec allows none of these in a field name.
_UNSUPPORTED_CHARACTER = re.compile(r'["\\\x00-\x1f\ud800-\udfff]')


class _StructShape(NamedTuple):
    keys: tuple[str, ...]
    value_shapes: tuple[_StructShape | None, ...]  # None decodes the whole value.
    allows_list: bool  # Whether an array in this position holds such objects.


def create_parser(projection: Projection, samples: Sequence[Any]) -> Parse:
    """Return a parser for `projection` that is fastest for documents like `samples`."""
    return _compile_parser(_infer_shape(projection.root, samples))


def _infer_shape(node: ProjectionNode, samples: Sequence[Any]) -> _StructShape | None:
    allows_list = node.element is not None
    if node.column_type or len(node.path) > _MAX_STRUCT_DEPTH:
        return None
    if node.element:
        node = node.element
        samples = [
            *(sample[:_SAMPLED_ROW_COUNT] if isinstance(sample, list) else [sample])
            for sample in samples
        ]
    elif any(node.iter_indexed_children()):
        return None
    if any(map(_UNSUPPORTED_CHARACTER.search, node.children)):
        return None
    objects = [sample for sample in samples if isinstance(sample, dict)]
    keys = _choose_key_order(tuple(node.children), objects)
    if not keys:
        return None
    value_shapes = tuple(
        None
        if node.children[key].column_type
        else _infer_shape(node.children[key], [sample.get(key) for sample in objects])
        for key in keys
    )
    return _StructShape(keys, value_shapes, allows_list)


def _choose_key_order(
    keys: tuple[str, ...], objects: Sequence[dict[str, Any]]
) -> tuple[str, ...] | None:
    """Return the cheapest order of `keys` for `objects`, or None if a dict is cheaper."""
    if not keys or not objects:
        return keys
    key_set = set(keys)
    sampled_keys = [key for key in max(objects, key=len) if key in key_set]
    orders = (keys, tuple(sorted(keys)), tuple(dict.fromkeys([*sampled_keys, *keys])))
    costs = [_count_comparisons(order, objects) for order in orders]
    if min(costs) > _MAX_COMPARISONS_PER_KEY * sum(map(len, objects)):
        return None
    return orders[costs.index(min(costs))]


def _count_comparisons(order: tuple[str, ...], objects: Sequence[dict[str, Any]]) -> int:
    field_indices = {key: index for index, key in enumerate(order)}
    comparison_count = 0
    for sample in objects:
        start = 0
        for index in map(field_indices.get, sample):
            if index is None:
                comparison_count += len(order)
            else:
                comparison_count += (index - start) % len(order) + 1
                start = index + 1
    return comparison_count


@lru_cache(maxsize=256)
def _compile_parser(shape: _StructShape | None) -> Parse:
    return msgspec.json.Decoder(_define_type(shape)).decode


def _define_type(shape: _StructShape | None) -> Any:
    if shape is None:
        return Any
    keys_by_attribute = {f"field_{index}": key for index, key in enumerate(shape.keys)}
    struct_type: Any = msgspec.defstruct(
        "Projected",
        [
            (attribute, _define_type(value_shape), ABSENT)
            for attribute, value_shape in zip(keys_by_attribute, shape.value_shapes, strict=True)
        ],
        bases=(ProjectedStruct,),
        namespace={"keys": shape.keys},
        rename=keys_by_attribute,
    )
    list_type = list[struct_type] if shape.allows_list else list
    # A scalar where an object should be costs the row only the values under that key.
    return struct_type | list_type | str | int | float | bool | None
