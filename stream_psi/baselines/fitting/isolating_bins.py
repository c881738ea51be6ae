"""Edges that keep a change from hiding inside a quantile bin.

They isolate sentinel values, integer codes, and values far beyond the baseline's range. Most of
the bins that they add are empty, and an empty bin is not scored until a row falls in it.
"""

import math
from itertools import pairwise

import numpy as np

from stream_psi.baselines.fitting.categorical_bins import MAX_POOLED_SHARE, MIN_RELIABLE_COUNT
from stream_psi.baselines.fitting.value_counts import NumberCounts

MAX_CODE_COUNT = 64  # More distinct integers may be codes only if they repeat.

_MIN_ROWS_PER_CODE = 4
_MAX_SENTINEL_COUNT = 8  # At each end of the range.
_MIN_SENTINEL_ROWS = 5
_NEIGHBOUR_COUNT = 5
_MIN_GAP_RATIO = 0.07
_MAX_OUTLIER_SHARE = 0.05  # Of the outermost bin's rows.
_MAX_OVERFLOW_EDGE = 1e300


def find_midpoint(low: float, high: float) -> float:
    """Return a short number in (low, high], as near to the middle as precision allows."""
    middle = low / 2 + high / 2
    return next(edge for edge in (float(f"{middle:.15g}"), middle, high) if low < edge <= high)


def split_sentinels(numbers: NumberCounts) -> tuple[NumberCounts, NumberCounts]:
    """Return the body of a distribution, and the sentinel values such as -9 or 999 beyond it.

    Sentinels are a few repeated values at one end that lie apart from the rest, or that are the
    only negative ones.

    Args:
        numbers: Finite values.
    """
    start = _count_low_sentinels(numbers, allow_sign_rule=True)
    end = len(numbers) - _count_low_sentinels(numbers.select(slice(start, None)).negate())
    is_sentinel = numbers.counts >= _MIN_SENTINEL_ROWS
    is_sentinel[start:end] = False
    return numbers.select(slice(start, end)), numbers.select(is_sentinel)


def isolate_sentinels(
    edges: list[float], sentinels: NumberCounts, numbers: NumberCounts
) -> list[float]:
    """Return `edges` with a narrow bin around each sentinel.

    Args:
        edges: The edges of the body.
        sentinels: From `split_sentinels`.
        numbers: All finite values, which the narrow bins must not include.
    """
    for low, high in zip(sentinels.lows.tolist(), sentinels.highs.tolist(), strict=True):
        # The relative term covers the value's float32 rounding.
        margin = max(abs(low) * 1e-6, 0.5 if low.is_integer() else 0)
        index = int(np.searchsorted(numbers.lows, low))
        lower = float(f"{low - margin:.15g}")
        upper = float(f"{high + margin:.15g}")
        if index > 0:
            lower = max(lower, find_midpoint(float(numbers.highs[index - 1]), low))
        if index + 1 < len(numbers):
            upper = min(upper, find_midpoint(high, float(numbers.lows[index + 1])))
        outside_edges = {edge for edge in edges if not lower < edge < upper}
        edges = sorted(filter(math.isfinite, {*outside_edges, lower, upper}))
    return edges


