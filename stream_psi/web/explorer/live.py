"""The explorer's resources for a running monitor, read from the store."""

from dataclasses import replace

from stream_psi import clock
from stream_psi.calibration.alert_volume import summarize_alerts
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.scorer import Status
from stream_psi.errors import InputError
from stream_psi.runtime.status import StatusProvider
from stream_psi.store.database import StoreUnavailableError
from stream_psi.store.results import ResultQuery, ResultRange
from stream_psi.web.explorer import messages, resources
from stream_psi.web.explorer.feature_detail import build_report_resource
from stream_psi.web.explorer.query import PageQuery, get_monitor_status, validate_name
from stream_psi.web.explorer.resources import Resource

MAX_COLUMNS = 1_000
_MIN_COLUMNS = 12
_MAX_LOADED_COUNTS = 2**22  # Bounds the memory of one request when results are large.
_NOTES_BY_WINDOW_KIND = frozendict(
    rolling="A rolling window stores its latest step and the steps that raised an alert, "
    "so the columns are not evenly spaced in time.",
    sudden=messages.SUDDEN_WINDOW_NOTE,
)


class LiveResources:
    """Answers one request for a resource.

    While the store is unavailable, the only result is the latest one in the cached snapshot.

    Args:
        status_provider: The running monitors and their store.
        query: The request's parameters.

    Raises:
        InputError: `query` names an unknown monitor or window.
    """

    def __init__(self, status_provider: StatusProvider, query: PageQuery) -> None:
        self._query = query
        self._status = get_monitor_status(status_provider, query.monitor)
        self._spec = self._status.spec
        validate_name("window", query.window, self._spec.windows)
        self._window = str(query.window)
        self._results = ResultQuery(status_provider.store, self._spec, self._window, query.segment)
        self._store_error = None if self._status.health.store_up else self._status.health.error

    def build_resource(self, name: str) -> Resource:
        builders = {
            "timeline": self._build_timeline,
            "series": self._build_series,
            "result": self._build_result,
            "report": self._build_report,
        }
        validate_name("resource", name, builders)
        return builders[name]()

    def _build_timeline(self) -> Resource:
        result_range = self._read_range()
        results = result_range.results
        kind = self._spec.windows[self._window].kind
        notes = []
        if self._store_error:
            notes.append(f"History is unavailable: {self._store_error}.")
        elif not results and kind == "sudden":
            notes.append(f"The {self._window} window has raised no alert.")
        elif not results:
            notes.append(f"No {self._window} window has closed yet, so there is no score.")
        if result_range.has_earlier or result_range.has_later:
            notes.append("The store has more windows. Select the first or last one to load them.")
        if kind in _NOTES_BY_WINDOW_KIND:
            notes.append(_NOTES_BY_WINDOW_KIND[kind])
        alerts = None if self._store_error else summarize_alerts(results)
        return resources.build_timeline(results, self._query.segment, alerts, notes) | {
            "has_earlier": result_range.has_earlier,
            "has_later": result_range.has_later,
        }

    def _build_series(self) -> Resource:
        results = self._read_range().results
        return resources.build_series(results, self._query.segment, self._query.feature or "")

    def _build_result(self) -> Resource:
        result, *alternatives = self._find_period()
        return resources.build_result_resource(result, alternatives)

    def _build_report(self) -> Resource:
        result = self._add_current_explanations(self._find_period()[0])
        segments = result.scorer.baseline.segments
        validate_name("segment", self._query.segment, segments)
        snapshot = self._status.snapshot
        policy = snapshot.scorer.policy if snapshot else self._spec.policy
        return build_report_resource(
            result, segments.index(self._query.segment), policy, clock.now_ms()
        )

    def _read_range(self) -> ResultRange:
        layout = self._spec.baseline.layout
        column_count = _MAX_LOADED_COUNTS // (layout.segment_count * layout.width)
        column_count = max(_MIN_COLUMNS, min(column_count, MAX_COLUMNS))
        period = self._query.period
        if not self._store_error:
            try:
                anchors = self._results.find_period(period, self._query.end_ms) if period else []
                return self._results.read_around(next(iter(anchors), None), column_count)
            except StoreUnavailableError as error:
                self._store_error = str(error)
        return ResultRange(self._get_cached_results())

    def _find_period(self) -> list[MonitorResult]:
        """Return the period's results, with the requested baseline's first."""
        period = self._query.period or ""
        results = []
        if not self._store_error:
            try:
                results = self._results.find_period(period, self._query.end_ms)
            except StoreUnavailableError as error:
                self._store_error = str(error)
        if self._store_error:
            results = [
                cached for cached in self._get_cached_results() if cached.result.period == period
            ]
        if not results:
            raise InputError(self._store_error or f"the store has no window {period!r}")
        return sorted(results, key=lambda result: result.scorer.baseline.id != self._query.baseline)

    def _get_cached_results(self) -> list[MonitorResult]:
        snapshot = self._status.snapshot
        latest = snapshot and resources.get_latest_result(snapshot, self._window)
        return [latest] if latest and self._query.segment in self._spec.baseline.segments else []

    def _add_current_explanations(self, result: MonitorResult) -> MonitorResult:
        """An explanation is stored with the crossing, and holds for as long as that page."""
        snapshot = self._status.snapshot
        stored = result.result
        if not snapshot or stored.alert_level is None or stored.drift_since_ms is None:
            return result
        window = snapshot.windows[self._window]
        baseline = result.scorer.baseline
        if baseline.id != self._spec.baseline.id or not window.explanations:
            return result
        is_current_page = stored.drift_since_ms == window.alerts.cause_since_ms[Status.PAGE - 1]
        is_current_page &= stored.alert_level == Status.PAGE
        explanations = {
            (segment, feature): explanation
            for (segment, feature), explanation in window.explanations.items()
            if is_current_page[
                baseline.segments.index(segment), baseline.feature_names.index(feature)
            ]
        }
        return replace(result, explanations={**explanations, **result.explanations})
