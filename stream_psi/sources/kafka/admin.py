"""Requests to the broker about one topic: its id, its partitions and their offsets."""

from collections.abc import Iterable, Mapping

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from stream_psi import clock
from stream_psi.sources.kafka.client_factory import BrokerError, ClientFactory, TopicError
from stream_psi.streaming.offsets import UNKNOWN_TOPIC_ID
from stream_psi.streaming.watermark import END_OF_TIME
from stream_psi.timeouts import DEFAULT_TIMEOUTS

_MAX_NEW_TOPIC_AGE_MS = 15_000
_ZERO_TOPIC_ID = "A" * 22  # In base64, as brokers before Kafka 2.8 answer.
_EARLIEST = OffsetSpec.earliest()  # type: ignore[no-untyped-call]
_LATEST = OffsetSpec.latest()  # type: ignore[no-untyped-call]


class TopicAdmin:
    """Every method raises BrokerError if the broker refuses, or does not answer in time.

    Args:
        clients: The cluster.
        name: The topic.
        client: An admin client that several topics share. By default one is created.
        timeout_s: The timeout of each request.
    """

    def __init__(
        self,
        clients: ClientFactory,
        name: str,
        client: AdminClient | None = None,
        timeout_s: float = DEFAULT_TIMEOUTS.broker_request_s,
    ) -> None:
        self.name = name
        self._clients = clients
        self._client = clients.create_client(AdminClient) if client is None else client
        self._timeout_s = timeout_s
        self._last_absent_ms: int | None = None

    @property
    def is_new(self) -> bool:
        """Whether the topic was absent moments ago, so that none of its records is backfill."""
        if self._last_absent_ms is None:
            return False
        return clock.monotonic_ms() - self._last_absent_ms < _MAX_NEW_TOPIC_AGE_MS

    def fetch_end_offsets(self) -> tuple[str, dict[int, int]]:
        """Return the topic's id and the end offset by partition. Both are empty if it is absent.

        A partition whose leader does not answer has the end offset END_OF_TIME.

        Raises:
            TopicError: The cluster answers with an error for this topic.
        """
        try:
            cluster = self._client.list_topics(self.name, timeout=self._timeout_s)
            topic = cluster.topics[self.name]
            if topic.error and topic.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise TopicError(str(self._clients.translate_error(topic.error)))
            if topic.error:
                raise KafkaException(topic.error)
            # The request for the id goes to the controller, and librdkafka's mock cluster has none.
            has_controller = cluster.controller_id in cluster.brokers
            topic_id = self._fetch_topic_id() if has_controller else UNKNOWN_TOPIC_ID
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                self._last_absent_ms = clock.monotonic_ms()
                return "", {}
            raise self._translate_error(error) from None
        leaders = {item.id: item.leader for item in topic.partitions.values() if item.leader >= 0}
        self._clients.leader_ids[self.name] = set(leaders.values())
        end_offsets = self._fetch_offsets(leaders, _LATEST, allow_partial=True)
        self._client.poll(0)
        self._clients.clear_errors()
        return topic_id, dict.fromkeys(topic.partitions, END_OF_TIME) | end_offsets

    def fetch_earliest_offsets(self, partitions: Iterable[int]) -> dict[int, int]:
        """Return the log start offset of each of `partitions`."""
        return self._fetch_offsets(partitions, _EARLIEST)

    def fetch_latest_offsets(self, partitions: Iterable[int]) -> dict[int, int]:
        """Return the end offset of each of `partitions`."""
        return self._fetch_offsets(partitions, _LATEST)

    def fetch_offsets_for_time(
        self, end_offsets: Mapping[int, int], time_ms: int
    ) -> dict[int, int]:
        """Return the first offset of each partition whose Kafka timestamp is `time_ms` or later.

        Args:
            end_offsets: The partitions, each with the offset to return if it has no such record.
            time_ms: Milliseconds since the epoch.
        """
        offsets = self._fetch_offsets(end_offsets, OffsetSpec.for_timestamp(max(time_ms, 0)))
        return {
            partition: offset if offset >= 0 else end_offsets[partition]
            for partition, offset in offsets.items()
        }

    def list_topics(self) -> list[str]:
        """Return the names of the cluster's topics, without Kafka's internal ones."""
        try:
            names = self._client.list_topics(timeout=self._timeout_s).topics
        except KafkaException as error:
            raise self._translate_error(error) from None
        return sorted(name for name in names if not name.startswith("__"))

    def close(self) -> None:
        """Drop the client. It has no `close`: its threads end with the last reference."""
        del self._client

    def _fetch_topic_id(self) -> str:
        """Return the id, which is the only sign that a topic was deleted and recreated."""
        futures = self._client.describe_topics(
            TopicCollection([self.name]), request_timeout=self._timeout_s
        )
        topic_id = str(futures[self.name].result().topic_id)
        return UNKNOWN_TOPIC_ID if topic_id == _ZERO_TOPIC_ID else topic_id

    def _fetch_offsets(
        self, partitions: Iterable[int], spec: OffsetSpec, *, allow_partial: bool = False
    ) -> dict[int, int]:
        request = {TopicPartition(self.name, partition): spec for partition in partitions}
        if not request:
            return {}
        # Uncommitted, so that a partition with an open transaction does not count as idle.
        futures = self._client.list_offsets(
            request,
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
            request_timeout=self._timeout_s,
        )
        offsets = {}
        for topic_partition, future in futures.items():
            try:
                offsets[topic_partition.partition] = future.result().offset
            except KafkaException as error:
                if not allow_partial:
                    raise self._translate_error(error) from None
        return offsets

    def _translate_error(self, error: KafkaException) -> BrokerError:
        self._client.poll(0)  # Delivers the error callbacks.
        return self._clients.translate_error(error.args[0])


def describe_leaderless_partitions(topic: str, end_offsets: Mapping[int, int]) -> str | None:
    """Return a message that names the partitions of `topic` with no end offset, or None."""
    partitions = [partition for partition, end in sorted(end_offsets.items()) if end == END_OF_TIME]
    if not partitions:
        return None
    return f"no broker answers for partition {', '.join(map(str, partitions))} of {topic}"
