"""The last pass of a fit: counting every row into the chosen bins."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_psi import limits
from stream_psi.baselines.binner import BinnedRows, Binner
from stream_psi.baselines.fitting.options import FitOptions
from stream_psi.baselines.fitting.outcomes import OutcomeCounter
from stream_psi.baselines.fitting.weights import WeightReader
from stream_psi.baselines.history_builder import HistoryBuilder
from stream_psi.baselines.model import Feature, FrozenBaseline, ModelOutput, Segmentation
from stream_psi.data import timezones
from stream_psi.data.batch import FloatArray, IntArray, RowBatch
from stream_psi.data.timestamps import INVALID_TIMESTAMP, parse_timestamps
from stream_psi.errors import InputError
from stream_psi.features.pipeline import Transform

_MIN_BYTES_PER_COUNT = 3


class HistogramBuilder:
    """Counts rows by segment and season, and gathers their history and outcomes.

    Args:
        features: With bins, and no counts.
        transforms: Those that compute the derived ones among `features`.
        segmentation: The frozen segments, if any.
        options: The fit's options.

    Attributes:
        invalid_counts: The number of invalid values, by feature name.
        row_count: The number of rows that were added.
        missing_time_count: The number of those without a readable time.
        time_range_ms: The minimum and maximum time.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        transforms: Sequence[Transform],
        segmentation: Segmentation | None,
        options: FitOptions,
    ) -> None:
        value_count = len(segmentation.values) if segmentation else 0
        if value_count:
            features = [replace(f, segment_counts=(f.counts,) * value_count) for f in features]
        self._draft = FrozenBaseline(
            missing_values=tuple(options.missing_values),
            segmentation=segmentation,
            transforms=tuple(transforms),
            features=tuple(features),
        )
        self.invalid_counts = dict.fromkeys(self._draft.feature_names, 0)
        self.row_count = 0
        self.missing_time_count = 0
        self.time_range_ms: tuple[int, int] | None = None
        self._options = options
        self._seasons = options.seasons
        self._timezone = timezones.get_timezone(options.timezone)
        self._binner = Binner(self._draft)
        self._weights = WeightReader(options.weight)
        self._counts = self._draft.layout.create_counts().astype(np.float64)
        season_count = self._seasons.season_count if self._seasons else 0
        if season_count * self._counts.size * _MIN_BYTES_PER_COUNT > limits.MAX_BASELINE_BYTES:
            raise InputError(
                "the baseline would be too large; fit fewer features, segments or seasons"
            )
        self._season_counts = np.zeros((season_count, *self._counts.shape))
        # Weighted rows do not show what an hour of live traffic looks like.
        self._history = None
        if options.time_field and not options.weight:
            self._history = HistoryBuilder(self._draft, self._binner, self._timezone)
        self._outcomes = None
        if options.label and options.output in self._draft.feature_names:
            self._output_index = self._draft.feature_names.index(options.output)
            self._outcomes = OutcomeCounter(
                features[self._output_index], options.label, self._draft.value_parser
            )

    def add(self, rows: RowBatch) -> None:
        weights = self._weights.read(rows)
        binned = self._binner.bin_rows(rows)
        self.row_count += rows.row_count
        self._counts += self._binner.count_rows(binned, weights)
        for index in np.flatnonzero(binned.invalid_counts).tolist():
            name = self._draft.feature_names[index]
            self.invalid_counts[name] += int(binned.invalid_counts[index])
        if self._outcomes:
            labels = rows.columns[self._outcomes.label]
            self._outcomes.add(binned.get_bin_indices(self._output_index), labels, weights)
        if self._options.time_field:
            times_ms = parse_timestamps(rows.columns[self._options.time_field], self._timezone)
            self._add_times(binned, times_ms, weights)

    def build_features(self) -> list[Feature]:
        """Return the features with their counts. Weighted counts sum to the effective row count."""
        counts = self._round_counts(self._counts)
        season_counts = self._round_counts(self._season_counts)
        features = self._draft.features
        slices = self._draft.layout.feature_slices
        histories = self._history.build() if self._history else None
        return [
            replace(
                feature,
                counts=_to_tuples(counts[0, bins]),
                segment_counts=_to_tuples(counts[1:, bins]),
                season_counts=_to_tuples(season_counts[..., bins]),
                history=histories[index] if histories else None,
            )
            for index, (feature, bins) in enumerate(zip(features, slices, strict=True))
        ]

    def build_output(self) -> ModelOutput | None:
        """Return the positive rates, if there is a label and the output is one of the features."""
        return self._outcomes.build() if self._outcomes else None

    def _add_times(
        self, binned: BinnedRows, times_ms: IntArray, weights: FloatArray | None
    ) -> None:
        has_time = times_ms != INVALID_TIMESTAMP
        valid_ms = times_ms[has_time]
        self.missing_time_count += len(times_ms) - len(valid_ms)
        if not len(valid_ms):
            return
        bounds_ms = (int(valid_ms.min()), int(valid_ms.max()), *(self.time_range_ms or ()))
        self.time_range_ms = (min(bounds_ms), max(bounds_ms))
        if self._history:
            self._history.add_batch(binned, times_ms)
        if self._seasons:
            groups = np.full(len(times_ms), -1)
            season_indices = self._seasons.get_season_indices(valid_ms)
            seasons, groups[has_time] = np.unique(season_indices, return_inverse=True)
            group_counts = self._binner.count_groups(binned, groups, len(seasons), weights)
            for season, counts in zip(seasons, group_counts, strict=True):
                self._season_counts[season] += counts

    def _round_counts(self, counts: FloatArray) -> IntArray:
        """Round running totals over the segments, so that their sum never exceeds `all`."""
        scaled = counts * self._weights.scale
        total = np.rint(scaled[..., :1, :])
        running_totals = np.minimum(np.rint(np.cumsum(scaled[..., 1:, :], axis=-2)), total)
        by_segment = np.diff(running_totals, axis=-2, prepend=0)
        return np.concatenate([total, by_segment], axis=-2).astype(np.int64)


def _to_tuples(array: NDArray[Any]) -> tuple[Any, ...]:
    return tuple(array.tolist() if array.ndim == 1 else map(_to_tuples, array))
