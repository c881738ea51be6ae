"""Choosing which columns become features, and of which kind."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from stream_psi.baselines.fitting.options import FitOptions
from stream_psi.baselines.fitting.type_inference import ROW_NUMBERS, ColumnProfile
from stream_psi.baselines.model import FeatureKind
from stream_psi.data.time_detection import find_date_parts
from stream_psi.errors import InputError
from stream_psi.features.suggestions import suggest_transform

LABEL_REASON = "the label"


@dataclass(slots=True)
class Selection:
    """The result of `select_features`.

    Attributes:
        kinds: The kind of each plain feature, in the baseline's order.
        skipped: The reason for each column that is not a feature.
    """

    kinds: dict[str, FeatureKind] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def select_features(
    column_names: Collection[str],
    get_profile: Callable[[str], ColumnProfile],
    options: FitOptions,
    table_name: str,
) -> Selection:
    """Choose the plain features. The inputs of `--vector` and `--text` are not among them.

    Args:
        column_names: The table's columns.
        get_profile: Returns the sample of a column.
        options: With resolved column names.
        table_name: For error messages.
    """
    named = options.configured_columns
    candidates = [*(column_names if options.features is None else options.features)]
    if options.output in named and options.output not in candidates:
        candidates.append(options.output)
    excluded = {*options.exclude, *options.vector, *options.text}
    if options.time_columns and options.time_field:  # It is built from the table's columns.
        excluded.add(options.time_field)
    role_reasons = _get_role_reasons(column_names, options)
    selection = Selection()
    for name in candidates:
        if name in excluded:
            continue
        is_named = options.features is not None or name in named
        if not is_named and name in role_reasons:
            selection.skipped[name] = role_reasons[name]
            continue
        profile = get_profile(name)
        reason = None if is_named else profile.find_skip_reason()
        if reason:
            advice = suggest_transform(name, profile.column) if reason != "times" else None
            selection.skipped[name] = f"{reason}; {advice}" if advice else reason
        else:
            selection.kinds[name] = _choose_kind(profile, options, selection.notes)
    if not (selection.kinds or options.vector or options.text or options.update):
        if list(selection.skipped.values()) != [ROW_NUMBERS]:
            reasons = [f"; {name!r}: {reason}" for name, reason in selection.skipped.items()]
            raise InputError(
                f"{table_name} has no column to use as a feature{''.join(reasons[:5])}; "
                "name some with --features"
            )
        # The table's only column must be the intended feature.
        selection.kinds[selection.skipped.popitem()[0]] = "numeric"
    return selection


def _get_role_reasons(column_names: Collection[str], options: FitOptions) -> dict[str, str]:
    # The segment column stays a feature: its score in `all` is what pages when the mix shifts.
    reasons = dict.fromkeys(find_date_parts(column_names)[:3], "part of a date")
    roles: list[tuple[str | None, str]] = [
        *((name, "times") for name in options.time_columns),
        (options.time_field, "times"),
        (options.weight, "the weight"),
        (options.label, LABEL_REASON),
    ]
    return {name: reason for name, reason in roles if name} | reasons


def _choose_kind(profile: ColumnProfile, options: FitOptions, notes: list[str]) -> FeatureKind:
    name = profile.name
    if spec := options.get_bin_spec(name):
        return spec.kind
    if name in options.numeric:
        return "numeric"
    if name in options.categorical or name == options.segment:
        return "categorical"
    kind = profile.infer_kind()
    if kind == "numeric":
        return kind
    if profile.is_mostly_numeric:
        if example := profile.format_first_non_number():
            notes.append(f"{name}: read as categories, since it has non-numbers such as {example}")
    elif (profile.is_mostly_unique or not profile.level_counts) and (
        advice := suggest_transform(name, profile.column)
    ):
        notes.append(f"{name}: its values are not categories, so it may page falsely; {advice}")
    return kind
