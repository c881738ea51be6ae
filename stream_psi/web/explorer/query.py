"""The query parameters of the status UI and of the explorer's resources."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields

from stream_psi.baselines.model import ALL_SEGMENT
from stream_psi.errors import InputError, suggest_name
from stream_psi.runtime.status import MonitorStatus, StatusProvider

_MAX_TIME_DIGITS = 17


@dataclass(frozen=True, slots=True)
class PageQuery:
    """The field names are public: links in alerts use them."""

    monitor: str | None = None
    window: str | None = None
    segment: str = ALL_SEGMENT
    feature: str | None = None
    period: str | None = None
    end: str | None = None  # Epoch milliseconds. It distinguishes two periods with one name.
    baseline: str | None = None  # Selects among a period's reports. The default was in force.
    newest: str | None = None  # If set, a feature opens on its latest window, not on its alert's.

    @classmethod
    def parse(cls, parameters: Mapping[str, str]) -> PageQuery:
        """Unknown parameters are ignored, because mail and chat programs add their own."""
        names = {field.name for field in fields(cls)}
        return cls(**{name: value for name, value in parameters.items() if name in names})

    @property
    def end_ms(self) -> int | None:
        digits = (self.end or "").removeprefix("-")
        is_valid = digits.isdecimal() and len(digits) <= _MAX_TIME_DIGITS
        return int(self.end) if self.end and is_valid else None


def validate_name(kind: str, name: str | None, known_names: Collection[str]) -> None:
    """Raise InputError, with the nearest known name, unless `name` is in `known_names`."""
    if name not in known_names:
        raise InputError(f"There is no {kind} {name!r}; {suggest_name(name or '', known_names)}")


def get_monitor_status(status_provider: StatusProvider, monitor: str | None) -> MonitorStatus:
    """Return the named monitor's status. Raises InputError if it is not running."""
    statuses = status_provider.get_statuses(monitor or "")
    if not statuses:
        hint = suggest_name(monitor or "", [spec.name for spec in status_provider.specs])
        raise InputError(f"There is no monitor {monitor!r}; {hint}")
    return statuses[0]
