"""Loading the config: the main file, included files, defaults and overrides."""

import glob
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from stream_psi import limits
from stream_psi.config.field_types import Name
from stream_psi.config.models import Config, SharedConfig
from stream_psi.config.monitor_models import (
    SCHEMA_FORMATS,
    SCHEMA_KEYS,
    MonitorConfig,
    MonitorSettings,
)
from stream_psi.config.overrides import apply_overrides, read_overrides
from stream_psi.config.validation import (
    ConfigError,
    Location,
    MonitorError,
    format_problem,
    iter_problems,
    mask_key,
)
from stream_psi.config.yaml_file import read_yaml_mapping
from stream_psi.errors import InputError

_MAX_MESSAGES = 100
_NAME = TypeAdapter(Name)


def load_config(path: Path | str) -> Config:
    """Load a config file, with the overrides of STREAM_PSI_SECRETS_DIR and the environment.

    An invalid monitor or included file does not fail the call: it is listed in the result's
    `monitor_errors`, and the other monitors load.

    Args:
        path: The main config file.

    Raises:
        InputError: The file cannot be read, a shared key is invalid, or no monitor is valid.
    """
    path = Path(path)
    overrides = read_overrides()
    monitor_overrides = overrides.pop("monitors", None) or {}
    settings = apply_overrides(read_yaml_mapping(path, "pass it with --config"), overrides)
    loader = _MonitorLoader(path, settings.get("defaults"))
    loader.add_monitors(path, settings.pop("monitors", None))
    shared = None
    messages = []
    try:
        shared = _TopLevel.model_validate(settings, context={"directory": path.absolute().parent})
    except ValidationError as error:
        messages = [f"{path}: {format_problem(*problem)}" for problem in iter_problems(error)]
    for pattern in shared.include if shared else ():
        loader.include_files(pattern)
    loader.validate_monitors(monitor_overrides)
    if shared and loader.monitors:
        return Config.from_parts(shared, loader.monitors, loader.errors, loader.paths)
    messages += [*error.messages for error in loader.errors.values()]
    messages = messages or [f"{path}: monitors: must not be empty; add one, or check include"]
    raise ConfigError(*islice(dict.fromkeys(messages), _MAX_MESSAGES))


class _TopLevel(SharedConfig):
    """Declares `monitors`, so that the hint for an unknown key can offer it."""

    monitors: None = None


