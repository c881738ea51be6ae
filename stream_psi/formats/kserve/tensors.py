"""Tensors of the Open Inference Protocol in their JSON form. The first dimension is the row.

If a tensor's shape and data disagree, these functions raise one of TENSOR_ERRORS.
"""

import math
from typing import Any

import msgspec

from stream_psi import limits
from stream_psi.formats.base import create_row_limit_error
from stream_psi.formats.column_extractor import concatenate

type Tensor = dict[str, Any]

TENSOR_ERRORS = (LookupError, TypeError, ValueError, OverflowError)
_MAX_DIMENSIONS = 64


class TensorStruct(msgspec.Struct, gc=False):
    """A tensor that takes half the allocations of a dict to parse."""

    name: str
    shape: list[int]
    data: list[Any]


def expand_structs(body: dict[str, Any]) -> dict[str, Any]:
    """Return `body` with dicts in place of any TensorStructs."""
    inputs = body.get("inputs")
    if not (isinstance(inputs, list) and inputs and isinstance(inputs[0], TensorStruct)):
        return body
    return body | {"inputs": list(map(msgspec.structs.asdict, inputs))}


def is_tensor_list(content: Any) -> bool:
    """Return whether `content`, the inputs or outputs of a body, lists tensors."""
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, TensorStruct) or (isinstance(first, dict) and "shape" in first)


def get_row_width(tensor: Tensor) -> int:
    """Return the number of values in each row."""
    return count_values(tensor["shape"][1:])


def count_values(shape: list[int]) -> int:
    """Return the product of the dimensions in `shape`."""
    if len(shape) > _MAX_DIMENSIONS or not set(map(type, shape)) <= {int}:
        raise ValueError("shape is not a short list of integers")
    return math.prod(shape)


def flatten_data(tensor: Tensor) -> list[Any]:
    """Return the data in row-major order, whether it is flat or nested."""
    shape = tensor["shape"]
    data = tensor["data"]
    if not isinstance(data, list):
        if shape[:1] == [-1]:
            raise ValueError("data is not a list, and shape does not give the number of rows")
        data = [data]
    while data and isinstance(data[0], list):
        data = concatenate(map(list.__iter__, data))
    # A model's metadata gives -1 for the number of rows, and clients copy it into their requests.
    if len(data) != count_values(shape) and shape[:1] != [-1]:
        raise ValueError("the size of data differs from shape")
    return list(data)


def split_rows(tensor: Tensor) -> list[list[Any]]:
    """Return a list of values for each row."""
    data = flatten_data(tensor)
    width = get_row_width(tensor)
    if width < 1 or len(data) % width:
        raise ValueError("the size of data is not a multiple of the row width")
    if len(data) // width > limits.MAX_MESSAGE_ROWS:
        raise create_row_limit_error(limits.MAX_MESSAGE_ROWS)
    return [data[start : start + width] for start in range(0, len(data), width)]


def to_column(tensor: Tensor) -> list[Any]:
    """Return one value per row, which is a list if the tensor is wider than one."""
    return flatten_data(tensor) if get_row_width(tensor) == 1 else split_rows(tensor)
