"""Advice for a column that cannot be a plain feature."""

import shlex

import numpy as np

from stream_psi.data.batch import Column, RowBatch, to_list
from stream_psi.data.value_parser import ValueParser
from stream_psi.features.vector_parser import parse_vector

_SAMPLE_ROWS = 200
_MIN_TEXT_LENGTH = 12  # For scripts without spaces between words.


def suggest_transform(name: str, column: Column) -> str | None:
    """Return advice such as "use --vector embedding", or None if no transform suits `column`.

    Args:
        name: The column's name.
        column: A sample of its values.

    >>> suggest_transform("a", [[1, 2], None]), suggest_transform("b", ["Fast delivery."])
    ('use --vector a', 'use --text b')
    """
    parser = ValueParser()
    sample = RowBatch(len(column), {name: column}).slice(slice(_SAMPLE_ROWS))
    parsed = [(value, parse_vector(value, parser)) for value in to_list(sample.columns[name])]
    present = [(value, vector) for value, vector in parsed if vector is not None]
    if 2 * sum(_is_numeric_vector(vector) for _, vector in present) > len(present):
        return f"use --vector {shlex.quote(name)}"
    if 2 * sum(_is_free_text(value) for value, _ in present) > len(present):
        return f"use --text {shlex.quote(name)}"
    return None


def _is_numeric_vector(vector: object) -> bool:
    return isinstance(vector, np.ndarray) and len(vector) > 0 and bool(np.isfinite(vector).all())


def _is_free_text(value: object) -> bool:
    if not isinstance(value, str):
        return False
    return " " in value.strip() or (len(value) >= _MIN_TEXT_LENGTH and not value.isascii())
