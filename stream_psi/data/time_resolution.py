"""The resolution of a table's times, which limits the windows that they can fill."""

from zoneinfo import ZoneInfo

from stream_psi.data import timezones
from stream_psi.data.batch import IntArray
from stream_psi.data.durations import CalendarInterval, parse_interval
from stream_psi.data.timestamps import INVALID_TIMESTAMP

_RESOLUTIONS = tuple(map(parse_interval, ("12mo", "3mo", "1mo", "1d", "1h", "1m", "1s", "1ms")))


class TimeResolution:
    """The coarsest unit, from a year to a millisecond, on whose boundaries all times lie.

    Args:
        tz: The time zone of the boundaries. Dates at midnight UTC are also whole days.

    >>> import numpy as np
    >>> resolution = TimeResolution(ZoneInfo("UTC"))
    >>> resolution.update(np.array([1, 2]) * timezones.DAY_MS)
    >>> str(resolution.interval), resolution.supports(parse_interval("1h"))
    ('1d', False)
    """

    def __init__(self, tz: ZoneInfo) -> None:
        # For each zone, an index into _RESOLUTIONS. It only increases.
        self._indices = dict.fromkeys((tz, ZoneInfo("UTC")), 0)

    @property
    def interval(self) -> CalendarInterval:
        """The resolution of all times so far."""
        return _RESOLUTIONS[min(self._indices.values())]

    def update(self, times_ms: IntArray) -> None:
        """Include `times_ms`, ignoring `INVALID_TIMESTAMP`."""
        if self.interval is _RESOLUTIONS[-1]:
            return
        times_ms = times_ms[times_ms != INVALID_TIMESTAMP]
        for tz, index in self._indices.items():
            # UTC offsets are whole minutes, so finer units need no conversion.
            is_coarse = _RESOLUTIONS[index].is_months or _RESOLUTIONS[index].amount > 60_000
            local_ms = timezones.to_local_array(times_ms, tz) if is_coarse else times_ms
            while not _are_on_boundaries(local_ms, _RESOLUTIONS[self._indices[tz]]):
                self._indices[tz] += 1

    def supports(self, step: CalendarInterval) -> bool:
        """Return whether windows of length `step` are no shorter than the resolution."""
        if self.interval.is_months:
            return step.is_months and step.amount >= self.interval.amount
        return step.is_months or step.amount >= self.interval.amount


def _are_on_boundaries(local_ms: IntArray, interval: CalendarInterval) -> bool:
    if not interval.is_months:
        return not (local_ms % interval.amount).any()
    if (local_ms % timezones.DAY_MS).any():
        return False
    times = local_ms.view("datetime64[ms]")
    return bool((times.astype(f"datetime64[{interval.amount}M]") == times).all())
