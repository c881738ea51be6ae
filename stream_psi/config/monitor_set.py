"""Which monitors can run: a monitor whose config or baseline is invalid fails alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from stream_psi.config.baseline_file import load_baseline
from stream_psi.config.models import Config
from stream_psi.config.monitor_models import MonitorConfig
from stream_psi.config.monitor_spec import load_monitor_spec
from stream_psi.config.validation import ConfigError, MonitorError
from stream_psi.errors import InputError
from stream_psi.streaming.monitor_spec import MonitorSpec


@dataclass(frozen=True, slots=True)
class MonitorSet:
    """The monitors of one load or reload of the config.

    Attributes:
        config: The config, whose `monitors` has the same keys as `specs`.
        specs: The monitors to run.
        errors: The invalid monitors, and unreadable included files. A monitor that is also in
            `specs` runs with its previous settings.
    """

    config: Config
    specs: dict[str, MonitorSpec]
    errors: dict[str, MonitorError]


def load_monitor_set(
    config: Config,
    previous: MonitorSet | None = None,
    validate: Callable[[MonitorConfig, MonitorSpec], object] | None = None,
) -> MonitorSet:
    """Load the baseline of each monitor, and separate the monitors that fail from the others.

    Args:
        config: The result of `load_config`.
        previous: On a reload, the set that is running. A monitor that has become invalid keeps
            its previous settings, so that a typo does not stop its pages.
        validate: A further check of each monitor, which raises InputError.

    Raises:
        ConfigError: No monitor can run.
    """
    load_baseline_once = cache(load_baseline)
    monitors = {}
    specs = {}
    errors = dict(config.monitor_errors)
    paths = dict(config.monitor_paths)
    for name, monitor in config.monitors.items():
        try:
            spec = load_monitor_spec(config, name, load_baseline_once)
            if validate:
                validate(monitor, spec)
        except InputError as error:
            errors[name] = MonitorError((str(error),), monitor.labels, paths.get(name))
        else:
            monitors[name] = monitor
            specs[name] = spec
    if previous:
        for name, monitor in previous.config.monitors.items():
            file_key = _find_unreadable_file(name, previous.config, config)
            if failure := config.monitor_errors[file_key] if file_key else errors.get(name):
                errors.pop(file_key, None)  # Its monitors report it, with their owner's labels.
                monitors[name] = monitor
                specs[name] = previous.specs[name]
                errors[name] = MonitorError(failure.messages, monitor.labels, failure.path)
                if name in previous.config.monitor_paths:
                    paths[name] = previous.config.monitor_paths[name]
    if not specs:
        raise ConfigError(*[*failure.messages for failure in errors.values()])
    return MonitorSet(Config.from_parts(config, monitors, errors, paths), specs, errors)


def _find_unreadable_file(name: str, previous: Config, config: Config) -> str:
    """Return the key in `monitor_errors` of the file that defined monitor `name`, or else ""."""
    path = previous.monitor_paths.get(name)
    if path is None or name in config.monitor_paths:
        return ""
    for key, error in config.monitor_errors.items():
        is_file_error = key not in config.monitor_paths
        if is_file_error and error.path and path.is_relative_to(error.path):
            return key
    return ""
