"""The series that describe a replica and its monitors. What is unknown is left out, never 0."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from stream_psi import clock
from stream_psi.exporter.series import SeriesGroup, create_group, create_series
from stream_psi.exporter.window_series import iter_window_series
from stream_psi.runtime.status import MonitorStatus, StatusProvider
from stream_psi.store.snapshot import Snapshot
from stream_psi.streaming.alerts.state import THRESHOLDS

_REJECTION_REASONS = ("malformed", "too_large", "bad_time", "future", "expired")


def iter_series(providers: Sequence[StatusProvider]) -> Iterator[SeriesGroup]:
    """Yield every series of `providers`, from one snapshot of each monitor."""
    is_store_up = True
    for provider in providers:
        broken_names = {monitor.name for monitor in provider.broken_monitors}
        for status in provider.get_statuses():
            is_store_up &= status.health.store_up
            yield create_series(
                "monitor_broken", (status.spec.name,), status.spec.name in broken_names
            )
            yield from _iter_monitor_series(status, provider)
        for monitor in provider.broken_monitors:
            if not monitor.is_running:
                yield create_series("monitor_broken", (monitor.name,), 1)
                yield create_group(
                    "monitor_info", [(monitor.name, "", provider.url)], 1, monitor.labels
                )
    has_reloaded = all(provider.last_reload_succeeded for provider in providers)
    restart_count = sum(provider.worker_restart_count for provider in providers)
    yield create_series("store_up", (), is_store_up)
    yield create_series("config_reload_success", (), has_reloaded)
    yield create_series("worker_restarts_total", (), restart_count)


def _iter_monitor_series(status: MonitorStatus, provider: StatusProvider) -> Iterator[SeriesGroup]:
    name = status.spec.name
    baseline = status.spec.baseline
    features = tuple(product([name], baseline.feature_names))
    yield create_group("monitor_info", [(name, status.topic or "", provider.url)], 1, status.labels)
    yield create_series("baseline_info", (name, baseline.id), 1)
    yield create_series("stale", (name,), status.is_stale)
    yield create_series("broker_up", (name,), status.health.broker_up if status.topic else None)
    yield create_series("consumer_lag_records", (name,), status.health.lag)
    yield create_group("feature_rank", features, baseline.feature_ranks or np.nan)
    yield create_group(
        "baseline_missing_ratio",
        product([name], baseline.segments, baseline.feature_names),
        baseline.layout.compute_shares(baseline.counts)[:, baseline.layout.missing_indices],
    )
    if status.snapshot is None:
        return
    scorer = status.snapshot.scorer
    now_ms = clock.now_ms()
    is_muted = scorer.get_muted_mask(now_ms)
    yield create_group("muted", features, is_muted)
    yield create_group("max_missing_increase", features, scorer.missing_thresholds)
    yield create_group("max_outside_ratio", features, scorer.outside_thresholds)
    yield create_group(
        "threshold",
        product([name], baseline.feature_names, THRESHOLDS),
        np.column_stack([scorer.warn_thresholds, scorer.page_thresholds]),
    )
    yield from _iter_total_series(status.snapshot)
    for window_name, window in status.snapshot.windows.items():
        if cause := status.snapshot.get_blocked_cause(window_name, now_ms):
            yield create_series("unable_to_page", (name, window_name, str(cause)), 1)
        yield from iter_window_series(status, window_name, window, is_muted, provider.export_bins)


def _iter_total_series(snapshot: Snapshot) -> Iterator[SeriesGroup]:
    state = snapshot.state
    name = snapshot.spec.name
    feature_names = snapshot.spec.baseline.feature_names
    yield create_series("rows_total", (name,), state.row_count)
    yield create_series("skipped_total", (name,), state.skipped_count)
    yield create_series("late_rows_total", (name,), state.late_row_count)
    yield create_series("lost_records_total", (name,), state.lost_record_count)
    yield create_group(
        "rejected_total",
        product([name], _REJECTION_REASONS),
        [state.rejected_counts.get(reason, 0) for reason in _REJECTION_REASONS],
    )
    yield create_group(
        "invalid_values_total",
        product([name], feature_names),
        [state.invalid_counts.get(feature_name, 0) for feature_name in feature_names],
    )
    partitions = state.partitions.values()
    times_ms = {
        "last_event": state.max_event_time_ms,
        "last_row": max([state.created_ms, *(entry.last_arrival_ms for entry in partitions)]),
        "last_progress": min((entry.last_progress_ms for entry in partitions), default=None),
        "watermark": state.watermark_ms,
    }
    for stem, time_ms in times_ms.items():
        seconds = None if time_ms is None else time_ms / 1000
        yield create_series(f"{stem}_timestamp_seconds", (name,), seconds)
