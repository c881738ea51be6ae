"""Event time progress.

The watermark is a function of the stored state and the end offsets, so all workers agree on it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from heapq import nlargest
from statistics import median_low

from stream_psi.streaming import arrivals, backlog, timestamp_outliers
from stream_psi.streaming.accumulator import RECENT_EVENT_COUNT
from stream_psi.streaming.backlog import Backlog
from stream_psi.streaming.state import PartitionState, ProgressSample, StreamState

END_OF_TIME = backlog.UNKNOWN_END_OFFSET


@dataclass(frozen=True, slots=True)
class EndOffsets:
    """Where each partition ends. Without newer end offsets, no partition becomes idle.

    Args:
        topic_id: The topic's id.
        offsets: The end offset by partition; END_OF_TIME where the leader did not answer. Empty
            if the topic does not exist.
        fetched_ms: The processing time at which they were fetched.
        reachable_since_ms: The processing time since which the broker has been reachable. Earlier
            silence is ignored, because producers may have been unable to write.
        latest_offsets: Newer end offsets, if `offsets` are those of an earlier fetch.
        is_flush: Whether the producer has declared that it has sent all of its job's rows.
    """

    topic_id: str
    offsets: Mapping[int, int]
    fetched_ms: int
    reachable_since_ms: int
    latest_offsets: Mapping[int, int] | None = None
    is_flush: bool = False


@dataclass(frozen=True, slots=True)
class TriggerContext:
    """What a window needs to decide whether it is complete.

    Args:
        now_ms: The processing time.
        min_progress_ms: The least progress of any active partition, or None if one has none yet.
            Unlike the watermark, it falls while old rows arrive.
        caught_up_ms: All records written before this processing time have been counted.
        reachable_since_ms: As in `EndOffsets`.
        is_backfill_complete: Whether all records from before the monitor first ran are counted.
        backlog: Set if this checkpoint's rows may have been read in another order than written.
        job_start_ms: The processing time at which a job began, while it is publishing old rows.
        is_flush: As in `EndOffsets`.
    """

    now_ms: int
    min_progress_ms: int | None
    caught_up_ms: int
    reachable_since_ms: int
    is_backfill_complete: bool
    backlog: Backlog | None = None
    job_start_ms: int | None = None
    is_flush: bool = False

    @classmethod
    def create_final(cls, now_ms: int) -> TriggerContext:
        """Return the context at the end of a bounded input, in which every window is complete."""
        return cls(now_ms, END_OF_TIME, END_OF_TIME, 0, True)

    @property
    def is_final(self) -> bool:
        return self.min_progress_ms == END_OF_TIME

    def get_close_time_ms(self, end_ms: int) -> int:
        """Return the processing time at which a window that ends at `end_ms` closes.

        In a backtest that is its end, so that it gets the mutes of its own time.
        """
        return min(end_ms, self.now_ms) if self.is_final else self.now_ms

    def has_passed(self, time_ms: int) -> bool:
        """Return whether every active partition has passed the event time `time_ms`."""
        return self.min_progress_ms is not None and self.min_progress_ms >= time_ms

    def has_paused(self, arrived_ms: int, pause_ms: int) -> bool:
        """Return whether all that was written up to `pause_ms` after `arrived_ms` is counted."""
        if self.is_ahead(arrived_ms):
            arrived_ms = 0
        return self.caught_up_ms - max(arrived_ms, self.reachable_since_ms) >= pause_ms

    def is_ahead(self, time_ms: int) -> bool:
        """Return whether `time_ms` is too far in the future to come from a correct clock."""
        return time_ms > self.now_ms + arrivals.MAX_CLOCK_SKEW_MS


def advance_watermark(
    state: StreamState, end_offsets: EndOffsets, idle_after_ms: int, now_ms: int
) -> TriggerContext:
    """Move the watermark to the least progress of the active partitions.

    Args:
        state: Modified in place.
        end_offsets: Recent end offsets of all partitions.
        idle_after_ms: The monitor's `time.idle_after`.
        now_ms: The processing time.
    """
    progress_ms = _compute_min_progress_ms(state, end_offsets, idle_after_ms)
    has_active_partition = progress_ms != END_OF_TIME
    if not has_active_partition:
        progress_ms = _extrapolate_progress_ms(state, end_offsets.fetched_ms)
    is_publishing = has_active_partition and not end_offsets.is_flush
    min_progress_ms = None if progress_ms == -END_OF_TIME else min(progress_ms, now_ms)
    if min_progress_ms is not None and (
        state.watermark_ms is None or min_progress_ms > state.watermark_ms
    ):
        state.watermark_ms = min_progress_ms
    return TriggerContext(
        now_ms,
        min_progress_ms,
        backlog.advance_caught_up_time(state, end_offsets.offsets, end_offsets.fetched_ms),
        end_offsets.reachable_since_ms,
        all(each.offset >= each.backfill_end_offset for each in state.partitions.values()),
        backlog.measure_backlog(state, end_offsets.latest_offsets or end_offsets.offsets),
        arrivals.get_job_start_ms(state) if is_publishing else None,
        end_offsets.is_flush,
    )


def _compute_min_progress_ms(
    state: StreamState, end_offsets: EndOffsets, idle_after_ms: int
) -> int:
    """Return the least progress of the active partitions.

    It is -END_OF_TIME if a partition has no progress yet, and END_OF_TIME if none is active.
    """
    fetched_ms = end_offsets.fetched_ms
    silence_start_ms = max(end_offsets.reachable_since_ms, state.active_since_ms)
    newest_times_ms = nlargest(RECENT_EVENT_COUNT, arrivals.list_recent_event_times(state))
    has_quorum = len(newest_times_ms) == RECENT_EVENT_COUNT
    quorum_ms = median_low(newest_times_ms) if has_quorum else -END_OF_TIME
    # A job's rows may be in any order, which is no sign of a stopped clock.
    is_job_running = arrivals.get_job_start_ms(state) is not None
    progress_values_ms = []
    is_idle = True
    for partition, partition_state in state.partitions.items():
        silence_ms = fetched_ms - max(partition_state.last_arrival_ms, silence_start_ms)
        if not backlog.is_drained(state, partition, end_offsets.offsets):
            progress_values_ms.append(_compute_progress_ms(partition_state, -END_OF_TIME))
        elif silence_ms < idle_after_ms:
            progress_ms = _compute_progress_ms(partition_state, quorum_ms)
            if state.max_event_time_ms is not None:
                sample = ProgressSample(progress_ms, state.max_event_time_ms, fetched_ms)
                progress_ms = _release_if_stalled(partition_state, sample, idle_after_ms)
                if progress_ms != sample.progress_ms and not is_job_running:
                    arrivals.record_stall(
                        state, max(partition_state.recent_event_times_ms, default=END_OF_TIME)
                    )
            progress_values_ms.append(progress_ms)
        else:
            partition_state.events_since_idle = 0
            partition_state.progress_sample = None
            continue
        is_idle = False
    # Only rows end idleness: another worker may see new end offsets before the rows are counted.
    state.is_idle |= is_idle
    return min(progress_values_ms, default=END_OF_TIME)


def _extrapolate_progress_ms(state: StreamState, fetched_ms: int) -> int:
    """Return the greatest event time, advanced by the processing time since it arrived."""
    if state.max_event_time_ms is None:
        return -END_OF_TIME
    return state.max_event_time_ms + fetched_ms - state.max_event_arrival_ms


def _compute_progress_ms(partition: PartitionState, quorum_ms: int) -> int:
    """Return the median of the partition's recent event times.

    On a sparse partition that median is old, so the rows since it was last idle count too, up to
    `quorum_ms`, a time that several events of the stream have reached.
    """
    times_ms = partition.recent_event_times_ms
    has_median = len(times_ms) >= timestamp_outliers.MIN_EVENTS
    progress_ms = median_low(times_ms) if has_median else -END_OF_TIME
    if partition.events_since_idle:
        progress_ms = max(progress_ms, min(quorum_ms, *times_ms[-partition.events_since_idle :]))
    return min(progress_ms, partition.last_arrival_ms)


def _release_if_stalled(
    partition: PartitionState, current: ProgressSample, idle_after_ms: int
) -> int:
    """Return the event time at which a drained partition holds the watermark, or END_OF_TIME.

    It is stalled if for `idle_after_ms` its progress has advanced at under half the clock's speed,
    while the stream's greatest event time advanced by `idle_after_ms`.
    """
    previous = partition.progress_sample
    if previous is not None:
        advance_ms = current.progress_ms - previous.progress_ms
        elapsed_ms = current.processing_time_ms - previous.processing_time_ms
        if 2 * advance_ms <= max(elapsed_ms, 0):
            stream_advance_ms = current.max_event_time_ms - previous.max_event_time_ms
            if min(elapsed_ms, stream_advance_ms) < idle_after_ms:
                return current.progress_ms
            # Times that go back may be a job's unordered rows, whose window must stay open.
            return END_OF_TIME if advance_ms >= 0 else current.max_event_time_ms
    partition.progress_sample = current
    return current.progress_ms
