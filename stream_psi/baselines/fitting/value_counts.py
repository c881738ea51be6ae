"""Bounded summaries of a column, from which bins are chosen. They do not depend on row order."""

from dataclasses import dataclass
from functools import cached_property
from heapq import nlargest
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_psi.data.batch import BoolArray, Column, FloatArray, parse_levels
from stream_psi.data.value_parser import ValueParser

MAX_COUNTED_LEVELS = 200_000

_MAX_EXACT_INTEGER = 2**52  # Up to here, float64 also holds the halves between integers.
_RELATIVE_ROUNDING_ERROR = 1e-14


@dataclass(frozen=True)
class NumberCounts:
    """Disjoint buckets of numbers in increasing order. Usually each holds one distinct value.

    Attributes:
        lows: The minimum of each bucket.
        highs: The maximum of each bucket.
        counts: The rows in each bucket. Fractional if rows have weights.
    """

    lows: FloatArray
    highs: FloatArray
    counts: FloatArray

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def total(self) -> float:
        return float(self.counts.sum())

    @property
    def is_integral(self) -> bool:
        """Whether each bucket's bounds are integers that half a unit can be added to exactly."""
        return all(
            (np.floor(bounds) == bounds).all() and (np.abs(bounds) < _MAX_EXACT_INTEGER).all()
            for bounds in (self.lows, self.highs)
        )

    def select(self, buckets: slice | BoolArray | NDArray[np.intp]) -> NumberCounts:
        return NumberCounts(self.lows[buckets], self.highs[buckets], self.counts[buckets])

    def select_finite(self) -> NumberCounts:
        is_finite = np.isfinite(self.lows)
        return self if is_finite.all() else self.select(is_finite)

    def negate(self) -> NumberCounts:
        """Return the counts of the negated values, so that one function can serve both tails."""
        return NumberCounts(-self.highs[::-1], -self.lows[::-1], self.counts[::-1])

    def merge_neighbours(self, is_boundary: BoolArray) -> NumberCounts:
        """Merge each bucket with the next, except where `is_boundary` is set between them."""
        if is_boundary.all():
            return self
        starts = np.flatnonzero(np.concatenate([[True], is_boundary]))
        return NumberCounts(
            self.lows[starts],
            np.maximum.reduceat(self.highs, starts),
            np.add.reduceat(self.counts, starts),
        )

    def merge_rounding_errors(self) -> NumberCounts:
        """Merge finite values as close as 0.3 and 0.1 + 0.2."""
        magnitudes = np.minimum(np.abs(self.lows[1:]), np.abs(self.highs[:-1]))
        with np.errstate(over="ignore"):
            gaps = self.lows[1:] - self.highs[:-1]
        return self.merge_neighbours(gaps > magnitudes * _RELATIVE_ROUNDING_ERROR)


class NumberCounter:
    """Counts distinct numbers. Past a limit, it ignores as few trailing bits as meets the limit.

    That bit count depends only on the set of values, so the result is independent of their order.

    Args:
        max_bucket_count: At least 4,096, so that sign and exponent are never ignored.
        buffer_size: This many numbers are counted at once, since each merge has a fixed cost.
    """

    def __init__(self, max_bucket_count: int, buffer_size: int = 0) -> None:
        self._counts = NumberCounts(np.empty(0), np.empty(0), np.empty(0))
        self._max_bucket_count = max_bucket_count
        self._buffer_size = buffer_size
        self._ignored_bit_count = 0
        self._numbers: list[FloatArray] = []
        self._weights: list[FloatArray] = []

    def add(self, numbers: FloatArray, weights: FloatArray | None = None) -> None:
        """Count `numbers`, always or never with `weights`. NaN and a weight of 0 are ignored."""
        self._numbers.append(numbers)
        if weights is not None:
            self._weights.append(weights)
        if sum(map(len, self._numbers)) >= self._buffer_size:
            self.flush()

    def flush(self) -> NumberCounts:
        """Count the buffered numbers, and return the counts of all numbers so far."""
        numbers = np.concatenate([np.empty(0), *self._numbers])
        with np.errstate(invalid="ignore"):  # R writes a missing value as a signaling NaN.
            numbers += 0.0  # Turns -0.0 into 0.0.
        if self._weights:
            added = self._sum_weights(numbers, np.concatenate(self._weights))
        else:
            added = self._count_rows(numbers)
        self._numbers.clear()
        self._weights.clear()
        if not len(self._counts):
            self._counts = added
        elif len(added):
            self._merge_counts(added)
        return self._counts

    def _count_rows(self, values: FloatArray) -> NumberCounts:
        values.sort()
        values = values[: values.searchsorted(np.nan)]
        if not len(values):
            return NumberCounts(values, values, values)
        bounds = np.concatenate([[True], self._find_boundaries(values), [True]]).nonzero()[0]
        starts = bounds[:-1]
        ends = bounds[1:]
        return NumberCounts(values[starts], values[ends - 1], (ends - starts).astype(np.float64))

    def _sum_weights(self, numbers: FloatArray, weights: FloatArray) -> NumberCounts:
        order = np.argsort(numbers)
        order = order[(weights[order] > 0) & ~np.isnan(numbers[order])]
        values = numbers[order]
        rows = NumberCounts(values, values, weights[order])
        return rows.merge_neighbours(self._find_boundaries(values))

    def _merge_counts(self, added: NumberCounts) -> None:
        combined = NumberCounts(
            np.concatenate([self._counts.lows, added.lows]),
            np.concatenate([self._counts.highs, added.highs]),
            np.concatenate([self._counts.counts, added.counts]),
        )
        combined = combined.select(combined.lows.argsort(kind="stable"))
        self._counts = combined.merge_neighbours(self._find_boundaries(combined.lows))

    def _find_boundaries(self, values: FloatArray) -> BoolArray:
        """Return whether each of the sorted `values` is in another bucket than the next."""
        bits = values.view(np.uint64)
        differing_bits: NDArray[Any] = bits[1:] ^ bits[:-1]
        is_boundary = differing_bits >= np.uint64(1 << self._ignored_bit_count)
        if np.count_nonzero(is_boundary) >= self._max_bucket_count:
            rank = -self._max_bucket_count
            largest_merged = np.partition(differing_bits, rank)[rank]
            self._ignored_bit_count = int(largest_merged).bit_length()
            is_boundary = differing_bits >= np.uint64(1 << self._ignored_bit_count)
        return is_boundary


class LevelCounter:
    """Counts levels. Past `MAX_COUNTED_LEVELS` it drops the rarest, which does depend on order.

    Args:
        parser: Supplies the missing tokens, which are not counted.

    Attributes:
        total: The rows that hold a level, dropped levels included.
    """

    def __init__(self, parser: ValueParser) -> None:
        self.counts: dict[str, float] = {}
        self.total = 0.0
        self._parser = parser

    def add(self, column: Column, weights: FloatArray | None = None) -> None:
        """Count the levels of `column`, each row with its weight."""
        levels, _ = parse_levels(column, self._parser)
        row_counts = np.bincount(levels.codes, weights, len(levels.values)).tolist()
        for level, row_count in zip(levels.values, row_counts, strict=True):
            if row_count and isinstance(level, str):
                self.counts[level] = self.counts.get(level, 0) + row_count
                self.total += row_count
        if len(self.counts) > MAX_COUNTED_LEVELS:
            self.counts = dict(
                nlargest(MAX_COUNTED_LEVELS // 2, self.counts.items(), itemgetter(1))
            )
