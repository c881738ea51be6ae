"""Current and recent alerts. They come from the snapshot, so a store outage does not hide them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_psi.data import timezones
from stream_psi.drift.formatting import format_psi, format_share_change, pluralize
from stream_psi.drift.result import NO_TIMESTAMP
from stream_psi.drift.scorer import Status
from stream_psi.store.snapshot import Snapshot

RECENT_ALERT_MS = timezones.DAY_MS
# By rising urgency. `paged`: it paged recently, and a later window is under the threshold.
ALERT_STATES = ("", "warn", "paged", "page")
_WARN_RANK = ALERT_STATES.index("warn")


@dataclass(frozen=True, slots=True)
class ActiveAlert:
    """One feature's alert in one window, in its most urgent segment."""

    window: str
    segment: str
    feature: str
    state: str
    is_output: bool
    psi: str
    change: str
    cause: str | None  # The stored explanation's conclusion.
    since_ms: int | None
    crossed_ms: int | None
    other_segments: Sequence[str]


def find_active_alerts(
    snapshot: Snapshot, window: str, now_ms: int, max_count: int
) -> tuple[list[ActiveAlert], int]:
    """Return the window's `max_count` most urgent alerts, and the number of alerting features.

    They are ordered by state, then by the feature's importance, then by PSI.
    """
    alerts = snapshot.windows[window].alerts
    level = alerts.current.level
    has_paged_recently = alerts.crossed_ms[Status.PAGE - 1] > now_ms - RECENT_ALERT_MS
    ranks = np.where(has_paged_recently, ALERT_STATES.index("paged"), level)
    ranks = np.where(level == Status.PAGE, ALERT_STATES.index("page"), ranks)
    ranks = ranks * ~snapshot.scorer.get_muted_mask(now_ms)
    if not ranks.any():
        return [], 0
    baseline = snapshot.spec.baseline
    importance_ranks = np.array(baseline.feature_ranks or [0] * len(baseline.features))
    psi = np.where(ranks > _WARN_RANK, alerts.cause_psi[1], alerts.cause_psi[0])
    segments, features = np.nonzero(ranks)
    order = np.lexsort(
        (
            -psi[segments, features],
            importance_ranks[features],
            segments > 0,
            -ranks[segments, features],
        )
    )
    # A feature's segments mostly repeat its alert in `all`, so each feature is listed once.
    segments_by_feature: dict[int, list[int]] = defaultdict(list)
    for index in order.tolist():
        segments_by_feature[int(features[index])].append(int(segments[index]))
    active_alerts = [
        _build_alert(snapshot, window, indices, feature, int(ranks[indices[0], feature]))
        for feature, indices in list(segments_by_feature.items())[:max_count]
    ]
    return active_alerts, len(segments_by_feature)


def _build_alert(
    snapshot: Snapshot, window: str, segment_indices: list[int], feature_index: int, rank: int
) -> ActiveAlert:
    baseline = snapshot.spec.baseline
    window_snapshot = snapshot.windows[window]
    alerts = window_snapshot.alerts
    is_page = rank > _WARN_RANK
    cell = (int(is_page), segment_indices[0], feature_index)
    segment = baseline.segments[segment_indices[0]]
    feature = baseline.feature_names[feature_index]
    explanation = window_snapshot.explanations.get((segment, feature)) if is_page else None
    since_ms = int(alerts.cause_since_ms[cell])
    crossed_ms = int(alerts.crossed_ms[cell])
    return ActiveAlert(
        window=window,
        segment=segment,
        feature=feature,
        state=ALERT_STATES[rank],
        is_output=feature_index == baseline.output_index,
        psi=format_psi(
            float(alerts.cause_psi[cell]), snapshot.scorer.policy.get_thresholds(feature)
        ),
        change=_describe_change(snapshot, window, cell),
        cause=explanation.format_cause() if explanation else None,
        since_ms=None if since_ms == NO_TIMESTAMP else since_ms,
        crossed_ms=None if crossed_ms == NO_TIMESTAMP else crossed_ms,
        other_segments=[baseline.segments[index] for index in segment_indices[1:]],
    )


def _describe_change(snapshot: Snapshot, window: str, cell: tuple[int, int, int]) -> str:
    """`cell` indexes the alert state's cause arrays: by threshold, segment and feature."""
    sudden = snapshot.windows[window].sudden
    for evidence in sudden.evidence if sudden else ():
        if (evidence.segment_index, evidence.feature_index) == cell[1:]:
            return evidence.describe()
    alerts = snapshot.windows[window].alerts
    label = snapshot.spec.baseline.features[cell[2]].labels[alerts.cause_bin[cell]]
    rows = pluralize(int(alerts.cause_rows[cell]), "row")
    share = float(alerts.cause_share[cell])
    if math.isnan(share):  # The alert state was written before shares were stored.
        return f"the share of {label} changed most, in {rows}"
    return (
        f"{format_share_change(label, float(alerts.cause_reference_share[cell]), share)} of {rows}"
    )
