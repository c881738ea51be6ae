"""One librdkafka consumer for any number of topics, with a position for each partition.

After any exception it must be closed: an exception out of `consume` loses fetched records, and no
check of offsets can notice that, because gaps are legal.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from stream_psi.formats.base import BATCH_SIZE
from stream_psi.sources.kafka.client_factory import ClientFactory
from stream_psi.sources.kafka.consumer_settings import MIN_FETCH_BYTES, create_consumer_settings
from stream_psi.sources.kafka.message_batch import MessageBatch, make_batch
from stream_psi.streaming.offsets import OffsetConflictError

type PartitionKey = tuple[str, int]

NO_EPOCH = -1
_MAX_BATCH_BYTES = 8 * 2**20
_MAX_DRAIN_BYTES = 32 * 2**20
_MAX_DRAIN_MESSAGE_COUNT = 50_000
_CONSUME_TIMEOUT_S = 0.05
_CLOSE_TIMEOUT_S = 3.0


class Position(NamedTuple):
    """The next offset to read, and a leader epoch that no record before it exceeds.

    With the epoch, the broker can tell that the log was truncated below the offset.
    """

    offset: int
    leader_epoch: int = NO_EPOCH


def validate_consumer_options(clients: ClientFactory) -> None:
    """Raise InputError if librdkafka refuses the `kafka.options` of `clients` for a consumer."""
    KafkaConsumer(clients, clients.config.group_prefix).close()


class KafkaConsumer:
    """Reads partitions that its group assigns, or that the caller does.

    Args:
        clients: The cluster.
        group: The group id. The client needs one even if it never subscribes.
        settings: Replace some of `create_consumer_settings`.

    Attributes:
        offsets: By topic and assigned partition, the offset of the next record that `poll` returns.
        paused: The partitions that are not being fetched.
        message_bytes: The size of the largest message in a sample of the last batch.
    """

    def __init__(
        self, clients: ClientFactory, group: str, settings: Mapping[str, Any] = frozendict()
    ) -> None:
        self._clients = clients
        defaults = {"group.id": group, **create_consumer_settings(clients), **settings}
        # A user's `message.max.bytes` is meant for `send`, and it may not exceed the fetch size.
        overrides = {"message.max.bytes": MIN_FETCH_BYTES}
        self._consumer = clients.create_client(Consumer, defaults, overrides)
        strategy = clients.options.get("partition.assignment.strategy", "cooperative")
        self._is_cooperative = "cooperative" in strategy
        self.offsets: defaultdict[str, dict[int, int]] = defaultdict(dict)
        self.paused: set[PartitionKey] = set()
        self.message_bytes = _MAX_BATCH_BYTES // 16
        self._pending_seeks: dict[PartitionKey, Position] = {}
        self._topics: set[str] = set()
        self._callback_error: Exception | None = None
        self._is_member = False
        self._is_closing = False

    def subscribe(
        self,
        topics: Collection[str],
        on_assign: Callable[[list[PartitionKey]], None],
        on_revoke: Callable[[list[PartitionKey]], None],
    ) -> None:
        """Join the group. The callbacks run inside `poll`, which raises their exceptions.

        Args:
            topics: The topics to share with the group.
            on_assign: Must call `assign` for the new partitions.
            on_revoke: Called before the partitions go to another member.
        """

        def revoke_partitions(keys: list[PartitionKey]) -> None:
            on_revoke(keys)
            self.set_paused(self.paused - set(keys))
            for topic, partition in keys:
                self.offsets[topic].pop(partition, None)
                self._pending_seeks.pop((topic, partition), None)

        def raise_conflict(_keys: list[PartitionKey]) -> None:
            raise OffsetConflictError("the group gave this worker's partitions to another")

        self._is_member = True
        self._topics.update(topics)
        self._consumer.subscribe(
            list(topics),
            on_assign=self._wrap_callback(on_assign),
            on_revoke=self._wrap_callback(revoke_partitions),
            on_lost=self._wrap_callback(raise_conflict),
        )

    def assign(self, positions: Mapping[PartitionKey, Position]) -> None:
        """Add the partitions of `positions`, each to be read from its position."""
        is_eager = self._is_member and not self._is_cooperative
        assign = self._consumer.assign if is_eager else self._consumer.incremental_assign
        assign([TopicPartition(*key, position.offset) for key, position in positions.items()])
        for key, position in positions.items():
            self._topics.add(key[0])
            self.offsets[key[0]][key[1]] = position.offset
            # Only a seek checks the epoch. It also discards records of an earlier assignment.
            if self._is_member:
                self.seek(key, position)

    def seek(self, key: PartitionKey, position: Position) -> None:
        """Continue the assigned partition `key` from `position`, starting with the next `poll`."""
        self.offsets[key[0]][key[1]] = position.offset
        self._pending_seeks[key] = position

    def set_paused(self, keys: set[PartitionKey]) -> None:
        """Pause exactly the partitions in `keys`. A pause discards prefetched records."""
        if resumed_keys := self.paused - keys:
            self._consumer.resume(_to_topic_partitions(resumed_keys))
        if paused_keys := keys - self.paused:
            self._consumer.pause(_to_topic_partitions(paused_keys))
        self.paused = keys

    def get_high_watermark(self, key: PartitionKey) -> int | None:
        """Return the end offset that the last fetch of partition `key` reported, if any did."""
        _, high_watermark = self._consumer.get_watermark_offsets(TopicPartition(*key), cached=True)
        return high_watermark if high_watermark >= 0 else None

    def poll(self, timeout_s: float, message_count: int = BATCH_SIZE) -> dict[str, MessageBatch]:
        """Return a batch for each topic that has records or events, and advance `offsets`.

        An error of one topic or partition is left in its batch. Any other raises BrokerError.

        Args:
            timeout_s: How long to wait for `message_count` messages.
            message_count: The most messages to return. It is lowered if they are large.
        """
        self._run_pending_seeks()
        deadline = time.monotonic() + timeout_s
        max_count = max(min(message_count, _MAX_BATCH_BYTES // self.message_bytes), 1)
        messages: list[Message] = []
        byte_count = 0
        # Short calls bound the bytes, also if the messages have suddenly become larger.
        while True:
            remaining_s = max(deadline - time.monotonic(), 0)
            chunk = self._consume(max_count - len(messages), min(remaining_s, _CONSUME_TIMEOUT_S))
            messages += chunk
            if len(messages) == max_count or remaining_s <= _CONSUME_TIMEOUT_S:
                break
            byte_count += sum(map(len, chunk))
            if byte_count >= _MAX_BATCH_BYTES or self._pending_seeks:
                break
        return self._create_batches(messages)

    def drain(self) -> dict[str, MessageBatch]:
        """Return the prefetched records as `poll` does, so that a pause need not discard them."""
        max_count = min(_MAX_DRAIN_MESSAGE_COUNT, _MAX_DRAIN_BYTES // self.message_bytes + 1)
        return self._create_batches(self._consume(max_count, 0))

    def commit_offsets(self, offsets: Mapping[PartitionKey, int]) -> None:
        """Commit `offsets` to Kafka for lag tools. They are never read back."""
        with suppress(KafkaException):
            topic_partitions = [TopicPartition(*key, offset) for key, offset in offsets.items()]
            self._consumer.commit(offsets=topic_partitions, asynchronous=True)

    def close(self) -> None:
        """Leave the group, without waiting long for a broker that may be unreachable."""
        self._is_closing = True
        thread = threading.Thread(target=self._leave_group, daemon=True)
        thread.start()
        thread.join(_CLOSE_TIMEOUT_S)

    def _consume(self, message_count: int, timeout_s: float) -> list[Message]:
        try:
            messages = self._consumer.consume(message_count, timeout_s)
        except KafkaException as error:
            raise self._clients.translate_error(error.args[0]) from None
        if self._callback_error:
            raise self._callback_error
        return messages

    def _create_batches(self, messages: list[Message]) -> dict[str, MessageBatch]:
        if not messages:
            return {}
        messages_by_topic: dict[Any, list[Message]] = {}
        if len(self._topics) == 1:
            messages_by_topic[next(iter(self._topics))] = messages
        else:
            for topic, run in groupby(messages, Message.topic):
                messages_by_topic.setdefault(topic, []).extend(run)
        batches = {}
        for topic, topic_messages in messages_by_topic.items():
            batch = make_batch(topic_messages, self._get_fetched_offsets(topic))
            for message in topic_messages if batch.errors else ():
                if message.topic() is None and (error := message.error()):
                    raise self._clients.translate_error(error)
            self.offsets[topic] |= batch.next_offsets
            batch.leader_epochs = self._get_leader_epochs(topic, batch.next_offsets)
            batches[topic] = batch
        sample_bytes = max(map(len, messages[:: len(messages) // 8 + 1])) + 1
        self.message_bytes = max(sample_bytes, self.message_bytes // 8)
        return batches

    def _get_fetched_offsets(self, topic: str) -> Mapping[int, int]:
        """Return the positions of `topic`, less the partitions whose records precede a seek."""
        offsets = self.offsets.get(topic, {})
        if not self._pending_seeks:
            return offsets
        return {
            partition: offset
            for partition, offset in offsets.items()
            if (topic, partition) not in self._pending_seeks
        }

    def _get_leader_epochs(self, topic: str, offsets: Mapping[int, int]) -> dict[int, int]:
        """Return the epoch at each of `offsets`. One too low would look like a truncation."""
        topic_partitions = [TopicPartition(topic, partition) for partition in offsets]
        epochs = dict.fromkeys(offsets, NO_EPOCH)
        for position in self._consumer.position(topic_partitions):
            if position.offset >= offsets[position.partition] and position.leader_epoch is not None:
                epochs[position.partition] = position.leader_epoch
        return epochs

    def _run_pending_seeks(self) -> None:
        for key, position in list(self._pending_seeks.items()):
            # A seek fails until the client has started the partition, and is then tried again.
            with suppress(KafkaException):
                self._consumer.seek(
                    TopicPartition(*key, position.offset, leader_epoch=position.leader_epoch)
                )
                del self._pending_seeks[key]

    def _leave_group(self) -> None:
        """Drop the client. Only one that is no group member is closed.

        `Consumer.close` runs rebalance callbacks while the group's handler ends. A request from
        such a callback may never be answered (librdkafka issues 4041 and 4884), and since it holds
        the GIL the whole process would stop. Dropping the last reference runs no callback.
        """
        with suppress(KafkaException):
            if not self._is_member:
                self._consumer.close()
            elif "group.instance.id" not in self._clients.options:  # A static member stays.
                self._consumer.unsubscribe()
                deadline = time.monotonic() + _CLOSE_TIMEOUT_S
                is_revoked = False
                while not is_revoked and time.monotonic() < deadline:
                    is_revoked = not self._consumer.assignment()
                    # The last iteration sends the request to leave.
                    self._consumer.consume(BATCH_SIZE, 2 * _CONSUME_TIMEOUT_S)
        del self._consumer

    def _wrap_callback(
        self, callback: Callable[[list[PartitionKey]], None]
    ) -> Callable[[Any, list[TopicPartition]], None]:
        def run_callback(consumer: Any, topic_partitions: list[TopicPartition]) -> None:
            del consumer  # The traceback of an exception would keep it alive.
            if self._is_closing or self._callback_error:
                return
            try:
                callback([(entry.topic, entry.partition) for entry in topic_partitions])
            except Exception as error:
                self._callback_error = error

        return run_callback


def _to_topic_partitions(keys: Iterable[PartitionKey]) -> list[TopicPartition]:
    return [TopicPartition(*key) for key in keys]
