"""Irregular events and wide events, against clean events of 20 features."""

import json
import math
import random
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from benchmarks.figures import (
    compute_ratios,
    format_spread,
    format_target,
    print_table,
    run_interleaved,
)
from benchmarks.service import measure_counting
from benchmarks.workload import SEGMENTS, TopicLoad, Workload, fill_topic
from tests.formats.messages import EncodedTopic, dumps, encode_messages
from tests.servers.kafka import Kafka

REPEAT_COUNT = 30  # Of 10,000 events, or of as many values in wider ones.
WINDOWS = {
    "daily": {"every": "1d"},
    "hour": {"span": "1h", "every": "5m"},
    "per_100k": {"rows": 100_000},
}


def create_irregular_loads(directory: Path, kafka: Kafka) -> dict[str, TopicLoad]:
    workload = Workload(directory)
    rng = random.Random(0)
    rows = workload.rows
    features = list(workload.baseline.features)
    numeric_features = [name for name in features if name.startswith("num")]

    def create_load(
        payloads: Iterable[bytes], expected_rows: list[dict] = rows, **config: object
    ) -> TopicLoad:
        topic = EncodedTopic(config, [(payload, None) for payload in payloads])
        return fill_topic(kafka, workload, topic, REPEAT_COUNT, expected_rows)

    def format_time(time_ms: int) -> str:
        return datetime.fromtimestamp(time_ms / 1000, UTC).isoformat(timespec="milliseconds")

    null_rows = [row | {name: None for name in features if rng.random() < 0.2} for row in rows]
    nan_fields = [(row, rng.choice(numeric_features)) for row in rows]
    truncated_payloads = [
        dumps(row)[: rng.randrange(1, 300) if index % 100 == 0 else None]
        for index, row in enumerate(rows)
    ]
    heartbeat = dumps({"type": "heartbeat", "padding": "x" * 340})
    segmented = Workload(directory, segmented=True)
    segmented_topic = EncodedTopic(
        {"windows": WINDOWS}, encode_messages("json", segmented.rows).messages
    )
    return {
        "Clean": create_load(map(dumps, rows)),
        "Epoch time in a field": create_load(map(dumps, rows), time={"field": "ts"}),
        "ISO 8601 time in a field": create_load(
            (dumps(row | {"ts": format_time(row["ts"])}) for row in rows), time={"field": "ts"}
        ),
        "A fifth of the values null": create_load(map(dumps, null_rows), null_rows),
        "A bare NaN in every message": create_load(
            (json.dumps(row | {name: math.nan}).encode() for row, name in nan_fields),
            [row | {name: None} for row, name in nan_fields],
        ),
        "Numbers as strings": create_load(
            dumps(row | {name: str(row[name]) for name in numeric_features}) for row in rows
        ),
        "1% malformed": create_load(
            truncated_payloads, [row for index, row in enumerate(rows) if index % 100]
        ),
        "Half heartbeats": create_load([*(dumps(row), heartbeat) for row in rows]),
        f"{SEGMENTS} segments, three windows": fill_topic(
            kafka, segmented, segmented_topic, REPEAT_COUNT
        ),
    }


def create_wide_load(directory: Path, kafka: Kafka, feature_count: int) -> TopicLoad:
    workload = Workload(directory, 400_000 // feature_count, feature_count)
    return fill_topic(kafka, workload, encode_messages("json", workload.rows), REPEAT_COUNT // 2)


def run(directory: Path) -> None:
    with Kafka() as kafka:
        wide_loads = {
            f"{count:,} features": create_wide_load(directory, kafka, count)
            for count in (200, 2000)
        }
        loads = create_irregular_loads(directory, kafka) | wide_loads
        runs = run_interleaved(
            {name: partial(measure_counting, load) for name, load in loads.items()}, rounds=3
        )

    def compute_costs(name: str, is_per_value: bool) -> list[float]:
        load = loads[name]
        unit_count = int(load.expected_counts.sum()) if is_per_value else load.size_bytes
        return [cost.cpu_s / unit_count for cost in runs[name]]

    lines = []
    for name, load in loads.items():
        is_wide = name in wide_loads
        ratios = compute_ratios(compute_costs(name, is_wide), compute_costs("Clean", is_wide))
        lines.append(
            (
                name,
                f"{load.size_bytes / load.message_count:,.0f}",
                format_spread((load.message_count / cost.cpu_s for cost in runs[name]), 1e-3),
                format_spread(ratios),
                "" if name == "Clean" else format_target(ratios, maximum=1 if is_wide else 2),
            )
        )
    print_table(
        ("Events", "Bytes each", "Thousand per CPU-second", "Cost against clean", "Target"), lines
    )
