"""Recognition of time columns."""

import re
from collections.abc import Callable, Iterable
from datetime import date, time
from itertools import islice

import numpy as np

from stream_psi.data import timezones
from stream_psi.data.batch import (
    Column,
    DictionaryColumn,
    FloatArray,
    dictionary_encode,
    parse_numbers,
    to_list,
)
from stream_psi.data.calendar_numbers import MIN_YEAR, is_in_calendar_range, parse_calendar_numbers
from stream_psi.data.date_text import parse_date_text, split_day_and_month
from stream_psi.data.value_parser import ValueParser, normalize_scalar

DATE_FIELDS = ("year", "month", "day", "hour", "minute", "second")

_FIELD_PATTERNS = {
    "other": r"week|wk|weekday|dow|doy|yday|quarter|qtr|julian|day.?of.?(year|week)",
    "day": r"day|dd|day.?of.?month",
    "year": r"year|yr|yyyy",
    "month": r"month|mon|mo|mnth|mth",
    "hour": r"hour|hr|hh",
    "minute": r"minute|min",
    "second": r"second|sec|ss",
}
_EPOCH_NAME_PATTERN = re.compile(
    r"(?i:(.*[\W_])?(ts|at|t|epoch|created|updated)([\W_][mun]?s)?|.*(time|date).*)|.*[a-z]At"
)
# Stricter, for numbers that could well be amounts: not update_cost, lifetime_value or per_month.
_DATE_NAME_PATTERN = re.compile(
    r"(?i:(.*[\W_])?(date|dt|datetime|timestamp|ts|created|updated|at|on)|date[\W_].*"
    r"|time|day|week|month|period)|.*[a-z](Date|At)"
)
_TIME_OF_DAY_PATTERN = re.compile(r"\d\d?:\d\d:\d\d(\.\d+)?|[0-2]\d\.[0-5]\d\.[0-5]\d")
# A date whose fields are separated by points needs full fields, or it is a version such as 1.2.10.
_VERSION_PATTERN = re.compile(r"\d\.\d\d?\.\d\d|\d\d\.\d\.\d\d")
_SERIAL_DAY_RANGE = (32_874, 73_051)  # 1990 to 2099, in a spreadsheet's days since 1900.
_EPOCH_SECONDS_RANGE = (6e8, 4.2e9)  # 1989 to 2103.
_SAMPLE_SIZE = 1000
_MAX_TESTED_VALUES = 50
_MIN_EVIDENCE_ROWS = 20
_MIN_MATCHING_SHARE = 0.8
_PARSER = ValueParser(["NaT"])


def is_time_column(name: str, column: Column) -> bool:
    """Return whether a column holds dates or times, which are no feature by default.

    Args:
        name: The column's name. It decides where numbers could be times or quantities.
        column: A sample of its values, in row order.
    """
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        return True
    if len(numbers := sample_numbers(column)):
        return _are_numeric_times(name, numbers)
    return _do_most_values_match(column, _is_time_value)


def is_time_of_day_column(column: Column) -> bool:
    """Return whether a sample `column` holds times of day without a date."""
    if len(sample_numbers(column)):
        return False
    return _do_most_values_match(column, lambda value: parse_time_of_day(value) is not None)


def parse_time_of_day(value: object) -> int | None:
    """Return the milliseconds since midnight of a value such as "5:00 PM" or "18.00.00"."""
    text = str(normalize_scalar(value)).strip()
    if ":" not in text:
        text = text.replace(".", ":", 2)
    parsed = parse_date_text(f"1970-01-01 {text}") if text[:1].isdigit() else None
    if parsed is None or parsed.tzinfo:
        return None
    return (parsed - timezones.NAIVE_EPOCH) // timezones.MILLISECOND


def get_date_field(name: str) -> str | None:
    """Return the field of `DATE_FIELDS` that `name` ends with; "other" for a week or quarter.

    >>> [get_date_field(name) for name in ("YR", "order_month", "day_of_week", "time")]
    ['year', 'month', 'other', None]
    """
    for field, pattern in _FIELD_PATTERNS.items():
        if re.fullmatch(rf"(.*[\W_])?({pattern})", name, re.IGNORECASE):
            return field
    return None


def find_date_parts(names: Iterable[str]) -> list[str]:
    """Return the columns named year, month, day and so on, in that order, if they form a date.

    >>> find_date_parts(["Day", "Month", "Year", "minute"]), find_date_parts(["year", "hour"])
    (['Year', 'Month', 'Day'], [])
    """
    names_by_field = {name.lower(): name for name in names}
    parts = []
    for field in DATE_FIELDS:
        if field not in names_by_field:
            break
        parts.append(names_by_field[field])
    return parts if len(parts) > 1 else []


