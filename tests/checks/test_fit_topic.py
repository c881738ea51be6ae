"""`stream-psi fit --config`, against the same rows in a file."""

import json
import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
from confluent_kafka import Producer

from stream_psi import Baseline
from stream_psi.config import KafkaConfig
from stream_psi.sources.kafka import topic_table
from stream_psi.sources.kafka.bounded_consumer import BoundedConsumer
from stream_psi.sources.kafka.client_factory import ClientFactory
from tests.formats.messages import FORMATS, encode_messages, make_events
from tests.formats.registry_server import RegistryServer
from tests.runtime.harness import produce, write_config

ZONE = "America/New_York"
HOUR_MS = 3_600_000
FROM_MS, TO_MS = (
    int(datetime(2024, 3, day, tzinfo=ZoneInfo(ZONE)).timestamp() * 1000) for day in (4, 18)
)
RANGE = ("--from", "2024-03-04", "--to", "2024-03-18")  # The clocks change in it.
ROWS = make_events(600, 2, 1, missing=0.1, start_ms=FROM_MS - 100 * HOUR_MS, step_ms=HOUR_MS)
ROWS_IN_RANGE = [row for row in ROWS if FROM_MS <= row["ts"] < TO_MS]
TIME = {"field": "ts", "timezone": ZONE}


@pytest.fixture
def fit_file(tmp_path, run_command):
    def fit_rows(rows, *options):
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        run_command(
            "fit",
            tmp_path / "rows.jsonl",
            "-o",
            tmp_path / "file.json",
            "--timezone",
            ZONE,
            *options,
        )
        return (tmp_path / "file.json").read_text()

    return fit_rows


@pytest.fixture
def write_monitor(kafka, tmp_path):
    def write_topic_and_config(messages, partitions=3, **settings):
        topic = kafka.create_topic(partitions=partitions)
        produce(kafka.bootstrap, topic, messages, partitions=range(partitions))
        return write_config(
            tmp_path, kafka.bootstrap, {"m": {"topic": topic, "time": TIME, **settings}}
        )

    return write_topic_and_config


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_fits_as_a_file(name, tmp_path, write_monitor, run_command, fit_file):
    with RegistryServer() as registry:
        encoded = encode_messages(
            name,
            random.Random(0).sample(ROWS, len(ROWS)),
            tmp_path,
            registry.url,
            rows_per_message=7,
        )
        run_command(
            "fit", "--config", write_monitor(encoded.messages, **encoded.monitor_config), *RANGE
        )
    assert len(ROWS_IN_RANGE) == 14 * 24 - 1
    assert (tmp_path / "baseline.json").read_text() == fit_file(ROWS_IN_RANGE)


def test_seasons_follow_the_monitor_zone(tmp_path, write_monitor, run_command, fit_file):
    options = ("--segment", "cat_0", "--by", "weekday", "--bins", "4")
    run_command("fit", "--config", write_monitor(ROWS), *RANGE, *options)
    assert (tmp_path / "baseline.json").read_text() == fit_file(
        ROWS_IN_RANGE, *options, "--time-field=ts"
    )


def test_sampled_edges_match_the_file(tmp_path, write_monitor, run_command, fit_file):
    rows = make_events(110_000, 1, 0, start_ms=FROM_MS)
    rows[70_001]["rare"] = 1.5
    options = ("--features", "num_00,rare")
    run_command("fit", "--config", write_monitor(rows, partitions=1), *RANGE, *options)
    assert (tmp_path / "baseline.json").read_text() == fit_file(rows, *options)


def test_field_discovery_ignores_batches(tmp_path, write_monitor, run_command, monkeypatch):
    monkeypatch.setattr(topic_table, "DISCOVERY_MESSAGE_COUNT", 10)
    rows = [row | {f"only_{index}": 1} for index, row in enumerate(ROWS)]
    run_command("fit", "--config", write_monitor(rows, partitions=1))
    names = [
        name
        for name in Baseline.load(tmp_path / "baseline.json").features
        if name.startswith("only_")
    ]
    assert names == [f"only_{index}" for index in (*range(10), *range(100, 600, 100))]


def test_default_time_is_kafka_timestamp(kafka, tmp_path, run_command, fit_file):
    topic = kafka.create_topic()
    producer = Producer({"bootstrap.servers": kafka.bootstrap})
    for row in reversed(ROWS):
        producer.produce(topic, json.dumps(row), timestamp=row["ts"])
    assert producer.flush(60) == 0
    config = write_config(
        tmp_path, kafka.bootstrap, {"m": {"topic": topic, "time": {"timezone": ZONE}}}
    )
    assert "Skipped (Kafka timestamp)" not in run_command("fit", "--config", config, *RANGE)
    assert (tmp_path / "baseline.json").read_text() == fit_file(ROWS_IN_RANGE)


