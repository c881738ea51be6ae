"""Building a `MonitorSpec`, which the core works from, out of a monitor's config and baseline."""

from collections.abc import Callable
from pathlib import Path

from stream_psi import limits
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.config.baseline_file import load_baseline
from stream_psi.config.models import Config
from stream_psi.config.monitor_models import MonitorConfig, MonitorSettings
from stream_psi.errors import InputError, suggest_name
from stream_psi.storage_format import STREAM_ID_KEYS, compute_stream_id
from stream_psi.streaming.monitor_spec import MonitorSpec

# Hashed into the stream id of an in-process `Monitor`. No config file can produce this value.
_IN_PROCESS_SETTINGS = {"topic": ""}

_MAX_SERIES_PER_FEATURE = 17  # For each window and segment; see exporter/definitions.py.
_SERIES_PER_BIN = 3


def build_monitor_spec(
    name: str, monitor: MonitorSettings, baseline: FrozenBaseline, retention_ms: int
) -> MonitorSpec:
    """Build the spec of one monitor.

    Args:
        name: The monitor's name.
        monitor: A `MonitorConfig`, or the settings of an in-process `Monitor`.
        baseline: The baseline to score against.
        retention_ms: How long results are kept.

    Raises:
        InputError: The policy names a feature that the baseline lacks.
    """
    if keys := monitor.policy.find_unmatched_keys(baseline.feature_names):
        hint = suggest_name(keys[0], baseline.feature_names)
        raise InputError(
            f"monitors.{name}.policy.features: the baseline has no feature {keys[0]!r}; {hint}"
        )
    return MonitorSpec(
        name=name,
        stream_id=_get_stream_id(name, monitor, baseline.id),
        baseline=baseline,
        time=monitor.time,
        windows=monitor.windows,
        policy=monitor.policy,
        retention_ms=retention_ms,
    )


def load_monitor_spec(
    config: Config, name: str, read_baseline: Callable[[Path], FrozenBaseline] = load_baseline
) -> MonitorSpec:
    """Read a monitor's baseline file, and build its spec.

    Args:
        config: The loaded config.
        name: A key of `config.monitors`.
        read_baseline: Reads a baseline file. A cached one lets monitors share a baseline.

    Raises:
        InputError: The baseline is unreadable or does not fit the monitor's settings.
    """
    monitor = config.monitors[name]
    baseline = read_baseline(monitor.baseline)
    spec = build_monitor_spec(name, monitor, baseline, config.store.retention)
    validate_series_count(spec, config.metrics.bins)
    return spec


def _get_stream_id(name: str, monitor: MonitorSettings, baseline_id: str) -> str:
    settings = _IN_PROCESS_SETTINGS
    if isinstance(monitor, MonitorConfig):
        # Defaults are excluded, so that a key added in a later release changes no id.
        settings = monitor.model_dump(
            mode="json", include=set(STREAM_ID_KEYS), exclude_defaults=True
        )
    return compute_stream_id(name, baseline_id, monitor.time.field, monitor.time.timezone, settings)


def validate_series_count(spec: MonitorSpec, with_bins: bool) -> None:
    """Raise InputError if `estimate_max_series(spec, with_bins)` exceeds the limit."""
    series_count = estimate_max_series(spec, with_bins)
    if series_count > limits.MAX_SERIES:
        raise InputError(
            f"monitors.{spec.name} could export {series_count:,} series, and the limit is "
            f"{limits.MAX_SERIES:,}; use fewer windows, segments or features, "
            "or set metrics.bins to false"
        )


def estimate_max_series(spec: MonitorSpec, with_bins: bool) -> int:
    """Return an upper bound on the series that one replica exports for a monitor.

    Args:
        spec: The monitor.
        with_bins: The value of `metrics.bins`.
    """
    layout = spec.baseline.layout
    per_segment = layout.feature_count * _MAX_SERIES_PER_FEATURE + 2
    bin_series = layout.bin_count * _SERIES_PER_BIN if with_bins else 0
    per_window = layout.segment_count * per_segment + bin_series + 7
    per_monitor = layout.feature_count * (layout.segment_count + 4) + 25
    return len(spec.windows) * per_window + per_monitor
