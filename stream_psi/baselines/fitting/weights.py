"""Row weights, with which a down-sampled table stands for its population."""

import numpy as np

from stream_psi.data.batch import FloatArray, RowBatch, parse_numbers, to_list
from stream_psi.data.value_parser import ValueParser
from stream_psi.errors import InputError

_MAX_WEIGHT = 1e100


class WeightReader:
    """Reads the weights of one pass, and tracks their effective sample size.

    Args:
        column_name: The column of weights. With None or "", every row has weight 1.
    """

    def __init__(self, column_name: str | None) -> None:
        self._column_name = column_name
        self._parser = ValueParser()
        self._sum = 0.0
        self._square_sum = 0.0

    @property
    def scale(self) -> float:
        """The factor that makes the weights sum to the effective sample size."""
        if not self._square_sum:
            raise InputError(f"--weight: every value of {self._column_name!r} is 0")
        return self._sum / self._square_sum

    @property
    def effective_row_count(self) -> float:
        """The number of unweighted rows that would give equal precision (Kish, 1965)."""
        return self._sum * self.scale

    def read(self, rows: RowBatch) -> FloatArray | None:
        """Return the weight of each row, or None without a weight column."""
        if not self._column_name:
            self._sum += rows.row_count
            self._square_sum += rows.row_count
            return None
        column = rows.columns[self._column_name]
        weights, _ = parse_numbers(column, self._parser)
        is_valid = (weights >= 0) & (weights <= _MAX_WEIGHT)
        if not is_valid.all():
            value = to_list(column)[int(is_valid.argmin())]
            raise InputError(
                f"--weight: {self._column_name!r} holds {str(value)[:40]!r}; "
                "every row needs a finite weight of 0 or more"
            )
        self._sum += float(weights.sum())
        self._square_sum += float(np.square(weights).sum())
        return weights
