"""The event times in which a window's rows could not be counted."""

from stream_psi.streaming.state import StreamState, WindowState
from stream_psi.streaming.timestamp_outliers import find_min_timestamp
from stream_psi.streaming.watermark import END_OF_TIME
from stream_psi.streaming.windows.spec import WindowSpec


def get_counting_start_ms(stream: StreamState, state: WindowState, spec: WindowSpec) -> int:
    """Return the event time before which a window has not seen all rows.

    Args:
        stream: The stream's state.
        state: The window's state.
        spec: The window's settings.
    """
    first_ms = None
    if spec.every or stream.started_mid_topic:
        first_ms = find_min_timestamp(stream.min_event_times_ms)
    if first_ms is not None:
        first_ms = max(first_ms, stream.first_event_time_ms or first_ms)
        # A batch starts with its first row, so the batch of the first row may be cut short.
        first_ms += not spec.every
    missed_ms = state.last_missed_event_ms
    bounds_ms = (first_ms, missed_ms and missed_ms + 1)
    return max((bound for bound in bounds_ms if bound is not None), default=-END_OF_TIME)


def compute_lost_time_ms(stream: StreamState, start_ms: int, end_ms: int) -> int | None:
    """Return the longest overlap of `start_ms` to `end_ms` with a loss interval, or None."""
    overlaps_ms = (
        min(loss.end_ms, end_ms) - max(loss.start_ms, start_ms) for loss in stream.losses
    )
    return max((overlap_ms for overlap_ms in overlaps_ms if overlap_ms >= 0), default=None)
