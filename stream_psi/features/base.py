"""The interface of a derived feature."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_psi.data.batch import (
    BoolArray,
    Column,
    ColumnType,
    DictionaryColumn,
    FloatArray,
    RowBatch,
)
from stream_psi.data.value_parser import INVALID, ValueParser

PART_SEPARATOR = ":"

# Anomalous rows collect in the upper tail of a distance. With deciles alone, a quarter of the rows
# cannot score above a PSI of 0.33, however far away they are.
UPPER_TAIL_QUANTILES = (0.95, 0.98)

_STORED_DTYPE = np.dtype("<f4")


class Part(NamedTuple):
    """One output column of a transform.

    Args:
        description: What the column measures, for reports.
        column_type: "number" or "level".
        extra_quantiles: Quantiles of the baseline that get a bin edge, besides the default ones.
    """

    description: str
    column_type: ColumnType = "number"
    extra_quantiles: tuple[float, ...] = ()


class FeatureTransform(
    msgspec.Struct,
    frozen=True,
    kw_only=True,
    omit_defaults=True,
    forbid_unknown_fields=True,
    dict=True,
    tag_field="kind",
):
    """A fitted transform. Its fields are the parameters that the baseline file stores.

    The output for a row depends on that row alone, so it is the same for any batching.

    Args:
        name: The prefix of the parts' names; for a transform of one column, that column.
        missing_values: Values that mean missing in that column, beside the baseline's.
    """

    name: str
    missing_values: tuple[str, ...] = ()

    @property
    def input_schema(self) -> Mapping[str, ColumnType]:
        """The columns that `transform` reads."""
        raise NotImplementedError

    @property
    def parts(self) -> dict[str, Part]:
        """The output columns, by full name such as "embedding:norm"."""
        return {
            f"{self.name}{PART_SEPARATOR}{suffix}": part
            for suffix, part in self._define_parts().items()
        }

    def transform(self, batch: RowBatch, parser: ValueParser) -> dict[str, Column]:
        """Compute the output columns. An invalid input value is `INVALID` in each of them.

        Args:
            batch: Must have the columns of `input_schema`.
            parser: Supplies the baseline's missing tokens.
        """
        if self.missing_values:
            parser = ValueParser([*parser.missing_tokens, *self.missing_values])
        return dict(zip(self.parts, self._compute_parts(batch, parser), strict=True))

    def _define_parts(self) -> dict[str, Part]:
        """Return the output columns, by the suffix of their name."""
        raise NotImplementedError

    def _compute_parts(self, batch: RowBatch, parser: ValueParser) -> list[Column]:
        """Return the output columns, in the order of `_define_parts`."""
        raise NotImplementedError


def mark_invalid_rows(values: NDArray[Any], invalid: BoolArray) -> Column:
    """Return `values` as a column in which the rows of the mask `invalid` are `INVALID`."""
    if not invalid.any():
        return values
    codes = np.where(invalid, len(values), np.arange(len(values)))
    return DictionaryColumn([*values.tolist(), INVALID], codes)


def encode_matrix(matrix: FloatArray) -> bytes:
    """Serialize `matrix` as little-endian float32 in row-major order."""
    return matrix.astype(_STORED_DTYPE).tobytes()


def decode_matrix(content: bytes, column_count: int) -> FloatArray:
    """Invert `encode_matrix`.

    Raises:
        ValueError: `content` is not one or more rows of `column_count` finite values.
    """
    if column_count < 1 or not content or len(content) % (column_count * _STORED_DTYPE.itemsize):
        raise ValueError(f"{len(content)} bytes are not a matrix of {column_count} columns")
    matrix = np.frombuffer(content, _STORED_DTYPE).reshape(-1, column_count)
    if not np.isfinite(matrix).all():
        raise ValueError("a transform's matrix must be finite")
    return matrix.astype(np.float64)
