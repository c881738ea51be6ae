"""The fetch size, which bounds the memory on any number of brokers."""

import pytest
from confluent_kafka import Producer

from stream_psi.config import KafkaConfig
from stream_psi.sources.kafka.admin import TopicAdmin
from stream_psi.sources.kafka.client_factory import ClientFactory
from stream_psi.sources.kafka.consumer_settings import create_consumer_settings


@pytest.mark.parametrize("broker_count", [1, 3, 12])
def test_leaders_share_the_fetch_size(broker_count):
    cluster = Producer({"test.mock.num.brokers": broker_count, "log_level": 0})
    broker = next(iter(cluster.list_topics(timeout=30).brokers.values()))
    clients = ClientFactory(KafkaConfig(bootstrap_servers=f"{broker.host}:{broker.port}"))
    leader_ids = set()
    for name in map(str, range(10)):
        partitions = cluster.list_topics(name, timeout=30).topics[name].partitions.values()
        leader_ids.update(partition.leader for partition in partitions)
        TopicAdmin(clients, name).fetch_end_offsets()

    fetch_kib = create_consumer_settings(clients)["fetch.max.bytes"] // 1024

    assert fetch_kib == min(max(160 // len(leader_ids), 16), 128)
