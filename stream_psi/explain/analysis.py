"""From samples of a window and of the time before it to an `Explanation`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

import numpy as np

from stream_psi.baselines.model import MISSING_LABEL, FrozenBaseline
from stream_psi.data import timezones
from stream_psi.data.batch import BoolArray, IntArray
from stream_psi.drift.explanation import Conclusion, Explanation, RecordLocation, ValueShare
from stream_psi.drift.metrics.chi_square import compute_p_value
from stream_psi.drift.metrics.psi import compute_contributions
from stream_psi.explain import fields, onset
from stream_psi.explain.ranking import CauseRanker, estimate_psi
from stream_psi.explain.sample import (
    NO_PARTITION,
    EventSample,
    EventSampler,
    ObjectArray,
    SampleBuilder,
    concatenate_samples,
)

_WINDOW_ROWS = 30_000
_LOOKBACK_ROWS = 15_000
_REFINEMENT_ROWS = 10_000
_REFINEMENT_STEPS = 40  # The onset is resampled within one or two 40ths of the sampled time.
_MIN_LOOKBACK_MS = timezones.HOUR_MS
_MIN_PREVIOUS_ROWS = 50
_MIN_PSI = 0.02
_SIGNIFICANCE = 1e-7  # Strict, because the run of rows was chosen to differ.
_MAX_CAUSES = 3
_MAX_VALUES = 5
_MAX_RECORDS = 5
_MIN_VALUE_SHARE = 0.01
_MIN_VALUE_ROWS = 10
_MIN_VALUE_GROWTH = 3


@dataclass(frozen=True, slots=True)
class DriftTarget:
    """One feature to explain in one segment.

    Attributes:
        feature_name: The feature.
        segment_index: The segment, or 0 for all rows.
        reference_counts: The rows in each of the feature's bins that the window was compared with.
    """

    feature_name: str
    segment_index: int
    reference_counts: IntArray


class WindowAnalyzer:
    """Explains drift in one window. All targets share its samples.

    Args:
        sampler: Reads the raw events.
        baseline: Gives the bins.
        feature_names: The features that will be explained.
        window_ms: The window's event times.
        drift_since_ms: The start of the first of the drifting windows that led up to this one.
    """

    def __init__(
        self,
        sampler: EventSampler,
        baseline: FrozenBaseline,
        feature_names: Sequence[str],
        window_ms: range,
        drift_since_ms: int | None = None,
    ) -> None:
        self._sampler = sampler
        self._baseline = baseline
        self._feature_names = feature_names
        self._window_ms = window_ms
        self._sample_range = cache(self._read_sample)
        lookback_ms = max(window_ms.stop - window_ms.start, _MIN_LOOKBACK_MS)
        drift_start_ms = min(window_ms.start, drift_since_ms or window_ms.start)
        earlier_ms = range(max(drift_start_ms - lookback_ms, -(2**62)), window_ms.start)
        self._sample = _sort_by_time(
            concatenate_samples(
                [
                    self._read_sample(earlier_ms, _LOOKBACK_ROWS),
                    self._read_sample(window_ms, _WINDOW_ROWS),
                ]
            )
        )
        self._get_segment = cache(self._encode_segment)

    def explain(self, target: DriftTarget) -> Explanation:
        """Return what the sample shows about `target`."""
        name = target.feature_name
        sample, candidates = self._get_segment(target.segment_index)
        window_start = int(sample.times_ms.searchsorted(self._window_ms.start))
        if window_start == len(sample):
            detail = "no events of this window could be read; they may be past their retention"
            return Explanation(feature=name, conclusion="unavailable", detail=detail)

        bins = sample.bins[name]
        reference = target.reference_counts
        drifted_rows = onset.find_drifted_rows(bins, reference, window_start)
        counts = np.bincount(bins[drifted_rows], minlength=len(reference))
        sampled_rows = len(sample) - window_start
        if not _differs(counts, reference):
            return Explanation(feature=name, conclusion="no_drift", sampled_rows=sampled_rows)

        previous_rows = _find_previous_rows(bins, drifted_rows, reference)
        if previous_rows is None:
            drifted_rows = slice(min(drifted_rows.start, window_start), drifted_rows.stop)
            counts = np.bincount(bins[drifted_rows], minlength=len(reference))
        candidates = [field for field in candidates if field.name != name]
        ranker = CauseRanker(bins, drifted_rows, previous_rows, reference)
        ranked = ranker.rank_fields(candidates)[:_MAX_CAUSES]
        no_cause_conclusion: Conclusion = "everywhere" if ranker.has_power() else "inconclusive"

        shares = onset.smooth_shares(counts)
        reference_shares = onset.smooth_shares(reference)
        has_grown = shares > reference_shares
        contributions = compute_contributions(reference_shares, shares)
        top_bin = int(contributions.argmax())
        is_example = bins == (contributions * has_grown).argmax()
        if ranked:
            is_example &= ranked[0].mask
        return Explanation(
            feature=name,
            conclusion="localized" if ranked else no_cause_conclusion,
            onset=None if previous_rows is None else self._find_onset(target, sample, drifted_rows),
            psi=round(float(contributions.sum()), 4),
            bin=self._baseline.features[self._baseline.feature_names.index(name)].labels[top_bin],
            bin_share=round(float(counts[top_bin] / counts.sum()), 4),
            reference_bin_share=round(float(reference[top_bin] / reference.sum()), 4),
            causes=tuple(entry.cause for entry in ranked),
            values=_find_grown_values(name, sample, drifted_rows, previous_rows, has_grown),
            records=_select_records(sample, is_example, drifted_rows),
            sampled_rows=sampled_rows,
            candidate_fields=len(candidates),
        )

    def _read_sample(self, times_ms: range, max_rows: int) -> EventSample:
        builder = SampleBuilder(self._baseline, self._feature_names, times_ms, max_rows)
        return self._sampler.fill_sample(builder)

    def _encode_segment(
        self, segment_index: int
    ) -> tuple[EventSample, list[fields.CandidateField]]:
        sample = _select_segment(self._sample, segment_index)
        if not len(sample):
            return sample, []
        columns = dict(sample.fields)
        if sample.partitions[0] != NO_PARTITION:
            columns[fields.PARTITION_FIELD] = sample.partitions.astype(object)
        encoded = (fields.encode_field(name, values) for name, values in columns.items())
        return sample, [field for field in encoded if field]

    def _find_onset(self, target: DriftTarget, sample: EventSample, drifted_rows: slice) -> str:
        """Return the time of the first drifted row, from a denser sample if rows were left out."""
        onset_ms = int(sample.times_ms[drifted_rows.start])
        if not sample.is_complete:
            step_ms = int(np.ptp(sample.times_ms)) // _REFINEMENT_STEPS + 1
            start_ms = (onset_ms // step_ms - 1) * step_ms
            stop_ms = min(start_ms + 3 * step_ms, int(sample.times_ms[drifted_rows.stop - 1]) + 1)
            dense = self._sample_range(range(start_ms, stop_ms), _REFINEMENT_ROWS)
            dense = _select_segment(_sort_by_time(dense), target.segment_index)
            if len(dense):
                bins = sample.bins[target.feature_name]
                weights = onset.compute_bin_weights(bins, drifted_rows, target.reference_counts)
                index = onset.find_change_index(dense.bins[target.feature_name], weights)
                onset_ms = int(dense.times_ms[index])
        return f"{datetime.fromtimestamp(onset_ms // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _sort_by_time(sample: EventSample) -> EventSample:
    return sample.take(np.lexsort((sample.partitions, sample.offsets, sample.times_ms)))


def _select_segment(sample: EventSample, segment_index: int) -> EventSample:
    return sample.take(sample.segment_indices == segment_index) if segment_index else sample


def _differs(counts: IntArray, other_counts: IntArray) -> bool:
    """Return whether two histograms differ by a PSI that is both significant and not trivial."""
    if not (counts.any() and other_counts.any()):
        return False
    psi = estimate_psi(counts, other_counts)
    degrees = max(int(np.count_nonzero(counts + other_counts)) - 1, 1)
    statistic = degrees + psi / (1 / counts.sum() + 1 / other_counts.sum())
    return psi > _MIN_PSI and compute_p_value(float(statistic), degrees) < _SIGNIFICANCE


def _find_previous_rows(bins: IntArray, drifted_rows: slice, reference: IntArray) -> slice | None:
    """Return the rows before the onset, or None if the sample begins after it."""
    if drifted_rows.start < _MIN_PREVIOUS_ROWS:
        return None
    previous_rows = slice(0, drifted_rows.start)
    previous_counts = np.bincount(bins[previous_rows], minlength=len(reference))
    counts = np.bincount(bins[drifted_rows], minlength=len(reference))
    has_drifted_already = _differs(previous_counts, reference) and not _differs(
        counts, previous_counts
    )
    return None if has_drifted_already else previous_rows


def _find_grown_values(
    name: str,
    sample: EventSample,
    drifted_rows: slice,
    previous_rows: slice | None,
    has_bin_grown: BoolArray,
) -> tuple[ValueShare, ...]:
    """Return the feature's values that many rows share, and few or none did before."""
    values: ObjectArray | None = sample.fields.get(name)
    if values is None:  # A derived feature, whose input is never disclosed.
        return ()
    levels, codes = fields.encode_levels(values)[:2]
    drifted_codes = codes[drifted_rows]
    in_grown_bin = has_bin_grown[sample.bins[name][drifted_rows]]
    counts = np.bincount(drifted_codes[in_grown_bin], minlength=len(levels))
    min_count = max(_MIN_VALUE_SHARE * len(drifted_codes), _MIN_VALUE_ROWS)
    grown = []
    for index in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= min_count)]:
        share = round(float(counts[index] / len(drifted_codes)), 4)
        previous_share = None
        if previous_rows is not None:
            previous_share = round(float(np.mean(codes[previous_rows] == index)), 4)
        label = fields.format_label(levels[int(index)])
        is_disclosed = label == MISSING_LABEL or fields.is_safe_to_disclose(name, [label])
        if is_disclosed and share >= _MIN_VALUE_GROWTH * (previous_share or 0):
            grown.append(ValueShare(label, share, previous_share))
    return tuple(grown[:_MAX_VALUES])


def _select_records(
    sample: EventSample, is_example: BoolArray, drifted_rows: slice
) -> tuple[RecordLocation, ...]:
    """Return the latest examples, which retention deletes last."""
    indices = drifted_rows.start + np.flatnonzero(is_example[drifted_rows])[-_MAX_RECORDS:]
    pairs = zip(sample.partitions[indices].tolist(), sample.offsets[indices].tolist(), strict=True)
    return tuple(
        RecordLocation(None if partition == NO_PARTITION else partition, offset)
        for partition, offset in dict.fromkeys(pairs)
    )
