"""The `report` resource: every feature of one result and segment, in words and bins."""

import math
from typing import Any

from stream_psi.drift.formatting import (
    UNKNOWN,
    format_duration,
    format_integer,
    format_percent,
    format_psi,
    format_share_change,
    format_time,
    pluralize,
)
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.policy import Policy
from stream_psi.drift.report import FeatureReport, Report
from stream_psi.web.explorer import messages
from stream_psi.web.explorer.cause import build_cause
from stream_psi.web.explorer.changes import describe_changes, find_drifted_features
from stream_psi.web.explorer.messages import parse_iso_time_ms

_MAX_NAMED_BIN_COUNT = 3
_MIN_NAMED_CONTRIBUTION = 0.15  # As a fraction of the PSI. The top bin is always named.
_MIN_P_VALUE = 1e-12


def build_report_resource(
    result: MonitorResult, segment_index: int, current_policy: Policy, now_ms: int
) -> dict[str, Any]:
    """Describe one segment of a result.

    Args:
        result: The result to describe.
        segment_index: The segment's index in the result's baseline.
        current_policy: The policy now in force, which decides whether a feature is shown as muted.
        now_ms: The time at which mutes are evaluated.
    """
    report = result.build_report(segment_index)
    changes = describe_changes(result, segment_index)
    has_drifted = find_drifted_features(result, segment_index).tolist()
    features = {}
    for index, name in enumerate(report["features"]):
        mute = messages.describe_mute(current_policy, name, now_ms, result.timezone)
        detail = _FeatureDetail(result, report, index, has_drifted[index], changes.get(name), mute)
        features[name] = detail.build()
    return {
        "summary": f"{pluralize(report['rows'], 'row')} compared with "
        f"{messages.describe_reference(result)}",
        "facts": [("Rows", format_integer(report["rows"])), *_get_impact_facts(result, report)],
        "features": features,
    }


def describe_performance(report: Report) -> list[tuple[str, str]]:
    """Return the estimates made without labels, as pairs of a term and its value."""
    if not (performance := report["performance"]):
        return []
    rate = format_percent(performance["positive_rate"])
    baseline_rate = format_percent(performance["baseline_positive_rate"])
    auc = format_psi(performance["auc"], ())
    baseline_auc = format_psi(performance["baseline_auc"], ())
    return [
        (f"Estimated {performance['label']} rate", f"{rate} (baseline {baseline_rate})"),
        ("Estimated AUC", f"{auc} (baseline {baseline_auc})"),
        ("Estimates assume", "no concept drift"),
    ]


def _get_impact_facts(result: MonitorResult, report: Report) -> list[tuple[str, str]]:
    if not report["output"]:
        return []
    return [("Model output", _describe_output(result, report)), *describe_performance(report)]


def _describe_output(result: MonitorResult, report: Report) -> str:
    name = str(report["output"])
    output = report["features"][name]
    if output["psi"] is None:
        return f"{name} has no score"
    psi = format_psi(output["psi"], result.scorer.policy.get_thresholds(name))
    if output["status"] == "stable":
        return f"{name} is stable (PSI {psi})"
    return f"{name} has status {output['status']} (PSI {psi})"


