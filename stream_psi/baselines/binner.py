"""Raw columns to counts in the baseline's bins.

Each value first becomes a one-byte code (see `bin_codes`). One `bincount` over all features' codes
then gives the bin and outside counts together.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_psi.baselines.bin_codes import (
    INVALID_CODE,
    BinCodes,
    LevelEncoder,
    NumberEncoder,
    create_level_encoder,
)
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import BoolArray, FloatArray, IntArray, RowBatch, parse_numbers

__all__ = ["BinCodes", "BinnedRows", "Binner"]

_BLOCK_VALUE_COUNT = 2**17  # A block of this many values stays in the CPU cache.
_MAX_GROUPED_CELL_COUNT = 2**21
# For rows shorter than its buffer, numpy copies each broadcast edge once for every value.
_UFUNC_BUFFER_SIZE = 256


@dataclass(frozen=True, slots=True)
class BinnedRows:
    """A batch after binning.

    Attributes:
        codes: Shape (features, rows).
        segment_indices: Each row's index in the baseline's segments; 0 if it is in `all` only.
        invalid_counts: The number of invalid values by feature. They are binned as missing.
    """

    codes: BinCodes
    segment_indices: BinCodes | None
    invalid_counts: IntArray

    def get_bin_indices(self, feature_index: int) -> BinCodes:
        """Return each row's bin, as an index within the feature."""
        bin_indices: BinCodes = self.codes[feature_index] >> 1
        return bin_indices

    def get_outside_mask(self, feature_index: int) -> BoolArray:
        """Return whether each row is beyond the baseline's range, or has a new level."""
        mask: BoolArray = (self.codes[feature_index] & 1).view(np.bool_)
        return mask


class Binner:
    """Bins and counts rows.

    Args:
        baseline: Supplies the bins, the segments and the transforms of derived features.
    """

    def __init__(self, baseline: FrozenBaseline) -> None:
        self._baseline = baseline
        self._layout = baseline.layout
        features = baseline.features
        self._level_encoders = {
            index: create_level_encoder(feature, baseline.get_value_parser(index))
            for index, feature in enumerate(features)
            if feature.kind == "categorical"
        }
        self._numeric_indices = sorted(
            (index for index, feature in enumerate(features) if feature.kind == "numeric"),
            key=lambda index: -len(features[index].edges),
        )
        self._number_encoder = NumberEncoder([features[i] for i in self._numeric_indices])
        self._code_offsets = 2 * self._layout.starts[:, None]
        segment_values = baseline.segmentation.values if baseline.segmentation else ()
        self._segment_encoder = LevelEncoder(
            {value: index for index, value in enumerate(segment_values, 1)},
            missing_code=0,
            unknown_code=0,
            parser=baseline.value_parser,
        )

    def bin_rows(self, rows: RowBatch) -> BinnedRows:
        """Bin a batch that has each of the baseline's `required_columns`."""
        baseline = self._baseline
        rows = baseline.pipeline.transform(rows)
        names = baseline.feature_names
        codes = np.empty((len(names), rows.row_count), np.uint8)
        invalid_counts = np.zeros(len(names), np.int64)
        for index, encoder in self._level_encoders.items():
            codes[index] = encoder.encode(rows.columns[names[index]])
            if INVALID_CODE in codes[index].tobytes():
                is_invalid = codes[index] == INVALID_CODE
                invalid_counts[index] = np.count_nonzero(is_invalid)
                codes[index, is_invalid] = encoder[None]
        numeric_columns = []
        for index in self._numeric_indices:
            parser = baseline.get_value_parser(index)
            numbers, invalid_mask = parse_numbers(rows.columns[names[index]], parser)
            numeric_columns.append(numbers)
            if invalid_mask is not None:
                invalid_counts[index] = np.count_nonzero(invalid_mask)
        if numeric_columns:
            with np.errstate():  # Restores the buffer size on exit.
                np.setbufsize(_UFUNC_BUFFER_SIZE)
                for block in self._split_rows(rows.row_count):
                    values = np.array([numbers[block] for numbers in numeric_columns])
                    codes[self._numeric_indices, block] = self._number_encoder.encode(values)
        segment_indices = None
        if baseline.segmentation:
            encoded = self._segment_encoder.encode(rows.columns[baseline.segmentation.column])
            segment_indices = np.where(encoded == INVALID_CODE, np.uint8(0), encoded)
        return BinnedRows(codes, segment_indices, invalid_counts)

    def count_rows(self, binned: BinnedRows, weights: FloatArray | None = None) -> NDArray[Any]:
        """Return the counts of all rows, in the layout's shape.

        Args:
            binned: The result of `bin_rows`.
            weights: One for each row. The counts are floats with weights, and integers without.
        """
        return np.asarray(self._count(binned.codes, binned.segment_indices, None, 1, weights)[0])

    def count_groups(
        self,
        binned: BinnedRows,
        groups: IntArray,
        group_count: int,
        weights: FloatArray | None = None,
    ) -> Iterator[NDArray[Any]]:
        """Yield the counts of each group, from 0 to `group_count - 1`.

        Args:
            binned: The result of `bin_rows`.
            groups: Each row's group. A row of a negative group is not counted.
            group_count: The number of groups.
            weights: As in `count_rows`.
        """
        step = max(1, _MAX_GROUPED_CELL_COUNT // (self._layout.segment_count * self._layout.width))
        for first_group in range(0, group_count, step):
            is_selected = (groups >= first_group) & (groups < first_group + step)
            selection = slice(None) if is_selected.all() else np.flatnonzero(is_selected)
            yield from self._count(
                binned.codes[:, selection],
                None if binned.segment_indices is None else binned.segment_indices[selection],
                groups[selection] - first_group,
                min(step, group_count - first_group),
                None if weights is None else weights[selection],
            )

    def _split_rows(self, row_count: int, min_value_count: int = 0) -> Iterator[slice]:
        step = max(256, max(_BLOCK_VALUE_COUNT, min_value_count) // self._layout.feature_count)
        return (slice(start, start + step) for start in range(0, row_count, step))

    def _count(
        self,
        codes: BinCodes,
        segment_indices: BinCodes | None,
        groups: IntArray | None,
        group_count: int,
        weights: FloatArray | None,
    ) -> NDArray[Any]:
        layout = self._layout
        cell_count = group_count * layout.segment_count * layout.bin_count * 2
        histogram_indices = None if segment_indices is None else segment_indices.astype(np.intp)
        if groups is not None and histogram_indices is not None:
            histogram_indices += groups * layout.segment_count
        elif groups is not None:
            histogram_indices = groups
        cells: NDArray[Any] = np.zeros(cell_count, np.int64 if weights is None else np.float64)
        for block in self._split_rows(codes.shape[1], cell_count):
            cell_indices = codes[:, block] + self._code_offsets
            if histogram_indices is not None:
                cell_indices += histogram_indices[block] * (layout.bin_count * 2)
            cell_weights = None if weights is None else np.tile(weights[block], len(codes))
            cells += np.bincount(cell_indices.ravel(), cell_weights, cell_count)
        cells = cells.reshape(group_count, layout.segment_count, layout.bin_count, 2)
        outside = cells[..., 1]
        counts = np.concatenate([cells[..., 0] + outside, layout.sum_by_feature(outside)], axis=-1)
        if layout.segment_count > 1:
            counts[:, 0] = counts.sum(axis=1)
        return counts
