"""Finds a policy that keeps within a budget of pages, on the training part of a history.

Each feature gets the same allowance of pages: the largest at which the whole monitor keeps to the
budget. A feature takes the most sensitive candidate that keeps to its allowance, where sensitivity
is the threshold times the spans of rows needed to page. So waiting for a second day must halve the
threshold to be chosen.

A threshold just above the k-th largest of n windows is exceeded by k in n + 1 new ones, not by the
k - 1 that exceed it here. So each feature with a raised setting is charged one extra page.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_psi.calibration.alert_volume import AlertTimeline, merge_features
from stream_psi.calibration.score_series import ScoreSeries
from stream_psi.data.batch import BoolArray, IntArray
from stream_psi.drift.policy import MAX_PERSIST, Policy
from stream_psi.drift.result import NO_TIMESTAMP, Flag
from stream_psi.drift.scorer import Scorer, Scores, Status
from stream_psi.streaming.alerts.state import AlertState, advance_alert_state
from stream_psi.streaming.monitor_spec import MonitorSpec

# A high enough threshold meets any budget. At 2, about half of a column can turn null unnoticed.
THRESHOLDS = (0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.2, 1.4, 1.6, 1.8, 2.0)
_EXTRA_SPANS = (0, 0.25, 0.5, 1, 2, 3)  # Persistence beyond the policy's own `persist`.


class ThresholdCandidate(NamedTuple):
    page: float
    persist: int


@dataclass(frozen=True, slots=True)
class Proposal:
    policy: Policy  # If the budget is not met: the candidate with the fewest pages, by feature.
    meets_budget: bool


def create_initial_policy(policy: Policy) -> Policy:
    """Return the most sensitive policy to propose: `policy` without features' page and persist."""
    content = policy.model_dump(exclude_unset=True)
    page = max(policy.page, Policy().page)
    if policy.page < page:
        content["page"] = page
    features = content.get("features", {})
    for key, overrides in list(features.items()):
        overrides.pop("page", None)
        overrides.pop("persist", None)
        if (overrides.get("warn") or 0) > page:
            overrides["page"] = overrides["warn"]
        if not overrides:
            del features[key]
    return Policy(**content)


def propose_policy(
    spec: MonitorSpec,
    all_series: Sequence[ScoreSeries],
    timeline: AlertTimeline,
    split_index: int,
    pages_per_month: float,
) -> Proposal:
    """Choose each feature's `page` and `persist`.

    Args:
        spec: The monitor, with the result of `create_initial_policy`.
        all_series: Its windows' results under that policy.
        timeline: The timeline of `all_series`.
        split_index: The first close that is held out.
        pages_per_month: The budget.
    """
    scorer = Scorer(spec.baseline, spec.policy)
    training = slice(split_index)
    last_end_ms = timeline.end_ms[split_index - 1]
    sizes = [int(series.end_ms.searchsorted(last_end_ms, "right")) for series in all_series]
    has_page_status = np.zeros(scorer.layout.feature_count, np.bool_)
    for series, size in zip(all_series, sizes, strict=True):
        has_page_status |= (series.status[:size] == Status.PAGE).any(axis=(0, 1))
    # A mute with an end is ignored, because the thresholds must also serve after it.
    is_unmuted = [overrides.mute is not True for overrides in scorer.feature_policies]
    features = np.flatnonzero(has_page_status & is_unmuted)
    pane_count = min(
        (series.spec.pane_count for series in all_series if series.spec.kind != "sudden"), default=1
    )
    candidates = list_candidates(spec.policy, pane_count)
    is_firing = timeline.align(
        [
            simulate_paging(scorer, series, size, candidates, features)
            for series, size in zip(all_series, sizes, strict=True)
        ]
    )
    budget = pages_per_month * timeline.count_months(training)
    choices, meets_budget = _choose_candidates(timeline, is_firing[training], training, budget)

    content = spec.policy.model_dump(exclude_unset=True)
    for feature, choice in zip(features.tolist(), choices.tolist(), strict=True):
        current = ThresholdCandidate(
            scorer.page_thresholds[feature], int(scorer.persist_counts[feature])
        )
        for key, value in candidates[choice]._asdict().items():
            if value > getattr(current, key):
                name = spec.baseline.feature_names[feature]
                content.setdefault("features", {}).setdefault(name, {})[key] = value
    return Proposal(Policy(**content), meets_budget)


