"""The series of one window: its alert levels, the facts behind them, and its newest scores."""

from collections.abc import Iterator
from datetime import datetime
from itertools import product

import numpy as np

from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import BoolArray, FloatArray, IntArray
from stream_psi.drift.result import NO_TIMESTAMP, WindowResult, get_partial_reasons
from stream_psi.drift.scorer import FIRST_WITHHELD, STATUS_NAMES, Scorer, Scores, Status
from stream_psi.drift.sudden_evidence import SuddenStatus
from stream_psi.exporter.series import LabelValues, SeriesGroup, create_group, create_series
from stream_psi.runtime.status import MonitorStatus
from stream_psi.store.snapshot import WindowSnapshot
from stream_psi.streaming.alerts.state import THRESHOLDS, WindowAlertState


def iter_window_series(
    status: MonitorStatus,
    window_name: str,
    window: WindowSnapshot,
    is_muted: BoolArray,
    export_bins: bool,
) -> Iterator[SeriesGroup]:
    """Yield one window's series.

    Args:
        status: The window's monitor.
        window_name: The window's name in the config.
        window: Its stored state.
        is_muted: By feature.
        export_bins: Whether to export a series for each bin.
    """
    baseline = status.spec.baseline
    spec = status.spec.windows[window_name]
    labels = (status.spec.name, window_name)
    features = tuple(
        (*labels, *pair) for pair in product(baseline.segments, baseline.feature_names)
    )
    yield create_series("window_info", (*labels, spec.kind, str(spec.against)), 1)
    if spec.batch:
        yield create_series("unbatched_rows_total", labels, window.state.unbatched_row_count)
    # The last known level is exported during a store outage too, so that it resolves no page.
    levels = window.alerts.current.level * ~is_muted
    yield create_group("alert_level", features, levels, status.labels)
    yield from _iter_crossing_series(features, baseline, window.alerts, is_muted)
    yield from _iter_explanation_series(labels, window)
    if window.sudden:
        yield from _iter_sudden_series(labels, baseline, window.sudden)
    if window.provisional and not status.is_stale:
        yield create_group("provisional_value", features, window.provisional.psi)
    if window.latest and status.health.store_up:
        scorer, result = window.latest
        yield from _iter_output_series(labels, scorer, window.evaluated or result)
        # A sudden window's newest result is its last change of level, which may be weeks old.
        if spec.kind != "sudden":
            scores = scorer.score_result(result)
            yield from _iter_score_series(labels, features, scorer, result, scores)
            if export_bins:
                yield from _iter_bin_series(labels, baseline, result, scores)


def _iter_crossing_series(
    features: tuple[LabelValues, ...],
    baseline: FrozenBaseline,
    alerts: WindowAlertState,
    is_muted: BoolArray,
) -> Iterator[SeriesGroup]:
    for level_index, threshold in enumerate(THRESHOLDS):
        labels = [(*feature, threshold) for feature in features]
        yield create_group("threshold_crossings_total", labels, alerts.crossings[level_index])
        indices = np.flatnonzero(~np.isnan(alerts.cause_psi[level_index]) & ~is_muted).tolist()
        if not indices:
            continue
        arrays = {
            "last_crossing_timestamp_seconds": _to_seconds(alerts.crossed_ms),
            "cause_since_timestamp_seconds": _to_seconds(alerts.cause_since_ms),
            "cause_rows": alerts.cause_rows,
            "cause_ratio": alerts.cause_share,
            "cause_reference_ratio": alerts.cause_reference_share,
        }
        for name, values in arrays.items():
            yield create_group(
                name, (labels[i] for i in indices), values[level_index].take(indices)
            )
        bin_indices = alerts.cause_bin[level_index].ravel()
        bin_labels = [
            (*labels[i], baseline.features[i % len(baseline.features)].labels[bin_indices[i]])
            for i in indices
        ]
        yield create_group("cause_value", bin_labels, alerts.cause_psi[level_index].take(indices))


def _iter_explanation_series(labels: LabelValues, window: WindowSnapshot) -> Iterator[SeriesGroup]:
    for subject, explanation in window.explanations.items():
        if explanation.conclusion in ("localized", "everywhere"):
            field = explanation.causes[0].field if explanation.causes else ""
            finding = explanation.format_cause()
            yield create_series("explanation_info", (*labels, *subject, field, finding), 1)
        if explanation.onset:
            seconds = datetime.fromisoformat(explanation.onset).timestamp()
            yield create_series("explanation_onset_timestamp_seconds", (*labels, *subject), seconds)


