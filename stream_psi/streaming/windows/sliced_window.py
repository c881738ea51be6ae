"""The coverage rule for calendar and rolling windows, which count their rows by time slice."""

from dataclasses import replace
from functools import cached_property
from statistics import median

import numpy as np

from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import FloatArray, IntArray
from stream_psi.data.timezones import HOUR_MS
from stream_psi.drift.result import Flag
from stream_psi.drift.scorer import Status
from stream_psi.streaming.accumulator import AccumulatorMetadata
from stream_psi.streaming.event_time_sample import MAX_TIMESTAMP_RESOLUTION_MS
from stream_psi.streaming.watermark import END_OF_TIME, TriggerContext
from stream_psi.streaming.window_store import InMemoryWindowStore
from stream_psi.streaming.windows import coverage, segment_traffic, traffic_profile
from stream_psi.streaming.windows.evaluator import ClosedWindow
from stream_psi.streaming.windows.time_window import TimeWindow
from stream_psi.streaming.windows.traffic_profile import SLICE_COUNT, TrafficProfile
from stream_psi.streaming.windows.unobserved_time import compute_lost_time_ms

_FIRST_SPAN_UNOBSERVED_SHARE = 0.5
# Long enough to rerun a nightly job that failed, and over before the next night's begins.
_MAX_JOB_PAUSE_MS = 12 * HOUR_MS
# After a migration from schema version 1, the first sample is of a window that was already open.
_MIN_SAMPLES_AFTER_MIGRATION = 2


