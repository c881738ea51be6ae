"""Detection of a table's time field."""

from contextlib import suppress
from zoneinfo import ZoneInfo

from stream_psi.data.time_detection import find_date_parts, is_time_column, is_time_of_day_column
from stream_psi.data.timestamps import INVALID_TIMESTAMP, parse_timestamps
from stream_psi.data.timezones import DAY_MS
from stream_psi.errors import InputError
from stream_psi.tables.base import Table


def detect_time_field(table: Table) -> str | None:
    """Like `find_time_field`, but return None if the times are ambiguous."""
    with suppress(InputError):
        return find_time_field(table)
    return None


def find_time_field(table: Table) -> str | None:
    """Return the time field of `table` if it has exactly one, judged by its first rows.

    Columns named year, month, day and so on are one field, such as "year,month,day". So are a
    date and a time of day.

    Raises:
        InputError: The field's times are ambiguous, or the table's first rows are malformed.
    """
    names = table.column_names
    # As "text", a CSV's cells are not parsed, so an unrelated column cannot raise.
    columns = table.read_head(dict.fromkeys(names, "text")).columns
    date_parts = find_date_parts(names)
    date_fields = [
        name
        for name in names
        if name not in date_parts
        and is_time_column(name, columns[name])
        and not is_time_of_day_column(columns[name])
    ]
    if date_parts:
        date_fields.append(",".join(date_parts))
    if len(date_fields) != 1:
        return None
    time_field = date_fields[0]
    if _has_only_dates(table, time_field) and len(date_parts) in (0, 3):
        clock_names = [name for name in names if is_time_of_day_column(columns[name])]
        if len(clock_names) == 1:
            time_field += f",{clock_names[0]}"
            table.read_head({time_field: "time"})
    return time_field


def _has_only_dates(table: Table, time_field: str) -> bool:
    """Return whether the first times are all midnights. Raises InputError if they are ambiguous."""
    column = table.read_head({time_field: "time"}).columns[time_field]
    times_ms = parse_timestamps(column, ZoneInfo("UTC"))
    return not (times_ms[times_ms != INVALID_TIMESTAMP] % DAY_MS).any()