class _MonitorLoader:
    """Collects the monitors of several files, and validates each one on its own."""

    def __init__(self, main_path: Path, defaults: object) -> None:
        self.monitors: dict[str, MonitorConfig] = {}
        self.errors: dict[str, MonitorError] = {}
        self.paths: dict[str, Path] = {}
        self._main_path = main_path
        self._raw_monitors: dict[str, Any] = {}
        self._read_paths = {main_path.resolve()}
        self._defaults = dict(defaults) if isinstance(defaults, dict) else {}
        # Paths in `defaults` are relative to the main file, also for an included monitor.
        for key in ("baseline", "schema_file"):
            if isinstance(self._defaults.get(key), str):
                self._defaults[key] = main_path.absolute().parent / self._defaults[key]

    def add_monitors(self, path: Path, monitors: object) -> None:
        """Add the unvalidated value of the `monitors` key of the file at `path`."""
        if not isinstance(monitors, dict | None):
            raise ConfigError(f"{path}: monitors: must be a mapping of names to monitors")
        for name, raw_monitor in (monitors or {}).items():
            if name in self._raw_monitors:
                cause = f"is also defined in {self.paths[name]}; rename one of them"
                message = f"{path}: {format_problem(('monitors', name), cause)}"
                self._add_error(name, [message], raw_monitor, path)
            else:
                self._raw_monitors[name] = raw_monitor
                self.paths[name] = path

    def include_files(self, pattern: str) -> None:
        """Add the monitors of each file that matches the glob `pattern`."""
        directory = self._main_path.parent
        literal_parts = takewhile(lambda part: glob.escape(part) == part, Path(pattern).parts)
        literal_path = Path(*literal_parts)
        # Unlike Path.glob, this skips hidden files: editors' locks, and a ConfigMap's ..data.
        matches = sorted(glob.glob(pattern, root_dir=directory, recursive=True))  # noqa: PTH207
        # An empty directory is valid. A missing one would silently retire all of its monitors.
        if not matches and not (directory / literal_path).is_dir():
            matches = [str(literal_path)]
        for match in matches:
            path = directory / match
            try:
                self._include_file(path)
            except InputError as error:
                self.errors[match] = MonitorError((str(error),), path=path)

    def validate_monitors(self, overrides: dict[str, Any]) -> None:
        """Fill `monitors` and `errors`. `overrides` holds the environment's keys by monitor."""
        merged = {name: self._apply_defaults(raw) for name, raw in self._raw_monitors.items()}
        merged = apply_overrides(merged, overrides)
        if len(merged) > limits.MAX_MONITORS:
            raise ConfigError(
                f"{self._main_path}: monitors: there are {len(merged):,} and the limit is "
                f"{limits.MAX_MONITORS:,}; split them among several services"
            )
        for name, raw_monitor in merged.items():
            path = self.paths.setdefault(name, self._main_path)
            try:
                _NAME.validate_python(name)
                self.monitors[name] = MonitorConfig.model_validate(
                    raw_monitor, context={"directory": path.absolute().parent}
                )
            except ValidationError as error:
                problems = islice(iter_problems(error), _MAX_MESSAGES)
                messages = [self._format_message(name, *problem) for problem in problems]
                self._add_error(name, messages, raw_monitor, path)

    def _include_file(self, path: Path) -> None:
        if path.resolve() in self._read_paths:
            return
        self._read_paths.add(path.resolve())
        document = read_yaml_mapping(path, f"check include in {self._main_path}")
        if other_keys := [key for key in document if key != "monitors"]:
            key = mask_key(other_keys[0])
            raise InputError(f"{path}: {key}: an included file holds only the key monitors")
        self.add_monitors(path, document.get("monitors"))

    def _apply_defaults(self, raw_monitor: Any) -> Any:
        if not isinstance(raw_monitor, dict | None):
            return raw_monitor
        raw_monitor = raw_monitor or {}
        merged = _merge_mappings(self._defaults, raw_monitor)
        # A default that does not apply to this monitor's source or format is not an error.
        unused_keys = ["topic"] if merged.get("source") == "http" else []
        if merged.get("format") not in SCHEMA_FORMATS:
            unused_keys += SCHEMA_KEYS
        for key in unused_keys:
            if key not in raw_monitor:
                merged.pop(key, None)
        for key in ("windows", "labels"):  # In these, null removes a default entry.
            if isinstance(entries := merged.get(key), dict):
                merged[key] = {
                    name: entry
                    for name, entry in entries.items()
                    if entry is not None or not _has_key(self._defaults, (key, name))
                }
        return merged

    def _format_message(self, name: str, location: Location, cause: str) -> str:
        """Attribute a problem to the file and key that caused it."""
        raw_monitor = self._raw_monitors.get(name)
        if location and _has_key(self._defaults, location) and not _has_key(raw_monitor, location):
            return f"{self._main_path}: {format_problem(('defaults', *location), cause)}"
        return f"{self.paths[name]}: {format_problem(('monitors', name, *location), cause)}"

    def _add_error(self, name: str, messages: list[str], raw_monitor: Any, path: Path) -> None:
        labels = {}
        if isinstance(raw_monitor, dict):
            with suppress(ValidationError):
                labels = MonitorSettings(labels=raw_monitor.get("labels", {})).labels
        self.errors[mask_key(name)] = MonitorError(tuple(messages), labels, path)


def _merge_mappings(defaults: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    merged = dict(defaults)
    for key, value in settings.items():
        if isinstance(merged.get(key), dict) and isinstance(value, dict):
            merged[key] = _merge_mappings(merged[key], value)
        else:
            merged[key] = value
    return merged


def _has_key(settings: Any, location: Location) -> bool:
    for key in location:
        if not isinstance(settings, dict) or key not in settings:
            return False
        settings = settings[key]
    return True
