"""Alert levels and their transition. Arrays are indexed by segment, then by feature."""

import numpy as np
from msgspec import Struct

from stream_psi.baselines.histogram_layout import HistogramLayout
from stream_psi.data.batch import BoolArray, FloatArray, IntArray
from stream_psi.drift.result import NO_TIMESTAMP
from stream_psi.drift.scorer import Scorer, Scores, Status, Statuses
from stream_psi.storage_format import ALERT_RECORD, WINDOW_ALERT_RECORD

THRESHOLDS = ("warn", "page")
RELEASE_RATIO = 0.8  # A rolling window's level falls only under this share of the threshold.

_WARN = int(Status.WARN)
_PAGE = int(Status.PAGE)


class AlertState(Struct, frozen=True, rename=ALERT_RECORD.keys):
    """The state that one closed window passes to the next.

    Attributes:
        level: 0, 1 (warn) or 2 (page).
        streak: The number of consecutive windows with the status `page`.
        since_ms: The start of the current run of drifting windows, or NO_TIMESTAMP.
    """

    level: Statuses
    streak: IntArray
    since_ms: IntArray

    @classmethod
    def create_initial(cls, layout: HistogramLayout) -> AlertState:
        shape = (layout.segment_count, layout.feature_count)
        return cls(
            level=np.zeros(shape, np.int8),
            streak=np.zeros(shape, np.int64),
            since_ms=np.full(shape, NO_TIMESTAMP),
        )


class WindowAlertState(Struct, rename=WINDOW_ALERT_RECORD.keys):
    """The alert state of one configured window. Owner: `AlertEvaluator`.

    From `crossings` on, arrays have a leading axis for `THRESHOLDS`. The `cause_` fields describe
    the last window that reached the threshold, because a stable one may follow before a scrape.

    Attributes:
        current: The state after the evaluated window.
        previous: The state before it, from which a revision of it is evaluated.
        crossings: How often the level has risen to the threshold.
        crossed_ms: The processing time of the last crossing, or NO_TIMESTAMP.
        cause_psi: NaN until a window has reached the threshold.
        cause_rows: The rows of that window's segment.
        cause_bin: The index, within the feature, of the bin that moved most.
        cause_since_ms: The start of the drift.
        cause_share: That bin's share of the window's rows. NaN if unknown.
        cause_reference_share: Its share of the reference. NaN if unknown.
    """

    current: AlertState
    previous: AlertState
    crossings: IntArray
    crossed_ms: IntArray
    cause_psi: FloatArray
    cause_rows: IntArray
    cause_bin: IntArray
    cause_since_ms: IntArray
    cause_share: FloatArray
    cause_reference_share: FloatArray

    @classmethod
    def create_initial(cls, layout: HistogramLayout) -> WindowAlertState:
        shape = (len(THRESHOLDS), layout.segment_count, layout.feature_count)
        return cls(
            current=AlertState.create_initial(layout),
            previous=AlertState.create_initial(layout),
            crossings=np.zeros(shape, np.int64),
            crossed_ms=np.full(shape, NO_TIMESTAMP),
            cause_psi=np.full(shape, np.nan),
            cause_rows=np.zeros(shape, np.int64),
            cause_bin=np.zeros(shape, np.int64),
            cause_since_ms=np.full(shape, NO_TIMESTAMP),
            cause_share=np.full(shape, np.nan),
            cause_reference_share=np.full(shape, np.nan),
        )


def advance_alert_state(
    state: AlertState,
    scorer: Scorer,
    scores: Scores,
    status: Statuses,
    start_ms: int,
    *,
    kind: str,
    can_raise: BoolArray,
    is_unmuted: BoolArray,
    can_lower: bool = True,
) -> tuple[AlertState, Statuses]:
    """Return the state after one more window, and the level that this window alone calls for.

    An inconclusive or withheld status changes nothing, so losing traffic never resolves a page.

    Args:
        state: The state before the window.
        scorer: The thresholds and the `persist` counts.
        scores: The window's scores.
        status: Its status after the coverage rule.
        start_ms: Its start.
        kind: Its `WindowSpec.kind`.
        can_raise: Where the coverage rule allows the level to rise.
        is_unmuted: Where it is false, the level is 0.
        can_lower: False if the window lacks too many rows to show a recovery.
    """
    has_status = status <= _PAGE
    is_drifting = has_status & (status >= _WARN) & (scores.psi > scores.sampling_ceiling)
    is_drifting = is_drifting & can_raise
    has_page_status = is_drifting & (status == _PAGE)
    streak = np.where(has_status, (state.streak + 1) * has_page_status, state.streak)
    is_paging = has_page_status & (streak >= scorer.persist_counts)
    target_level = (is_drifting.view(np.int8) + is_paging) * is_unmuted

    kept_level = state.level
    if can_lower:
        kept_level = np.minimum(kept_level, _compute_sustained_level(scorer, scores, status, kind))
    level = np.where(has_status, np.maximum(target_level, kept_level), state.level) * is_unmuted

    since_ms = np.where(is_drifting & (state.since_ms == NO_TIMESTAMP), start_ms, state.since_ms)
    since_ms = np.where((status == 0) & (level == 0), NO_TIMESTAMP, since_ms)
    return AlertState(level, streak, since_ms), target_level


def _compute_sustained_level(
    scorer: Scorer, scores: Scores, status: Statuses, kind: str
) -> Statuses:
    """Return the highest level that this window keeps, if an earlier one raised it."""
    if kind == "calendar":
        return status
    if kind != "rolling":
        return np.zeros_like(status)  # Each batch starts from level 0.
    page_limits = np.maximum(scorer.page_thresholds, scores.ceiling * scores.has_learned_ceiling)
    keeps_warning = scores.psi >= RELEASE_RATIO * scorer.warn_thresholds
    level: Statuses = keeps_warning.view(np.int8) + (scores.psi >= RELEASE_RATIO * page_limits)
    return level