def isolate_integer_codes(
    edges: list[float], numbers: NumberCounts, min_rows: float
) -> list[float]:
    """Return edges under which no large bin covers an unused integer, where a new code could hide.

    Args:
        edges: Quantile edges. Returned as they are unless the values may be codes.
        numbers: Finite values.
        min_rows: The minimum size of a bin that is split off.

    >>> codes = np.array([200.0, 404.0, 500.0])
    >>> isolate_integer_codes([302, 452], NumberCounts(codes, codes, np.array([700, 270, 30])), 5)
    [199.5, 200.5, 403.5, 404.5]
    """
    if not _may_be_codes(numbers):
        return edges
    max_rows = MAX_POOLED_SHARE * numbers.total
    starts = sorted({0, *np.searchsorted(numbers.lows, edges, "right").tolist(), len(numbers)})
    if len(numbers) > MAX_CODE_COUNT:
        starts = _bisect_bins(starts, numbers, max_rows, min_rows)
    groups = [
        *_split_at_gaps(numbers.select(slice(start, end)), max_rows, min_rows)
        for start, end in pairwise(starts)
    ]
    isolated_edges = set()
    for below, above in zip([None, *groups], [*groups, None], strict=True):
        # Beyond a rare value there may be others that the baseline happens to lack.
        bounds = set()
        if below and below.total > max_rows and below.counts[-1] >= MIN_RELIABLE_COUNT:
            bounds.add(float(below.highs[-1]) + 0.5)
        if above and above.total > max_rows and above.counts[0] >= MIN_RELIABLE_COUNT:
            bounds.add(float(above.lows[0]) - 0.5)
        if below and above and not bounds:
            bounds.add(find_midpoint(float(below.highs[-1]), float(above.lows[0])))
        isolated_edges |= bounds
    return sorted(isolated_edges)


def add_overflow_edges(edges: list[float], numbers: NumberCounts) -> list[float]:
    """Return `edges` with one more at each end, beyond which a value is far outside the range.

    Args:
        edges: Increasing edges. An end that already has an edge beyond its values gets no other.
        numbers: Finite values.
    """
    lower = _find_upper_overflow_edge([-edge for edge in reversed(edges)], numbers.negate())
    upper = _find_upper_overflow_edge(edges, numbers)
    return [*([] if lower is None else [-lower]), *edges, *([] if upper is None else [upper])]


def _count_low_sentinels(numbers: NumberCounts, *, allow_sign_rule: bool = False) -> int:
    for count in range(min(_MAX_SENTINEL_COUNT, len(numbers) - _NEIGHBOUR_COUNT), 0, -1):
        if numbers.counts[count - 1] < _MIN_SENTINEL_ROWS:
            continue
        candidate = float(numbers.highs[count - 1])
        body_start = float(numbers.lows[count])
        if allow_sign_rule and candidate < 0 <= body_start:
            return count
        # A gap must be wide for its neighbours, and also for the body unless it follows a zero.
        gap = body_start - candidate
        if gap <= float(numbers.highs[count + _NEIGHBOUR_COUNT - 1]) - body_start:
            continue
        cumulative = np.cumsum(numbers.counts)
        body_total = cumulative[-1] - cumulative[count - 1]
        upper_decile = float(
            numbers.lows[cumulative.searchsorted(cumulative[-1] - body_total / 10)]
        )
        if not candidate or gap > _MIN_GAP_RATIO * (upper_decile - body_start):
            return count
    return 0


def _may_be_codes(numbers: NumberCounts) -> bool:
    """Codes are few or repeated integers, other than a flag or a count that is nearly always 0."""
    is_repeated = numbers.total >= _MIN_ROWS_PER_CODE * len(numbers)
    if len(numbers) < 2 or not (len(numbers) <= MAX_CODE_COUNT or is_repeated):
        return False
    if not (np.array_equal(numbers.lows, numbers.highs) and numbers.is_integral):
        return False
    is_sparse = numbers.counts[numbers.lows == 0].sum() > 0.9 * numbers.total
    return numbers.lows.tolist() != [0, 1] and not is_sparse


