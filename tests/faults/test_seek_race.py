"""librdkafka reports a truncation if a seek overtakes the validation of an older position."""

from contextlib import closing

import pytest

from stream_psi.config import load_config
from stream_psi.config.monitor_spec import load_monitor_spec
from stream_psi.runtime.task import MonitorTask
from stream_psi.sources.kafka.consumer import KafkaConsumer, Position
from stream_psi.sources.kafka.source import KafkaSource
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.offsets import OffsetConflictError
from stream_psi.timeouts import DEFAULT_TIMEOUTS
from tests.faults.traffic import Traffic
from tests.servers.process import wait_until


def test_false_truncation_moves_no_offset(kafka, create_deployment, monkeypatch):
    traffic = Traffic(kafka, rows_per_hour=1000, partition_count=1)
    traffic.send()
    with traffic.crash_broker():  # Starts the second leader epoch.
        pass
    traffic.send()
    deployment = create_deployment("sqlite", traffic)
    replica = deployment.start_replica()
    replica.wait_for_rows(traffic.row_count)
    assert replica.stop() == 0

    config = load_config(deployment.config)
    store = StateStore(deployment.store_url)
    task = MonitorTask(load_monitor_spec(config, "model"), store)
    state = store.read_state(task.spec)
    position = Position(state.partitions[0].offset, state.leader_epochs[0])
    assert position.leader_epoch > 0
    original_poll = KafkaConsumer.poll
    member_consumers = []

    def poll_after_two_seeks(consumer, *arguments):
        member_consumers.append(consumer)
        if consumer is member_consumers[0] and consumer.offsets[traffic.topic]:
            batches = original_poll(consumer, *arguments)
            if any(batch.errors for batch in batches.values()):
                return batches
            consumer.seek((traffic.topic, 0), Position(1, leader_epoch=0))
            original_poll(consumer, 0)
            consumer.seek((traffic.topic, 0), position)
            return original_poll(consumer, 0)
        return original_poll(consumer, *arguments)

    monkeypatch.setattr(KafkaConsumer, "poll", poll_after_two_seeks)
    with closing(store), closing(KafkaSource(config, [task], DEFAULT_TIMEOUTS)) as source:
        source.open(lambda: None)
        source.refresh_progress([task])
        source.prepare_checkpoint(task)
        with pytest.raises(OffsetConflictError, match="refused an offset"):
            wait_until(lambda: source.poll(0.3))
        state = store.read_state(task.spec)
    assert Position(state.partitions[0].offset, state.leader_epochs[0]) == position
    assert not state.losses
