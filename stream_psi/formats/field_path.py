"""Paths into a message: `features.age`, `vector[3]`, `["a.b"]`, `$.ts_ms` or `header:ce_time`."""

import json
import re
from typing import Literal, NamedTuple

from stream_psi import limits

type Scope = Literal["row", "message", "header"]
# A step of digits is a key of an object, or an index into a list.
type FieldPath = tuple[str, ...]

_HEADER_PREFIX = "header:"
_STEP = re.compile(r'\.([^.\[\]]+)|\.?\[([0-9]+)\]|\.?\[("(?:[^"\\]|\\.)*")\]')
_UNQUOTED_KEY = re.compile(r"(?!\$$|header:)[^.\[\]]+")
_LIST_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")


class FieldReference(NamedTuple):
    """A path from the row, from the top of the message, or into the headers."""

    scope: Scope
    path: FieldPath


# The locations of one column. In each row, the first value that is not null applies.
type Lookup = tuple[FieldReference, ...]


def parse_field_reference(text: str) -> FieldReference:
    """Parse a path as the config gives it.

    >>> parse_field_reference('features["sepal.width"][0]')
    FieldReference(scope='row', path=('features', 'sepal.width', '0'))

    Raises:
        ValueError: `text` is not a path. The message completes a sentence about `text`.
    """
    if text.startswith(_HEADER_PREFIX) and text != _HEADER_PREFIX:
        return FieldReference("header", (text.removeprefix(_HEADER_PREFIX),))
    is_absolute = text.startswith(("$.", "$["))
    steps_text = text[1:] if is_absolute else f".{text}"
    steps: list[str] = []
    offset = 0
    while offset < len(steps_text):
        match = _STEP.match(steps_text, offset)
        if match is None:
            raise ValueError(
                'is not a path; write it like features.age, vector[3], ["a.b"] or header:ce_time'
            )
        key, index, quoted_key = match.groups()
        steps.append(json.loads(quoted_key) if quoted_key else key or index)
        offset = match.end()
    if len(steps) > limits.MAX_MESSAGE_NESTING:
        raise ValueError(
            f"has more than {limits.MAX_MESSAGE_NESTING} steps; publish a flatter message"
        )
    return FieldReference("message" if is_absolute else "row", tuple(steps))


def format_path(path: FieldPath) -> str:
    """Return the text that `parse_field_reference` parses as `path`."""
    steps = (
        f".{step}" if _UNQUOTED_KEY.fullmatch(step) else f"[{json.dumps(step, ensure_ascii=False)}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")


def parse_list_index(step: str) -> int | None:
    """Return the list index that a path's `step` stands for, or None if it is only a key."""
    return int(step) if _LIST_INDEX.fullmatch(step) else None
