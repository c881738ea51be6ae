"""Prints one window's results: each of them if they are few, or else totals by calendar unit."""

from collections.abc import Sequence

import numpy as np

from stream_psi import console
from stream_psi.calibration.score_series import ScoreSeries
from stream_psi.data import timezones
from stream_psi.drift.formatting import format_psi, pluralize
from stream_psi.drift.result import get_partial_reasons
from stream_psi.drift.scorer import FIRST_WITHHELD, STATUS_NAMES, Status, Statuses
from stream_psi.drift.sudden_evidence import SuddenEvidence
from stream_psi.streaming.monitor_spec import MonitorSpec

_MAX_LINES = 45
_UNIT_TYPES = {
    "hour": "datetime64[h]",
    "day": "datetime64[D]",
    "month": "datetime64[M]",
    "year": "datetime64[Y]",
}
_STATUSES_BY_SEVERITY = (Status.PAGE, Status.INCONCLUSIVE, Status.WARN, Status.STABLE)
_LEVEL_NAMES = ("", "warn", "page")


def print_series(
    spec: MonitorSpec, series: ScoreSeries, segment_names: Sequence[str], is_full: bool
) -> None:
    """Print a heading and a table.

    Args:
        spec: The monitor.
        series: One window's results.
        segment_names: The segments in `series`.
        is_full: Whether to list every result, however many there are.
    """
    if series.spec.kind == "sudden":
        _print_level_changes(spec, series, is_full)
    else:
        console.print_line(_format_heading(spec, series, segment_names), "bold")
        worst = _WorstScores(spec, series, segment_names)
        if is_full or len(series.periods) <= _MAX_LINES:
            _print_results(series, worst)
        else:
            _print_totals(spec, series, worst)
    console.print_line()


class _WorstScores:
    """Each result's most severe status, and the highest PSI among the features that have it."""

    def __init__(
        self, spec: MonitorSpec, series: ScoreSeries, segment_names: Sequence[str]
    ) -> None:
        self._spec = spec
        self._segment_names = segment_names
        shape = (len(series.periods), len(segment_names) * spec.baseline.layout.feature_count)
        statuses = series.status.reshape(shape)
        has_status = [(statuses == status).any(axis=1) for status in _STATUSES_BY_SEVERITY]
        self.status: Statuses = np.select(has_status, _STATUSES_BY_SEVERITY, statuses.max(axis=1))
        psi = np.nan_to_num(series.psi.reshape(shape), nan=-1)
        psi = np.where(statuses == self.status[:, None], psi, -1)
        self.psi = psi.max(axis=1)
        self._cell_indices = psi.argmax(axis=1)

    def format_cells(self, index: int) -> tuple[str, str]:
        """Return the PSI and the feature of the result at `index`."""
        if self.psi[index] < 0:
            return "-", "-"
        feature_names = self._spec.baseline.feature_names
        segment, feature = divmod(int(self._cell_indices[index]), len(feature_names))
        name = feature_names[feature]
        psi = format_psi(float(self.psi[index]), self._spec.policy.get_thresholds(name))
        return psi, f"{name} in {self._segment_names[segment]}" if segment else name


def _format_heading(spec: MonitorSpec, series: ScoreSeries, segment_names: Sequence[str]) -> str:
    against = series.spec.against
    if against == "baseline":
        reference = "the baseline"
    else:
        reference = "the previous window" if against == "previous" else f"{against} earlier"
    heading = f"{series.name}: {pluralize(len(series.periods), 'window')} against {reference}"
    if len(segment_names) > 1:
        return f"{heading}, the worst of {len(segment_names)} segments"
    return f"{heading}, {segment_names[0]}" if len(spec.baseline.segments) > 1 else heading


def _print_results(series: ScoreSeries, worst: _WorstScores) -> None:
    levels = series.level.max(axis=(1, 2)).tolist()
    rows = []
    for index, period in enumerate(series.periods):
        status, level = (
            console.style_text(name, console.STATUS_STYLES.get(name, "dim"))
            for name in (STATUS_NAMES[worst.status[index]], _LEVEL_NAMES[levels[index]])
        )
        row_count = f"{series.row_counts[index, 0]:,}"
        partial = ", ".join(get_partial_reasons(int(series.flags[index])))
        rows.append((period, row_count, status, level, *worst.format_cells(index), partial))
    headings = ("period", "rows", "status", "alert", "PSI", "worst feature", "partial")
    console.create_console().print(console.create_table(headings, rows, ("rows", "PSI")))


def _print_totals(spec: MonitorSpec, series: ScoreSeries, worst: _WorstScores) -> None:
    last_ms = series.end_ms - bool(series.spec.every)  # A period's end is exclusive.
    local_times = timezones.to_local_array(last_ms, spec.time.zone).astype("datetime64[ms]")
    for unit in _UNIT_TYPES:
        labels, groups = np.unique(local_times.astype(_UNIT_TYPES[unit]), return_inverse=True)
        if len(labels) <= _MAX_LINES:
            break
    rows = []
    for group, label in enumerate(labels):
        indices = np.flatnonzero(groups == group)
        statuses = np.minimum(worst.status[indices], FIRST_WITHHELD)
        counts = np.bincount(statuses, minlength=FIRST_WITHHELD + 1).tolist()
        peak_cells = worst.format_cells(int(indices[worst.psi[indices].argmax()]))
        rows.append(
            (str(label), *(f"{count:,}" if count else "-" for count in counts), *peak_cells)
        )
    headings = (unit, *STATUS_NAMES[:FIRST_WITHHELD], "withheld", "peak PSI", "feature")
    console.create_console().print(console.create_table(headings, rows, headings[1:-1]))


def _print_level_changes(spec: MonitorSpec, series: ScoreSeries, is_full: bool) -> None:
    """Print a line for each feature that a sudden window pages on, with when it recovered."""
    resolved_ms: dict[SuddenEvidence, int | None] = {}
    for index, entries in enumerate(series.evidence):
        next_end_ms = series.end_ms[index + 1 : index + 2].tolist()
        resolved_ms |= dict.fromkeys(entries, next_end_ms[0] if next_end_ms else None)
    shown = list(resolved_ms)
    heading = f"{series.name}: {pluralize(len(shown), 'break')}"
    if not is_full and len(shown) > _MAX_LINES:
        shown = sorted(shown, key=lambda evidence: -evidence.psi)[:_MAX_LINES]
        heading += f", of which these are the {_MAX_LINES} largest (--full lists all)"
    console.print_line(heading, "bold")

    def format_minute(time_ms: int | None) -> str:
        if time_ms is None:
            return "-"
        return f"{timezones.to_datetime(time_ms, spec.time.zone):%Y-%m-%d %H:%M}"

    rows = []
    for evidence in sorted(shown, key=lambda evidence: evidence.end_ms):
        name = spec.baseline.feature_names[evidence.feature_index]
        psi = format_psi(evidence.psi, spec.policy.get_thresholds(name))
        if evidence.segment_index:
            name += f" in {spec.baseline.segments[evidence.segment_index]}"
        times = (format_minute(evidence.end_ms), format_minute(resolved_ms[evidence]))
        rows.append((*times, psi, name, evidence.describe()))
    if rows:
        headings = ("paged", "resolved", "PSI", "feature", "evidence")
        console.create_console().print(console.create_table(headings, rows, ("PSI",)))
