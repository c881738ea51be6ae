"""What the detector needs to know of its monitor and its stream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np

from stream_psi.baselines.history_indicators import Indicators
from stream_psi.baselines.history_spans import SPAN_LENGTHS
from stream_psi.data import timezones
from stream_psi.data.batch import BoolArray, IntArray
from stream_psi.drift.scorer import Scorer


@dataclass(frozen=True)
class DetectorSettings:
    scorer: Scorer
    indicators: Indicators
    pane_ms: int
    origin_ms: int  # The start of pane 0.
    timezone: ZoneInfo
    history_days: int
    reference_start_ms: IntArray  # By feature: a span that starts earlier cannot page.
    stall_intervals_ms: Sequence[tuple[int, int]]  # When a partition's event time was frozen.
    get_reference: Callable[[int, int], IntArray | None]  # The seasonal counts for a time range.

    def get_start_ms[T: (int, IntArray)](self, index: T) -> T:
        """Return the start of the pane with this `index`."""
        return self.origin_ms + index * self.pane_ms

    def get_hours(self, indices: IntArray) -> IntArray:
        """Return the local hour of day of each pane."""
        local_ms = timezones.to_local_array(self.get_start_ms(indices), self.timezone)
        return local_ms // timezones.HOUR_MS % 24

    def find_stalled_spans(self, indices: IntArray) -> tuple[BoolArray, BoolArray]:
        """Return the spans that lack a stalled partition's rows, and those that hold all of them.

        Args:
            indices: The last pane of each step. The results are by step and span length.
        """
        ends_ms = self.get_start_ms(indices + 1)[:, None]
        starts_ms = ends_ms - SPAN_LENGTHS * self.pane_ms
        is_partial = np.zeros(starts_ms.shape, np.bool_)
        has_stalled_rows = is_partial.copy()
        for stall_start_ms, stall_end_ms in self.stall_intervals_ms:
            overlaps = (ends_ms > stall_start_ms) & (starts_ms <= stall_end_ms)
            is_partial |= overlaps
            has_stalled_rows |= overlaps & (starts_ms <= stall_start_ms)
        return is_partial, has_stalled_rows
