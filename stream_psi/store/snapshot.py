"""A monitor's current state, read in one transaction at a cost independent of its history."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection, func, select

from stream_psi.drift.explanation import Explanation
from stream_psi.drift.result import WindowResult
from stream_psi.drift.scorer import Scorer, Scores, Status
from stream_psi.drift.sudden_evidence import SuddenStatus
from stream_psi.store.explanations import Subject, read_latest_explanations
from stream_psi.store.schema import explanations, streams, window_stores
from stream_psi.store.sql_window_store import get_window_store_id, open_window_stores
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.alerts import liveness
from stream_psi.streaming.alerts.liveness import BlockedCause
from stream_psi.streaming.alerts.state import WindowAlertState
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.replacement import list_activation_times
from stream_psi.streaming.state import StreamState, WindowState
from stream_psi.streaming.window_operator import WindowOperator
from stream_psi.streaming.windows.base import Window

_MAX_EARLIER_STREAMS = 10  # That are searched for the cause of a page.


@dataclass(frozen=True, slots=True)
class WindowSnapshot:
    """One configured window.

    Args:
        state: Its stored state.
        alerts: Its alert levels, crossings and causes.
        latest: Its newest result, with a scorer that has that result's policy.
        provisional: The scores of the window that is still open.
        blocked_timeout_ms: How long it may be unable to page before that is reported.
        evaluated: The result that the alert level follows, while some level is above 0.
        sudden: The live state of a sudden window.
        explanations: The cause of each feature's newest page, by segment and feature name.
    """

    state: WindowState
    alerts: WindowAlertState
    latest: tuple[Scorer, WindowResult] | None
    provisional: Scores | None
    blocked_timeout_ms: int
    evaluated: WindowResult | None = None
    sudden: SuddenStatus | None = None
    explanations: Mapping[Subject, Explanation] = frozendict()


@dataclass(frozen=True, slots=True)
class Snapshot:
    """One monitor.

    Args:
        spec: Its settings.
        state: Its stream's state.
        scorer: Has the policy in force, which in a rolling deploy may be newer than `spec.policy`.
        windows: By name.
    """

    spec: MonitorSpec
    state: StreamState
    scorer: Scorer
    windows: dict[str, WindowSnapshot]

    def get_blocked_cause(self, window_name: str, now_ms: int) -> BlockedCause | None:
        """Return why a window has been unable to page for two periods although messages arrive.

        Returns None if it can page, or if nothing arrives.
        """
        window = self.windows[window_name]
        return liveness.find_blocked_cause(
            self.state, window.state, window.blocked_timeout_ms, self.spec.time.idle_after, now_ms
        )


def read_snapshot(store: StateStore, spec: MonitorSpec) -> Snapshot:
    """Read the current state of the monitor `spec` from `store`."""
    with store.database.begin_read() as connection:
        state, scorer = store.load_state(connection, spec)
        stores = open_window_stores(connection, spec)
        windows = WindowOperator(spec, scorer, state, stores.__getitem__).windows
        snapshots = {name: _read_window(store, connection, each) for name, each in windows.items()}
    return Snapshot(spec, state, scorer, snapshots)


def _read_window(store: StateStore, connection: Connection, window: Window) -> WindowSnapshot:
    baseline = window.scorer.baseline
    latest = None
    if result := window.store.get_result(window.state.latest_key):
        latest = store.get_scorer(connection, baseline.id, result.policy_version, baseline), result
    evaluated = None
    if window.alerts.state.current.level.any():
        is_latest = window.state.evaluated_key == window.state.latest_key
        evaluated = result if is_latest else window.store.get_result(window.state.evaluated_key)
    open_counts = window.get_open_counts()
    return WindowSnapshot(
        state=window.state,
        alerts=window.alerts.state,
        latest=latest,
        provisional=window.scorer.score(*open_counts) if open_counts else None,
        blocked_timeout_ms=window.get_blocked_timeout_ms(),
        evaluated=evaluated,
        sudden=window.get_status(),
        explanations=_read_explanations(connection, window),
    )


def _read_explanations(connection: Connection, window: Window) -> dict[Subject, Explanation]:
    """Return the cause of each feature's newest page, also if an earlier stream raised it."""
    alerts = window.alerts.state
    if not alerts.crossings[-1].any():
        return {}
    latest = read_latest_explanations(connection, get_window_store_id(window.monitor, window.name))
    is_inherited = alerts.crossed_ms[-1] <= list_activation_times(window.stream)[-1]
    baseline = window.scorer.baseline
    inherited_subjects = {
        (baseline.segments[segment_index], baseline.feature_names[feature_index])
        for segment_index, feature_index in np.argwhere(
            is_inherited & (alerts.current.level == Status.PAGE)
        )
    }
    if not inherited_subjects:
        return latest
    query = (
        select(explanations.c.book_id)
        .join(window_stores, window_stores.c.id == explanations.c.book_id)
        .join(streams, streams.c.id == window_stores.c.stream_id)
        .where(streams.c.monitor == window.monitor.name, window_stores.c.name == window.name)
        .group_by(explanations.c.book_id)
        .order_by(func.max(explanations.c.end_ms).desc())
    )
    for window_store_id in connection.scalars(query.limit(_MAX_EARLIER_STREAMS)).all():
        earlier = read_latest_explanations(connection, window_store_id)
        latest |= {subject: earlier[subject] for subject in inherited_subjects & earlier.keys()}
        inherited_subjects -= earlier.keys()
    return latest
