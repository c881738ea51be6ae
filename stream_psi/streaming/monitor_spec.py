"""The settings of one monitor that the stream processing needs."""

from collections.abc import Mapping
from dataclasses import dataclass

from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import ColumnType
from stream_psi.drift.policy import Policy
from stream_psi.storage_format import format_window_id
from stream_psi.streaming.windows.spec import TimeSpec, WindowSpec


@dataclass(frozen=True)
class MonitorSpec:
    """A monitor's validated config together with its baseline.

    Args:
        name: The monitor's name in the config.
        stream_id: The hash of all settings that determine the counts. Counts and offsets are
            stored under it.
        baseline: The bins and the reference counts.
        time: The event time settings.
        windows: The windows by name.
        policy: The thresholds and mutes.
        retention_ms: How long results are kept, in event time.
    """

    name: str
    stream_id: str
    baseline: FrozenBaseline
    time: TimeSpec
    windows: Mapping[str, WindowSpec]
    policy: Policy
    retention_ms: int

    @property
    def input_schema(self) -> Mapping[str, ColumnType]:
        """The columns to read: those of the baseline, the event time and the batch ids."""
        extra_columns: list[tuple[str, ColumnType]] = [
            (window.batch, "level") for window in self.windows.values() if window.batch
        ]
        if self.time.field:
            extra_columns.append((self.time.field, "time"))
        return self.baseline.get_input_schema(extra_columns)

    def get_window_id(self, window_name: str) -> str:
        """Return the window's key in `StreamState.windows`."""
        window = self.windows[window_name]
        every = window.every.canonical if window.every else None
        span = window.span.canonical if window.span else None
        return format_window_id(window_name, window.kind, every, span, window.batch, window.rows)
