"""The transitions of a stream's offsets.

An offset moves only by compare-and-set from where its worker began, so no record is counted twice.
Every function modifies `state` in place; the caller must hold the stream's lock.
"""

from collections.abc import Mapping
from typing import NamedTuple

from stream_psi.streaming.accumulator import RECENT_EVENT_COUNT
from stream_psi.streaming.state import DataLossInterval, PartitionState, StreamState
from stream_psi.streaming.watermark import END_OF_TIME, EndOffsets

# The id of a topic whose broker reports none. It never indicates that the topic was recreated.
UNKNOWN_TOPIC_ID = "unknown"
# In a push source, the partition that keeps the last event times of writers that have left.
DEPARTED_PARTITION = 0
_MAX_LOSSES = 100
_MAX_OLD_TOPIC_IDS = 100


class OffsetConflictError(Exception):
    """Another worker has counted these records, or their topic or the store was recreated."""


class OffsetRange(NamedTuple):
    """The offsets from `begin` up to, but not including, `end`."""

    begin: int
    end: int


def validate_source_identity(state: StreamState, previous_state: StreamState) -> None:
    """Raise OffsetConflictError if the store or topic was recreated since `previous_state`."""
    if state.created_ms != previous_state.created_ms:
        raise OffsetConflictError("the store was deleted and recreated")
    if previous_state.topic_id not in (None, state.topic_id):
        raise OffsetConflictError("the topic was deleted and recreated")


def advance_offsets(
    state: StreamState, topic_id: str, offset_ranges: Mapping[int, OffsetRange], now_ms: int
) -> None:
    """Move each partition's offset from the begin of its range to the end.

    Args:
        state: The stream's state.
        topic_id: The id of the topic that the records were read from.
        offset_ranges: The counted records, by partition. An empty range only verifies the offset.
        now_ms: The processing time.

    Raises:
        OffsetConflictError: The stored topic id or a stored offset differs.
    """
    if offset_ranges and state.topic_id != topic_id:
        raise OffsetConflictError("the topic was deleted and recreated")
    for partition, (begin, end) in offset_ranges.items():
        partition_state = state.partitions.get(partition)
        if partition_state is None or partition_state.offset != begin:
            stored_offset = partition_state.offset if partition_state else "none"
            raise OffsetConflictError(
                f"cannot commit partition {partition}: expected stored offset {begin}, "
                f"got {stored_offset}; another worker committed first, or the store was restored"
            )
        if end != begin:
            if partition_state.backlog_start_offset is None:
                partition_state.backlog_start_offset = begin
            partition_state.offset = end
            partition_state.last_progress_ms = now_ms


def sync_partitions(
    state: StreamState, end_offsets: EndOffsets, start_offsets: Mapping[int, int]
) -> None:
    """Update `state.partitions` from the topic's current metadata.

    Args:
        state: The stream's state.
        end_offsets: The topic id and the end offset of each partition.
        start_offsets: Initial offset by partition. Used only when `state.topic_id` is None.
    """
    topic_id = end_offsets.topic_id
    now_ms = end_offsets.fetched_ms
    if state.topic_id is None:
        state.started_mid_topic = any(start_offsets.values())
        state.partitions = {
            partition: PartitionState(
                offset=start_offsets[partition], backfill_end_offset=end, last_progress_ms=now_ms
            )
            for partition, end in end_offsets.offsets.items()
        }
    elif not end_offsets.offsets or topic_id in state.old_topic_ids:
        return  # The topic is absent, or this broker does not yet know that it was recreated.
    elif topic_id == UNKNOWN_TOPIC_ID and state.topic_id not in ("", UNKNOWN_TOPIC_ID):
        return  # The broker is starting. Reading from offset 0 would count every record twice.
    elif state.topic_id not in (topic_id, UNKNOWN_TOPIC_ID):
        if state.partitions:
            # The deleted topic may have held unread records.
            _open_loss_interval(state, list(state.partitions), now_ms)
            state.old_topic_ids = [*state.old_topic_ids, state.topic_id][-_MAX_OLD_TOPIC_IDS:]
        state.partitions = {}
        state.leader_epochs = {}
    state.topic_id = topic_id
    for partition in end_offsets.offsets:
        state.partitions.setdefault(partition, PartitionState(last_progress_ms=now_ms))


