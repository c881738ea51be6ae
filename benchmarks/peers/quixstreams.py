"""A daily tumbling window of Quix Streams with the plain loop's counts, and no changelog topic."""

import tempfile
import uuid

from quixstreams import Application
from quixstreams.dataframe.windows import Aggregator

from benchmarks.peers.job import Clock, Job, Outcome
from benchmarks.peers.plain import Bins


class _Counts(Aggregator):
    def __init__(self, bins: Bins) -> None:
        super().__init__()
        self._bins = bins

    def initialize(self) -> dict:
        return self._bins.create_counts()

    def agg(self, old: dict, new: dict, timestamp: int) -> dict:
        return self._bins.add_row(old, new)

    def result(self, value: dict) -> dict:
        return value


def stream(job: Job, clock: Clock) -> Outcome:
    bins = Bins(job)
    row_count = 0
    latest_counts = {}

    def record_window(window: dict) -> None:
        nonlocal row_count, latest_counts
        row_count += 1
        latest_counts = window["counts"]
        if row_count == 1:
            clock.start()
        elif row_count == job.rows:
            clock.stop()

    with tempfile.TemporaryDirectory() as state_directory:
        app = Application(
            job.consumer["bootstrap.servers"],
            consumer_group=uuid.uuid4().hex,
            auto_offset_reset="earliest",
            consumer_extra_config={
                "fetch.queue.backoff.ms": job.consumer["fetch.queue.backoff.ms"]
            },
            state_dir=state_directory,
            use_changelog_topics=False,
            loglevel="ERROR",
        )
        events = app.dataframe(app.topic(job.topic))
        events.tumbling_window(86_400_000, grace_ms=300_000).agg(
            counts=_Counts(bins)
        ).current().update(record_window)
        app.run(count=job.rows, collect=False)
    return row_count, bins.score_counts(latest_counts)[1]
