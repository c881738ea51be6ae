"""The least and greatest of some event times, excluding outliers from wrong clocks."""

from collections.abc import Iterable

from stream_psi.data.timezones import HOUR_MS, MINUTE_MS

SAMPLE_SIZE = 16
MIN_EVENTS = 3  # With fewer times, an outlier cannot be identified.
_MAX_SPREAD_MULTIPLE = 10


def find_min_timestamp(times_ms: Iterable[int], tolerance_ms: int = MINUTE_MS) -> int | None:
    """Return the least time that is not an outlier, or None if there are too few times.

    Among the `SAMPLE_SIZE` least times, an outlier lies further below the median than ten times
    the distance from the median to the upper quartile, plus `tolerance_ms`.

    >>> find_min_timestamp([0, 9_000_000, 9_001_000, 9_002_000, 9_003_000])
    9000000
    """
    sample = sorted(times_ms)[:SAMPLE_SIZE]
    if len(sample) < MIN_EVENTS:
        return None
    median = sample[len(sample) // 2]
    upper_quartile = sample[-1 - len(sample) // 4]
    lower_bound = median - _MAX_SPREAD_MULTIPLE * (upper_quartile - median) - tolerance_ms
    return next(time_ms for time_ms in sample if time_ms >= lower_bound)


def find_max_timestamp(times_ms: Iterable[int]) -> int | None:
    """Return the greatest time that is not an outlier, or None if there are too few times.

    The tolerance is two hours, because the last events of a day can be far apart.
    """
    negated_ms = find_min_timestamp((-time_ms for time_ms in times_ms), 2 * HOUR_MS)
    return None if negated_ms is None else -negated_ms
