"""Running a worker: on a thread of this process, or in each of several processes."""

import gc
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from logging import ERROR
from multiprocessing.connection import Connection
from threading import Event, Thread
from typing import Protocol

from stream_psi import clock
from stream_psi.logs import LOGGER, RateLimitedLogger, log_to_stderr
from stream_psi.memory import configure_allocator, release_memory
from stream_psi.runtime.health import Health, merge_health
from stream_psi.runtime.worker import Worker
from stream_psi.timeouts import Timeouts

# It must be picklable, because each worker process calls it.
type WorkerFactory = Callable[[], Worker]

_REPORT_INTERVAL_S = 0.5
# The messages of a batch are short-lived and form no cycles. At the default threshold every batch
# would trigger a collection.
_GC_THRESHOLD = 50_000


class WorkerPool(Protocol):
    """The workers of one config."""

    def start(self) -> None:
        """Start counting."""

    def restart_failed_workers(self) -> int:
        """Replace the workers that have died or are stuck, and return their number."""

    def get_health(self) -> dict[str, Health]:
        """Return the health of each monitor by name."""

    def stop(self) -> None:
        """Wait for each worker's last checkpoint, at most `shutdown_s`."""


class ThreadWorkerPool:
    """One worker on a thread.

    Args:
        worker: The worker.
        timeouts: Gives the shutdown timeout.
    """

    def __init__(self, worker: Worker, timeouts: Timeouts) -> None:
        self._worker = worker
        self._timeouts = timeouts
        self._thread = Thread(target=worker.run, name="worker", daemon=True)

    def start(self) -> None:
        release_memory()  # Otherwise the garbage of the pool before a reload would be frozen.
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)
        self._thread.start()

    def restart_failed_workers(self) -> int:
        return 0

    def get_health(self) -> dict[str, Health]:
        return self._worker.get_health()

    def stop(self) -> None:
        self._worker.stop()
        if self._thread.is_alive():
            self._thread.join(self._timeouts.shutdown_s)
        gc.unfreeze()


class ProcessWorkerPool:
    """Several processes, each with one worker.

    Args:
        create_worker: Called in each process, and once here, so that bad settings raise at once.
        process_count: The number of processes.
        timeouts: When a process counts as stuck, and the shutdown timeout.
    """

    def __init__(
        self, create_worker: WorkerFactory, process_count: int, timeouts: Timeouts
    ) -> None:
        self._create_worker = create_worker
        self._process_count = process_count
        self._timeouts = timeouts
        self._initial_health = create_worker().get_health()
        self._processes: list[_WorkerProcess] = []
        self._logger = RateLimitedLogger(10)

    def start(self) -> None:
        self._processes = [self._start_process() for _ in range(self._process_count)]

    def restart_failed_workers(self) -> int:
        restart_count = 0
        for index, worker in enumerate(self._processes):
            if cause := worker.get_failure():
                pid = worker.process.pid
                self._logger.log("worker", ERROR, "replacing_worker", pid=pid, cause=cause)
                worker.kill(timeout_s=0)
                self._processes[index] = self._start_process()
                restart_count += 1
        return restart_count

    def get_health(self) -> dict[str, Health]:
        reports = [worker.health for worker in self._processes] or [self._initial_health]
        return {name: merge_health([report[name] for report in reports]) for name in reports[0]}

    def stop(self) -> None:
        deadline = time.monotonic() + self._timeouts.shutdown_s + 1
        for worker in self._processes:
            worker.process.terminate()
        for worker in self._processes:
            worker.kill(max(deadline - time.monotonic(), 0))

    def _start_process(self) -> _WorkerProcess:
        health = dict.fromkeys(self._initial_health, Health(clock.monotonic_ms()))
        return _WorkerProcess(self._create_worker, health, self._timeouts)


class _WorkerProcess:
    def __init__(
        self, create_worker: WorkerFactory, health: dict[str, Health], timeouts: Timeouts
    ) -> None:
        self.health = health
        self._timeouts = timeouts
        # None while it starts: it holds no lock then, so only the liveness timeout applies.
        self._last_report_ms: int | None = None
        context = multiprocessing.get_context("spawn")  # librdkafka's threads do not survive fork.
        self._pipe, child_pipe = context.Pipe()
        self.process = context.Process(
            target=_run_worker_process, args=(child_pipe, LOGGER.level, timeouts), daemon=True
        )
        self.process.start()
        child_pipe.close()
        # Not an argument: `start` would block forever if the child died before it had read a large
        # baseline.
        self._sender = Thread(target=self._send_factory, args=(create_worker,), daemon=True)
        self._sender.start()

    def get_failure(self) -> str | None:
        """Read the pending health reports, and return why the process must be replaced, if so."""
        with suppress(EOFError, OSError):
            while self._pipe.poll():
                self.health = self._pipe.recv()
                self._last_report_ms = clock.monotonic_ms()
        if not self.process.is_alive():
            return f"it exited with status {self.process.exitcode}"
        now_ms = clock.monotonic_ms()
        # A frozen process may hold SQLite's write lock.
        if now_ms - (self._last_report_ms or now_ms) > self._timeouts.heartbeat_s * 1000:
            return f"it sent no health report for {self._timeouts.heartbeat_s:g} s"
        heartbeat_ms = min(health.heartbeat_ms for health in self.health.values())
        is_stuck = now_ms - heartbeat_ms > self._timeouts.liveness_s * 1000
        return "its loop is stuck" if is_stuck else None

    def kill(self, timeout_s: float) -> None:
        """Kill the process unless it exits within `timeout_s`."""
        self.process.join(timeout_s)
        self.process.kill()
        self.process.join()
        self._sender.join()
        self._pipe.close()

    def _send_factory(self, create_worker: WorkerFactory) -> None:
        with suppress(OSError):
            self._pipe.send(create_worker)


def _run_worker_process(pipe: Connection, log_level: int, timeouts: Timeouts) -> None:
    """Run until SIGTERM, or until `pipe` closes because the parent was killed."""
    stop_event = Event()  # Never waited on, so the signal handler cannot find its lock taken.
    signal.signal(signal.SIGTERM, lambda *_: stop_event.set())
    # A terminal sends these to the whole process group, and the parent acts on them.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    log_to_stderr(log_level)
    configure_allocator()
    create_worker = pipe.recv()
    pool = ThreadWorkerPool(create_worker(), timeouts)
    pool.start()
    with suppress(OSError):
        while not (stop_event.is_set() or pipe.poll(_REPORT_INTERVAL_S)):
            pipe.send(pool.get_health())
    pool.stop()
    os._exit(0)  # A client that still waits for an unreachable broker would block a normal exit.
