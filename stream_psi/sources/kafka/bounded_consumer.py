"""Reading fixed offset ranges. It joins no group and commits nothing, so no monitor notices."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from confluent_kafka import KafkaError

from stream_psi import clock
from stream_psi.errors import suggest_name
from stream_psi.sources.kafka.admin import TopicAdmin, describe_leaderless_partitions
from stream_psi.sources.kafka.client_factory import BrokerError, ClientFactory
from stream_psi.sources.kafka.consumer import KafkaConsumer, Position
from stream_psi.sources.kafka.message_batch import MessageBatch

type OffsetRanges = Mapping[int, range]
type _RangeQueues = dict[int, deque[range]]

_POLL_TIMEOUT_S = 0.005
# Whatever is prefetched past the end of a slice is wasted.
_SLICE_SETTINGS = {
    "max.partition.fetch.bytes": 32 * 2**10,
    "queued.min.messages": 1,
    "fetch.queue.backoff.ms": 2,
    "fetch.wait.max.ms": 10,
}


class FetchTimeoutError(BrokerError):
    """Some records did not arrive in time."""


class BoundedConsumer:
    """Reads parts of one topic. Every method raises BrokerError.

    Args:
        clients: The cluster.
        topic: The topic.
        group: A group id that the access rules allow. The client asks the broker about it.
    """

    def __init__(self, clients: ClientFactory, topic: str, group: str) -> None:
        self.admin = TopicAdmin(clients, topic)
        self._clients = clients
        self._group = group
        self._consumer: KafkaConsumer | None = None

    def fetch_offset_ranges(self) -> dict[int, range]:
        """Return the offsets that each partition holds now."""
        topic = self.admin.name
        _, end_offsets = self.admin.fetch_end_offsets()
        if not end_offsets:
            names = self.admin.list_topics()
            hint = (
                suggest_name(topic, names) if names else "the cluster shows no topics to this user"
            )
            raise BrokerError(f"topic {topic!r} does not exist; {hint}")
        if error := describe_leaderless_partitions(topic, end_offsets):
            raise BrokerError(error)
        start_offsets = self.admin.fetch_earliest_offsets(end_offsets)
        return {
            partition: range(start_offset, end_offsets[partition])
            for partition, start_offset in sorted(start_offsets.items())
        }

    def read_ranges(self, ranges: OffsetRanges, timeout_s: float) -> Iterator[MessageBatch]:
        """Yield the committed records in `ranges`, less those that retention deletes first.

        Args:
            ranges: One range of offsets for each partition.
            timeout_s: FetchTimeoutError is raised after this long without progress.
        """
        self.close()
        with closing(self):
            slices = {partition: [offsets] for partition, offsets in ranges.items()}
            yield from self._read_with_retries(slices, timeout_s, {})

    def read_slices(
        self, slices: Mapping[int, Iterable[range]], timeout_s: float
    ) -> Iterator[MessageBatch]:
        """Read like `read_ranges`, tuned for many short ranges. The client stays until `close`.

        Args:
            slices: Any number of ranges of offsets for each partition.
            timeout_s: FetchTimeoutError is raised after this long without progress.
        """
        try:
            yield from self._read_with_retries(slices, timeout_s, _SLICE_SETTINGS)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the consumer. A later read creates another."""
        if self._consumer:
            self._consumer.close()
            self._consumer = None

    def _read_with_retries(
        self, slices: Mapping[int, Iterable[range]], timeout_s: float, settings: Mapping[str, Any]
    ) -> Iterator[MessageBatch]:
        queues = _create_queues(slices)
        while queues:
            self._consumer = self._consumer or KafkaConsumer(self._clients, self._group, settings)
            yield from self._read_queues(self._consumer, queues, timeout_s)
            if not queues:
                return
            self.close()  # The client has stopped fetching a partition for good.
            start_offsets = self.admin.fetch_earliest_offsets(queues)
            if all(
                start_offsets[partition] <= queue[0].start for partition, queue in queues.items()
            ):
                raise BrokerError(
                    f"topic {self.admin.name} was truncated or recreated during the read; retry"
                )
            queues = _create_queues(
                {
                    partition: [
                        range(max(offsets.start, start_offsets[partition]), offsets.stop)
                        for offsets in queue
                    ]
                    for partition, queue in queues.items()
                }
            )

    def _read_queues(
        self, consumer: KafkaConsumer, queues: _RangeQueues, timeout_s: float
    ) -> Iterator[MessageBatch]:
        """Remove from `queues` what is read. Return early at an offset that is not in the log."""
        topic = self.admin.name
        self._seek_next_ranges(consumer, queues, queues)
        progress_ms = clock.monotonic_ms()
        while queues:
            batch = consumer.poll(_POLL_TIMEOUT_S).get(topic)
            if batch is None:
                if clock.monotonic_ms() - progress_ms > timeout_s * 1000:
                    partition = min(queues)
                    raise FetchTimeoutError(
                        f"partition {partition} of {topic} gave nothing past offset "
                        f"{queues[partition][0].start} for {timeout_s:g} s; the broker is "
                        "unreachable, or a producer has left a transaction open"
                    )
                continue
            stop_offsets = {partition: queue[0].stop for partition, queue in queues.items()}
            finished_partitions = _advance_queues(queues, batch.next_offsets)
            self._seek_next_ranges(consumer, queues, finished_partitions)
            is_within_ranges = all(
                offset <= stop_offsets.get(partition, 0)
                for partition, offset in batch.next_offsets.items()
            )
            records = (
                batch if is_within_ranges else batch.filter(~batch.mask_from_offsets(stop_offsets))
            )
            if records.messages:
                yield records
            progress_ms = clock.monotonic_ms()
            for _, error in batch.errors:
                if error.code() != KafkaError._AUTO_OFFSET_RESET:
                    raise self._clients.translate_error(error)
            if batch.errors:
                return

    def _seek_next_ranges(
        self, consumer: KafkaConsumer, queues: _RangeQueues, partitions: Iterable[int]
    ) -> None:
        """Start the first queued range of each of `partitions`, and pause those that have none."""
        topic = self.admin.name
        new_positions = {}
        for partition in queues.keys() & set(partitions):
            position = Position(queues[partition][0].start)
            if partition in consumer.offsets[topic]:
                consumer.seek((topic, partition), position)
            else:
                new_positions[topic, partition] = position
        if new_positions:
            consumer.assign(new_positions)
        idle_partitions = consumer.offsets[topic].keys() - queues.keys()
        consumer.set_paused({(topic, partition) for partition in idle_partitions})


def _create_queues(slices: Mapping[int, Iterable[range]]) -> _RangeQueues:
    queues = {partition: deque(filter(None, ranges)) for partition, ranges in slices.items()}
    return {partition: queue for partition, queue in queues.items() if queue}


def _advance_queues(queues: _RangeQueues, next_offsets: Mapping[int, int]) -> list[int]:
    """Remove the offsets below `next_offsets`, and return the partitions whose range has ended."""
    finished_partitions = []
    for partition in queues.keys() & next_offsets.keys():
        queue = queues[partition]
        queue[0] = range(next_offsets[partition], queue[0].stop)
        if not queue[0]:
            queue.popleft()
            finished_partitions.append(partition)
            if not queue:
                del queues[partition]
    return finished_partitions
