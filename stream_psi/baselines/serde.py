"""A baseline as JSON that people can read and diff."""

import re

import msgspec

from stream_psi.baselines.history import validate_history
from stream_psi.baselines.model import FORMAT_VERSION, FrozenBaseline
from stream_psi.errors import InputError

# JSON strings cannot hold a raw line break, so this never matches inside one.
_MULTILINE_NUMBER_LIST = re.compile(rb"\[\n[-+.0-9e,\s]+\]")
_MAX_CAUSE_LENGTH = 300


class _Header(msgspec.Struct):
    format_version: int


def serialize_baseline(baseline: FrozenBaseline) -> bytes:
    """Return indented JSON, with each list of numbers on one line."""
    indented = msgspec.json.format(msgspec.json.encode(baseline.to_document()), indent=2)
    return _MULTILINE_NUMBER_LIST.sub(_join_lines, indented) + b"\n"


def deserialize_baseline(content: bytes | str, location: str) -> FrozenBaseline:
    """Parse and validate a baseline.

    Args:
        content: The JSON text.
        location: Where the text came from, for error messages.

    Raises:
        InputError: The content is invalid, or has a newer format version.
    """
    try:
        version = msgspec.json.decode(content, type=_Header).format_version
        if version <= FORMAT_VERSION:
            baseline = msgspec.json.decode(content, type=FrozenBaseline)
            for feature in baseline.features:
                if not feature.row_count:
                    raise ValueError(f"feature {feature.name!r} holds no rows")
            validate_history(baseline)
            return baseline
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        # The message may quote a key from the file.
        cause = "".join(filter(str.isprintable, str(error)[:_MAX_CAUSE_LENGTH]))
        raise InputError(
            f"{location} is not a valid baseline: {cause}; create one with `stream-psi fit`"
        ) from None
    raise InputError(
        f"{location} has format version {version}, and this release reads {FORMAT_VERSION}; "
        "upgrade stream-psi"
    )


def _join_lines(match: re.Match[bytes]) -> bytes:
    return b"[%s]" % b" ".join(match[0][1:-1].split())
