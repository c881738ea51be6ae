"""Reading many short offset ranges from a real broker."""

import random
from contextlib import closing

from stream_psi.config import KafkaConfig
from stream_psi.sources.kafka.bounded_consumer import BoundedConsumer
from stream_psi.sources.kafka.client_factory import ClientFactory
from tests.runtime.harness import produce

PARTITION_COUNT = 4
RECORD_COUNT = 2000
DELETED_COUNT = 500


def test_random_slices_are_read_exactly(kafka):
    topic = kafka.create_topic(partitions=PARTITION_COUNT)
    messages = [b"x" * 100] * (PARTITION_COUNT * RECORD_COUNT)
    produce(kafka.bootstrap, topic, messages, range(PARTITION_COUNT), **{"batch.size": 8192})
    kafka.delete_records(topic, 0, before=DELETED_COUNT)
    generator = random.Random(0)
    clients = ClientFactory(KafkaConfig(bootstrap_servers=kafka.bootstrap))
    with closing(BoundedConsumer(clients, topic, "unused")) as consumer:
        for _ in range(4):
            slices = {
                partition: [
                    range(start, start + generator.randrange(100))
                    for start in generator.sample(range(0, RECORD_COUNT, 100), 8)
                ]
                for partition in generator.sample(range(PARTITION_COUNT), 3)
            }
            received = [
                (message.partition(), message.offset())
                for batch in consumer.read_slices(slices, timeout_s=30)
                for message in batch.messages
            ]
            expected = [
                (partition, offset)
                for partition, ranges in slices.items()
                for offsets in ranges
                for offset in offsets
                if partition or offset >= DELETED_COUNT
            ]
            assert sorted(received) == sorted(expected)
