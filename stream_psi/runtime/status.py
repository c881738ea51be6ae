"""What one replica shows: each monitor's snapshot from the store, and its workers' health."""

import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from stream_psi import clock
from stream_psi.logs import format_error_location
from stream_psi.runtime.health import Health
from stream_psi.store.checkpoint import read_checkpoint_versions
from stream_psi.store.database import StoreUnavailableError
from stream_psi.store.snapshot import Snapshot, read_snapshot
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.timeouts import DEFAULT_TIMEOUTS, Timeouts


@dataclass(frozen=True, slots=True)
class MonitorStatus:
    """One running monitor.

    Args:
        spec: The monitor.
        topic: Its Kafka topic, or None for another source.
        health: What this replica's workers report.
        snapshot: The stored state: the same object until the monitor is checkpointed again. While
            the store is unavailable it is the last one that was read, if any.
        labels: The monitor's `labels` from the config.
    """

    spec: MonitorSpec
    topic: str | None
    health: Health
    snapshot: Snapshot | None
    labels: Mapping[str, str] = frozendict()

    @property
    def is_stale(self) -> bool:
        """Whether this replica is not counting the monitor's rows."""
        return self.health.error is not None


@dataclass(frozen=True, slots=True)
class BrokenMonitor:
    """A monitor whose config or baseline cannot be loaded.

    Args:
        name: The monitor's name, or that of an included file that cannot be read.
        error: The message for its owner.
        labels: Its `labels`, as far as they could be read.
        is_running: Whether it broke in a reload, and runs with its previous settings.
    """

    name: str
    error: str
    labels: Mapping[str, str] = frozendict()
    is_running: bool = False


class ProbeResult(NamedTuple):
    """A probe's verdict, and a line `MONITOR: CAUSE` for each monitor that has a problem."""

    is_ok: bool
    problems: list[str]


