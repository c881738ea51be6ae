"""Builds the stability report of one monitor and period from the store alone."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from stream_psi import clock
from stream_psi.baselines.model import ALL_SEGMENT
from stream_psi.calibration.alert_volume import summarize_alerts
from stream_psi.data import timezones
from stream_psi.drift.formatting import format_psi
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.report import Report
from stream_psi.errors import InputError
from stream_psi.store.results import read_results, read_window_kinds
from stream_psi.store.state_store import StateStore
from stream_psi.web.explorer.feature_detail import describe_performance
from stream_psi.web.explorer.messages import describe_baseline
from stream_psi.web.pages.render import render_template
from stream_psi.web.stability.totals import ResultTotal

_TREND_MONTH_COUNT = 12
# The kinds whose results hold each row once, in order of preference.
_ADDITIVE_KINDS = ("calendar", "batch", "rows")


@dataclass(frozen=True, slots=True)
class TrendPoint:
    """One month, or the part of it that had one baseline."""

    month: str
    report: Report


def find_latest_month(
    store: StateStore, monitor: str, window: str | None
) -> tuple[datetime, datetime]:
    """Return the bounds of the last complete month with results, or else of the current one."""
    window = _choose_window(store, monitor, window)
    latest = next(read_results(store, monitor, window), None)
    if not latest:
        raise InputError(f"monitor {monitor!r} has no stored {window} window to report on")
    end = _get_month_start(timezones.to_datetime(latest.result.end_ms or 0, latest.timezone))
    earlier = read_results(store, monitor, window, through_ms=_to_epoch_ms(end))
    result = next(earlier, latest)
    start = _get_month_start(timezones.to_datetime(result.result.start_ms or 0, result.timezone))
    return start, _get_month_start(start + timedelta(days=31))


def render_stability_report(
    store: StateStore, monitor: str, range_ms: range, window: str | None, segment: str | None
) -> bytes:
    """Return the report as one HTML document.

    Args:
        store: The store to read.
        monitor: The monitor's name.
        range_ms: The reporting period. A window belongs to it if it starts in it.
        window: The window whose counts are added. None chooses one.
        segment: The segment to report on. None means all rows, with a summary of the segments.

    Raises:
        InputError: `window` counts rows more or less than once, or has no result in the period.
    """
    window = _choose_window(store, monitor, window)
    segment_name = segment or ALL_SEGMENT

    def read_in_force(window: str | None, start_ms: int) -> Iterator[MonitorResult]:
        results = read_results(
            store, monitor, window, segment=segment, after_ms=start_ms - 1, oldest_first=True
        )
        for result in results:
            if result.in_force and start_ms <= (result.result.start_ms or 0) < range_ms.stop:
                yield result

    totals: dict[str, ResultTotal] = {}
    for result in read_in_force(window, range_ms.start):
        _add_to_total(totals, result.scorer.baseline.id, result)
    if not totals:
        raise InputError(
            f"no stored {window} window of monitor {monitor!r} starts in this range; "
            "check --from and --to"
        )
    timezone = next(iter(totals.values())).last.timezone
    start_ms = min(total.start_ms for total in totals.values())
    end_ms = max(total.end_ms for total in totals.values())
    trend_start = _get_month_start(timezones.to_datetime(end_ms - 1, timezone))
    for _ in range(_TREND_MONTH_COUNT - 1):
        trend_start = _get_month_start(trend_start - timedelta(days=1))
    trend_start_ms = _to_epoch_ms(trend_start)
    alerts = summarize_alerts(read_in_force(None, min(trend_start_ms, start_ms)), segment)
    return render_template(
        "stability_report.html",
        monitor=monitor,
        window=window,
        segment=segment_name,
        timezone=timezone,
        start_ms=start_ms,
        end_ms=end_ms,
        parts=[_build_part(total, segment_name) for total in totals.values()],
        trend=_build_trend(read_in_force(window, trend_start_ms), segment_name),
        incidents=[
            incident
            for incident in alerts.incidents
            if incident.start_ms <= end_ms and (incident.end_ms or end_ms) > start_ms
        ],
        now_ms=clock.now_ms(),
    )


def _choose_window(store: StateStore, monitor: str, window: str | None) -> str:
    kinds = read_window_kinds(store, monitor)
    candidates = [name for kind in _ADDITIVE_KINDS for name in sorted(kinds) if kinds[name] == kind]
    if window in candidates or (window is None and candidates):
        return window or candidates[0]
    fix = f"use --window {candidates[0]}" if candidates else f"monitor {monitor!r} has counted none"
    raise InputError(
        "a stability report adds up calendar, batch or rows windows, which hold each row once; "
        + fix
    )


def _add_to_total[Key](totals: dict[Key, ResultTotal], key: Key, result: MonitorResult) -> None:
    if key not in totals:
        totals[key] = ResultTotal.create(result)
    totals[key].add(result)


def _build_part(total: ResultTotal, segment: str) -> dict[str, Any]:
    """Describe the part of the period in which one baseline was in force."""
    result = total.score()
    baseline = result.scorer.baseline
    policy = result.scorer.policy
    [report] = result.build_reports(segment)
    characteristics = [name for name in report["features"] if name != report["output"]]
    characteristics.sort(key=lambda name: -(report["features"][name]["psi"] or 0))
    names_by_status = defaultdict(list)
    for name in characteristics:
        names_by_status[report["features"][name]["status"]].append(name)
    shifts = [feature["score_shift"] for feature in report["features"].values()]
    known_shifts = [shift for shift in shifts if shift is not None]
    segment_reports = result.build_reports(None)[1:] if segment == ALL_SEGMENT else []
    return {
        "total": total,
        "report": report,
        "policy": policy,
        "baseline": describe_baseline(baseline, result.timezone),
        "characteristics": characteristics,
        "names_by_status": dict(names_by_status),
        "indices": {
            name: format_psi(feature["psi"], policy.get_thresholds(name))
            for name, feature in report["features"].items()
        },
        "score_shifts": known_shifts,
        "performance": describe_performance(report),
        "segment_reports": segment_reports,
    }


def _build_trend(results: Iterator[MonitorResult], segment: str) -> list[TrendPoint]:
    totals: dict[tuple[str, str], ResultTotal] = {}
    for result in results:
        start = timezones.to_datetime(result.result.start_ms or 0, result.timezone)
        _add_to_total(totals, (f"{start:%b %Y}", result.scorer.baseline.id), result)
    return [
        TrendPoint(month, total.score().build_reports(segment)[0])
        for (month, _), total in totals.items()
    ]


def _get_month_start(local_time: datetime) -> datetime:
    return local_time.replace(day=1, hour=0, minute=0, second=0, microsecond=0, fold=0)


def _to_epoch_ms(local_time: datetime) -> int:
    return (local_time - timezones.EPOCH) // timezones.MILLISECOND
