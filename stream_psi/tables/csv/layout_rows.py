"""Recognition of rows that are layout and not data: empty rows, repeated headers and a total."""

import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow.compute as pc

from stream_psi.data.batch import BoolArray, FloatArray

_TOTAL_PATTERN = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)


def find_empty_rows(batch: Any) -> BoolArray | None:
    """Return the mask of the rows of an Arrow `batch` that are all null, or None if none is."""
    if not all(column.null_count for column in batch.columns):
        return None
    return _to_mask(reduce(pc.and_, map(pc.is_null, batch.columns)))


def find_header_rows(batch: Any, names: Sequence[str]) -> BoolArray | None:
    """Return the mask of the rows that equal `names`, as in concatenated files, or None."""
    mask = None
    for column, name in zip(batch.columns, names, strict=True):
        if name:
            matches = pc.equal(column, name)
            mask = matches if mask is None else pc.and_(mask, matches)
            if not mask.true_count:
                return None
    return None if mask is None else _to_mask(mask.fill_null(False))


def are_missing_values(batch: Any, is_empty: BoolArray) -> bool:
    """Return whether the empty rows of `batch` are data.

    They are if every column also has nulls in other rows, or if a tenth of the rows are empty
    and not at the end.
    """
    empty_count = int(is_empty.sum())
    trailing_count = empty_count if is_empty.all() else int(np.argmin(is_empty[::-1]))
    inner_count = empty_count - trailing_count
    if batch.num_columns == 1:
        return inner_count > 0 or empty_count > 3
    has_other_nulls = all(column.null_count > empty_count for column in batch.columns)
    return has_other_nulls or inner_count >= max(10, len(is_empty) / 10)


def ends_in_total(batch: Any, parse_numbers: Callable[[int], FloatArray]) -> bool:
    """Return whether the last row of `batch` has a label such as Total, and values to match.

    A label alone may be a category. So the rest of the row must be empty, or one of its numbers
    must be the sum of its column or far beyond the column's other values.

    Args:
        batch: The last rows of the file, as Arrow strings.
        parse_numbers: Returns the column at an index, with NaN for cells that are not numbers.
    """
    if batch.num_rows < 2 or batch.num_columns < 2:
        return False
    last_cells = [(column[-1].as_py() or "").strip() for column in batch.columns]
    if not any(
        _TOTAL_PATTERN.fullmatch(cell) and pc.index(column, column[-1]).as_py() == len(column) - 1
        for cell, column in zip(last_cells, batch.columns, strict=True)
    ):
        return False
    filled_indices = [index for index, cell in enumerate(last_cells) if cell]
    return len(filled_indices) == 1 or any(map(_ends_in_sum, map(parse_numbers, filled_indices)))


def _ends_in_sum(numbers: FloatArray) -> bool:
    last = numbers[-1]
    others = numbers[:-1][np.isfinite(numbers[:-1])]
    if not np.isfinite(last) or not others.any():
        return False
    # In a long column, one of a few small values may equal a sum that is near zero.
    is_sum = np.isclose(last, others.sum(), rtol=1e-3) and last not in others[1:]
    is_far = len(others) >= 20 and abs(last) > 3 * np.abs(others).max()
    return bool(is_sum or is_far)


def _to_mask(booleans: Any) -> BoolArray | None:
    return booleans.to_numpy(zero_copy_only=False) if booleans.true_count else None
