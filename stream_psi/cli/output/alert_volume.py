"""Prints a backtest's incidents, and its pages beside those of the same rows shuffled in time."""

from collections.abc import Sequence

import numpy as np

from stream_psi import console
from stream_psi.baselines.diff import format_names
from stream_psi.calibration.alert_volume import MONTH_MS, AlertTimeline, AlertVolume, merge_features
from stream_psi.calibration.backtest import Backtest
from stream_psi.calibration.score_series import ScoreSeries
from stream_psi.data.timezones import DAY_MS
from stream_psi.drift.formatting import format_psi, pluralize
from stream_psi.drift.scorer import FIRST_WITHHELD

_MAX_LINES = 20
_MIN_RATE_DAYS = 7  # A monthly rate from fewer days would be an extrapolation.


def format_days(months: float) -> str:
    """Format a number of months as whole days."""
    days = months * MONTH_MS / DAY_MS
    return pluralize(round(days), "day") if days >= 0.95 else "less than a day"


def format_volume(page_count: int, incident_count: int) -> str:
    return f"{pluralize(page_count, 'page')} in {pluralize(incident_count, 'incident')}"


def print_alert_volume(
    backtest: Backtest,
    all_series: Sequence[ScoreSeries],
    permuted_series: Sequence[ScoreSeries],
    is_full: bool,
) -> None:
    """Print the incidents, the pages by feature, and the totals.

    Args:
        backtest: The source of both series.
        all_series: One for each window.
        permuted_series: The same with the rows shuffled. Empty if all windows are sudden.
        is_full: Whether to list every incident and feature.
    """
    has_score = any((series.status < FIRST_WITHHELD).any() for series in all_series)
    if permuted_series and not has_score:
        console.print_line(
            "No window could be scored, so the policy's cost is unknown. "
            "Use longer windows or more rows."
        )
        return
    feature_names = backtest.spec.baseline.feature_names
    timeline = backtest.build_timeline(all_series)
    _print_incidents(timeline, feature_names, is_full)
    volumes = [_count_alerts(timeline)]
    if permuted_series:
        volumes.append(_count_alerts(backtest.build_timeline(permuted_series)))
    months = timeline.count_months()
    is_rate = round(months * MONTH_MS / DAY_MS) >= _MIN_RATE_DAYS
    duration = f", over {format_days(months)}" if backtest.has_times else ""
    console.print_line(f"Cost {'a month' if is_rate else 'in all'}{duration}", "bold")
    _print_features(feature_names, volumes, months if is_rate else None, is_full)

    real, *permuted = (format_volume(pages[-1], incidents[-1]) for pages, incidents in volumes)
    shuffled = f" With the rows shuffled in time: {permuted[0]}." if permuted else ""
    console.print_line(f"In all: {real}.{shuffled}", "bold")
    if not volumes[0].pages[-1] or not permuted:
        return
    if volumes[1].pages[-1] * 2 >= volumes[0].pages[-1]:
        console.print_line(
            "Shuffling leaves half or more: "
            "windows are small, or the history as a whole differs from the baseline."
        )
    else:
        console.print_line("Most pages come from real movement in time, and not from sampling.")
    if is_rate:
        console.print_line("For a policy that pages less, add --pages-per-month N.")


def _count_alerts(timeline: AlertTimeline) -> AlertVolume:
    """Count by feature, with a last entry for all features together."""
    is_paging = timeline.is_paging
    return timeline.count_alerts(np.column_stack([is_paging, merge_features(is_paging)]))


def _print_features(
    feature_names: Sequence[str], volumes: list[AlertVolume], months: float | None, is_full: bool
) -> None:
    order = np.lexsort([-volume.pages[:-1] for volume in reversed(volumes)]).tolist()
    shown = order if is_full else order[:_MAX_LINES]
    names = (*feature_names, console.style_text("overall", "bold"))
    rows = []
    for index in (*shown, -1):
        counts = [column[index] for volume in volumes for column in volume]
        cells = (f"{count / months:.1f}" if months else f"{count:,}" for count in counts)
        rows.append((names[index], *cells))
    headings = ("feature", "pages", "incidents", "shuffled pages", "shuffled incidents")
    console.create_console().print(
        console.create_table(headings[: len(rows[0])], rows, headings[1:])
    )
    if len(shown) < len(order):
        console.print_line(
            f"These are the {len(shown)} of {len(order):,} features that page most; "
            "--full lists them all."
        )
    console.print_line()


def _print_incidents(timeline: AlertTimeline, feature_names: Sequence[str], is_full: bool) -> None:
    if not (incidents := timeline.find_incidents(feature_names)):
        return
    heading = "Incidents"
    if not is_full and len(incidents) > _MAX_LINES:
        heading += f": the {_MAX_LINES} largest of {len(incidents):,} (--full lists all)"
        largest = sorted(incidents, key=lambda incident: -incident.peak_psi)[:_MAX_LINES]
        incidents = sorted(largest, key=lambda incident: incident.closes.start)
    console.print_line(heading, "bold")
    rows = [
        (
            incident.period,
            incident.page_count,
            format_psi(incident.peak_psi),
            format_names(incident.features, max_count=3),
        )
        for incident in incidents
    ]
    headings = ("began", "pages", "peak PSI", "features")
    console.create_console().print(console.create_table(headings, rows, headings[1:3]))
    console.print_line()
