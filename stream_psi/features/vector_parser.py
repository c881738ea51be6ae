"""Conversion of a "vector" column, in any of its representations, to a matrix."""

import struct
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_psi.data.batch import BoolArray, Column, DictionaryColumn, parse_numbers, to_list
from stream_psi.data.value_parser import INVALID, InvalidValueError, ValueParser

type Float32Array = NDArray[np.float32]

_DEFAULT_PARSER = ValueParser()
_decode_number_list = msgspec.json.Decoder(list[float]).decode


def parse_vector(value: Any, parser: ValueParser) -> Any:
    """Parse one value of a "vector" column.

    Args:
        value: A list, tuple, array or tensor; or the text of one, such as "[1, 2]", "{1,2}"
            (PostgreSQL) or "[1 2]" (numpy).
        parser: Supplies the missing tokens.

    Returns:
        A 1-D float32 array, None if `value` is missing, or else `INVALID`.
    """
    if isinstance(value, str) and (text := value.strip()).startswith(("[", "{", "(")):
        value = _parse_vector_text(text)
    if isinstance(value, list | tuple):
        # An element that is not a number becomes NaN, which makes the vector invalid.
        value = parse_numbers(value, _DEFAULT_PARSER)[0]
    if getattr(value, "ndim", 0):
        with suppress(TypeError, ValueError), np.errstate(over="ignore"):
            vector = np.asarray(value, np.float32)
            return vector.ravel() if vector.size == vector.shape[-1] else INVALID
        return INVALID
    with suppress(InvalidValueError):
        if parser.parse_level(value) is None:
            return None
    return INVALID


@np.errstate(over="ignore")  # Beyond float32 is infinite, and so invalid.
def parse_vectors(
    column: Column, dimension: int, parser: ValueParser
) -> tuple[Float32Array, BoolArray]:
    """Parse each row of `column` as a vector of `dimension` finite numbers.

    The result is float32, so that it does not depend on the width in which a source sends them.

    Returns:
        A matrix with one row per row of `column`, all NaN where the value is missing or invalid;
        and the mask of the invalid rows.
    """
    if isinstance(column, np.ndarray) and column.dtype.kind in "fiub" and column.ndim == 2:
        if column.shape[1] != dimension:
            return np.full((len(column), dimension), np.nan, np.float32), ~_is_all_nan(column)
        matrix = column.astype(np.float32)
        invalid = np.zeros(len(column), np.bool_)
    else:
        values = to_list(column) if isinstance(column, DictionaryColumn | np.ndarray) else column
        matrix, invalid = _pack_vectors(values, dimension, parser)
    non_finite_rows = np.flatnonzero(~np.isfinite(matrix).all(axis=1))
    invalid[non_finite_rows] |= ~_is_all_nan(matrix[non_finite_rows])
    matrix[non_finite_rows] = np.nan
    return matrix, invalid


def _pack_vectors(
    values: Any, dimension: int, parser: ValueParser
) -> tuple[Float32Array, BoolArray]:
    matrix = np.empty((len(values), dimension), np.float32)
    invalid = np.zeros(len(values), np.bool_)
    # struct validates the length and types and converts in one call. "d" is twice as fast as "f".
    pack = struct.Struct(f"{dimension}d").pack
    for row, value in enumerate(values):
        if type(value) is list or type(value) is tuple:
            try:
                matrix[row] = np.frombuffer(pack(*value))
                continue
            except struct.error, OverflowError:
                pass
        vector = parse_vector(value, parser)
        is_usable = isinstance(vector, np.ndarray) and len(vector) == dimension
        matrix[row] = vector if is_usable else np.nan
        invalid[row] = not is_usable and vector is not None
    return matrix, invalid


def _parse_vector_text(text: str) -> object:
    with suppress(ValueError):
        return _decode_number_list(text)
    if text.endswith(("]", "}", ")")):
        with suppress(ValueError):
            return list(map(float, text[1:-1].replace(",", " ").split()))
    return INVALID


def _is_all_nan(matrix: NDArray[Any]) -> Any:
    return np.isnan(matrix).all(axis=1)
