"""One membership of the consumer group, from joining it to the first failure or the stop."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from logging import INFO

from confluent_kafka import KafkaError

from stream_psi.logs import RateLimitedLogger
from stream_psi.runtime.task import MonitorTask
from stream_psi.sources.kafka.client_factory import ClientFactory
from stream_psi.sources.kafka.consumer import KafkaConsumer, PartitionKey, Position
from stream_psi.sources.kafka.fetch_scheduler import FetchScheduler, MonitorPositions
from stream_psi.sources.kafka.message_batch import MessageBatch
from stream_psi.sources.kafka.monitor_reader import MonitorReader
from stream_psi.sources.kafka.topic_reader import TopicReader
from stream_psi.sources.kafka.truncation import fetch_truncation_offsets
from stream_psi.streaming.offsets import UNKNOWN_TOPIC_ID, OffsetConflictError

_MAX_POLL_TIMEOUT_S = 0.5
_MAX_UNCOMMITTED_BYTES = 32 * 2**20  # The counts of all monitors together.


class GroupMember:
    """Gives the records of this worker's partitions to the readers of their topics.

    Args:
        clients: The cluster.
        group: The group id.
        topics: The readers by topic, each with refreshed metadata.
        checkpoint_all: Checkpoints every monitor, before partitions change their owner.
        logger: Takes the group's events.

    Attributes:
        has_read: Whether a poll has succeeded since the group was joined.
    """

    def __init__(
        self,
        clients: ClientFactory,
        group: str,
        topics: Mapping[str, TopicReader],
        checkpoint_all: Callable[[], None],
        logger: RateLimitedLogger,
    ) -> None:
        self._clients = clients
        self._group = group
        self._topics = topics
        self._checkpoint_all = checkpoint_all
        self._logger = logger
        self._consumer = KafkaConsumer(clients, group)
        self.scheduler = FetchScheduler(self._consumer, self._get_positions)
        self.has_read = False
        self._joined_time = 0.0
        self._topic_ids: dict[str, str] = {}
        self._batches: deque[tuple[TopicReader, MessageBatch]] = deque()
        self._remaining_readers: Iterator[MonitorReader] | None = None  # Of the current batch.
        monitor_count = sum(len(topic.readers) for topic in topics.values())
        self._max_monitor_bytes = _MAX_UNCOMMITTED_BYTES // monitor_count
        self._checkpointed_topics: set[TopicReader] = set()

    def subscribe(self, join_timeout_s: float) -> None:
        """Join the group for the readable topics. Assume success after `join_timeout_s`."""
        self._topic_ids = {
            name: topic.discoverer.latest.topic_id
            for name, topic in self._topics.items()
            if not topic.discoverer.error
        }
        if self._topic_ids:
            names = ",".join(self._topic_ids)
            self._logger.log("joining", INFO, "joining", topic=names, group=self._group)
            self._consumer.subscribe(self._topic_ids, self._assign, self._revoke)
            self._joined_time = time.monotonic() + join_timeout_s

    def validate_subscription(self, topic: TopicReader) -> None:
        """Raise OffsetConflictError if `topic` has appeared, gone or been recreated."""
        discoverer = topic.discoverer
        name = discoverer.admin.name
        topic_id = discoverer.latest.topic_id
        subscribed_id = self._topic_ids.get(name)
        if subscribed_id is None:
            if not discoverer.error:
                raise OffsetConflictError(f"topic {name} has become readable")
        elif topic_id not in (subscribed_id, UNKNOWN_TOPIC_ID):
            raise OffsetConflictError(f"topic {name} was deleted or replaced")

    def request_offset_commit(self, topic: TopicReader) -> None:
        """Have the next poll commit the stored offsets of `topic` to Kafka."""
        self._checkpointed_topics.add(topic)

    def poll(self, timeout_s: float) -> list[MonitorTask]:
        """Count one batch, waiting at most `timeout_s`. Return early with a task that is full."""
        if self._checkpointed_topics:
            self._commit_offsets()
        if self._remaining_readers is None:
            if not self._batches:
                self._fetch_batches(min(timeout_s, _MAX_POLL_TIMEOUT_S))
            if not self._batches:
                return []
            topic, batch = self._batches.popleft()
            self._remaining_readers = topic.count_batch(batch)
        for reader in self._remaining_readers:
            if reader.error:
                self.scheduler.end_round()
            if reader.is_full(self._max_monitor_bytes):
                return [reader.task]
        self._remaining_readers = None
        return []

    def close(self) -> None:
        """Leave the group."""
        self._commit_offsets()
        self._batches.clear()
        self._consumer.close()

    def _fetch_batches(self, timeout_s: float) -> None:
        has_joined = time.monotonic() >= self._joined_time
        batch_size = max(topic.batch_size for topic in self._topics.values())
        for name, batch in self.scheduler.poll(timeout_s, batch_size):
            topic = self._topics[name]
            if topic.fetch_errors:
                for partition in batch.next_offsets:
                    topic.fetch_errors.pop(partition, None)
            if batch.errors:
                self._handle_fetch_errors(name, batch)
            else:
                self._batches.extend((topic, part) for part in topic.split_batch(batch))
        self.has_read = has_joined

    def _handle_fetch_errors(self, name: str, batch: MessageBatch) -> None:
        """Discard `batch`, since records may be missing from it. They are fetched again."""
        topic = self._topics[name]
        self.scheduler.end_round()
        failed_offsets = {}
        for partition, error in batch.errors:
            if partition not in topic.partitions:
                continue  # An error of the whole topic, which discovery reports too.
            offset = self._consumer.offsets[name][partition]
            if error.code() == KafkaError._AUTO_OFFSET_RESET:
                failed_offsets[partition] = offset
            else:
                topic.fetch_errors[partition] = str(self._clients.translate_error(error))
                # The client itself may have moved past the records that it could not read.
                self._consumer.seek((name, partition), Position(offset))
        if failed_offsets:
            # The log ends or starts here, so the records before the error are complete.
            self._batches.extend((topic, part) for part in topic.split_batch(batch))
            for batch_topic, part in self._batches:
                list(batch_topic.count_batch(part))
            self._checkpoint_all()
            self._skip_lost_records(name, failed_offsets)
            # The client has stopped fetching these partitions for good.
            raise OffsetConflictError(f"the client has refused an offset of topic {name}")

    def _skip_lost_records(self, name: str, failed_offsets: Mapping[int, int]) -> None:
        topic = self._topics[name]
        positions = {
            partition: reader.get_position(partition)
            for reader in topic.readers
            for partition, offset in failed_offsets.items()
            if reader.offsets.get(partition) == offset
        }
        truncations = fetch_truncation_offsets(self._clients, self._group, name, positions)
        topic.skip_lost_records(
            {
                partition: (failed_offsets[partition], truncation_offset)
                for partition, truncation_offset in truncations.items()
            }
        )

    def _get_positions(self) -> MonitorPositions:
        return {name: topic.get_positions() for name, topic in self._topics.items()}

    def _commit_offsets(self) -> None:
        """Commit the offsets of each topic's slowest monitor."""
        offsets: dict[PartitionKey, int] = {}
        for topic in self._checkpointed_topics:
            states = [reader.state for reader in topic.readers if reader.state]
            for partition in topic.partitions if states else ():
                offset = min(state.partitions[partition].offset for state in states)
                offsets[topic.discoverer.admin.name, partition] = offset
        self._checkpointed_topics.clear()
        if offsets:
            self._consumer.commit_offsets(offsets)

    def _assign(self, keys: list[PartitionKey]) -> None:
        if keys:
            self._checkpoint_all()  # It reads the stored offsets, also those of new partitions.
        positions = {}
        for name, partitions in _group_by_topic(keys).items():
            topic = self._topics[name]
            topic.set_partitions(topic.partitions | partitions)
            monitor_positions = topic.get_positions()
            for partition in sorted(partitions):
                end_offset = topic.discoverer.latest.offsets.get(partition, 0)
                position = max(monitor_positions[partition], default=Position(end_offset))
                positions[name, partition] = position
            offsets = ",".join(
                f"{partition}:{positions[name, partition].offset}"
                for partition in sorted(partitions)
            )
            self._logger.log("assigned", INFO, "assigned", topic=name, offsets=offsets)
        self._consumer.assign(positions)
        self._joined_time = 0.0
        self.scheduler.end_round()

    def _revoke(self, keys: list[PartitionKey]) -> None:
        self._checkpoint_all()
        self._commit_offsets()
        for name, partitions in _group_by_topic(keys).items():
            topic = self._topics[name]
            topic.set_partitions(topic.partitions - partitions)
        self.scheduler.end_round()


def _group_by_topic(keys: list[PartitionKey]) -> dict[str, set[int]]:
    partitions: dict[str, set[int]] = {}
    for name, partition in keys:
        partitions.setdefault(name, set()).add(partition)
    return partitions
