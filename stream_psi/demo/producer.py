"""Publishing a scenario's messages when they are due."""

import time
from collections.abc import Callable, Mapping
from threading import Event

from stream_psi.demo.mock_broker import Backlog
from stream_psi.demo.scenario import Scenario
from stream_psi.sources.kafka.producer import TopicProducer

_BACKLOG_POLL_S = 0.1
_MIN_SLEEP_S = 0.02


def publish_messages(
    scenario: Scenario,
    producer: TopicProducer,
    stop: Event,
    read_stored_offsets: Callable[[], Mapping[int, int]] | None = None,
) -> None:
    """Publish until the scenario ends or `stop` is set.

    Args:
        scenario: The traffic.
        producer: Writes to the scenario's topic.
        stop: Ends the call.
        read_stored_offsets: Returns the service's offsets, so that the mock broker never has to
            drop an unread message. A real broker needs none.
    """
    backlog = Backlog()
    start_s = time.monotonic()
    for due_s, payload, timestamp_ms in scenario.generate_messages():
        while read_stored_offsets and backlog.is_full and not stop.wait(_BACKLOG_POLL_S):
            backlog.release_messages(read_stored_offsets())
        sleep_s = start_s + due_s - time.monotonic()
        if sleep_s > _MIN_SLEEP_S:
            stop.wait(sleep_s)
        if stop.is_set():
            break
        partition = backlog.add_message(len(payload)) if read_stored_offsets else -1
        producer.produce(payload, timestamp_ms=timestamp_ms, partition=partition)
    producer.flush()
