"""The checkpoint loop: it polls one source and checkpoints its monitors, through any outage."""

import math
import random
import threading
from collections.abc import Collection, Sequence
from dataclasses import replace
from logging import ERROR, INFO, WARNING

from stream_psi import clock
from stream_psi.errors import InputError
from stream_psi.logs import RateLimitedLogger, format_error_location, log_event
from stream_psi.runtime.health import Health
from stream_psi.runtime.source import MonitorUnavailableError, Source, SourceUnavailableError
from stream_psi.runtime.task import MonitorTask
from stream_psi.store.database import StoreUnavailableError
from stream_psi.streaming.offsets import OffsetConflictError
from stream_psi.timeouts import DEFAULT_TIMEOUTS, Timeouts

# A checkpoint costs a few milliseconds whatever it stores, so in a large fleet the monitors take
# turns. These are the checkpoints in each interval, unless a monitor would wait too long.
_ACTIVE_CHECKPOINT_COUNT = 20
_IDLE_CHECKPOINT_COUNT = 8
_SHARED_ERRORS = (SourceUnavailableError, StoreUnavailableError, InputError)


class Worker:
    """Runs `source` for `tasks`. The caller starts a thread on `run`.

    Args:
        source: Delivers the rows of every task.
        tasks: The monitors.
        timeouts: The checkpoint intervals and the retry delay.

    Attributes:
        store_lock: Held while the worker opens the source or checkpoints.
    """

    def __init__(
        self, source: Source, tasks: Sequence[MonitorTask], timeouts: Timeouts = DEFAULT_TIMEOUTS
    ) -> None:
        self._source = source
        self._tasks = tasks
        self._timeouts = timeouts
        # Looked up in the module now, because gevent replaces these classes after import.
        self.store_lock = threading.Lock()
        self._stop_event = threading.Event()
        self._logger = RateLimitedLogger(2)
        self._shared_health = Health(clock.monotonic_ms())
        self._outage_cause: str | None = None
        self._ready_tasks: set[MonitorTask] = set()
        self._retry_times_ms: dict[MonitorTask, float] = {}

    def run(self) -> None:
        """Count until `stop`, then checkpoint once more. During an outage, return without that."""
        while True:
            try:
                self._run_source()
                return
            except Exception as error:
                self._record_outage(error)
            finally:
                self._source.close()
            if self._stop_event.wait(self._timeouts.retry_s):
                return

    def stop(self) -> None:
        """Make `run` return once the current poll has ended."""
        self._stop_event.set()

    def get_health(self) -> dict[str, Health]:
        """Return the health of each monitor, by name. Any thread may call this."""
        shared = self._shared_health
        if shared.error:
            return {task.spec.name: shared for task in self._tasks}
        return {
            task.spec.name: replace(
                shared,
                error=task.error,
                broker_up=task.has_topic,
                lag=task.lag,
                is_isolated=bool(task.error),
            )
            for task in self._tasks
        }

    def _run_source(self) -> None:
        with self.store_lock:
            self._source.open(self._checkpoint_all)
        self._checkpoint_all()
        interval_ms = self._timeouts.checkpoint_interval_s * 1000
        due_ms = clock.monotonic_ms() + interval_ms
        while not self._stop_event.is_set():
            tasks = self._source.poll(max(due_ms - clock.monotonic_ms(), 0) / 1000)
            now_ms = clock.monotonic_ms()
            if self._retry_times_ms:
                retries = [task for task, at_ms in self._retry_times_ms.items() if at_ms <= now_ms]
                tasks = {*tasks, *retries}
            if now_ms >= due_ms:
                self._checkpoint({*tasks, *self._select_due_tasks()})
                due_ms = clock.monotonic_ms() + interval_ms
            elif tasks:
                self._checkpoint(tasks)
        self._checkpoint(list(filter(self._source.has_uncommitted_records, self._tasks)))

    def _select_due_tasks(self) -> list[MonitorTask]:
        """Return the active tasks and the idle tasks that have waited longest."""
        active_tasks: list[MonitorTask] = []
        idle_tasks: list[MonitorTask] = []
        for task in sorted(self._tasks, key=lambda task: task.checkpoint_ms):
            is_active = task.error or self._source.has_uncommitted_records(task)
            (active_tasks if is_active else idle_tasks).append(task)
        timeouts = self._timeouts
        due_tasks = []
        for tasks, count, max_interval_s in (
            (active_tasks, _ACTIVE_CHECKPOINT_COUNT, timeouts.max_checkpoint_interval_s),
            (idle_tasks, _IDLE_CHECKPOINT_COUNT, timeouts.max_idle_checkpoint_interval_s),
        ):
            min_count = math.ceil(len(tasks) * timeouts.checkpoint_interval_s / max_interval_s)
            due_tasks += tasks[: max(count, min_count)]
        return due_tasks

    def _checkpoint_all(self) -> None:
        self._checkpoint(self._tasks)

    def _checkpoint(self, tasks: Collection[MonitorTask]) -> None:
        with self.store_lock:
            self._source.refresh_progress(tasks)
            for task in tasks:
                self._checkpoint_task(task)
        # A failure that recurs at each `open`, such as a denied group, must not look healthy in
        # between.
        if self._outage_cause and self._source.is_connected():
            self._outage_cause = None
        error = self._outage_cause and f"reconnecting after: {self._outage_cause}"
        self._shared_health = Health(clock.monotonic_ms(), error, broker_up=True)
        if not error:
            for task in tasks:
                if not task.error and task not in self._ready_tasks:
                    self._ready_tasks.add(task)
                    log_event(INFO, "ready", monitor=task.spec.name, lag=task.lag)

    def _checkpoint_task(self, task: MonitorTask) -> None:
        task.checkpoint_ms = clock.monotonic_ms()
        task.has_topic = self._source.has_topic(task)
        self._retry_times_ms.pop(task, None)
        try:
            checkpoint = task.commit(self._source.prepare_checkpoint(task))
            status = self._source.notify_checkpoint_complete(task, checkpoint)
            task.logger.log_checkpoint(checkpoint, status.lag)
        except Exception as error:
            self._source.notify_checkpoint_aborted(task, error)
            if isinstance(error, _SHARED_ERRORS):
                raise
            self._record_task_failure(task, error)
            return
        task.lag = status.lag
        self._set_task_error(task, "monitor_unavailable", status.error)

    def _record_task_failure(self, task: MonitorTask, error: Exception) -> None:
        if isinstance(error, OffsetConflictError):
            # Replicas of two configs compete for the monitors that both have. On a fixed schedule
            # one worker would always lose, and a partition that only losers own would stall.
            delay_ms = random.random() * self._timeouts.checkpoint_interval_s * 1000
            self._retry_times_ms[task] = clock.monotonic_ms() + delay_ms
            task.logger.log_failure(WARNING, "resuming_from_store", str(error))
            return
        task.lag = None
        if isinstance(error, MonitorUnavailableError):
            self._set_task_error(task, "monitor_unavailable", str(error))
        else:
            self._set_task_error(task, "internal_error", format_error_location(error))

    def _set_task_error(self, task: MonitorTask, event: str, cause: str | None) -> None:
        task.error = cause
        if cause:
            self._ready_tasks.discard(task)
            task.logger.log_failure(ERROR, event, cause)

    def _record_outage(self, error: Exception) -> None:
        fields = {"monitor": self._tasks[0].spec.name} if len(self._tasks) == 1 else {}
        if isinstance(error, OffsetConflictError):
            # Not an outage: one topic's recreation must not make every monitor unready.
            event = "resuming_from_store"
            self._logger.log(event, WARNING, event, 1, **fields, cause=error, next="retrying")
            self._shared_health = replace(self._shared_health, heartbeat_ms=clock.monotonic_ms())
            return
        cause = str(error)
        is_broker_up = True
        is_store_up = True
        if isinstance(error, SourceUnavailableError):
            event = "broker_unavailable"
            is_broker_up = False
        elif isinstance(error, _SHARED_ERRORS):
            event = "store_unavailable"
            is_broker_up = self._source.is_reachable()
            is_store_up = False
        else:
            event = "internal_error"
            cause = format_error_location(error)
        self._logger.log(event, ERROR, event, 1, **fields, cause=cause, next="retrying")
        self._outage_cause = cause
        self._ready_tasks.clear()
        self._shared_health = Health(clock.monotonic_ms(), cause, is_broker_up, is_store_up)
