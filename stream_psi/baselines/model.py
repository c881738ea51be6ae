"""The stored records of a baseline, and its id.

Each field has an explicit stored name, which is what the file holds and what the id hashes. A
Python name may change; a stored name may not. A field at its default is neither stored nor hashed,
so a new field leaves existing ids unchanged, provided that its default is None, False or ().
"""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import field

from stream_psi import limits
from stream_psi.baselines.bin_labels import MISSING_LABEL, OTHER_LABEL
from stream_psi.baselines.feature import Feature, FeatureKind, StoredRecord
from stream_psi.baselines.histogram_layout import HistogramLayout
from stream_psi.baselines.seasonality import Seasons
from stream_psi.data.batch import ColumnType, IntArray
from stream_psi.data.value_parser import ValueParser
from stream_psi.features.pipeline import FeaturePipeline, Transform
from stream_psi.storage_format import compute_baseline_id

__all__ = [
    "ALL_SEGMENT",
    "FORMAT_VERSION",
    "MISSING_LABEL",
    "OTHER_LABEL",
    "Feature",
    "FeatureKind",
    "FrozenBaseline",
    "ModelOutput",
    "Segmentation",
]

FORMAT_VERSION = 1
ALL_SEGMENT = "all"

# The exception to the rule above: ids have always hashed these keys at their defaults too.
_ALWAYS_STORED = frozendict(
    format_version=FORMAT_VERSION, missing_values=(), segmentation=None, seasons=None
)

type Rate = Annotated[float, msgspec.Meta(ge=0, le=1)]
type Timestamp = Annotated[int, msgspec.Meta(ge=-(2**45), le=2**47)]


class Segmentation(StoredRecord, frozen=True):
    """The column that splits rows into segments. A row with another value is in `all` only."""

    column: str = field(name="column")
    values: tuple[str, ...] = field(name="values")


class ModelOutput(StoredRecord, frozen=True):
    """The feature that holds the model's output.

    Attributes:
        label: The column that held the outcomes, if the fit had one.
        positive_rates: The rate of positive outcomes in each bin; None for a bin without labels.
    """

    feature: str = field(name="feature")
    label: str | None = field(default=None, name="label")
    positive_rates: tuple[Rate | None, ...] = field(default=(), name="positive_rates")


