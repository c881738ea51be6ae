"""Steps through panes day by day: tests each day against the history, and then learns from it."""

from collections.abc import Iterator
from copy import deepcopy
from functools import cached_property

import numpy as np

from stream_psi.baselines.history_spans import (
    MAX_SPAN_LENGTH,
    HistoryBlock,
    PaneSums,
    Spans,
    Summarizer,
)
from stream_psi.data.batch import BoolArray, IntArray
from stream_psi.data.timezones import DAY_MS
from stream_psi.drift.scorer import Status
from stream_psi.streaming.sudden.history import History, add_day
from stream_psi.streaming.sudden.pane_buffer import PaneBuffer
from stream_psi.streaming.sudden.recurrence import mark_recurring_incidents
from stream_psi.streaming.sudden.scanner import Scanner, Transition
from stream_psi.streaming.sudden.settings import DetectorSettings
from stream_psi.streaming.sudden.state import NO_INDEX, DetectorState
from stream_psi.streaming.sudden.usual_range import UsualRanges

_MAX_SUMMED_STEPS = 288
_RECOVERED_STATUSES = (Status.STABLE, Status.WARN, Status.INCONCLUSIVE)


class SuddenDetector:
    """A deterministic function of the panes, so a replay gives what timely rows would have given.

    Args:
        settings: The monitor's settings.
        panes: The panes. Those that no replay can need are evicted.
        state: Modified in place.
        previous_history: The history against which the previous day was tested.
        latest_block: What was learned at the start of the current day, if anything.
    """

    def __init__(
        self,
        settings: DetectorSettings,
        panes: PaneBuffer,
        state: DetectorState,
        previous_history: History,
        latest_block: HistoryBlock | None,
    ) -> None:
        self.state = state
        self.previous_history = previous_history
        self.latest_block = latest_block
        self._settings = settings
        self._panes = panes
        self._day_length = DAY_MS // settings.pane_ms

    @cached_property
    def history(self) -> History:
        """The history against which the current day is tested."""
        if self.latest_block is None:
            return self.previous_history
        settings = self._settings
        return add_day(
            self.previous_history, self.latest_block, settings.indicators, settings.history_days
        )

    @property
    def first_replayable_index(self) -> int:
        """The least pane index that `rewind` goes back to."""
        day = self.state.previous_day_start.day
        return NO_INDEX if day is None else day * self._day_length

    def rewind(self, index: int) -> int:
        """Go back to the start of the day of pane `index`, and return that day's first index.

        `advance` then evaluates those panes again. `index` is at least `first_replayable_index`.
        """
        state = self.state
        if state.day_start.day == index // self._day_length:
            state.current = deepcopy(state.day_start)
            return index - index % self._day_length
        state.current = deepcopy(state.previous_day_start)
        state.day_start = state.previous_day_start
        self._set_history(self.previous_history, None)
        return self.first_replayable_index

    def advance(self) -> Iterator[Transition]:
        """Evaluate every pane after `state.current.last_index`."""
        while (index := self._panes.find_next_index(self.state.current.last_index)) is not None:
            day = index // self._day_length
            if day != self.state.current.day:
                self._start_day(day)
            usual = UsualRanges(self.history, self._settings.indicators)
            for spans in self._iter_spans(index - 1, (day + 1) * self._day_length - 1):
                yield from Scanner(self._settings, usual, spans, self.state.current).scan()

    def _iter_spans(self, after: int, through: int) -> Iterator[Spans]:
        """Yield the spans that end in (after, through], in blocks of bounded size."""
        while (index := self._panes.find_next_index(after)) is not None and index <= through:
            after = min(index - 1 + _MAX_SUMMED_STEPS, through)
            panes = self._panes.read_panes(index - MAX_SPAN_LENGTH, after)
            yield from PaneSums(self._settings.indicators, panes).iter_spans(index - 1)

    def _start_day(self, day: int) -> None:
        progress = self.state.current
        if progress.day is not None:
            self._mark_recovered_features(progress.day)
            mark_recurring_incidents(progress, self._settings, self._panes)
        # The last spans wait for a day: they may yet turn out to be the beginning of a break.
        self._set_history(self.history, self._learn(day * self._day_length - 1 - MAX_SPAN_LENGTH))
        progress.day = day
        self.state.previous_day_start = self.state.day_start
        self.state.day_start = deepcopy(progress)
        self._panes.evict(self.state.previous_day_start.learned_index - MAX_SPAN_LENGTH)

    def _set_history(self, previous_history: History, latest_block: HistoryBlock | None) -> None:
        self.previous_history = previous_history
        self.latest_block = latest_block
        self.__dict__.pop("history", None)

    def _mark_recovered_features(self, day: int) -> None:
        """Count a whole day that would not page as a recovery, even at a new level."""
        after = day * self._day_length - 1
        through = after + self._day_length
        incidents = [
            incident
            for incident in self.state.current.incidents
            if incident.page_index <= after and incident.release_index > through
        ]
        if not incidents:
            return
        settings = self._settings
        counts = self._panes.read_panes(after, through).counts.sum(axis=0)
        reference = settings.get_reference(
            settings.get_start_ms(after + 1), settings.get_start_ms(through + 1)
        )
        status = settings.scorer.score(counts, reference).status
        for incident in incidents:
            if status[incident.cell] in _RECOVERED_STATUSES:
                incident.recovery_score = np.inf

    def _find_learnable_steps(self, indices: IntArray) -> BoolArray:
        """Return, by step, segment and feature, whether its spans show what is normal.

        They do not around an incident, during a stall, or before the feature's reference applies.
        """
        settings = self._settings
        starts_ms = settings.get_start_ms(indices + 1 - MAX_SPAN_LENGTH)
        is_normal = starts_ms[:, None] >= settings.reference_start_ms
        is_normal &= ~settings.find_stalled_spans(indices)[0][:, -1:]
        is_learnable = np.repeat(is_normal[:, None], settings.indicators.segment_count, axis=1)
        for incident in self.state.current.incidents:
            if not incident.is_recurring:
                is_learnable[incident.overlaps(indices), *incident.cell] = False
        return is_learnable

    def _learn(self, through: int) -> HistoryBlock | None:
        """Summarize the spans that end up to `through`, and drop what only they needed."""
        progress = self.state.current
        summarizer = Summarizer(self._settings.indicators)
        has_spans = False
        for spans in self._iter_spans(progress.learned_index, through):
            has_spans = True
            is_included = self._find_learnable_steps(spans.indices)
            summarizer.add_spans(spans, self._settings.get_hours(spans.indices), is_included)
        summarizer.finish_day()
        progress.learned_index = max(progress.learned_index, through)
        progress.incidents = [
            incident
            for incident in progress.incidents
            if incident.release_index + MAX_SPAN_LENGTH > through
        ]
        return summarizer.build() if has_spans else None