def _bisect_bins(
    starts: list[int], codes: NumberCounts, max_rows: float, min_rows: float
) -> list[int]:
    """Split at its median each bin that has over `max_rows` and covers an unused integer.

    Among many codes, each may be too rare for `_split_at_gaps` to rely on. The gaps in the thin
    tail of a quantity, such as a delay in minutes, do not count: more bins there add false pages.

    Args:
        starts: The index in `codes` at which each bin starts, and then `len(codes)`.
        codes: Distinct integers.
        max_rows: The maximum size of a bin that needs no split.
        min_rows: The minimum size of each half.
    """
    cumulative = np.concatenate([[0], np.cumsum(codes.counts)])
    is_gap = np.concatenate([[True], np.diff(codes.lows) > 1, [True]])  # Below each code.
    is_beside_gap = is_gap[:-1] | is_gap[1:]
    if codes.counts[is_beside_gap].sum() <= codes.total / 2:
        # Mostly consecutive integers: only an end without a thin tail counts as a gap.
        min_end_rows = _NEIGHBOUR_COUNT * codes.total / len(codes) / 2
        is_gap[1:-1] = False
        is_gap[0] = codes.counts[:_NEIGHBOUR_COUNT].sum() >= min_end_rows
        is_gap[-1] = codes.counts[-_NEIGHBOUR_COUNT:].sum() >= min_end_rows

    def bisect_bin(start: int, end: int) -> list[int]:
        if not is_gap[start : end + 1].any() or cumulative[end] - cumulative[start] <= max_rows:
            return [start]
        totals = cumulative[start : end + 1]
        smaller_sides = np.minimum(totals - totals[0], totals[-1] - totals)
        if smaller_sides.max() < min_rows:
            return [start]
        middle = start + int(smaller_sides.argmax())
        return [*bisect_bin(start, middle), *bisect_bin(middle, end)]

    return [*[*bisect_bin(start, end) for start, end in pairwise(starts)], len(codes)]


def _split_at_gaps(codes: NumberCounts, max_rows: float, min_rows: float) -> list[NumberCounts]:
    """Split one bin's codes into groups that have at most `max_rows` or no unused integer."""
    if codes.highs[-1] - codes.lows[0] < len(codes) or codes.total <= max_rows:
        return [codes]
    has_gap = codes.lows[1:] - codes.highs[:-1] > 1
    is_reliable = np.maximum(codes.counts[1:], codes.counts[:-1]) >= MIN_RELIABLE_COUNT
    rows_below = np.cumsum(codes.counts)[:-1]
    smaller_sides = np.minimum(rows_below, codes.total - rows_below)
    is_candidate = has_gap & is_reliable & (smaller_sides >= min_rows)
    if not is_candidate.any():
        return [codes]
    split = int((smaller_sides * is_candidate).argmax()) + 1
    return [
        *_split_at_gaps(codes.select(slice(split)), max_rows, min_rows),
        *_split_at_gaps(codes.select(slice(split, None)), max_rows, min_rows),
    ]


def _find_upper_overflow_edge(edges: list[float], numbers: NumberCounts) -> float | None:
    """The edge lies above the maximum by the top bin's width or by the span of the edges.

    It ignores isolated outliers, and does not pass zero: a change of sign is always far.
    """
    if edges and edges[-1] >= numbers.highs[-1]:
        return None
    start = edges[-1] if edges else float(numbers.lows[0])
    span = edges[-1] - edges[0] if edges else 0.0
    top_bin = numbers.select(numbers.lows >= start)
    with np.errstate(over="ignore"):
        margins = np.maximum(np.maximum(top_bin.highs - start, span), np.abs(top_bin.highs) * 1e-6)
        gaps = np.append(top_bin.lows[1:] - top_bin.highs[:-1], np.inf)
    is_in_tail = np.cumsum(top_bin.counts) >= (1 - _MAX_OUTLIER_SHARE) * top_bin.total
    last = int((is_in_tail & (gaps >= margins)).argmax())
    maximum = float(top_bin.highs[last])
    margin = float(margins[last]) or 1.0
    if not abs(maximum) + margin < _MAX_OVERFLOW_EDGE:
        return None
    edge = round(maximum + margin, 1 - math.floor(math.log10(margin)))
    if maximum <= 0 <= edge:
        if numbers.is_integral:
            edge = -0.5 if maximum else 0.5
        else:
            edge = float(f"{(maximum or margin) / 1000:.1g}")
    return edge if edge > maximum else None
