"""Starting, stopping, the probes and the reports API."""

import json
import resource
import signal
import sqlite3
import time
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from stream_psi import limits
from tests.faults.deployment import Deployment
from tests.faults.traffic import HOUR_MS, Traffic, save_baseline
from tests.runtime.harness import FAST_REBALANCE_OPTIONS, run_cli, write_config
from tests.servers.process import HOST, reserve_port

KIP_848_OPTIONS = {"group.protocol": "consumer"}


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_stop_signal_commits_and_exits_0(deployment, traffic, signal_number):
    # It checkpoints when it gets its partitions, and then not for an hour.
    replica = deployment.start_replica(timeouts={"checkpoint_interval_s": 3600})
    replica.wait_for_log("assigned")
    traffic.send(2)
    for partition in range(traffic.partition_count):
        traffic.producer.produce(traffic.topic, b"{", partition=partition)
    traffic.producer.flush(60)
    replica.wait_for_log(" rejected ")
    assert replica.get_metric("rows_total") == 0
    replica.process.send_signal(signal_number)
    assert replica.process.wait(60) == 0
    with closing(sqlite3.connect(deployment.sqlite_path)) as connection:
        state = json.loads(connection.execute("SELECT state FROM stream_psi_streams").fetchone()[0])
    assert state["rejected"]["malformed"] > 0
    offset_sum = sum(partition["cursor"] for partition in state["partitions"].values())
    assert 0 < state["rows"] == offset_sum - state["rejected"]["malformed"]


def test_unreachable_broker_keeps_liveness(deployment):
    monitors = {"model": {"topic": "inferences"}}
    config = write_config(deployment.directory, f"{HOST}:{reserve_port()}", monitors)
    timeouts = {"liveness_s": 4, "broker_request_s": 0.3}
    replica = deployment.start_replica(config=config, timeouts=timeouts)
    replica.wait_for_log("broker_unavailable")
    deadline = time.monotonic() + 5
    replica.wait_until(
        lambda: replica.get_status_code("/-/healthy") != 200 or time.monotonic() > deadline
    )
    assert replica.get_status_code("/-/healthy") == 200
    status_code, body = replica.get_response("/-/ready")
    assert status_code == 503
    assert "the broker is unreachable; check kafka.bootstrap_servers" in body
    assert replica.read_log().count("broker_unavailable") <= 4  # Two a minute.
    assert replica.stop() == 0


def test_stuck_loop_fails_liveness(deployment, traffic):
    deployment.options = {}  # A long session, so that a busy machine causes no other fault first.
    timeouts = {"liveness_s": 3, "heartbeat_s": 2}
    replica = deployment.start_replica(config=deployment.write_config(), timeouts=timeouts)
    with traffic.send_continuously():
        replica.inject_fault("counted", "hang")
    replica.wait_until(lambda: replica.get_status_code("/-/healthy") == 503)
    assert replica.get_response("/-/healthy") == (503, "model: the consume loop is stuck\n")
    assert "no checkpoint for" in replica.get_response("/-/ready")[1]
    assert replica.get_metric("stale") == 1


def test_recurring_fault_is_never_ready(deployment):
    # Below the broker's minimum.
    deployment.options = {"session.timeout.ms": 500, "heartbeat.interval.ms": 100}
    replica = deployment.start_replica(config=deployment.write_config())
    replica.wait_for_log("joining", count=4)
    assert "session timeout" in replica.read_log().lower()
    assert " ready " not in replica.read_log().partition("broker_unavailable")[2]
    assert replica.get_status_code("/-/ready") == 503


@pytest.mark.parametrize(
    "options", [FAST_REBALANCE_OPTIONS, KIP_848_OPTIONS], ids=["classic", "kip-848"]
)
def test_standby_replica_becomes_ready(kafka, tmp_path, options):
    traffic = Traffic(kafka, partition_count=1)
    with closing(Deployment(tmp_path, traffic, options=options)) as deployment:
        first, second = (deployment.start_replica(timeouts={"group_join_s": 2}) for _ in range(2))
        traffic.send(3)
        deployment.assert_exact_counts()
        standby = second if "assigned" in first.read_log() else first
        resource.prlimit(standby.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        standby.wait_for_metric("store_up", 0)
        resource.prlimit(standby.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        standby.wait_until_ready()


def test_start_age_reports_api_and_lag_tools(deployment, traffic, kafka):
    traffic.send(3)
    age_s = (time.time_ns() // 10**6 - traffic.next_ms) // 1000  # Of an hour that stays empty.
    traffic.hourly_counts.clear()
    traffic.next_ms += HOUR_MS
    traffic.send(5)
    replica = deployment.start_replica(env={"STREAM_PSI_KAFKA__START": f"{age_s - 1800}s"})
    deployment.assert_exact_counts()

    reports = replica.get_reports(monitor="model", window="hourly", segment="all", limit=3)
    starts = [report["start"] for report in reports]
    assert len(starts) == 3
    assert starts == sorted(starts, reverse=True)
    for query, expected_text in {
        "monitor=modle": "did you mean 'model'",
        "window=hurly": "did you mean 'hourly'",
        "segment=x%00%27": "there is no segment",
        "limt=1": "did you mean 'limit'",
        "limit=0": "limit must be from 1 to",
        "limit=%D9%A3": "limit must be from 1 to",
        f"limit={limits.MAX_API_REPORTS + 1}": "limit must be from 1 to",
    }.items():
        status_code, body = replica.get_response(f"/api/reports?{query}")
        assert status_code == 400, query
        assert expected_text in json.loads(body)["error"]
    assert replica.get_status_code("/api/reports?monitor=" + "a" * 5000) == 414
    assert replica.get_status_code("/-/readyz") == 404

    group = replica.read_log().partition(" group=")[2].split()[0]
    partitions = [TopicPartition(traffic.topic, index) for index in range(traffic.partition_count)]
    with closing(Consumer({"bootstrap.servers": kafka.bootstrap, "group.id": group})) as consumer:

        def sum_committed_offsets():
            return sum(partition.offset for partition in consumer.committed(partitions, 30))

        replica.wait_until(lambda: sum_committed_offsets() == 8 * traffic.rows_per_hour)


@pytest.mark.parametrize(
    ("sections", "arguments", "expected_text"),
    [
        ({"store": {"url": "sqlite:///absent/store.db"}}, [], "a store in a writable directory"),
        ({"store": {"url": "sqlite:///baseline.json"}}, [], "not a database"),
        ({"kafka": {"options": {"group.instance.id": "a"}}}, ["--workers", 2], "fence each other"),
    ],
)
def test_permanent_error_exits_2(tmp_path, sections, arguments, expected_text):
    save_baseline(tmp_path / "baseline.json")
    monitors = {"model": {"topic": "inferences"}}
    bootstrap = f"{HOST}:{reserve_port()}"
    config = write_config(tmp_path, bootstrap, monitors, http={"port": reserve_port()}, **sections)
    assert expected_text in run_cli("run", "--config", config, *arguments, expected_status=2).stderr


def test_producer_size_option_is_accepted(deployment, traffic):
    traffic.send(2)
    deployment.options = {"message.max.bytes": 20_000_000}
    replica = deployment.start_replica(config=deployment.write_config())
    replica.wait_for_rows(1)
    assert "ERROR" not in replica.read_log()
