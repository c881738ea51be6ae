"""Which field may hold a column that has no value in the sample."""

from difflib import get_close_matches

from stream_psi.checks.topic_sample import TopicSample
from stream_psi.errors import suggest_name
from stream_psi.formats.field_path import format_path, parse_field_reference


def explain_empty_column(sample: TopicSample, name: str, config_key: str = "fields") -> str:
    """Return the cause and the fix for a column with no value, as a predicate of a sentence.

    Args:
        sample: The sampled messages.
        name: The column.
        config_key: The setting that locates the column.
    """
    fields = sample.monitor.fields
    path = _get_field_path(sample, name)
    if path in sample.field_names:
        return "is null or a missing-value word in every sampled row; check the producer"
    columns = sample.baseline.required_columns if sample.baseline else ()
    used_paths = {_get_field_path(sample, other) for other in columns if other != name}
    unused_paths = [other for other in sample.field_names if other not in used_paths]
    cause = "is in no sampled message"
    if name in fields:
        cause += f" at {fields[name]}"
    if nearest := _find_nearest_path(path, unused_paths):
        is_mapped = config_key == "fields" or name in fields
        setting = f"fields: {{{name}: {nearest}}}" if is_mapped else f"{config_key}: {nearest}"
        return f"{cause}; did you mean {nearest!r}? Then set {setting}"
    fix = "check the producer"
    if unused_paths:
        fix = f"set {config_key}, and {suggest_name(path, unused_paths)}"
    if config_key == "fields":
        fix += ". If events never hold it, fit again with --exclude"
    return f"{cause}; {fix}"


def _get_field_path(sample: TopicSample, name: str) -> str:
    if (setting := sample.monitor.fields.get(name)) is None:
        return name
    reference = parse_field_reference(setting)
    return format_path(reference.path) if reference.scope == "row" else setting


def _find_nearest_path(target: str, paths: list[str]) -> str | None:
    """A path also matches by its last component, so that `age` finds `features.age`."""
    candidates = {_get_last_component(path): path for path in reversed(paths)}
    candidates |= {path.casefold(): path for path in paths}
    for spelling in (target.casefold(), _get_last_component(target)):
        if matches := get_close_matches(spelling, candidates, n=1):
            return candidates[matches[0]]
    return None


def _get_last_component(path: str) -> str:
    return path.casefold().removeprefix("header:").rpartition(".")[2]
