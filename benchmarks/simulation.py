"""The service's aggregator and store on a simulated clock, so that months pass in seconds."""

import numpy as np

from benchmarks.figures import require
from benchmarks.workload import START_MS, Workload
from stream_psi.config import Config
from stream_psi.config.monitor_spec import load_monitor_spec
from stream_psi.data.batch import RowBatch
from stream_psi.store.checkpoint import commit_checkpoint
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.local_aggregator import LocalAggregator
from stream_psi.streaming.offsets import OffsetRange, sync_partitions
from stream_psi.streaming.watermark import EndOffsets


class Simulation:
    """One worker on one partition, which starts empty. Each step adds all the workload's rows.

    Args:
        url: The store's URL.
        workload: The rows and their baseline.
        start_ms: The initial simulated time.
        settings: Keys of the monitor's config.
    """

    def __init__(
        self, url: str, workload: Workload, start_ms: int = START_MS, **settings: object
    ) -> None:
        monitors = {"m": workload.make_monitor_config(**settings)}
        self.spec = load_monitor_spec(Config.model_validate({"monitors": monitors}), "m")
        self.store = StateStore(url)
        self.row_count = 0
        self._aggregator = LocalAggregator(self.spec)
        self._columns = {name: [row[name] for row in workload.rows] for name in workload.rows[0]}
        self._step_row_count = len(workload.rows)
        self._start_ms = start_ms
        self._now_ms = start_ms
        self.store.register(self.spec, start_ms)
        self.store.update_state(
            self.spec, lambda state: sync_partitions(state, self._get_end_offsets(), {0: 0})
        )

    def run_step(self, length_ms: int, **extra_columns: list) -> None:
        """Count one step's rows, spread over `length_ms`, and commit them."""
        self.count_rows(length_ms, **extra_columns)
        self.commit()

    def count_rows(self, length_ms: int, **extra_columns: list) -> None:
        size = self._step_row_count
        times_ms = self._now_ms + np.arange(size) * length_ms // size
        self._now_ms += length_ms
        self.row_count += size
        rows = RowBatch(size, self._columns | extra_columns)
        self._aggregator.add_batch(rows, times_ms, self._now_ms)

    def commit(self) -> None:
        offset_ranges = {0: OffsetRange(self.row_count - self._step_row_count, self.row_count)}
        aggregate = self._aggregator.aggregate
        state = commit_checkpoint(
            self.store, self.spec, aggregate, offset_ranges, self._get_end_offsets(), self._now_ms
        ).state
        require(
            state.row_count == self.row_count,
            f"expected {self.row_count} stored rows, got {state.row_count}",
        )
        self._aggregator.reset(state)

    def _get_end_offsets(self) -> EndOffsets:
        return EndOffsets("simulated", {0: self.row_count}, self._now_ms, self._start_ms)
