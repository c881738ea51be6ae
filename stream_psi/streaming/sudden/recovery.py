"""The evidence that a feature which pages is back within its usual range."""

import numpy as np

from stream_psi.baselines.history_spans import LOCAL_LENGTH_INDEX, Spans, to_angles, to_shares
from stream_psi.data.batch import BoolArray, IntArray
from stream_psi.drift.sudden_evidence import SuddenEvidence
from stream_psi.streaming.sudden.state import Incident
from stream_psi.streaming.sudden.usual_range import UsualRanges, compute_log_ratios

RECOVERY_LENGTH = 12  # In panes: the least duration of a page.
_RECOVERY_SCORE = 6.0
_EXCESS_RATIO = 0.5  # The span that pages overstates a break.
_MIN_ANGLE = 0.03
_CORRELATED_PANES = 4


def track_recovery(
    incident: Incident, usual: UsualRanges, spans: Spans, hours: IntArray
) -> BoolArray:
    """Return, by step, whether the rows since the page favor a recovery.

    The test is a cumulative sum of log-likelihood ratios (Page, 1954): the middle of the usual
    range against a share `incident.excess` from it. Silence adds nothing, so it resolves nothing.

    Args:
        incident: An open incident. Its `recovery_score` advances to the last step.
        usual: The ranges of the steps' day.
        spans: The spans that end at each step.
        hours: Each step's local hour of day.
    """
    segment = incident.evidence.segment_index
    indicator = incident.indicator
    position = (hours, LOCAL_LENGTH_INDEX, segment, indicator)
    if usual.indicators.is_excess[indicator]:
        indicator -= 1  # Excess rows do not add up over panes, and missing rows do.
        usual_angles = to_angles(usual.indicators.baseline_shares[segment, indicator])
    else:
        usual_angles = (usual.low[position] + usual.high[position]).astype(np.float64) / 2
    limits = (_MIN_ANGLE, np.pi / 2 - _MIN_ANGLE)
    row_counts = spans.row_counts[:, 0, segment, 0] * (spans.indices > incident.page_index)
    log_ratios = compute_log_ratios(
        spans.counts[:, 0, segment, indicator] / np.maximum(row_counts, 1),
        to_shares(np.clip(usual_angles, *limits)),
        to_shares(np.clip(usual_angles + incident.excess, *limits)),
    )
    sample_sizes = row_counts / usual.design_effects[segment, indicator]
    # A volatile share can look normal for hours during a break, however many rows those hours have.
    widths = usual.high[position] - usual.low[position]
    sample_sizes /= 1 + sample_sizes * _CORRELATED_PANES * widths**2 / 4
    totals = np.cumsum(log_ratios * sample_sizes)
    scores = totals - np.minimum(np.minimum.accumulate(totals), -incident.recovery_score)
    incident.recovery_score = float(scores[-1])
    is_old_enough = spans.indices >= incident.page_index + RECOVERY_LENGTH
    is_recovered: BoolArray = (scores >= _RECOVERY_SCORE) & is_old_enough & (row_counts > 0)
    return is_recovered


def compute_excess(evidence: SuddenEvidence) -> float:
    """Return `Incident.excess`."""
    angle, low, high = to_angles(
        np.array([evidence.share, evidence.usual_low, evidence.usual_high])
    ).tolist()
    return float(_EXCESS_RATIO * (angle - (low + high) / 2))
