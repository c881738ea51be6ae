"""`stream-psi check` on a sample of an Apache Kafka topic."""

import json
import re
import time
from datetime import UTC, datetime

import numpy as np
import pytest
import yaml
from confluent_kafka import Producer

from stream_psi import Baseline
from tests.checks.helpers import get_lines, make_rows, to_columns
from tests.formats.messages import FORMATS, encode_messages, make_events
from tests.formats.registry_server import RegistryServer
from tests.runtime.harness import produce, run_cli, write_config

pytestmark = pytest.mark.usefixtures("baseline")


def test_valid_monitor_passes_unchanged(write_monitor, kafka, tmp_path, baseline):
    sent = make_rows(1000)
    config = write_monitor(sent)
    groups = kafka.admin.list_consumer_groups().result().valid
    files = sorted(tmp_path.iterdir())
    output = run_cli("check", "--config", config).stdout
    assert "Ready to run, with 0 errors and 0 warnings." in output
    psi = baseline.compare(to_columns(sent))["features"]["age"]["psi"]
    assert re.search(rf"age +100.0% +0.0% +0.0% +0.0% +0.\d% +{psi:.3f} +stable", output)
    assert re.search(r"window daily holds about 86,\d\d\d rows", output)
    assert sorted(tmp_path.iterdir()) == files
    assert {group.group_id for group in kafka.admin.list_consumer_groups().result().valid} <= {
        group.group_id for group in groups
    }


def test_samples_newest_of_each_partition(write_monitor, check):
    sent = make_rows(1000)
    sent[-99::2] = [row | {"age": None} for row in sent[-99::2]]  # The end of the second partition.
    output = check(write_monitor(sent), "--messages", 100)
    assert "sampled 100 messages" in output
    assert "feature 'age' is missing in 50% of the rows, against 0% in the baseline" in output


@pytest.mark.parametrize(
    ("partition_count", "where", "expected_count"), [(1, {}, 86_400), (2, {"v": 2}, 8_640)]
)
def test_window_size_follows_the_rate(
    kafka, tmp_path, check, partition_count, where, expected_count
):
    """A canary has a tenth of the traffic, since the last quarter of the topic."""
    sent = make_rows(4000)
    sent[3000::10] = [row | {"v": 2} for row in sent[3000::10]]
    topic = kafka.create_topic(partitions=partition_count)
    produce(kafka.bootstrap, topic, sent, partitions=range(partition_count))
    monitor = {"topic": topic, "time": {"field": "ts"}, "where": where}
    output = check(write_config(tmp_path, kafka.bootstrap, {"m": monitor}))
    estimate = re.search(r"window daily holds about ([\d,]+) rows", output)[1]
    assert int(estimate.replace(",", "")) == pytest.approx(expected_count, rel=0.05)


def test_large_messages_shrink_the_sample(write_monitor, check, monkeypatch):
    monkeypatch.setattr("stream_psi.checks.topic_sample.MAX_ROWS", 1000)
    output = check(write_monitor([json.dumps(make_rows(50, seed)).encode() for seed in range(100)]))
    assert 1000 <= int(re.search(r"messages: ([\d,]+) rows", output)[1].replace(",", "")) <= 1200


def test_all_mistakes_reported_in_one_run(write_monitor, check):
    sent = [
        {"input": {"Age": row["age"]}, "city": "OSLO", "ts": "02/09/2013 05:00", "id": row["ts"]}
        for row in make_rows(100)
    ]
    windows = {"lot": {"batch": "id"}, "tiny": {"rows": 30}, "other": {"batch": "ids"}}
    config = write_monitor(
        [*sent, b"{oops"], {"store": {"url": "sqlite:///absent/db"}}, windows=windows
    )
    output = check(config, expected_status=2)
    expected = [
        "store.url: the directory of",
        "feature 'age' is in no sampled message; did you mean 'input.Age'? "
        "Then set fields: {age: input.Age}",
        "time.field 'ts' is not a valid time in 100 of 100 rows: "
        "the first is of the form '99/99/9999 99:99'",
        "windows.lot.batch 'id' differs from row to row",
        "windows.other.batch 'ids' is in no sampled message; did you mean 'id'? Then set batch: id",
    ]
    assert [
        line[: len(start)] for line, start in zip(get_lines(output, "error"), expected, strict=True)
    ] == expected
    warnings = "\n".join(get_lines(output, "warning"))
    assert "1 of 101 messages were rejected; that at partition 0, offset 50" in warnings
    assert "feature 'city' is outside the baseline's range or levels in 100%" in warnings
    assert "window tiny holds about 30 rows, and needs" in warnings


def format_local_time(hours):
    return datetime.fromtimestamp(time.time() + hours * 3600, UTC).replace(tzinfo=None).isoformat()


