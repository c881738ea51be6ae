"""Seasons: separate reference counts by month, weekday or hour."""

import math
from typing import Literal

import numpy as np
from msgspec import Struct, field

from stream_psi.data import timezones
from stream_psi.data.batch import IntArray
from stream_psi.data.timezones import HOUR_MS

type Cycle = Literal["month", "weekday", "hour"]

CYCLE_LABELS: dict[Cycle, list[str]] = {
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "hour": [f"{hour:02}h" for hour in range(24)],
}
_MAX_SPAN_MS = 10_227 * timezones.DAY_MS  # The calendar repeats after 28 years.


class Seasons(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A stored record (see `model`). A season is one combination of the cycles in `by`.

    The last cycle varies fastest, and weeks start on Monday.
    """

    by: tuple[Cycle, ...] = field(name="by")
    timezone: str = field(name="timezone")

    def __post_init__(self) -> None:
        timezones.get_timezone(self.timezone)
        if not self.by or len(set(self.by)) != len(self.by):
            raise ValueError("seasons are by month, weekday or hour, each at most once")

    @property
    def season_count(self) -> int:
        return math.prod(self._shape)

    def get_season_indices(self, times_ms: IntArray) -> IntArray:
        """Return the season of each timestamp."""
        local_ms = timezones.to_local_array(times_ms, timezones.get_timezone(self.timezone))
        return self._index_local_hours(local_ms // HOUR_MS)

    def get_expected_counts(
        self, counts: IntArray, start_ms: int, end_ms: int
    ) -> tuple[IntArray, str] | None:
        """Return a window's reference counts and the label of its seasons.

        Each season is weighted by the window's time in it. The largest weight is 1, so the result
        never has more rows than the baseline. Returns None if those seasons have no rows.

        Args:
            counts: The baseline's counts, with the season as the first axis.
            start_ms: The window's start.
            end_ms: The window's exclusive end.
        """
        timezone = timezones.get_timezone(self.timezone)
        local_start_ms = timezones.to_local_ms(start_ms, timezone)
        # The UTC offset may change exactly at `end_ms`, so convert the last included millisecond.
        local_last_ms = max(timezones.to_local_ms(end_ms - 1, timezone), local_start_ms)
        local_end_ms = min(local_last_ms + 1, local_start_ms + _MAX_SPAN_MS)
        hours = np.arange(local_start_ms // HOUR_MS, -(-local_end_ms // HOUR_MS))
        overlap_starts_ms = np.maximum(hours * HOUR_MS, local_start_ms)
        overlaps_ms = np.minimum((hours + 1) * HOUR_MS, local_end_ms) - overlap_starts_ms
        weights = np.bincount(self._index_local_hours(hours), overlaps_ms, self.season_count)
        covered = np.flatnonzero(weights)
        weighted_counts = np.tensordot(weights[covered] / weights.max(), counts[covered], 1)
        expected_counts = np.rint(weighted_counts).astype(np.int64)
        return (expected_counts, self._format_label(covered)) if expected_counts.any() else None

    @property
    def _shape(self) -> list[int]:
        return [len(CYCLE_LABELS[cycle]) for cycle in self.by]

    def _format_label(self, season_indices: IntArray) -> str:
        """Return a label such as `Fri+Sat 23h`. A fully covered cycle is omitted."""
        parts = []
        for cycle, indices in zip(
            self.by, np.unravel_index(season_indices, self._shape), strict=True
        ):
            labels = [CYCLE_LABELS[cycle][index] for index in np.unique(indices)]
            if len(labels) < len(CYCLE_LABELS[cycle]):
                parts.append("+".join(labels))
        return " ".join(parts)

    def _index_local_hours(self, hours: IntArray) -> IntArray:
        ordinals = {
            "month": hours.astype("datetime64[h]").astype("datetime64[M]").astype(np.int64),
            "weekday": hours // 24 + 3,  # 1 January 1970 was a Thursday.
            "hour": hours,
        }
        indices = np.zeros_like(hours)
        for cycle, length in zip(self.by, self._shape, strict=True):
            indices = indices * length + ordinals[cycle] % length
        return indices
