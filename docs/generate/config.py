"""The tables of docs/config.md, from the config models."""

import json
from collections.abc import Iterator
from typing import get_args, get_origin

from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo

from stream_psi.config import MonitorConfig
from stream_psi.config.models import SharedConfig
from stream_psi.data.durations import format_duration
from stream_psi.drift.policy import Policy
from stream_psi.streaming.windows.spec import WindowSpec

_SECTIONS = {
    "Top level": SharedConfig,
    "`monitors.NAME`": MonitorConfig,
    "`windows.NAME` of a monitor ([Windows](windows.md))": WindowSpec,
    "`policy` of a monitor ([PSI](psi.md))": Policy,
}
_DURATION_KEYS = ("store.retention", "time.lateness", "time.idle_after", "gap")
# For the models of the core, whose fields have no description.
_DESCRIPTIONS = {
    "time.field": "The event time. Default: Kafka's timestamp, or arrival",
    "time.timezone": "For days, and times without an offset",
    "time.lateness": "How long a window waits after its end",
    "time.idle_after": "Silence after which a partition is idle",
    "every": "The period or step",
    "span": "A rolling window's length",
    "history": "Makes it a [sudden window](sudden.md)",
    "batch": "The field with the batch id",
    "gap": "Silence that ends a batch",
    "expected_rows": "A complete batch's size",
    "pattern": "A regular expression for batch ids",
    "rows": "A fixed batch size",
    "against": "Or `previous`, or an offset such as `7d`",
    "warn": "Warn from this PSI",
    "page": "Page above this PSI",
    "min_rows": "Fewer rows withhold the score",
    "false_alarm_rate": "For each window; `null` removes the noise ceiling",
    "smoothing.method": "Or `floor`, `epsilon`, `empty`",
    "smoothing.value": "For `floor` 0.0001, for `epsilon` 1e-10",
    "missing": "`drop` ignores missing values",
    "persist": "Consecutive windows needed to page",
    "max_missing_increase": "For `FeatureMissing`",
    "max_outside_ratio": "For `FeatureOutsideBaseline`",
    "max_volume_ratio": "For `RowVolumeUnusual`",
    "features.NAME.mute": "`true`, or an end time (UTC by default)",
}


def render() -> str:
    lines = []
    for heading, model in _SECTIONS.items():
        lines += [f"## {heading}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        overrides = []
        for key, field in _iter_fields(model):
            name = key.removeprefix("features.NAME.")
            if name != key and name in Policy.model_fields:
                overrides.append(f"`{name}`")
                continue
            description = field.description or _DESCRIPTIONS.get(key, "")
            lines.append(f"| `{key}` | {_format_default(key, field)} | {description} |")
        if overrides:
            lines += ["", f"`features.NAME`, a name or a glob, also takes {', '.join(overrides)}."]
        lines.append("")
    return "\n".join(lines)


def _iter_fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield each leaf key of `model`, apart from those that have their own section."""
    for name, field in model.model_fields.items():
        members = [field.annotation, *get_args(field.annotation)]
        models = [
            item for item in members if isinstance(item, type) and issubclass(item, BaseModel)
        ]
        if not models:
            yield prefix + name, field
        elif models[0] not in _SECTIONS.values():
            separator = ".NAME." if get_origin(field.annotation) is dict else "."
            yield from _iter_fields(models[0], prefix + name + separator)


def _format_default(key: str, field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, SecretStr):
        value = value.get_secret_value()
    if value in (None, "", {}, []):
        return ""
    if key in _DURATION_KEYS:
        value = format_duration(value)
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"
