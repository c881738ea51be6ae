"""Building the one report shape that the API, the commands and Python share."""

import math
from collections.abc import Mapping
from zoneinfo import ZoneInfo

import msgspec

from stream_psi.baselines.model import Feature
from stream_psi.data.timezones import format_timestamp
from stream_psi.drift import attribution
from stream_psi.drift.explanation import Explanation
from stream_psi.drift.impact import compute_score_shift, estimate_performance
from stream_psi.drift.metrics.chi_square import compute_homogeneity_p_values
from stream_psi.drift.metrics.jensen_shannon import compute_js_distances
from stream_psi.drift.report_fields import (
    BinReport,
    Derivation,
    FeatureReport,
    Report,
    SegmentSplit,
    TopBin,
)
from stream_psi.drift.result import NO_TIMESTAMP, WindowResult, get_partial_reasons
from stream_psi.drift.scorer import FIRST_WITHHELD, STATUS_NAMES, Scorer, Status
from stream_psi.drift.sudden_evidence import build_evidence_report

__all__ = [
    "BinReport",
    "Explanations",
    "FeatureReport",
    "Report",
    "SegmentSplit",
    "TopBin",
    "build_report",
]

FORMAT_VERSION = 1

# By segment name and feature name.
type Explanations = Mapping[tuple[str, str], Explanation]

_UTC = ZoneInfo("UTC")
_MIN_TOP_BINS = 2
_MAX_TOP_BINS = 6
_MIN_TOP_BIN_PSI_SHARE = 0.05


def build_report(
    scorer: Scorer,
    result: WindowResult,
    segment: int = 0,
    *,
    monitor: str | None = None,
    window: str | None = None,
    timezone: ZoneInfo = _UTC,
    in_force: bool = True,
    explanations: Explanations = frozendict(),
) -> Report:
    """Return one segment's report.

    Args:
        scorer: Must have the baseline and the policy that `result` was scored with.
        result: The counts and statuses.
        segment: The segment's index.
        monitor: The monitor's name, if there is one.
        window: The window's name, if there is one.
        timezone: The zone in which times are formatted.
        in_force: False if another baseline was in force in the result's period.
        explanations: The stored causes of the result's pages.
    """
    baseline = scorer.baseline
    builder = _FeatureReportBuilder(scorer, result, segment, timezone, explanations)
    performance = None
    output_index = baseline.output_index
    if output_index is not None and result.status[segment, output_index] < FIRST_WITHHELD:
        reference = result.get_reference_counts(baseline)[segment]
        performance = estimate_performance(baseline, reference, result.counts[segment])
    return {
        "format_version": FORMAT_VERSION,
        "monitor": monitor,
        "window": window,
        "segment": baseline.segments[segment],
        "period": result.period,
        "start": _format_optional_time(result.start_ms, timezone),
        "end": _format_optional_time(result.end_ms, timezone),
        "rows": builder.row_count,
        "partial": get_partial_reasons(result.flags),
        "revision": result.revision,
        "baseline_id": baseline.id,
        "in_force": in_force,
        "against": result.reference_name,
        "tests": scorer.layout.feature_count * scorer.layout.segment_count,
        "policy": {"version": scorer.policy.version, **scorer.policy.content},
        "output": baseline.output_name,
        "performance": performance,
        "features": {
            feature.name: builder.build(index, feature)
            for index, feature in enumerate(baseline.features)
        },
    }


