"""Concatenates bodies of the same structure, so that a batch of one-row messages is read at once.

A merged body has the same rows as its parts. Where that is not certain, nothing is merged.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import msgspec

from stream_psi.formats.column_extractor import concatenate
from stream_psi.formats.kserve.bodies import find_content_keys
from stream_psi.formats.kserve.body_reader import BodyReader
from stream_psi.formats.kserve.tensors import (
    TENSOR_ERRORS,
    Tensor,
    TensorStruct,
    count_values,
    is_tensor_list,
)

type _Merged = tuple[list[Any], list[int]]

_get_first: Callable[[Any], Any] = itemgetter(0)


def merge_bodies(
    bodies: Sequence[dict[str, Any]], reader: BodyReader
) -> tuple[dict[str, Any], list[int]] | None:
    """Return one body with the rows of all `bodies`, and the row count of each; or else None.

    Args:
        bodies: Bodies that have the same keys.
        reader: The reader that the result is for.
    """
    try:
        content_keys = find_content_keys(bodies[0])
        if "outputs" in bodies[0] and content_keys[0]:
            outputs = concatenate(map(itemgetter("outputs"), bodies))
            content_keys = find_content_keys(bodies[0] | {"outputs": outputs})
        (key,) = filter(None, content_keys)
        contents = list(map(itemgetter(key), bodies))
        if set(map(type, contents)) != {list} or not all(contents):
            return None
        if key in ("inputs", "outputs") and any(map(is_tensor_list, contents)):
            merged = _merge_tensors(contents)
        else:
            merged = _merge_instances(contents, reader, is_request=key == content_keys[0])
    except TENSOR_ERRORS:
        return None
    return merged and ({key: merged[0]}, merged[1])


def _merge_instances(contents: list[Any], reader: BodyReader, is_request: bool) -> _Merged | None:
    instances = concatenate(contents)
    types = set(map(type, instances))
    if types == {list}:
        is_one_row_each = dict not in map(type, map(_get_first, instances))
    elif types == {dict}:
        is_one_row_each = not reader.has_frame(list(map(_get_first, contents)))
    else:
        # With column names, a flat list of scalars may be one row.
        is_one_row_each = types.isdisjoint({list, dict}) and not reader.get_columns(is_request)
    return (instances, list(map(len, contents))) if is_one_row_each else None


def _merge_tensors(contents: list[Any]) -> _Merged | None:
    if dict in map(type, map(_get_first, contents)):  # Outputs, or a body that is not strict JSON.
        contents = msgspec.convert(contents, list[list[TensorStruct]])
    row_counts = [tensors[0].shape[0] for tensors in contents]
    if min(row_counts) < 1:
        return None
    merged_tensors = [_join_tensors(parts, row_counts) for parts in zip(*contents, strict=True)]
    return merged_tensors, row_counts


def _join_tensors(parts: Sequence[TensorStruct], row_counts: list[int]) -> Tensor:
    """Concatenate `parts`, which must have one name and row shape, flat data and `row_counts`.

    Raises:
        ValueError: They do not.
    """
    name = parts[0].name
    first_shape = parts[0].shape
    row_shape = first_shape[1:]
    width = count_values(row_shape)
    total_row_count = sum(row_counts)
    if width == 1 and total_row_count == len(parts) and first_shape[0] == 1:
        # One pass checks and reads each part. Data of another length raises ValueError.
        data = [
            value
            for part in parts
            if part.name == name and part.shape == first_shape
            for (value,) in [part.data]
        ]
    else:
        data = concatenate(
            part.data
            for part, row_count in zip(parts, row_counts, strict=True)
            if part.name == name
            and part.shape == [row_count, *row_shape]
            and len(part.data) == row_count * width
        )
    if width < 1 or len(data) != total_row_count * width or list in map(type, data[::width]):
        raise ValueError("the parts differ in name or shape, or their data is nested")
    return {"name": name, "shape": [total_row_count, *row_shape], "data": data}
