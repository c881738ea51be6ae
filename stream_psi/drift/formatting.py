"""Numbers and times as text, for the status UI, the commands and notifications.

An unknown value is a dash, never a zero.
"""

import math
from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from stream_psi.data import timezones

UNKNOWN = "-"
_DURATION_UNITS = (
    ("days", timezones.DAY_MS),
    ("h", timezones.HOUR_MS),
    ("min", timezones.MINUTE_MS),
)


def format_psi(psi: float | None, thresholds: Sequence[float] = (0.1, 0.25)) -> str:
    """Format a score to three decimals, or more where rounding would reach or cross a threshold.

    >>> format_psi(0.04321), format_psi(0.09999), format_psi(0.2502), format_psi(0.25)
    ('0.043', '0.09999', '0.2502', '0.250')
    """
    if psi is None or math.isnan(psi):
        return UNKNOWN
    digits = 3
    while True:
        text = f"{psi:.{digits}f}"
        low, high = sorted((psi, float(text)))
        if low == high or not any(low <= threshold <= high for threshold in thresholds):
            return text
        digits += 1


def format_percent(share: float | None, digits: int = 1) -> str:
    """Format a share from 0 to 1. Only exactly 0 and 1 print as 0% and 100%.

    >>> format_percent(0.575), format_percent(0.0001), format_percent(0.999, digits=0)
    ('57.5%', '<0.1%', '>99%')
    """
    if share is None or math.isnan(share):
        return UNKNOWN
    step = 10.0 ** -(digits + 2)
    if 0 < share <= step / 2:
        return f"<{step:.{digits}%}"
    if 1 - step / 2 <= share < 1:
        return f">{1 - step:.{digits}%}"
    return f"{share:.{digits}%}"


def format_share_change(
    label: str, reference_share: float, current_share: float, digits: int = 1
) -> str:
    """Describe how a bin's share of the rows changed.

    Args:
        label: The bin's label.
        reference_share: Its share of the reference, from 0 to 1.
        current_share: Its share of the window.
        digits: The decimals of each percentage.

    >>> format_share_change("(missing)", 0.013, 0.575)
    '(missing) rose from 1.3% to 57.5%'
    """
    verb = "rose" if current_share >= reference_share else "fell"
    reference = format_percent(reference_share, digits)
    return f"{label} {verb} from {reference} to {format_percent(current_share, digits)}"


def format_integer(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_date(time_ms: int, timezone: ZoneInfo) -> str:
    """Format the date of an epoch time in `timezone`, as in `8 Feb 2013`."""
    local_time = timezones.to_datetime(time_ms, timezone)
    return f"{local_time.day} {local_time:%b %Y}"


def format_time(time_ms: int | None, timezone: ZoneInfo) -> str:
    """Format an epoch time in `timezone`, as in `Fri 8 Feb 2013 00:00 EST`."""
    if time_ms is None:
        return UNKNOWN
    local_time = timezones.to_datetime(time_ms, timezone)
    return f"{local_time:%a} {format_date(time_ms, timezone)} {_format_clock(local_time)}"


def format_period(
    period: str | None, start_ms: int | None, end_ms: int | None, timezone: ZoneInfo
) -> str:
    """Return a window's name with its ISO 8601 time shortened. A batch id is left unchanged.

    Args:
        period: The `period` of a report.
        start_ms: The window's start.
        end_ms: The window's end.
        timezone: The zone in which `period` was formatted.
    """
    if not period or "T" not in period or start_ms is None or end_ms is None:
        return period or ""
    start = timezones.to_datetime(start_ms, timezone)
    end = timezones.to_datetime(end_ms, timezone)
    if period in (start.isoformat(timespec="minutes"), start.isoformat(timespec="seconds")):
        return f"{start.date()} {_format_clock(start)}"
    return period.replace(f" to {end.isoformat()}", f" to {end.date()} {_format_clock(end)}")


def format_duration(duration_ms: int) -> str:
    """Format a duration in the largest unit of which it holds at least two.

    >>> format_duration(90_000), format_duration(86_400_000)
    ('90 s', '24 h')
    """
    for unit, unit_ms in _DURATION_UNITS:
        if duration_ms >= 2 * unit_ms:
            return f"{duration_ms // unit_ms:,} {unit}"
    return f"{duration_ms // timezones.SECOND_MS} s"


def format_age(time_ms: int, now_ms: int) -> str:
    return f"{format_duration(max(now_ms - time_ms, 0))} ago"


def _format_clock(local_time: datetime) -> str:
    return local_time.strftime("%H:%M:%S %Z" if local_time.second else "%H:%M %Z")
