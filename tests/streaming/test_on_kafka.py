"""The paging contract through `stream-psi run` on Apache Kafka. One service runs all cases."""

from itertools import count
from statistics import NormalDist

import numpy as np
import pytest

from stream_psi import Baseline, clock
from tests.runtime.harness import FAST_REBALANCE_OPTIONS, ServiceProcess, produce, write_config
from tests.streaming.simulation import DAY, HOUR, make_events

PARTITION_COUNTS = {"stopped": 4, "backlog": 64, "renamed": 1}
WINDOWS = {
    "stopped": {"hourly": {"every": "1h"}},
    "backlog": {"daily": {"every": "1d"}, "per_500": {"rows": 500}},
    "renamed": {"each_second": {"every": "1s"}},
}
# Small fetches make the consumer read a backlog slowly, a few partitions at a time.
SLOW_FETCH_OPTIONS = {
    "message.max.bytes": 30_000,
    "fetch.max.bytes": 30_000,
    "queued.max.messages.kbytes": 1,
    "fetch.queue.backoff.ms": 100,
}
TRAINING_VALUES = np.random.default_rng(0).normal(size=20_000)


def to_messages(events):
    return [{"time": event.time_ms, "x": round(event.x, 4), "y": 1} for event in events]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="module")
def topics(kafka):
    return {name: kafka.create_topic(partitions=size) for name, size in PARTITION_COUNTS.items()}


@pytest.fixture(scope="module")
def service(kafka, topics, directory):
    monitors = {}
    for name, topic in topics.items():
        Baseline.fit({"x": TRAINING_VALUES}).save(directory / f"{name}.json")
        monitors[name] = {
            "topic": topic,
            "baseline": f"{name}.json",
            "windows": WINDOWS[name],
            "time": {"field": "time", "idle_after": "1s"},
        }
    options = {"options": FAST_REBALANCE_OPTIONS | SLOW_FETCH_OPTIONS}
    with ServiceProcess(
        write_config(directory, kafka.bootstrap, monitors, kafka=options)
    ) as process:
        process.wait_until(lambda: process.get_status_code("/-/ready") == 200)
        yield process


def test_stopped_clock_pages_and_refit_keeps_page(kafka, topics, service, directory):
    def get_level():
        return service.get_metric("alert_level", monitor="stopped", feature="x")

    def publish_hour():
        events = make_events(start_ms + next(hours) * HOUR, HOUR, 120, shift=2)
        produce(kafka.bootstrap, topics["stopped"], to_messages(events), partitions=[1, 2, 3])
        stopped = to_messages(make_events(start_ms, 0, 3))
        produce(kafka.bootstrap, topics["stopped"], stopped, partitions=[0])

    def has_paged_on_recent_hour():
        publish_hour()
        end_s = service.get_metric("window_end_timestamp_seconds", monitor="stopped") or 0
        return get_level() == 2 and end_s * 1000 > start_ms + 2 * HOUR

    start_ms = (clock.now_ms() - 60 * DAY) // HOUR * HOUR
    hours = count()
    service.wait_until(has_paged_on_recent_hour)

    row_count = service.get_metric("rows_total", monitor="stopped")
    baseline = Baseline.fit({"x": TRAINING_VALUES, "y": np.arange(20_000) % 2})
    baseline.save(directory / "stopped.json")
    service.reload()
    levels = set()

    def has_read_topic_again():
        levels.add(get_level())
        is_reloaded = service.get_metric("baseline_info", baseline_id=baseline.id)
        return (
            is_reloaded and (service.get_metric("rows_total", monitor="stopped") or 0) >= row_count
        )

    service.wait_until(has_read_topic_again)
    assert (levels - {None}, get_level()) == ({2}, 2)


def test_late_keyed_backlog_does_not_page(kafka, topics, service):
    topic = topics["backlog"]
    now_ms = clock.now_ms()
    produce(kafka.bootstrap, topic, to_messages(make_events(now_ms, 0, 500)), partitions=range(64))
    service.wait_until(
        lambda: (
            (service.get_metric("watermark_timestamp_seconds", monitor="backlog") or 0)
            >= now_ms // 1000
        )
    )

    events = make_events((now_ms // DAY - 5) * DAY, 4 * DAY, 20_000)
    partitions = [int(NormalDist().cdf(event.x) * 64) for event in events]
    produce(kafka.bootstrap, topic, to_messages(events), partitions, **{"batch.size": 4000})
    service.wait_for_rows(20_500, monitor="backlog")

    def get_days():
        reports = service.get_reports(monitor="backlog", window="daily")
        return [(report["rows"], report["revision"]) for report in reports if report["rows"] > 500]

    service.wait_until(lambda: len(get_days()) == 4)
    assert get_days() == [(5000, 1)] * 4
    assert service.get_metric("late_rows_total", monitor="backlog") == 20_000
    assert service.get_metric("threshold_crossings_total", monitor="backlog", threshold="page") == 0


def test_renamed_keys_are_reported(kafka, topics, service):
    def is_reported():
        produce(kafka.bootstrap, topics["renamed"], [{"time": clock.now_ms(), "X": 0}] * 10)
        return service.get_metric("unable_to_page", monitor="renamed", reason="skipped")

    service.wait_until(is_reported)
    assert service.get_metric("rows_total", monitor="renamed") == 0
