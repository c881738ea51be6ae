"""A small monitor with each kind of window, and a worker that fills a store without a broker.

`python -m tests.store.sample` dumps such a store at the current schema version. The dump of a
released version is never written again, because it stands for the stores that users have.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from stream_psi import Baseline
from stream_psi.config import MonitorConfig
from stream_psi.config.monitor_spec import build_monitor_spec
from stream_psi.formats import RecordDecoder
from stream_psi.store import checkpoint, migrations
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.local_aggregator import LocalAggregator
from stream_psi.streaming.offsets import OffsetRange, sync_partitions
from stream_psi.streaming.watermark import EndOffsets

DUMP_DIRECTORY = Path(__file__).with_name("dumps")
HOUR_MS = 3_600_000
START_MS = 1_700_006_400_000  # 2023-11-15T00:00:00Z
ROWS_PER_HOUR = 300
DRIFTED_HOUR = 2
DUMPED_ROW_COUNT = 4 * ROWS_PER_HOUR + 100  # Each window has an open one at this offset.
EDGES = [25, 50, 75]
WINDOWS = {
    "hourly": {"every": "1h"},
    "rolling": {"span": "2h", "every": "1h"},
    "lot": {"batch": "lot", "expected_rows": ROWS_PER_HOUR},
    "per_450": {"rows": 450},
}
SETTINGS = {"topic": "inferences", "baseline": "unread"}


def make_monitor_spec(baseline=None, edges=EDGES, **settings):
    table = {"x": np.arange(1000.0) % 100, "kind": ["a", "b"] * 500}
    baseline = baseline or Baseline.fit(table, edges={"x": edges}).frozen
    defaults = SETTINGS | {"windows": WINDOWS, "time": {"lateness": "0s"}}
    config = MonitorConfig.model_validate(defaults | settings)
    return build_monitor_spec("model", config, baseline, 400 * 24 * HOUR_MS)


def get_x(offsets):
    return offsets * 37 % np.where(offsets // ROWS_PER_HOUR == DRIFTED_HOUR, 20, 100)


def count_with_numpy(begin, end):
    """Return the bin counts of `x` in the records from offset `begin` to `end`."""
    counts, _ = np.histogram(get_x(np.arange(begin, end)), [-np.inf, *EDGES, np.inf])
    return [*counts.tolist(), 0]


def start_stream(store, spec):
    store.register(spec, START_MS)
    end_offsets = EndOffsets("one", {0: 0}, START_MS, START_MS)
    store.update_state(spec, lambda state: sync_partitions(state, end_offsets, {0: 0}))


def make_event(offset):
    lot = f"lot {offset // ROWS_PER_HOUR}"
    return {"x": int(get_x(offset)), "kind": "ab"[offset % 2], "lot": lot}


def commit_records(store, spec, begin, end, make_event=make_event):
    """Count and commit the records from offset `begin` to `end` of the only partition."""
    times_ms = START_MS + np.arange(begin, end) * (HOUR_MS // ROWS_PER_HOUR)
    now_ms = int(times_ms[-1])
    payloads = [json.dumps(make_event(offset)).encode() for offset in range(begin, end)]
    decoder = RecordDecoder(MonitorConfig(**SETTINGS), spec.input_schema)
    aggregator = LocalAggregator(spec)
    aggregator.reset(store.read_state(spec))
    aggregator.add_batch(decoder.decode(payloads, timestamps_ms=times_ms).rows, times_ms, now_ms)
    end_offsets = EndOffsets("one", {0: end}, now_ms, START_MS)
    return checkpoint.commit_checkpoint(
        store, spec, aggregator.aggregate, {0: OffsetRange(begin, end)}, end_offsets, now_ms
    )


def list_dumped_versions():
    return sorted(int(path.stem.removeprefix("version_")) for path in DUMP_DIRECTORY.glob("*.sql"))


def write_dump():
    spec = make_monitor_spec()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "store.db")
        with closing(StateStore(f"sqlite:///{path}")) as store:
            start_stream(store, spec)
            for begin in range(0, DUMPED_ROW_COUNT, 100):
                commit_records(store, spec, begin, begin + 100)
        with closing(sqlite3.connect(path)) as connection:
            dump = "\n".join(connection.iterdump()) + "\n"
    (DUMP_DIRECTORY / f"version_{migrations.get_latest_version()}.sql").write_text(dump)


if __name__ == "__main__":
    write_dump()
