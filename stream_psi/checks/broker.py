"""Whether the service could reach the cluster and join its consumer group."""

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from stream_psi.checks.result import CheckResult
from stream_psi.config import KafkaConfig
from stream_psi.errors import InputError
from stream_psi.sources.kafka.admin import TopicAdmin
from stream_psi.sources.kafka.client_factory import BrokerError, ClientFactory
from stream_psi.sources.kafka.consumer import validate_consumer_options

_COORDINATOR_TIMEOUT_S = 2.0
_NONEXISTENT_PARTITION = 2**31 - 1


def check_broker(config: KafkaConfig) -> CheckResult:
    """Check the cluster once, so that an unreachable one costs one timeout for all monitors."""
    try:
        clients = ClientFactory(config)
        TopicAdmin(clients, "").list_topics()
        validate_consumer_options(clients)
    except BrokerError as error:
        return CheckResult.error(f"broker {error}")
    except InputError as error:
        return CheckResult.error(error)
    return CheckResult.ok(f"broker {config.bootstrap_servers} answers")


def check_group(clients: ClientFactory, group: str, topic: str) -> CheckResult | None:
    """Return an error if the user lacks Read on `group`.

    Committing an offset needs the same permission as joining. The broker tests it first, and then
    finds that the partition does not exist, so it stores no offset and creates no group. A consumer
    sends the request, because the admin client can crash while the coordinator is starting.
    """
    consumer = clients.create_client(Consumer, {"group.id": group, "enable.auto.commit": False})
    errors: list[KafkaError] = []
    try:
        # A commit has no timeout of its own, so find the coordinator first.
        consumer.committed([TopicPartition(topic, 0)], timeout=_COORDINATOR_TIMEOUT_S)
        offsets = [TopicPartition(topic, _NONEXISTENT_PARTITION, 0)]
        consumer.commit(offsets=offsets, asynchronous=False)
    except KafkaException as exception:
        # A denied coordinator lookup arrives as an event, while the request itself times out.
        events = consumer.consume(10, 0)
        errors = [exception.args[0], *filter(None, (event.error() for event in events))]
    finally:
        consumer.close()
    for error in errors:
        if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            return CheckResult.error(clients.translate_error(error))
    return None
