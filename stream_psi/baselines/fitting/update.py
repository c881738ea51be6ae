"""`fit --update`: fitting some features anew, and keeping the others exactly as they are."""

from dataclasses import replace

from stream_psi.baselines.fitting.options import FitOptions
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.baselines.scorecard import extract_bin_spec
from stream_psi.data.column_names import find_column, match_columns
from stream_psi.errors import InputError
from stream_psi.features.multivariate import MultivariateTransform
from stream_psi.features.text import TextTransform


def inherit_options(options: FitOptions) -> FitOptions:
    """Return `options` with the settings of the baseline in `options.update`, if there is one.

    A refitted feature keeps its kind, its missing values, its closed side and the bins that the
    user gave it, unless the options set others.

    Raises:
        InputError: The options change the segments or seasons, or ask for nothing.
    """
    if (old := options.update) is None:
        return options
    options = _inherit_shared_settings(options, old)
    known_names = {*old.feature_names, *old.source_columns.values()}
    folded_names = {name.casefold(): name for name in known_names}

    def resolve(name: str) -> str:
        return name if name in known_names else folded_names.get(name.casefold(), name)

    requested = sorted(options.configured_columns) if options.features is None else options.features
    names = list(map(resolve, requested))
    output = resolve(options.output) if options.output else old.output_name
    if options.label and not output:
        raise InputError("--label needs the column of the model's output; name it in --output")
    if output and (options.label or output not in known_names):
        names.append(output)
    names = list(dict.fromkeys(old.source_columns.get(name, name) for name in names))
    has_transform = options.vector or options.text or options.multivariate
    if not (names or has_transform or options.exclude or options.output or options.importance):
        raise InputError("--update needs the features to fit; name them with --features")
    label = options.label
    if old.output and output and old.source_columns.get(output, output) in names:
        label = label or old.output.label
    options = replace(
        options,
        features=names,
        exclude=[find_column(name, known_names, "the baseline") for name in options.exclude],
        output=output if label or options.output else None,
        label=label,
    )
    for name in names:
        options = _inherit_feature_settings(options, old, name)
    # The baseline's shared missing values also apply to the kept features, so they cannot change.
    added_missing = [value for value in options.missing_values if value not in old.missing_values]
    feature_missing = dict(options.feature_missing_values)
    for name in (options.features or ()) if added_missing else ():
        feature_missing[name] = [*feature_missing.get(name, ()), *added_missing]
    return replace(
        options, missing_values=old.missing_values, feature_missing_values=feature_missing
    )


def _inherit_shared_settings(options: FitOptions, old: FrozenBaseline) -> FitOptions:
    segment = old.segmentation.column if old.segmentation else None
    cycles = old.seasons.by if old.seasons else ()
    is_new_segment = options.segment and not (segment and match_columns(options.segment, [segment]))
    if is_new_segment or tuple(options.by) not in ((), cycles):
        raise InputError(
            "--update keeps the baseline's segments and seasons; to change --segment or --by, "
            "fit all features without --update"
        )
    timezone = old.seasons.timezone if old.seasons else options.timezone
    weight = old.weight if options.weight is None else options.weight
    return replace(options, segment=segment, by=cycles, timezone=timezone, weight=weight)


def _inherit_feature_settings(options: FitOptions, old: FrozenBaseline, name: str) -> FitOptions:
    transform = old.get_transform(name)
    source = old.get_feature(name) if name in old.feature_names else transform
    if source and source.missing_values:
        missing_values = {name: source.missing_values, **options.feature_missing_values}
        options = replace(options, feature_missing_values=missing_values)
    if name in options.vector or name in options.text:
        return options
    match transform:
        case MultivariateTransform():
            features = [other for other in options.features or () if other != name]
            return replace(options, features=features, multivariate=True)
        case TextTransform():
            return replace(options, text=[*options.text, name])
        case None if name in old.feature_names:
            feature = old.get_feature(name)
        case None:
            return options
        case _:
            return replace(options, vector=[*options.vector, name])
    spec = options.get_bin_spec(name)
    if feature.right_closed and not (options.closed or (spec and spec.closed)):
        options = replace(options, feature_closed={name: "right", **options.feature_closed})
    if name in options.categorical or name in options.numeric or spec:
        return options
    has_own_binning = name in options.feature_bins or name in options.feature_methods
    if feature.fixed_bins and not (has_own_binning or options.bins):
        return replace(options, bin_specs={**options.bin_specs, name: extract_bin_spec(feature)})
    if feature.kind == "numeric":
        return replace(options, numeric=[*options.numeric, name])
    return replace(options, categorical=[*options.categorical, name])
