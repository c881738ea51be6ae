"""What only a whole column can settle about its times, before `parse_timestamps` reads each row.

That is whether the day or the month comes first, whether numbers are epochs, and how several
columns form one time.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from stream_psi.data.batch import (
    Column,
    DictionaryColumn,
    FloatArray,
    NaiveDatetimes,
    dictionary_encode,
    parse_numbers,
    to_list,
    wrap_naive_datetimes,
)
from stream_psi.data.calendar_numbers import combine_date_fields, parse_calendar_numbers
from stream_psi.data.date_text import parse_date_text, split_day_and_month
from stream_psi.data.time_detection import (
    DATE_FIELDS,
    are_serial_dates,
    find_calendar_digit_count,
    get_date_field,
    parse_time_of_day,
    sample_numbers,
)
from stream_psi.data.timestamps import parse_timestamps
from stream_psi.data.timezones import DAY_MS
from stream_psi.data.value_parser import ValueParser
from stream_psi.errors import InputError

_PARSER = ValueParser()
_MIN_EPOCH_SECONDS = 1e8  # March 1973.
_HOUR_DIGIT_COUNT = 10  # YYYYMMDDhh


class TimeColumnReader:
    """Resolves the ambiguities of one time column, or raises InputError. It never guesses.

    Args:
        description: Identifies the table and the column in messages.
        scan_column: Reads the whole column again.
        format_row_location: Describes a 0-based row for messages.
    """

    def __init__(
        self,
        description: str,
        scan_column: Callable[[], Iterable[Column]],
        format_row_location: Callable[[int], str],
    ) -> None:
        self._description = description
        self._scan_column = scan_column
        self._format_row_location = format_row_location
        self._day_first: bool | None = None
        self._has_hour_digits: bool | None = None  # None until the first numbers are seen.

    def read(self, column: Column, first_row: int) -> Column:
        """Return `column`, a chunk that starts at `first_row`, ready for `parse_timestamps`."""
        if isinstance(column, DictionaryColumn) and isinstance(column.values, NaiveDatetimes):
            return column
        if self._has_hour_digits is None and len(numbers := sample_numbers(column)):
            self._has_hour_digits = self._check_numbers(numbers, first_row)
        if self._has_hour_digits:
            digits = np.nan_to_num(parse_numbers(column, _PARSER)[0]).clip(0, 1e10)
            return wrap_naive_datetimes(
                parse_calendar_numbers(digits.astype(np.int64), _HOUR_DIGIT_COUNT)
            )
        if isinstance(column, np.ndarray):
            return column
        values = column.values if isinstance(column, DictionaryColumn) else column
        if str not in set(map(type, values)) or _are_iso_dates(values):
            return column
        return self._parse_day_month_dates(dictionary_encode(column), first_row)

    def _check_numbers(self, numbers: FloatArray, first_row: int) -> bool:
        """Raise unless `numbers` are dates or epochs. Return whether they are YYYYMMDDhh."""
        digit_count = find_calendar_digit_count(numbers)
        if digit_count or np.abs(numbers).max() >= _MIN_EPOCH_SECONDS:
            return digit_count == _HOUR_DIGIT_COUNT
        problem = (
            "looks like a spreadsheet's serial date; format the column as a date"
            if are_serial_dates(numbers)
            else "is neither a date nor an epoch after 1973; convert the column to times"
        )
        raise InputError(
            f"{self._description}, from {self._format_row_location(first_row)}: "
            f"{numbers[0]:.15g} {problem} such as 2013-02-09 05:00"
        )

    def _parse_day_month_dates(self, column: DictionaryColumn, first_row: int) -> Column:
        values = list(column.values)
        for index, value in enumerate(column.values):
            if isinstance(value, str) and split_day_and_month(value):
                if self._day_first is None:
                    row = first_row + int(np.argmax(column.codes == index))
                    self._day_first = self._detect_day_first(value, row)
                values[index] = parse_date_text(value, self._day_first) or value
        return DictionaryColumn(values, column.codes)

    def _detect_day_first(self, example: str, row: int) -> bool:
        evidence: dict[bool, str] = {}
        for column in self._scan_column():
            for value in dictionary_encode(column).values:
                fields = split_day_and_month(value) if isinstance(value, str) else None
                if fields and (fields[0] > 12) != (fields[1] > 12):
                    evidence.setdefault(fields[0] > 12, str(value))
        if len(evidence) == 1:
            return next(iter(evidence))
        cause = (
            f"the column has both {evidence[True]!r} and {evidence[False]!r}"
            if evidence
            else "no day is above 12"
        )
        raise InputError(
            f"{self._description}, {self._format_row_location(row)}: day and month are ambiguous "
            f"in {example!r}, since {cause}; save dates year first, as in 2013-02-09 05:00"
        )


class MultiColumnTimeReader:
    """Combines several columns into one naive time.

    The date is one column, or a year, a month and an optional day. The time of day is one column,
    or an hour, a minute and a second. Columns that are all named after their fields may be in any
    order.

    Args:
        table_name: Identifies the table in messages.
        names: The column names, in the user's order.
        readers: One per column; the date column's is used.
        format_row_location: Describes a 0-based row for messages.
    """

    def __init__(
        self,
        table_name: str,
        names: Sequence[str],
        readers: Sequence[TimeColumnReader],
        format_row_location: Callable[[int], str],
    ) -> None:
        self._description = f"{table_name}: the time field {','.join(names)!r}"
        self._format_row_location = format_row_location
        fields = [get_date_field(name) for name in names]
        self._order = list(range(len(names)))
        if "year" in fields and all(field in DATE_FIELDS for field in fields):
            self._order.sort(key=lambda index: DATE_FIELDS.index(str(fields[index])))
        self._fields = [fields[index] for index in self._order]
        self._date_reader = readers[self._order[0]]
        # Both are decided by the first chunk.
        self._starts_with_year: bool | None = None
        self._clock_unit: str | None = None

    def read(self, columns: Sequence[Column], first_row: int) -> Column:
        """Return the times of a chunk that starts at `first_row`. `columns` follow `names`."""
        ordered = [columns[index] for index in self._order]
        if self._starts_with_year is None:
            self._starts_with_year = find_calendar_digit_count(sample_numbers(ordered[0])) == 4
            self._check_fields()
        if self._starts_with_year:
            year, month, *day = ordered[:3]
            dates = combine_date_fields(
                parse_numbers(year, _PARSER)[0],
                _parse_months(month),
                *(parse_numbers(column, _PARSER)[0] for column in day),
            )
            clock_columns = ordered[3:]
        else:
            date_column = self._date_reader.read(ordered[0], first_row)
            dates = parse_timestamps(date_column, ZoneInfo("UTC")).view("datetime64[ms]")
            dates = dates.astype("datetime64[D]")
            clock_columns = ordered[1:]
        times = dates + np.rint(self._parse_clock(clock_columns)).astype("timedelta64[ms]")
        if first_row == 0 and np.isnat(times).mean() > 0.5:
            row = int(np.isnat(times).argmax())
            values = ", ".join(repr(str(to_list(column)[row])[:40]) for column in columns)
            raise self._build_error(f"has {values} at {self._format_row_location(row)}")
        return wrap_naive_datetimes(times)

    def _check_fields(self) -> None:
        """Refuse a column whose name contradicts its position, as in year,week or year,day."""
        expected_fields = DATE_FIELDS[1:] if self._starts_with_year else DATE_FIELDS[3:]
        fields = self._fields[1:]
        if len(fields) > len(expected_fields) or any(
            field not in (None, expected)
            for field, expected in zip(fields, expected_fields, strict=False)
        ):
            raise self._build_error("does not list the fields of a time")

    def _parse_clock(self, columns: Sequence[Column]) -> FloatArray:
        """Return the milliseconds since midnight, with NaN where they are invalid."""
        if len(columns) == 1:
            if self._clock_unit is None:
                self._clock_unit = _detect_clock_unit(sample_numbers(columns[0]), self._fields[-1])
            if self._clock_unit == "text":
                encoded = dictionary_encode(columns[0])
                distinct_ms = np.array(list(map(parse_time_of_day, encoded.values)), float)
                return np.asarray(distinct_ms[encoded.codes])
        fields = [parse_numbers(column, _PARSER)[0] for column in columns]
        if self._clock_unit == "day":
            return fields[0] * DAY_MS
        if self._clock_unit == "hhmm":
            fields = [fields[0] // 100, fields[0] % 100]
        elif self._clock_unit == "hhmmss":
            fields = [fields[0] // 10_000, fields[0] // 100 % 100, fields[0] % 100]
        epoch_fields = np.array([[1970], [1], [1]])
        times = combine_date_fields(*epoch_fields, *fields)
        return np.asarray((times - np.datetime64(0, "ms")) / np.timedelta64(1, "ms"))

    def _build_error(self, problem: str) -> InputError:
        return InputError(
            f"{self._description} {problem}; list year,month,day,hour,minute,second (or the "
            "first few), or a date and a time of day"
        )


def _detect_clock_unit(numbers: FloatArray, field: str | None) -> str:
    """Return how one column holds the time of day, from a sample of its `numbers`."""
    if not len(numbers):
        return "text"
    if field == "hour" and numbers.max() < 100:
        return "hour"
    if 0 < numbers.max() < 1:
        return "day"  # A spreadsheet's fraction of a day.
    return "hour" if numbers.max() <= 24 else "hhmm" if numbers.max() <= 2400 else "hhmmss"


def _parse_months(column: Column) -> FloatArray:
    """Parse month numbers or English month names."""
    numbers, invalid = parse_numbers(column, _PARSER)
    if invalid is None:
        return numbers
    encoded = dictionary_encode(column)
    dates = (parse_date_text(f"{value} 2000") for value in encoded.values)
    months = np.array([date.month if date else np.nan for date in dates])
    return np.where(invalid, months[encoded.codes], numbers)


def _are_iso_dates(values: Sequence[object]) -> bool:
    try:
        return all(map(datetime.fromisoformat, filter(None, values)))  # type: ignore[arg-type]
    except ValueError, TypeError:
        return False
