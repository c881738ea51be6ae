"""One process's membership among those that count into a stream.

Each process takes the role of a Kafka partition. Its offset is the time up to which its rows are
stored, and every partition ends a few seconds ago. The service's own rules then give two
guarantees. A process whose commits are overdue holds the watermark back, so that no other closes
a window without its rows. And after a commit with an unknown outcome, the stored offset shows
whether it happened.
"""

import secrets
from collections import deque
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

from stream_psi import clock
from stream_psi.runtime.source import PendingCheckpoint
from stream_psi.store.state_store import StateStore
from stream_psi.streaming import offsets
from stream_psi.streaming.accumulator import RECENT_EVENT_COUNT, LocalAggregate
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.offsets import DEPARTED_PARTITION, OffsetRange
from stream_psi.streaming.state import DataLossInterval, PartitionState, StreamState
from stream_psi.streaming.watermark import EndOffsets

OVERDUE_MS = 3000
LEASE_TIMEOUT_MS = 90_000  # Under the two minutes without progress of DriftMonitorStalled.
_SOURCE_ID = "in-process"  # Stored as the stream's topic id.
_MAX_REMEMBERED_COMMITS = 3600


class LostRows(NamedTuple):
    """Rows that will never be stored, and the range of their event times."""

    row_count: int
    start_ms: int
    end_ms: int

    def merge(self, other: LostRows | None) -> LostRows:
        """Return the total of these rows and `other`."""
        if other is None:
            return self
        return LostRows(
            self.row_count + other.row_count,
            min(self.start_ms, other.start_ms),
            max(self.end_ms, other.end_ms),
        )


@dataclass(slots=True)
class _PendingCommit:
    aggregate: LocalAggregate
    end_offset: int
    is_outcome_unknown: bool = False


