"""Parses JSON as model logs contain it: with bare NaN, a byte order mark or invalid UTF-8.

Each message is parsed alone, so that a truncated one cannot consume its neighbour. msgspec parses
strict JSON, pydantic-core adds NaN and Infinity, and the standard library adds invalid Unicode.
"""

import codecs
import json
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import pydantic_core

from stream_psi import limits
from stream_psi.data.iteration import extend_and_yield_failures
from stream_psi.formats.base import MessageRejectedError, create_nesting_error, get_sizes
from stream_psi.formats.json.nesting import count_brackets, scan_depths

type Parse = Callable[[bytes], Any]

# Objects and arrays in one message. Each takes far more memory than its two bytes.
MAX_CONTAINERS = 1_000_000
_SCHEMA_ID_BYTES = 5
_MAX_INTEGER_DIGITS = 4000  # int() raises ValueError past 4,300.

parse_strict: Parse = msgspec.json.Decoder().decode


def parse_lenient(payload: bytes) -> Any:
    """Return the document in `payload`, or a MessageRejectedError. Limits are not checked."""
    # Schema Registry's JSON serializers write a zero byte and a schema id first.
    if payload.startswith(b"\0"):
        payload = payload[_SCHEMA_ID_BYTES:]
    payload = payload.removeprefix(codecs.BOM_UTF8)
    try:
        return pydantic_core.from_json(payload, allow_inf_nan=True)
    except ValueError:
        return _parse_invalid_unicode(payload)


def _parse_invalid_unicode(payload: bytes) -> Any:
    try:
        return json.loads(payload.decode(errors="replace"), parse_int=_parse_integer)
    except json.JSONDecodeError as error:
        return MessageRejectedError(
            f"is not JSON: {error.msg.removesuffix(' at')} at character {error.pos}; "
            "check format, and publish one object or one array per message"
        )
    except RecursionError:
        return create_nesting_error(limits.MAX_MESSAGE_NESTING)


def parse_payloads(
    payloads: Sequence[bytes],
    errors: dict[int, Any],
    parse: Parse = parse_strict,
    parse_fallback: Parse = parse_lenient,
) -> list[Any]:
    """Return each payload's document, or its MessageRejectedError.

    Args:
        payloads: The message values.
        errors: By index, the results for payloads that must not be parsed; see `check_limits`.
        parse: A msgspec decoder.
        parse_fallback: Parses the payloads for which `parse` raises an error.
    """
    if errors:
        payloads = [b"0" if index in errors else payload for index, payload in enumerate(payloads)]
    documents: list[Any] = []
    pending = iter(payloads)
    fallback_count = 0
    results = map(parse, pending)
    for index in extend_and_yield_failures(documents, results, ValueError, RecursionError):
        documents.append(parse_fallback(payloads[index]))
        fallback_count += not isinstance(documents[-1], MessageRejectedError)
        if fallback_count > 4 + len(documents) // 2:  # Most would be parsed twice.
            documents.extend(map(parse_fallback, pending))
    for index, error in errors.items():
        documents[index] = error
    return documents


def check_limits(payloads: Sequence[bytes]) -> dict[int, MessageRejectedError]:
    """Return, by index, the errors of `payloads` that have too many or too deep containers."""
    max_depth = limits.MAX_MESSAGE_NESTING
    indices = (get_sizes(payloads) > 2 * max_depth).nonzero()[0]
    if not len(indices):
        return {}
    suspects = payloads
    if len(indices) < len(payloads):
        suspects = list(map(payloads.__getitem__, indices.tolist()))
    counts = count_brackets(suspects, includes_arrays=True)
    errors = {}
    for index, count in np.column_stack([indices, counts])[counts > max_depth].tolist():
        if count > MAX_CONTAINERS:
            errors[index] = MessageRejectedError(
                f"holds more than {MAX_CONTAINERS} objects and arrays; publish smaller batches",
                "too_large",
            )
        elif scan_depths(payloads[index])[1].max(initial=0) > max_depth:
            errors[index] = create_nesting_error(max_depth)
    return errors


def _parse_integer(digits: str) -> int | float:
    return int(digits) if len(digits) < _MAX_INTEGER_DIGITS else float(digits)