def test_sent_table_gives_own_baseline(tmp_path, write_monitor, run_command):
    pd.DataFrame(ROWS_IN_RANGE).to_csv(tmp_path / "rows.csv", index=False)
    config = write_monitor([])
    run_command("send", tmp_path / "rows.csv", "--config", config)
    run_command("fit", "--config", config, *RANGE)
    assert Baseline.load(tmp_path / "baseline.json") == Baseline.fit(
        tmp_path / "rows.csv", timezone=ZONE
    )


def test_failed_send_reports_row_count(tmp_path, write_monitor, run_command):
    pd.DataFrame(ROWS_IN_RANGE[:3]).assign(text=["a", "b", "c" * 2**21]).to_parquet(
        tmp_path / "rows.parquet"
    )
    output = run_command(
        "send", tmp_path / "rows.parquet", "--config", write_monitor([]), expected_status=2
    )
    assert "too large; up to 2 of 3 rows may have been delivered" in output


def test_used_baseline_needs_force(tmp_path, write_monitor, run_command):
    config = write_monitor(ROWS)
    baseline_path = tmp_path / "baseline.json"
    run_command("fit", "--config", config, *RANGE)
    for arguments in ((), ("-o", baseline_path)):
        assert "is the baseline of monitor m" in run_command(
            "fit", "--config", config, *arguments, expected_status=2
        )
    run_command("fit", "--config", config, "-o", tmp_path / "next.json")
    assert (Baseline.load(baseline_path).rows, Baseline.load(tmp_path / "next.json").rows) == (
        len(ROWS_IN_RANGE),
        len(ROWS),
    )
    run_command("fit", "--config", config, "--force")
    assert Baseline.load(baseline_path).rows == len(ROWS)


def test_skipped_input_is_reported(tmp_path, write_monitor, run_command):
    rows = [row | {"lot": f"lot {index // 100}"} for index, row in enumerate(ROWS)]
    config = write_monitor(
        [*rows, b"{oops", rows[0] | {"ts": "soon"}], windows={"w": {"batch": "lot"}}
    )
    output = run_command("fit", "--config", config, "--from", "2024-01-01")
    for expected_text in (
        "Skipped lot: the batch id",
        "1 of the topic's messages",
        "no readable time",
        "well short of --from;",
    ):
        assert expected_text in output
    assert list(Baseline.load(tmp_path / "baseline.json").features) == ["num_00", "num_01", "cat_0"]


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (
            ("--from", "2025-01-01"),
            "no rows in that range; its rows are from 2024-02-28T20:00:00-05:00 to",
        ),
        (("--from", "March"), "--from 'March' is not a date"),
        (("--from", "2024-03-04", "--to", "2024-03-04"), "--to must be after --from"),
        (("--features", "num_0"), "has no column 'num_0'; did you mean"),
        (("rows.csv",), "give one of the two"),
    ],
)
def test_invalid_option_writes_nothing(
    tmp_path, write_monitor, run_command, arguments, expected_text
):
    assert expected_text in run_command(
        "fit", "--config", write_monitor(ROWS), *arguments, expected_status=2
    )
    assert not (tmp_path / "baseline.json").exists()


def list_offsets(batches):
    return sorted(
        batch.get_partition_offset(index)
        for batch in batches
        for index in range(len(batch.messages))
    )


@pytest.fixture
def consumer(kafka):
    return BoundedConsumer(
        ClientFactory(KafkaConfig(bootstrap_servers=kafka.bootstrap)),
        kafka.create_topic(),
        "ranges",
    )


def test_range_yields_only_its_offsets(kafka, consumer):
    produce(kafka.bootstrap, consumer.admin.name, [b"x"] * 8000, partitions=range(4))
    generator = random.Random(0)
    for _ in range(8):
        ranges = {
            partition: range(*sorted(generator.choices(range(2001), k=2)))
            for partition in generator.sample(range(4), 3)
        }
        assert list_offsets(consumer.read_ranges(ranges, 30)) == sorted(
            (partition, offset) for partition, offsets in ranges.items() for offset in offsets
        )


def test_range_skips_aborted_and_deleted(kafka, consumer):
    topic = consumer.admin.name
    producer = Producer(
        {"bootstrap.servers": kafka.bootstrap, "transactional.id": topic, "log_level": 0}
    )
    producer.init_transactions(60)
    for end_transaction in (producer.commit_transaction, producer.abort_transaction):
        producer.begin_transaction()
        for _ in range(10):
            producer.produce(topic, b"x", partition=0)
        producer.flush(60)
        end_transaction(60)
    ranges = consumer.fetch_offset_ranges()
    kafka.delete_records(topic, 0, 4)
    assert list_offsets(consumer.read_ranges(ranges, 30)) == [
        (0, offset) for offset in range(4, 10)
    ]
