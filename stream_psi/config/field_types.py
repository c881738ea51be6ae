"""Field types that several config sections share."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationInfo


def resolve_local_path(path: Path, info: ValidationInfo) -> Path:
    """Resolve `path` against the validation context's `directory`, which holds the config file."""
    directory: Path = (info.context or {}).get("directory", Path())
    return directory / path


def _normalize_options(options: Any) -> Any:
    """Convert client options to strings, and underscores in their names to dots.

    Environment variable names cannot hold dots. Their options are merged last, so they replace
    the dotted spelling of the same name.
    """
    if not isinstance(options, dict):
        return options
    normalized = {}
    for key, value in options.items():
        name = str(key)
        # librdkafka would quote the whole name in its error, and the rest may be a password.
        if re.search(r"[\s:=]", name):
            prefix = re.split(r"[^A-Za-z0-9_.]", name)[0]
            raise ValueError(f"write {prefix} as `name: value`, with the space")
        if name != "log_level":  # The one librdkafka option that has an underscore.
            name = name.replace("_", ".")
        normalized[name] = str(value).lower() if isinstance(value, int | float) else value
    return normalized


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}$")]
LocalPath = Annotated[Path, AfterValidator(resolve_local_path)]
ClientOptions = Annotated[dict[str, SecretStr], BeforeValidator(_normalize_options)]
