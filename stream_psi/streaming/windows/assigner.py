"""Calendar periods in one time zone, indexed in order so that an offset is a subtraction."""

from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from stream_psi.data import timezones
from stream_psi.data.batch import IntArray
from stream_psi.data.durations import CalendarInterval
from stream_psi.data.timezones import DAY_MS, HOUR_MS, MINUTE_MS

_WEEK_MS = 7 * DAY_MS
_FIRST_MONDAY_MS = 4 * DAY_MS
# 2025-01-01. Any instant at which a zone has its current minutes of UTC offset would do.
_REFERENCE_MS = 1_735_689_600_000


class WindowAssigner:
    """Maps times to period indices and back.

    Periods follow the wall clock, so a day may have 23 or 25 hours. Periods that divide an hour
    have a fixed length.

    Args:
        interval: The period's length.
        timezone: The zone whose wall clock applies.

    >>> days = WindowAssigner(CalendarInterval(DAY_MS), timezones.get_timezone("America/New_York"))
    >>> index = days.get_index(1362916800000)
    >>> days.format_label(index)
    '2013-03-10'
    >>> (days.get_start_ms(index + 1) - days.get_start_ms(index)) // HOUR_MS
    23
    """

    def __init__(self, interval: CalendarInterval, timezone: ZoneInfo) -> None:
        self._interval = interval
        self._timezone = timezone
        self.is_fixed = not interval.is_months and HOUR_MS % interval.amount == 0
        utc_offset_ms = timezones.to_local_ms(_REFERENCE_MS, timezone) - _REFERENCE_MS
        self._shift_ms = utc_offset_ms % HOUR_MS
        self._origin_ms = 0 if interval.amount % _WEEK_MS else _FIRST_MONDAY_MS
        self.get_start_ms = lru_cache(maxsize=1024)(self._compute_start_ms)

    def get_index(self, time_ms: int) -> int:
        """Return the index of the period that contains `time_ms`."""
        amount = self._interval.amount
        if self.is_fixed:
            return (time_ms + self._shift_ms) // amount
        if self._interval.is_months:
            local_time = timezones.to_datetime(time_ms, self._timezone)
            index = ((local_time.year - 1970) * 12 + local_time.month - 1) // amount
        else:
            index = (timezones.to_local_ms(time_ms, self._timezone) - self._origin_ms) // amount
        # Around a daylight saving transition, wall time can give an adjacent period.
        while time_ms >= self.get_start_ms(index + 1):
            index += 1
        while time_ms < self.get_start_ms(index):
            index -= 1
        return index

    def group_times(self, times_ms: IntArray) -> tuple[list[int], IntArray]:
        """Return the ascending period indices of `times_ms`, and each time's offset into them."""
        if self.is_fixed:
            row_indices = (times_ms + self._shift_ms) // self._interval.amount
            unique_indices, groups = np.unique(row_indices, return_inverse=True)
            return unique_indices.tolist(), groups
        sorted_times_ms = np.sort(times_ms)
        indices = []
        row = 0
        while row < len(sorted_times_ms):
            indices.append(self.get_index(int(sorted_times_ms[row])))
            row = int(sorted_times_ms.searchsorted(self.get_start_ms(indices[-1] + 1)))
        starts_ms = [self.get_start_ms(index) for index in indices]
        return indices, np.searchsorted(starts_ms, times_ms, side="right") - 1

    def get_index_days_before(self, index: int, day_count: int) -> int:
        """Return the period at the same wall-clock time as `index`, `day_count` days earlier."""
        local_ms = timezones.to_local_ms(self.get_start_ms(index), self._timezone)
        return self.get_index(timezones.to_utc_ms(local_ms - day_count * DAY_MS, self._timezone))

    def format_label(self, index: int) -> str:
        """Return the `period` of a report."""
        start = timezones.to_datetime(self.get_start_ms(index), self._timezone)
        amount = self._interval.amount
        if self._interval.is_months:
            return f"{start.year}-Q{(start.month + 2) // 3}" if amount == 3 else f"{start:%Y-%m}"
        if amount % DAY_MS == 0:
            return start.date().isoformat()
        return start.isoformat(timespec="seconds" if amount % MINUTE_MS else "minutes")

    def _compute_start_ms(self, index: int) -> int:
        amount = self._interval.amount
        if self.is_fixed:
            return index * amount - self._shift_ms
        if self._interval.is_months:
            year, month = divmod(index * amount, 12)
            start = datetime(1970 + year, month + 1, 1, tzinfo=self._timezone)
            return (start - timezones.EPOCH) // timezones.MILLISECOND
        return timezones.to_utc_ms(index * amount + self._origin_ms, self._timezone)
