"""Whether an hour's row count is far outside the range that this hour of the day usually has."""

from collections import defaultdict
from collections.abc import Mapping
from math import inf, sqrt
from statistics import median
from zoneinfo import ZoneInfo

import numpy as np

from stream_psi.data import timezones
from stream_psi.data.timezones import DAY_MS, HOUR_MS
from stream_psi.drift.sudden_evidence import VolumeStatus

_MIN_DAYS = 3
_DAYS_PER_OUTLIER = 8  # One day in this many is ignored at each end of the range.
_MIN_NOISE = 2.0  # Four standard errors of the square root of a Poisson count.
_NOISE_PER_WIDTH = 2.0
_MAX_SUMMED_HOURS = 3
_MIN_CONFIRMING_ROWS = 20

type HourlyRowCounts = Mapping[int, int]  # By the start of the hour, in milliseconds.


class HourlyVolume:
    """The usual row counts of each hour. On a day with rows, an hour without any counts as 0.

    Args:
        row_counts: The hours to learn from.
        timezone: The zone of days and of hours of day.
        end_ms: Only the days before that of this time are used. None means all days.
    """

    def __init__(self, row_counts: HourlyRowCounts, timezone: ZoneInfo, end_ms: int | None) -> None:
        self._timezone = timezone
        starts_ms = np.array(list(row_counts), np.int64)
        hours = timezones.to_local_array(starts_ms, timezone) // HOUR_MS
        by_hour = dict(zip(hours.tolist(), row_counts.values(), strict=True))
        first_hour = min(by_hour, default=0)  # It may be partial.
        end_day = inf if end_ms is None else timezones.to_local_ms(end_ms, timezone) // DAY_MS
        samples = defaultdict(list)
        for day in {hour // 24 for hour in by_hour if hour // 24 < end_day}:
            for hour in range(max(day * 24, first_hour + 1), (day + 1) * 24):
                samples[_is_weekend(day), hour % 24].append(by_hour.get(hour, 0))
        self._ranges = {}
        for key, counts in samples.items():
            if len(counts) >= _MIN_DAYS:
                counts.sort()
                rank = len(counts) // _DAYS_PER_OUTLIER
                self._ranges[key] = (counts[rank], counts[-1 - rank])

    def get_usual_range(self, start_ms: int) -> tuple[int, int] | None:
        """Return the range at this time of day, on weekdays or weekends. None with too few days."""
        day, hour = divmod(timezones.to_local_ms(start_ms, self._timezone) // HOUR_MS, 24)
        return self._ranges.get((_is_weekend(day), hour))

    def measure_noise(self) -> float:
        """Return by how much the square root of a row count can move by chance.

        It is the same at any volume, but larger for rows that come in clusters. So it follows the
        median width of the usual ranges, and is at least that of Poisson counts.
        """
        widths = [sqrt(high) - sqrt(low) for low, high in self._ranges.values() if high]
        return max(_NOISE_PER_WIDTH * median(widths or [0]), _MIN_NOISE)


def check_volume(
    start_ms: int,
    row_counts: HourlyRowCounts,
    baseline_row_counts: HourlyRowCounts,
    timezone: ZoneInfo,
    max_ratio: float,
) -> VolumeStatus | None:
    """Compare one hour with the same hour of earlier days. Returns None without a usual range.

    Args:
        start_ms: The start of a complete hour.
        row_counts: The monitor's own hours.
        baseline_row_counts: The baseline's hours. They stand in while the monitor has too few days,
            but only once one of its hours has agreed with them: a training table may be a sample.
        timezone: The monitor's time zone.
        max_ratio: The policy's `max_volume_ratio`.
    """
    hours_ms = [hour_ms for hour_ms in sorted(row_counts)[1:] if hour_ms <= start_ms]
    volume = HourlyVolume(row_counts, timezone, end_ms=start_ms)
    if not volume.get_usual_range(start_ms):
        volume = HourlyVolume(baseline_row_counts, timezone, end_ms=None)
        if not any(
            row_counts[hour_ms] >= _MIN_CONFIRMING_ROWS
            and (hour_range := volume.get_usual_range(hour_ms))
            and not _compute_excess(row_counts[hour_ms], *hour_range, max_ratio)
            for hour_ms in hours_ms
        ):
            return None
    if not (usual_range := volume.get_usual_range(start_ms)):
        return None

    # Consecutive hours that are beyond `max_ratio` in one direction add up.
    total_excess = 0.0
    for hour_ms in range(start_ms, start_ms - _MAX_SUMMED_HOURS * HOUR_MS, -HOUR_MS):
        if not (hour_range := volume.get_usual_range(hour_ms)):
            break
        excess = _compute_excess(row_counts.get(hour_ms, 0), *hour_range, max_ratio)
        if not excess or excess * total_excess < 0:
            break
        total_excess += excess
    direction = int(np.sign(total_excess)) if abs(total_excess) > volume.measure_noise() else 0
    row_count = row_counts.get(start_ms, 0)
    return VolumeStatus(start_ms, start_ms + HOUR_MS, row_count, *usual_range, direction)


def drop_expired_hours(row_counts: HourlyRowCounts, day_count: int) -> dict[int, int]:
    """Return the hours of `row_counts` that start within `day_count` + 1 days of the last."""
    cutoff_ms = max(row_counts, default=0) - (day_count + 1) * DAY_MS
    return {start_ms: count for start_ms, count in row_counts.items() if start_ms >= cutoff_ms}


def _compute_excess(row_count: int, low: int, high: int, max_ratio: float) -> float:
    """Return the signed distance from the range, in square roots, or 0 within `max_ratio` of it."""
    if low / max_ratio <= row_count <= high * max_ratio:
        return 0.0
    return sqrt(row_count) - sqrt(low if row_count < low else high)


def _is_weekend(day: int) -> bool:
    return (day + 3) % 7 >= 5  # 1 January 1970 was a Thursday.
