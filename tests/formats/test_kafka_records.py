"""From the records that the Kafka client gives to rows with times."""

import ctypes

import pytest
from confluent_kafka import Consumer, TopicPartition, cimpl

from stream_psi.formats.record_decoder import RecordDecoder
from stream_psi.sources.kafka.message_batch import make_batch
from tests.formats.helpers import make_monitor
from tests.formats.messages import dumps
from tests.runtime.harness import produce

_TOPIC, _VALUE, _HEADER, _END = 1, 4, 9, 0  # librdkafka's rd_kafka_vtype_t.


def consume(kafka, topic, count):
    consumer = Consumer({"bootstrap.servers": kafka.bootstrap, "group.id": topic})
    try:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return make_batch(consumer.consume(count, 30), {0: 0})
    finally:
        consumer.close()


def produce_header_names(kafka, topic, names):
    """The Python client writes only names that are UTF-8. Those of C and Go take any bytes."""
    library = ctypes.CDLL(cimpl.__file__)
    pointer = ctypes.c_void_p
    size = ctypes.c_size_t
    library.rd_kafka_conf_new.restype = library.rd_kafka_new.restype = pointer
    library.rd_kafka_producev.argtypes = [pointer]
    settings = pointer(library.rd_kafka_conf_new())
    library.rd_kafka_conf_set(
        settings, b"bootstrap.servers", kafka.bootstrap.encode(), None, size(0)
    )
    producer = pointer(library.rd_kafka_new(0, settings, None, size(0)))
    for name in names:
        parts = (_TOPIC, topic.encode(), _VALUE, b"{}", size(2), _HEADER, name, b"a", size(1), _END)
        assert (
            library.rd_kafka_producev(producer, *parts)
            == library.rd_kafka_flush(producer, 30_000)
            == 0
        )
    library.rd_kafka_destroy(producer)


def test_non_utf8_header_spares_others(kafka):
    topic = kafka.create_topic(partitions=1)
    produce_header_names(kafka, topic, [b"model", b"\xff", b"model"])
    batch = consume(kafka, topic, 3)
    decoder = RecordDecoder(make_monitor(where={"header:model": "a"}), {})

    for _ in range(2):  # A batch is read again after an outage.
        assert batch.decode(decoder).message_indices.tolist() == [0, 2]


@pytest.mark.parametrize("as_rows", [False, True])
def test_eight_digit_number_is_a_date(kafka, as_rows):
    times = [20130209, 20130209.0, "20130209", 1360386000, "1970-08-21T23:43:29Z"]
    bodies = [{"t": time, "rows": [{}] if as_rows else {}} for time in times]
    topic = kafka.create_topic(partitions=1)
    produce(kafka.bootstrap, topic, [(dumps(body), None) for body in bodies], partitions=[0])
    decoder = RecordDecoder(
        make_monitor(rows_at="rows", time={"field": "t", "timezone": "America/New_York"}),
        {"t": "time"},
    )

    assert consume(kafka, topic, 5).decode(decoder).times_ms.tolist() == [1_360_386_000_000] * 4 + [
        20_130_209_000
    ]
