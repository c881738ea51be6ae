"""One line for each feature of a result that changed, computed without building a report."""

import numpy as np

from stream_psi.data.batch import BoolArray
from stream_psi.drift.attribution import get_top_bins
from stream_psi.drift.formatting import format_percent, format_share_change
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.scorer import FIRST_WITHHELD, Status
from stream_psi.web.explorer.messages import is_sudden_result

# The same minimum as in the alert FeatureOutsideBaseline.
_MIN_OUTSIDE_ROW_COUNT = 10


def find_drifted_features(result: MonitorResult, segment_index: int) -> BoolArray:
    """Return, by feature, whether it is not stable and sampling noise cannot explain that."""
    status = result.result.status[segment_index]
    if is_sudden_result(result):
        # A short span differs from the whole baseline at most hours, so only a page is evidence.
        return np.asarray(status == Status.PAGE)
    scores = result.scores
    exceeds_noise = scores.psi[segment_index] > scores.sampling_ceiling[segment_index]
    return np.asarray(exceeds_noise & (status > Status.STABLE) & (status < FIRST_WITHHELD))


def describe_changes(result: MonitorResult, segment_index: int) -> dict[str, str]:
    """Describe the top bin of each drifting feature, and any rise in missing or outside values.

    Returns:
        A description by feature name. A feature with no change beyond noise has no entry.
    """
    scorer = result.scorer
    layout = scorer.layout
    scores = result.scores
    counts = result.result.counts[segment_index]
    row_count = max(int(layout.count_rows(counts)), 1)
    shares = counts[: layout.bin_count] / row_count
    reference_shares = layout.compute_shares(result.reference_counts[segment_index])

    has_drifted = find_drifted_features(result, segment_index)
    missing_increases = (shares - reference_shares)[layout.missing_indices]
    has_more_missing = missing_increases > np.maximum(scorer.missing_thresholds, 2 / row_count**0.5)
    has_more_missing &= layout.sum_by_feature(reference_shares) > 0
    outside_counts = counts[layout.bin_count :]
    is_outside = outside_counts > scorer.outside_thresholds * row_count
    is_outside &= outside_counts >= _MIN_OUTSIDE_ROW_COUNT

    top_bins = get_top_bins(layout, scores.contributions[segment_index])[:, 0]
    bin_indices = np.where(has_drifted, top_bins, layout.bin_counts - 1)
    changes = {}
    for index in np.flatnonzero(has_drifted | has_more_missing | is_outside).tolist():
        feature = scorer.baseline.features[index]
        clauses = []
        if has_drifted[index] or has_more_missing[index]:
            label = feature.labels[bin_indices[index]]
            offset = layout.starts[index] + bin_indices[index]
            clauses.append(format_share_change(label, reference_shares[offset], shares[offset]))
        if is_outside[index]:
            outside_share = format_percent(outside_counts[index] / row_count)
            clauses.append(f"{outside_share} outside the baseline")
        changes[feature.name] = "; ".join(clauses)
    return changes
