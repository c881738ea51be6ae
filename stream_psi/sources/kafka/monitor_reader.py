"""One monitor's share of a topic: its offsets, and what it has counted since its checkpoint."""

from collections.abc import Iterable, Iterator, Mapping

from stream_psi import clock
from stream_psi.formats import DecodedRecords, DecoderUnavailableError
from stream_psi.logs import format_error_location
from stream_psi.runtime.task import MonitorTask, PendingCheckpoint
from stream_psi.sources.kafka.consumer import NO_EPOCH, Position
from stream_psi.sources.kafka.message_batch import MessageBatch
from stream_psi.streaming.local_aggregator import LocalAggregator
from stream_psi.streaming.offsets import OffsetConflictError, OffsetRange
from stream_psi.streaming.state import StreamState
from stream_psi.streaming.watermark import EndOffsets

_MAX_OFFSET = 2**63 - 1
_ACCUMULATOR_OVERHEAD_BYTES = 500
_MIN_ACCUMULATOR_COUNT = 50  # More than live traffic opens, so only a backlog checkpoints early.
# A failing monitor waits this many times as long as its failure took, so that a registry's timeouts
# take only a small share of the thread from the others.
_BACKOFF_FACTOR = 10
_MIN_BACKOFF_MS = 1000
_MAX_BACKOFF_MS = 60_000


