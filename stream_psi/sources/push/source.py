"""The `Source` whose rows come from calls of `Monitor.observe` in this process."""

import queue
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import override

from stream_psi import clock
from stream_psi.runtime.source import PendingCheckpoint, Source, SourceStatus
from stream_psi.runtime.task import MonitorTask
from stream_psi.sources.push import sigterm
from stream_psi.sources.push.buffer import RowBuffer
from stream_psi.sources.push.writer_lease import WriterLease
from stream_psi.store.checkpoint import Checkpoint
from stream_psi.streaming.offsets import OffsetConflictError


class PushSource(Source):
    """Hands the buffered counts of one monitor to the checkpoint loop.

    Rows cannot be read again, so each aggregate is kept until the store is known to hold it.

    Args:
        task: The monitor and its store.
        must_activate: Whether the first `open` makes this spec the monitor's current one.

    Attributes:
        buffer: Receives the rows, from any thread.
        lease: This process's entry in the store.
    """

    def __init__(self, task: MonitorTask, must_activate: bool) -> None:
        self.buffer = RowBuffer(task.spec, self.request_checkpoint)
        self.lease = WriterLease(task.spec, task.store)
        self._task = task
        self._must_activate = must_activate
        self._has_opened = False
        self._requests: queue.SimpleQueue[threading.Event | None] = queue.SimpleQueue()
        self._waiting_events: list[threading.Event] = []  # Their rows may still be in the buffer.
        self._staged_events: list[threading.Event] = []  # Their rows are in the pending commit.
        self._stored_events: list[threading.Event] = []

    def request_checkpoint(self, stored: threading.Event | None = None) -> None:
        """Ask for a checkpoint now. `stored` is set once all rows observed so far are stored."""
        self._requests.put(stored)

    @override
    def open(self, checkpoint_all: Callable[[], None]) -> None:
        is_retry = self._has_opened
        self._has_opened = True
        self._task.store.register(self._task.spec, clock.now_ms(), activate=self._must_activate)
        self._must_activate = False
        if is_retry:
            self.lease.record_store_recovery()

    @override
    def poll(self, timeout_s: float) -> Collection[MonitorTask]:
        self._release_stored_events()
        sigterm.poll_signal()
        with suppress(queue.Empty):
            self._waiting_events += filter(None, [self._requests.get(timeout=timeout_s)])
            return [self._task]
        return []

    @override
    def prepare_checkpoint(self, task: MonitorTask) -> PendingCheckpoint:
        self.lease.record_loss(self.buffer.pop_dropped_rows())
        state = self.lease.recover()
        if not self.lease.has_pending_commit:
            while not self._requests.empty():
                self._waiting_events += filter(None, [self._requests.get()])
            self._staged_events += self._waiting_events
            self._waiting_events = []
            self.buffer.restore_state(state)
            observed_until_ms = clock.now_ms()
            self.lease.stage(self.buffer.drain(), observed_until_ms)
        else:
            self.request_checkpoint()  # For the rows that came after this retry's.
        return self.lease.begin_commit(is_flush=bool(self._staged_events))

    @override
    def notify_checkpoint_complete(self, task: MonitorTask, checkpoint: Checkpoint) -> SourceStatus:
        self.lease.confirm_commit(checkpoint.state)
        self.buffer.restore_state(checkpoint.state)
        self._stored_events += self._staged_events
        self._staged_events = []
        return SourceStatus()

    @override
    def notify_checkpoint_aborted(self, task: MonitorTask, error: Exception) -> None:
        if isinstance(error, OffsetConflictError):
            self.lease.refuse_commit()

    @override
    def close(self) -> None:
        self._release_stored_events()

    def _release_stored_events(self) -> None:
        """Not done at the commit itself: a scrape right after `flush` must see the new health."""
        while self._stored_events:
            self._stored_events.pop().set()
