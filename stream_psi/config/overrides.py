"""Overrides of config keys, from environment variables and from mounted secret files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NestedSecretsSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from stream_psi.config.models import Config
from stream_psi.errors import InputError, suggest_name

_PREFIX = "STREAM_PSI_"


class _OverrideSchema(Config, BaseSettings):
    """Tells pydantic-settings which variable or file belongs to which key."""

    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_nested_delimiter="__", env_parse_none_str="null"
    )


def read_overrides() -> dict[str, Any]:
    """Return the keys that STREAM_PSI_SECRETS_DIR sets, under those that the environment sets.

    Raises:
        InputError: A name has an unknown section, or a value or secret file cannot be read.
    """
    _validate_section_names(os.environ)
    try:
        environment = EnvSettingsSource(_OverrideSchema)
        if not (directory := os.environ.get("STREAM_PSI_SECRETS_DIR")):
            return environment()
        files = NestedSecretsSettingsSource(
            environment, secrets_dir=directory, secrets_dir_missing="error"
        )
        _validate_section_names(file.name for file in Path(directory).iterdir())
        return apply_overrides(files(), environment())
    except SettingsError as error:
        raise InputError(f"STREAM_PSI_ variables: {error}") from None
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}"
    except UnicodeError:
        cause = "a file in it is not text"
    raise InputError(f"STREAM_PSI_SECRETS_DIR: {cause}; it must hold only readable text files")


def normalize_key(key: object) -> str:
    """Return `key` as a variable name spells it: lowercase, with `_` for `-` and `.`."""
    return str(key).lower().replace("-", "_").replace(".", "_")


def apply_overrides(settings: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with `overrides` merged in, matching keys through `normalize_key`."""
    merged = dict(settings)
    keys_by_variable = {normalize_key(key): key for key in settings}
    for variable, value in overrides.items():
        key = keys_by_variable.get(variable, variable)
        if isinstance(merged.get(key), dict) and isinstance(value, dict):
            merged[key] = apply_overrides(merged[key], value)
        else:
            merged[key] = value
    return merged


def _validate_section_names(names: Iterable[str]) -> None:
    # A name without __ is ignored: Kubernetes sets STREAM_PSI_PORT for a service called stream-psi.
    for name in names:
        section, delimiter, _ = name.upper().removeprefix(_PREFIX).partition("__")
        is_override = name.upper().startswith(_PREFIX) and delimiter
        if is_override and section.lower() not in Config.model_fields:
            hint = suggest_name(section, map(str.upper, Config.model_fields))
            raise InputError(f"{name}: the config has no section {section.lower()!r}; {hint}")
