"""librdkafka's in-process mock broker. It speaks the Kafka protocol on loopback, for demos only."""

from collections import deque
from collections.abc import Mapping

from confluent_kafka import Producer

PARTITIONS = 4
# The broker keeps 5 MiB a partition, and silently drops the oldest batches, each of up to 1 MB.
_MAX_BACKLOG_BYTES = 3 * 2**20
_RECORD_OVERHEAD_BYTES = 80  # An upper bound, for a record that is a batch by itself.


class EmbeddedBroker:
    """A broker that runs for as long as this object lives.

    Args:
        topic: A topic to create.

    Attributes:
        address: The value for `bootstrap_servers`.
    """

    def __init__(self, topic: str) -> None:
        self._client = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        # A metadata request creates the topic.
        (broker,) = self._client.list_topics(topic, timeout=30).brokers.values()
        self.address = f"{broker.host}:{broker.port}"


class Backlog:
    """The messages that one producer has written to an empty topic, and that are not stored yet."""

    def __init__(self) -> None:
        self._next_partition = 0
        self._message_sizes: list[deque[int]] = [deque() for _ in range(PARTITIONS)]
        self._byte_counts = [0] * PARTITIONS
        self._stored_offsets = [0] * PARTITIONS

    @property
    def is_full(self) -> bool:
        """Whether one more message could make the broker drop one that is not stored."""
        return self._byte_counts[self._next_partition] >= _MAX_BACKLOG_BYTES

    def add_message(self, size: int) -> int:
        """Record a message of `size` bytes, and return the partition to write it to."""
        partition = self._next_partition
        self._next_partition = (partition + 1) % PARTITIONS
        self._message_sizes[partition].append(size + _RECORD_OVERHEAD_BYTES)
        self._byte_counts[partition] += size + _RECORD_OVERHEAD_BYTES
        return partition

    def release_messages(self, stored_offsets: Mapping[int, int]) -> None:
        """Forget the messages below `stored_offsets`, by partition."""
        for partition, offset in stored_offsets.items():
            sizes = self._message_sizes[partition]
            while sizes and self._stored_offsets[partition] < offset:
                self._byte_counts[partition] -= sizes.popleft()
                self._stored_offsets[partition] += 1
