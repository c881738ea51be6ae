"""Creating the transforms that `--text`, `--vector` and `--multivariate` ask for."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from stream_psi.baselines.fitting.options import FitOptions
from stream_psi.baselines.fitting.value_counts import LevelCounter
from stream_psi.baselines.model import FeatureKind
from stream_psi.baselines.personal_values import remove_personal_levels
from stream_psi.data.batch import Column, ColumnType, DictionaryColumn, RowBatch, parse_levels
from stream_psi.data.value_parser import ValueParser
from stream_psi.features.fitting import TrainingSample
from stream_psi.features.multivariate import fit_multivariate_transform
from stream_psi.features.pipeline import Transform
from stream_psi.features.text import TextTransform
from stream_psi.features.vector import fit_vector_transform


def create_text_transforms(options: FitOptions) -> list[Transform]:
    """Return the transforms of `options.text`, which need no training rows."""
    return [_add_missing_values(TextTransform(name=name), options) for name in options.text]


def fit_transforms(
    training: TrainingSample, kinds: Mapping[str, FeatureKind], options: FitOptions
) -> list[Transform]:
    """Fit the vector and multivariate transforms.

    Args:
        training: The rows to fit on.
        kinds: The kind of each plain feature of this fit.
        options: With resolved column names.
    """
    transforms = []
    for name in options.vector:
        transform = fit_vector_transform(name, training.batch, options.create_parser(name))
        transforms.append(_add_missing_values(transform, options))
    if options.multivariate:
        if old := options.update:
            kinds = {
                **{name: old.get_feature(name).kind for name in old.plain_feature_names},
                **kinds,
            }
        schema: dict[str, ColumnType] = {
            name: "number" if kind == "numeric" else "level"
            for name, kind in kinds.items()
            if name not in options.exclude
        }
        rows = fill_absent_columns(training.batch, schema)
        masked_columns = {
            name: _mask_personal_levels(name, rows.columns[name], options)
            for name, column_type in schema.items()
            if column_type == "level"
        }
        rows = RowBatch(rows.row_count, {**rows.columns, **masked_columns})
        parser = ValueParser(options.missing_values)
        transforms.append(fit_multivariate_transform(schema, rows, parser))
    return transforms


def fill_absent_columns(rows: RowBatch, names: Iterable[str]) -> RowBatch:
    """Return `rows` with a column of nulls for each of `names` that it lacks."""
    absent = {name: [None] * rows.row_count for name in names if name not in rows.columns}
    return RowBatch(rows.row_count, {**rows.columns, **absent}) if absent else rows


def _add_missing_values(transform: Transform, options: FitOptions) -> Transform:
    missing_values = tuple(options.feature_missing_values.get(transform.name, ()))
    return replace(transform, missing_values=missing_values)


def _mask_personal_levels(name: str, column: Column, options: FitOptions) -> Column:
    """Replace personal values with None, since the multivariate transform stores its levels."""
    parser = ValueParser(options.missing_values)
    counter = LevelCounter(parser)
    counter.add(column)
    is_named = options.is_named_feature(name)
    storable = remove_personal_levels(name, counter.counts, only_if_rare=is_named)
    levels, _ = parse_levels(column, parser)
    values = [level if level in storable else None for level in levels.values]
    return DictionaryColumn(values, levels.codes)
