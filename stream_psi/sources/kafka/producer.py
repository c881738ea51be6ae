"""Publishing messages, and reporting any delivery that fails."""

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from stream_psi import limits
from stream_psi.formats import Headers
from stream_psi.sources.kafka.client_factory import ClientFactory

_PRODUCER_SETTINGS = {
    "enable.idempotence": True,  # A retry must not write a row twice.
    "allow.auto.create.topics": True,
    "linger.ms": 20,
    # Every partition gets rows, so that none holds the watermark back.
    "sticky.partitioning.linger.ms": 0,
    "delivery.timeout.ms": 30_000,
    "delivery.report.only.error": True,
    "queue.buffering.max.kbytes": 2 * limits.MAX_MESSAGE_BYTES // 1024,
    "topic.metadata.propagation.max.ms": 3000,
}


class TopicProducer:
    """Every method raises BrokerError once a delivery has failed.

    Args:
        clients: The cluster.
        topic: The topic to write to.
    """

    def __init__(self, clients: ClientFactory, topic: str) -> None:
        self._clients = clients
        self._topic = topic
        self._delivery_error: KafkaError | None = None
        settings = {**_PRODUCER_SETTINGS, "on_delivery": self._record_delivery}
        self._producer = clients.create_client(Producer, settings)

    def produce(
        self, value: bytes, headers: Headers = None, timestamp_ms: int = 0, partition: int = -1
    ) -> None:
        """Queue one message, waiting while the queue is full.

        Args:
            value: The payload.
            headers: Its headers.
            timestamp_ms: Its Kafka timestamp, or 0 for the current time.
            partition: Its partition, or -1 to let the client choose.
        """
        header_list = list(headers) if headers else None
        while True:
            try:
                return self._producer.produce(
                    self._topic,
                    value,
                    headers=header_list,
                    timestamp=timestamp_ms,
                    partition=partition,
                )
            except BufferError:
                self._producer.poll(0.05)
                self._raise_delivery_error()
            except KafkaException as error:
                raise self._clients.translate_error(error.args[0]) from None

    def flush(self) -> None:
        """Wait until every queued message is delivered."""
        while self._producer.flush(0.5):
            self._raise_delivery_error()
        self._raise_delivery_error()

    def _record_delivery(self, error: KafkaError | None, _message: Message) -> None:
        self._delivery_error = self._delivery_error or error

    def _raise_delivery_error(self) -> None:
        if self._delivery_error:
            raise self._clients.translate_error(self._delivery_error)
