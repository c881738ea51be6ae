"""The state of a monitor and of each of its windows, from its snapshot."""

from dataclasses import dataclass

import numpy as np

from stream_psi.drift.formatting import format_integer, format_psi, format_time, pluralize
from stream_psi.drift.scorer import FIRST_WITHHELD
from stream_psi.runtime.status import MonitorStatus
from stream_psi.store.snapshot import Snapshot
from stream_psi.web.explorer.changes import describe_changes
from stream_psi.web.explorer.resources import format_result_period, get_latest_result
from stream_psi.web.pages.alert_summary import ActiveAlert, find_active_alerts

STATES_BY_URGENCY = ("page", "paged", "blocked", "warn", "stale", "withheld", "stable")
BLOCKED_CAUSES = frozendict(
    lag="the consumer is too far behind the topic",
    skipped="messages arrive, and all are skipped because they have no feature or do not match",
    rejected="messages arrive, and all are rejected",
    watermark="rows are counted, and no window closes because event times do not advance",
    too_few_rows="its windows have too few rows for a score",
    no_reference="its reference has no rows",
    partial="its windows lack too many rows to be conclusive",
    withheld="its scores are withheld",
)
_OPEN_WINDOW_FEATURE_COUNT = 3


@dataclass(frozen=True, slots=True)
class WindowSummary:
    name: str
    state: str
    alerts: list[ActiveAlert]
    alert_count: int
    blocked_cause: str | None  # Why it cannot page.
    volume_warning: str | None
    progress: str  # What it scored last.
    changes: dict[str, str]  # By feature, for those that changed and have no drift alert.


@dataclass(frozen=True, slots=True)
class MonitorSummary:
    status: MonitorStatus
    windows: list[WindowSummary]

    @property
    def state(self) -> str:
        states = {window.state for window in self.windows} or {"withheld"}
        if "stable" in states:
            states.discard("withheld")
        if self.status.is_stale:
            states.add("stale")
        return min(states, key=STATES_BY_URGENCY.index)

    @property
    def urgency(self) -> int:
        """0 is the most urgent."""
        return STATES_BY_URGENCY.index(self.state)

    @property
    def alerts(self) -> list[ActiveAlert]:
        alerts = [*window.alerts for window in self.windows]
        return sorted(alerts, key=lambda alert: STATES_BY_URGENCY.index(alert.state))

    @property
    def alert_count(self) -> int:
        return sum(window.alert_count for window in self.windows)

    @property
    def needs_attention(self) -> bool:
        has_remarks = any(window.changes or window.volume_warning for window in self.windows)
        return has_remarks or self.state not in ("stable", "withheld")

    @property
    def last_arrival_ms(self) -> int | None:
        """The wall-clock time at which the last row was counted."""
        snapshot = self.status.snapshot
        partitions = snapshot.state.partitions.values() if snapshot else ()
        return max((partition.last_arrival_ms for partition in partitions), default=0) or None


def summarize_monitor(status: MonitorStatus, now_ms: int, max_alert_count: int) -> MonitorSummary:
    """Summarize each window of the monitor, with at most `max_alert_count` alerts for each."""
    snapshot = status.snapshot
    if not snapshot:
        return MonitorSummary(status, [])
    windows = [
        _summarize_window(snapshot, name, now_ms, max_alert_count) for name in snapshot.windows
    ]
    return MonitorSummary(status, windows)


def describe_open_window(snapshot: Snapshot, window: str) -> str | None:
    """List the highest provisional scores of the rows that no closed window holds yet."""
    scores = snapshot.windows[window].provisional
    if not scores:
        return None
    psi = scores.psi[0]
    indices = np.argsort(-psi)[:_OPEN_WINDOW_FEATURE_COUNT].tolist()  # NaN sorts last.
    names = snapshot.spec.baseline.feature_names
    return ", ".join(
        f"{names[index]} {format_psi(psi[index])}" for index in indices if not np.isnan(psi[index])
    )


def _summarize_window(
    snapshot: Snapshot, name: str, now_ms: int, max_alert_count: int
) -> WindowSummary:
    alerts, alert_count = find_active_alerts(snapshot, name, now_ms, max_alert_count)
    blocked_cause = snapshot.get_blocked_cause(name, now_ms)
    sudden = snapshot.windows[name].sudden
    changes = {}
    has_scores = False
    progress = "No window has closed yet."
    if sudden:
        has_scores = True
        evaluated = format_time(sudden.evaluated_ms, snapshot.spec.time.zone)
        progress = (
            f"Checked up to {evaluated}, with {pluralize(sudden.history_days, 'day')} of history."
        )
    elif snapshot.spec.windows[name].kind != "sudden" and (
        latest := get_latest_result(snapshot, name)
    ):
        is_withheld = latest.result.status[0] >= FIRST_WITHHELD
        has_scores = not is_withheld.all()
        progress = f"{format_result_period(latest)}: {pluralize(latest.result.row_count, 'row')}"
        if is_withheld.any():
            progress += f", no score for {pluralize(int(is_withheld.sum()), 'feature')}"
        levels = snapshot.windows[name].alerts.current.level.max(axis=0)
        alerting_names = {alert.feature for alert in alerts}
        alerting_names |= {snapshot.spec.baseline.feature_names[i] for i in np.flatnonzero(levels)}
        changes = {
            feature: change
            for feature, change in describe_changes(latest, 0).items()
            if feature not in alerting_names
        }
    states = [alert.state for alert in alerts[:1]]
    states.append("blocked" if blocked_cause else "stable" if has_scores else "withheld")
    return WindowSummary(
        name=name,
        state=min(states, key=STATES_BY_URGENCY.index),
        alerts=alerts,
        alert_count=alert_count,
        blocked_cause=BLOCKED_CAUSES[blocked_cause] if blocked_cause else None,
        volume_warning=_describe_volume(snapshot, name),
        progress=progress,
        changes=changes,
    )


def _describe_volume(snapshot: Snapshot, window: str) -> str | None:
    sudden = snapshot.windows[window].sudden
    if not (sudden and sudden.volume and sudden.volume.direction):
        return None
    volume = sudden.volume
    start = format_time(volume.start_ms, snapshot.spec.time.zone)
    usual = f"{format_integer(volume.usual_low)} to {format_integer(volume.usual_high)}"
    return f"{pluralize(volume.row_count, 'row')} in the hour from {start}; usually {usual}."
