"""A small baseline, rows like it, and an independent count of them."""

import threading

import numpy as np
from prometheus_client import CollectorRegistry

from stream_psi import Baseline
from stream_psi.store import checkpoint
from stream_psi.store.database import StoreUnavailableError

EDGES = [-1.0, 0.0, 1.0]
LEVELS = ["a", "b", "c"]
DAY_MS = 86_400_000
START_MS = 1_700_006_400_000  # Midnight of 2023-11-15, UTC.


def make_columns(row_count, seed=0, shift=0.0):
    random = np.random.default_rng(seed)
    return {
        "x": random.normal(shift, 1, row_count),
        "kind": random.choice(LEVELS, row_count, p=[0.5, 0.3, 0.2]),
    }


def make_day(day_index, row_count, seed=0, shift=0.0):
    """Return columns whose rows are spread over one day, with their times in `at`."""
    times_ms = START_MS + day_index * DAY_MS + np.arange(row_count) * (DAY_MS // row_count)
    return make_columns(row_count, seed, shift) | {"at": times_ms}


def make_baseline():
    return Baseline.fit(make_columns(5000, seed=99), edges={"x": EDGES})


def to_dicts(table):
    rows = zip(*(column.tolist() for column in table.values()), strict=True)
    return [dict(zip(table, row, strict=True)) for row in rows]


def select_rows(table, selection):
    return {name: column[selection] for name, column in table.items()}


def count_with_numpy(table):
    """Return the expected result of `get_counts`, with the empty (other) and (missing) bins."""
    x_counts = np.histogram(table["x"], [-np.inf, *EDGES, np.inf])[0].tolist()
    kind_counts = [int((table["kind"] == level).sum()) for level in LEVELS]
    return {"x": [*x_counts, 0], "kind": [*kind_counts, 0, 0]}


def get_counts(report):
    return {
        name: [bin_report["current_count"] for bin_report in feature["bins"]]
        for name, feature in report["features"].items()
    }


def fail_first_commit(monkeypatch, is_committed):
    """Lose the connection in the first commit of rows. The returned event is set when it is."""
    commit = checkpoint.commit_checkpoint
    failed = threading.Event()

    def lose_connection(store, spec, aggregate, *rest):
        if failed.is_set() or not aggregate.row_count:
            return commit(store, spec, aggregate, *rest)
        failed.set()
        if is_committed:
            commit(store, spec, aggregate, *rest)
        raise StoreUnavailableError("the connection was lost")

    monkeypatch.setattr(checkpoint, "commit_checkpoint", lose_connection)
    return failed


class Registry(CollectorRegistry):
    def get_value(self, name, monitor="model", **labels):
        """Return one sample of `stream_psi_NAME`. With `monitor=None` it has no such label."""
        if monitor:
            labels["monitor"] = monitor
        return self.get_sample_value(f"stream_psi_{name}", labels)