class FrozenBaseline(StoredRecord, frozen=True, kw_only=True):
    """The features, and everything else that decides which bin a row falls in.

    Features may hold different row counts: an update fits some of them on other rows, and derived
    features leave out the rows that their transform was fitted on.

    Attributes:
        missing_values: Values that mean missing in every column, beside the standard tokens.
        time_range_ms: The minimum and maximum event time of the fitted rows.
        weight: The column of row weights, which `fit --update` reads again.
    """

    format_version: int = field(default=FORMAT_VERSION, name="format_version")
    missing_values: tuple[str, ...] = field(default=(), name="missing_values")
    segmentation: Segmentation | None = field(default=None, name="segmentation")
    seasons: Seasons | None = field(default=None, name="seasons")
    time_range_ms: tuple[Timestamp, Timestamp] | None = field(default=None, name="time_range_ms")
    weight: str | None = field(default=None, name="weight")
    output: ModelOutput | None = field(default=None, name="output")
    transforms: tuple[Transform, ...] = field(default=(), name="transforms")
    features: tuple[Feature, ...] = field(name="features")

    def __post_init__(self) -> None:
        if self.format_version != FORMAT_VERSION:
            raise ValueError(f"format version {self.format_version} does not exist")
        if not 0 < len(self.features) <= limits.MAX_FEATURES:
            raise ValueError(
                f"a baseline holds 1 to {limits.MAX_FEATURES} features, not {len(self.features)}"
            )
        value_count = len(self.segments) - 1
        if value_count > limits.MAX_SEGMENTS:
            raise ValueError(
                f"a baseline holds at most {limits.MAX_SEGMENTS} segments, not {value_count}"
            )
        if any(len(set(names)) != len(names) for names in (self.feature_names, self.segments)):
            raise ValueError("feature names and segment values must be unique")
        season_shape = [len(self.segments)] * (self.seasons.season_count if self.seasons else 0)
        for feature in self.features:
            if len(feature.segment_counts) != value_count:
                raise ValueError(f"feature {feature.name!r} needs counts for each segment")
            if list(map(len, feature.season_counts)) != season_shape:
                raise ValueError(
                    f"feature {feature.name!r} needs counts for each season and segment"
                )
        if self.output:
            if self.output.feature not in self.feature_names:
                raise ValueError(f"the output {self.output.feature!r} is not a feature")
            bin_count = self.get_feature(self.output.feature).bin_count
            if len(self.output.positive_rates) != (bin_count if self.output.label else 0):
                raise ValueError("a label needs one positive rate for each bin of the output")

    def to_document(self) -> dict[str, Any]:
        """Return the stored form: plain data under the stored names."""
        return {**_ALWAYS_STORED, **msgspec.to_builtins(self)}

    def get_feature(self, name: str) -> Feature:
        return self.features[self.feature_names.index(name)]

    def get_transform(self, name: str | None) -> Transform | None:
        return next((transform for transform in self.transforms if transform.name == name), None)

    def get_value_parser(self, feature_index: int) -> ValueParser:
        """Return the parser with both the shared missing values and that feature's own."""
        return self._feature_parsers.get(feature_index, self.value_parser)

    def get_input_schema(
        self, extra_columns: Iterable[tuple[str, ColumnType]] = ()
    ) -> dict[str, ColumnType]:
        """Return the columns to read, and their types. A column with two types is `any`.

        Args:
            extra_columns: What the caller needs beside the baseline's columns, such as the time.
        """
        columns: list[tuple[str, ColumnType]] = [
            (feature.name, "number" if feature.kind == "numeric" else "level")
            for feature in self.features
        ]
        if self.segmentation:
            columns.append((self.segmentation.column, "level"))
        return self.pipeline.get_input_schema([*columns, *extra_columns])

    @cached_property
    def id(self) -> str:
        """A hash of the content, independent of the file's formatting and key order."""
        return compute_baseline_id(self.to_document())

    @cached_property
    def row_count(self) -> int:
        """The largest row count of any feature."""
        return max(feature.row_count for feature in self.features)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def segments(self) -> tuple[str, ...]:
        """`all`, then each `column=value`."""
        if not self.segmentation:
            return (ALL_SEGMENT,)
        column = self.segmentation.column
        return (ALL_SEGMENT, *(f"{column}={value}" for value in self.segmentation.values))

    @cached_property
    def required_columns(self) -> Mapping[str, ColumnType]:
        """The columns that binning reads."""
        return self.get_input_schema()

    @cached_property
    def source_columns(self) -> Mapping[str, str]:
        """The name of each derived feature's transform, by feature name."""
        return {part: transform.name for transform in self.transforms for part in transform.parts}

    @cached_property
    def plain_feature_names(self) -> tuple[str, ...]:
        """The features that are not derived."""
        return tuple(name for name in self.feature_names if name not in self.source_columns)

    @cached_property
    def pipeline(self) -> FeaturePipeline:
        return FeaturePipeline(self.transforms, self.value_parser)

    @property
    def output_name(self) -> str | None:
        return self.output.feature if self.output else None

    @cached_property
    def output_index(self) -> int | None:
        return self.feature_names.index(self.output.feature) if self.output else None

    @cached_property
    def feature_ranks(self) -> tuple[int, ...] | None:
        """Each feature's rank by importance, from 1, or None if no feature has an importance.

        Ties share a rank, and features without an importance come last.
        """
        if all(feature.importance is None for feature in self.features):
            return None
        keys = [math.inf if f.importance is None else -f.importance for f in self.features]
        return tuple((np.unique(keys, return_inverse=True)[1] + 1).tolist())

    @cached_property
    def value_parser(self) -> ValueParser:
        """The parser with the shared missing values only."""
        return ValueParser(self.missing_values)

    @cached_property
    def layout(self) -> HistogramLayout:
        return HistogramLayout([feature.bin_count for feature in self.features], len(self.segments))

    @cached_property
    def counts(self) -> IntArray:
        """Shape (segments, bins), in the layout's order."""
        return np.hstack([np.array([f.counts, *f.segment_counts], np.int64) for f in self.features])

    @cached_property
    def season_counts(self) -> IntArray:
        """Shape (seasons, segments, bins)."""
        return np.concatenate([np.array(f.season_counts, np.int64) for f in self.features], axis=-1)

    @cached_property
    def _feature_parsers(self) -> dict[int, ValueParser]:
        return {
            index: ValueParser((*self.missing_values, *feature.missing_values))
            for index, feature in enumerate(self.features)
            if feature.missing_values
        }
