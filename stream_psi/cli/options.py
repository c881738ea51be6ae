"""Command-line arguments that several commands share."""

import argparse
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import NoReturn
from zoneinfo import ZoneInfo

from stream_psi.errors import InputError
lazy from stream_psi.data import timezones

_UNBOUNDED_MS = 2**62
_YEARS = range(1900, 9999)


@dataclass(frozen=True, slots=True)
class TimeRange:
    """The half-open range of `--from` and `--to`.

    Args:
        start: The inclusive bound, or None. A naive bound is in the monitor's time zone.
        end: The exclusive bound, or None.
    """

    start: datetime | None
    end: datetime | None

    def to_milliseconds(self, tz: ZoneInfo) -> range:
        """Return the range in epoch milliseconds, with naive bounds in `tz`."""
        return range(
            _to_epoch_ms(self.start, tz) if self.start else -_UNBOUNDED_MS,
            _to_epoch_ms(self.end, tz) if self.end else _UNBOUNDED_MS,
        )

    def describe(self, tz: ZoneInfo) -> str:
        """Return the exact bounds in `tz`, for a note to the user."""
        range_ms = self.to_milliseconds(tz)
        start = timezones.format_timestamp(range_ms.start, tz) if self.start else "the beginning"
        if not self.end:
            return f"from {start} to the end"
        end = timezones.format_timestamp(range_ms.stop, tz)
        return f"from {start} up to, but not including, {end}"


def parse_time_range(start: str | None, end: str | None, *, include_end_day: bool) -> TimeRange:
    """Parse `--from` and `--to` as ISO 8601 dates or times.

    Args:
        start: The value of `--from`, or None.
        end: The value of `--to`, or None.
        include_end_day: Whether an `end` without a time of day includes that day.

    Raises:
        InputError: A value is not a date, or the range is empty.
    """
    start_time = _parse_bound("--from", start, day_offset=0)
    end_time = _parse_bound("--to", end, day_offset=int(include_end_day))
    # A naive and an aware bound cannot be compared without the monitor's time zone.
    if (
        start_time
        and end_time
        and bool(start_time.tzinfo) == bool(end_time.tzinfo)
        and start_time >= end_time
    ):
        raise InputError(
            f"--to must be after --from, but the range from {start_time.isoformat()} up to "
            f"{end_time.isoformat()} is empty; swap them, or give a later --to"
        )
    return TimeRange(start_time, end_time)


def _parse_bound(option: str, text: str | None, day_offset: int) -> datetime | None:
    if text is None:
        return None
    with suppress(ValueError):
        if (bound := datetime.fromisoformat(text)).year in _YEARS:
            with suppress(ValueError):
                date.fromisoformat(text)  # Raises if `text` has a time of day.
                bound += timedelta(days=day_offset)
            return bound
    raise InputError(f"{option} {text!r} is not a date; write it as 2027-01-29 or 2027-01-29T06:00")


def _to_epoch_ms(bound: datetime, tz: ZoneInfo) -> int:
    return (bound.replace(tzinfo=bound.tzinfo or tz) - timezones.EPOCH) // timezones.MILLISECOND


def add_config_argument(parser: argparse.ArgumentParser, *, monitor: bool = False) -> None:
    """Add `--config` to `parser`, and `--monitor` if `monitor` is true."""
    parser.add_argument(
        "--config", default="config.yaml", metavar="FILE", help="the config (default: config.yaml)"
    )
    if monitor:
        parser.add_argument(
            "--monitor", metavar="NAME", help="which monitor, if the config has several"
        )


def add_time_field_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--time-field` to `parser`."""
    parser.add_argument(
        "--time-field",
        metavar="NAME",
        help="the column of event times, or several, as in year,month,day (default: the config's)",
    )


def make_integer_parser(minimum: int, maximum: int) -> Callable[[str], int]:
    """Return an argparse `type` that accepts integers from `minimum` to `maximum` inclusive."""

    def parse_integer(text: str) -> int:
        if not (text.isdecimal() and minimum <= int(text) <= maximum):
            raise argparse.ArgumentTypeError(f"must be a whole number from {minimum} to {maximum}")
        return int(text)

    return parse_integer


def exit_process(status: int) -> NoReturn:
    """Exit with `status` without cleanup, which blocks while a Kafka client has no broker."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
