"""Config errors, and their messages. No message shows a value, since a value may be a secret."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from stream_psi.config_model import ConfigModel
from stream_psi.errors import InputError, suggest_name

type Location = tuple[int | str, ...]


class ConfigError(InputError):
    """One or more invalid keys. Each of `messages` names a file and a key; `str` is the first."""

    def __init__(self, *messages: str) -> None:
        super().__init__(messages[0])
        self.messages = messages


@dataclass(frozen=True, slots=True)
class MonitorError:
    """Why one monitor, or one included file, cannot be loaded.

    Attributes:
        messages: One for each invalid key or file.
        labels: The monitor's `labels` if they are valid, so that its alert reaches its owner.
        path: The file that defines the monitor, or the included path that cannot be read.
    """

    messages: tuple[str, ...]
    labels: Mapping[str, str] = field(default_factory=dict)
    path: Path | None = None

    @property
    def message(self) -> str:
        """The first of `messages`."""
        return self.messages[0]


def format_validation_error(error: ValidationError) -> str:
    """Return `key.path: cause` for the first problem in the `error` of a config model."""
    return format_problem(*next(iter_problems(error)))


def format_problem(location: Location, cause: str) -> str:
    """Return `key.path: cause`, or `cause` alone if `location` is empty."""
    path = ".".join(mask_key(part) for part in location if part != "[key]")
    return f"{path}: {cause}" if path else cause


def mask_key(key: object) -> str:
    """Hide what follows `:` or `=` in `key`: YAML reads `url:secret` and `url=secret` as keys."""
    return re.sub(r"(?s)([:=]).+", r"\1...", str(key))


def iter_problems(error: ValidationError) -> Iterator[tuple[Location, str]]:
    """Yield the location and cause of each problem in `error`, unknown keys first.

    A problem that follows from another is left out: a mistyped key also makes one missing.
    """
    all_details = error.errors(include_input=False)
    all_details.sort(key=lambda details: details["type"] != "extra_forbidden")
    mistyped_sections = {
        details["loc"][:-1] for details in all_details if details["type"] == "extra_forbidden"
    }
    reported: set[Location] = set()
    for details in all_details:
        location = details["loc"]
        is_consequence = details["type"] == "missing" and location[:-1] in mistyped_sections
        if location not in reported and not is_consequence:
            reported.update(location[:length] for length in range(len(location) + 1))
            yield location, _describe_cause(details, error.title)


def _describe_cause(details: ErrorDetails, model_name: str) -> str:
    context = details.get("ctx", {})
    match details["type"]:
        case "extra_forbidden":
            *section, key = details["loc"]
            valid_keys = _get_section_keys(_find_model(model_name), tuple(section))
            return f"unknown key; {suggest_name(mask_key(key), valid_keys)}"
        case "missing":
            return "is required; add it"
        case "string_pattern_mismatch" if "http" in context["pattern"]:
            return "must start with http:// or https://"
        case "string_pattern_mismatch":
            return "must be a short name of A-Z, a-z, 0-9, _, . and -"
        case "too_short" | "string_too_short":
            return "must not be empty"
        case "too_long":
            return f"must have at most {context['max_length']} entries"
        case "greater_than_equal":
            return f"must be at least {context['ge']:g}"
        case "model_type" | "dict_type":
            return "must be a mapping of keys to values"
    return details["msg"].removeprefix("Value error, ").replace("Input should", "must")


def _find_model(name: str) -> type[BaseModel]:
    """Return the config model called `name`: a ValidationError holds only its model's name."""
    models = [ConfigModel]
    while (model := models.pop()).__name__ != name:
        models += model.__subclasses__()
    return model


def _get_section_keys(annotation: Any, location: Location) -> list[str]:
    """Return the valid keys of the section at `location` inside the type `annotation`."""
    if get_origin(annotation) is dict:
        return _get_section_keys(get_args(annotation)[1], location[1:])
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        members = get_args(annotation)  # Of a union, or of Annotated.
        return [*_get_section_keys(member, location) for member in members]
    if not location:
        return list(annotation.model_fields)
    return _get_section_keys(annotation.model_fields[str(location[0])].annotation, location[1:])
