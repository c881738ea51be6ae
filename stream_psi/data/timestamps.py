"""Parsing of event times, shared by files, data frames and messages.

A time is a datetime, a date as text or digits, or an epoch in seconds, milliseconds, microseconds
or nanoseconds.
"""

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from itertools import compress, repeat
from operator import contains, is_, sub
from types import NoneType
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from stream_psi.data import timezones
from stream_psi.data.batch import Column, DictionaryColumn, IntArray, NaiveDatetimes
from stream_psi.data.calendar_numbers import is_in_calendar_range, parse_calendar_numbers
from stream_psi.data.date_text import parse_date_text
from stream_psi.data.iteration import extend_and_yield_failures
from stream_psi.data.value_parser import normalize_scalar

INVALID_TIMESTAMP = np.iinfo(np.int64).min

# As epochs, these would be before 1977 or after 2571. Ten digits are an epoch in seconds.
CALENDAR_DIGIT_COUNTS = (4, 6, 8, 12, 14)

_MIN_TIMESTAMP_MS = -2208988800_000  # The year 1900.
_MAX_TIMESTAMP_MS = 253370764800_000  # The year 9999.
# The magnitude of an epoch gives its unit: 1e11 is the year 5138 in seconds, and 1973 in ms.
_UNIT_BOUNDS = np.array([1e11, 1e14, 1e17])
_UNITS_PER_MS = np.array([1e-3, 1.0, 1e3, 1e6])
_BLOCK_SIZE = 2048  # Keeps the intermediate Python objects in the CPU cache.


def parse_timestamps(column: Column, tz: ZoneInfo) -> IntArray:
    """Parse each row of `column` as a time.

    Args:
        column: Raw values. The result for a row does not depend on the other rows.
        tz: The time zone of values that have no offset.

    Returns:
        Epoch milliseconds, with `INVALID_TIMESTAMP` for a value that is missing or not a time.

    >>> values = ["2013-02-09T00:00:00", "2013-02-09 05:00Z", 1360386000, 20130209, "9 Feb 2013"]
    >>> set(parse_timestamps(values, timezones.get_timezone("America/New_York")).tolist())
    {1360386000000}
    """
    if isinstance(column, DictionaryColumn):
        return np.asarray(parse_timestamps(column.values, tz).take(column.codes))
    if isinstance(column, NaiveDatetimes):
        return _localize(parse_timestamps(column.array, tz), tz)
    if not isinstance(column, np.ndarray):
        return _parse_values(column, tz)
    if column.dtype.kind == "M":
        return _mask_out_of_range(column.astype("datetime64[ms]").astype(np.int64))
    if column.dtype.kind in "fiu" and column.ndim == 1:
        return _parse_numbers(column, tz)
    return _parse_values(column.tolist(), tz)


def _parse_values(values: Sequence[Any], tz: ZoneInfo) -> IntArray:
    """Parse the values of each type together, so that one outlier does not slow the others."""
    value_types = set(map(type, values))
    if len(value_types) != 1:
        return _parse_groups(values, list(map(type, values)), _parse_values, tz)
    value_type = value_types.pop()
    if value_type is str:
        return _parse_groups(values, list(map(contains, values, repeat("-"))), _parse_texts, tz)
    if value_type is datetime:
        try:
            return _parse_datetimes(values, tz)
        except TypeError:
            is_naive = [value.utcoffset() is None for value in values]
            return _parse_groups(values, is_naive, _parse_datetimes, tz)
    if value_type is int or value_type is float:
        with suppress(struct.error):
            return _parse_numbers(_pack_array(values, value_type), tz)
    if value_type is NoneType:
        return np.full(len(values), INVALID_TIMESTAMP)
    return _parse_values(list(map(_to_time_value, values)), tz)


def _parse_groups(
    values: Sequence[Any], keys: list[Any], parse: Callable[[Any, ZoneInfo], IntArray], tz: ZoneInfo
) -> IntArray:
    """Call `parse` once for each group of `values` with identical `keys`."""
    distinct_keys = set(keys)
    if len(distinct_keys) == 1:
        return parse(values, tz)
    times_ms = np.empty(len(values), np.int64)
    for key in distinct_keys:
        mask = bytes(map(is_, keys, repeat(key)))
        times_ms[np.frombuffer(mask, np.bool_)] = parse(list(compress(values, mask)), tz)
    return times_ms


def _parse_texts(texts: Sequence[str], tz: ZoneInfo) -> IntArray:
    """Parse `texts`, of which all or none contain a hyphen.

    They are separated because `fromisoformat` accepts some epochs as dates in the basic format.
    """
    parse: Callable[[str], object] = _parse_text
    if "-" in texts[0]:
        parse = datetime.fromisoformat
    elif "".join(texts).replace(".", "").isdigit():
        parse = float if all(map(contains, texts, repeat("."))) else int
    values: list[object] = []
    for index in extend_and_yield_failures(values, map(parse, texts), ValueError):
        values.append(_parse_text(texts[index]))
    return _parse_values(values, tz)


