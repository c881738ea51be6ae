"""One monitor's log lines. A flood of bad messages or of small windows gives a few a minute."""

from collections import Counter
from collections.abc import Callable, Mapping
from logging import INFO, WARNING

import numpy as np

from stream_psi import clock
from stream_psi.data import timezones
from stream_psi.data.batch import BoolArray
from stream_psi.drift.result import WindowResult, get_partial_reasons
from stream_psi.drift.scorer import STATUS_NAMES, Scorer
from stream_psi.logs import RateLimitedLogger, log_event
from stream_psi.store.checkpoint import Checkpoint
from stream_psi.streaming.alerts.state import THRESHOLDS
from stream_psi.streaming.monitor_spec import MonitorSpec
lazy from stream_psi.formats import DecodedRecords

_MAX_LOGGED_FEATURES = 10
_PROGRESS_INTERVAL_MS = timezones.MINUTE_MS
_TIME_REJECTION_CAUSES = {
    "bad_time": "its time is absent, or is neither ISO 8601 nor an epoch",
    "future": "its time is over an hour ahead of the clock",
    "expired": "its time is further behind the watermark than store.retention",
}


class TaskLogger:
    """Logs the events of the monitor `spec`, each kind under its own rate limit."""

    def __init__(self, spec: MonitorSpec) -> None:
        self._spec = spec
        self._failure_logger = RateLimitedLogger(2)
        self._rejection_logger = RateLimitedLogger(3)
        self._window_logger = RateLimitedLogger(30)
        self._policy_version = spec.policy.version
        self._logged_row_count = 0
        self._next_progress_ms = 0

    def log_failure(self, level: int, event: str, cause: str) -> None:
        """Log at `level` that the monitor has failed with `cause`, and will be retried."""
        self._failure_logger.log(
            event, level, event, monitor=self._spec.name, cause=cause, next="retrying"
        )

    def log_rejections(
        self,
        records: DecodedRecords,
        rejected_by_time: Mapping[str, BoolArray],
        locate: Callable[[int], Mapping[str, object]],
    ) -> None:
        """Log the first rejected message for each reason.

        Args:
            records: A decoded batch, with the messages that the decoder rejected.
            rejected_by_time: By reason, a mask of the rows whose event time was rejected.
            locate: Returns the log fields that identify the message at an index.
        """
        counts: Counter[str] = Counter(rejection.reason for rejection in records.rejections)
        first_rejections: dict[str, tuple[int, str]] = {
            rejection.reason: (rejection.message_index, rejection.cause)
            for rejection in reversed(records.rejections)
        }
        for reason, mask in rejected_by_time.items():
            counts[reason] = int(mask.sum())
            message_index = int(records.message_indices[mask.argmax()])
            first_rejections[reason] = (message_index, _TIME_REJECTION_CAUSES[reason])
        for reason, (message_index, cause) in first_rejections.items():
            self.log_rejection(reason, cause, counts[reason], locate(message_index))

    def log_rejection(
        self, reason: str, cause: str, count: int = 1, location: Mapping[str, object] = frozendict()
    ) -> None:
        """Log `count` rejections for `reason`, with the `cause` and the `location` of the first."""
        self._rejection_logger.log(
            reason,
            WARNING,
            "rejected",
            count,
            monitor=self._spec.name,
            reason=reason,
            **location,
            cause=cause,
        )

    def log_checkpoint(self, checkpoint: Checkpoint, lag: int | None) -> None:
        """Log the policy change and the windows of `checkpoint`, and progress with its `lag`."""
        policy_version = checkpoint.scorer.policy.version
        if policy_version != self._policy_version:
            self._policy_version = policy_version
            log_event(
                INFO,
                "policy_in_force",
                monitor=self._spec.name,
                policy=policy_version,
                own=self._spec.policy.version,
            )
        # A result is listed twice if it raised the alert level only after the backfill.
        unique_results = {
            (window, result.window_index, result.revision): (window, result)
            for window, result in checkpoint.results
        }
        for window, result in unique_results.values():
            self._log_closed_window(window, result)
            self._log_crossings(window, result, checkpoint.scorer)
        self._log_progress(checkpoint, lag)

    def _log_progress(self, checkpoint: Checkpoint, lag: int | None) -> None:
        state = checkpoint.state
        now_ms = clock.monotonic_ms()
        if state.row_count == self._logged_row_count or now_ms < self._next_progress_ms:
            return
        self._logged_row_count = state.row_count
        self._next_progress_ms = now_ms + _PROGRESS_INTERVAL_MS
        watermark = None
        if state.watermark_ms is not None:
            watermark = timezones.format_timestamp(state.watermark_ms, self._spec.time.zone)
        log_event(
            INFO,
            "counting",
            monitor=self._spec.name,
            rows_total=state.row_count,
            lag=lag,
            watermark=watermark,
        )

    def _log_closed_window(self, window: str, result: WindowResult) -> None:
        if self._spec.windows[window].kind == "rolling":
            return
        status_counts = sorted(Counter(result.status[0].tolist()).items())
        fields: dict[str, object] = {STATUS_NAMES[status]: count for status, count in status_counts}
        if reasons := get_partial_reasons(result.flags):
            fields["partial"] = ",".join(reasons)
        location = self._get_window_fields(window, result)
        self._window_logger.log(
            window, INFO, "closed", 1, **location, revision=result.revision, **fields
        )

    def _log_crossings(self, window: str, result: WindowResult, scorer: Scorer) -> None:
        if result.max_raised_level is None or not result.max_raised_level.any():
            return
        level = int(result.max_raised_level.max())
        psi = scorer.score_result(result).psi
        baseline = scorer.baseline
        crossings = np.argwhere(result.max_raised_level == level).tolist()
        crossings.sort(key=lambda index: -psi[*index])
        descriptions = [
            f"{baseline.feature_names[feature]} {psi[segment, feature]:.3g} "
            f"in {baseline.segments[segment]}"
            for segment, feature in crossings[:_MAX_LOGGED_FEATURES]
        ]
        self._window_logger.log(
            f"{window} {level}",
            WARNING,
            "drift",
            1,
            **self._get_window_fields(window, result),
            threshold=THRESHOLDS[level - 1],
            features="; ".join(descriptions),
            crossings=len(crossings),
        )

    def _get_window_fields(self, window: str, result: WindowResult) -> dict[str, object]:
        return {
            "monitor": self._spec.name,
            "window": window,
            "period": result.period,
            "rows": result.row_count,
        }
