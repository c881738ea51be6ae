"""`stream-psi run` as it ships, observed from outside: its log, its CPU time and its store."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import psutil
from sqlalchemy import select

from benchmarks.figures import require
from benchmarks.workload import TopicLoad
from stream_psi.config import load_config
from stream_psi.config.monitor_spec import load_monitor_spec
from stream_psi.store.schema import streams
from stream_psi.store.sql_window_store import SqlWindowStore, get_window_store_id
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.state import StreamState
from tests.servers.process import HOST, ROOT, fetch_url, reserve_port, wait_until


class BenchmarkService:
    """Entering it returns once partitions are assigned, which is where the peers' clocks start too.

    Args:
        load: The topic, and the settings of the monitor `m`.
        worker_count: The value of `--workers`.
        store: The store's URL. By default a new SQLite file.
        monitors: The settings of each monitor by name, instead of the one of `load`.
        checkout: The source tree to run. For another revision's, only the methods that read no
            more than the stored offsets and row counts work.
    """

    def __init__(
        self,
        load: TopicLoad,
        worker_count: int = 1,
        store: str | None = None,
        *,
        monitors: Mapping[str, dict] | None = None,
        checkout: Path = ROOT,
    ) -> None:
        self._load = load
        self._worker_count = worker_count
        self._checkout = checkout
        self._directory = tempfile.TemporaryDirectory()
        self._config_path = Path(self._directory.name, "config.yaml")
        self._log_path = self._config_path.with_name("log")
        port = reserve_port()
        self.url = f"http://{HOST}:{port}"
        settings = {
            "kafka": {"bootstrap_servers": load.bootstrap},
            "http": {"port": port},
            "store": {"url": store} if store else {},
            "monitors": monitors or {"m": load.monitor},
        }
        self._config_path.write_text(json.dumps(settings))
        self._config = load_config(self._config_path)
        self.spec = load_monitor_spec(self._config, next(iter(self._config.monitors)))
        self.store = StateStore(self._config.store.url.get_secret_value())

    def __enter__(self) -> Self:
        command = [sys.executable, "-m", "stream_psi", "run", "--config", self._config_path]
        with self._log_path.open("w") as log:
            self.process = psutil.Popen(
                [*command, f"--workers={self._worker_count}"],
                stderr=log,
                cwd=self._checkout,
                env=os.environ | {"PYTHONPATH": str(self._checkout)},
            )
        try:
            self.wait_until(
                lambda: self._log_path.read_text().count(" assigned ") >= self._worker_count,
                interval=0.005,
            )
        except BaseException:
            self.__exit__()
            raise
        self.start_cpu_s = self.get_cpu_s()
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.poll() is None:
            self.process.terminate()
        self.process.wait()
        self.store.close()
        self._directory.cleanup()

    def wait_until(self, condition: Callable[[], object], interval: float = 0.05) -> None:
        def check_condition() -> object:
            if self.process.poll() is not None:
                raise AssertionError(f"the service exited:\n{self._log_path.read_text()}")
            return condition()

        wait_until(check_condition, 300, self._log_path.read_text, interval)

    def wait_until_done(self) -> None:
        """Wait until every monitor has stored the load's messages."""
        self.wait_until(lambda: all(map(self._has_all_messages, self.read_offsets())), 0.1)

    def get_cpu_s(self) -> float:
        return get_process_cpu_s(self.process)

    def get_peak_mb(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def read_stored_states(self) -> list[dict]:
        """Return each monitor's state as stored JSON, whose keys are the same in every revision."""
        with self.store.database.begin_read() as connection:
            return [json.loads(state) for state in connection.scalars(select(streams.c.state))]

    def read_offsets(self) -> list[list[int]]:
        """Return each monitor's stored offsets."""
        return [
            [partition["cursor"] for partition in state["partitions"].values()]
            for state in self.read_stored_states()
        ]

    def load_state(self) -> StreamState:
        return self.store.read_state(self.spec)

    def is_done(self, state: StreamState) -> bool:
        return self._has_all_messages([partition.offset for partition in state.partitions.values()])

    def measure_rate(self) -> float:
        """Wait for the end, and return the messages a second between checkpoints of the backlog."""
        busy_states = []

        def record_state() -> bool:
            state = self.load_state()
            end_offset = self._load.message_count // len(state.partitions)
            if all(0 < partition.offset < end_offset for partition in state.partitions.values()):
                busy_states.append(state)
            return self.is_done(state)

        self.wait_until(record_state, interval=0.25)
        require(busy_states, "the topic was read before the first checkpoint; use more messages")
        rate = 0.0
        for partition, first in busy_states[0].partitions.items():
            last = busy_states[-1].partitions[partition]
            require(first.offset < last.offset, "the backlog ended too soon; use more messages")
            elapsed_ms = last.last_arrival_ms - first.last_arrival_ms
            rate += 1000 * (last.offset - first.offset) / elapsed_ms
        return rate

    def scrape(self) -> list[bytes]:
        """Return the series of /metrics."""
        lines = fetch_url(f"{self.url}/metrics").splitlines()
        return [line for line in lines if not line.startswith(b"#")]

    def measure_cpu_s(self, action: Callable[[], object], repeat_count: int = 1) -> float:
        """Return the service's CPU time during one call of `action`."""
        start_cpu_s = self.get_cpu_s()
        for _ in range(repeat_count):
            action()
        return (self.get_cpu_s() - start_cpu_s) / repeat_count

    def check_counts(self) -> None:
        """Require that the stored row count, and the first window's open counts, are numpy's."""
        row_count = self.read_stored_states()[0]["rows"]
        expected = self._load.row_count
        require(row_count == expected, f"{row_count} rows were stored, not {expected}")
        if self._checkout == ROOT:
            self.check_monitor_counts(self.spec.name, self._load.expected_counts)

    def check_monitor_counts(self, monitor: str, expected_counts: np.ndarray) -> None:
        """Require that the open counts of the first window of `monitor` are `expected_counts`."""
        spec = load_monitor_spec(self._config, monitor)
        with self.store.database.begin_read() as connection:
            store = SqlWindowStore(connection, get_window_store_id(spec, next(iter(spec.windows))))
            accumulators = store.get_accumulators(entry.key for entry in store.list_metadata())
            counts = sum(accumulator.counts[0] for accumulator in accumulators.values())
        is_exact = (counts[: len(expected_counts)] == expected_counts).all()
        require(is_exact, "the stored counts are not numpy's")

    def _has_all_messages(self, offsets: list[int]) -> bool:
        return sum(offsets) >= self._load.message_count


@dataclass(frozen=True)
class CountingCost:
    cpu_s: float  # From the assignment of partitions until the last row is in the store.
    start_cpu_s: float
    peak_mb: float


def measure_counting(load: TopicLoad, checkout: Path = ROOT) -> CountingCost:
    """Count `load` with the service in `checkout`, and verify the counts."""
    with BenchmarkService(load, checkout=checkout) as service:
        service.wait_until_done()
        cpu_s = service.get_cpu_s() - service.start_cpu_s
        cost = CountingCost(cpu_s, service.start_cpu_s, service.get_peak_mb())
        service.check_counts()
    return cost


def get_process_cpu_s(process: psutil.Process) -> float:
    """Return the CPU time of `process` and all its children, also those that have exited."""
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))
