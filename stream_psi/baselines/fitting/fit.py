"""Fitting a baseline in bounded memory, in three passes over the rows.

1. A sample decides which columns are features, and fits the transforms of derived features.
2. The counts of distinct values decide the bins.
3. Every row is counted into those bins.

A table that the first pass could keep in memory is not read again.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from stream_psi import limits
from stream_psi.baselines.fitting.assembly import assemble_baseline, describe_unused_importances
from stream_psi.baselines.fitting.bin_selector import BinSelector
from stream_psi.baselines.fitting.histogram_builder import HistogramBuilder
from stream_psi.baselines.fitting.options import FitOptions
from stream_psi.baselines.fitting.reservoir import ReservoirSample
from stream_psi.baselines.fitting.segments import SegmentSelector
from stream_psi.baselines.fitting.selection import select_features
from stream_psi.baselines.fitting.transforms import (
    create_text_transforms,
    fill_absent_columns,
    fit_transforms,
)
from stream_psi.baselines.fitting.type_inference import ColumnProfile
from stream_psi.baselines.model import FeatureKind, FrozenBaseline
from stream_psi.data.batch import RowBatch
from stream_psi.data.value_parser import ValueParser
from stream_psi.errors import InputError
from stream_psi.features.fitting import TrainingSample
from stream_psi.features.pipeline import FeaturePipeline, Transform

__all__ = ["PASS_COUNT", "FitOptions", "FitResult", "fit_baseline"]

PASS_COUNT = 3

_MAX_LOCATED_EXAMPLES = 5  # Finding a row's line may read the file again.


@dataclass(frozen=True, slots=True)
class FitResult:
    """The result of a fit.

    Attributes:
        skipped: The reason for each column that is not a feature.
        notes: What else the user should know about how the rows were read.
        time_field: The column from which times were read, if any.
        time_range_ms: The minimum and maximum of those times.
        timezone: The zone of times without an offset.
    """

    baseline: FrozenBaseline
    skipped: dict[str, str]
    notes: list[str]
    time_field: str | None = None
    time_range_ms: tuple[int, int] | None = None
    timezone: str = "UTC"


class _BatchConsumer(Protocol):
    def add(self, rows: RowBatch) -> None: ...


def fit_baseline(
    read: Callable[[], Iterable[RowBatch]],
    options: FitOptions,
    *,
    read_columns: Callable[[Collection[str]], Iterable[RowBatch]] | None = None,
    row_count: int | None = None,
    source: str = "the table",
    format_location: Callable[[int], str] = lambda row: f"row {row + 1}",
) -> FitResult:
    """Fit a baseline.

    Args:
        read: Called up to once for each pass. It must give the same rows in the same order each
            time. A column that a batch lacks is missing in its rows.
        options: For an update, the result of `update.inherit_options`.
        read_columns: Like `read`, for only the named columns. It makes the later passes faster.
        row_count: The number of rows, if it is known before they are read.
        source: The table's name, for messages.
        format_location: Says where the row with this index is, for messages.

    Raises:
        InputError: The options do not suit the rows.
    """
    has_transform = options.vector or options.text or options.multivariate
    if options.update and not (options.features or has_transform):
        baseline = assemble_baseline([], [], options.update.segmentation, options)
        return FitResult(baseline, {}, describe_unused_importances(baseline, options.importance))
    if options.by and not options.time_field:
        raise InputError("--by needs each row's time; name its column with --time-field")
    unsampled_columns = {*options.vector, *options.text}
    if options.time_field and options.time_field not in options.named_columns:
        unsampled_columns.add(options.time_field)
    sample = ReservoirSample(unsampled_columns, row_count or 0)
    training = None
    if options.vector or options.multivariate:
        training = TrainingSample(_feed(read(), sample), options.vector)
    else:
        _run_pass(read(), [sample], None)
    if not sample.total_row_count:
        raise InputError(f"{source} has no rows; fit on data that shows the model's normal traffic")
    options = options.resolve_column_names(sample.column_names, source)
    row_indices = sample.finish()

    def get_profile(name: str) -> ColumnProfile:
        return ColumnProfile(
            name,
            sample.get_column(name),
            sample.total_row_count,
            options.create_parser(name),
            lambda row: format_location(int(row_indices[row])),
        )

    def read_again() -> Iterator[RowBatch]:
        names = {*selection.kinds, *options.named_columns, options.time_field}
        used_names = [name for name in sample.column_names if name in names]
        batches = sample.batches or (read_columns(used_names) if read_columns else read())
        return (fill_absent_columns(rows, used_names) for rows in batches)

    selection = select_features(sample.column_names, get_profile, options, source)
    segment_selector = None
    if options.segment and not options.update:
        segment_selector = SegmentSelector(get_profile(options.segment))
    text_transforms = create_text_transforms(options)
    trained_transforms = fit_transforms(training, selection.kinds, options) if training else []
    transforms = [*text_transforms, *trained_transforms]
    for transform in transforms:
        if transform.name == options.output:
            options = replace(options, output=next(iter(transform.parts)))

    # The first group counts all rows. The second leaves out the rows that trained its transforms.
    groups = [(selection.kinds, text_transforms), ({}, trained_transforms)]
    selectors = [_create_selector(*group, options, sample.total_row_count) for group in groups]
    _run_pass(_feed(read_again(), segment_selector), selectors, training)
    segmentation = options.update.segmentation if options.update else None
    if segment_selector:
        segmentation = segment_selector.create_segmentation()
    builders = [
        HistogramBuilder(selector.create_features(), group[1], segmentation, options)
        if selector
        else None
        for selector, group in zip(selectors, groups, strict=True)
    ]
    _run_pass(read_again(), builders, training)

    used_builders = list(filter(None, builders))
    baseline = assemble_baseline(used_builders, transforms, segmentation, options)
    notes = [*selection.notes, *[*selector.notes for selector in selectors if selector]]
    invalid_counts = {**builder.invalid_counts for builder in used_builders}
    notes += _describe_invalid_values(invalid_counts, selection.kinds, get_profile)
    notes += _describe_times(baseline, used_builders[0], options)
    notes += describe_unused_importances(baseline, options.importance)
    return FitResult(
        baseline,
        selection.skipped,
        notes,
        options.time_field,
        used_builders[0].time_range_ms,
        options.timezone,
    )


def _run_pass(
    batches: Iterable[RowBatch],
    consumers: Sequence[_BatchConsumer | None],
    training: TrainingSample | None,
) -> None:
    """Give the first consumer every row, and the second the rows that are not in `training`."""
    batches = _feed(batches, consumers[0])
    if training:
        batches = _feed(training.exclude_from(batches), consumers[1])
    for _ in batches:
        pass


def _feed(batches: Iterable[RowBatch], consumer: _BatchConsumer | None) -> Iterator[RowBatch]:
    """Yield each batch after adding it to `consumer`."""
    for rows in batches:
        if consumer:
            consumer.add(rows)
        yield rows


def _create_selector(
    plain_kinds: Mapping[str, FeatureKind],
    transforms: Sequence[Transform],
    options: FitOptions,
    row_count: int,
) -> BinSelector | None:
    pipeline = FeaturePipeline(transforms, ValueParser(options.missing_values))
    kinds = dict(plain_kinds)
    for name, part in pipeline.parts.items():
        kinds[name] = "numeric" if part.column_type == "number" else "categorical"
    if len(kinds) > limits.MAX_FEATURES:
        raise InputError(
            f"there are {len(kinds)} features; name at most {limits.MAX_FEATURES} with --features"
        )
    source_columns = {part: transform.name for transform in transforms for part in transform.parts}
    return BinSelector(kinds, pipeline, source_columns, options, row_count) if kinds else None


def _describe_invalid_values(
    invalid_counts: Mapping[str, int],
    kinds: Mapping[str, FeatureKind],
    get_profile: Callable[[str], ColumnProfile],
) -> list[str]:
    notes: list[str] = []
    for name, count in invalid_counts.items():
        if not count:
            continue
        example = None
        if kinds.get(name) == "numeric" and len(notes) < _MAX_LOCATED_EXAMPLES:
            example = get_profile(name).format_first_non_number()
        suffix = f", such as {example}" if example else ""
        notes.append(f"{name}: invalid values count as missing: {count:,}{suffix}")
    return notes


def _describe_times(
    baseline: FrozenBaseline, builder: HistogramBuilder, options: FitOptions
) -> list[str]:
    missing_count = builder.missing_time_count
    if missing_count > builder.row_count / 2:
        raise InputError(
            f"--time-field: {missing_count:,} of {builder.row_count:,} values of "
            f"{options.time_field!r} are not times; use ISO 8601, as in 2013-02-09T05:00:00, "
            "or an epoch"
        )
    notes = []
    if missing_count:
        notes.append(
            f"{options.time_field}: rows without a time are in no season or history: "
            f"{missing_count:,}"
        )
    if baseline.seasons and (
        empty_count := np.count_nonzero(~baseline.season_counts.any(axis=(1, 2)))
    ):
        notes.append(
            f"{empty_count} of {baseline.seasons.season_count} seasons have no rows; "
            "their windows are scored against the whole baseline"
        )
    return notes
