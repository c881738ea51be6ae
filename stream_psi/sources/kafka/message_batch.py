"""From the messages that `consume` returns to a batch in which no offset repeats."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, pairwise
from operator import itemgetter
from typing import Any, cast

import numpy as np
from confluent_kafka import KafkaError, Message

from stream_psi.data.batch import BoolArray, IntArray
from stream_psi.data.iteration import extend_and_yield_failures
from stream_psi.data.timestamps import INVALID_TIMESTAMP
from stream_psi.formats import DecodedRecords, Headers, Payloads, RecordDecoder, SharedDecoder

# Unbound methods, so that `map` runs no Python code for each message.
_get_error = Message.error
_get_partition = cast(Callable[[Message], int], Message.partition)
_get_offset = cast(Callable[[Message], int], Message.offset)


@dataclass(slots=True)
class MessageBatch:
    """Records of one topic. For each partition it has all from the start to the next offset.

    Args:
        messages: The records, in offset order within each partition.
        partitions: The partition of each record.
        start_offsets: The position of each partition before the batch.
        next_offsets: The position of each partition after it. Only these partitions are in it.
        leader_epochs: By partition, an epoch that no record before the next offset exceeds.
        finished_partitions: The partitions whose end the consumer has reached.
        errors: The error events, each with its partition.
    """

    messages: Sequence[Message]
    partitions: IntArray
    start_offsets: dict[int, int] = field(default_factory=dict)
    next_offsets: dict[int, int] = field(default_factory=dict)
    leader_epochs: dict[int, int] = field(default_factory=dict)
    finished_partitions: set[int] = field(default_factory=set)
    errors: list[tuple[int, KafkaError]] = field(default_factory=list)
    _payloads: Payloads | None = None
    _offsets: IntArray | None = None

    def get_payloads(self) -> Payloads:
        """Return the value of each record."""
        if self._payloads is None:
            self._payloads = Payloads(map(Message.value, self.messages))
        return self._payloads

    def get_offsets(self) -> IntArray:
        """Return the offset of each record."""
        if self._offsets is None:
            self._offsets = _to_array(map(_get_offset, self.messages), len(self.messages))
        return self._offsets

    def get_headers(self) -> list[Headers]:
        """Return the headers of each record: none if a header's name is not valid UTF-8."""
        headers: list[Any] = []
        results = map(Message.headers, self.messages)
        for index in extend_and_yield_failures(headers, results, SystemError, UnicodeDecodeError):
            # The client caches its half-built list, and reading that would crash the process.
            self.messages[index].set_headers([])
            headers.append([])
        return headers

    def get_timestamps_ms(self) -> IntArray:
        """Return the Kafka timestamp of each record, or INVALID_TIMESTAMP."""
        timestamps = map(itemgetter(1), map(Message.timestamp, self.messages))
        times_ms = _to_array(timestamps, len(self.messages))
        return np.where(times_ms < 0, INVALID_TIMESTAMP, times_ms)

    def get_decoder_arguments(
        self, decoder: RecordDecoder | SharedDecoder[Any]
    ) -> tuple[Payloads, list[Headers] | None, IntArray | None]:
        """Return the payloads, and the headers and timestamps if `decoder` needs them."""
        return (
            self.get_payloads(),
            self.get_headers() if decoder.needs_headers else None,
            self.get_timestamps_ms() if decoder.needs_timestamps else None,
        )

    def decode(self, decoder: RecordDecoder) -> DecodedRecords:
        """Decode the records with `decoder`. Raises DecoderUnavailableError."""
        return decoder.decode(*self.get_decoder_arguments(decoder))

    def get_partition_offset(self, index: int) -> tuple[int, int]:
        """Return the partition and the offset of the record at `index`."""
        message = self.messages[index]
        return _get_partition(message), _get_offset(message)

    def get_log_fields(self, index: int) -> dict[str, int]:
        """Return the fields that locate the record at `index` in a log line."""
        partition, offset = self.get_partition_offset(index)
        return {"partition": partition, "offset": offset}

    def mask_from_offsets(self, offsets: Mapping[int, int]) -> BoolArray:
        """Return which records are at or past their partition's entry in `offsets`, or past 0."""
        partition_count = int(self.partitions.max(initial=0)) + 1
        min_offsets = np.array([offsets.get(partition, 0) for partition in range(partition_count)])
        mask: BoolArray = self.get_offsets() >= min_offsets[self.partitions]
        return mask

    def filter(self, mask: BoolArray) -> MessageBatch:
        """Return the records that `mask` selects, without positions."""
        return MessageBatch(list(compress(self.messages, mask.tolist())), self.partitions[mask])

    def split(self, slices: Sequence[slice]) -> list[MessageBatch]:
        """Return a batch for each of the consecutive `slices`, each with its own positions."""
        if len(slices) < 2:
            return [self]
        parts = []
        positions = dict(self.start_offsets)
        for part_slice in slices:
            part = MessageBatch(self.messages[part_slice], self.partitions[part_slice])
            if part_slice is slices[-1]:
                part.next_offsets = self.next_offsets
            else:
                for _, stop in _find_runs(part.partitions):
                    partition, offset = part.get_partition_offset(stop - 1)
                    part.next_offsets[partition] = offset + 1
            part.start_offsets = {
                partition: positions.get(partition, 0) for partition in part.next_offsets
            }
            part.leader_epochs = self.leader_epochs
            positions |= part.next_offsets
            parts.append(part)
        return parts


