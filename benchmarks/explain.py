"""How often `explain` names the true cause, and its cost on a large window in Kafka.

Set EXPLAIN_ROWS to change the window's size.
"""

import json
import os
import subprocess
import time
from datetime import datetime
from pathlib import Path

import numpy as np
from confluent_kafka import Producer

from benchmarks.figures import format_spread, format_target, print_table, require
from tests.explain import simulation
from tests.runtime.harness import COMMAND, write_config
from tests.servers.kafka import Kafka

SEEDS = range(100, 130)  # The tests use others.
WINDOW_ROW_COUNT = int(os.environ.get("EXPLAIN_ROWS", "5000000"))
PARTITION_COUNT = 8
PAYLOAD_POOL_SIZE = 20_011
ONSET_MS = simulation.START_MS + (14 * 60 + 5) * 60_000


def run(directory: Path) -> None:
    rows = [*measure_accuracy(), *measure_large_window(directory)]
    print_table(("Measure", "Figure", "Target"), rows)


def measure_accuracy() -> list[tuple[str, str, str]]:
    is_first = []
    is_wrong = []
    onset_errors_ms = []
    for fault in (*simulation.LOCALIZED_FAULTS, *simulation.GLOBAL_FAULTS, None):
        for seed in SEEDS:
            scenario = simulation.make_scenario(fault, seed)
            explanation = simulation.explain_columns(scenario.columns)
            is_correct = simulation.is_correct(explanation, scenario)
            is_wrong.append(bool(explanation.causes) and not is_correct)
            if scenario.field:
                is_first.append(is_correct)
                onset_errors_ms.append(simulation.get_onset_error_ms(explanation, scenario))
    first_percent = [100 * np.mean(is_first)]
    wrong_percent = [100 * np.mean(is_wrong)]
    return [
        (
            f"True cause first, % of {len(is_first)}",
            format_spread(first_percent),
            format_target(first_percent, minimum=95),
        ),
        (
            f"Wrong cause named, % of {len(is_wrong)}",
            format_spread(wrong_percent),
            format_target(wrong_percent, maximum=2),
        ),
        (
            "Onset error at 4,000 rows a day, minutes",
            format_spread(onset_errors_ms, 1 / 60_000),
            "",
        ),
    ]


def measure_large_window(directory: Path) -> list[tuple[str, str, str]]:
    simulation.fit_baseline().save(directory / "baseline.json")
    with Kafka() as kafka:
        topic = kafka.create_topic(partitions=PARTITION_COUNT)
        fill_topic(kafka.bootstrap, topic)
        config = write_config(directory, kafka.bootstrap, {"credit": {"topic": topic}})
        arguments = ["--config", config, "--feature", "income", "--period", "2027-01-05", "--json"]
        start_s = time.monotonic()
        with subprocess.Popen([*COMMAND, "explain", *arguments], stdout=subprocess.PIPE) as process:
            peak_mb = watch_peak_mb(process)
            finding = json.loads(process.stdout.read())
        duration_s = time.monotonic() - start_s
    require(finding["causes"][0]["value"] == "7.2", f"wrong finding: {finding}")
    onset_error_s = abs(datetime.fromisoformat(finding["onset"]).timestamp() - ONSET_MS / 1000)
    return [
        (
            f"A window of {WINDOW_ROW_COUNT:,} records, seconds",
            format_spread([duration_s]),
            format_target([duration_s], maximum=30),
        ),
        ("Its peak memory, MB", format_spread([peak_mb]), format_target([peak_mb], maximum=300)),
        ("Its onset error, seconds", f"{onset_error_s:.0f}", ""),
    ]


def watch_peak_mb(process: subprocess.Popen) -> float:
    """Wait for `process`. Its rusage would include this process's memory from before `exec`."""
    peak_kb = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak_kb = int((status.partition("VmHWM:")[2].split() or [peak_kb])[0])
        time.sleep(0.02)
    return peak_kb * 1024 / 1e6


def fill_topic(bootstrap: str, topic: str) -> None:
    """Produce one record a row over the day, with Kafka's timestamps as event times."""
    columns = simulation.make_scenario(None, 1, PAYLOAD_POOL_SIZE).columns
    del columns["time"], columns["sequence"], columns["hour"]
    events = [
        dict(zip(columns, values, strict=True))
        for values in zip(*(column.tolist() for column in columns.values()), strict=True)
    ]
    healthy = [json.dumps(event).encode() for event in events]
    broken = [
        json.dumps(event | {"income": None}).encode() if event["app_version"] == "7.2" else payload
        for event, payload in zip(events, healthy, strict=True)
    ]
    settings = {"compression.type": "lz4", "linger.ms": 50, "delivery.report.only.error": True}
    producer = Producer({"bootstrap.servers": bootstrap, **settings})
    for index in range(WINDOW_ROW_COUNT):
        time_ms = simulation.START_MS + index * simulation.DAY_MS // WINDOW_ROW_COUNT
        payload = (broken if time_ms >= ONSET_MS else healthy)[index % PAYLOAD_POOL_SIZE]
        producer.produce(topic, payload, partition=index % PARTITION_COUNT, timestamp=time_ms)
        if index % 50_000 == 0:
            producer.flush()
    require(producer.flush(60) == 0, "the topic was not filled")
