"""Dates that are written as integers: 2018, 201801, 20180105, or one number per field."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_psi.data.batch import IntArray

MIN_YEAR = 1900

_MAX_YEAR = 2099
_FULL_DIGIT_COUNT = 14
_START_OF_YEAR = 101_000_000  # MMDDhhmmss


def combine_date_fields(*fields: NDArray[Any]) -> NDArray[np.datetime64]:
    """Build naive datetimes from calendar fields.

    Args:
        fields: Arrays of the year and month, then optionally the day, hour, minute and second.

    Returns:
        A datetime64[ms] array, with NaT where a field is NaN or out of range.

    >>> combine_date_fields(np.array([2018, 2018]), np.array([1, 2]), np.array([30, 30]))
    array(['2018-01-30T00:00:00.000',                     'NaT'],
          dtype='datetime64[ms]')
    """
    defaults = (1, 0, 0, 0)[len(fields) - 2 :]
    values = np.array(np.broadcast_arrays(*fields, *defaults), np.float64)
    # Hour 24 is the end of the day, as in ISO 8601.
    lower_bounds = np.array([MIN_YEAR, 1, 1, 0, 0, 0])[:, None]
    upper_bounds = np.array([_MAX_YEAR, 12, 31, 24, 59, 60])[:, None]
    is_valid = ((values >= lower_bounds) & (values <= upper_bounds)).all(axis=0)
    year, month, day, hour, minute, second = np.where(is_valid, values, lower_bounds)
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    is_valid &= dates.astype("datetime64[M]") == months
    offsets_ms = np.rint(((hour * 60 + minute) * 60 + second) * 1000).astype("timedelta64[ms]")
    return np.where(is_valid, dates + offsets_ms, np.datetime64("NaT", "ms"))


def is_in_calendar_range(numbers: Any, digit_count: int) -> Any:
    """Return whether each of `numbers` has `digit_count` digits and starts with a year."""
    scale = 10 ** (digit_count - 4)
    return (numbers >= MIN_YEAR * scale) & (numbers < (_MAX_YEAR + 1) * scale)


def parse_calendar_numbers(numbers: IntArray, digit_count: int) -> NDArray[np.datetime64]:
    """Parse `numbers` as the first `digit_count` digits of YYYYMMDDhhmmss.

    Returns:
        Naive datetimes, with NaT where the digits are not a date.
    """
    scale = 10 ** (_FULL_DIGIT_COUNT - digit_count)
    padded = numbers * scale + _START_OF_YEAR % scale
    two_digit_fields = (padded // 10**exponent % 100 for exponent in (8, 6, 4, 2, 0))
    return combine_date_fields(padded // 10**10, *two_digit_fields)
