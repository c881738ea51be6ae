"""Which result a feature's URL opens when it names no period."""

from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.scorer import Status
from stream_psi.store.results import ResultQuery
from stream_psi.store.snapshot import Snapshot
from stream_psi.web.pages.alert_summary import RECENT_ALERT_MS


def find_recent_alert_result(
    query: ResultQuery, snapshot: Snapshot, window: str, segment: str, feature: str, now_ms: int
) -> MonitorResult | None:
    """Return the result behind the alert whose link the reader has probably followed.

    A good window may have followed the bad one since the notification was sent. An alert counts
    as recent while it fires, for a day after it crossed, and until the latest window starts a day
    after its last bad window ended. A page takes precedence over a warning.
    """
    baseline = snapshot.spec.baseline
    latest = snapshot.windows[window].latest
    if not latest or feature not in baseline.feature_names or segment not in baseline.segments:
        return None
    alerts = snapshot.windows[window].alerts
    cell = (baseline.segments.index(segment), baseline.feature_names.index(feature))
    current_level = alerts.current.level[cell]
    min_end_ms = (latest[1].start_ms or 0) - RECENT_ALERT_MS
    for level in (Status.PAGE, Status.WARN):
        result = query.find_alert_cause(alerts, cell[1], level)
        if result and (
            current_level >= level
            or alerts.crossed_ms[level - 1][cell] > now_ms - RECENT_ALERT_MS
            or (not current_level and (result.result.end_ms or 0) > min_end_ms)
        ):
            return result
    return None
