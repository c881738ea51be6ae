"""The librdkafka settings of every consumer, which `kafka.options` may replace."""

from typing import Any

from stream_psi.sources.kafka.client_factory import ClientFactory

# librdkafka fetches from all brokers at once, and decompresses a whole response before it looks at
# its queue limits. So the total size times the compression ratio bounds the memory. A producer
# batch that is larger than the fetch size comes alone.
_TOTAL_FETCH_BYTES = 160 * 2**10
_MAX_FETCH_BYTES = 128 * 2**10
MIN_FETCH_BYTES = 16 * 2**10
CONSUMER_SETTINGS = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",  # The other values hide that retention has deleted an offset.
    "isolation.level": "read_committed",
    "fetch.queue.backoff.ms": 5,  # The default of a second leaves a busy consumer mostly idle.
    "fetch.wait.max.ms": 100,  # A seek or a resume waits for the fetch that is in flight.
    "queued.max.messages.kbytes": 4096,
    "queued.min.messages": 20_000,
    "fetch.max.bytes": _MAX_FETCH_BYTES,
    "message.max.bytes": MIN_FETCH_BYTES,
    "topic.metadata.refresh.interval.ms": 10_000,
}
_CLASSIC_PROTOCOL_SETTINGS = {
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": 10_000,
}


def create_consumer_settings(clients: ClientFactory) -> dict[str, Any]:
    """Return the settings for the group protocol of `clients`, and for the leaders it has seen."""
    broker_count = len({*leader_ids for leader_ids in clients.leader_ids.values()})
    fetch_bytes = min(_TOTAL_FETCH_BYTES // max(broker_count, 1), _MAX_FETCH_BYTES)
    settings = CONSUMER_SETTINGS | {"fetch.max.bytes": max(fetch_bytes, MIN_FETCH_BYTES)}
    if clients.options.get("group.protocol", "classic") == "classic":
        settings |= _CLASSIC_PROTOCOL_SETTINGS
    return settings