class SlicedWindow(TimeWindow):
    """A time window that compares its slice counts with those of recent windows."""

    _cached_profile: tuple[list[list[int]], TrafficProfile] | None = None

    def inherit_values(
        self, previous_store: InMemoryWindowStore, previous_baseline: FrozenBaseline
    ) -> None:
        if previous_baseline.segments == self.scorer.baseline.segments:
            segment_traffic.copy_samples(previous_store, self.store)

    def _assess_coverage(
        self,
        window: ClosedWindow,
        slice_counts: IntArray,
        reference_slice_counts: IntArray | None,
        *,
        last_event_ms: int = END_OF_TIME,
        is_late: bool,
    ) -> None:
        """Set the coverage and the partial flags of `window`, and add it to the recent windows.

        Args:
            window: Modified in place.
            slice_counts: As in `Accumulator`.
            reference_slice_counts: Those of its reference, if that is an earlier window.
            last_event_ms: Its greatest event time, if known.
            is_late: The result of `_is_published_late`.
        """
        index = window.index
        segment_slice_counts = slice_counts.reshape(-1, SLICE_COUNT)
        slice_counts = segment_slice_counts[0]
        reference_index = self._get_reference_index(index)
        first_ms = self._get_bounds_ms(reference_index)[0]
        predates_reference = first_ms < self._last_reference_start_ms
        if first_ms < self._counting_start_ms or predates_reference:
            window.flags |= Flag.BEFORE_START
        if compute_lost_time_ms(self.stream, window.start_ms, window.end_ms) is not None:
            window.flags |= Flag.LOST_RECORDS
        if not (row_count := int(slice_counts.sum())):
            return

        missing_count, unobserved_share = self._estimate_missing_rows(index, slice_counts)
        invalid_shares: list[FloatArray] = []
        if predates_reference:
            invalid_shares.append(self._compute_earlier_shares(index, slice_counts))
            invalid_shares.append((self._reference_start_ms > last_event_ms).astype(np.float64))
        # A stopped clock takes a partition's rows out of all hours alike, and moves them into the
        # window in which it stopped.
        stalls_ms = [
            (start_ms, end_ms)
            for start_ms, end_ms in self.stream.stall_intervals_ms
            if start_ms < window.end_ms and window.start_ms < end_ms
        ]
        profile = self._get_profile(index)
        unconfirmed_count = self._estimate_unconfirmed_shortfall(profile, row_count, is_late)
        burst_count = traffic_profile.count_burst_rows(slice_counts) if stalls_ms else 0
        if not (stalls_ms and profile.estimate_shortfall(row_count - burst_count)):
            self._sample_window(index, slice_counts, unobserved_share)
        if stalls_ms:
            missing_count = max(missing_count, profile.estimate_shortfall(row_count))
        if profile.usual_row_count and any(
            window.start_ms <= start_ms and end_ms > window.end_ms + MAX_TIMESTAMP_RESOLUTION_MS
            for start_ms, end_ms in stalls_ms
        ):
            invalid_shares.append(np.full(self.layout.feature_count, burst_count / row_count))

        reference_missing_count = 0
        if reference_slice_counts is not None and reference_slice_counts.any():
            reference = (reference_index, reference_slice_counts[:SLICE_COUNT])
            reference_missing_count, _ = self._estimate_missing_rows(*reference)
            if predates_reference:
                invalid_shares.append(self._compute_earlier_shares(*reference))
        if missing_count or reference_missing_count or invalid_shares:
            window.coverage = coverage.Coverage(
                missing_row_count=missing_count,
                reference_missing_row_count=reference_missing_count,
                invalid_shares=np.max(invalid_shares, axis=0) if invalid_shares else None,
            )
        if unconfirmed_count > missing_count:
            self._apply_unconfirmed_shortfall(window, unconfirmed_count, is_late)
        if len(segment_slice_counts) > 1:
            self._assess_segments(window, segment_slice_counts)
        is_short = window.coverage.missing_row_count or window.coverage.segment_missing_row_counts
        has_other_cause = window.flags & (Flag.BEFORE_START | Flag.LOST_RECORDS)
        if is_short and not has_other_cause:
            window.flags |= Flag.MISSING_PERIODS

    def _assess_segments(self, window: ClosedWindow, slice_counts: IntArray) -> None:
        """Add the gaps in each paging segment's own traffic to the coverage of `window`."""
        is_paging = (self.evaluator.evaluate_window(window).status == Status.PAGE).any(axis=1)
        is_paging[0] = False
        missing_counts = segment_traffic.estimate_missing_rows(self.store, slice_counts, is_paging)
        if any(missing_counts):
            window.coverage = replace(window.coverage, segment_missing_row_counts=missing_counts)
        if window.index == self.state.last_sampled_index:
            segment_traffic.record_sample(self.store, window.index, slice_counts)

    def _estimate_unconfirmed_shortfall(
        self, profile: TrafficProfile, row_count: int, is_late: bool
    ) -> int:
        """Return the shortfall of `row_count` if slices cannot tell it from low traffic, else 0.

        A job that publishes late may only have paused, which can take rows out of all slices.
        A store of schema version 1 has the row counts of recent windows, but no slice counts.
        """
        shortfall = profile.estimate_shortfall(row_count) if is_late else 0
        row_counts = self.state.recent_row_counts
        if len(self.state.recent_slice_counts) < min(len(row_counts), _MIN_SAMPLES_AFTER_MIGRATION):
            usual_row_count = int(median(row_counts))
            shortfall = max(
                shortfall, traffic_profile.compute_shortfall(row_count, usual_row_count)
            )
        return shortfall

    def _apply_unconfirmed_shortfall(
        self, window: ClosedWindow, shortfall: int, is_late: bool
    ) -> None:
        """Count `shortfall` as missing rows of `window` if that blocks a page or holds a level.

        Otherwise the result is independent of when the rows arrived, and equals a backtest's.
        If `is_late`, the window is scored again once its job can no longer resume.
        """
        partial_window = replace(
            window, coverage=replace(window.coverage, missing_row_count=shortfall)
        )
        evaluation = self.evaluator.evaluate_window(partial_window)
        blocks_page = (evaluation.status != self.evaluator.evaluate_window(window).status).any()
        lacks_most_rows = shortfall > evaluation.result.row_count
        if blocks_page or (lacks_most_rows and self.alerts.state.current.level.any()):
            window.coverage = partial_window.coverage
            if is_late:
                self.state.unconfirmed_windows[window.index] = self.stream.processing_time_ms

    def _list_confirmed_indices(self, context: TriggerContext) -> list[int]:
        """Return the windows whose shortfall has lasted so long that it is only low traffic."""
        return sorted(
            index
            for index, scored_ms in self.state.unconfirmed_windows.items()
            if context.has_paused(scored_ms, _MAX_JOB_PAUSE_MS)
        )

    def _is_published_late(self, pane: AccumulatorMetadata) -> bool:
        """Return whether a job may still add rows to `pane`.

        That is so if only a pause in its late rows has closed it, or if a recent window received
        many of its rows after it had closed.
        """
        grown_index = self.state.last_grown_index
        recent_index = pane.index - traffic_profile.HISTORY_LENGTH * self.spec.pane_count
        if pane.row_count and grown_index is not None and grown_index >= recent_index:
            return True
        return pane.is_late or (
            self.stream.is_idle and pane.arrived_ms > self._get_due_ms(pane.index)
        )

    def _estimate_missing_rows(self, index: int, slice_counts: IntArray) -> tuple[int, float]:
        """Return the rows that a window lacks, and the share of its time before traffic began."""
        start_ms, end_ms = self._get_bounds_ms(index)
        profile = self._get_profile(index)
        counting_start_ms = self._counting_start_ms
        if self.state.last_evicted_pane is not None:
            # After a change of `against`, the reference may reach back past the stored panes.
            evicted_ms = self.assigner.get_start_ms(self.state.last_evicted_pane + 1)
            counting_start_ms = max(counting_start_ms, evicted_ms)
        unobserved_share = min(max((counting_start_ms - start_ms) / (end_ms - start_ms), 0), 1)
        if profile.is_new_traffic(int(slice_counts.sum())):
            launch_delay = profile.measure_launch_delay(self._sort_slices(index, slice_counts))
            unobserved_share = max(unobserved_share, launch_delay)
        if self.spec.pane_count > 1 and unobserved_share > 0 and not profile.window_count:
            # The first span is stepped through while a job may still be publishing it.
            unobserved_share = max(unobserved_share, _FIRST_SPAN_UNOBSERVED_SHARE)
        lost_share = (compute_lost_time_ms(self.stream, start_ms, end_ms) or 0) / (
            end_ms - start_ms
        )
        lacking_share = max(unobserved_share, lost_share)
        return profile.estimate_missing_rows(slice_counts, lacking_share), unobserved_share

    def _get_profile(self, index: int) -> TrafficProfile:
        """Return the usual traffic for the window whose last pane is `index`."""
        samples = self.state.recent_slice_counts
        overlaps_last = (
            0 <= index - (self.state.last_sampled_index or -END_OF_TIME) < self.spec.pane_count
        )
        if overlaps_last and traffic_profile.is_burst(samples[-1]):
            samples = samples[:-1]  # It may be just the beginning of this window's traffic.
        if self._cached_profile is None or self._cached_profile[0] != samples:
            self._cached_profile = (samples, TrafficProfile(samples))
        return self._cached_profile[1]

    def _compute_earlier_shares(self, index: int, slice_counts: IntArray) -> FloatArray:
        """Return, by feature, the share of a window's rows that predate the feature's reference."""
        return traffic_profile.compute_shares_before(
            self._sort_slices(index, slice_counts),
            *self._get_bounds_ms(index),
            self._reference_start_ms,
        )

    def _sort_slices(self, index: int, slice_counts: IntArray) -> IntArray:
        """Reorder slices from phase to time, for the window whose last pane is `index`."""
        pane_count = self.spec.pane_count
        first_slice = -(-((index + 1) % pane_count) * SLICE_COUNT // pane_count)
        return np.concatenate((slice_counts[first_slice:], slice_counts[:first_slice]))

    def _sample_window(self, index: int, slice_counts: IntArray, unobserved_share: float) -> None:
        """Add a window to the recent ones, unless it overlaps the last one or precedes it.

        A revision of the last one replaces it.
        """
        state = self.state
        pane_count = self.spec.pane_count
        row_count = int(slice_counts.sum())
        if index == state.last_sampled_index and unobserved_share <= coverage.TOLERANCE:
            if traffic_profile.compute_shortfall(sum(state.recent_slice_counts[-1]), row_count):
                state.last_grown_index = index
            state.recent_slice_counts = [*state.recent_slice_counts[:-1], slice_counts.tolist()]
        next_index = (state.last_sampled_index or -END_OF_TIME) + pane_count
        if index < next_index or row_count < self.scorer.policy.min_rows:
            return
        is_burst = traffic_profile.is_burst(slice_counts)
        if unobserved_share <= coverage.TOLERANCE:
            traffic_profile.record_row_count(state, row_count)
        elif pane_count > 1:
            # A later step has a whole span, unless all the traffic comes in bursts.
            if not is_burst or self._get_bounds_ms(index)[0] < self._counting_start_ms:
                return
        elif not is_burst:
            slice_counts = traffic_profile.fill_unobserved_slices(slice_counts, unobserved_share)
        traffic_profile.record_slice_counts(state, slice_counts)
        state.last_sampled_index = index

    @cached_property
    def _last_reference_start_ms(self) -> int:
        return int(self._reference_start_ms.max())
