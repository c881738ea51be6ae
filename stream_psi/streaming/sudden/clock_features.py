"""Tells a feature that follows the clock, such as the day of the week, from one that is stuck.

Both fill one bin. A week of history covers the clock's values. Until then, the difference is that
a stuck feature has values that no calendar field has, or varied from row to row before it broke.
"""

import numpy as np

from stream_psi.baselines.feature import Feature
from stream_psi.data.batch import IntArray

MIN_HISTORY_DAYS = 7
_MIN_CHANGE_RATIO = 0.15
_MAX_CALENDAR_LEVELS = 53  # The weeks of a year.
_MAX_CALENDAR_NUMBER = 2400  # A time of day, written as hhmm.


def has_calendar_values(feature: Feature) -> bool:
    """Return whether `feature` could be a calendar field, or the sine or cosine of one."""
    if feature.kind == "categorical":
        return len(feature.levels) + len(feature.rare_levels) <= _MAX_CALENDAR_LEVELS
    if feature.range is None:
        return False
    low, high = feature.range
    is_sinusoid = -1 <= low <= -0.9 and 0.9 <= high <= 1
    return is_sinusoid or (low % 1 == high % 1 == 0 and 0 <= low <= high <= _MAX_CALENDAR_NUMBER)


def is_clock_feature(pane_counts: IntArray, baseline_counts: IntArray) -> bool:
    """Return whether consecutive rows change bins far less often than the baseline's rows would.

    Args:
        pane_counts: One feature's counts, by pane and bin.
        baseline_counts: Its counts in the baseline, by bin.

    >>> is_clock_feature(np.array([[40, 0], [40, 0], [0, 40]]), np.array([500, 500]))
    True
    >>> is_clock_feature(np.array([[18, 22], [40, 0], [40, 0]]), np.array([500, 500]))
    False
    """
    pane_counts = pane_counts[pane_counts.any(axis=1)]
    row_count = int(pane_counts.sum())
    # Rows outside their pane's modal bin, and panes whose modal bin differs from the previous one.
    change_count = row_count - int(pane_counts.max(axis=1).sum())
    change_count += int(np.count_nonzero(np.diff(pane_counts.argmax(axis=1))))
    modal_share = int(baseline_counts.max()) / max(int(baseline_counts.sum()), 1)
    return change_count + 1 < _MIN_CHANGE_RATIO * row_count * (1 - modal_share)
