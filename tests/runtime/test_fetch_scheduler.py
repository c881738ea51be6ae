"""The order in which one consumer reads partitions, topics and backfills from a real broker."""

import time
from contextlib import ExitStack, closing

import pytest

from stream_psi.config import KafkaConfig
from stream_psi.sources.kafka.client_factory import ClientFactory
from stream_psi.sources.kafka.consumer import KafkaConsumer, Position
from stream_psi.sources.kafka.fetch_scheduler import FetchScheduler
from tests.runtime.harness import produce

MESSAGE = b"x" * 400


class FakeMonitor:
    """Takes the records at its own offsets, and asserts that it gets each one once, in order."""

    def __init__(self, topic, offsets):
        self.topic = topic
        self.offsets = offsets
        self.record_count = 0

    def count_batch(self, batch):
        for partition, start_offset in batch.start_offsets.items():
            offset = self.offsets[partition]
            next_offset = batch.next_offsets[partition]
            if start_offset <= offset < next_offset:
                received = batch.get_offsets()[batch.partitions == partition]
                assert received[received >= offset].tolist() == list(range(offset, next_offset))
                self.offsets[partition] = next_offset
                self.record_count += next_offset - offset


@pytest.fixture
def start_reading(kafka):
    """Call with monitors, for a function that polls until a condition holds."""
    with ExitStack() as stack:

        def start_reading(monitors, round_record_count):
            def get_positions():
                positions = {}
                for monitor in monitors:
                    for partition, offset in monitor.offsets.items():
                        by_partition = positions.setdefault(monitor.topic, {})
                        by_partition.setdefault(partition, set()).add(Position(offset))
                return positions

            def poll_until(condition):
                deadline = time.monotonic() + 120
                while not condition():
                    assert time.monotonic() < deadline
                    for topic, batch in scheduler.poll(0.1, 1000):
                        for monitor in monitors:
                            if monitor.topic == topic:
                                monitor.count_batch(batch)
                        # Slower than the broker, which fills the client's queue.
                        time.sleep(len(batch.messages) / 200_000)

            clients = ClientFactory(KafkaConfig(bootstrap_servers=kafka.bootstrap))
            consumer = stack.enter_context(closing(KafkaConsumer(clients, "unused")))
            consumer.assign(
                {
                    (topic, partition): max(positions)
                    for topic, by_partition in get_positions().items()
                    for partition, positions in by_partition.items()
                }
            )
            scheduler = FetchScheduler(consumer, get_positions, round_record_count)
            return poll_until

        yield start_reading


def create_backlog(kafka, partition_count, record_count):
    topic = kafka.create_topic(partitions=partition_count)
    messages = [MESSAGE] * (partition_count * record_count)
    produce(kafka.bootstrap, topic, messages, range(partition_count))
    return topic


@pytest.mark.parametrize(("partition_count", "record_count"), [(6, 30_000), (96, 4000)])
def test_backlog_is_read_evenly(kafka, start_reading, partition_count, record_count):
    topic = create_backlog(kafka, partition_count, record_count)
    monitor = FakeMonitor(topic, dict.fromkeys(range(partition_count), 0))
    total_count = partition_count * record_count
    poll_until = start_reading([monitor], total_count // 10)
    poll_until(lambda: monitor.record_count >= total_count * 0.6)
    assert min(monitor.offsets.values()) > record_count / 3, monitor.offsets
    poll_until(lambda: monitor.record_count == total_count)


def test_backfill_delays_no_live_monitor(kafka, start_reading):
    topic = create_backlog(kafka, 4, 80_000)
    other_topic = kafka.create_topic(partitions=1)
    backfilling = FakeMonitor(topic, dict.fromkeys(range(4), 0))
    live = FakeMonitor(topic, dict.fromkeys(range(4), 80_000))
    other = FakeMonitor(other_topic, {0: 0})
    poll_until = start_reading([backfilling, live, other], 10_000)
    poll_until(lambda: backfilling.record_count)
    for count in (100, 200):
        produce(kafka.bootstrap, topic, [MESSAGE] * 100, range(4))
        produce(kafka.bootstrap, other_topic, [MESSAGE] * 100)
        poll_until(lambda count=count: live.record_count == other.record_count == count)
    assert backfilling.record_count < 200_000
    poll_until(lambda: backfilling.offsets == live.offsets)
    assert backfilling.record_count == 320_200


def test_distant_backfills_take_turns(kafka, start_reading):
    topic = create_backlog(kafka, 1, 100_000)
    monitors = [FakeMonitor(topic, {0: offset}) for offset in (0, 70_000, 100_000)]
    poll_until = start_reading(monitors, 1000)
    poll_until(lambda: monitors[1].record_count > 20_000)
    assert monitors[0].record_count > 0


def test_nearby_monitors_are_read_together(kafka, start_reading):
    topic = create_backlog(kafka, 1, 100_000)
    monitors = [FakeMonitor(topic, {0: offset}) for offset in (0, 7000, 15_000)]
    poll_until = start_reading(monitors, 5000)
    poll_until(lambda: monitors[-1].offsets[0] > 60_000)
    assert monitors[0].offsets == monitors[1].offsets == monitors[2].offsets
