"""Every format through Apache Kafka and `stream-psi run`."""

from datetime import UTC, datetime

import numpy as np
import pytest

from stream_psi import Baseline
from tests.formats.messages import FORMATS, encode_messages, make_events
from tests.runtime.harness import ServiceProcess, produce, write_config

DAY_MS = 86_400_000
FEATURES = ["num_00", "num_01", "cat_0"]


def make_days(count):
    """200 rows a day, ending a few days ago."""
    start_ms = (int(datetime.now(UTC).timestamp() * 1000) // DAY_MS - 5) * DAY_MS
    return make_events(
        200 * count, 2, 1, missing=0.1, seed=2, start_ms=start_ms, step_ms=DAY_MS // 200
    )


@pytest.fixture(autouse=True)
def baseline(tmp_path):
    rows = make_events(1000, 2, 1, missing=0.1, seed=1)
    Baseline.fit({name: [row[name] for row in rows] for name in FEATURES}).save(
        tmp_path / "baseline.json"
    )


def publish_topic(kafka, encoded):
    topic = kafka.create_topic(partitions=1)
    produce(kafka.bootstrap, topic, encoded.messages, partitions=[0])
    config = {"topic": topic, "time": {"field": "ts"}, "windows": {"daily": {"every": "1d"}}}
    return config | encoded.monitor_config


def test_formats_give_equal_reports(kafka, registry, tmp_path):
    rows = make_days(2)
    last = rows[-1] | {"ts": rows[-1]["ts"] + DAY_MS}  # They close the second day.
    sent = rows + [last] * 400
    monitors = {}
    for name in FORMATS:
        (directory := tmp_path / name).mkdir()
        topic = encode_messages(name, sent, directory, registry.url, rows_per_message=30)
        value, headers = topic.messages[0]
        topic.messages.insert(1, (value[:-3], headers))
        monitors[name] = publish_topic(kafka, topic)

    with ServiceProcess(write_config(tmp_path, kafka.bootstrap, monitors)) as service:
        service.wait_for_rows(len(sent) * len(FORMATS))
        service.wait_until(
            lambda: all(len(service.get_reports(monitor=name)) >= 2 for name in FORMATS)
        )
        reports = {
            name: [report | {"monitor": ""} for report in service.get_reports(monitor=name)[-2:]]
            for name in FORMATS
        }
        rejected = {name: service.get_metric("rejected_total", monitor=name) for name in FORMATS}

    assert reports == dict.fromkeys(FORMATS, reports["json"])
    assert rejected == dict.fromkeys(FORMATS, 1)
    for report, day in zip(reports["json"], (rows[200:], rows[:200]), strict=True):
        feature = report["features"]["num_00"]
        values = np.array([row["num_00"] for row in day], float)
        counts = np.histogram(values[~np.isnan(values)], [-np.inf, *feature["edges"], np.inf])[0]
        assert [entry["current_count"] for entry in feature["bins"]] == [
            *counts,
            np.isnan(values).sum(),
        ]


def test_registry_outage_loses_nothing(kafka, registry, tmp_path):
    rows = make_days(1)
    monitor = publish_topic(
        kafka, encode_messages("avro-registry", rows[:100], registry_url=registry.url)
    )
    evolved = encode_messages(
        "avro-registry", [row | {"added": 1} for row in rows[100:]], registry_url=registry.url
    )

    with ServiceProcess(write_config(tmp_path, kafka.bootstrap, {"m": monitor})) as service:
        service.wait_for_rows(100)
        registry.stop()
        produce(kafka.bootstrap, monitor["topic"], evolved.messages, partitions=[0])
        service.wait_until(
            lambda: (
                service.get_status_code("/-/ready") != 200
                and "Schema Registry" in service.read_log()
            )
        )
        assert (service.get_metric("rows_total"), service.get_status_code("/-/healthy")) == (
            100,
            200,
        )
        registry.start()
        service.wait_for_rows(200)

        assert (service.get_metric("rows_total"), service.get_metric("rejected_total")) == (200, 0)
        service.wait_until(lambda: service.get_status_code("/-/ready") == 200)