def make_batch(messages: list[Message], positions: Mapping[int, int]) -> MessageBatch:
    """Build a batch from the `messages` of one topic.

    A rebalance can leave records of a revoked partition, and the client may fetch a record twice.

    Args:
        messages: Records and events, as `consume` returned them.
        positions: The next offset of each partition to keep. Earlier records are dropped.
    """
    events = list(filter(_get_error, messages))
    if events:
        messages = [message for message in messages if not _get_error(message)]
    batch = MessageBatch(messages, _to_array(map(_get_partition, messages), len(messages)))
    if messages:
        _drop_repeated_records(batch, positions)
    for event in events:
        error = cast(KafkaError, _get_error(event))
        partition = _get_partition(event)
        if error.code() != KafkaError._PARTITION_EOF:
            batch.errors.append((partition, error))
        elif partition in positions:
            # Transaction markers and compaction leave gaps, so only this event gives the true end.
            position = batch.next_offsets.get(partition, positions[partition])
            batch.next_offsets[partition] = max(position, _get_offset(event))
            batch.finished_partitions.add(partition)
    batch.start_offsets = {partition: positions[partition] for partition in batch.next_offsets}
    return batch


def _drop_repeated_records(batch: MessageBatch, positions: Mapping[int, int]) -> None:
    """Set `batch.next_offsets`, looking at each offset only in a run that is not contiguous."""
    messages = batch.messages
    mask = np.ones(len(messages), np.bool_)
    for start, stop in _find_runs(batch.partitions):
        partition = _get_partition(messages[start])
        first_offset = _get_offset(messages[start])
        last_offset = _get_offset(messages[stop - 1])
        position = batch.next_offsets.get(partition, positions.get(partition))
        if position is None:
            mask[start:stop] = False
        elif first_offset == position and last_offset - first_offset == stop - start - 1:
            batch.next_offsets[partition] = last_offset + 1
        else:
            offsets = _to_array(map(_get_offset, messages[start:stop]), stop - start)
            max_offsets = np.maximum.accumulate(np.concatenate([[position - 1], offsets]))
            mask[start:stop] = offsets > max_offsets[:-1]
            batch.next_offsets[partition] = int(max_offsets[-1]) + 1
    if not mask.all():
        filtered = batch.filter(mask)
        batch.messages = filtered.messages
        batch.partitions = filtered.partitions


def _find_runs(partitions: IntArray) -> Iterable[tuple[int, int]]:
    """Return the start and stop index of each run of equal values in `partitions`."""
    run_starts = (np.flatnonzero(partitions[1:] != partitions[:-1]) + 1).tolist()
    return pairwise([0, *run_starts, len(partitions)])


def _to_array(values: Iterable[int], count: int) -> IntArray:
    return np.fromiter(values, np.int64, count)
