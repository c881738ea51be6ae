"""Each segment's usual traffic, which shows an outage too small to show in that of all rows."""

import numpy as np

from stream_psi.data.batch import BoolArray, IntArray
from stream_psi.streaming.window_store import InMemoryWindowStore
from stream_psi.streaming.windows.traffic_profile import HISTORY_LENGTH, TrafficProfile

# Its value maps a window's index, as text, to its rows by segment and slice, oldest first.
_SAMPLES_KEY = "segment_slice_counts"


def record_sample(store: InMemoryWindowStore, index: int, slice_counts: IntArray) -> None:
    """Add a window to the recent ones, or replace its earlier revision.

    Args:
        store: The window's store.
        index: The window's last pane.
        slice_counts: Its rows by segment and slice.
    """
    samples = (store.get_value(_SAMPLES_KEY) or {}) | {str(index): slice_counts}
    store.put_value(_SAMPLES_KEY, dict(list(samples.items())[-HISTORY_LENGTH:]))


def copy_samples(source: InMemoryWindowStore, target: InMemoryWindowStore) -> None:
    """Copy the recent windows from `source` to `target`, which must have the same segments."""
    if samples := source.get_value(_SAMPLES_KEY):
        target.put_value(_SAMPLES_KEY, samples)


def estimate_missing_rows(
    store: InMemoryWindowStore, slice_counts: IntArray, is_selected: BoolArray
) -> list[int]:
    """Return, by segment, the rows that a window lacks.

    Args:
        store: The window's store.
        slice_counts: The window's rows by segment and slice.
        is_selected: The segments to estimate. The others get 0.
    """
    samples = (store.get_value(_SAMPLES_KEY) or {}).values()
    missing_counts = [0] * len(slice_counts)
    for segment in np.flatnonzero(is_selected):
        profile = TrafficProfile([sample[segment].tolist() for sample in samples])
        missing_counts[segment] = profile.estimate_missing_rows(slice_counts[segment], 0)
    return missing_counts
