"""The monitors of one topic. Each record is decoded once for all that have reached its offset."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from logging import WARNING

from stream_psi import clock
from stream_psi.formats import DecodedRecords, SharedDecoder
from stream_psi.logs import log_event
from stream_psi.sources.kafka.consumer import Position
from stream_psi.sources.kafka.discovery import PartitionDiscoverer
from stream_psi.sources.kafka.message_batch import MessageBatch
from stream_psi.sources.kafka.monitor_reader import MonitorReader
from stream_psi.streaming import offsets
from stream_psi.streaming.offsets import OffsetRange
from stream_psi.streaming.state import StreamState

_MAX_BATCH_MESSAGE_COUNT = 20_000


class TopicReader:
    """Counts batches of one topic.

    Args:
        discoverer: The topic's metadata.
        readers: The topic's monitors.
        decoder: Decodes for those monitors, by name.

    Attributes:
        partitions: The partitions that this worker owns.
        fetch_errors: By partition, the error of its last fetch.
    """

    def __init__(
        self,
        discoverer: PartitionDiscoverer,
        readers: Sequence[MonitorReader],
        decoder: SharedDecoder[str],
    ) -> None:
        self.discoverer = discoverer
        self.readers = readers
        self._decoder = decoder
        self.partitions: set[int] = set()
        self.fetch_errors: dict[int, str] = {}
        for reader in readers:
            # Its schema file was valid when the config was loaded, and has changed since.
            if error := decoder.errors.get(reader.task.spec.name):
                reader.error = str(error)
                reader.retry_ms = sys.maxsize

    @property
    def batch_size(self) -> int:
        """The most messages to decode at once. Each monitor has a fixed cost for each batch."""
        return min(self._decoder.batch_size * len(self.readers), _MAX_BATCH_MESSAGE_COUNT)

    def set_partitions(self, partitions: Iterable[int]) -> None:
        """Own `partitions` from now on. Every monitor must have just been checkpointed."""
        self.partitions = set(partitions)
        self.fetch_errors.clear()
        for reader in self.readers:
            if reader.state:
                reader.restore(reader.state, self.partitions)

    def get_positions(self) -> dict[int, set[Position]]:
        """Return the distinct positions, by partition, of the monitors that can count now."""
        readers = self._get_active_readers()
        # Most have the same offsets, and comparing two dicts is far cheaper than reading one.
        readers[1:] = [reader for reader in readers[1:] if reader.offsets != readers[0].offsets]
        return {
            partition: {reader.get_position(partition) for reader in readers}
            for partition in self.partitions
        }

    def split_batch(self, batch: MessageBatch) -> list[MessageBatch]:
        """Return `batch` in parts that `count_batch` can decode in bounded memory."""
        if not batch.messages:
            return [batch]
        starts = range(0, len(batch.messages), self.batch_size)
        slices = batch.split([slice(start, start + self.batch_size) for start in starts])
        return [*part.split(self._decoder.split(part.get_payloads())) for part in slices]

    def count_batch(self, batch: MessageBatch) -> Iterator[MonitorReader]:
        """Give each monitor its records of `batch`, and yield it for a possible checkpoint."""
        readers = {
            reader.task.spec.name: reader
            for reader in self._get_active_readers()
            if reader.select_partitions(batch)
        }
        if not (readers and batch.messages):
            for reader in readers.values():
                reader.advance_offsets(batch)
            return
        start_ms = clock.monotonic_ms()
        results = self._decode_batch(batch, readers.keys())
        duration_ms = clock.monotonic_ms() - start_ms
        for name, reader in readers.items():
            records = results.pop(name)
            if not reader.select_partitions(batch):
                continue  # A checkpoint has failed meanwhile, and reset it.
            if isinstance(records, Exception):
                reader.suspend(records, duration_ms)
            else:
                try:
                    reader.count_records(batch, records)
                except Exception as error:
                    reader.reset()  # Its counts may hold a part of the batch.
                    reader.suspend(error, duration_ms)
            yield reader

    def skip_lost_records(self, truncations: Mapping[int, tuple[int, int | None]]) -> None:
        """Move each stored offset that is outside its partition's log, and record the loss.

        An offset that is past the end moves to the end, and the next seek finds the truncation.

        Args:
            truncations: For each partition with a position that is not in its log, the offset of
                that position, and the offset at which the log was truncated if it is known.
        """
        admin = self.discoverer.admin
        start_offsets = admin.fetch_earliest_offsets(self.partitions)
        end_offsets = admin.fetch_latest_offsets(self.partitions)
        for reader in self.readers:
            jumps = {}
            for partition, offset in reader.offsets.items():
                end_offset = end_offsets[partition]
                failed_offset, truncation_offset = truncations.get(partition, (None, None))
                if offset == failed_offset and truncation_offset is not None:
                    end_offset = truncation_offset
                next_offset = max(start_offsets[partition], min(offset, end_offset))
                if next_offset != offset or offset == failed_offset:
                    jumps[partition] = OffsetRange(offset, next_offset)
            if jumps:
                _store_jumps(reader, jumps)

    def _get_active_readers(self) -> list[MonitorReader]:
        now_ms = clock.monotonic_ms()
        return [reader for reader in self.readers if reader.state and reader.retry_ms <= now_ms]

    def _decode_batch(
        self, batch: MessageBatch, names: Collection[str]
    ) -> dict[str, DecodedRecords | Exception]:
        try:
            return {**self._decoder.decode(*batch.get_decoder_arguments(self._decoder), keys=names)}
        except Exception as error:
            if len(names) == 1:
                return dict.fromkeys(names, error)
        # Decode for each monitor alone, so that only the one that causes the error fails.
        return {**self._decode_batch(batch, [name]) for name in names}


def _store_jumps(reader: MonitorReader, jumps: Mapping[int, OffsetRange]) -> None:
    def skip_records(state: StreamState) -> None:
        offsets.validate_source_identity(state, reader.state or state)
        for partition, jump in jumps.items():
            offsets.skip_lost_records(state, state.topic_id or "", partition, jump, clock.now_ms())

    reader.task.store.update_state(reader.task.spec, skip_records)
    for partition, (offset, next_offset) in jumps.items():
        if next_offset != offset:
            log_event(
                WARNING,
                "records_lost" if next_offset > offset else "log_truncated",
                monitor=reader.task.spec.name,
                partition=partition,
                offset=offset,
                next_offset=next_offset,
            )
