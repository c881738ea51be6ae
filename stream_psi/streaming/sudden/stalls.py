"""Finds partitions that are sending rows with a frozen timestamp.

`StreamState.stall_intervals_ms` does not serve a sudden window: it is set only after an hour, and
also by a run of late rows, whose replay must give what timely rows would have given.
"""

from collections.abc import Iterator

from stream_psi.streaming.state import StreamState
from stream_psi.streaming.windows.spec import TimeSpec

_MIN_EVENT_COUNT = 5


def find_current_stalls(stream: StreamState, time: TimeSpec) -> Iterator[tuple[int, int]]:
    """Yield the frozen time of each such partition, and the stream's time at its last row."""
    if stream.max_event_time_ms is None:
        return
    for partition in stream.partitions.values():
        times_ms = partition.recent_event_times_ms[-_MIN_EVENT_COUNT:]
        if len(times_ms) < _MIN_EVENT_COUNT or min(times_ms) < max(times_ms):
            continue
        # One cluster of rows also shares a timestamp, but does not go on arriving.
        silence_ms = max(stream.max_event_arrival_ms - partition.last_arrival_ms, 0)
        end_ms = stream.max_event_time_ms - silence_ms
        if end_ms - times_ms[0] > time.idle_after + time.lateness:
            yield times_ms[0], end_ms
