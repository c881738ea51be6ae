"""The lists of report fields."""

from itertools import groupby
from typing import Any, get_args, get_type_hints, is_typeddict

from stream_psi.drift.report_fields import FeatureReport, Report


def render() -> str:
    return f"## Report\n\n{_list_fields(Report)}\n\n## Feature\n\n{_list_fields(FeatureReport)}"


def _list_fields(record: type) -> str:
    hints = get_type_hints(record, include_extras=True)
    lines = []
    for description, group in groupby(hints, key=lambda name: hints[name].__metadata__[0]):
        names = list(group)
        line = f"- {_format_names(names)}: {description}"
        if keys := _list_nested_keys(hints[names[0]].__origin__):
            line += f" ({_format_names(keys)})"
        lines.append(line)
    return "\n".join(lines)


def _list_nested_keys(annotation: Any) -> list[str]:
    for member in get_args(annotation):
        if is_typeddict(member) and member is not FeatureReport:
            return list(get_type_hints(member))
    return []


def _format_names(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