class WriterLease:
    """Keeps this process listed in the store, and stores each aggregate exactly once.

    A method that uses the store may raise StoreUnavailableError. Nothing is lost by that.

    Args:
        spec: The monitor.
        store: This process's store.
    """

    def __init__(self, spec: MonitorSpec, store: StateStore) -> None:
        self._spec = spec
        self._store = store
        self._partition = secrets.randbits(48) + 1
        self._state: StreamState | None = None  # None while the stored offset is unknown.
        self._pending: _PendingCommit | None = None
        self._lost_rows: LostRows | None = None
        # The end offset and rows of recent commits, in case a failover undoes them.
        self._commits: deque[tuple[int, LostRows]] = deque(maxlen=_MAX_REMEMBERED_COMMITS)
        self._reachable_since_ms = clock.now_ms()
        self._recovered_ms = 0

    @property
    def has_pending_commit(self) -> bool:
        """Whether a staged aggregate still has to be stored."""
        return self._pending is not None

    def record_loss(self, lost_rows: LostRows | None) -> None:
        """Add `lost_rows` to the stream's losses at the next `recover`."""
        if lost_rows:
            self._lost_rows = lost_rows.merge(self._lost_rows)

    def record_store_recovery(self) -> None:
        """Give the other processes a full lease from now on: they could not commit either."""
        self._reachable_since_ms = self._recovered_ms = clock.now_ms()

    def recover(self) -> StreamState:
        """Renew the lease if needed, resolve a failed commit, and return a copy of the state."""
        state = self._state
        if state is None or self._lost_rows or self._find_expired_writers(state):
            self._state = None
            state = self._state = self._store.update_state(self._spec, self._renew_lease)
            self._lost_rows = None
        return deepcopy(state)

    def stage(self, aggregate: LocalAggregate, observed_until_ms: int) -> None:
        """Make `aggregate` the pending commit. Call `recover` first.

        Args:
            aggregate: The counts of all rows observed since the previous commit.
            observed_until_ms: A time before which no row remains in the buffer.
        """
        if times_ms := aggregate.recent_event_times_ms.pop(0, None):
            if not self._spec.time.field:
                # The clock's own timestamps have no outliers, so the newest one alone is progress.
                times_ms = times_ms[-1:] * RECENT_EVENT_COUNT
            aggregate.recent_event_times_ms[self._partition] = times_ms
        assert self._state is not None
        offset = self._state.partitions[self._partition].offset
        self._pending = _PendingCommit(aggregate, max(observed_until_ms, offset + 1))

    def begin_commit(self, *, is_flush: bool) -> PendingCheckpoint:
        """Return the pending commit. Its outcome is unknown until it is confirmed or refused.

        Args:
            is_flush: Whether the application has asked for it, which marks the end of a job.
        """
        state = self._state
        pending = self._pending
        assert state is not None
        assert pending is not None
        self._state = None
        pending.is_outcome_unknown = True
        due_ms = clock.now_ms() - OVERDUE_MS
        ends = dict.fromkeys(state.partitions, due_ms) | {DEPARTED_PARTITION: 0}
        offset = state.partitions[self._partition].offset
        return PendingCheckpoint(
            deepcopy(pending.aggregate),
            {self._partition: OffsetRange(offset, pending.end_offset)},
            EndOffsets(_SOURCE_ID, ends, due_ms, self._reachable_since_ms, is_flush=is_flush),
        )

    def confirm_commit(self, state: StreamState) -> None:
        """Record that the pending commit is stored, and resulted in `state`."""
        self._state = deepcopy(state)
        self._complete_pending()

    def refuse_commit(self) -> None:
        """Record that the pending commit was certainly not stored."""
        if self._pending:
            self._pending.is_outcome_unknown = False

    def release(self) -> None:
        """Remove this process from the store, so that no other process waits for it."""
        self._store.update_state(
            self._spec, lambda state: offsets.remove_writer(state, self._partition, clock.now_ms())
        )

    def _renew_lease(self, state: StreamState) -> None:
        now_ms = clock.now_ms()
        self._reconcile_commits(state.partitions.get(self._partition))
        for partition in self._find_expired_writers(state):
            self._expire_writer(state, partition, now_ms)
        offset = self._pending.end_offset - 1 if self._pending else now_ms
        offsets.add_writer(state, _SOURCE_ID, self._partition, offset, now_ms)
        if lost := self._lost_rows:
            interval = DataLossInterval(start_ms=lost.start_ms, end_ms=lost.end_ms, partitions=[])
            offsets.record_loss(state, lost.row_count, interval)

    def _expire_writer(self, state: StreamState, partition: int, now_ms: int) -> None:
        """Remove a writer that died, and mark the window of the rows that it may have held."""
        writer = state.partitions[partition]
        if writer.recent_event_times_ms:
            time_ms = writer.recent_event_times_ms[-1] if self._spec.time.field else writer.offset
            interval = DataLossInterval(start_ms=time_ms, end_ms=time_ms, partitions=[])
            offsets.record_loss(state, 0, interval)  # Their number is unknown.
        offsets.remove_writer(state, partition, now_ms)

    def _reconcile_commits(self, stored: PartitionState | None) -> None:
        """Compare this process's commits with its `stored` partition, which may be gone."""
        pending = self._pending
        if stored is None:
            self._commits.clear()
            if pending and pending.is_outcome_unknown:
                # Only the offset could show the outcome. Losing the rows beats counting twice.
                self._pending = None
                self.record_loss(_summarize_rows(pending.aggregate))
            return
        if pending and stored.offset == pending.end_offset:
            self._complete_pending()
        while self._commits and self._commits[-1][0] > stored.offset:
            self.record_loss(self._commits.pop()[1])  # A failover or a restore has undone it.

    def _complete_pending(self) -> None:
        if self._pending and (rows := _summarize_rows(self._pending.aggregate)):
            self._commits.append((self._pending.end_offset, rows))
        self._pending = None

    def _find_expired_writers(self, state: StreamState) -> list[int]:
        cutoff_ms = clock.now_ms() - LEASE_TIMEOUT_MS
        return [
            partition
            for partition, stored in state.partitions.items()
            if partition not in (self._partition, DEPARTED_PARTITION)
            and max(stored.offset, stored.last_progress_ms, self._recovered_ms) < cutoff_ms
        ]


def _summarize_rows(aggregate: LocalAggregate) -> LostRows | None:
    """Return what to record if the rows of `aggregate` are lost."""
    accumulators = [*window.values() for window in aggregate.accumulators.values()]
    if not accumulators:
        return None
    return LostRows(
        aggregate.row_count,
        min(accumulator.first_ms for accumulator in accumulators),
        max(accumulator.last_ms for accumulator in accumulators),
    )
