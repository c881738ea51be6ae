"""The wider margin of a volatile share while another feature is unusual too.

A storm moves several volatile features at once, and a break usually moves one. The margin grows
with the square of a share's usual width, so a break in several stable features pages as soon.
"""

import numpy as np

from stream_psi.baselines.history_indicators import Indicators
from stream_psi.baselines.history_spans import LOCAL_LENGTH_INDEX, Spans, to_angles, to_shares
from stream_psi.data.batch import BoolArray, FloatArray, IntArray

_UNUSUAL_ANGLE = 0.068  # Beyond the usual range, after subtracting `_STANDARD_ERRORS`.
_STANDARD_ERRORS = 0.5
_MAX_HEADROOM_SHARE = 0.8

type Positions = tuple[IntArray, ...]  # Steps, span length indices, segments and indicators.


class JointMargins:
    """Widens the bounds of the deviations that coincide with another feature's.

    Args:
        low: The usual range's lower end, by hour, span length, segment and indicator, as an angle.
        high: Its upper end.
        design_effects: By segment and indicator.
        indicators: The indicators of the arrays.
    """

    def __init__(
        self, low: np.ndarray, high: np.ndarray, design_effects: FloatArray, indicators: Indicators
    ) -> None:
        self._low = low
        self._high = high
        self._design_effects = design_effects
        self._indicators = indicators
        widths = (high[:, LOCAL_LENGTH_INDEX] - low[:, LOCAL_LENGTH_INDEX]).max(axis=0)
        self._margins = np.where(indicators.is_excess, 0, widths**2)

    def widen_bounds(
        self,
        bounds: FloatArray,
        shares: FloatArray,
        positions: Positions,
        spans: Spans,
        hours: IntArray,
    ) -> FloatArray:
        """Return `bounds`, each moved toward its share if another feature is unusual.

        Args:
            bounds: The bound that each deviation has crossed, as a share.
            shares: The share of each deviation.
            positions: The position of each in `spans.counts`.
            spans: The spans that were tested.
            hours: Each step's local hour of day.
        """
        angles = to_angles(bounds)
        is_rise = shares > bounds
        headroom = np.where(is_rise, np.pi / 2 - angles, angles)
        margins = np.minimum(self._margins[positions[2:]], _MAX_HEADROOM_SHARE * headroom)
        widened = np.where(
            is_rise,
            np.minimum(to_shares(angles + margins), shares),
            np.maximum(to_shares(angles - margins), shares),
        )
        return np.where(self._has_other_unusual_feature(positions, spans, hours), widened, bounds)

    def _has_other_unusual_feature(
        self, positions: Positions, spans: Spans, hours: IntArray
    ) -> BoolArray:
        steps, length_indices, segments, indicators = positions
        shape = spans.counts.shape[:-1]
        # In a short span, some share of some feature is nearly always unusual by chance.
        keys = (steps, np.maximum(length_indices, LOCAL_LENGTH_INDEX), segments)
        span_ids, inverse = np.unique(np.ravel_multi_index(keys, shape), return_inverse=True)
        span = np.unravel_index(span_ids, shape)
        usual = (hours[span[0]], *span[1:])
        row_counts = spans.row_counts[span]
        angles = to_angles(spans.counts[span] / row_counts)
        distances = np.maximum(angles - self._high[usual], self._low[usual] - angles)
        distances -= _STANDARD_ERRORS * np.sqrt(self._design_effects[span[2]] / (4 * row_counts))
        is_unusual = np.logical_or.reduceat(
            distances > _UNUSUAL_ANGLE, self._indicators.feature_starts, axis=-1
        )
        is_unusual &= self._indicators.is_input  # A break in one input moves what depends on it.
        is_own_unusual = is_unusual[inverse, self._indicators.feature_indices[indicators]]
        has_other: BoolArray = is_unusual.sum(axis=-1)[inverse] > is_own_unusual
        return has_other
