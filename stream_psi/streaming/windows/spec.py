"""The `time` and `windows` sections of a monitor's config."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from stream_psi import limits
from stream_psi.config_model import ConfigModel
from stream_psi.data import timezones
from stream_psi.data.durations import CalendarInterval, Milliseconds, parse_interval

WindowKind = Literal["calendar", "rolling", "batch", "rows", "sudden"]
Interval = Annotated[CalendarInterval, PlainValidator(parse_interval)]

_MAX_HISTORY_DAYS = 366
_KEYS_BY_KIND: dict[WindowKind, set[str]] = {
    "calendar": {"every", "against"},
    "rolling": {"span", "every", "against"},
    "batch": {"batch", "gap", "expected_rows", "pattern", "against"},
    "rows": {"rows", "against"},
    "sudden": {"every", "history"},
}


def _parse_against(text: object) -> CalendarInterval | str:
    try:
        return str(text) if text in ("baseline", "previous") else parse_interval(text)
    except ValueError:
        raise ValueError("must be baseline, previous, or an offset such as 7d") from None


def _validate_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return pattern


class TimeSpec(ConfigModel):
    """Where event time comes from, and how long windows wait. See docs/config.md."""

    field: str | None = None
    timezone: Annotated[str, AfterValidator(lambda name: timezones.get_timezone(name).key)] = "UTC"
    lateness: Milliseconds = 5 * timezones.MINUTE_MS
    idle_after: Milliseconds = timezones.MINUTE_MS

    @property
    def zone(self) -> ZoneInfo:
        return timezones.get_timezone(self.timezone)


class WindowSpec(ConfigModel):
    """One entry of `windows`. The keys that are set determine its `kind`. See docs/config.md."""

    every: Interval | None = None
    span: Interval | None = None
    history: Interval | None = None
    batch: str | None = None
    gap: Milliseconds = 5 * timezones.MINUTE_MS
    expected_rows: Annotated[int, Field(ge=1, le=2**53)] | None = None
    pattern: Annotated[str, AfterValidator(_validate_pattern)] | None = None
    rows: Annotated[int, Field(ge=1, le=2**53)] | None = None
    against: Annotated[CalendarInterval | str, PlainValidator(_parse_against)] = "baseline"

    @property
    def kind(self) -> WindowKind:
        if self.batch:
            return "batch"
        if self.rows:
            return "rows"
        if self.span:
            return "rolling"
        return "sudden" if self.history else "calendar"

    @property
    def pane_count(self) -> int:
        """The number of `every` periods in one window."""
        return self.span.amount // self.every.amount if self.span and self.every else 1

    @property
    def reference_lag(self) -> int:
        """The number of periods back to the reference window. 0 means the baseline."""
        if isinstance(self.against, CalendarInterval) and self.every:
            return self.against.amount // self.every.amount
        return self.pane_count if self.against == "previous" else 0

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if not (self.every or self.batch or self.rows):
            raise ValueError(
                "a window needs every (calendar), span and every (rolling), "
                "every and history (sudden), batch, or rows"
            )
        if unknown_keys := sorted(self.model_fields_set - _KEYS_BY_KIND[self.kind]):
            raise ValueError(
                f"a {self.kind} window takes no {unknown_keys[0]}; "
                "remove it, or make it a window of its own"
            )
        if self.every is None:
            if isinstance(self.against, CalendarInterval):
                raise ValueError(
                    f"a {self.kind} window can be against previous, but not against an offset"
                )
            return self
        _validate_every(self.every)
        for key, interval in (("span", self.span), ("against", self.against)):
            if isinstance(interval, CalendarInterval):
                _validate_multiple(key, interval, self.every)
        if self.history:
            _validate_history(self.history, self.every)
        return self


def _validate_every(every: CalendarInterval) -> None:
    cycle = 12 if every.is_months else timezones.DAY_MS
    if not every.amount or (cycle % every.amount and every.amount % cycle):
        raise ValueError(
            f"every ({every}) must divide a day or a year, or be whole days; try 15m, 1h, 1d or 3mo"
        )
    if not every.is_months and every.amount < timezones.SECOND_MS:
        raise ValueError(f"every ({every}) must be at least 1s")


def _validate_multiple(key: str, interval: CalendarInterval, every: CalendarInterval) -> None:
    period_count = interval.amount // every.amount if interval.is_months == every.is_months else 0
    if not period_count or interval.amount % every.amount:
        suggestions = " or ".join(
            str(CalendarInterval(multiple * every.amount, every.is_months))
            for multiple in (max(period_count, 1), max(period_count, 1) + 1)
        )
        raise ValueError(
            f"{key} ({interval}) must be a multiple of every ({every}); try {suggestions}"
        )
    if period_count > limits.MAX_PANES:
        raise ValueError(
            f"{key} ({interval}) is more than {limits.MAX_PANES} times every ({every}); "
            "use a longer every"
        )


def _validate_history(history: CalendarInterval, every: CalendarInterval) -> None:
    if every.is_months or timezones.HOUR_MS % every.amount:
        raise ValueError(f"with history, every ({every}) must divide an hour; try 5m")
    day_count, remainder_ms = divmod(history.amount, timezones.DAY_MS)
    if history.is_months or remainder_ms or not 1 <= day_count <= _MAX_HISTORY_DAYS:
        raise ValueError(
            f"history ({history}) must be 1 to {_MAX_HISTORY_DAYS} whole days; try 28d"
        )


DEFAULT_WINDOWS: Mapping[str, WindowSpec] = frozendict(
    daily=WindowSpec(every=parse_interval("1d")),
    sudden=WindowSpec(every=parse_interval("5m"), history=parse_interval("28d")),
)