def sample_numbers(column: Column) -> FloatArray:
    """Return the finite numbers in a sample of `column`; none if most values are not numbers."""
    if isinstance(column, np.ndarray) and column.dtype.kind not in "fiu":
        return np.empty(0)
    if not isinstance(column, np.ndarray):  # Text is slow to reject, so a few rows are tried first.
        invalid = parse_numbers(_sample_rows(column, _MAX_TESTED_VALUES), _PARSER)[1]
        if invalid is not None and invalid.all():
            return np.empty(0)
    numbers, invalid = parse_numbers(_sample_rows(column, _SAMPLE_SIZE), _PARSER)
    numbers = numbers[np.isfinite(numbers)]
    return numbers if invalid is None or invalid.sum() <= len(numbers) else numbers[:0]


def find_calendar_digit_count(numbers: FloatArray) -> int | None:
    """Return how many digits of YYYYMMDDhhmmss nearly all `numbers` are, or None."""
    if not len(numbers):
        return None
    median = np.partition(numbers, len(numbers) // 2)[len(numbers) // 2]
    digit_count = len(f"{median:.0f}")
    if digit_count not in range(4, 15, 2) or not is_in_calendar_range(median, digit_count):
        return None
    is_candidate = is_in_calendar_range(numbers, digit_count) & (numbers % 1 == 0)
    dates = parse_calendar_numbers(numbers[is_candidate].astype(np.int64), digit_count)
    return digit_count if np.count_nonzero(~np.isnat(dates)) >= 0.95 * len(numbers) else None


def are_serial_dates(numbers: FloatArray) -> bool:
    """Return whether all `numbers` are in the range of a spreadsheet's recent dates."""
    return bool(_SERIAL_DAY_RANGE[0] <= numbers.min() <= numbers.max() < _SERIAL_DAY_RANGE[1])


def _are_numeric_times(name: str, numbers: FloatArray) -> bool:
    if (maximum := numbers.max()) < MIN_YEAR:  # A year is the smallest number that is a time.
        return False
    has_evidence = len(numbers) >= _MIN_EVIDENCE_ROWS
    has_date_name = bool(_DATE_NAME_PATTERN.fullmatch(name))
    has_epoch_name = has_date_name or bool(_EPOCH_NAME_PATTERN.fullmatch(name))
    minimum = numbers.min()
    is_ascending = has_evidence and minimum < maximum and bool((np.diff(numbers) >= 0).all())
    if digit_count := find_calendar_digit_count(numbers):
        # A year alone is usually a feature, such as year_built.
        return has_date_name if digit_count == 4 else has_epoch_name or has_evidence
    if are_serial_dates(numbers):
        # Sorted amounts of this size, such as salaries, span more than ten years of days.
        return has_date_name or bool(is_ascending and maximum - minimum < 3653)
    lower, upper = _EPOCH_SECONDS_RANGE
    if not any(lower * unit <= minimum and maximum < upper * unit for unit in (1, 1e3, 1e6, 1e9)):
        return False
    # A topic's partitions are read one after another, so its times are close but not ascending.
    is_narrow = has_evidence and minimum < maximum < 1.1 * minimum
    # A few long codes are close together too.
    are_not_codes = len(np.unique(numbers)) >= _MIN_EVIDENCE_ROWS or not (numbers % 900).any()
    return bool(has_epoch_name or (are_not_codes and (is_ascending or is_narrow)))


def _is_time_value(value: object) -> bool:
    if not isinstance(value, str):
        return isinstance(value, date | time)
    text = value.strip()
    if _VERSION_PATTERN.fullmatch(text):
        return False
    return bool(
        parse_date_text(text) or split_day_and_month(text) or _TIME_OF_DAY_PATTERN.fullmatch(text)
    )


def _sample_rows(column: Column, size: int) -> Column:
    """Return about `size` evenly spaced rows."""
    rows = slice(None, None, max(len(column) // size, 1))
    if isinstance(column, DictionaryColumn):
        return to_list(DictionaryColumn(column.values, column.codes[rows]))
    return column[rows]


def _do_most_values_match(column: Column, predicate: Callable[[object], bool]) -> bool:
    """Apply `predicate` to the distinct non-missing values in a sample of `column`."""
    encoded = dictionary_encode(_sample_rows(column, _SAMPLE_SIZE))
    values = map(normalize_scalar, encoded.values)
    value_counts = zip(values, np.bincount(encoded.codes).tolist(), strict=True)
    present = (
        (value, count)
        for value, count in value_counts
        if value is not None and str(value).strip() not in _PARSER.missing_tokens
    )
    sample = list(islice(present, _MAX_TESTED_VALUES))
    match_count = sum(count for value, count in sample if predicate(value))
    return match_count > _MIN_MATCHING_SHARE * sum(count for _, count in sample)
