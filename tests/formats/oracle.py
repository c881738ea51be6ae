"""What a monitor should read from a document that a reference library has decoded."""

import math

from stream_psi.data.value_parser import InvalidValueError
from tests.formats.helpers import INVALID, PARSER

_ABSENT = object()


def list_paths(document, path=()):
    """Yield the path of every value in `document`."""
    if path:
        yield path
    if isinstance(document, dict | list):
        for key, value in _to_dict(document).items():
            yield from list_paths(value, (*path, key))


def has_key(document, path):
    """Return whether `path` leads to a value or through a null."""
    return _resolve(document, path) is not _ABSENT


def parse_at(document, path, column_type):
    """Return the value at `path` as `helpers.decode` gives it."""
    value = _resolve(document, path)
    if value is _ABSENT:
        return None
    try:
        if column_type == "level":
            return PARSER.parse_level(value)
        number = PARSER.parse_number(value)
    except InvalidValueError:
        return INVALID
    return None if math.isnan(number) else number


def damage(rng, payload):
    """Return `payload` truncated, extended, or with some bytes replaced."""
    offset = rng.randrange(len(payload) + 1)
    noise = rng.choice([b"\0", b"\x01", b"\x02", b"\xff", rng.randbytes(1), rng.randbytes(3)])
    return rng.choice(
        [
            payload[:offset],
            payload + noise,
            payload[:offset] + noise + payload[offset + 1 :],
            payload[:offset] + noise + payload[offset:],
        ]
    )


def _resolve(document, path):
    for key in path:
        if document is None:
            break
        if not isinstance(document, dict | list):
            return _ABSENT
        document = _to_dict(document).get(key, _ABSENT)
    return document


def _to_dict(document):
    if isinstance(document, dict):
        return document
    return {str(index): item for index, item in enumerate(document)}
