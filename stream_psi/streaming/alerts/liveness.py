"""Detection of a window that cannot page although messages arrive.

The test does not depend on the cause: a window accumulates the time during which rows arrive, and
only a result that could have paged resets it.
"""

import math
from collections import Counter
from enum import StrEnum, auto

from stream_psi.data.batch import BoolArray
from stream_psi.data.timezones import DAY_MS, HOUR_MS
from stream_psi.drift.result import Flag
from stream_psi.drift.scorer import FIRST_WITHHELD, Status
from stream_psi.streaming import arrivals
from stream_psi.streaming.accumulator import LocalAggregate
from stream_psi.streaming.state import StreamState, WindowState
from stream_psi.streaming.windows.coverage import Coverage
from stream_psi.streaming.windows.evaluator import Evaluation

_DISCARD_DECAY_MS = DAY_MS
_MIN_SURGE_MESSAGES = 10
_SURGE_RATIO = 4
_MAX_SURGE_TIMEOUT_MS = HOUR_MS
_MIN_DISCARD_TIMEOUT_MS = 2 * DAY_MS
_MIN_VALID_SHARE = 0.5
_LONG_SILENCE_PERIODS = 1.25  # Above the gap between a daily job's runs, and under a weekend.


class BlockedCause(StrEnum):
    """Why a window cannot page, in order of precedence. Stored and exported by value."""

    LAG = auto()  # The records are in the topic, unread.
    SKIPPED = auto()  # Messages are read, and none holds a row of this monitor.
    REJECTED = auto()  # Messages are read, and rejected.
    WATERMARK = auto()  # Rows are counted, and no window closes with recent ones.
    TOO_FEW_ROWS = auto()
    NO_REFERENCE = auto()
    PARTIAL = auto()  # The coverage rule holds pages back.
    WITHHELD = auto()  # Scores are withheld for another reason.


def record_discards(state: StreamState, aggregate: LocalAggregate, now_ms: int) -> None:
    """Add skipped and rejected messages to `state.discards`.

    Args:
        state: Its `last_row_arrival_ms` must not include `aggregate` yet.
        aggregate: A worker's counts.
        now_ms: The processing time.
    """
    discards = state.discards
    counts = +Counter(
        filtered=aggregate.skipped_count - aggregate.featureless_count,
        featureless=aggregate.featureless_count,
        rejected=aggregate.rejected_counts.total(),
    )
    if counts:
        discards.first_ms = discards.first_ms if discards.pending_counts else now_ms
        discards.last_ms = now_ms
        discards.pending_counts = dict(Counter(discards.pending_counts) + counts)
    if aggregate.row_count:
        elapsed_ms = max(now_ms - (state.last_row_arrival_ms or now_ms), 0)
        decay = math.exp(-elapsed_ms / _DISCARD_DECAY_MS)
        discards.usual_counts = {
            kind: decay * discards.usual_counts.get(kind, 0) + discards.pending_counts.get(kind, 0)
            for kind in discards.usual_counts | discards.pending_counts
        }
        discards.pending_counts = {}


def record_activity(window: WindowState, active_ms: int, elapsed_periods: float) -> None:
    """Add the time since the previous rows to the window's blocked time.

    The first long silence is left out, as it may be a weekend. Later ones separate a job's runs.

    Args:
        window: Modified in place.
        active_ms: The part of that time in which rows count as arriving.
        elapsed_periods: All of that time, in periods of the window.
    """
    if elapsed_periods > _LONG_SILENCE_PERIODS and not window.has_skipped_silence:
        window.has_skipped_silence = True
    else:
        window.blocked_ms += active_ms


def record_cause(window: WindowState, cause: BlockedCause | None) -> None:
    """Record in `window` why its newest result could not page. None resets its blocked time."""
    window.blocked_cause = cause
    if cause is None:
        window.blocked_ms = 0
        window.has_skipped_silence = False


def inherit_blocked_time(window: WindowState, previous: WindowState) -> None:
    """Let `window` continue the blocked time of `previous`, its state in the replaced stream."""
    window.blocked_ms = previous.blocked_ms
    window.blocked_cause = previous.blocked_cause
    window.has_skipped_silence = previous.has_skipped_silence


