"""The HTTP ingest of a service: one listener and one worker for all `source: http` monitors."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack
from logging import INFO

from stream_psi.config import Config, IngestConfig
from stream_psi.errors import InputError
from stream_psi.http_server import HttpServer
from stream_psi.logs import log_event
from stream_psi.runtime.health import Health
from stream_psi.runtime.task import MonitorTask
from stream_psi.runtime.worker import Worker
from stream_psi.sources.http.app import AccessRules, IngestApp
from stream_psi.sources.http.request_counter import RequestCounter
from stream_psi.sources.http.request_queue import RequestQueue
from stream_psi.sources.http.source import HttpSource
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.timeouts import DEFAULT_TIMEOUTS, Timeouts


class HttpIngest:
    """Lives as long as the service. It listens from the first config with an HTTP monitor on.

    Args:
        store: The service's store. Its commits become durable, since requests cannot be replayed.
        timeouts: For the worker, and for `stop`.

    Attributes:
        url: The listener's address, or None while it does not listen.
    """

    def __init__(self, store: StateStore, timeouts: Timeouts = DEFAULT_TIMEOUTS) -> None:
        self.url: str | None = None
        self._store = store
        self._timeouts = timeouts
        self._queue = RequestQueue()
        self._app = IngestApp(self._queue)
        self._address: tuple[str, int] | None = None
        self._server_stack = ExitStack()
        self._worker_stack = ExitStack()
        self._worker: Worker | None = None

    def configure(self, config: Config, specs: Mapping[str, MonitorSpec]) -> None:
        """Start or replace the monitors. Requests that arrive meanwhile wait.

        Args:
            config: The service's config.
            specs: The monitors by name. Those with another source are ignored.

        Raises:
            InputError: The listener cannot be used as configured. Nothing has changed.
        """
        tasks = [
            MonitorTask(spec, self._store)
            for name, spec in specs.items()
            if config.monitors[name].source == "http"
        ]
        if not (tasks or self.url):
            return
        config.ingest.validate_exposure()
        counters = {task: RequestCounter(task, config.monitors[task.spec.name]) for task in tasks}
        server = self._bind(config.ingest)
        self._worker_stack.close()
        names = {task.spec.name for task in tasks}
        token = config.ingest.token
        self._queue.set_monitors(names)
        self._app.rules = AccessRules(
            token.get_secret_value() if token else None, names, set(config.monitor_errors)
        )
        self._worker = self._start_worker(counters) if tasks else None
        if server:
            self._server_stack.enter_context(server.serve())
            log_event(INFO, "ingesting", url=server.url)

    def get_health(self) -> dict[str, Health]:
        """Return the health of each HTTP monitor, by name."""
        worker = self._worker
        return worker.get_health() if worker else {}

    def stop(self) -> None:
        """Stop listening, and store and answer the requests that have arrived."""
        self._server_stack.close()
        self._worker_stack.close()
        self._queue.set_monitors(())

    def _bind(self, settings: IngestConfig) -> HttpServer | None:
        """Return a new server, or None if one is already listening."""
        address = (settings.host, settings.port)
        if self._address == address:
            return None
        if self._address:
            raise InputError("ingest.host and ingest.port change only with a restart")
        try:
            server = HttpServer(self._app.asgi, *address)
        except InputError as error:
            raise InputError(f"ingest: {error}") from None
        self._store.database.enable_durable_commits()
        self._address = address
        self.url = server.url
        return server

    def _start_worker(self, counters: Mapping[MonitorTask, RequestCounter]) -> Worker:
        source = HttpSource(self._queue, counters)
        worker = Worker(source, list(counters), self._timeouts)
        thread = threading.Thread(target=worker.run, name="http ingest", daemon=True)
        thread.start()
        # Run in reverse order.
        self._worker_stack.callback(thread.join, self._timeouts.shutdown_s)
        self._worker_stack.callback(source.prepare_to_stop)
        self._worker_stack.callback(worker.stop)
        return worker
