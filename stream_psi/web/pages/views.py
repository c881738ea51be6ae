"""The status UI's documents: the overview of all monitors, and one monitor with its explorer."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus

from stream_psi import clock
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.errors import InputError
from stream_psi.runtime.status import MonitorStatus, StatusProvider
from stream_psi.store.database import StoreUnavailableError
from stream_psi.store.results import ResultQuery
from stream_psi.web.explorer.messages import describe_baseline
from stream_psi.web.explorer.query import PageQuery, get_monitor_status, validate_name
from stream_psi.web.explorer.resources import get_latest_result, get_result_key
from stream_psi.web.pages.monitor_summary import (
    MonitorSummary,
    describe_open_window,
    summarize_monitor,
)
from stream_psi.web.pages.render import render_template
from stream_psi.web.pages.window_selection import find_recent_alert_result

_MAX_OVERVIEW_ALERTS = 3
_MAX_MONITOR_ALERTS = 100


def render_status_page(
    status_provider: StatusProvider, parameters: Mapping[str, str]
) -> tuple[HTTPStatus, bytes]:
    """Return the status code and the HTML for `/` with the query `parameters`."""
    query = PageQuery.parse(parameters)
    broken_monitors = status_provider.broken_monitors
    is_broken = any(m.name == query.monitor and not m.is_running for m in broken_monitors)
    if query.monitor is None or is_broken:  # The overview lists broken monitors first.
        return HTTPStatus.OK, _render_overview(status_provider)
    try:
        return HTTPStatus.OK, _render_monitor(status_provider, query)
    except InputError as error:
        return HTTPStatus.NOT_FOUND, render_template("not_found.html", message=str(error))


def _render_overview(status_provider: StatusProvider) -> bytes:
    now_ms = clock.now_ms()
    summaries = [
        summarize_monitor(status, now_ms, _MAX_OVERVIEW_ALERTS)
        for status in status_provider.get_statuses()
    ]
    summaries.sort(key=lambda summary: summary.urgency)
    return render_template(
        "overview.html",
        provider=status_provider,
        summaries=summaries,
        state_counts=Counter(summary.state for summary in summaries),
        now_ms=now_ms,
    )


def _render_monitor(status_provider: StatusProvider, query: PageQuery) -> bytes:
    now_ms = clock.now_ms()
    status = get_monitor_status(status_provider, query.monitor)
    spec = status.spec
    snapshot = status.snapshot
    summary = summarize_monitor(status, now_ms, _MAX_MONITOR_ALERTS)
    query = replace(query, window=query.window or _choose_default_window(summary, query.feature))
    validate_name("window", query.window, spec.windows)
    result = None
    if status.health.store_up:
        with suppress(StoreUnavailableError):  # The explorer reports it when it loads.
            result = _select_result(status_provider, summary, query, now_ms)
    baseline = result.scorer.baseline if result else spec.baseline
    validate_name("segment", query.segment, {*spec.baseline.segments, *baseline.segments})
    if query.feature is not None:
        feature_names = {*spec.baseline.feature_names, *baseline.feature_names}
        validate_name("feature", query.feature, feature_names)
    state = {
        "window": query.window,
        "segment": query.segment,
        "feature": query.feature,
        "baseline": query.baseline,
        "period": None,
        "end": str(query.end_ms) if query.end_ms and query.period is None else None,
    }
    if result:
        state |= get_result_key(result)
    return render_template(
        "monitor.html",
        provider=status_provider,
        summary=summary,
        query=query,
        is_period_missing=query.period is not None and not result and status.health.store_up,
        baseline_description=describe_baseline(spec.baseline, spec.time.zone),
        open_windows={name: describe_open_window(snapshot, name) for name in snapshot.windows}
        if snapshot
        else {},
        explorer_config={"monitor": spec.name, "windows": list(spec.windows), "state": state},
        data_version=_compute_data_version(status),
        now_ms=now_ms,
    )


def _compute_data_version(status: MonitorStatus) -> int:
    """Return a number that changes with the explorer's data, so that a refresh can skip it."""
    snapshot = status.snapshot
    if not snapshot:
        return 0
    windows = tuple(
        (
            window.latest and (window.latest[1].period, window.latest[1].revision),
            int(window.alerts.crossings.sum()),
            tuple(window.explanations.values()),
        )
        for window in snapshot.windows.values()
    )
    settings = (snapshot.spec.stream_id, snapshot.scorer.policy.version)
    return hash((settings, windows, snapshot.state.late_row_count, status.health.store_up))


def _choose_default_window(summary: MonitorSummary, feature: str | None) -> str:
    """A feature opens on its most urgent alert. A monitor opens on a window that has history."""
    windows = summary.status.spec.windows
    alerts = [alert for alert in summary.alerts if feature in (None, alert.feature)]
    candidates = [*(alert.window for alert in alerts), *windows]
    if alerts and feature is not None:
        return candidates[0]
    snapshot = summary.status.snapshot
    names_with_history = (
        name
        for name in candidates
        if windows[name].kind != "sudden" and snapshot and get_latest_result(snapshot, name)
    )
    return next(names_with_history, candidates[0])


def _select_result(
    status_provider: StatusProvider, summary: MonitorSummary, query: PageQuery, now_ms: int
) -> MonitorResult | None:
    """Return the result to open, or None to follow the latest."""
    window = str(query.window)
    snapshot = summary.status.snapshot
    results = ResultQuery(status_provider.store, summary.status.spec, window, query.segment)
    if query.period is not None:
        return next(iter(results.find_period(query.period, query.end_ms)), None)
    if snapshot and query.feature is not None and not (query.newest or query.end):
        return find_recent_alert_result(
            results, snapshot, window, query.segment, query.feature, now_ms
        )
    return None
