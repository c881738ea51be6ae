"""The servers can do what the fault tests ask of them."""

import os
import subprocess
import sys

import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.servers import flights as flight_data
from tests.servers import wait_until
from tests.servers.kafka import COMPACTED
from tests.servers.process import ROOT


def read_values(kafka, topic):
    """The committed values of partition 0."""
    consumer = Consumer(
        {"bootstrap.servers": kafka.bootstrap, "group.id": topic, "enable.partition.eof": True}
    )
    consumer.assign([TopicPartition(topic, 0, 0)])
    values = []
    while not (message := consumer.poll(60)).error():
        values.append(message.value())
    consumer.close()
    assert message.error().code() == KafkaError._PARTITION_EOF
    return values


def test_broker_hides_aborted_records(kafka):
    topic = kafka.create_topic(partitions=1)
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "transactional.id": topic})
    producer.init_transactions(60)
    for value, end in (
        (b"aborted", producer.abort_transaction),
        (b"kept", producer.commit_transaction),
    ):
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush()
        end(60)
    assert wait_until(lambda: read_values(kafka, topic)) == [b"kept"]


def test_broker_compacts(kafka):
    topic = kafka.create_topic(partitions=1, config=COMPACTED)
    producer = Producer({"bootstrap.servers": kafka.bootstrap})
    producer.produce(topic, b"first", key=b"k")

    def is_overwritten():
        producer.produce(topic, b"later", key=b"k")
        producer.flush()
        return b"first" not in read_values(kafka, topic)

    assert wait_until(is_overwritten)


@pytest.mark.parametrize(
    "options",
    [{"session.timeout.ms": 2000, "heartbeat.interval.ms": 300}, {"group.protocol": "consumer"}],
)
def test_member_joins_with_short_session(kafka, options):
    topic = kafka.create_topic(partitions=2)
    kafka.add_partitions(topic, 3)
    consumer = Consumer({"bootstrap.servers": kafka.bootstrap, "group.id": topic, **options})
    consumer.subscribe([topic])
    assert len(wait_until(lambda: consumer.poll(0.1) or consumer.assignment())) == 3
    consumer.close()
    kafka.delete_topic(topic)


def test_secure_listener_authenticates(kafka):
    topic = kafka.create_topic(partitions=1)
    admin = AdminClient({"bootstrap.servers": kafka.secure_bootstrap, **kafka.secure_options})
    assert topic in admin.list_topics(timeout=60).topics


def test_database_survives_crash(postgres):
    url = postgres.create_database()
    postgres.execute("CREATE TABLE t AS SELECT 7 AS n", url)
    postgres.kill()
    postgres.start()
    assert postgres.execute("SELECT n FROM t", url) == "7"


def test_flights_use_new_york_time(flights):
    assert len(flights) == 336_776
    assert flights["scheduled"].iloc[0].isoformat() == "2013-01-01T05:15:00-05:00"
    assert len(flight_data.select_days(flights, "2013-02-09", "2013-02-09")) == 684


@pytest.mark.parametrize(
    ("required", "status", "outcome"), [("", 0, "1 skipped"), ("1", 1, "1 failed")]
)
def test_missing_server_skips_unless_required(tmp_path, required, status, outcome):
    (tmp_path / "test_absent.py").write_text(
        "from tests.servers.process import find_program\n"
        "def test():\n"
        "    find_program('no-such-server', hint='install it')\n"
    )
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-ra",
        "-p",
        "tests.conftest",
        "-p",
        "no:hypothesispytest",
    ]
    environment = os.environ | {"REQUIRE_SERVERS": required, "PYTHONPATH": str(ROOT)}
    completed = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert (
        completed.returncode,
        outcome in completed.stdout,
        "install it" in completed.stdout,
    ) == (
        status,
        True,
        True,
    )