class _FeatureDetail:
    """Builds the entry of one feature."""

    def __init__(
        self,
        result: MonitorResult,
        report: Report,
        index: int,
        has_drifted: bool,
        change: str | None,
        mute: str | None,
    ) -> None:
        self._result = result
        self._report = report
        self._index = index
        self._change = change
        self._mute = mute
        self._name = result.scorer.baseline.feature_names[index]
        self._feature: FeatureReport = report["features"][self._name]
        self._policy = result.scorer.policy
        segment_index = result.scorer.baseline.segments.index(report["segment"])
        self._sampling_ceiling = result.scores.sampling_ceiling[segment_index, index]
        self._has_drifted = has_drifted
        min_contribution = _MIN_NAMED_CONTRIBUTION * (self._feature["psi"] or 0)
        self._top_bins = [
            top_bin
            for rank, top_bin in enumerate(self._feature["top_bins"][:_MAX_NAMED_BIN_COUNT])
            if self._has_drifted and (rank == 0 or top_bin["contribution"] >= min_contribution)
        ]

    def build(self) -> dict[str, Any]:
        feature = self._feature
        warn = float(self._result.scorer.warn_thresholds[self._index])
        page = float(self._result.scorer.page_thresholds[self._index])
        explanation = self._result.explanations.get((self._report["segment"], self._name))
        tags = {"output": self._name == self._report["output"], "muted": self._mute}
        return {
            "psi": format_psi(feature["psi"], (warn, page)),
            "status": feature["status"] or "withheld",
            "thresholds": f"warn at {warn:g}, page above {page:g}",
            "has_drifted": self._has_drifted,
            "tags": [tag for tag, applies in tags.items() if applies],
            "summary": self._summarize(),
            "findings": [(term, lines) for term, lines in self._get_findings() if lines],
            "warnings": [self._mute] if self._mute else [],
            "cause": explanation and build_cause(explanation, self._result.timezone),
            "bins": self._build_bins(),
            "statistics": self._get_statistics(),
        }

    def _summarize(self) -> str | None:
        feature = self._feature
        if self._change:
            return self._change
        if feature["withheld"]:
            return feature["withheld"].replace("_", " ")
        if feature["status"] == "stable":
            return None
        is_sudden = messages.is_sudden_result(self._result)
        return "no sudden change" if is_sudden else "within sampling noise"

    def _get_findings(self) -> list[tuple[str, list[str]]]:
        feature = self._feature
        derived = feature["derived"]
        row_count = self._report["rows"]
        if self._policy.missing == "drop":
            row_count -= feature["bins"][-1]["current_count"]
        alert = None if self._mute else messages.describe_alert(self._result, self._index, feature)
        since_ms = parse_iso_time_ms(feature["drift_since"]) if feature["drift_since"] else None
        return [
            ("Measures", [f"{derived['source']}: {derived['description']}"] if derived else []),
            ("Trigger", self._describe_sudden_change()),
            ("Change", self._describe_change()),
            ("Since", [] if since_ms is None else [format_time(since_ms, self._result.timezone)]),
            ("Impact", self._describe_impact()),
            (
                "Significance",
                messages.describe_confidence(feature, row_count, self._policy, self._name),
            ),
            ("Alert", [alert] if alert else []),
        ]

    def _describe_sudden_change(self) -> list[str]:
        if not messages.is_sudden_result(self._result):
            return []
        if not (evidence := self._feature["sudden"]):
            return ["None. A sudden window pages only on a share far outside its usual range."]
        end_ms = parse_iso_time_ms(evidence["end"])
        duration = format_duration(end_ms - parse_iso_time_ms(evidence["start"]))
        end = format_time(end_ms, self._result.timezone)
        share = format_percent(evidence["share"])
        usual_high = format_percent(evidence["usual_high"])
        if evidence["history_days"]:
            history = pluralize(evidence["history_days"], "day")
            usual_low = format_percent(evidence["usual_low"])
            usual = f"Usual range at this hour: {usual_low} to {usual_high}, over {history}."
        else:
            usual = f"It holds {usual_high} of the baseline. There is no history for this hour yet."
        rows = pluralize(evidence["rows"], "row")
        return [f"{evidence['bin']} holds {share} of {rows}, in the {duration} to {end}.", usual]

    def _describe_change(self) -> list[str]:
        feature = self._feature
        missing_ratio = feature["missing_ratio"] or 0
        outside_ratio = feature["outside_ratio"] or 0
        lines = [
            format_share_change(top["label"], top["baseline_share"], top["current_share"])
            + " of rows."
            for top in self._top_bins
        ]
        if self._has_drifted and feature["direction"] and self._have_values_drifted():
            values = "Non-missing values" if missing_ratio > _MIN_NAMED_CONTRIBUTION else "Values"
            lines.append(f"{values} {messages.DIRECTIONS[feature['direction']]}.")
        if self._has_drifted and feature["segment_split"]:
            lines.append(messages.SEGMENT_CAUSES[feature["segment_split"]["cause"]])
        if outside_ratio > self._result.scorer.outside_thresholds[self._index]:
            share = format_percent(outside_ratio)
            lines.append(f"{share} of rows are outside the baseline's range or levels.")
        if self._policy.missing == "drop" and missing_ratio:
            share = format_percent(missing_ratio)
            lines.append(f"{share} of rows are missing, and the policy excludes those.")
        return lines

    def _have_values_drifted(self) -> bool:
        """Return whether the non-missing values, taken alone, differ by more than noise."""
        bins = self._feature["bins"]
        value_psi = sum(item["contribution"] or 0 for item in bins[:-1])
        if self._policy.missing == "bin":
            # A change in the missing share scales all other bins alike. Remove that part.
            reference_share, share = (
                1 - counts[-1] / sum(counts)
                for counts in (
                    [item["baseline_count"] for item in bins],
                    [item["current_count"] for item in bins],
                )
            )
            if not (reference_share and share):
                return False
            value_psi -= (share - reference_share) * math.log(share / reference_share)
            # Rescale to the non-missing rows, whose smaller number has a higher noise ceiling.
            value_psi *= 2 * share / (share + reference_share)
        return bool(value_psi > self._sampling_ceiling)

    def _describe_impact(self) -> list[str]:
        feature = self._feature
        lines = []
        if feature["rank"] is not None:
            lines.append(f"Importance rank {feature['rank']} of {len(self._report['features'])}.")
        if feature["score_shift"] is not None:
            lines.append(f"Shifts the mean score by {feature['score_shift']:+.2f} points.")
        if self._has_drifted and self._report["output"] not in (None, self._name):
            lines.append(f"The model output {_describe_output(self._result, self._report)}.")
        return lines

    def _build_bins(self) -> dict[str, Any]:
        """Omit bins that are empty on both sides, except the missing bin, which is last."""
        all_bins = self._feature["bins"]
        bins = [item for item in all_bins[:-1] if item["baseline_count"] or item["current_count"]]
        bins.append(all_bins[-1])
        labels = [item["label"] for item in bins]
        top_labels = {top_bin["label"] for top_bin in self._top_bins}
        return {
            "labels": labels,
            "reference_counts": [item["baseline_count"] for item in bins],
            "counts": [item["current_count"] for item in bins],
            "contributions": [format_psi(item["contribution"], ()) for item in bins],
            "top_indices": [index for index, label in enumerate(labels) if label in top_labels],
            "excluded_index": len(bins) - 1 if self._policy.missing == "drop" else None,
        }

    def _get_statistics(self) -> list[tuple[str, str]]:
        feature = self._feature
        source = f" ({feature['noise_ceiling_source']})" if feature["noise_ceiling_source"] else ""
        statistics = [
            (f"Noise ceiling{source}", format_psi(feature["noise_ceiling"], ())),
            ("Jensen-Shannon distance", format_psi(feature["js_distance"], ())),
            ("Chi-square p-value", _format_p_value(feature["chi2_p_value"])),
            ("Missing", format_percent(feature["missing_ratio"])),
            ("Outside the baseline", format_percent(feature["outside_ratio"])),
        ]
        if split := feature["segment_split"]:
            statistics.append(("PSI from the mix of segments", format_psi(split["mix_psi"])))
            statistics.append(("PSI within segments", format_psi(split["within_psi"])))
        return statistics


def _format_p_value(p_value: float | None) -> str:
    if p_value is None:
        return UNKNOWN
    return f"<{_MIN_P_VALUE:g}" if p_value < _MIN_P_VALUE else f"{p_value:.2g}"
