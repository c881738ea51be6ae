"""Structured logging on the standard library: `time LEVEL event key=value ...`.

Callers never pass message contents or secrets.
"""

import json
import logging
import re
import time
import traceback
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import override

LOGGER = logging.getLogger("stream_psi")
_UNQUOTED_VALUE = re.compile(r"[A-Za-z0-9_.,:/@+-]+")
_RATE_INTERVAL_S = 60


class UtcFormatter(logging.Formatter):
    """Formats a record as one line that starts with an ISO 8601 time in UTC."""

    converter = staticmethod(time.gmtime)
    default_time_format = "%Y-%m-%dT%H:%M:%S"
    default_msec_format = "%s.%03dZ"

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")


class RateLimitFilter(logging.Filter):
    """Passes a limited number of records of each `kind` a minute.

    The next record that passes gets the field `not_logged`, the number of occurrences dropped.
    """

    def __init__(self, max_lines_per_minute: int) -> None:
        super().__init__()
        self._max_lines = max_lines_per_minute
        self._interval_start_s = time.monotonic()
        self._logged_counts: Counter[str] = Counter()
        self._dropped_counts: Counter[str] = Counter()

    @override
    def filter(self, record: logging.LogRecord) -> bool:
        attributes = vars(record)
        kind = attributes["kind"]
        if time.monotonic() - self._interval_start_s >= _RATE_INTERVAL_S:
            self._interval_start_s = time.monotonic()
            self._logged_counts.clear()
        self._dropped_counts[kind] += attributes["occurrence_count"]
        if self._logged_counts[kind] >= self._max_lines:
            return False
        self._logged_counts[kind] += 1
        if dropped_count := self._dropped_counts.pop(kind) - 1:
            attributes["fields"]["not_logged"] = dropped_count
        return True


class RateLimitedLogger:
    """Logs events through its own `RateLimitFilter`, so one monitor cannot mute another."""

    def __init__(self, max_lines_per_minute: int) -> None:
        # Not from getLogger, so that it is freed with its owner.
        self._logger = logging.Logger(LOGGER.name, logging.DEBUG)
        self._logger.parent = LOGGER
        self._logger.addFilter(RateLimitFilter(max_lines_per_minute))

    def log(
        self, kind: str, level: int, event: str, occurrence_count: int = 1, **fields: object
    ) -> None:
        """Log an event unless `kind` has used up its lines.

        Args:
            kind: The key by which lines are counted.
            level: A `logging` level.
            event: The event's name.
            occurrence_count: How many occurrences this call represents.
            **fields: Written as `key=value`.
        """
        if LOGGER.isEnabledFor(level):
            extra = {
                "event": event,
                "fields": fields,
                "kind": kind,
                "occurrence_count": occurrence_count,
            }
            self._logger.log(level, _EventMessage(event, fields), extra=extra)


class _EventMessage:
    """A log message that is rendered on demand, so that an application's handlers show it too."""

    def __init__(self, event: str, fields: Mapping[str, object]) -> None:
        self._event = event
        self._fields = fields

    @override
    def __str__(self) -> str:
        pairs = (f"{key}={_format_value(value)}" for key, value in self._fields.items())
        return " ".join([self._event, *pairs])


def _format_value(value: object) -> str:
    if value is None:
        return "none"
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if _UNQUOTED_VALUE.fullmatch(text) else json.dumps(text)


def log_event(level: int, event: str, **fields: object) -> None:
    """Log `event` with its `fields`. Both are also attributes of the record."""
    LOGGER.log(level, _EventMessage(event, fields), extra={"event": event, "fields": fields})


def log_to_stderr(level: int = logging.INFO) -> None:
    """Send this package's records at `level` or above to standard error, and nowhere else."""
    handler = logging.StreamHandler()
    handler.setFormatter(UtcFormatter())
    LOGGER.handlers = [handler]
    LOGGER.propagate = False
    LOGGER.setLevel(level)
    # The drivers would repeat errors that are logged here, unthrottled and over many lines.
    for name in ("psycopg", "sqlalchemy"):
        logging.getLogger(name).addHandler(logging.NullHandler())


def format_error_location(error: BaseException) -> str:
    """Return the type and the last frames of `error`. Its text could quote an event or a secret."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    locations = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {locations}"
