"""The explorer's resources. scripts/source.js loads them by these names.

- `timeline`: the status and PSI of every feature, for one segment of a sequence of results.
- `series`: one feature's bin counts and thresholds over the same results.
- `result`: one result's facts, and its scores in every segment.
- `report`: one segment of one result in detail (see `feature_detail`).
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from stream_psi.calibration.alert_volume import AlertSummary, Incident
from stream_psi.data import timezones
from stream_psi.drift.formatting import (
    UNKNOWN,
    format_duration,
    format_period,
    format_psi,
    format_time,
    pluralize,
)
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.scorer import FIRST_WITHHELD, STATUS_NAMES
from stream_psi.web.explorer import messages
lazy from stream_psi.store.snapshot import Snapshot

type Resource = dict[str, Any]

_MAX_INCIDENT_FEATURE_COUNT = 4
_DISPLAY_STATUSES = tuple(
    name if status < FIRST_WITHHELD else "withheld" for status, name in enumerate(STATUS_NAMES)
)


def get_latest_result(snapshot: Snapshot, window: str) -> MonitorResult | None:
    latest = snapshot.windows[window].latest
    spec = snapshot.spec
    return MonitorResult(spec.name, window, spec.time.zone, *latest) if latest else None


def get_result_key(result: MonitorResult) -> dict[str, str]:
    """Return the URL parameters that identify a result within its window."""
    return {"period": result.result.period or "", "end": str(result.result.end_ms or 0)}


def format_result_period(result: MonitorResult) -> str:
    stored = result.result
    return format_period(stored.period, stored.start_ms, stored.end_ms, result.timezone)


def build_timeline(
    results: Sequence[MonitorResult],
    segment: str,
    alerts: AlertSummary | None,
    notes: Sequence[str] = (),
) -> Resource:
    """Align features by name across `results`, whose baselines may differ.

    Args:
        results: One window's results, oldest first. Each has the segment.
        segment: The segment's name.
        alerts: The incidents to list, or None if the results have no alert levels.
        notes: Sentences to show above the heat map.
    """
    column_count = len(results)
    features: dict[str, Resource] = defaultdict(
        lambda: {
            "psi": [None] * column_count,
            "status": [None] * column_count,
            "raised_level": [0] * column_count,
        }
    )
    columns = []
    for column_index, result in enumerate(results):
        baseline = result.scorer.baseline
        segment_index = baseline.segments.index(segment)
        columns.append(_build_column(result, segment_index))
        psi_texts, statuses = _format_scores(result, segment_index)
        raised_levels = result.result.max_raised_level
        for index, name in enumerate(baseline.feature_names):
            feature = features[name]
            feature["rank"] = baseline.feature_ranks and baseline.feature_ranks[index]
            feature["psi"][column_index] = psi_texts[index]
            feature["status"][column_index] = statuses[index]
            if raised_levels is not None:
                feature["raised_level"][column_index] = int(raised_levels[segment_index, index])
    incidents = alerts.incidents[::-1] if alerts and results else []
    end_times_ms = [result.result.end_ms or 0 for result in results]
    has_times = all(result.result.start_ms is not None for result in results)
    timezone = results[0].timezone if results and has_times else None
    return {
        "columns": columns,
        "features": [{"name": name, **feature} for name, feature in features.items()],
        "is_chronological": has_times and end_times_ms == sorted(end_times_ms),
        "has_earlier": False,
        "has_later": False,
        "notes": notes,
        "incident_summary": alerts and describe_alert_totals(alerts),
        "incidents": [_build_incident(incident, timezone) for incident in incidents],
    }


def build_series(results: Sequence[MonitorResult], segment: str, feature: str) -> Resource:
    """Return a point for each result that has `feature`, and the feature's bins by baseline id."""
    points = []
    binnings: dict[str, Resource] = {}
    for result in results:
        scorer = result.scorer
        baseline = scorer.baseline
        if feature not in baseline.feature_names:
            continue
        index = baseline.feature_names.index(feature)
        segment_index = baseline.segments.index(segment)
        bin_slice = scorer.layout.feature_slices[index]
        counts = result.result.counts[segment_index, bin_slice].tolist()
        if baseline.id not in binnings:
            binnings[baseline.id] = {
                "labels": baseline.features[index].labels,
                "is_numeric": baseline.features[index].kind == "numeric",
                "baseline_counts": baseline.counts[segment_index, bin_slice].tolist(),
            }
        is_scored = result.result.status[segment_index, index] < FIRST_WITHHELD
        ceiling = float(result.scores.ceiling[segment_index, index]) if is_scored else 0
        points.append(
            get_result_key(result)
            | {
                "baseline": baseline.id,
                "counts": counts,
                "ceiling": round(ceiling, 4),
                "warn": float(scorer.warn_thresholds[index]),
                "page": float(scorer.page_thresholds[index]),
            }
        )
    return {"points": points, "binnings": binnings}