def _parse_text(text: str) -> datetime | int | float | None:
    if "_" not in text:  # int() and float() accept digit separators.
        for number_type in (int, float):
            with suppress(ValueError):
                return number_type(text)
    return parse_date_text(text)


def _to_time_value(value: object) -> object:
    """Convert `value` to a type that `_parse_values` handles directly."""
    match scalar := normalize_scalar(value):
        case bool():
            return None
        case int():
            return scalar if abs(scalar) < 2**63 else None
        case datetime() | float() | str():
            return scalar
        case date():
            return datetime.combine(scalar, time())
        case Decimal():
            return str(scalar)  # A float would round nanoseconds.
    return None


def _parse_datetimes(values: Sequence[datetime], tz: ZoneInfo) -> IntArray:
    """Raises TypeError if `values` mixes aware and naive datetimes."""
    is_aware = values[0].utcoffset() is not None
    epoch = timezones.EPOCH if is_aware else timezones.NAIVE_EPOCH
    blocks = [
        _get_elapsed_ms(epoch, values[start : start + _BLOCK_SIZE])
        for start in range(0, len(values), _BLOCK_SIZE)
    ]
    times_ms = _mask_out_of_range(np.concatenate(blocks))
    return times_ms if is_aware else _localize(times_ms, tz)


def _localize(local_times_ms: IntArray, tz: ZoneInfo) -> IntArray:
    """Convert wall-clock times in `tz` to UTC, in place."""
    is_valid = local_times_ms != INVALID_TIMESTAMP
    local_times_ms[is_valid] = timezones.to_utc_array(local_times_ms[is_valid], tz)
    return local_times_ms


def _get_elapsed_ms(epoch: datetime, values: Sequence[datetime]) -> IntArray:
    deltas = list(map(sub, values, repeat(epoch)))
    days = _pack_array([delta.days for delta in deltas], int)
    seconds = _pack_array([delta.seconds for delta in deltas], int)
    microseconds = _pack_array([delta.microseconds for delta in deltas], int)
    return np.asarray((days * 86_400 + seconds) * 1000 + microseconds // 1000)


def _pack_array(numbers: Sequence[Any], number_type: type) -> NDArray[Any]:
    # struct is faster than np.array. The dtype is explicit because numpy treats "q" as a type
    # other than int64, and `minimum.at` is 30 times slower on a mixture.
    code, dtype = ("q", np.int64) if number_type is int else ("d", np.float64)
    return np.frombuffer(struct.Struct(f"{len(numbers)}{code}").pack(*numbers), dtype)


def _parse_numbers(numbers: NDArray[Any], tz: ZoneInfo) -> IntArray:
    if not len(numbers):
        return np.empty(0, np.int64)
    minimum = numbers.min()
    maximum = numbers.max()
    if numbers.dtype.kind != "f" and 3e11 <= minimum <= maximum < 1e13:
        return numbers.astype(np.int64)  # All are milliseconds from 1979 to 2286.
    times_ms = _parse_epochs(numbers)
    if minimum >= 1e8 and maximum < 1e11:  # All are seconds.
        return times_ms
    magnitudes = numbers.astype(np.float64)
    for digit_count in CALENDAR_DIGIT_COUNTS:
        rows = np.flatnonzero(is_in_calendar_range(magnitudes, digit_count))
        if len(rows):
            dates = parse_calendar_numbers(numbers[rows].astype(np.int64), digit_count)
            times_ms[rows] = parse_timestamps(NaiveDatetimes(dates), tz)
    return times_ms


def _parse_epochs(numbers: NDArray[Any]) -> IntArray:
    is_float = numbers.dtype.kind == "f"
    magnitudes = np.abs(numbers.astype(np.float64))
    # Five digits are a count of days, from 1970 (Kafka Connect) or from 1900 (spreadsheets).
    is_day_count = (magnitudes >= 10_000) & (magnitudes < 100_000)
    is_valid = (magnitudes < 2**63) & ~is_day_count
    numbers = np.where(is_valid, numbers, 0)
    units_per_ms = _UNITS_PER_MS[np.searchsorted(_UNIT_BOUNDS, magnitudes, side="right")]
    is_seconds = units_per_ms < 1
    integers = (np.floor(numbers) if is_float else numbers).astype(np.int64)
    # Integer division: nanoseconds do not fit a float64, and rounding could cross midnight.
    divisors = np.maximum(units_per_ms, 1).astype(np.int64)
    times_ms = np.where(is_seconds, integers * 1000, integers // divisors)
    if is_float:
        # Rounded to microseconds first, because the float for .123 may be .12299990.
        fractions_ms = np.rint((numbers - integers) * 1e6) // 1000
        times_ms += np.where(is_seconds, fractions_ms, 0).astype(np.int64)
    return _mask_out_of_range(np.where(is_valid, times_ms, INVALID_TIMESTAMP))


def _mask_out_of_range(times_ms: IntArray) -> IntArray:
    is_in_range = (times_ms >= _MIN_TIMESTAMP_MS) & (times_ms < _MAX_TIMESTAMP_MS)
    return np.where(is_in_range, times_ms, INVALID_TIMESTAMP)
