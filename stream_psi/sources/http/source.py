"""The `Source` whose messages are HTTP requests.

A request is answered only after the transaction that stores it, so nothing is buffered across a
failure: the client retries, and its key shows whether the first attempt was stored. Requests
that arrive during one transaction share the next.

All replicas count into one partition whose offset never moves. No replica holds rows that it
has acknowledged, so none has to hold the watermark back.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import override

from sqlalchemy import Connection

from stream_psi import clock
from stream_psi.data.timezones import MINUTE_MS
from stream_psi.formats import DecoderUnavailableError
from stream_psi.runtime.source import (
    MonitorUnavailableError,
    PendingCheckpoint,
    Source,
    SourceStatus,
)
from stream_psi.runtime.task import MonitorTask
from stream_psi.sources.http.request_counter import CountedRequests, RequestCounter
from stream_psi.sources.http.request_queue import IngestRequest, RequestQueue, refuse_requests
from stream_psi.store import request_keys
from stream_psi.store.checkpoint import Checkpoint
from stream_psi.streaming.offsets import OffsetConflictError, add_writer
from stream_psi.streaming.watermark import EndOffsets

_SOURCE_ID = "http"  # Stored as the stream's topic id.
_PARTITION = 0
_KEY_EXPIRY_INTERVAL_MS = MINUTE_MS


class HttpSource(Source):
    """Checkpoints the queued requests of every monitor with `source: http`.

    Args:
        queue: The requests.
        counters: The counter of each monitor.
    """

    def __init__(self, queue: RequestQueue, counters: Mapping[MonitorTask, RequestCounter]) -> None:
        self._queue = queue
        self._counters = counters
        self._tasks = {task.spec.name: task for task in counters}
        self._opened_ms = 0
        self._registered_tasks: set[MonitorTask] = set()
        self._keys_expired_ms = dict.fromkeys(counters, 0)
        self._is_stopping = False
        # Of the checkpoint in progress.
        self._requests: list[IngestRequest] = []
        self._counted: CountedRequests | None = None

    def prepare_to_stop(self) -> None:
        """End the current poll, and leave waiting requests to the next source. Thread-safe."""
        self._is_stopping = True
        self._queue.interrupt()

    @override
    def open(self, checkpoint_all: Callable[[], None]) -> None:
        self._opened_ms = clock.now_ms()
        self._registered_tasks.clear()

    @override
    def poll(self, timeout_s: float) -> Collection[MonitorTask]:
        return [self._tasks[name] for name in self._queue.wait(timeout_s) if name in self._tasks]

    @override
    def has_uncommitted_records(self, task: MonitorTask) -> bool:
        return self._queue.has_requests(task.spec.name)

    @override
    def prepare_checkpoint(self, task: MonitorTask) -> PendingCheckpoint:
        # Read before the queue is emptied: every request received before this time is included.
        now_ms = clock.now_ms()
        self._requests = self._queue.take(task.spec.name)
        if task not in self._registered_tasks:  # Not in `open`, where a failure stops all tasks.
            self._register_task(task, now_ms)
        stored_keys = set()
        if keys := {request.key for request in self._requests if request.key}:
            with task.store.database.begin_read() as connection:
                stored_keys = request_keys.find_stored_keys(connection, task.spec.name, keys)
        try:
            self._counted = self._counters[task].count_requests(self._requests, stored_keys)
        except DecoderUnavailableError as error:
            raise MonitorUnavailableError(str(error)) from None
        return PendingCheckpoint(
            self._counted.aggregate,
            offset_ranges={},
            end_offsets=EndOffsets(_SOURCE_ID, {_PARTITION: 0}, now_ms, self._opened_ms),
            on_lock=partial(self._write_keys, task, self._counted.new_keys),
        )

    @override
    def notify_checkpoint_complete(self, task: MonitorTask, checkpoint: Checkpoint) -> SourceStatus:
        assert self._counted is not None
        outcomes = self._counted.outcomes
        self._counters[task].state = checkpoint.state
        deferred = [request for request in self._end_checkpoint() if request not in outcomes]
        self._queue.put(task.spec.name, deferred, first=True)
        for request, outcome in outcomes.items():
            request.outcome.set_result(outcome)
        return SourceStatus()

    @override
    def notify_checkpoint_aborted(self, task: MonitorTask, error: Exception) -> None:
        requests = self._end_checkpoint()
        if isinstance(error, OffsetConflictError):
            self._queue.put(task.spec.name, requests, first=True)
        else:
            # The error's text names the store or the registry. It goes to the log only.
            refuse_requests(requests, "the request may not have been stored")

    @override
    def close(self) -> None:
        if not self._is_stopping:
            for name in self._tasks:
                refuse_requests(self._queue.take(name), "the store is unavailable")

    def _register_task(self, task: MonitorTask, now_ms: int) -> None:
        task.store.register(task.spec, now_ms, activate=False)
        self._counters[task].state = task.store.update_state(
            task.spec, lambda state: add_writer(state, _SOURCE_ID, _PARTITION, 0, now_ms)
        )
        self._registered_tasks.add(task)

    def _end_checkpoint(self) -> list[IngestRequest]:
        requests = self._requests
        self._requests = []
        self._counted = None
        return requests

    def _write_keys(self, task: MonitorTask, keys: set[str], connection: Connection) -> None:
        now_ms = clock.now_ms()
        request_keys.insert_keys(connection, task.spec.name, keys, now_ms)
        if abs(now_ms - self._keys_expired_ms[task]) >= _KEY_EXPIRY_INTERVAL_MS:
            self._keys_expired_ms[task] = now_ms
            request_keys.delete_expired_keys(connection, task.spec.name, now_ms)
