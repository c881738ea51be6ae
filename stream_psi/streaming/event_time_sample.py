"""The few event times of each batch from which the watermark is computed."""

from itertools import pairwise

import numpy as np

from stream_psi.data.batch import IntArray
from stream_psi.data.timestamps import INVALID_TIMESTAMP
from stream_psi.data.timezones import HOUR_MS, MINUTE_MS
from stream_psi.streaming.accumulator import RECENT_EVENT_COUNT, LocalAggregate
from stream_psi.streaming.timestamp_outliers import SAMPLE_SIZE, find_max_timestamp

# A clock that stands still for longer has stopped. Producers may truncate times to the hour.
MAX_TIMESTAMP_RESOLUTION_MS = HOUR_MS
_MAX_SAMPLED_ROWS = 128


def record_event_times(
    aggregate: LocalAggregate,
    times_ms: IntArray,
    min_ms: int,
    max_ms: int,
    partitions: IntArray | None,
) -> None:
    """Update the event time fields of `aggregate` with one batch.

    Args:
        aggregate: Modified in place.
        times_ms: Each row's event time.
        min_ms: The least of `times_ms`.
        max_ms: The greatest of `times_ms`.
        partitions: Each row's partition. None means partition 0.
    """
    known_max_ms = max(int(times_ms[-1]), aggregate.max_event_time_ms or INVALID_TIMESTAMP)
    if len(times_ms) >= RECENT_EVENT_COUNT and max_ms > known_max_ms + MINUTE_MS:
        # From a sample, so that it takes a share of the rows to move it, not just a few.
        sample_ms = np.sort(times_ms[:: len(times_ms) // _MAX_SAMPLED_ROWS + 1])
        sample_max_ms = find_max_timestamp(sample_ms[-SAMPLE_SIZE:].tolist())
        candidates_ms = filter(None, (aggregate.max_event_time_ms, sample_max_ms))
        aggregate.max_event_time_ms = max(candidates_ms, default=None)
    min_times_ms = aggregate.min_event_times_ms
    if len(min_times_ms) < SAMPLE_SIZE or min_ms < min_times_ms[-1]:
        min_times_ms = sorted([*min_times_ms, *select_least_times(times_ms)])
        aggregate.min_event_times_ms = min_times_ms[:SAMPLE_SIZE]

    boundaries = []
    if partitions is not None:
        boundaries = (np.flatnonzero(partitions[1:] != partitions[:-1]) + 1).tolist()
    for start, end in pairwise([0, *boundaries, len(times_ms)]):
        partition = 0 if partitions is None else int(partitions[start])
        aggregate.first_event_times_ms.setdefault(partition, int(times_ms[start]))
        recent_times_ms = aggregate.recent_event_times_ms.setdefault(partition, [])
        span_ms = max_ms - min([min_ms, *recent_times_ms[-1:]])
        if partitions is not None and span_ms > MAX_TIMESTAMP_RESOLUTION_MS:
            joined_ms = np.append(np.array(recent_times_ms, np.int64), times_ms[start:end])
            aggregate.stall_intervals_ms += _find_stall_intervals(joined_ms)
        recent_times_ms += times_ms[max(start, end - RECENT_EVENT_COUNT) : end].tolist()
        del recent_times_ms[:-RECENT_EVENT_COUNT]


def select_least_times(times_ms: IntArray) -> list[int]:
    """Return the `SAMPLE_SIZE` least of `times_ms`, in any order."""
    if len(times_ms) > SAMPLE_SIZE:
        times_ms = np.partition(times_ms, SAMPLE_SIZE)[:SAMPLE_SIZE]
    return list(map(int, times_ms))


def _find_stall_intervals(times_ms: IntArray) -> list[tuple[int, int]]:
    """Return the last jump in one partition's times that follows a run of equal times, if any."""
    run_length = RECENT_EVENT_COUNT
    last_times_ms = times_ms[run_length - 1 : -1]
    next_times_ms = times_ms[run_length:]
    is_stall = (times_ms[:-run_length] == last_times_ms) & (
        next_times_ms - last_times_ms > MAX_TIMESTAMP_RESOLUTION_MS
    )
    indices = np.flatnonzero(is_stall)[-1:]
    return [(int(last_times_ms[index]), int(next_times_ms[index])) for index in indices]