def _iter_sudden_series(
    labels: LabelValues, baseline: FrozenBaseline, sudden: SuddenStatus
) -> Iterator[SeriesGroup]:
    for evidence in sudden.evidence:
        if not evidence.history_days:
            continue
        segment = baseline.segments[evidence.segment_index]
        feature = baseline.feature_names[evidence.feature_index]
        bin_labels = (*labels, segment, feature, evidence.bin_label)
        yield create_series("sudden_ratio", bin_labels, evidence.share)
        yield create_series("sudden_usual_low_ratio", bin_labels, evidence.usual_low)
        yield create_series("sudden_usual_high_ratio", bin_labels, evidence.usual_high)
    if volume := sudden.volume:
        yield create_series("volume_rows", labels, volume.row_count)
        yield create_series("volume_usual_low_rows", labels, volume.usual_low)
        yield create_series("volume_usual_high_rows", labels, volume.usual_high)
        yield create_series("volume_direction", labels, volume.direction)


def _iter_output_series(
    labels: LabelValues, scorer: Scorer, result: WindowResult
) -> Iterator[SeriesGroup]:
    baseline = scorer.baseline
    if (index := baseline.output_index) is None:
        return
    scores = scorer.score_result(result)
    outputs = [(*labels, segment, baseline.feature_names[index]) for segment in baseline.segments]
    has_moved = np.isin(result.status, (Status.WARN, Status.PAGE))
    has_moved &= scores.psi > scores.sampling_ceiling
    yield create_group("output_value", outputs, scores.psi[:, index])
    yield create_group("output_moved", outputs, has_moved[:, index])


def _iter_score_series(
    labels: LabelValues,
    features: tuple[LabelValues, ...],
    scorer: Scorer,
    result: WindowResult,
    scores: Scores,
) -> Iterator[SeriesGroup]:
    layout = scorer.layout
    row_counts = layout.count_rows(result.counts)
    ratios = result.counts / np.where(row_counts > 0, row_counts, np.nan)[:, None]
    is_scored = result.status < FIRST_WITHHELD
    has_ceiling = is_scored & (scores.ceiling > 0)
    yield create_group("value", features, np.where(is_scored, scores.psi, np.nan))
    yield create_group("noise_ceiling", features, np.where(has_ceiling, scores.ceiling, np.nan))
    yield create_group("missing_ratio", features, ratios[:, layout.missing_indices])
    yield create_group("outside_ratio", features, ratios[:, layout.bin_count :])
    withheld = (
        (*features[index], STATUS_NAMES[result.status.flat[index]])
        for index in np.flatnonzero(~is_scored)
    )
    yield create_group("withheld", withheld, 1)
    segments = [(*labels, segment) for segment in scorer.baseline.segments]
    yield create_group("window_rows", segments, row_counts)
    yield create_group("window_start_timestamp_seconds", segments, (result.start_ms or 0) / 1000)
    yield create_group("window_end_timestamp_seconds", segments, (result.end_ms or 0) / 1000)
    reasons = get_partial_reasons(result.flags)
    yield create_group("window_partial", ((*labels, reason) for reason in reasons), 1)


def _iter_bin_series(
    labels: LabelValues, baseline: FrozenBaseline, result: WindowResult, scores: Scores
) -> Iterator[SeriesGroup]:
    layout = baseline.layout
    bins = tuple(
        (*labels, feature.name, label) for feature in baseline.features for label in feature.labels
    )
    is_scored = layout.repeat_by_bin(result.status[0] < FIRST_WITHHELD)
    reference_counts = result.get_reference_counts(baseline)
    yield create_group("bin_ratio", bins, layout.compute_shares(result.counts[0]))
    yield create_group("baseline_bin_ratio", bins, layout.compute_shares(reference_counts[0]))
    yield create_group(
        "bin_contribution", bins, np.where(is_scored, scores.contributions[0], np.nan)
    )


def _to_seconds(times_ms: IntArray) -> FloatArray:
    return np.where(times_ms == NO_TIMESTAMP, np.nan, times_ms / 1000)
