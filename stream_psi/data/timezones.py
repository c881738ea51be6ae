"""Conversion between UTC and wall-clock time in a named zone. The host's zone is never used."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from stream_psi.data.batch import IntArray

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

MILLISECOND = timedelta(milliseconds=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
NAIVE_EPOCH = EPOCH.replace(tzinfo=None)

# UTC offsets change on a quarter of an hour, so one lookup serves a whole slot.
_SLOT_MS = 15 * MINUTE_MS


def get_timezone(name: str) -> ZoneInfo:
    """Return the IANA time zone called `name`, or raise ValueError."""
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError(
            f"{name!r} is not a time zone; use a name such as UTC or America/New_York"
        ) from None


def to_datetime(instant_ms: int, tz: ZoneInfo) -> datetime:
    """Convert epoch milliseconds to an aware datetime in `tz`."""
    return (EPOCH + instant_ms * MILLISECOND).astimezone(tz)


def format_timestamp(instant_ms: int, tz: ZoneInfo) -> str:
    """Format epoch milliseconds as ISO 8601 in `tz`.

    >>> format_timestamp(1360386000000, get_timezone("America/New_York"))
    '2013-02-09T00:00:00-05:00'
    """
    timespec = "milliseconds" if instant_ms % SECOND_MS else "seconds"
    return to_datetime(instant_ms, tz).isoformat(timespec=timespec)


def to_local_ms(instant_ms: int, tz: ZoneInfo) -> int:
    """Convert epoch milliseconds to wall-clock milliseconds since 1970 in `tz`."""
    return (to_datetime(instant_ms, tz).replace(tzinfo=None) - NAIVE_EPOCH) // MILLISECOND


def to_utc_ms(local_ms: int, tz: ZoneInfo) -> int:
    """Invert `to_local_ms`. A repeated or skipped time gets the offset before the transition."""
    return ((NAIVE_EPOCH + local_ms * MILLISECOND).replace(tzinfo=tz) - EPOCH) // MILLISECOND


def to_local_array(instants_ms: IntArray, tz: ZoneInfo) -> IntArray:
    """Apply `to_local_ms` to each element."""
    return _convert_array(instants_ms, tz, to_local_ms)


def to_utc_array(local_times_ms: IntArray, tz: ZoneInfo) -> IntArray:
    """Apply `to_utc_ms` to each element."""
    return _convert_array(local_times_ms, tz, to_utc_ms)


def _convert_array(
    times_ms: IntArray, tz: ZoneInfo, convert: Callable[[int, ZoneInfo], int]
) -> IntArray:
    if tz.key == "UTC":
        return times_ms
    slots_ms, slot_indices = np.unique(times_ms // _SLOT_MS * _SLOT_MS, return_inverse=True)
    offsets_ms = [convert(slot_ms, tz) - slot_ms for slot_ms in slots_ms.tolist()]
    return times_ms + np.array(offsets_ms, np.int64)[slot_indices]
