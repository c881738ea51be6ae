"""Parsing of dates and times that are written as text."""

import re
from contextlib import suppress
from datetime import datetime

# An offset may follow a space. Java then appends the zone's name, and Go its abbreviation and a
# monotonic clock reading.
_ISO_OFFSET_PATTERN = re.compile(
    r" ?(Z|[+-]\d\d:?\d\d)(?:\[[\w/+-]{1,40}\]| [\w+-]{3,5}(?: M=[\d.+-]{1,30})?)?$"
)
_MONTH_NAMES = (
    *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE", "JULY", "AUGUST"),
    *("SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER"),
)
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, None)
}
_MAX_TEXT_LENGTH = 128

_WEEKDAY = r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]{0,6},?\s)?"
_YEAR = r"(?P<year>\d{4})"
_SHORT_YEAR = r"(?P<year>\d{4}|\d\d)"
_MONTH = r"(?P<month>\d\d?)"
_MONTH_NAME = r"(?P<month>[A-Z]{3,9})"
_DAY = r"(?P<day>\d\d?)"
_SEPARATOR = r"(?:[-/.,]\s?|\s)"
_TIME = (
    r"(?:(?:,?\s+|[T:_])(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?)?"
    r"\s*(?:(?P<meridiem>[AP])\.?M\.?)?\s*(?P<offset>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?"
)
# The text alone does not show whether the day or the month is first.
_DAY_MONTH_PATTERN = re.compile(
    rf"{_WEEKDAY}(?P<first>\d\d?)[-/ ](?P<other>\d\d?)[-/ ]{_SHORT_YEAR}{_TIME}"
)
_PATTERNS = tuple(
    map(
        re.compile,
        (
            rf"{_WEEKDAY}{_YEAR}{_SEPARATOR}(?P<month>\d\d?|[A-Z]{{3,9}}){_SEPARATOR}{_DAY}{_TIME}",
            # Every locale that separates with points writes the day first.
            rf"{_WEEKDAY}{_DAY}\.\s?{_MONTH}\.\s?{_SHORT_YEAR}{_TIME}",
            rf"{_WEEKDAY}{_DAY}{_SEPARATOR}?{_MONTH_NAME}{_SEPARATOR}?{_SHORT_YEAR}{_TIME}",
            rf"{_WEEKDAY}{_MONTH_NAME}{_SEPARATOR}{_DAY}{_SEPARATOR}{_SHORT_YEAR}{_TIME}",
            # A period is parsed as its start.
            rf"{_YEAR}(?:[-/]|-?M){_MONTH}",
            rf"{_YEAR}{_SEPARATOR}?{_MONTH_NAME}",
            rf"{_MONTH}[-/]{_YEAR}",
            rf"{_MONTH_NAME}{_SEPARATOR}?{_YEAR}",
            rf"{_YEAR}[- ]?Q(?P<quarter>[1-4])",
            rf"Q(?P<quarter>[1-4])[- ]?{_YEAR}",
            rf"{_YEAR}-{_MONTH}-{_DAY}/\d{{4}}-\d\d-\d\d",  # A week, as pandas writes it.
        ),
    )
)


def parse_date_text(text: str, day_first: bool | None = None) -> datetime | None:
    """Parse a date with an optional time, or a month, quarter or week.

    Args:
        text: ISO 8601, or a format that spreadsheets and statistics packages write.
        day_first: The field order of a date such as 2/9/2013. If None, that format is not parsed.

    Returns:
        The datetime, which is naive unless `text` has an offset; or None if `text` is not a date.

    >>> [str(parse_date_text(text)) for text in ("01Feb2018:05:00:00", "Feb-2018", "2/9/2013")]
    ['2018-02-01 05:00:00', '2018-02-01 00:00:00', 'None']
    """
    if len(text) > _MAX_TEXT_LENGTH:
        return None
    text = text.strip().upper()
    with suppress(ValueError):
        return datetime.fromisoformat(_ISO_OFFSET_PATTERN.sub(r"\1", text).replace(" UTC", "Z"))
    if day_first is not None and (match := _DAY_MONTH_PATTERN.fullmatch(text)):
        day, month = match.group("first", "other") if day_first else match.group("other", "first")
        return _build_datetime(match.groupdict() | {"day": day, "month": month})
    for pattern in _PATTERNS:
        if match := pattern.fullmatch(text):
            return _build_datetime(match.groupdict())
    return None


def split_day_and_month(text: str) -> tuple[int, int] | None:
    """Return the first two fields of a date whose format needs `day_first`, or else None.

    >>> split_day_and_month("2/9/2013 5:00 AM"), split_day_and_month("09.02.2013")
    ((2, 9), None)
    """
    match = len(text) <= _MAX_TEXT_LENGTH and _DAY_MONTH_PATTERN.fullmatch(text.strip().upper())
    return (int(match["first"]), int(match["other"])) if match else None


def _build_datetime(groups: dict[str, str | None]) -> datetime | None:
    fields = {name: value for name, value in groups.items() if value}
    year = int(fields["year"])
    if len(fields["year"]) == 2:
        year += 2000 if year < 69 else 1900  # The POSIX rule for %y.
    if "quarter" in fields:
        month = 3 * int(fields["quarter"]) - 2
    elif fields["month"].isdecimal():
        month = int(fields["month"])
    else:
        month = _MONTH_NUMBERS.get(fields["month"], 0)
    hour = int(fields.get("hour", 0))
    if "meridiem" in fields:
        hour = hour % 12 + (12 if fields["meridiem"] == "P" else 0)
    offset = fields.get("offset", "")
    try:
        return datetime.fromisoformat(
            f"{year:04}-{month:02}-{int(fields.get('day', 1)):02}"
            f"T{hour:02}:{fields.get('minute', '00')}:{fields.get('second', '00')}"
            + ("Z" if offset.isalpha() else offset)
        )
    except ValueError:
        return None
