"""How far the reading of a stream trails its partitions' end offsets."""

from collections.abc import Mapping
from typing import NamedTuple

from stream_psi.streaming.state import CatchUpTarget, PartitionState, StreamState

UNKNOWN_END_OFFSET = 2**62  # For a partition whose leader did not answer.


class Backlog(NamedTuple):
    """The records of several partitions that were written since none had unread records.

    Args:
        id: Equal in all checkpoints that read from this backlog.
        unread_row_count: The estimated rows in those records that have not been counted.
    """

    id: int
    unread_row_count: int


def is_drained(state: StreamState, partition: int, end_offsets: Mapping[int, int]) -> bool:
    """Return whether `state` has counted `partition` up to its entry of `end_offsets`."""
    return state.partitions[partition].offset >= end_offsets.get(partition, UNKNOWN_END_OFFSET)


def advance_caught_up_time(
    state: StreamState, end_offsets: Mapping[int, int], fetched_ms: int
) -> int:
    """Return the processing time before which every record that was written has been counted.

    A partition with steady lag is never at its end offset, so each partition remembers one end
    offset. When it reaches that offset, it has caught up to the time at which it was fetched.

    Args:
        state: Modified in place.
        end_offsets: The end offset by partition.
        fetched_ms: The processing time at which `end_offsets` was fetched.
    """
    caught_up_ms = fetched_ms
    for partition, partition_state in state.partitions.items():
        end_offset = end_offsets.get(partition, UNKNOWN_END_OFFSET)
        caught_up_ms = min(
            caught_up_ms, _advance_partition(partition_state, end_offset, fetched_ms)
        )
    return caught_up_ms


def measure_backlog(state: StreamState, end_offsets: Mapping[int, int]) -> Backlog | None:
    """Return the current backlog, and end it if it is fully read.

    Returns None if at most one partition has records in it: their order is then the order of
    writing, however they are read.

    Args:
        state: Modified in place.
        end_offsets: The end offset by partition.
    """
    start_offset_sum = 0
    read_count = 0
    unread_count = 0
    active_partition_count = 0
    for partition, partition_state in state.partitions.items():
        offset = partition_state.offset
        if partition_state.backlog_start_offset is None:
            partition_state.backlog_start_offset = offset
        start_offset = partition_state.backlog_start_offset
        end_offset = end_offsets.get(partition, UNKNOWN_END_OFFSET)
        end_offset = offset if end_offset == UNKNOWN_END_OFFSET else max(end_offset, offset)
        start_offset_sum += start_offset
        read_count += max(offset - start_offset, 0)
        unread_count += end_offset - offset
        active_partition_count += end_offset > start_offset
    row_count = state.row_count - state.backlog_start_row_count
    if not unread_count:
        state.backlog_start_row_count = state.row_count
        for partition_state in state.partitions.values():
            partition_state.backlog_start_offset = partition_state.offset
    if active_partition_count < 2 or not read_count:
        return None
    return Backlog(start_offset_sum, unread_count * row_count // read_count)


def _advance_partition(partition: PartitionState, end_offset: int, fetched_ms: int) -> int:
    caught_up_ms = partition.caught_up_ms or partition.last_progress_ms
    target = partition.catch_up_target
    if partition.offset >= end_offset:
        caught_up_ms = max(caught_up_ms, fetched_ms)
        partition.last_progress_ms = max(partition.last_progress_ms, fetched_ms)
        target = None
    elif target and partition.offset >= target.offset:
        caught_up_ms = max(caught_up_ms, target.fetched_ms)
        target = None
    if target is None and partition.offset < end_offset < UNKNOWN_END_OFFSET:
        target = CatchUpTarget(end_offset, fetched_ms)
    partition.catch_up_target = target
    partition.caught_up_ms = caught_up_ms
    return caught_up_ms
