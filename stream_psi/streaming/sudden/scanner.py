"""Finds the steps at which features begin and cease to page, within one day's usual ranges."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from stream_psi.baselines.history_spans import SPAN_LENGTHS, Spans, to_angles, to_shares
from stream_psi.data.batch import BoolArray, IntArray
from stream_psi.drift.attribution import get_top_bins
from stream_psi.drift.scorer import Scores, Status
from stream_psi.drift.sudden_evidence import SuddenEvidence
from stream_psi.streaming.sudden.clock_features import (
    MIN_HISTORY_DAYS,
    has_calendar_values,
    is_clock_feature,
)
from stream_psi.streaming.sudden.recovery import RECOVERY_LENGTH, compute_excess, track_recovery
from stream_psi.streaming.sudden.settings import DetectorSettings
from stream_psi.streaming.sudden.state import NO_INDEX, OPEN_END, Incident, Progress
from stream_psi.streaming.sudden.usual_range import Deviations, UsualRanges

_RECOVERY_LENGTH_INDEX = SPAN_LENGTHS.tolist().index(RECOVERY_LENGTH)
_MIN_FILLED_RATIO = 0.6


@dataclass(frozen=True, slots=True)
class Transition:
    """A step at which some feature begins or ceases to page."""

    index: int  # Of the span's last pane.
    length: int
    counts: IntArray
    evidence: tuple[SuddenEvidence, ...]  # Of all that page after the step.


class Scanner:
    """Evaluates consecutive steps. The outcome does not depend on how steps are grouped.

    Args:
        settings: The monitor's settings.
        usual: The ranges of the steps' day.
        spans: The spans that end at each step.
        progress: Modified in place.
    """

    def __init__(
        self, settings: DetectorSettings, usual: UsualRanges, spans: Spans, progress: Progress
    ) -> None:
        self._settings = settings
        self._usual = usual
        self._spans = spans
        self._progress = progress
        self._hours = settings.get_hours(spans.indices)
        self._recoveries = {
            incident.cell: self._track_recovery(incident)
            for incident in progress.incidents
            if incident.release_index == OPEN_END
        }
        self._deviations = self._find_drifted_deviations()

    def scan(self) -> Iterator[Transition]:
        """Update the progress, and yield the transitions in order."""
        progress = self._progress
        deviations = self._deviations
        # By segment and feature: a span that includes this pane or an earlier one cannot page.
        blocked_indices = np.full(self._usual.observed_days.shape[1:], NO_INDEX)
        length_indices: dict[int, int] = {}  # Of the span to report, by step.

        def track(incident: Incident) -> None:
            is_open = incident.release_index == OPEN_END
            if is_open and (step := self._find_release_step(incident)) is not None:
                incident.release_index = int(self._spans.indices[step])
                length_indices.setdefault(step, _RECOVERY_LENGTH_INDEX)
            blocked_indices[incident.cell] = incident.release_index

        for incident in progress.incidents:
            track(incident)
        start_indices = self._get_start_indices(deviations)
        is_candidate = np.ones(len(start_indices), np.bool_)
        while True:
            is_candidate &= (
                start_indices > blocked_indices[deviations.segments, deviations.features]
            )
            if not is_candidate.any():
                break
            # A report has one span. Features that page only on another span follow a step later.
            step = int(deviations.steps[is_candidate.argmax()])
            candidates = deviations.select(is_candidate & (deviations.steps == step))
            # The shortest span that pages dates the break best.
            is_best_feature = candidates.features == candidates.features[candidates.scores.argmax()]
            length_index = int(candidates.length_indices[is_best_feature].min())
            length_indices[step] = length_index
            for incident in self._open_incidents(step, length_index, candidates):
                progress.incidents.append(incident)
                self._recoveries[incident.cell] = self._track_recovery(incident)
                track(incident)
            is_candidate &= deviations.steps > step

        progress.last_index = int(self._spans.indices[-1])
        for step, length_index in sorted(length_indices.items()):
            index = int(self._spans.indices[step])
            evidence = tuple(
                incident.evidence
                for incident in progress.incidents
                if incident.page_index <= index < incident.release_index
            )
            counts = self._spans.get_histograms(step, length_index)
            length = index + 1 - self._get_first_index(step, length_index)
            yield Transition(index, length, counts, evidence)

    def _get_first_index(self, step: int, length_index: int) -> int:
        """Return the index of the first pane of a span that holds rows."""
        return int(self._spans.get_panes(step, length_index).indices[0])

    def _get_start_indices(self, deviations: Deviations) -> IntArray:
        return self._spans.indices[deviations.steps] - SPAN_LENGTHS[deviations.length_indices] + 1

    def _find_drifted_deviations(self) -> Deviations:
        """Return the deviations whose span also has the status `page`."""
        settings = self._settings
        is_partial, has_stalled_rows = settings.find_stalled_spans(self._spans.indices)
        deviations = self._usual.find_deviations(
            self._spans, self._hours, settings.scorer.policy.min_rows, is_partial
        )
        start_ms = settings.get_start_ms(self._get_start_indices(deviations))
        is_eligible = start_ms >= settings.reference_start_ms[deviations.features]
        is_eligible &= ~has_stalled_rows[deviations.steps, deviations.length_indices]
        if settings.scorer.policy.missing == "drop":
            is_eligible &= ~settings.indicators.is_missing[deviations.indicators]
        # Scoring is the costly part, and cannot affect a page that stays open through these steps.
        stays_open = np.zeros(self._usual.observed_days.shape[1:], np.bool_)
        for cell, is_recovered in self._recoveries.items():
            stays_open[cell] = not is_recovered.any()
        is_eligible &= ~stays_open[deviations.segments, deviations.features]
        deviations = self._drop_clock_features(deviations.select(is_eligible))
        if not len(deviations.steps):
            return deviations
        span_ids, inverse = np.unique(
            deviations.steps * len(SPAN_LENGTHS) + deviations.length_indices, return_inverse=True
        )
        status = self._score_spans(*np.divmod(span_ids, len(SPAN_LENGTHS))).status
        return deviations.select(
            status[inverse, deviations.segments, deviations.features] == Status.PAGE
        )

    def _drop_clock_features(self, deviations: Deviations) -> Deviations:
        """Drop the deviations that the clock may explain, in hours with a short history."""
        indicators = self._settings.indicators
        baseline = self._settings.scorer.baseline

        @cache
        def follows_clock(step: int, segment: int, feature: int) -> bool:
            if not has_calendar_values(baseline.features[feature]):
                return False
            bins = indicators.layout.feature_slices[feature]
            pane_counts = self._spans.get_panes(step, -1).counts[:, segment, bins]
            return is_clock_feature(pane_counts, baseline.counts[segment, bins])

        keys = np.array([deviations.steps, deviations.segments, deviations.features])
        observed_days = self._usual.observed_days[self._hours[deviations.steps], *keys[1:]]
        is_dropped = observed_days < MIN_HISTORY_DAYS
        is_dropped &= ~indicators.is_quality[deviations.indicators]
        is_dropped[is_dropped] = [follows_clock(*key) for key in keys.T[is_dropped].tolist()]
        return deviations.select(~is_dropped)

    def _score_spans(self, steps: IntArray, length_indices: IntArray) -> Scores:
        settings = self._settings
        baseline = settings.scorer.baseline
        reference = None
        if baseline.seasons:
            ends_ms = settings.get_start_ms(self._spans.indices[steps] + 1)
            starts_ms = ends_ms - SPAN_LENGTHS[length_indices] * settings.pane_ms
            seasonal = map(
                settings.get_reference, starts_ms.tolist(), ends_ms.tolist(), strict=True
            )
            reference = np.array(
                [baseline.counts if counts is None else counts for counts in seasonal]
            )
        return settings.scorer.score(self._spans.get_histograms(steps, length_indices), reference)

    def _open_incidents(
        self, step: int, length_index: int, candidates: Deviations
    ) -> Iterator[Incident]:
        """Yield an incident for each segment and feature with a candidate on one span."""
        candidates = candidates.select(candidates.length_indices == length_index)
        scores = self._score_spans(np.array([step]), np.array([length_index]))
        best_indicators = {}
        for position in candidates.scores.argsort(kind="stable").tolist():
            cell = (int(candidates.segments[position]), int(candidates.features[position]))
            best_indicators[cell] = int(candidates.indicators[position])
        for (segment, _), indicator in sorted(best_indicators.items()):
            indicator = self._choose_indicator(step, length_index, segment, indicator)
            yield self._create_incident(step, length_index, segment, indicator, scores)

    def _choose_indicator(self, step: int, length_index: int, segment: int, best: int) -> int:
        """Return the indicator to report, given the one that scored `best`.

        A single bin that filled explains a break better than the bins that emptied for it.
        """
        indicators = self._settings.indicators
        span = (step, length_index, segment)
        angles = to_angles(self._spans.counts[span] / self._spans.row_counts[span])
        usual = (self._hours[step], length_index, segment)
        rises = angles - self._usual.high[usual]
        best_distance = max(rises[best], self._usual.low[usual][best] - angles[best])
        is_eligible = indicators.feature_indices == indicators.feature_indices[best]
        is_eligible &= ~(indicators.is_range | indicators.is_excess)
        if self._settings.scorer.policy.missing == "drop":
            is_eligible &= ~indicators.is_missing
        filled = int(np.where(is_eligible, rises, -np.inf).argmax())
        return filled if rises[filled] >= _MIN_FILLED_RATIO * best_distance else best

    def _create_incident(
        self, step: int, length_index: int, segment: int, indicator: int, scores: Scores
    ) -> Incident:
        settings = self._settings
        indicators = settings.indicators
        feature = int(indicators.feature_indices[indicator])
        index = int(self._spans.indices[step])
        hour = self._hours[step]
        row_count = int(self._spans.row_counts[step, length_index, segment, 0])
        share = float(self._spans.counts[step, length_index, segment, indicator]) / row_count
        position = (hour, length_index, segment, indicator)
        usual_angles = np.array([self._usual.low[position], self._usual.high[position]], float)
        usual_low, usual_high = to_shares(usual_angles).round(4).tolist()
        contributions = np.where(
            indicators.get_bin_mask(indicator), scores.contributions[0, segment], -1
        )
        evidence = SuddenEvidence(
            segment_index=segment,
            feature_index=feature,
            start_ms=settings.get_start_ms(self._get_first_index(step, length_index)),
            end_ms=settings.get_start_ms(index + 1),
            row_count=row_count,
            psi=float(scores.psi[0, segment, feature]),
            bin_label=indicators.format_label(indicator),
            bin_index=int(get_top_bins(indicators.layout, contributions)[feature, 0]),
            share=share,
            usual_low=usual_low,
            usual_high=usual_high,
            history_days=int(self._usual.observed_days[hour, segment, feature]),
        )
        return Incident(evidence, indicator, compute_excess(evidence), index)

    def _find_release_step(self, incident: Incident) -> int | None:
        """Return the first step that shows a recovery while no recent span calls for a page."""
        is_recovered = self._recoveries[incident.cell]
        segment, feature = incident.cell
        deviations = self._deviations
        is_recent_page = (
            (deviations.segments == segment)
            & (deviations.features == feature)
            & (deviations.length_indices <= _RECOVERY_LENGTH_INDEX)
        )
        is_recovered[deviations.steps[is_recent_page]] = False
        return int(is_recovered.argmax()) if is_recovered.any() else None

    def _track_recovery(self, incident: Incident) -> BoolArray:
        if incident.evidence.psi <= self._settings.scorer.page_thresholds[incident.cell[1]]:
            incident.recovery_score = np.inf  # The policy's threshold has been raised past it.
        return track_recovery(incident, self._usual, self._spans, self._hours)
