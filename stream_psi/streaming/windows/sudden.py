"""Sudden windows: the last minutes or hours against the same time of day in recent history.

An accumulator holds the rows of a pane until it is complete, and then moves to the pane buffer.
Late rows move there too, and the detector replays the panes since the start of their day.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import replace
from functools import cached_property, reduce
from math import sqrt
from operator import attrgetter, or_

from stream_psi.baselines.history_indicators import Indicators
from stream_psi.baselines.history_spans import MAX_SPAN_LENGTH
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import IntArray
from stream_psi.data.timezones import DAY_MS, HOUR_MS, SECOND_MS
from stream_psi.drift.result import Flag, WindowResult
from stream_psi.drift.sudden_evidence import SuddenStatus
from stream_psi.streaming.accumulator import Accumulator, AccumulatorMetadata, LocalAggregate
from stream_psi.streaming.alerts.liveness import BlockedCause
from stream_psi.streaming.sudden import inheritance, persistence, volume
from stream_psi.streaming.sudden.detector import SuddenDetector
from stream_psi.streaming.sudden.history import (
    History,
    create_initial_history,
    get_baseline_row_counts,
)
from stream_psi.streaming.sudden.pane_buffer import PaneBuffer
from stream_psi.streaming.sudden.publisher import ResultPublisher
from stream_psi.streaming.sudden.recovery import RECOVERY_LENGTH
from stream_psi.streaming.sudden.scanner import Transition
from stream_psi.streaming.sudden.settings import DetectorSettings
from stream_psi.streaming.sudden.stalls import find_current_stalls
from stream_psi.streaming.sudden.state import NO_INDEX
from stream_psi.streaming.watermark import TriggerContext
from stream_psi.streaming.window_store import InMemoryWindowStore
from stream_psi.streaming.windows.base import OpenCounts
from stream_psi.streaming.windows.time_window import TimeWindow

_MIN_LATENESS_MS = 10 * SECOND_MS  # Covers the batching of producers.
_PRECEDING_PANE_COUNT = 3
_MIN_ROW_RATIO = 0.9


class SuddenWindow(TimeWindow):
    """Stores a result only for a step that changes an alert level."""

    def merge_aggregate(self, aggregate: LocalAggregate, now_ms: int) -> int:
        if aggregate.stall_intervals_ms:
            self._sudden_state.record_stalls(aggregate.stall_intervals_ms)
            persistence.save_state(self.store, self._sudden_state)
        return super().merge_aggregate(aggregate, now_ms)

    def close_windows(self, context: TriggerContext) -> Iterator[WindowResult]:
        if not (accumulators := self._take_complete_panes(context)):
            return
        state = self._sudden_state
        state.record_stalls(find_current_stalls(self.stream, self.monitor.time))
        detector = self._detector
        previous_index = state.detector.current.last_index
        latest_block = detector.latest_block
        first_index = detector.first_replayable_index
        self._count_hourly_rows(accumulators)
        panes = [pane for pane in accumulators if pane.index >= first_index]
        self._panes.add_accumulators(panes)
        is_replay = bool(panes) and panes[0].index <= previous_index
        if is_replay:
            first_index = detector.rewind(panes[0].index)
        transitions = list(detector.advance())

        flags = reduce(or_, (pane.flags for pane in accumulators))
        publisher = ResultPublisher(self, context, flags)
        results: list[WindowResult | None] = []
        if is_replay:
            restated = [each for each in transitions if each.index <= previous_index]
            stored_indices = [index for index in state.result_indices if index >= first_index]
            results += publisher.restate(restated, stored_indices)
        results += (publisher.publish(each) for each in transitions if each.index > previous_index)
        results.append(publisher.synchronize(self._get_current_transition()))

        indices = {*state.result_indices, *(transition.index for transition in transitions)}
        state.result_indices = sorted(
            index for index in indices if index >= detector.first_replayable_index
        )
        if latest_block is not detector.latest_block or previous_index == NO_INDEX:
            persistence.save_history(self.store, detector.previous_history, detector.latest_block)
        self._finish_step(context)
        yield from {id(result): result for result in results if result}.values()

    def reevaluate_alerts(self, now_ms: int) -> WindowResult | None:
        """Apply a change of mutes, or the end of the backfill, to the open pages."""
        muted_indices = self.scorer.get_muted_mask(now_ms).nonzero()[0].tolist()
        fingerprint = f"{self.state.alerting_enabled} {muted_indices}"
        if self.state.last_summed_pane is None or self.state.evaluation_fingerprint == fingerprint:
            return None
        self.state.evaluation_fingerprint = fingerprint
        context = TriggerContext(now_ms, None, now_ms, now_ms, is_backfill_complete=False)
        flags = int(Flag.LIVE) if self.state.alerting_enabled else 0
        return ResultPublisher(self, context, flags).synchronize(self._get_current_transition())

    def get_open_counts(self) -> OpenCounts | None:
        """Return the counts of the last RECOVERY_LENGTH panes that were evaluated."""
        if (index := self.state.last_summed_pane) is None:
            return None
        start_ms = self.assigner.get_start_ms(index + 1 - RECOVERY_LENGTH)
        reference = self.evaluator.get_reference(start_ms, self.assigner.get_start_ms(index + 1))
        return self._sum_last_panes(RECOVERY_LENGTH), reference.counts

    def get_status(self) -> SuddenStatus | None:
        if (index := self.state.last_summed_pane) is None:
            return None
        state = self._sudden_state
        levels = self.alerts.state.current.level
        return SuddenStatus(
            evaluated_ms=self.assigner.get_start_ms(index + 1),
            history_days=state.history_days,
            evidence=tuple(
                each for each in state.evidence if levels[each.segment_index, each.feature_index]
            ),
            volume=state.volume,
        )

    def inherit_values(
        self, previous_store: InMemoryWindowStore, previous_baseline: FrozenBaseline
    ) -> None:
        inheritance.inherit_values(
            previous_store,
            previous_baseline,
            self.store,
            self.scorer.baseline,
            self._create_initial_history(),
        )

    def _take_complete_panes(self, context: TriggerContext) -> list[Accumulator]:
        """Remove and return the accumulators up to the last complete one, oldest first."""
        pending = sorted(self.store.list_metadata(), key=attrgetter("index"))
        while pending and not (
            self._is_complete(pending[-1], context) or self._can_close_early(pending, context)
        ):
            pending.pop()
        keys = [pane.key for pane in pending[: self._get_close_limit(context)]]
        accumulators = self.store.get_accumulators(keys)
        for key in keys:
            self.store.delete_accumulator(key)
        return [accumulators[key] for key in keys]

    def _can_close_early(
        self, pending: Sequence[AccumulatorMetadata], context: TriggerContext
    ) -> bool:
        """Return whether the last of `pending` need not wait for `time.lateness`.

        It need not if it has ended with about as many rows as the panes before it, since no
        producer can then be far behind. A `lateness` that is longer than a pane always applies.
        """
        pane = pending[-1]
        lateness_ms = self.monitor.time.lateness
        if context.min_progress_ms is None or lateness_ms > self.get_period_ms():
            return False
        progress_ms = context.min_progress_ms + lateness_ms - _MIN_LATENESS_MS
        if not self._is_complete(pane, replace(context, min_progress_ms=progress_ms)):
            return False
        if pane.index <= self._sudden_state.detector.current.last_index:
            return False  # Its remaining rows are replayed once, when they are due.
        after = pane.index - 1 - _PRECEDING_PANE_COUNT
        stored = self._panes.read_panes(after, pane.index - 1)
        stored_counts = self.layout.count_rows(stored.counts[:, 0]).tolist()
        row_counts = Counter(dict(zip(stored.indices.tolist(), stored_counts, strict=True)))
        row_counts.update(
            {each.index: each.row_count for each in pending[:-1] if each.index > after}
        )
        if not row_counts:
            return False
        mean = row_counts.total() / len(row_counts)
        return pane.row_count >= _MIN_ROW_RATIO * mean - 2 * sqrt(mean)

    def _finish_step(self, context: TriggerContext) -> None:
        state = self._sudden_state
        index = state.detector.current.last_index
        end_ms = self.assigner.get_start_ms(index + 1)
        self.state.last_summed_pane = index
        row_count = self.layout.count_rows(self._sum_last_panes(MAX_SPAN_LENGTH)[0])
        if row_count >= self.scorer.policy.min_rows:
            state.last_scored_index = index
        # Thin traffic at night is expected, so only a whole day of it counts as blocked.
        is_blocked = (index - state.last_scored_index) * self._settings.pane_ms > DAY_MS
        self.record_step(end_ms, BlockedCause.TOO_FEW_ROWS if is_blocked else None)
        state.history_days = sum(block.day_count for block in self._detector.history)
        if not context.is_final:
            self._check_volume(self._floor_to_hour(end_ms) - HOUR_MS)
        self._panes.save()
        state.chunk_ids = sorted(self._panes.chunk_ids)
        persistence.save_state(self.store, state)

    def _count_hourly_rows(self, accumulators: Sequence[Accumulator]) -> None:
        row_counts = persistence.load_row_counts(self.store)
        for pane in accumulators:
            start_ms = self._floor_to_hour(pane.first_ms)
            row_counts[start_ms] = row_counts.get(start_ms, 0) + pane.row_count
        history_days = self._settings.history_days
        persistence.save_row_counts(self.store, volume.drop_expired_hours(row_counts, history_days))

    def _check_volume(self, start_ms: int) -> None:
        inherited = persistence.load_row_counts(self.store, is_inherited=True)
        inherited = volume.drop_expired_hours(inherited, self._settings.history_days)
        self._sudden_state.volume = volume.check_volume(
            start_ms,
            persistence.load_row_counts(self.store),
            get_baseline_row_counts(self.scorer.baseline) | inherited,
            self.monitor.time.zone,
            self.scorer.policy.max_volume_ratio,
        )

    def _floor_to_hour(self, time_ms: int) -> int:
        return time_ms - (time_ms - self._settings.origin_ms) % HOUR_MS

    def _sum_last_panes(self, length: int) -> IntArray:
        index = self._sudden_state.detector.current.last_index
        counts: IntArray = self._panes.read_panes(index - length, index).counts.sum(axis=0)
        return counts

    def _get_current_transition(self) -> Transition:
        state = self._sudden_state
        counts = self._sum_last_panes(RECOVERY_LENGTH)
        return Transition(
            state.detector.current.last_index, RECOVERY_LENGTH, counts, state.evidence
        )

    def _create_initial_history(self) -> History:
        settings = self._settings
        return create_initial_history(
            self.scorer.baseline, settings.indicators, settings.pane_ms, settings.timezone
        )

    @cached_property
    def _sudden_state(self) -> persistence.SuddenState:
        return persistence.load_state(self.store)

    @cached_property
    def _panes(self) -> PaneBuffer:
        return PaneBuffer(self.store, self.layout, self._sudden_state.chunk_ids)

    @cached_property
    def _settings(self) -> DetectorSettings:
        assert self.spec.every and self.spec.history
        evaluator = self.evaluator
        return DetectorSettings(
            scorer=self.scorer,
            indicators=Indicators(self.scorer.baseline),
            pane_ms=self.spec.every.amount,
            origin_ms=self.assigner.get_start_ms(0),
            timezone=self.monitor.time.zone,
            history_days=self.spec.history.amount // DAY_MS,
            reference_start_ms=self.get_reference_start_ms(),
            stall_intervals_ms=self._sudden_state.stall_intervals_ms,
            get_reference=lambda start_ms, end_ms: evaluator.get_reference(start_ms, end_ms).counts,
        )

    @cached_property
    def _detector(self) -> SuddenDetector:
        history = persistence.load_history(self.store) or (self._create_initial_history(), None)
        return SuddenDetector(self._settings, self._panes, self._sudden_state.detector, *history)
