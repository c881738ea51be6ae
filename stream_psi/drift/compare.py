"""Scoring one whole table against a baseline."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np

from stream_psi.baselines.binner import Binner
from stream_psi.baselines.model import ALL_SEGMENT, FrozenBaseline
from stream_psi.data import timezones
from stream_psi.data.batch import IntArray, RowBatch
from stream_psi.data.timestamps import INVALID_TIMESTAMP, parse_timestamps
from stream_psi.drift.period_validation import PeriodValidator
from stream_psi.drift.policy import Policy
from stream_psi.drift.reference import get_baseline_reference
from stream_psi.drift.report import Report, build_report
from stream_psi.drift.result import WindowResult
from stream_psi.drift.scorer import Scorer
from stream_psi.drift.unexpected_values import UnexpectedValues
from stream_psi.errors import InputError, suggest_name


@dataclass(frozen=True, slots=True)
class Comparison:
    """A scored table.

    Attributes:
        timezone: The zone of the baseline's seasons, or else UTC.
        notes: What the user should know about how the rows were read.
    """

    scorer: Scorer
    result: WindowResult
    timezone: ZoneInfo
    notes: list[str]

    def build_report(self, segment: str = ALL_SEGMENT) -> Report:
        """Return the report of the segment named `segment`."""
        segment_index = get_segment_index(self.scorer.baseline, segment)
        return build_report(self.scorer, self.result, segment_index, timezone=self.timezone)


def get_segment_index(baseline: FrozenBaseline, segment: str) -> int:
    """Return the index of the named segment. Raises InputError if the baseline lacks it."""
    if segment not in baseline.segments:
        raise InputError(
            f"the baseline has no segment {segment!r}; {suggest_name(segment, baseline.segments)}"
        )
    return baseline.segments.index(segment)


def compare_batches(
    baseline: FrozenBaseline,
    batches: Iterable[RowBatch],
    policy: Policy,
    *,
    periods: PeriodValidator | None = None,
    time_field: str | None = None,
    format_location: Callable[[int], str] = lambda row: f"row {row + 1}",
) -> Comparison:
    """Score all rows as one window.

    Args:
        baseline: The bins and the reference counts.
        batches: The rows.
        policy: The thresholds.
        periods: Validates a column of period keys. A fault withholds the scores.
        time_field: With it, the window spans the rows' times, which selects its seasons.
        format_location: Says where the row with this index is, for messages.
    """
    if unmatched := policy.find_unmatched_keys(baseline.feature_names):
        hint = suggest_name(unmatched[0], baseline.feature_names)
        raise InputError(f"policy.features: the baseline has no {unmatched[0]!r}; {hint}")
    timezone = timezones.get_timezone(baseline.seasons.timezone if baseline.seasons else "UTC")
    binner = Binner(baseline)
    unexpected_values = UnexpectedValues(baseline)
    counts = baseline.layout.create_counts()
    row_count = 0
    bounds_ms: list[int] = []
    for rows in batches:
        binned = binner.bin_rows(rows)
        counts += binner.count_rows(binned)
        unexpected_values.add(rows, binned, row_count)
        row_count += rows.row_count
        if periods:
            periods.add(rows.columns[periods.column])
        if time_field:
            times_ms = parse_timestamps(rows.columns[time_field], timezone)
            bounds_ms = _extend_bounds(bounds_ms, times_ms)
    if time_field and row_count and not bounds_ms:
        raise InputError(
            f"no value of {time_field!r} is a time; "
            "use ISO 8601, as in 2013-02-09T05:00:00, or an epoch"
        )

    notes = unexpected_values.describe(format_location)
    start_ms = bounds_ms[0] if bounds_ms else None
    end_ms = bounds_ms[1] + 1 if bounds_ms else None
    reference, reference_name = get_baseline_reference(baseline, start_ms, end_ms)
    if baseline.seasons and not time_field:
        notes.append(
            "the baseline has seasons; without --time-field, all of them are the reference"
        )
    scorer = Scorer(baseline, policy)
    result = WindowResult(
        start_ms=start_ms,
        end_ms=end_ms,
        flags=periods.flags if periods else 0,
        row_count=row_count,
        counts=counts,
        reference=reference,
        reference_name=reference_name,
        policy_version=policy.version,
        status=np.empty(0, np.int8),
    )
    result.status = scorer.score_result(result).status
    if periods:
        if periods.withheld_status:
            result.status[:] = periods.withheld_status
        notes += periods.describe()
    return Comparison(scorer, result, timezone, notes)


def _extend_bounds(bounds_ms: list[int], times_ms: IntArray) -> list[int]:
    times_ms = np.append(times_ms[times_ms != INVALID_TIMESTAMP], np.array(bounds_ms, np.int64))
    return [int(times_ms.min()), int(times_ms.max())] if len(times_ms) else []