def build_result_resource(
    result: MonitorResult, alternatives: Sequence[MonitorResult] = ()
) -> Resource:
    """Describe `result`. `alternatives` are the same period's results under other baselines."""
    stored = result.result
    baseline = result.scorer.baseline
    facts = []
    if stored.start_ms is not None:
        facts.append(("Start", format_time(stored.start_ms, result.timezone)))
        facts.append(("End", format_time(stored.end_ms, result.timezone)))
    facts.append(("Compared with", messages.describe_reference(result)))
    facts.append(("Baseline", messages.describe_baseline(baseline, result.timezone)))
    facts.append(("Policy", stored.policy_version))
    if alternatives:
        facts.append(("In force", "yes" if result.in_force else "no"))
    segments = []
    for index, row_count in enumerate(result.scorer.layout.count_rows(stored.counts).tolist()):
        psi_texts, statuses = _format_scores(result, index)
        name = baseline.segments[index]
        segments.append(
            {"name": name, "row_count": row_count, "psi": psi_texts, "status": statuses}
        )
    return {
        "baseline": baseline.id,
        "reference_label": "earlier" if messages.has_window_reference(result) else "baseline",
        "facts": facts,
        "warnings": messages.get_result_warnings(result),
        "feature_names": baseline.feature_names,
        "segments": segments,
        "alternatives": [_build_alternative(other) for other in alternatives],
    }


def describe_alert_totals(alerts: AlertSummary) -> str:
    pages = pluralize(alerts.page_count, "page")
    return f"{pages} in {pluralize(len(alerts.incidents), 'incident')}"


def _build_incident(incident: Incident, timezone: ZoneInfo | None) -> Resource:
    """Return an incident's table cells, and the URL parameters of the result that began it.

    `timezone` is None if the results have no times.
    """
    features = ", ".join(incident.features[:_MAX_INCIDENT_FEATURE_COUNT])
    if omitted_count := len(incident.features[_MAX_INCIDENT_FEATURE_COUNT:]):
        features += f" and {omitted_count:,} more"
    duration = "open"
    if incident.end_ms is not None:
        duration = format_duration(incident.end_ms - incident.start_ms) if timezone else UNKNOWN
    return {
        "query": {
            "window": incident.window,
            "period": incident.period,
            "end": str(incident.start_ms),
            "feature": incident.features[0],
        },
        "label": format_time(incident.start_ms, timezone) if timezone else incident.period,
        "duration": duration,
        "features": features,
        "peak_psi": format_psi(incident.peak_psi),
    }


def _build_column(result: MonitorResult, segment_index: int) -> Resource:
    stored = result.result
    # A rolling or sudden span is named for its end, as in "1h to 2013-02-08T06:30".
    time_ms = stored.end_ms if " to " in (stored.period or "") else stored.start_ms
    local_time = timezones.to_datetime(time_ms or 0, result.timezone)
    return get_result_key(result) | {
        "label": format_result_period(result),
        "local_time": local_time.isoformat()[: len("2013-02-08T06:30")],
        "row_count": int(result.scorer.layout.count_rows(stored.counts[segment_index])),
        "baseline": result.scorer.baseline.id,
    }


def _build_alternative(result: MonitorResult) -> Resource:
    baseline_id = result.scorer.baseline.id
    kind = "that was in force" if result.in_force else "that was not in force"
    return {"baseline": baseline_id, "label": f"Open the report {kind} (baseline {baseline_id})"}


def _format_scores(result: MonitorResult, segment_index: int) -> tuple[list[str], list[str]]:
    """Return each feature's PSI as text, and its status."""
    scorer = result.scorer
    status = result.result.status[segment_index]
    psi = np.where(status < FIRST_WITHHELD, result.scores.psi[segment_index], np.nan)
    thresholds = zip(scorer.warn_thresholds.tolist(), scorer.page_thresholds.tolist(), strict=True)
    psi_texts = list(map(format_psi, psi.tolist(), thresholds, strict=True))
    return psi_texts, [_DISPLAY_STATUSES[code] for code in status.tolist()]