@pytest.mark.parametrize(
    ("change", "settings", "level", "expected_text"),
    [
        (
            lambda row: {"age": f"{row['age']:.0f} years"},
            {},
            "error",
            "are invalid and count as missing, such as '99 aaaaa'",
        ),
        (
            lambda row: {"age": None},
            {},
            "error",
            "'age' is null or a missing-value word in every sampled row",
        ),
        (
            lambda row: {"age": None},
            {"policy": {"features": {"age": {"mute": True}}}},
            "warning",
            "(it is muted)",
        ),
        (lambda row: {"age": row["age"] + 8}, {}, "warning", "a whole window like it would page"),
        (
            lambda row: {},
            {"fields": {"age": "aeg"}},
            "error",
            "in no sampled message at aeg; did you mean 'age'",
        ),
        (
            lambda row: {},
            {"time": {"field": "tss"}},
            "error",
            "did you mean 'ts'? Then set time.field: ts",
        ),
        (lambda row: {"ts": 250}, {}, "error", "likely a count or a duration"),
        (lambda row: {"ts": format_local_time(9)}, {}, "error", "over an hour ahead of the clock"),
        (
            lambda row: {"ts": format_local_time(-5)},
            {},
            "warning",
            "steadily 5h behind Kafka's timestamps",
        ),
        (lambda row: {}, {"where": {"city": "Bern"}}, "error", "every sampled message was skipped"),
        (
            lambda row: {},
            {"fields": {"age": "aeg", "city": "town"}},
            "error",
            "in no sampled message at aeg; did you mean 'age'",
        ),
        (lambda row: {}, {"rows_at": "payload"}, "error", "check rows_at"),
        (
            lambda row: {},
            {"windows": {"w": {"every": "1m"}}},
            "warning",
            "window w holds about 60 rows, and needs",
        ),
        (lambda row: {}, {"windows": {"w": {"every": "5s"}}}, "warning", "under policy.min_rows"),
        (
            lambda row: {"lot": "x1"},
            {"windows": {"w": {"batch": "lot", "pattern": r"\d+"}}},
            "error",
            "do not match the pattern",
        ),
        (
            lambda row: {},
            {"policy": {"features": {"aeg": {"page": 1}}}},
            "error",
            "did you mean 'age'",
        ),
        (lambda row: {}, {"fields": {"age": "a[["}}, "error", "monitors.m: fields.age"),
        (lambda row: {}, {"baseline": "absent.json"}, "error", "create a baseline with"),
    ],
)
def test_mistake_is_named(write_monitor, check, change, settings, level, expected_text):
    config = write_monitor([row | change(row) for row in make_rows(400)], **settings)
    assert any(
        expected_text in line
        for line in get_lines(check(config, expected_status=2 * (level == "error")), level)
    )


def test_small_baseline_and_empty_topic(write_monitor, check, tmp_path):
    Baseline.fit(to_columns(make_rows(25))).save(tmp_path / "baseline.json")
    small, empty = get_lines(check(write_monitor([])), "warning")
    assert (
        small.startswith("the baseline's 25 rows are too few")
        and "has no messages to sample" in empty
    )


def test_open_transaction_times_out(kafka, write_monitor, check):
    config = write_monitor(make_rows(400))
    producer = Producer(
        {"bootstrap.servers": kafka.bootstrap, "transactional.id": "open", "log_level": 0}
    )
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(
        yaml.safe_load(config.read_text())["monitors"]["m"]["topic"], b"{}", partition=0
    )
    producer.flush(60)
    output = check(config)
    assert "left a transaction open" in output and "sampled 400 messages" in output
    producer.abort_transaction(60)


def test_every_format_is_read(kafka, tmp_path, check):
    sent = make_events(200, 2, 1, step_ms=60_000)
    Baseline.fit(to_columns(make_events(2000, 2, 1, seed=1), ["num_00", "cat_0"])).save(
        tmp_path / "baseline.json"
    )
    with RegistryServer() as registry:
        monitors = {}
        for name in FORMATS:
            (tmp_path / name).mkdir()
            encoded = encode_messages(name, sent, tmp_path / name, registry.url)
            monitors[name] = {
                "topic": kafka.create_topic(partitions=1),
                "time": {"field": "ts"},
                **encoded.monitor_config,
            }
            produce(kafka.bootstrap, monitors[name]["topic"], encoded.messages)
        config = write_config(tmp_path, kafka.bootstrap, monitors)
        output = check(config)
    assert "0 errors and 0 warnings" in output
    assert output.count("200 rows, 0 rejected") == len(FORMATS)
    assert (
        "Schema Registry"
        in get_lines(check(config, "--monitor", "avro-registry", expected_status=2), "error")[0]
    )


def test_every_config_error_is_listed(tmp_path, check):
    monitors = {
        "m": {"topik": "t", "time": {"timezone": "Mars"}, "windows": {"w": {"every": "7m"}}}
    }
    errors = get_lines(check(write_config(tmp_path, "", monitors), expected_status=2), "error")
    locations = [
        "kafka.bootstrap_servers",
        "monitors.m.time.timezone",
        "monitors.m.topik",
        "monitors.m.windows.w",
    ]
    assert sorted(error.split(": ")[1] for error in errors) == locations


def test_field_names_are_escaped(write_monitor, check):
    output = check(
        write_monitor(
            [{"age\x1b[2J": 1, "city": "Oslo", "ts": row["ts"]} for row in make_rows(20)]
        ),
        expected_status=2,
    )
    assert "\x1b" not in output and r"age\x1b[2J" in output


def test_derived_features_match_compare(write_monitor, check, tmp_path):
    def add_vectors(rows, seed, length=6):
        vectors = np.random.default_rng(seed).normal(size=(len(rows), length)).tolist()
        return [row | {"embedding": vector} for row, vector in zip(rows, vectors, strict=True)]

    names = ("age", "city", "embedding")
    training = to_columns(add_vectors(make_rows(3000, seed=0), seed=0), names)
    baseline = Baseline.fit(training, vector=["embedding"], multivariate=True)
    baseline.save(tmp_path / "baseline.json")
    sent = add_vectors(make_rows(400), seed=1)
    output = check(write_monitor(sent))
    for name, feature in baseline.compare(to_columns(sent, names))["features"].items():
        assert re.search(rf"^{name} .* {feature['psi']:.3f} +{feature['status']}", output, re.M)
    output = check(write_monitor(add_vectors(make_rows(50), seed=1, length=5)), expected_status=2)
    (error,) = get_lines(output, "error")
    assert "'embedding': 100% of its values are invalid" in error
    assert "a list of length 5" in error
