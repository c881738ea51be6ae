"""Putting fitted features, kept features and importances together as one baseline."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from stream_psi.baselines.diff import format_names
from stream_psi.baselines.fitting.histogram_builder import HistogramBuilder
from stream_psi.baselines.fitting.options import FitOptions
from stream_psi.baselines.model import Feature, FrozenBaseline, ModelOutput, Segmentation
from stream_psi.errors import InputError, suggest_name
from stream_psi.features.pipeline import Transform


def assemble_baseline(
    builders: Sequence[HistogramBuilder],
    transforms: Sequence[Transform],
    segmentation: Segmentation | None,
    options: FitOptions,
) -> FrozenBaseline:
    """Return the baseline. In an update, a refitted feature keeps its position and importance.

    Args:
        builders: Each has counted all of its rows.
        transforms: The transforms that this fit produced.
        segmentation: The frozen segments, if any.
        options: The fit's options.
    """
    fitted = {feature.name: feature for b in builders for feature in b.build_features()}
    output = next(filter(None, (builder.build_output() for builder in builders)), None)
    bounds_ms = [*(builder.time_range_ms or ()) for builder in builders]
    features = fitted
    if old := options.update:
        replaced = {*options.exclude, *fitted, *(transform.name for transform in transforms)}
        features = {
            f.name: replace(fitted[f.name], importance=f.importance) if f.name in fitted else f
            for f in old.features
            if f.name in fitted or replaced.isdisjoint([f.name, old.source_columns.get(f.name)])
        }
        features |= {name: feature for name, feature in fitted.items() if name not in features}
        transforms = [*(kept for kept in old.transforms if kept.name not in replaced), *transforms]
        bounds_ms += old.time_range_ms or ()
        if not output and old.output_name in features and options.output in (None, old.output_name):
            output = old.output
    try:
        baseline = FrozenBaseline(
            missing_values=tuple(options.missing_values),
            segmentation=segmentation,
            seasons=options.seasons,
            time_range_ms=(min(bounds_ms), max(bounds_ms)) if bounds_ms else None,
            weight=options.weight or (old.weight if old else None),
            output=output or (ModelOutput(options.output) if options.output else None),
            transforms=tuple(transforms),
            features=tuple(features.values()),
        )
    except ValueError as error:
        raise InputError(f"cannot create the baseline: {error}") from None
    if options.importance:
        return replace(baseline, features=_assign_importances(baseline, options.importance))
    return baseline


def describe_unused_importances(
    baseline: FrozenBaseline, importance: Mapping[str, float]
) -> list[str]:
    """Return a note on the names in `importance` that match no feature, if there are any."""
    known = {
        name.casefold() for name in (*baseline.feature_names, *baseline.source_columns.values())
    }
    unused = [name for name in importance if name.casefold() not in known]
    return [f"--importance: not features, so ignored: {format_names(unused)}"] if unused else []


def _assign_importances(
    baseline: FrozenBaseline, importance: Mapping[str, float]
) -> tuple[Feature, ...]:
    """A derived feature without an importance of its own takes that of its source column."""
    folded = {name.casefold(): value for name, value in importance.items()}
    features = []
    for feature in baseline.features:
        name = feature.name
        source = baseline.source_columns.get(name, name)
        value = importance.get(name, folded.get(name.casefold(), folded.get(source.casefold())))
        features.append(replace(feature, importance=None if value is None else float(value)))
    if all(feature.importance is None for feature in features):
        name = next(iter(importance))
        raise InputError(
            f"--importance names no feature: the first name is {name!r}; "
            f"{suggest_name(name, baseline.feature_names)}"
        )
    return tuple(features)
