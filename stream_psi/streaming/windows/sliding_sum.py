"""A sum of consecutive panes. Moving it costs the same whatever its length."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_psi.baselines.histogram_layout import HistogramLayout
from stream_psi.data.batch import IntArray
from stream_psi.streaming.accumulator import Accumulator, add_slice_counts
from stream_psi.streaming.watermark import END_OF_TIME
from stream_psi.streaming.window_store import InMemoryWindowStore
from stream_psi.streaming.windows.traffic_profile import SLICE_COUNT, spread_over_slices

NO_PANE = -END_OF_TIME  # Less than every pane index.


class SpanCounts(NamedTuple):
    """The histograms of a span, and its rows by slice."""

    counts: IntArray
    slice_counts: IntArray

    @classmethod
    def create_empty(cls, layout: HistogramLayout) -> SpanCounts:
        return cls(layout.create_counts(), np.zeros(SLICE_COUNT, np.int64))


class SlidingSum:
    """The counts of `pane_count` consecutive panes.

    Args:
        store: Holds the panes, and the sum between checkpoints.
        layout: The layout of the counts.
        key: The sum's key in `store.put_value`.
        pane_count: The number of panes in the sum.
        end_index: The index of its last pane. With None it lies before all panes.
    """

    def __init__(
        self,
        store: InMemoryWindowStore,
        layout: HistogramLayout,
        key: str,
        pane_count: int,
        end_index: int | None,
    ) -> None:
        self._store = store
        self._key = key
        self._pane_count = pane_count
        self._end_index = NO_PANE + pane_count if end_index is None else end_index
        stored = store.get_value(key)
        if stored and stored["end_index"] == self._end_index:
            self._sum = SpanCounts(stored["counts"], stored["slice_counts"])
        else:
            # The sum is new, or was not maintained while `against` had another value.
            self._sum = SpanCounts.create_empty(layout)
            for pane in _read_panes(store, self._end_index - pane_count, self._end_index):
                self._add_pane(pane)

    def add_late_pane(self, pane: Accumulator) -> bool:
        """Add `pane` if it lies within the sum, and return whether it does."""
        if is_inside := 0 <= self._end_index - pane.index < self._pane_count:
            self._add_pane(pane)
        return is_inside

    def slide(self, end_indices: list[int]) -> Iterator[SpanCounts]:
        """Move the sum to each of `end_indices` in turn, and yield it.

        An index may be lower than the one before: the same wall-clock time of an earlier day steps
        back when daylight saving time ends.
        """
        length = self._pane_count
        low = min(self._end_index, *end_indices)
        high = max(self._end_index, *end_indices)
        leading_panes = _read_panes(self._store, low, high)
        trailing_panes = _read_panes(self._store, low - length, high - length)
        for end_index in end_indices:
            low, high = sorted((self._end_index, end_index))
            sign = 1 if end_index >= self._end_index else -1
            for pane in _select_panes(leading_panes, low, high):
                self._add_pane(pane, sign)
            for pane in _select_panes(trailing_panes, low - length, high - length):
                self._add_pane(pane, -sign)
            self._end_index = end_index
            yield self._sum

    def save(self) -> None:
        stored = {
            "end_index": self._end_index,
            "counts": self._sum.counts,
            "slice_counts": self._sum.slice_counts,
        }
        self._store.put_value(self._key, stored)

    def _add_pane(self, pane: Accumulator, sign: int = 1) -> None:
        slice_counts = pane.slice_counts
        if slice_counts is None:
            slice_counts = spread_over_slices(pane.row_count, pane.index, self._pane_count)
        operation = np.add if sign > 0 else np.subtract
        self._sum = SpanCounts(
            operation(self._sum.counts, pane.counts),
            add_slice_counts(self._sum.slice_counts, sign * slice_counts),
        )


def _read_panes(store: InMemoryWindowStore, after: int, through: int) -> list[Accumulator]:
    keys = [pane.key for pane in store.list_metadata(after, through)]
    return sorted(store.get_accumulators(keys).values(), key=_get_index)


def _select_panes(panes: list[Accumulator], after: int, through: int) -> list[Accumulator]:
    start = bisect_right(panes, after, key=_get_index)
    return panes[start : bisect_right(panes, through, start, key=_get_index)]


def _get_index(pane: Accumulator) -> int:
    return pane.index
