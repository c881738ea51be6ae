"""The composition root of `stream-psi run`: the workers, the HTTP listeners and reloading."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from logging import ERROR, INFO
from queue import Empty, SimpleQueue
from typing import Literal

from stream_psi import clock
from stream_psi.baselines.diff import diff_baselines
from stream_psi.config import Config, MonitorConfig
from stream_psi.config.monitor_set import MonitorSet, load_monitor_set
from stream_psi.config.monitor_spec import estimate_max_series
from stream_psi.data.timezones import HOUR_MS
from stream_psi.errors import InputError
from stream_psi.explain.explainer import Explainer
from stream_psi.formats import RecordDecoder
from stream_psi.logs import RateLimitedLogger, format_error_location, log_event
from stream_psi.memory import configure_allocator
from stream_psi.runtime.health import STARTING, Health
from stream_psi.runtime.status import BrokenMonitor, StatusProvider
from stream_psi.runtime.task import MonitorTask
from stream_psi.runtime.worker import Worker
from stream_psi.runtime.worker_pool import ProcessWorkerPool, ThreadWorkerPool, WorkerPool
from stream_psi.sources.http.ingest import HttpIngest
from stream_psi.sources.kafka.source import KafkaSource, create_decoder_input
from stream_psi.store.database import StoreUnavailableError
from stream_psi.store.retention import prune_store
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.timeouts import DEFAULT_TIMEOUTS, Timeouts
from stream_psi.web.app import StatusServer

_SUPERVISION_INTERVAL_S = 0.5
_PRUNE_INTERVAL_MS = HOUR_MS


class Service:
    """Raises InputError for a config with which no monitor can run.

    Args:
        load_config: Returns the config, now and at each reload.
        worker_count: The number of processes that read Kafka. With 1, a thread of this one does.
        timeouts: Passed to every component.
    """

    def __init__(
        self,
        load_config: Callable[[], Config],
        worker_count: int = 1,
        timeouts: Timeouts = DEFAULT_TIMEOUTS,
    ) -> None:
        configure_allocator()
        self._load_config = load_config
        self._worker_count = worker_count
        self._timeouts = timeouts
        # Its `put` is safe in a signal handler.
        self._requests: SimpleQueue[Literal["stop", "reload"]] = SimpleQueue()
        self._logger = RateLimitedLogger(2)
        self._monitors = load_monitor_set(load_config(), validate=_validate_decoder)
        config = self._monitors.config
        self._store = StateStore(config.store.url.get_secret_value(), timeouts=timeouts)
        self._pool = self._create_pool(self._monitors)
        self._ingest = HttpIngest(self._store, timeouts)
        self._running = ExitStack()  # What a reload replaces.
        self._start_error: str | None = STARTING
        self._next_prune_ms = 0
        self.status_provider = StatusProvider(self._store, self._get_health, timeouts)
        self._server = StatusServer(self.status_provider, config.http.host, config.http.port)
        self.url = self._server.url
        self._publish_monitors()

    def stop(self) -> None:
        """Make `run` return. A signal handler may call this."""
        self._requests.put("stop")

    def reload(self) -> None:
        """Make `run` load the config again. A signal handler may call this."""
        self._requests.put("reload")

    def run(self) -> None:
        """Serve until `stop`, and return once all that was counted is stored."""
        store_name = self._store.database.name
        log_event(INFO, "serving", url=self.url, store=store_name, workers=self._worker_count)
        with ExitStack() as stack:
            stack.callback(self._store.close)
            stack.callback(self._running.close)
            stack.callback(self._ingest.stop)
            stack.enter_context(self._server.serve())
            self._start_workers()
            self._ingest.configure(self._monitors.config, self._monitors.specs)
            while self._run_iteration():
                pass
            log_event(INFO, "stopping")
        log_event(INFO, "stopped")

    def _run_iteration(self) -> bool:
        """Supervise the workers and handle one request. Return False to stop."""
        try:
            request = self._requests.get(timeout=_SUPERVISION_INTERVAL_S)
        except Empty:
            request = None
        if request == "stop":
            return False
        if request == "reload":
            self._reload()
        if self._start_error:
            self._start_workers()
        elif clock.monotonic_ms() >= self._next_prune_ms:
            self._prune_store()
        if self._pool:
            self.status_provider.worker_restart_count += self._pool.restart_failed_workers()
        return True

    def _start_workers(self) -> None:
        try:
            self._activate_monitors(self._monitors)
        except StoreUnavailableError as error:
            if self._store.database.file and not error.is_retryable:
                raise InputError(
                    f"store.url: {error}; check that it names a store in a writable directory"
                ) from None
            self._start_error = str(error)
            self._logger.log("store", ERROR, "store_unavailable", cause=error, next="retrying")
        else:
            self._start_pool()

    def _start_pool(self) -> None:
        if self._pool:
            self._pool.start()
            self._running.callback(self._pool.stop)
            explainer = Explainer(
                self._monitors.config, list(self._monitors.specs.values()), self._store
            )
            explainer.start()
            self._running.callback(explainer.stop)
        self._start_error = None

    def _activate_monitors(self, monitors: MonitorSet) -> None:
        for spec in monitors.specs.values():
            try:
                self._store.register(spec, clock.now_ms())
            except StoreUnavailableError, InputError:
                raise
            except Exception as error:  # Its stored state is unreadable. The others can run.
                cause = format_error_location(error)
                log_event(ERROR, "internal_error", monitor=spec.name, cause=cause)

    def _prune_store(self) -> None:
        self._next_prune_ms = clock.monotonic_ms() + _PRUNE_INTERVAL_MS
        monitors = self._monitors
        names = monitors.specs.keys() | monitors.errors.keys()
        try:
            prune_store(self._store, names, monitors.config.store.retention, clock.now_ms())
        except Exception as error:
            log_event(ERROR, "retention_failed", cause=_describe_error(error), next="retrying")

    def _reload(self) -> None:
        previous = self._monitors
        try:
            monitors = self._load_monitors(previous)
            # Always a new pool, which also rereads the certificates that the config names.
            pool = self._create_pool(monitors)
            self._activate_monitors(monitors)
            self._ingest.configure(monitors.config, monitors.specs)
        except Exception as error:
            self.status_provider.last_reload_succeeded = False
            cause = _describe_error(error)
            log_event(ERROR, "reload_failed", cause=cause, next="keeping the previous config")
            return
        self._running.close()
        self._monitors = monitors
        self._pool = pool
        self._start_pool()
        self.status_provider.last_reload_succeeded = True
        self._publish_monitors()
        _log_baseline_changes(previous, monitors)
        log_event(INFO, "reloaded")

    def _load_monitors(self, previous: MonitorSet) -> MonitorSet:
        config = self._load_config()
        if _get_fixed_settings(config) != _get_fixed_settings(previous.config):
            raise InputError("store.url, http.host and http.port change only with a restart")
        monitors = load_monitor_set(config, previous, _validate_decoder)
        if monitors.specs.keys() <= monitors.errors.keys():
            raise InputError(next(iter(monitors.errors.values())).message)
        return monitors

    def _create_pool(self, monitors: MonitorSet) -> WorkerPool | None:
        config = monitors.config
        specs = [
            spec for name, spec in monitors.specs.items() if config.monitors[name].source == "kafka"
        ]
        if not specs:
            return None
        create_worker = partial(_create_kafka_worker, config, specs, self._timeouts)
        if self._worker_count == 1:
            return ThreadWorkerPool(create_worker(self._store), self._timeouts)
        if "group.instance.id" in config.kafka.options:
            raise InputError(
                "kafka.options: workers that share a group.instance.id fence each other; remove it"
            )
        return ProcessWorkerPool(create_worker, self._worker_count, self._timeouts)

    def _publish_monitors(self) -> None:
        """Give the current monitors to the status provider, and log them."""
        config = self._monitors.config
        specs = self._monitors.specs
        broken_monitors = [
            BrokenMonitor(name, error.message, error.labels, is_running=name in specs)
            for name, error in self._monitors.errors.items()
        ]
        self.status_provider.set_monitors(
            list(specs.values()),
            {name: monitor.topic for name, monitor in config.monitors.items() if monitor.topic},
            config.http.public_url or self.url,
            config.metrics.bins,
            {name: monitor.labels for name, monitor in config.monitors.items()},
            broken_monitors,
        )
        for spec in specs.values():
            log_event(
                INFO,
                "monitoring",
                monitor=spec.name,
                baseline=spec.baseline.id,
                features=len(spec.baseline.features),
                policy=spec.policy.version,
                windows=",".join(spec.windows),
                most_series=estimate_max_series(spec, config.metrics.bins),
            )
        for monitor in broken_monitors:
            action = "keeping its previous settings" if monitor.is_running else "not running it"
            log_event(
                ERROR, "monitor_invalid", monitor=monitor.name, cause=monitor.error, next=action
            )

    def _get_health(self) -> dict[str, Health]:
        if cause := self._start_error:
            health = Health(clock.monotonic_ms(), cause, store_up=cause == STARTING)
            return dict.fromkeys(self._monitors.specs, health)
        pool = self._pool
        return self._ingest.get_health() | (pool.get_health() if pool else {})


def _create_kafka_worker(
    config: Config,
    specs: Sequence[MonitorSpec],
    timeouts: Timeouts,
    store: StateStore | None = None,
) -> Worker:
    store = store or StateStore(config.store.url.get_secret_value(), timeouts=timeouts)
    tasks = [MonitorTask(spec, store) for spec in specs]
    return Worker(KafkaSource(config, tasks, timeouts), tasks, timeouts)


def _validate_decoder(monitor: MonitorConfig, spec: MonitorSpec) -> None:
    _, schema, segment_column = create_decoder_input(monitor, spec)
    RecordDecoder(monitor, schema, segment_column=segment_column)


def _get_fixed_settings(config: Config) -> tuple[object, ...]:
    return config.store.url, config.http.host, config.http.port


def _describe_error(error: Exception) -> str:
    is_expected = isinstance(error, InputError | StoreUnavailableError)
    return str(error) if is_expected else format_error_location(error)


def _log_baseline_changes(previous: MonitorSet, current: MonitorSet) -> None:
    for name, spec in current.specs.items():
        previous_spec = previous.specs.get(name)
        if previous_spec and previous_spec.baseline.id != spec.baseline.id:
            diff = diff_baselines(previous_spec.baseline, spec.baseline)
            log_event(
                INFO,
                "baseline_changed",
                monitor=name,
                previous=previous_spec.baseline.id,
                baseline=spec.baseline.id,
                features=" ".join(diff.describe()),
            )
