"""Access to one element of a list column, by a name such as "scores.0", as in messages."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic_core import from_json

from stream_psi.data.batch import Column, to_list

_MAX_INDEX_DIGITS = 9


def split_element_name(name: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each way to read `name` as a column and a path that starts with a list index.

    >>> list(split_element_name("order.items.0.price"))
    [('order.items', ['0', 'price'])]
    """
    keys = name.split(".")
    for position in reversed(range(1, len(keys))):
        if _is_index(keys[position]):
            yield ".".join(keys[:position]), keys[position:]


def has_lists(column: Column) -> bool:
    """Return whether some value of `column` is a list, an array, or a list as JSON text."""
    return any(_is_list(_decode_json_list(value)) for value in to_list(column))


def extract_element(column: Column, path: list[str]) -> Column:
    """Return each row's value at `path`, or a missing value where the path does not exist."""
    if isinstance(column, np.ndarray) and column.ndim == 2 and len(path) == 1:
        index = int(path[0])
        return column[:, index] if index < column.shape[1] else np.full(len(column), np.nan)
    values = list(map(_decode_json_list, to_list(column)))
    for key in path:
        values = [_get_child(value, key) for value in values]
    return values


def _get_child(value: Any, key: str) -> object:
    if isinstance(value, Mapping):
        return value.get(key)
    if _is_list(value) and _is_index(key) and int(key) < len(value):
        return value[int(key)]
    return None


def _decode_json_list(value: object) -> object:
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError):
            return from_json(value)
    return value


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _is_index(key: str) -> bool:
    return key.isdecimal() and len(key) <= _MAX_INDEX_DIGITS
