"""When rows arrived, and with which event times. The watermark is computed from this record."""

from statistics import median_low

from stream_psi.data.timezones import DAY_MS, HOUR_MS
from stream_psi.streaming import timestamp_outliers
from stream_psi.streaming.accumulator import RECENT_EVENT_COUNT, LocalAggregate
from stream_psi.streaming.event_time_sample import MAX_TIMESTAMP_RESOLUTION_MS
from stream_psi.streaming.state import PartitionState, StreamState

# A stored time further ahead of the clock than this came from a clock that was corrected since.
MAX_CLOCK_SKEW_MS = HOUR_MS
# The delay of a monthly job. Event times that trail the clock by more are a replay.
MAX_PUBLISH_DELAY_MS = 35 * DAY_MS
_MAX_STALL_INTERVALS = 10


def advance_processing_time(state: StreamState, now_ms: int) -> int:
    """Return the time with which to stamp arrivals, and store it in `state`.

    It is the greater of this worker's clock, `now_ms`, and the fastest worker's, to which the
    arrivals would otherwise appear old.
    """
    if state.processing_time_ms > now_ms + MAX_CLOCK_SKEW_MS:
        _rewind_clock(state, now_ms)
    state.processing_time_ms = max(state.processing_time_ms, now_ms)
    return state.processing_time_ms


def record_arrivals(state: StreamState, aggregate: LocalAggregate, now_ms: int) -> None:
    """Record in `state` the event times of `aggregate`, at the processing time `now_ms`."""
    if not aggregate.recent_event_times_ms:
        return
    for partition, times_ms in aggregate.recent_event_times_ms.items():
        partition_state = state.partitions.setdefault(partition, PartitionState())
        recent_times_ms = [*partition_state.recent_event_times_ms, *times_ms]
        partition_state.recent_event_times_ms = recent_times_ms[-RECENT_EVENT_COUNT:]
        event_count = partition_state.events_since_idle + len(times_ms)
        partition_state.events_since_idle = min(event_count, RECENT_EVENT_COUNT)
        partition_state.last_arrival_ms = now_ms
    if state.started_mid_topic:
        _record_first_event_times(state, aggregate)
    min_times_ms = sorted([*state.min_event_times_ms, *aggregate.min_event_times_ms])
    state.min_event_times_ms = min_times_ms[: timestamp_outliers.SAMPLE_SIZE]

    recent_max_ms = timestamp_outliers.find_max_timestamp(list_recent_event_times(state))
    for max_ms in (recent_max_ms, aggregate.max_event_time_ms):
        if max_ms is None:
            continue
        if state.max_event_time_ms is None or min(max_ms, now_ms) > state.max_event_time_ms:
            state.max_event_time_ms = min(max_ms, now_ms)
            state.max_event_arrival_ms = now_ms
    for start_ms, end_ms in aggregate.stall_intervals_ms:
        record_stall(state, start_ms, end_ms)
    for partition in aggregate.recent_event_times_ms:
        # Within a backlog, only equal times show that a clock had stopped.
        if _has_equal_times(state.partitions[partition]):
            record_stall(state, state.partitions[partition].recent_event_times_ms[0])
    if state.is_idle:
        # A starting job reaches the partitions one by one, so none is idle for `idle_after`.
        state.is_idle = False
        state.active_since_ms = now_ms


def record_stall(state: StreamState, start_ms: int, end_ms: int | None = None) -> None:
    """Record a span of event time from which a partition's rows are absent.

    Args:
        state: Modified in place.
        start_ms: The time at which the partition's clock stopped.
        end_ms: The time at which it resumed. None means the stream's greatest event time.
    """
    end_ms = end_ms or state.max_event_time_ms or start_ms
    if end_ms - start_ms <= MAX_TIMESTAMP_RESOLUTION_MS:
        return
    intervals_ms = []
    for other_start_ms, other_end_ms in state.stall_intervals_ms:
        if other_start_ms <= end_ms and start_ms <= other_end_ms:
            start_ms = min(start_ms, other_start_ms)
            end_ms = max(end_ms, other_end_ms)
        else:
            intervals_ms.append((other_start_ms, other_end_ms))
    state.stall_intervals_ms = sorted([*intervals_ms, (start_ms, end_ms)])[-_MAX_STALL_INTERVALS:]


def list_recent_event_times(state: StreamState) -> list[int]:
    """Return the last event times of all partitions."""
    return [*partition.recent_event_times_ms for partition in state.partitions.values()]


def get_job_start_ms(state: StreamState) -> int | None:
    """Return the processing time at which the running job began, or None if none is running.

    A job publishes, after a silence, only rows that predate its own start. It may pass over the
    same hours several times, so its event times do not show which windows are complete.
    """
    if state.is_idle or state.max_event_time_ms is None:
        return None
    start_ms = max(state.active_since_ms, state.created_ms)
    return start_ms if 0 < start_ms - state.max_event_time_ms < MAX_PUBLISH_DELAY_MS else None


def has_stopped_clock(state: StreamState) -> bool:
    """Return whether a partition that got the last rows has equal event times in all of them."""
    return any(
        partition.last_arrival_ms == state.last_row_arrival_ms and _has_equal_times(partition)
        for partition in state.partitions.values()
    )


def _has_equal_times(partition: PartitionState) -> bool:
    times_ms = partition.recent_event_times_ms
    return len(times_ms) == RECENT_EVENT_COUNT and len(set(times_ms)) == 1


def _record_first_event_times(state: StreamState, aggregate: LocalAggregate) -> None:
    """Record where reading began. Mid-topic, the least event times are those of late rows."""
    for partition, first_ms in aggregate.first_event_times_ms.items():
        partition_state = state.partitions[partition]
        times_ms = partition_state.recent_event_times_ms
        has_median = len(times_ms) >= timestamp_outliers.MIN_EVENTS
        if partition_state.first_event_time_ms is None and has_median:
            partition_state.first_event_time_ms = min(first_ms, median_low(times_ms))
    first_times_ms = [
        partition.first_event_time_ms
        for partition in state.partitions.values()
        if partition.first_event_time_ms is not None
    ]
    if first_times_ms:
        first_ms = median_low(first_times_ms)
        state.first_event_time_ms = min(first_ms, state.first_event_time_ms or first_ms)


def _rewind_clock(state: StreamState, now_ms: int) -> None:
    """Discard the times that a clock stored while it was ahead."""
    state.processing_time_ms = now_ms
    state.active_since_ms = now_ms
    state.max_event_arrival_ms = min(state.max_event_arrival_ms, now_ms)
    state.watermark_ms = state.watermark_ms and min(state.watermark_ms, now_ms)
    for partition in state.partitions.values():
        partition.last_arrival_ms = min(partition.last_arrival_ms, now_ms)
        partition.last_progress_ms = min(partition.last_progress_ms, now_ms)
        partition.caught_up_ms = partition.caught_up_ms and min(partition.caught_up_ms, now_ms)
        partition.catch_up_target = None
        partition.progress_sample = None
