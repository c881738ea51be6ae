"""All that a `Monitor` has in one process: its buffer, its connections and its thread."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import replace
from logging import ERROR
from multiprocessing import parent_process

from stream_psi import clock
from stream_psi.logs import log_event
from stream_psi.runtime.health import STARTING, Health
from stream_psi.runtime.task import MonitorTask
from stream_psi.runtime.worker import Worker
from stream_psi.sources.push import sigterm
from stream_psi.sources.push.source import PushSource
from stream_psi.store.database import StoreUnavailableError
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.monitor_spec import MonitorSpec

FLUSH_TIMEOUT_S = 10.0

# This runs before weakref's exit hook, which importing SQLAlchemy has registered. That hook fails
# if a writer thread checks out a connection meanwhile.
atexit.register(sigterm.run_stop_callbacks)


class ProcessWriter:
    """Runs the checkpoint loop of a `PushSource` on a background thread.

    The thread starts on first use, so a server's master process, which only forks, has none.
    Threads, locks and queues are looked up in their modules, where gevent replaces them.

    Args:
        spec: The monitor.
        url: The store's URL.
        must_activate: Whether `spec` still has to be made the monitor's current one.

    Attributes:
        buffer: Receives the rows.
        store: This process's own connections.
        read_lock: Must be held while reading `store`, so that a fork does not copy a connection.
        is_started: Whether the thread was started.
    """

    def __init__(self, spec: MonitorSpec, url: str, must_activate: bool) -> None:
        self.store = StateStore(url)
        self._task = MonitorTask(spec, self.store)
        self._source = PushSource(self._task, must_activate)
        self._worker = Worker(self._source, [self._task])
        self.buffer = self._source.buffer
        self.read_lock = threading.Lock()
        self.is_started = False
        self._started_ms = clock.monotonic_ms()
        self._is_stopped = False
        self._final_flush = threading.Event()
        self._state_lock = threading.Lock()
        self._thread = threading.Thread(
            target=self._run, name=f"stream-psi {spec.name}", daemon=True
        )

    def start(self) -> None:
        """Start the thread, unless it was started or stopped before."""
        with self._state_lock:
            if self.is_started or self._is_stopped:
                return
            self._started_ms = clock.monotonic_ms()
            self._thread.start()
            self.is_started = True
            sigterm.register_stop_callback(self._stop_at_exit)
            if parent_process():  # multiprocessing clears the exit hooks in a child.
                atexit.register(sigterm.run_stop_callbacks)

    def get_health(self) -> dict[str, Health]:
        """Return the monitor's health by its name."""
        name = self._task.spec.name
        health = self._worker.get_health()[name]
        if health.error == STARTING:  # Rows are accepted from the start, so this is not stale.
            health = replace(health, error=None, heartbeat_ms=self._started_ms)
        return {name: health}

    def flush(self, timeout_s: float) -> bool:
        """Wait until all buffered rows are stored. Return False after `timeout_s` seconds."""
        self.start()
        stored = threading.Event()
        self._source.request_checkpoint(stored)
        return stored.wait(timeout_s)

    def stop(self, timeout_s: float) -> bool:
        """Flush, release the lease and end the thread. Return whether all rows are stored."""
        with self._state_lock:
            if self.is_started and not self._is_stopped:
                self._stop_thread(timeout_s)
            self._is_stopped = True
            return not self.is_started or self._final_flush.is_set()

    @contextmanager
    def disconnect(self) -> Iterator[None]:
        """Close the connections for the duration of a fork.

        A child that inherits an open SQLite file believes that it holds the file's locks too.
        """
        with self._worker.store_lock, self.read_lock:
            self.store.close()
            yield

    def _stop_thread(self, timeout_s: float) -> None:
        self._source.request_checkpoint(self._final_flush)
        is_stored = self._final_flush.wait(timeout_s)
        self._worker.stop()
        self._source.request_checkpoint()  # Ends the current poll.
        if is_stored:
            self._thread.join(timeout_s)
        else:
            for name, health in self.get_health().items():
                cause = health.error or "the store is slow"
                log_event(ERROR, "rows_not_stored", monitor=name, cause=cause)
        sigterm.unregister_stop_callback(self._stop_at_exit)

    def _stop_at_exit(self) -> None:
        self.stop(FLUSH_TIMEOUT_S)

    def _run(self) -> None:
        self._worker.run()
        # If this fails, the other processes wait until the lease expires.
        with self._worker.store_lock, suppress(StoreUnavailableError):
            self._source.lease.release()
        self.store.close()