def skip_lost_records(
    state: StreamState, topic_id: str, partition: int, skipped: OffsetRange, now_ms: int
) -> None:
    """Move an offset that lies outside its partition's log, and record the loss.

    Args:
        state: The stream's state.
        topic_id: The id of the topic that is being read.
        partition: The partition's number.
        skipped: From the stored offset to the new one, which is lower after a log truncation.
            An empty range only drops the partition's leader epoch.
        now_ms: The processing time.
    """
    advance_offsets(state, topic_id, {partition: skipped}, now_ms)
    if skipped.end == skipped.begin:
        state.leader_epochs.pop(partition, None)
        return
    # The epoch stays: after a move to the log's end, it is what reveals an earlier truncation.
    partition_state = state.partitions[partition]
    if skipped.end < skipped.begin:
        partition_state.backfill_end_offset = min(partition_state.backfill_end_offset, skipped.end)
    partition_state.backlog_start_offset = skipped.end
    state.lost_record_count += max(skipped.end - skipped.begin, 0)
    _open_loss_interval(state, [partition], now_ms)


def record_loss(state: StreamState, record_count: int, interval: DataLossInterval) -> None:
    """Record that `record_count` records with event times in `interval` were lost."""
    state.lost_record_count += record_count
    state.losses = [*state.losses, interval][-_MAX_LOSSES:]


def close_loss_intervals(state: StreamState, first_event_times_ms: Mapping[int, int]) -> None:
    """End each open loss interval at the first row that was read after it.

    Args:
        state: The stream's state.
        first_event_times_ms: The event time of each partition's first row in this checkpoint.
    """
    for loss in state.losses:
        if partitions := first_event_times_ms.keys() & loss.partitions:
            resumed_ms = max(first_event_times_ms[partition] for partition in partitions)
            loss.end_ms = max(loss.start_ms, min(loss.end_ms, resumed_ms))
            loss.partitions = []


def add_writer(
    state: StreamState, source_id: str, partition: int, offset: int, now_ms: int
) -> None:
    """Register a writer of a push source as a partition, unless it is registered already.

    Args:
        state: The stream's state.
        source_id: The id that stands for the topic id.
        partition: The writer's id.
        offset: The writer's initial offset.
        now_ms: The processing time.
    """
    state.topic_id = source_id
    state.partitions.setdefault(partition, PartitionState(offset=offset, last_progress_ms=now_ms))


def remove_writer(state: StreamState, partition: int, now_ms: int) -> None:
    """Unregister a writer. Its last event times move to `DEPARTED_PARTITION`."""
    writer = state.partitions.pop(partition, None)
    if writer is None or not writer.recent_event_times_ms:
        return
    departed = state.partitions.setdefault(
        DEPARTED_PARTITION, PartitionState(last_progress_ms=now_ms)
    )
    if writer.last_arrival_ms >= departed.last_arrival_ms:
        event_times_ms = [*departed.recent_event_times_ms, *writer.recent_event_times_ms]
        departed.recent_event_times_ms = event_times_ms[-RECENT_EVENT_COUNT:]
        departed.last_arrival_ms = writer.last_arrival_ms


def _open_loss_interval(state: StreamState, partitions: list[int], now_ms: int) -> None:
    median_times_ms = [
        sorted(times_ms)[len(times_ms) // 2]
        for partition in partitions
        if (times_ms := state.partitions[partition].recent_event_times_ms)
    ]
    start_ms = min(median_times_ms, default=-END_OF_TIME)
    record_loss(state, 0, DataLossInterval(start_ms=start_ms, end_ms=now_ms, partitions=partitions))
