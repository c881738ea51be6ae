"""`/api/reports`: stored reports as a JSON array, newest first."""

from collections.abc import Iterator, Mapping
from itertools import islice

import msgspec

from stream_psi import limits
from stream_psi.baselines.model import ALL_SEGMENT
from stream_psi.errors import InputError, suggest_name
from stream_psi.store.results import read_results, validate_filters
from stream_psi.store.state_store import StateStore

_PARAMETERS = ("monitor", "window", "segment", "limit")
_DEFAULT_LIMIT = 100
_MIN_CHUNK_BYTES = 2**16


def encode_reports(store: StateStore, query: Mapping[str, str]) -> Iterator[bytes]:
    """Yield the response body in chunks, so that memory does not grow with its size.

    Args:
        store: The store to read.
        query: The request's query parameters.

    Raises:
        InputError: The query is invalid. It is raised before the first chunk.
    """
    for name in query:
        if name not in _PARAMETERS:
            raise InputError(f"unknown parameter {name!r}; {suggest_name(name, _PARAMETERS)}")
    monitor = query.get("monitor")
    window = query.get("window")
    segment = query.get("segment", ALL_SEGMENT)
    limit = _parse_limit(query.get("limit", str(_DEFAULT_LIMIT)))
    validate_filters(store, monitor, window, segment)
    results = read_results(store, monitor, window, segment=segment)
    reports = (*result.build_reports(segment) for result in results)
    chunk = bytearray(b"[")
    for index, report in enumerate(islice(reports, limit)):
        if index:
            chunk += b",\n"
        chunk += msgspec.json.encode(report)
        if len(chunk) >= _MIN_CHUNK_BYTES:
            yield chunk.take_bytes()
    yield bytes(chunk + b"]\n")


def _parse_limit(text: str) -> int:
    is_integer = text.isascii() and text.isdecimal() and len(text) < 10
    if is_integer and 1 <= int(text) <= limits.MAX_API_REPORTS:
        return int(text)
    raise InputError(
        f"limit must be from 1 to {limits.MAX_API_REPORTS}; for more, use `stream-psi reports`"
    )
