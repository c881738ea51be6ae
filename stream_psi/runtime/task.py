"""One monitor inside a worker: its checkpoint transaction and its own health."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sqlalchemy import Connection

from stream_psi import clock
from stream_psi.runtime.task_logger import TaskLogger
from stream_psi.store import checkpoint
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.accumulator import LocalAggregate
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.offsets import OffsetRange
from stream_psi.streaming.state import StreamState
from stream_psi.streaming.watermark import EndOffsets


@dataclass(slots=True)
class PendingCheckpoint:
    """What a source hands over for one transaction. `commit_checkpoint` describes the fields."""

    aggregate: LocalAggregate
    offset_ranges: Mapping[int, OffsetRange]
    end_offsets: EndOffsets
    previous_state: StreamState | None = None
    leader_epochs: Mapping[int, int] | None = None
    on_lock: Callable[[Connection], None] | None = None


class MonitorTask:
    """A monitor that a `Worker` checkpoints.

    Args:
        spec: The monitor.
        store: The store that holds its counts and offsets.

    Attributes:
        error: Why this monitor is not counting, apart from an outage of the whole worker.
        has_topic: False while the broker answers that the monitor's topic is absent or denied.
        lag: The source's lag at the last checkpoint, if it is known.
        checkpoint_ms: The monotonic time of the last attempt at a checkpoint.
    """

    def __init__(self, spec: MonitorSpec, store: StateStore) -> None:
        self.spec = spec
        self.store = store
        self.logger = TaskLogger(spec)
        self.error: str | None = None
        self.has_topic = True
        self.lag: int | None = None
        self.checkpoint_ms = 0

    def commit(self, pending: PendingCheckpoint) -> checkpoint.Checkpoint:
        """Store `pending` in one transaction. Raises what `commit_checkpoint` raises."""
        return checkpoint.commit_checkpoint(
            self.store,
            self.spec,
            pending.aggregate,
            pending.offset_ranges,
            pending.end_offsets,
            clock.now_ms(),
            pending.previous_state,
            pending.leader_epochs,
            pending.on_lock,
        )
