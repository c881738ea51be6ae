"""`Monitor`: drift monitoring inside the model's own process."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from copy import replace
from itertools import islice
from logging import WARNING
from pathlib import Path
from typing import Any, Self, override

from prometheus_client import REGISTRY, CollectorRegistry
from pydantic import ValidationError

from stream_psi import clock
from stream_psi.api.baseline import Baseline
from stream_psi.api.monitor_hooks import WriterTable
from stream_psi.baselines.model import ALL_SEGMENT
from stream_psi.config import format_validation_error
from stream_psi.config.field_types import Name
from stream_psi.config.models import MetricsConfig, StoreConfig
from stream_psi.config.monitor_models import MonitorSettings
from stream_psi.config.monitor_spec import build_monitor_spec, validate_series_count
from stream_psi.drift.policy import Policy
from stream_psi.drift.report import Report
from stream_psi.errors import InputError
from stream_psi.exporter.registry import register_provider, unregister_provider
from stream_psi.logs import RateLimitedLogger
from stream_psi.runtime.status import MonitorStatus, StatusProvider
from stream_psi.sources.push.writer import FLUSH_TIMEOUT_S, ProcessWriter
from stream_psi.sources.push.writer_lease import OVERDUE_MS
from stream_psi.store.database import StoreUnavailableError
from stream_psi.store.results import read_results, validate_filters
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.monitor_spec import MonitorSpec

type Settings = Mapping[str, Any]


class Monitor:
    """Counts a model's rows in its own process, and exports their scores to Prometheus.

    Processes that share a store add up. An unreachable store raises nothing: rows are counted in
    memory until it is back.

    Args:
        baseline: A `Baseline`, or the path of its file.
        name: The value of the `monitor` label.
        windows: As a monitor's `windows` in the config.
        policy: A `Policy`, or as a monitor's `policy` in the config.
        time: As a monitor's `time` in the config. Without `field`, a row's time is that of the
            `observe` call.
        labels: As a monitor's `labels` in the config.
        store: A database URL, or as the config's `store` section.
        metrics: As the config's `metrics` section.
        registry: Where the metrics are exported. None exports nothing from this process.

    Raises:
        InputError: A setting is invalid, or the SQLite file cannot be opened.
    """

    def __init__(
        self,
        baseline: Baseline | str | os.PathLike[str],
        *,
        name: str = "model",
        windows: Mapping[str, Settings] | None = None,
        policy: Policy | Settings | None = None,
        time: Settings | None = None,
        labels: Mapping[str, str] | None = None,
        store: str | Settings | None = None,
        metrics: Settings | None = None,
        registry: CollectorRegistry | None = REGISTRY,
    ) -> None:
        arguments = _validate_arguments(
            name=name,
            windows=windows,
            policy=policy,
            time=time,
            labels=labels,
            store={"url": store} if isinstance(store, str) else store or {},
            metrics=metrics,
        )
        if not isinstance(baseline, Baseline):
            baseline = Baseline.load(baseline)
        url = arguments.store.url.get_secret_value()
        self.name = name
        self._spec = _build_spec(arguments, baseline)
        self._registry = registry
        self._is_closed = False
        self._must_activate = True
        self._logger = RateLimitedLogger(1)
        self._writers = WriterTable(lambda: ProcessWriter(self._spec, url, self._must_activate))
        self._provider = _InProcessStatusProvider(StateStore(url), self._writers)
        self._provider.set_monitors(
            [self._spec], {}, "", arguments.metrics.bins, labels={name: arguments.labels}
        )
        self._writers.open(self._connect)

    def observe(self, rows: object) -> None:
        """Count rows. It is thread-safe, never raises, and never waits for the store.

        Args:
            rows: One row (a dict, dataclass, named tuple or pydantic model), a list of rows, a
                frame, or a mapping of columns. No reference to it is kept.
        """
        try:
            if self._is_closed:
                self._log_warning("ignored", "the monitor is closed")
                return
            writer = self._writers.get_writer()
            writer.buffer.add(rows)
            if not writer.is_started:
                writer.start()
        except Exception as error:  # Such as a process that may start no more threads.
            self._log_warning("internal_error", type(error).__name__)

    def flush(self, timeout: float = FLUSH_TIMEOUT_S) -> bool:
        """Wait until all rows that this process has observed are stored.

        Args:
            timeout: The longest wait, in seconds.

        Returns:
            False if the rows are not stored in time.
        """
        writer = self._writers.get_writer()
        return writer.stop(timeout) if self._is_closed else writer.flush(timeout)

    def close(self, timeout: float = FLUSH_TIMEOUT_S) -> bool:
        """Flush, stop the background thread and leave the registry.

        Args:
            timeout: The longest wait for the store, in seconds.

        Returns:
            False if the rows are not stored in time.
        """
        self._is_closed = True
        is_stored = self._writers.get_writer().stop(timeout)
        if self._writers.close() and self._registry is not None:
            unregister_provider(self._provider, self._registry)
        return is_stored

    def reports(
        self, window: str | None = None, *, segment: str = ALL_SEGMENT, limit: int = 100
    ) -> list[Report]:
        """Return the stored reports on the rows of all processes, newest first.

        Args:
            window: The name of one window, or None for all.
            segment: A segment such as "region=north".
            limit: The maximum number of reports.
        """
        writer = self._writers.get_writer()
        with writer.read_lock:
            validate_filters(writer.store, self.name, window, segment)
            results = read_results(writer.store, self.name, window, segment=segment)
            return list(islice((*result.build_reports(segment) for result in results), limit))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self) -> None:
        with ExitStack() as rollback:
            if self._registry is not None:
                register_provider(self._provider, self._registry)
                rollback.callback(unregister_provider, self._provider, self._registry)
            self._activate_spec(self._provider.store)
            rollback.pop_all()

    def _activate_spec(self, store: StateStore) -> None:
        """A wrong SQLite path fails now. No other store error may keep a model from serving."""
        try:
            # InputError is a newer schema, as after a rollback. The background thread reports it.
            with suppress(InputError):
                store.register(self._spec, clock.now_ms())
                self._must_activate = False
        except StoreUnavailableError as error:
            if store.database.file and not error.is_retryable:
                raise InputError(
                    f"store: {error}; check that it names a store in a writable directory"
                ) from None
        finally:
            store.close()

    def _log_warning(self, event: str, cause: str) -> None:
        self._logger.log(event, WARNING, event, monitor=self.name, cause=cause)


class _InProcessStatusProvider(StatusProvider):
    """A scrape starts the thread too, so that windows close in a process that gets no rows."""

    def __init__(self, store: StateStore, writers: WriterTable) -> None:
        super().__init__(store, lambda: writers.get_writer().get_health())
        self._writers = writers

    @override
    def get_statuses(self, monitor: str | None = None) -> list[MonitorStatus]:
        writer = self._writers.get_writer()
        writer.start()
        with writer.read_lock:
            self.store = writer.store
            return super().get_statuses(monitor)


class _Arguments(MonitorSettings):
    name: Name
    store: StoreConfig
    metrics: MetricsConfig = MetricsConfig()


def _validate_arguments(**arguments: object) -> _Arguments:
    given = {key: value for key, value in arguments.items() if value is not None}
    try:
        return _Arguments.model_validate(given, context={"directory": Path.cwd()})
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None


def _build_spec(arguments: _Arguments, baseline: Baseline) -> MonitorSpec:
    spec = build_monitor_spec(arguments.name, arguments, baseline.frozen, arguments.store.retention)
    validate_series_count(spec, arguments.metrics.bins)
    # Another process may buffer rows for this long before its lease holds the watermark back.
    lateness_ms = max(spec.time.lateness, OVERDUE_MS)
    return replace(spec, time=spec.time.model_copy(update={"lateness": lateness_ms}))
