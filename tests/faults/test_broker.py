"""What Kafka does to a topic. Each test has a deployment on each store, and both read all of it."""

import os

import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.faults.deployment import STORES
from tests.faults.traffic import DRIFTED_MESSAGE, HOUR_MS, Traffic
from tests.servers.kafka import COMPACTED
from tests.servers.process import wait_until


@pytest.fixture
def deployments(create_deployment, traffic):
    return [create_deployment(store, traffic) for store in STORES]


def start_replicas(deployments):
    replicas = [deployment.start_replica() for deployment in deployments]
    for replica in replicas:
        replica.wait_until_ready()
    return replicas


def assert_loss_is_marked(deployment):
    reports = deployment.assert_exact_counts()
    assert any("lost_records" in report["partial"] for report in reports.values())


def wait_until_compacted(traffic, min_offset):
    consumer = Consumer({"bootstrap.servers": traffic.kafka.bootstrap, "group.id": "unused"})
    partitions = range(traffic.partition_count)

    def is_compacted():
        consumer.assign([TopicPartition(traffic.topic, partition, 0) for partition in partitions])
        first_offsets = {}
        while len(first_offsets) < len(partitions):
            for message in consumer.consume(5000, 0.2):
                first_offsets.setdefault(message.partition(), message.offset())
        return min(first_offsets.values()) >= min_offset

    wait_until(is_compacted)
    consumer.close()


def test_broker_crash_stops_watermark(traffic, deployments):
    def get_watermarks():
        return [replica.get_metric("watermark_timestamp_seconds") for replica in replicas]

    replicas = start_replicas(deployments)
    with traffic.send_continuously():
        for replica in replicas:
            replica.wait_for_progress()
        with traffic.crash_broker():
            for replica in replicas:
                replica.wait_for_error("the broker is unreachable; check kafka.bootstrap_servers")
            watermarks = get_watermarks()
            for replica in replicas:
                assert replica.get_status_code("/-/ready") == 503
                assert replica.get_status_code("/-/healthy") == 200
                assert replica.get_metric("broker_up") == 0
                assert replica.get_metric("stale") == 1
                assert replica.get_metric("store_up") == 1
                assert replica.get_metric("consumer_lag_records") is None
                assert replica.get_metric("provisional_value") is None
                assert "ERROR broker_unavailable" in replica.read_log()
            assert get_watermarks() == watermarks
        replicas[0].wait_for_progress()
    for deployment in deployments:
        deployment.assert_exact_counts()


def test_offset_gaps_are_not_counted(kafka, create_deployment):
    traffic = Traffic(kafka, rows_per_hour=1000, topic_config=COMPACTED)
    # The first hour's records have the same keys, and so replace these.
    for index in range(traffic.rows_per_hour):
        time_ms = traffic.next_ms + index * (HOUR_MS - 1) // (traffic.rows_per_hour - 1)
        partition = index % traffic.partition_count
        traffic.producer.produce(
            traffic.topic, DRIFTED_MESSAGE, str(time_ms), partition, timestamp=time_ms
        )
    traffic.send(3, uniform=True, keyed=True)
    wait_until_compacted(traffic, traffic.rows_per_hour // traffic.partition_count)
    deployments = [create_deployment(store, traffic) for store in STORES]
    replicas = start_replicas(deployments)
    producer = traffic.create_producer(**{"transactional.id": traffic.topic})
    producer.init_transactions(60)
    for _ in range(2):
        producer.begin_transaction()
        traffic.send(2, keyed=True, producer=producer)
        producer.commit_transaction(60)
        traffic.send_aborted_records()
    for deployment, replica in zip(deployments, replicas, strict=True):
        deployment.assert_exact_counts()
        assert replica.get_metric("lost_records_total") == 0


def test_deleted_records_count_as_lost(kafka, traffic, deployments):
    replicas = start_replicas(deployments)
    traffic.send(4, uniform=True)
    for deployment, replica in zip(deployments, replicas, strict=True):
        deployment.assert_exact_counts()
        assert replica.stop() == 0
    loss_ms = traffic.next_ms
    stored_offset = traffic.row_count // traffic.partition_count
    traffic.send(4, uniform=True)
    kafka.delete_records(traffic.topic, 1, before=stored_offset + 300)

    for replica in replicas:
        replica.start()
    for replica in replicas:
        replica.wait_for_rows(traffic.row_count - 300)
        replica.wait_until(lambda replica=replica: len(replica.get_reports(window="hourly")) >= 7)
        oldest_first = reversed(replica.get_reports(window="hourly"))
        reports = dict(zip(sorted(traffic.hourly_counts), oldest_first, strict=False))
        assert reports[loss_ms]["rows"] == traffic.rows_per_hour - 300
        assert reports[loss_ms]["partial"] == ["lost_records"]
        for start_ms in (loss_ms - HOUR_MS, loss_ms + HOUR_MS, loss_ms + 2 * HOUR_MS):
            counts = [
                entry["current_count"] for entry in reports[start_ms]["features"]["x"]["bins"]
            ]
            assert counts == traffic.get_expected_counts(start_ms)["x"]
        assert reports[loss_ms + HOUR_MS]["partial"] == []
        assert replica.get_metric("lost_records_total") == 300
        assert replica.get_metric("rows_total") == traffic.row_count - 300
        assert replica.get_metric("threshold_crossings_total") == 0
        offsets = f"offset={stored_offset} next_offset={stored_offset + 300}"
        assert f"records_lost monitor=model partition=1 {offsets}" in replica.read_log()


def test_records_after_truncation_are_counted(kafka, create_deployment):
    traffic = Traffic(kafka, rows_per_hour=1000, partition_count=1)
    deployments = [
        create_deployment(store, traffic, monitors=("model", "coarse")) for store in STORES
    ]
    early_replica, late_replica = replicas = start_replicas(deployments)
    traffic.send(2)
    (segment,) = (kafka.directory / "data" / f"{traffic.topic}-0").glob("*.log")
    segment_size = segment.stat().st_size
    traffic.send(3)
    for replica in replicas:
        replica.wait_for_rows(2 * traffic.row_count)
        assert replica.stop() == 0
    with traffic.crash_broker():
        os.truncate(segment, segment_size)  # As a power failure or an unclean election leaves it.
    traffic.send(2)
    early_replica.start().wait_for_rows(2 * traffic.row_count)  # Its offset is past the log's end.
    traffic.send(3)
    late_replica.start()  # The log has grown past its offset, so none is out of range.
    for deployment, replica in zip(deployments, replicas, strict=True):
        assert_loss_is_marked(deployment)
        assert "log_truncated" in replica.read_log()


def test_recreated_topic_is_read_from_start(kafka, traffic, deployments):
    def recreate_topic():
        kafka.create_topic(traffic.topic, 2)
        traffic.partition_count = 2
        traffic.producer = traffic.create_producer()

    replicas = start_replicas(deployments)
    traffic.send(3)
    for deployment in deployments:
        deployment.assert_exact_counts()
    kafka.delete_topic(traffic.topic)
    for replica in replicas:
        replica.wait_for_error(f"topic {traffic.topic} does not exist")
    recreate_topic()
    traffic.send(2)
    for deployment, replica in zip(deployments, replicas, strict=True):
        deployment.assert_exact_counts()
        replica.kill()

    kafka.delete_topic(traffic.topic)
    recreate_topic()
    traffic.send(4)  # The new log is longer than the old, so no offset is out of range.
    for replica in start_replicas(deployments):
        assert "topic_replaced" in replica.read_log()
    for deployment in deployments:
        assert_loss_is_marked(deployment)
