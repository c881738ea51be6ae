"""The events that the benchmarks share, their topics, and their expected counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import polars as pl
from confluent_kafka import Producer

from benchmarks.figures import require
from benchmarks.peers.job import DRIFTED, Job
from stream_psi import Baseline
from tests.formats.messages import EncodedTopic, make_events
from tests.servers.kafka import Kafka

START_MS = 1_700_006_400_000  # A midnight in UTC.
DAY_MS = 86_400_000
PARTITIONS = 4
SEGMENTS = 20

_MAX_QUEUED_MESSAGES = 50_000
_MAX_QUEUED_BYTES = 2**25


class Workload:
    """A baseline, and distinct rows in which one feature has drifted from it.

    Args:
        directory: Where to write the baseline.
        row_count: The number of reference rows, and of drifted rows.
        feature_count: Four in five are numeric.
        segmented: Whether the baseline has segments, by the column `site`.
    """

    def __init__(
        self,
        directory: Path,
        row_count: int = 10_000,
        feature_count: int = 20,
        *,
        segmented: bool = False,
    ) -> None:
        def make_rows(seed: int) -> list[dict]:
            rows = make_events(
                row_count, feature_count * 4 // 5, feature_count // 5, seed=seed, start_ms=START_MS
            )
            if segmented:
                for index, row in enumerate(rows):
                    row["site"] = f"site_{index % SEGMENTS}"
            return rows

        self.reference = pl.DataFrame(make_rows(seed=0))
        self.rows = [row | {DRIFTED: round(row[DRIFTED] + 1, 4)} for row in make_rows(seed=1)]
        names = [name for name in self.reference.columns if name.startswith(("num_", "cat_"))]
        self.baseline = Baseline.fit(self.reference, names, segment="site" if segmented else None)
        self.baseline_path = directory / f"baseline-{self.baseline.id}.json"
        self.baseline.save(self.baseline_path)

    def make_monitor_config(self, **config: object) -> dict:
        return {"topic": "simulated", "baseline": str(self.baseline_path)} | config

    def compute_expected_counts(self, rows: Sequence[dict]) -> np.ndarray:
        """Return the bin counts of all features, computed without the product's code."""
        counts = []
        for name, feature in self.baseline.features.items():
            values = [row[name] for row in rows if row[name] is not None]
            if feature.kind == "numeric":
                counts += np.histogram(values, [-np.inf, *feature.edges, np.inf])[0].tolist()
            else:
                level_counts = Counter(values)
                for levels in feature.levels:
                    counts.append(sum(level_counts.pop(level, 0) for level in levels))
                counts.append(level_counts.total())
            counts.append(len(rows) - len(values))
        return np.array(counts)

    def make_job(self, row_count: int, day_count: int = 1) -> Job:
        """Write the reference and a sample of the drifted rows, spread over days, as Parquet."""
        directory = self.baseline_path.parent
        rng = np.random.default_rng(0)
        numeric = [name for name in self.baseline.features if name.startswith("num")]
        categorical = [name for name in self.baseline.features if name.startswith("cat")]
        # Without noise a long table would hold few distinct values, which makes sorting faster.
        noisy_columns = [pl.col(name) + rng.normal(0, 1e-3, row_count) for name in numeric]
        sample = pl.DataFrame(self.rows).sample(row_count, with_replacement=True, seed=0)
        frames = {
            directory / "reference.parquet": self.reference,
            directory / f"current-{row_count}.parquet": sample.with_columns(noisy_columns),
        }
        for path, frame in frames.items():
            times_ms = START_MS + np.arange(len(frame)) * day_count * DAY_MS // len(frame)
            times = pl.Series("ts", times_ms).cast(pl.Datetime("ms"))
            frame.drop("id").with_columns(times).write_parquet(path)
        return Job(numeric, categorical, *map(str, frames), str(self.baseline_path), rows=row_count)


@dataclass(frozen=True)
class TopicLoad:
    """A filled topic, the config of the monitor that reads it, and the expected result."""

    bootstrap: str
    monitor: dict
    row_count: int
    expected_counts: np.ndarray = field(repr=False)
    message_count: int
    size_bytes: int  # Of the message values.


def fill_topic(
    kafka: Kafka,
    workload: Workload,
    encoded: EncodedTopic,
    repeats: int,
    rows: Sequence[dict] | None = None,
    *,
    partitions: int = PARTITIONS,
    compression: str = "none",
) -> TopicLoad:
    """Create a topic that holds the messages of `encoded`, `repeats` times.

    `rows` are the rows in those messages, if they are not the workload's.
    """
    topic = kafka.create_topic(partitions=partitions)
    rows = workload.rows if rows is None else rows
    message_count = repeats * len(encoded.messages)
    size_bytes = repeats * sum(len(value or b"") for value, _ in encoded.messages)
    errors = []
    producer = Producer(
        {
            "bootstrap.servers": kafka.bootstrap,
            "linger.ms": 20,
            "compression.type": compression,
            "enable.metrics.push": False,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: errors.append(error),
        }
    )
    pending = enumerate(islice(cycle(encoded.messages), message_count))
    chunk_size = min(
        _MAX_QUEUED_MESSAGES, 1 + _MAX_QUEUED_BYTES * message_count // (size_bytes + 1)
    )
    for _ in range(0, message_count, chunk_size):
        for index, (value, headers) in islice(pending, chunk_size):
            # Quix Streams keeps a window for each key, and drops a message without one.
            producer.produce(
                topic, value, b"m", index % partitions, timestamp=START_MS + index, headers=headers
            )
        require(producer.flush(60) == 0 and not errors, f"cannot fill the topic: {errors[:1]}")
    return TopicLoad(
        kafka.bootstrap,
        workload.make_monitor_config(topic=topic, **encoded.monitor_config),
        repeats * len(rows),
        repeats * workload.compute_expected_counts(rows),
        message_count,
        size_bytes,
    )
