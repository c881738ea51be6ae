"""How the sample's features compare with the baseline."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from stream_psi.checks.field_suggestions import explain_empty_column
from stream_psi.checks.result import CheckResult
from stream_psi.checks.topic_sample import TopicSample
from stream_psi.drift.formatting import format_psi
from stream_psi.drift.scorer import STATUS_NAMES, Scorer, Status

# A sparse feature may be absent from a whole sample, if the chance of that is at least this.
_MIN_ABSENCE_PROBABILITY = 0.001
_MAX_INVALID_SHARE = 0.01
_MAX_UNSEGMENTED_SHARE = 0.1
_MIN_OUTSIDE_ROWS = 10


@dataclass(frozen=True, slots=True)
class FeatureStatistics:
    """One feature in the sample. The present, missing and invalid shares add up to 1."""

    name: str
    present_share: float
    missing_share: float
    invalid_share: float
    outside_share: float
    baseline_missing_share: float
    psi: float  # NaN if it is withheld.
    status: str


def compute_feature_statistics(sample: TopicSample, scorer: Scorer) -> list[FeatureStatistics]:
    """Return the statistics of each feature, for a `sample` that has rows."""
    layout = scorer.layout
    scores = scorer.score(sample.counts)
    absent_counts = sample.counts[0, layout.missing_indices]
    outside_counts = sample.counts[0, layout.bin_count :]
    row_count = sample.row_count
    return [
        FeatureStatistics(
            name=feature.name,
            present_share=float(row_count - absent_counts[index]) / row_count,
            missing_share=float(absent_counts[index] - sample.invalid_counts[index]) / row_count,
            invalid_share=float(sample.invalid_counts[index]) / row_count,
            outside_share=float(outside_counts[index]) / row_count,
            baseline_missing_share=feature.counts[-1] / sum(feature.counts),
            psi=float(scores.psi[0, index]),
            status=STATUS_NAMES[scores.status[0, index]],
        )
        for index, feature in enumerate(scorer.baseline.features)
    ]


def check_features(
    sample: TopicSample, scorer: Scorer, statistics: list[FeatureStatistics], now_ms: int
) -> Iterator[CheckResult]:
    """Report each feature that is absent, unreadable or far from the baseline."""
    is_muted = scorer.get_muted_mask(now_ms)
    # The parts of a derived feature share the result about their input column.
    results: dict[CheckResult, None] = {}
    for index, feature in enumerate(statistics):
        result = _check_input(sample, scorer, index, feature)
        result = result or _check_distribution(sample, scorer, index, feature)
        if result and is_muted[index]:
            result = CheckResult.warning(f"{result.text} (it is muted)")
        if result:
            results[result] = None
    yield from results
    segmentation = scorer.baseline.segmentation
    unsegmented_share = sample.unsegmented_count / sample.row_count
    if segmentation and unsegmented_share > _MAX_UNSEGMENTED_SHARE:
        yield CheckResult.warning(
            f"{unsegmented_share:.0%} of the rows are in no segment: "
            f"{segmentation.column} is absent, or has other values"
        )


def _check_input(
    sample: TopicSample, scorer: Scorer, index: int, feature: FeatureStatistics
) -> CheckResult | None:
    column = scorer.baseline.source_columns.get(feature.name, feature.name)
    if column not in scorer.baseline.required_columns:
        return None  # It is derived from other features, which have their own results.
    subject = f"feature {column!r}"
    row_count = sample.row_count
    if feature.missing_share == 1 and feature.baseline_missing_share < 1:
        text = f"{subject} {explain_empty_column(sample, column)}"
        is_unlikely = feature.baseline_missing_share**row_count < _MIN_ABSENCE_PROBABILITY
        return CheckResult.error(text) if is_unlikely else CheckResult.warning(text)
    if feature.invalid_share > _MAX_INVALID_SHARE:
        pattern = sample.invalid_patterns.get(column)
        example = f", such as {pattern}" if pattern else ""
        return CheckResult.from_share(
            round(feature.invalid_share * row_count),
            row_count,
            f"{subject}: {feature.invalid_share:.0%} of its values are invalid and count as "
            f"missing{example}; publish them as in the baseline's data, or locate them with fields",
        )
    max_increase = max(scorer.missing_thresholds[index], 2 / math.sqrt(row_count))
    if feature.missing_share - feature.baseline_missing_share > max_increase:
        return CheckResult.warning(
            f"{subject} is missing in {feature.missing_share:.0%} of the rows, against "
            f"{feature.baseline_missing_share:.0%} in the baseline; check the producer"
        )
    return None


def _check_distribution(
    sample: TopicSample, scorer: Scorer, index: int, feature: FeatureStatistics
) -> CheckResult | None:
    subject = f"feature {feature.name!r}"
    outside_count = feature.outside_share * sample.row_count
    if (
        feature.outside_share > scorer.outside_thresholds[index]
        and outside_count >= _MIN_OUTSIDE_ROWS
    ):
        return CheckResult.warning(
            f"{subject} is outside the baseline's range or levels in {feature.outside_share:.0%} "
            "of the rows; check that its unit and spelling are those of the baseline's data"
        )
    if feature.status == STATUS_NAMES[Status.PAGE]:
        psi = format_psi(feature.psi, scorer.policy.get_thresholds(feature.name))
        return CheckResult.warning(
            f"{subject} has a PSI of {psi} in the sample; a whole window like it would page"
        )
    return None