def list_candidates(policy: Policy, pane_count: int) -> list[ThresholdCandidate]:
    """Return the candidates, most sensitive first. Of two equal ones, the quicker comes first."""
    thresholds = [policy.page, *(page for page in THRESHOLDS if page > policy.page)]
    persists = {
        min(policy.persist + int(spans * pane_count), MAX_PERSIST) for spans in _EXTRA_SPANS
    }

    def get_sort_key(candidate: ThresholdCandidate) -> tuple[float, int]:
        return round(candidate.page * (pane_count + candidate.persist - 1), 6), candidate.persist

    return sorted(
        (ThresholdCandidate(page, persist) for page in thresholds for persist in persists),
        key=get_sort_key,
    )


def simulate_paging(
    scorer: Scorer,
    series: ScoreSeries,
    size: int,
    candidates: list[ThresholdCandidate],
    features: IntArray,
) -> BoolArray:
    """Return whether any segment is at `page`, by result, candidate and feature.

    Args:
        scorer: The scorer of `series`.
        series: One window's results. A sudden window is assumed to page as before under every
            candidate: a higher threshold mostly delays its pages.
        size: How many results to simulate.
        candidates: The settings, which are all simulated at once.
        features: The indices of the features to simulate.
    """
    is_paging = np.zeros((size, len(candidates), len(features)), np.bool_)
    if series.spec.kind == "sudden":
        is_paging[:] = (series.level[:size, :, features] == Status.PAGE).any(axis=1, keepdims=True)
        return is_paging
    pages, persists = (np.array(values)[:, None, None] for values in zip(*candidates, strict=True))
    trial = copy(scorer)
    trial.warn_thresholds = scorer.warn_thresholds[features]
    trial.page_thresholds = np.maximum(pages, scorer.page_thresholds[features])
    trial.persist_counts = persists
    shape = (len(candidates), scorer.layout.segment_count, len(features))
    state = AlertState(
        np.zeros(shape, np.int8), np.zeros(shape, np.int64), np.full(shape, NO_TIMESTAMP)
    )
    for index in range(size):
        psi = series.psi[index][:, features]
        min_psi = series.min_psi[index][:, features]
        status = series.status[index][:, features]
        was_over_threshold = (status == Status.PAGE) | (status == Status.INCONCLUSIVE)
        is_in_doubt = (status == Status.PAGE) & (min_psi <= trial.page_thresholds)
        status = np.where(is_in_doubt, np.int8(Status.INCONCLUSIVE), status)
        status[was_over_threshold & (psi <= trial.page_thresholds)] = Status.WARN
        scores = Scores(
            psi=psi,
            ceiling=series.ceiling[index][:, features],
            sampling_ceiling=series.sampling_ceiling[index][:, features],
            has_learned_ceiling=series.has_learned_ceiling[index][:, features],
            status=status,
            contributions=np.zeros(0),
            active_bins=np.zeros(0, np.bool_),
        )
        state, _ = advance_alert_state(
            state,
            trial,
            scores,
            status,
            0,
            kind=series.spec.kind,
            can_raise=(min_psi >= trial.warn_thresholds)
            & (series.flags[index] & Flag.BEFORE_START == 0),
            is_unmuted=np.ones(len(features), np.bool_),
        )
        is_paging[index] = (state.level == Status.PAGE).any(axis=1)
    return is_paging


def _choose_candidates(
    timeline: AlertTimeline, is_firing: BoolArray, closes: slice, budget: float
) -> tuple[IntArray, bool]:
    """Return each feature's candidate index, and whether the monitor then keeps to `budget`.

    Args:
        timeline: The timeline of `is_firing`.
        is_firing: By close, candidate and feature.
        closes: The training part.
        budget: The number of pages allowed in `closes`.
    """
    _, candidate_count, feature_count = is_firing.shape
    page_counts = np.array(
        [
            timeline.count_alerts(is_firing[:, index], closes).pages
            for index in range(candidate_count)
        ]
    )
    allowances = np.union1d(page_counts, [0])[::-1]
    choices = np.array(
        [
            (page_counts <= np.maximum(allowance, page_counts.min(axis=0))).argmax(axis=0)
            for allowance in allowances
        ]
    )
    firing_by_choice = (is_firing[:, choice, np.arange(feature_count)] for choice in choices)
    totals = np.array(
        [timeline.count_alerts(merge_features(firing), closes).pages for firing in firing_by_choice]
    )
    if not (totals <= budget).any():
        return choices[-1], False
    expected_totals = totals + np.count_nonzero(choices, axis=1)
    # The first that is expected to keep to the budget, or else the nearest.
    costs = np.where(totals <= budget, np.maximum(expected_totals, budget), np.inf)
    return choices[costs.argmin()], True