class StatusProvider:
    """The read side of a replica. Any thread may call its methods.

    Args:
        store: Where the snapshots are read.
        get_health: Returns the workers' reports by monitor name.
        timeouts: The heartbeat, liveness and snapshot timeouts.
    """

    def __init__(
        self,
        store: StateStore,
        get_health: Callable[[], Mapping[str, Health]],
        timeouts: Timeouts = DEFAULT_TIMEOUTS,
    ) -> None:
        self.store = store
        self._get_reported_health = get_health
        self._timeouts = timeouts
        self.last_reload_succeeded = True
        self.worker_restart_count = 0
        self._snapshots: dict[str, tuple[int | None, Snapshot]] = {}
        self.set_monitors((), {}, "", export_bins=True)

    def set_monitors(
        self,
        specs: Sequence[MonitorSpec],
        topics: Mapping[str, str],
        url: str,
        export_bins: bool,
        labels: Mapping[str, Mapping[str, str]] = frozendict(),
        broken_monitors: Sequence[BrokenMonitor] = (),
    ) -> None:
        """Replace the monitors, at the start and after a reload.

        Args:
            specs: The running monitors.
            topics: The topic of each Kafka monitor, by name.
            url: The replica's public URL.
            export_bins: Whether to export series for each bin.
            labels: The labels of each monitor, by name.
            broken_monitors: The monitors that could not be loaded.
        """
        self._topics = topics
        self._labels = labels
        self.specs = specs
        self.url = url.rstrip("/")
        self.export_bins = export_bins
        self.broken_monitors = broken_monitors
        self._snapshots = {}

    def get_health(self) -> dict[str, Health]:
        """Return the health of each monitor by name, without reading the store."""
        return self._get_health(self.specs)

    def get_liveness(self) -> ProbeResult:
        """Fail if a worker's loop is stuck, which only a restart can repair."""
        deadline_ms = clock.monotonic_ms() - self._timeouts.liveness_s * 1000
        problems = [
            f"{name}: the consume loop is stuck"
            for name, health in self.get_health().items()
            if health.heartbeat_ms < deadline_ms
        ]
        return ProbeResult(not problems, problems)

    def get_readiness(self) -> ProbeResult:
        """Fail on an error that monitors share, or if no monitor is counting."""
        reports = self.get_health()
        failures = {name: health for name, health in reports.items() if health.error}
        problems = [f"{name}: {health.error}" for name, health in failures.items()]
        problems += [f"{monitor.name}: {monitor.error}" for monitor in self.broken_monitors]
        is_isolated = all(health.is_isolated for health in failures.values())
        return ProbeResult(not failures or (is_isolated and len(failures) < len(reports)), problems)

    def get_statuses(self, monitor: str | None = None) -> list[MonitorStatus]:
        """Return the status of `monitor`, or of all. An unavailable store shows in the health."""
        snapshots = self._snapshots
        specs = [spec for spec in self.specs if monitor in (None, spec.name)]
        reports = self._get_health(specs)
        try:
            for name, error in self._apply_timeout(self._refresh_snapshots(specs, snapshots)):
                if error:
                    reports[name] = replace(reports[name], error=error, is_isolated=True)
        except StoreUnavailableError as error:
            for name, health in reports.items():
                reports[name] = replace(health, error=str(error), store_up=False, is_isolated=False)
        return [
            MonitorStatus(
                spec,
                self._topics.get(spec.name),
                reports[spec.name],
                snapshots.get(spec.stream_id, (None, None))[1],
                self._labels.get(spec.name, frozendict()),
            )
            for spec in specs
        ]

    def _get_health(self, specs: Sequence[MonitorSpec]) -> dict[str, Health]:
        now_ms = clock.monotonic_ms()
        reported = self._get_reported_health()
        reports = {}
        for spec in specs:
            health = reported.get(spec.name) or Health(now_ms)
            age_s = (now_ms - health.heartbeat_ms) / 1000
            if age_s > self._timeouts.heartbeat_s and (health.is_isolated or not health.error):
                error = f"no checkpoint for {age_s:.0f} s"
                health = replace(health, error=error, lag=None, is_isolated=False)
            reports[spec.name] = health
        return reports

    def _refresh_snapshots(
        self, specs: Sequence[MonitorSpec], snapshots: dict[str, tuple[int | None, Snapshot]]
    ) -> Iterator[tuple[str, str | None]]:
        """Read each outdated snapshot into `snapshots`, and yield its monitor and any error."""
        versions = read_checkpoint_versions(self.store, specs)
        for spec in specs:
            version = versions.get(spec.stream_id)
            cached_version, cached = snapshots.get(spec.stream_id, (None, None))
            if cached and cached.spec is spec and version is not None and version == cached_version:
                continue
            try:
                snapshots[spec.stream_id] = (version, read_snapshot(self.store, spec))
            except StoreUnavailableError:
                raise
            except Exception as error:
                yield spec.name, f"cannot read its stored state: {format_error_location(error)}"
            else:
                yield spec.name, None

    def _apply_timeout[Item](self, items: Iterator[Item]) -> Iterator[Item]:
        """Yield `items`, which read the store, waiting at most `snapshot_read_s` for each.

        An unresponsive server must show as a fault of the store, and not as a failed scrape.
        """
        if self.store.database.file:
            yield from items
            return
        results: queue.SimpleQueue[tuple[Item] | Exception | None] = queue.SimpleQueue()

        def read_items() -> None:
            try:
                for item in items:
                    results.put((item,))
                results.put(None)
            except Exception as error:
                results.put(error)

        threading.Thread(target=read_items, daemon=True).start()
        timeout_s = self._timeouts.snapshot_read_s
        try:
            while result := results.get(timeout=timeout_s):
                if isinstance(result, Exception):
                    raise result
                yield result[0]
        except queue.Empty:
            name = self.store.database.name
            raise StoreUnavailableError(f"{name}: no answer for {timeout_s:g} s") from None
