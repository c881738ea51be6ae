"""One monitor's fault is its own."""

import sqlite3
from contextlib import closing

from tests.faults.deployment import MONITORS
from tests.runtime.harness import produce
from tests.servers.process import HOST, reserve_port


def wait_for_isolated_problem(replica, expected_line):
    def is_ready_with_problem():
        status_code, body = replica.get_response("/-/ready")
        return status_code == 200 and expected_line in body

    replica.wait_until(is_ready_with_problem)


def test_absent_topic_delays_no_other(deployment, traffic, kafka):
    absent_topic = f"{traffic.topic}-absent"
    deployment.write_config(other_monitors={"other": {"topic": absent_topic}})
    traffic.send()
    replica = deployment.start_replica(env={"STREAM_PSI_KAFKA__START": "latest"})
    wait_for_isolated_problem(replica, f"other: topic {absent_topic} does not exist; create it")
    assert replica.get_metric("stale", monitor="model") == 0
    assert replica.get_metric("stale", monitor="other") == 1
    assert replica.get_metric("broker_up", monitor="model") == 1
    assert replica.get_metric("broker_up", monitor="other") == 0
    traffic.send()
    replica.wait_for_rows(2000, monitor="model")

    kafka.create_topic(absent_topic)
    produce(kafka.bootstrap, absent_topic, [{"x": 1}] * 10)
    replica.wait_for_rows(10, monitor="other")
    replica.wait_for_metric("stale", 0)
    assert replica.get_metric("rows_total") == 2010
    assert replica.get_metric("broker_up", monitor="other") == 1

    kafka.delete_topic(absent_topic)
    wait_for_isolated_problem(replica, f"other: topic {absent_topic} does not exist")
    traffic.send()
    replica.wait_for_metric("rows_total", 4000, monitor="model")


def test_faulty_monitors_stop_no_other(deployment, traffic):
    registry = {"url": f"http://{HOST}:{reserve_port()}"}
    faulty_monitors = {
        "no-baseline": {"topic": traffic.topic, "baseline": "absent.json"},
        "unknown-key": {"topic": traffic.topic, "windwos": {}},
        "no-registry": {"topic": traffic.topic, "format": "avro", "registry": registry},
        "corrupt": {"topic": traffic.topic},
    }
    deployment.write_config(other_monitors=faulty_monitors)
    # A message in the registry's wire format, which the JSON monitors reject.
    produce(traffic.kafka.bootstrap, traffic.topic, [b"\0\0\0\0\1\2"], [0])
    replica = deployment.start_replica()
    wait_for_isolated_problem(replica, "no-registry: paused")
    with closing(sqlite3.connect(deployment.sqlite_path, timeout=60)) as connection, connection:
        connection.execute("UPDATE stream_psi_streams SET state = '{}' WHERE monitor = 'corrupt'")
    traffic.send(3)
    replica.wait_for_metric("rows_total", traffic.row_count, monitor="model")
    wait_for_isolated_problem(replica, "corrupt: ")
    _, body = replica.get_response("/-/ready")
    assert "absent.json" in body
    assert "did you mean 'windows'" in body
    assert "monitor_invalid monitor=no-baseline" in replica.read_log()

    # The reload repairs one monitor and breaks another, which keeps its previous settings.
    faulty_monitors["no-baseline"]["baseline"] = "baseline.json"
    deployment.write_config(other_monitors=faulty_monitors, baseline="mistyped.json")
    assert "monitor_invalid monitor=model" in replica.reload_config()
    traffic.send(2)
    for monitor in ("model", "no-baseline"):
        replica.wait_for_metric("rows_total", traffic.row_count, monitor=monitor)
    assert replica.get_metric("config_reload_success") == 1


def test_added_monitors_backfill_exactly(deployment, traffic):
    traffic.send(100)
    replica = deployment.start_replica()
    replica.wait_for_rows(traffic.row_count)
    with traffic.send_continuously():
        deployment.monitors = MONITORS
        deployment.write_config()
        replica.reload_config()
        replica.wait_for_rows(traffic.row_count, monitor="coarse")
    deployment.assert_exact_counts()