def is_stale(state: StreamState, end_ms: int, timeout_ms: int, is_repeated: bool) -> bool:
    """Return whether a result says nothing about the rows that are arriving now.

    Args:
        state: The stream's state.
        end_ms: The result's end.
        timeout_ms: How far it may trail the newest event. A running job has no such limit.
        is_repeated: Whether it revises the newest time window, as a stopped clock does forever.
    """
    if is_repeated and arrivals.has_stopped_clock(state):
        return True
    is_trailing = (state.max_event_time_ms or end_ms) - end_ms > timeout_ms
    return is_trailing and arrivals.get_job_start_ms(state) is None


def classify_evaluation(
    evaluation: Evaluation, coverage: Coverage, is_exempt: BoolArray
) -> BlockedCause | None:
    """Return why an evaluated window could not have paged, or None if it could.

    Args:
        evaluation: The window's result and scores.
        coverage: What the window lacks.
        is_exempt: By segment and feature, where no page can be missed: it is muted, or paging.
    """
    status = evaluation.status[0]
    if (status >= FIRST_WITHHELD).all():
        if (status == Status.TOO_FEW_ROWS).any():
            return BlockedCause.TOO_FEW_ROWS
        if (status == Status.NO_REFERENCE).any():
            return BlockedCause.NO_REFERENCE
        return BlockedCause.WITHHELD
    is_held_back = (evaluation.scores.status == Status.PAGE) & (
        evaluation.status == Status.INCONCLUSIVE
    )
    result = evaluation.result
    # The rows of silent hours were never sent, so no drift can hide in them.
    uncounted_count = 0 if result.flags & Flag.MISSING_PERIODS else coverage.missing_row_count
    valid_share = result.row_count / (result.row_count + uncounted_count)
    if coverage.invalid_shares is not None:
        valid_share *= 1 - coverage.invalid_shares.max()
    if valid_share < _MIN_VALID_SHARE or (is_held_back & ~is_exempt).any():
        return BlockedCause.PARTIAL
    return None


def find_blocked_cause(
    state: StreamState, window: WindowState, timeout_ms: int, idle_after_ms: int, now_ms: int
) -> BlockedCause | None:
    """Return why a window has been unable to page for `timeout_ms`, although messages arrive.

    Args:
        state: The stream's state.
        window: The window's state.
        timeout_ms: Two of the window's periods, plus the time that it waits for late rows.
        idle_after_ms: The monitor's `time.idle_after`.
        now_ms: The processing time.
    """
    lags_ms = [
        now_ms - partition.caught_up_ms
        for partition in state.partitions.values()
        if partition.catch_up_target and partition.caught_up_ms is not None
    ]
    if (lag_ms := max(lags_ms, default=0)) > idle_after_ms:
        event_lag_ms = 0 if state.watermark_ms is None else now_ms - state.watermark_ms
        if max(lag_ms, event_lag_ms) >= timeout_ms:
            return BlockedCause.LAG
    if cause := _find_discard_cause(state, timeout_ms, now_ms):
        return cause
    has_recent_rows = now_ms - (state.last_row_arrival_ms or 0) <= timeout_ms
    if has_recent_rows and window.blocked_ms >= timeout_ms:
        return BlockedCause(window.blocked_cause or BlockedCause.WATERMARK)
    return None


def _find_discard_cause(state: StreamState, timeout_ms: int, now_ms: int) -> BlockedCause | None:
    """Heartbeats and other models' events are usual in a quiet night; only a surge alerts early."""
    discards = state.discards
    counts = discards.pending_counts
    duration_ms = discards.last_ms - discards.first_ms
    if not counts or now_ms - discards.last_ms > max(timeout_ms, _MAX_SURGE_TIMEOUT_MS):
        return None
    if duration_ms >= max(timeout_ms, _MIN_DISCARD_TIMEOUT_MS):
        kinds = list(counts)
    elif duration_ms >= min(timeout_ms, _MAX_SURGE_TIMEOUT_MS):
        # The length of time that a decayed count stands for, in a stream of this age.
        age_ms = max(discards.first_ms - state.created_ms, 1)
        horizon_ms = -_DISCARD_DECAY_MS * math.expm1(-age_ms / _DISCARD_DECAY_MS)
        kinds = [
            kind
            for kind, count in counts.items()
            if count >= _MIN_SURGE_MESSAGES
            and count / duration_ms > _SURGE_RATIO * discards.usual_counts.get(kind, 0) / horizon_ms
        ]
    else:
        kinds = []
    if not kinds:
        return None
    is_rejected = max(kinds, key=counts.__getitem__) == "rejected"
    return BlockedCause.REJECTED if is_rejected else BlockedCause.SKIPPED
