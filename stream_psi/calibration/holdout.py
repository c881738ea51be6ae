"""Proposes a policy on the earlier part of a history, and replays it on all of it."""

import math
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from datetime import date, datetime, time

import numpy as np

from stream_psi.calibration import threshold_search
from stream_psi.calibration.alert_volume import MONTH_MS, AlertTimeline
from stream_psi.calibration.backtest import Backtest
from stream_psi.calibration.score_series import ScoreSeries
from stream_psi.data.timezones import DAY_MS
from stream_psi.drift.formatting import pluralize
from stream_psi.drift.policy import Policy
from stream_psi.drift.scorer import FIRST_WITHHELD
from stream_psi.errors import InputError

_TRAINING_SHARE = 2 / 3
# Days, and also scored windows that do not overlap: two weekly cycles, and one.
_MIN_TRAINING_SIZE = 14
_MIN_HOLDOUT_SIZE = 7


@dataclass(frozen=True, slots=True)
class SplitTimeline:
    """One policy's timeline, and the closes of its two parts."""

    timeline: AlertTimeline
    training: slice
    holdout: slice

    @classmethod
    def create(cls, timeline: AlertTimeline, split_ms: int) -> SplitTimeline:
        split_index = timeline.find_close_after(split_ms)
        return cls(timeline, slice(split_index), slice(split_index, None))


@dataclass(frozen=True, slots=True)
class EvaluatedProposal:
    policy: Policy
    meets_budget: bool
    present: SplitTimeline
    proposed: SplitTimeline  # From a replay of `policy` itself.


def evaluate_proposal(
    backtest: Backtest, pages_per_month: float, holdout_start: date | None
) -> EvaluatedProposal:
    """Search for a policy within a budget. Raises InputError if the history is too short.

    Args:
        backtest: The counted history.
        pages_per_month: The budget.
        holdout_start: The first day that the search does not see. None holds out the last third.
    """
    spec = backtest.spec
    present_series = backtest.compute_series()

    def compute_series(policy: Policy) -> list[ScoreSeries]:
        if policy.version == spec.policy.version:
            return present_series
        return backtest.compute_series(policy)

    timeline = backtest.build_timeline(present_series)
    if holdout_start:
        split_time = datetime.combine(holdout_start, time(), spec.time.zone)
        split_ms = round(split_time.timestamp() * 1000)
    else:
        split_ms = timeline.find_time_at_share_ms(_TRAINING_SHARE)
    present = SplitTimeline.create(timeline, split_ms)
    _validate_length(present_series, present, pages_per_month)

    initial_policy = threshold_search.create_initial_policy(spec.policy)
    initial_series = compute_series(initial_policy)
    initial = SplitTimeline.create(backtest.build_timeline(initial_series), split_ms)
    proposal = threshold_search.propose_policy(
        replace(spec, policy=initial_policy),
        initial_series,
        initial.timeline,
        initial.training.stop,
        pages_per_month,
    )
    proposed_timeline = backtest.build_timeline(compute_series(proposal.policy))
    proposed = SplitTimeline.create(proposed_timeline, split_ms)
    return EvaluatedProposal(proposal.policy, proposal.meets_budget, present, proposed)


def _validate_length(
    all_series: Sequence[ScoreSeries], split: SplitTimeline, pages_per_month: float
) -> None:
    # A budget of less than one page in total is indistinguishable from a budget of none.
    days_per_page = math.ceil(min(MONTH_MS / DAY_MS / pages_per_month, 1e9))
    for name, closes, min_window_count, min_day_count in (
        ("fitted", split.training, _MIN_TRAINING_SIZE, max(_MIN_TRAINING_SIZE, days_per_page)),
        ("unseen", split.holdout, _MIN_HOLDOUT_SIZE, _MIN_HOLDOUT_SIZE),
    ):
        day_count = round(split.timeline.count_months(closes) * MONTH_MS / DAY_MS)
        ends_ms = split.timeline.end_ms[closes].tolist()
        window_count = max(_count_scored_windows(series, ends_ms) for series in all_series)
        if day_count < min_day_count or window_count < min_window_count:
            raise InputError(
                f"the history is too short to calibrate: its {name} part has "
                f"{pluralize(day_count, 'day')} and {pluralize(window_count, 'scored window')}, "
                f"and --pages-per-month {pages_per_month:g} needs {min_day_count:,} days and "
                f"{min_window_count} windows there; "
                "use a longer history, or move the split with --unseen-from"
            )


def _count_scored_windows(series: ScoreSeries, ends_ms: list[int]) -> int:
    """Count the scored, non-overlapping results that end within the range of `ends_ms`."""
    if not ends_ms or series.spec.kind == "sudden":
        return 0
    is_counted = (series.end_ms >= ends_ms[0]) & (series.end_ms <= ends_ms[-1])
    is_counted &= (series.status < FIRST_WITHHELD).any(axis=(1, 2))
    if not series.spec.span:
        return int(is_counted.sum())
    span_ms = max(int(np.median(series.end_ms - series.start_ms)), 1)
    return len(np.unique(series.end_ms[is_counted] // span_ms))