class MonitorReader:
    """Holds nothing that the store and the topic cannot give again, so it can always be reset.

    Args:
        task: The monitor.

    Attributes:
        state: The stored state that the counts continue. None after `reset`.
        offsets: The next offset to count in each partition that this worker owns.
        error: Why decoding or counting last failed, or None.
        retry_ms: The monotonic time before which the monitor is given no records.
    """

    def __init__(self, task: MonitorTask) -> None:
        self.task = task
        self.aggregator = LocalAggregator(task.spec)
        self.state: StreamState | None = None
        self.offsets: dict[int, int] = {}
        self.error: str | None = None
        self.retry_ms = 0
        self._stored_offsets: dict[int, int] = {}
        self._leader_epochs: dict[int, int] = {}
        self._backfill_end_offsets: dict[int, int] = {}

    @property
    def has_uncommitted_records(self) -> bool:
        """Whether an offset has advanced since the last checkpoint."""
        return self.offsets != self._stored_offsets

    def is_full(self, max_bytes: int) -> bool:
        """Return whether the counts must be checkpointed now, to stay within about `max_bytes`."""
        layout = self.task.spec.baseline.layout
        accumulator_bytes = 8 * layout.segment_count * layout.width + _ACCUMULATOR_OVERHEAD_BYTES
        max_count = max(max_bytes // accumulator_bytes, _MIN_ACCUMULATOR_COUNT)
        count = sum(map(len, self.aggregator.aggregate.accumulators.values()))
        return count > max_count or self.aggregator.is_full

    def reset(self) -> None:
        """Discard the uncommitted counts, and take no records until `restore`."""
        self.state = None
        self.offsets = {}
        self._stored_offsets = {}
        self.aggregator.reset(StreamState())

    def restore(self, state: StreamState, partitions: Iterable[int]) -> None:
        """Discard the uncommitted counts, and continue `partitions` from the stored `state`."""
        try:
            stored = {partition: state.partitions[partition] for partition in partitions}
        except KeyError as error:
            raise OffsetConflictError(
                f"partition {error} is not known to every broker yet"
            ) from None
        self.state = state
        self._stored_offsets = {partition: entry.offset for partition, entry in stored.items()}
        self.offsets = dict(self._stored_offsets)
        self._leader_epochs = dict(state.leader_epochs)
        self._backfill_end_offsets = {
            partition: entry.backfill_end_offset
            for partition, entry in stored.items()
            if entry.offset < entry.backfill_end_offset
        }
        self.aggregator.reset(state)

    def suspend(self, error: Exception, duration_ms: int) -> None:
        """Take no records for a while, after an attempt of `duration_ms` has ended in `error`."""
        if isinstance(error, DecoderUnavailableError):
            self.error = f"paused: {error}"
        else:
            self.error = f"internal error: {format_error_location(error)}"
        backoff_ms = min(max(_BACKOFF_FACTOR * duration_ms, _MIN_BACKOFF_MS), _MAX_BACKOFF_MS)
        self.retry_ms = max(self.retry_ms, clock.monotonic_ms() + backoff_ms)

    def clear_obsolete_error(self, end_offsets: Mapping[int, int]) -> None:
        """Clear `error` if no record is left below `end_offsets` that a retry could succeed on."""
        if self.error and self.retry_ms <= clock.monotonic_ms():
            offsets = self.offsets.items()
            if all(offset >= end_offsets.get(partition, 0) for partition, offset in offsets):
                self.error = None

    def get_position(self, partition: int) -> Position:
        """Return where this monitor continues in `partition`."""
        return Position(self.offsets[partition], self._leader_epochs.get(partition, NO_EPOCH))

    def select_partitions(self, batch: MessageBatch) -> Mapping[int, int]:
        """Return this monitor's offset in each partition where `batch` continues from it."""
        if batch.start_offsets.items() <= self.offsets.items():
            return batch.start_offsets
        return {
            partition: offset
            for partition, start_offset in batch.start_offsets.items()
            if start_offset <= (offset := self.offsets.get(partition, -1))
            and offset < batch.next_offsets[partition]
        }

    def count_records(self, batch: MessageBatch, records: DecodedRecords) -> None:
        """Count the records of `batch` that continue from this monitor's offsets.

        Args:
            batch: Messages of the topic.
            records: All of `batch`, decoded for this monitor.
        """
        offsets = self.select_partitions(batch)
        if offsets != batch.start_offsets:
            min_offsets = dict.fromkeys(batch.next_offsets, _MAX_OFFSET) | dict(offsets)
            records = records.filter_messages(batch.mask_from_offsets(min_offsets))
        for part, is_live in self._split_backfill(batch, offsets, records):
            rejected_by_time = self.aggregator.add_batch(
                part.rows,
                part.times_ms,
                clock.now_ms(),
                batch.partitions[part.message_indices],
                is_live,
            )
            aggregate = self.aggregator.aggregate
            aggregate.skipped_count += part.skipped_count
            aggregate.featureless_count += part.featureless_count
            if part.rejections or rejected_by_time:
                aggregate.rejected_counts.update(rejection.reason for rejection in part.rejections)
                self.task.logger.log_rejections(part, rejected_by_time, batch.get_log_fields)
        self.advance_offsets(batch)
        self.error = None

    def advance_offsets(self, batch: MessageBatch) -> None:
        """Move to the end of `batch` in each partition where it continues from this monitor."""
        for partition, offset in self.select_partitions(batch).items():
            if (next_offset := batch.next_offsets[partition]) > offset:
                self.offsets[partition] = next_offset
                self._leader_epochs[partition] = batch.leader_epochs[partition]

    def prepare_checkpoint(self, end_offsets: EndOffsets) -> PendingCheckpoint:
        """Return the uncommitted counts, with the topic's `end_offsets` for the watermark."""
        # Unchanged offsets are checked too: a store restored from a backup has earlier ones.
        offset_ranges = {
            partition: OffsetRange(self._stored_offsets[partition], offset)
            for partition, offset in self.offsets.items()
        }
        leader_epochs = {
            partition: self._leader_epochs[partition]
            for partition, offset in self.offsets.items()
            if offset != self._stored_offsets[partition]
        }
        return PendingCheckpoint(
            self.aggregator.aggregate, offset_ranges, end_offsets, self.state, leader_epochs
        )

    def _split_backfill(
        self, batch: MessageBatch, offsets: Mapping[int, int], records: DecodedRecords
    ) -> Iterator[tuple[DecodedRecords, bool]]:
        """Yield the records that precede the monitor's first run, then the live ones."""
        ends = self._backfill_end_offsets
        if not ends or all(
            offset >= ends.get(partition, 0) for partition, offset in offsets.items()
        ):
            yield records, True
        elif all(batch.next_offsets[partition] <= ends.get(partition, 0) for partition in offsets):
            yield records, False
        else:
            is_live = batch.mask_from_offsets(ends)
            yield records.filter_messages(~is_live), False
            yield records.filter_messages(is_live), True
