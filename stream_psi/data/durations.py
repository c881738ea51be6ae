"""Durations in the syntax of the config: 30s, 15m, 1h, 1d, 1w, 3mo."""

import re
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BeforeValidator

from stream_psi.data.timezones import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS

_UNITS_MS = {"w": 7 * DAY_MS, "d": DAY_MS, "h": HOUR_MS, "m": MINUTE_MS, "s": SECOND_MS, "ms": 1}
_DURATION_PATTERN = re.compile(r"([0-9]{1,9}) ?(ms|mo|[smhdw])")
_MAX_DURATION_MS = 36_500 * DAY_MS
_MAX_MONTHS = 1200


@dataclass(frozen=True, slots=True)
class CalendarInterval:
    """A length of wall-clock time.

    Args:
        amount: Months if `is_months`, or else milliseconds.
        is_months: Selects the unit of `amount`.
        source_text: The text that the user wrote, for display.
    """

    amount: int
    is_months: bool = False
    source_text: str = field(default="", compare=False, repr=False)

    def __str__(self) -> str:
        return self.source_text or self.canonical

    @property
    def canonical(self) -> str:
        """The text that equal intervals share, such as 1d for both 24h and 1d."""
        return f"{self.amount}mo" if self.is_months else format_duration(self.amount)


def parse_interval(text: object) -> CalendarInterval:
    """Parse `text` as an integer and a unit, or raise ValueError.

    >>> parse_interval("15m"), str(parse_interval("24h")), parse_interval("24h").canonical
    (CalendarInterval(amount=900000, is_months=False), '24h', '1d')
    """
    if isinstance(text, CalendarInterval):
        return text
    match = _DURATION_PATTERN.fullmatch("0s" if text in (0, "0") else str(text).strip())
    if not match:
        raise ValueError("must be a whole number and a unit, such as 30s, 15m, 1h, 1d, 1w or 1mo")
    number = int(match[1])
    unit = match[2]
    interval = CalendarInterval(number * _UNITS_MS.get(unit, 1), unit == "mo", f"{number}{unit}")
    if interval.amount > (_MAX_MONTHS if interval.is_months else _MAX_DURATION_MS):
        raise ValueError("must be at most 100 years")
    return interval


def parse_duration(text: object) -> int:
    """Parse `text` as a fixed number of milliseconds, or raise ValueError."""
    interval = parse_interval(text)
    if interval.is_months:
        raise ValueError(f"months differ in length; try {interval.amount * 30}d")
    return interval.amount


def format_duration(duration_ms: int) -> str:
    """Format `duration_ms` in the largest unit that divides it.

    >>> format_duration(5_400_000)
    '90m'
    """
    return next(
        f"{duration_ms // unit_ms}{unit}"
        for unit, unit_ms in _UNITS_MS.items()
        if duration_ms % unit_ms == 0
    )


Milliseconds = Annotated[int, BeforeValidator(parse_duration)]
