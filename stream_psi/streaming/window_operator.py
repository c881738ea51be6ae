"""One step of a monitor: merge what was counted, then close the windows that are complete.

The store runs each step in one transaction.
"""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from stream_psi.drift.result import WindowResult
from stream_psi.drift.scorer import Scorer
from stream_psi.streaming import arrivals, offsets, replacement
from stream_psi.streaming.accumulator import LocalAggregate
from stream_psi.streaming.alerts import liveness
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.state import StreamState
from stream_psi.streaming.watermark import TriggerContext
from stream_psi.streaming.window_store import InMemoryWindowStore
from stream_psi.streaming.windows.base import Window
from stream_psi.streaming.windows.batch import BatchSessionWindow
from stream_psi.streaming.windows.count import CountWindow
from stream_psi.streaming.windows.sliding import SlidingWindow
from stream_psi.streaming.windows.sudden import SuddenWindow
from stream_psi.streaming.windows.tumbling import TumblingWindow

WINDOW_CLASSES: dict[str, type[Window]] = {
    "calendar": TumblingWindow,
    "rolling": SlidingWindow,
    "batch": BatchSessionWindow,
    "rows": CountWindow,
    "sudden": SuddenWindow,
}


class WindowOperator:
    """A monitor's windows during one checkpoint.

    Args:
        spec: The monitor's settings.
        scorer: The baseline and the policy in force.
        state: The stream's state. Modified in place.
        get_store: Returns the store of the window with the given name.
    """

    def __init__(
        self,
        spec: MonitorSpec,
        scorer: Scorer,
        state: StreamState,
        get_store: Callable[[str], InMemoryWindowStore],
    ) -> None:
        self._spec = spec
        self._state = state
        self.windows = {
            name: WINDOW_CLASSES[window.kind](spec, name, scorer, state, get_store(name))
            for name, window in spec.windows.items()
        }

    def merge_aggregate(self, aggregate: LocalAggregate, now_ms: int) -> None:
        """Add a worker's counts at the processing time `now_ms`. `aggregate` is consumed."""
        state = self._state
        now_ms = arrivals.advance_processing_time(state, now_ms)
        # A row that is late for two windows is one late row.
        state.late_row_count += max(
            [window.merge_aggregate(aggregate, now_ms) for window in self.windows.values()],
            default=0,
        )
        liveness.record_discards(state, aggregate, now_ms)
        if aggregate.row_count:
            state.last_row_arrival_ms = now_ms
        state.row_count += aggregate.row_count
        state.skipped_count += aggregate.skipped_count
        state.rejected_counts = dict(Counter(state.rejected_counts) + aggregate.rejected_counts)
        for feature_index in np.flatnonzero(aggregate.invalid_counts).tolist():
            name = self._spec.baseline.feature_names[feature_index]
            invalid_count = int(aggregate.invalid_counts[feature_index])
            state.invalid_counts[name] = state.invalid_counts.get(name, 0) + invalid_count
        offsets.close_loss_intervals(state, aggregate.first_event_times_ms)
        arrivals.record_arrivals(state, aggregate, now_ms)

    def fire_windows(self, context: TriggerContext) -> Iterator[tuple[str, WindowResult]]:
        """Yield each new result with its window's name, as `Window.fire` does."""
        replacement.align_with_replay(self._state, context)
        for name, window in self.windows.items():
            for result in window.fire(context):
                yield name, result
