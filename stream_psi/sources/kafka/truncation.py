"""Asking the broker whether a position is still in its partition's log.

The report of a consumer that seeks cannot be trusted. While librdkafka waits for the end offset of
one position's leader epoch, a seek replaces the position but sends no new request. The end of an
old epoch is then compared with an offset from a later one, and reported as a truncation.
"""

import re
import time
from collections.abc import Mapping
from contextlib import closing

from confluent_kafka import KafkaError

from stream_psi.sources.kafka.client_factory import BrokerError, ClientFactory
from stream_psi.sources.kafka.consumer import KafkaConsumer, Position

_POLL_TIMEOUT_S = 0.1
_VALIDATION_TIMEOUT_S = 10.0
# Only the text of the error gives the offset.
_TRUNCATION_PATTERN = re.compile(r"log truncation detected .* broker end offset is (\d+)")


def fetch_truncation_offsets(
    clients: ClientFactory, group: str, topic: str, positions: Mapping[int, Position]
) -> dict[int, int | None]:
    """Validate `positions` with a new consumer, which seeks only once. Raises BrokerError.

    Args:
        clients: The cluster.
        group: A group id that the access rules allow. The group is not joined.
        topic: The topic.
        positions: The position to validate, by partition.

    Returns:
        For each partition whose position is not in the log, the offset at which the log was
        truncated, or None if the broker gives none.
    """
    truncation_offsets: dict[int, int | None] = {}
    pending_partitions = set(positions)
    deadline = time.monotonic() + _VALIDATION_TIMEOUT_S
    with closing(KafkaConsumer(clients, group)) as consumer:
        for partition, position in positions.items():
            consumer.assign({(topic, partition): position})
            consumer.seek((topic, partition), position)
        while pending_partitions:
            if time.monotonic() > deadline:
                raise BrokerError(
                    f"the leader of partition {min(pending_partitions)} of {topic} did not "
                    f"validate an offset within {_VALIDATION_TIMEOUT_S:g} s"
                )
            for batch in consumer.poll(_POLL_TIMEOUT_S).values():
                pending_partitions -= batch.next_offsets.keys()
                for partition, error in batch.errors:
                    if error.code() != KafkaError._AUTO_OFFSET_RESET:
                        raise clients.translate_error(error)
                    if partition in pending_partitions:
                        pending_partitions.remove(partition)
                        match = _TRUNCATION_PATTERN.search(error.str())
                        truncation_offsets[partition] = int(match[1]) if match else None
            # Otherwise a partition with a backlog would take the fetches from the others.
            finished_partitions = positions.keys() - pending_partitions
            consumer.set_paused({(topic, partition) for partition in finished_partitions})
    return truncation_offsets
