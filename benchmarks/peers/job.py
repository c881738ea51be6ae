"""The input of every tool. Imported in the peers' environments, which lack stream-psi."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

DRIFTED = "num_00"  # The one feature that is shifted. Every tool must score it highest.

Outcome = tuple[int, dict[str, float]]


class Clock:
    """The CPU time of all the process's threads, and the wall time."""

    def start(self, *_: object) -> None:
        self.cpu_s = -time.process_time()
        self.wall_s = -time.perf_counter()

    def stop(self, *_: object) -> None:
        self.cpu_s += time.process_time()
        self.wall_s += time.perf_counter()

    __enter__ = start
    __exit__ = stop


@dataclass
class Job:
    numeric: list[str]
    categorical: list[str]
    reference: str  # The paths of two Parquet files, and of our baseline of the first.
    current: str
    baseline: str
    topic: str = ""
    rows: int = 0  # To read from the topic.
    # The service's own librdkafka settings.
    consumer: dict[str, object] = field(default_factory=dict)
    registry_url: str = ""

    @property
    def features(self) -> list[str]:
        return self.numeric + self.categorical

    def read_frame(self, path: str):
        import polars as pl

        return pl.read_parquet(path, columns=self.features)

    def read_days(self) -> list:
        import polars as pl

        return (
            pl.read_parquet(self.current)
            .with_columns(pl.col("ts").dt.date())
            .partition_by("ts", include_key=False)
        )

    def iter_batches(self, clock: Clock, size: int = 1000) -> Iterator[list[bytes]]:
        """Yield the topic's values. `clock` runs from partition assignment to the last batch."""
        from confluent_kafka import Consumer, Message

        consumer = Consumer(self.consumer | {"group.id": uuid.uuid4().hex})
        consumer.subscribe([self.topic], on_assign=clock.start)
        for _ in range(self.rows // size):
            values: list[bytes] = []
            while len(values) < size:
                values += map(Message.value, consumer.consume(min(1000, size - len(values)), 1))
            yield values
        clock.stop()
        consumer.close()

    def build_schema(self) -> dict:
        import polars as pl

        return dict.fromkeys(self.numeric, pl.Float64) | dict.fromkeys(self.categorical, pl.String)

    def iter_frames(self, clock: Clock, size: int = 10_000) -> Iterator:
        """Yield the topic as Polars frames, which is also the fastest way to a pandas frame."""
        import polars as pl

        schema = self.build_schema()
        for values in self.iter_batches(clock, size):
            yield pl.read_ndjson(b"\n".join(values), schema=schema)
