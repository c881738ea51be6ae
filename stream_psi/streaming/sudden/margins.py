"""How far beyond its usual range a share must lie to page. Margins are angles: see `to_angles`.

docs/sudden.md names the data on which the constants were chosen.
"""

import numpy as np

from stream_psi.baselines.history_indicators import Indicators
from stream_psi.baselines.history_spans import LOCAL_LENGTH_INDEX, SPAN_LENGTHS
from stream_psi.data.batch import BoolArray, FloatArray, IntArray

_EMPTY_BIN_MARGIN = 0.05
_COMMON_BIN_MARGIN = 0.08
_MARGIN_PER_EXCURSION = 0.25  # To this, the square of the excursion is added.
_POOLING_WEIGHT = 0.25
_MARGIN_PER_CUBED_VOLATILITY = 0.5
_FULL_VOLATILITY = 1.4  # A share that goes from 1% to 99% even in calm hours.
_RANGE_HEADROOM_SHARE = 0.26
_BIN_HEADROOM_SHARE = 0.5
_MIN_LIMITED_MARGIN = 0.15  # A tail of 2% can be empty for a season.
_NO_HISTORY_MARGIN = 0.85
_NO_HISTORY_HEADROOM_SHARE = 0.8
_FULL_HISTORY_DAYS = 21
_RARE_ANGLE = 0.1  # A share of 1%.
_RARE_MARGIN_RATIO = 0.35
_EXCESS_MARGIN_RATIO = 2  # With no history, an excess cannot page.


def compute_bounds(
    low: np.ndarray,
    high: np.ndarray,
    baseline_angles: np.ndarray,
    observed_days: IntArray,
    design_effects: FloatArray,
    indicators: Indicators,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `low` and `high`, each moved outward by its margin.

    Args:
        low: The usual range's lower end, by hour, span length, segment and indicator.
        high: Its upper end.
        baseline_angles: By segment and indicator. They lie between `low` and `high`.
        observed_days: By hour, segment and feature.
        design_effects: By segment and indicator.
        indicators: The indicators of the arrays.
    """
    by_indicator = indicators.feature_indices
    is_active = (2 * observed_days >= observed_days.max(axis=0))[:, None, :, by_indicator]
    volatilities = _estimate_volatilities(low, high, is_active, indicators)
    # From 1 for independent rows to 0. The design effect misses clusters that outlast a pane, which
    # show as near-total volatility, and a short history may not have shown any cluster yet.
    history_ratios = np.minimum(observed_days.max(axis=0) / _FULL_HISTORY_DAYS, 1)[:, by_indicator]
    independence = history_ratios**2 * (1 - (volatilities / _FULL_VOLATILITY) ** 2) / design_effects
    independence = np.maximum(independence, 1e-3).astype(np.float32)

    peaks = high.max(axis=(0, 1))
    margins = np.minimum(_EMPTY_BIN_MARGIN + peaks / 2, _COMMON_BIN_MARGIN)
    # A cluster can fall in any bin. That does not explain null or new values in a column that has
    # hardly had any.
    is_volatile = ~indicators.is_quality | (peaks >= _RARE_ANGLE)
    cluster_margins = _MARGIN_PER_CUBED_VOLATILITY * volatilities**3 * (1 - independence) ** 2
    margins += cluster_margins * is_volatile
    lower_bounds = _extend_lower_end(low, baseline_angles, is_active) - margins
    upper_bounds = margins - _extend_lower_end(-high, -baseline_angles, is_active)

    # Independent rows do not fill one bin, or empty one side of a numeric feature, so the margin
    # takes only a share of the headroom. Otherwise a volatile feature could never page.
    ratios = np.where(indicators.is_range, _RANGE_HEADROOM_SHARE, _BIN_HEADROOM_SHARE)
    ratios = np.minimum(ratios / independence, 1, dtype=np.float32)
    headroom = np.pi / 2 - high
    min_bounds = low - np.maximum(low * ratios, _MIN_LIMITED_MARGIN)
    max_bounds = high + np.maximum(headroom * ratios, _MIN_LIMITED_MARGIN)
    np.maximum(lower_bounds, min_bounds, out=lower_bounds, where=indicators.is_range)
    np.minimum(upper_bounds, max_bounds, out=upper_bounds)
    lower_bounds[..., indicators.excess_indices] = 0

    if observed_days.min() < _FULL_HISTORY_DAYS:
        extra_margins = _compute_short_history_margins(observed_days)[:, None, :, by_indicator]
        # One bin can always fill up, so that a stuck value pages without any history.
        upper_ratios = np.minimum(_NO_HISTORY_HEADROOM_SHARE * headroom, 1)
        upper_ratios[..., indicators.is_range] = 1
        upper_ratios[indicators.is_quality & (high < _RARE_ANGLE)] = _RARE_MARGIN_RATIO
        upper_ratios[..., indicators.excess_indices] = _EXCESS_MARGIN_RATIO
        lower_bounds -= extra_margins
        upper_bounds += extra_margins * upper_ratios
    return lower_bounds, upper_bounds


def _estimate_volatilities(
    low: np.ndarray, high: np.ndarray, is_active: BoolArray, indicators: Indicators
) -> np.ndarray:
    """Return, by segment and indicator, the feature's widest usual range in its calmer hours."""
    local = slice(LOCAL_LENGTH_INDEX, LOCAL_LENGTH_INDEX + 1)
    widths = _compute_lower_quartile(high[:, local] - low[:, local], is_active)[0, 0]
    by_feature: np.ndarray = np.maximum.reduceat(widths, indicators.feature_starts, axis=-1)
    return by_feature[:, indicators.feature_indices]


def _extend_lower_end(
    low: np.ndarray, baseline_angles: np.ndarray, is_active: BoolArray
) -> np.ndarray:
    """Return `low`, lowered by the margins that depend on the direction of a deviation."""
    # New records fall furthest on the side to which the share has already moved furthest. Short
    # spans take the excursion of a longer one, which has less sampling noise.
    length_indices = np.maximum(np.arange(len(SPAN_LENGTHS)), LOCAL_LENGTH_INDEX)
    excursions = baseline_angles - low[:, LOCAL_LENGTH_INDEX:]
    margins = (_MARGIN_PER_EXCURSION + excursions) * excursions
    # What a quarter of the hours have reached may have been absent from this one by chance.
    pooled_distances = np.maximum(low - _compute_lower_quartile(low, is_active), 0)
    pooled_distances *= _POOLING_WEIGHT
    return np.asarray(low - margins[:, length_indices - LOCAL_LENGTH_INDEX] - pooled_distances)


def _compute_lower_quartile(by_hour: np.ndarray, is_active: BoolArray) -> np.ndarray:
    """Return the lower quartile over the active hours of axis 0, which is kept with size 1."""
    ordered = np.sort(np.where(is_active, by_hour, np.inf), axis=0)
    ranks = is_active.sum(axis=0, keepdims=True) // 4
    return np.take_along_axis(ordered, ranks, axis=0)


def _compute_short_history_margins(observed_days: IntArray) -> np.ndarray:
    """Return the extra margin, which falls with the square root of the days observed."""
    full_history_term = (1 + _FULL_HISTORY_DAYS) ** -0.5
    ratios = ((1 + observed_days) ** -0.5 - full_history_term) / (1 - full_history_term)
    return np.asarray(_NO_HISTORY_MARGIN * np.maximum(ratios, 0), np.float32)