class _FeatureReportBuilder:
    """Computes each statistic once for all features, then builds their reports from plain lists."""

    def __init__(
        self,
        scorer: Scorer,
        result: WindowResult,
        segment: int,
        timezone: ZoneInfo,
        explanations: Explanations,
    ) -> None:
        self._explanations = explanations
        self._scorer = scorer
        self._result = result
        self._segment = segment
        self._timezone = timezone
        layout = scorer.layout
        reference = result.get_reference_counts(scorer.baseline)[segment]
        current = result.counts[segment, : layout.bin_count]
        scores = scorer.score_result(result, segment)
        active_counts = (reference * scores.active_bins, current * scores.active_bins)
        self.row_count = int(layout.count_rows(current))
        self._statuses = result.status[segment].tolist()
        self._psi = scores.psi.tolist()
        self._ceilings = scores.ceiling.tolist()
        self._has_learned_ceiling = scores.has_learned_ceiling.tolist()
        self._contributions = scores.contributions.tolist()
        self._js_distances = compute_js_distances(layout, *active_counts).tolist()
        self._p_values = compute_homogeneity_p_values(layout, *active_counts)
        self._reference_counts = reference.tolist()
        self._current_counts = current.tolist()
        self._outside_counts = result.counts[segment, layout.bin_count :].tolist()
        self._reference_shares = layout.compute_shares(active_counts[0]).tolist()
        self._current_shares = layout.compute_shares(active_counts[1]).tolist()
        self._splits = None
        if any(map(_is_drifting, self._statuses)):
            self._directions = attribution.compute_directions(scorer.baseline, *active_counts)
            # An inactive bin must rank below an active one that contributes 0.
            ranked = scores.contributions - ~scores.active_bins
            self._top_bins = attribution.get_top_bins(layout, ranked, _MAX_TOP_BINS).tolist()
            if segment == 0 and layout.segment_count > 1:
                self._splits = attribution.split_by_segment(
                    scorer,
                    result.get_reference_counts(scorer.baseline),
                    result.counts[:, : layout.bin_count],
                )

    def build(self, index: int, feature: Feature) -> FeatureReport:
        baseline = self._scorer.baseline
        result = self._result
        bins = baseline.layout.feature_slices[index]
        cell = (self._segment, index)
        status = self._statuses[index]
        is_scored = status < FIRST_WITHHELD
        is_drifting = _is_drifting(status)
        is_numeric = feature.kind == "numeric"
        has_ceiling = is_scored and self._ceilings[index] > 0
        ceiling_source = "history" if self._has_learned_ceiling[index] else "sampling"
        raised_level = 0 if result.max_raised_level is None else result.max_raised_level[cell]
        since_ms = None if result.drift_since_ms is None else int(result.drift_since_ms[cell])
        min_psi = math.nan if result.min_psi is None else float(result.min_psi[cell])
        explanation = self._explanations.get((baseline.segments[self._segment], feature.name))
        derived: Derivation | None = None
        if source := baseline.source_columns.get(feature.name):
            derived = {
                "source": source,
                "description": baseline.pipeline.parts[feature.name].description,
            }
        score_shift = None
        if feature.points and is_scored:
            score_shift = compute_score_shift(
                feature.points, self._reference_shares[bins], self._current_shares[bins]
            )
        return {
            "kind": feature.kind,
            "psi": self._psi[index] if is_scored else None,
            "min_psi": min_psi if is_scored and math.isfinite(min_psi) else None,
            "status": STATUS_NAMES[status] if is_scored else None,
            "withheld": None if is_scored else STATUS_NAMES[status],
            "noise_ceiling": self._ceilings[index] if has_ceiling else None,
            "noise_ceiling_source": ceiling_source if has_ceiling else None,
            "missing_ratio": self._compute_ratio(self._current_counts[bins.stop - 1]),
            "outside_ratio": self._compute_ratio(self._outside_counts[index]),
            "js_distance": self._js_distances[index] if is_scored else None,
            "chi2_p_value": self._p_values[index] if is_scored else None,
            "direction": self._directions[index] if is_drifting else None,
            "segment_split": self._build_split(index) if is_drifting else None,
            "drift_since": _format_optional_time(since_ms, self._timezone),
            "alert_level": None if result.alert_level is None else int(result.alert_level[cell]),
            "crossing": STATUS_NAMES[raised_level] if raised_level else None,
            "sudden": build_evidence_report(result.evidence, *cell, self._timezone),
            "importance": feature.importance,
            "rank": baseline.feature_ranks[index] if baseline.feature_ranks else None,
            "score_shift": score_shift,
            "derived": derived,
            "explanation": msgspec.to_builtins(explanation) if explanation else None,
            "edges": list(feature.edges) if is_numeric else None,
            "closed": ("right" if feature.right_closed else "left") if is_numeric else None,
            "top_bins": self._build_top_bins(index, feature) if is_drifting else [],
            "bins": self._build_bins(feature, bins, is_scored),
        }

    def _compute_ratio(self, count: int) -> float | None:
        return count / self.row_count if self.row_count else None

    def _build_bins(self, feature: Feature, bins: slice, is_scored: bool) -> list[BinReport]:
        return [
            {
                "label": label,
                "baseline_count": reference_count,
                "current_count": current_count,
                "contribution": contribution if is_scored else None,
                "points": points,
            }
            for label, reference_count, current_count, contribution, points in zip(
                feature.labels,
                self._reference_counts[bins],
                self._current_counts[bins],
                self._contributions[bins],
                feature.points or (None,) * feature.bin_count,
                strict=True,
            )
        ]

    def _build_top_bins(self, index: int, feature: Feature) -> list[TopBin]:
        start = self._scorer.layout.feature_slices[index].start
        min_contribution = _MIN_TOP_BIN_PSI_SHARE * self._psi[index]
        return [
            {
                "index": bin_index,
                "label": feature.labels[bin_index],
                "baseline_share": self._reference_shares[start + bin_index],
                "current_share": self._current_shares[start + bin_index],
                "contribution": self._contributions[start + bin_index],
            }
            for rank, bin_index in enumerate(self._top_bins[index][: feature.bin_count])
            if rank < _MIN_TOP_BINS or self._contributions[start + bin_index] >= min_contribution
        ]

    def _build_split(self, index: int) -> SegmentSplit | None:
        if self._splits is None:
            return None
        mix_psi = float(self._splits[0][index])
        within_psi = float(self._splits[1][index])
        if not math.isfinite(mix_psi + within_psi):
            return None
        if min(mix_psi, within_psi) >= self._scorer.warn_thresholds[index]:
            cause = "both"
        else:
            cause = "mix" if mix_psi > within_psi else "within"
        return {"cause": cause, "mix_psi": mix_psi, "within_psi": within_psi}


def _is_drifting(status: int) -> bool:
    return Status.STABLE < status < FIRST_WITHHELD


def _format_optional_time(time_ms: int | None, timezone: ZoneInfo) -> str | None:
    if time_ms is None or time_ms == NO_TIMESTAMP:
        return None
    return format_timestamp(time_ms, timezone)
