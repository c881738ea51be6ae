"""Values to one-byte codes: twice the bin index, plus one if the value is outside the baseline."""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from stream_psi.baselines.feature import Feature
from stream_psi.data.batch import Column, FloatArray, dictionary_encode
from stream_psi.data.value_parser import (
    FLOAT32_EPSILON,
    InvalidValueError,
    ValueParser,
    get_boolean_aliases,
)

type BinCodes = NDArray[np.uint8]

INVALID_CODE = 255

_MAX_CACHED_UNKNOWN_VALUES = 2_000
_MAX_CACHED_VALUE_LENGTH = 256


class NumberEncoder:
    """Encodes all numeric features at once.

    Args:
        features: By descending number of edges, so that those with a k-th edge are a prefix.
    """

    def __init__(self, features: Sequence[Feature]) -> None:
        # For floats, `x > edge` is the same test as `x >= nextafter(edge)`.
        edges = [np.nextafter(f.edges, np.inf) if f.right_closed else f.edges for f in features]
        self._edge_columns = [
            np.array([[row[rank]] for row in edges if rank < len(row)])
            for rank in range(max(map(len, edges), default=0))
        ]
        ranges = np.array([f.range or (np.inf, -np.inf) for f in features]).reshape(-1, 2)
        with np.errstate(over="ignore"):
            # With this tolerance, a value stays inside the range as float32 and as float64.
            ranges *= 1 + np.sign(ranges) * [-FLOAT32_EPSILON, FLOAT32_EPSILON]
        self._minimums = ranges[:, :1]
        self._maximums = ranges[:, 1:]
        self._missing_indices = np.array([f.bin_count - 1 for f in features], np.uint8)[:, None]
        self._special_bins = [
            (row, add_float32_variants(group), 2 * bin_index)
            for row, feature in enumerate(features)
            for bin_index, group in enumerate(feature.special_values, len(feature.edges) + 1)
        ]

    def encode(self, values: FloatArray) -> BinCodes:
        """Return the codes of `values`, which has shape (features, rows)."""
        # One comparison for each edge is several times faster than a binary search for each
        # value. NaN fails every comparison.
        codes: BinCodes = np.isnan(values).view(np.uint8) * self._missing_indices
        for edges in self._edge_columns:
            codes[: len(edges)] += (values[: len(edges)] >= edges).view(np.uint8)
        codes += codes
        codes += ((values < self._minimums) | (values > self._maximums)).view(np.uint8)
        for row, special_values, code in self._special_bins:
            codes[row, np.isin(values[row], special_values)] = code
        return codes


def add_float32_variants(values: Sequence[float]) -> FloatArray:
    """Return `values` and, for each fraction such as -999.9, what it becomes as a float32."""
    fractions = np.array([value for value in values if value % 1], np.float32)
    return np.concatenate([values, fractions], dtype=np.float64)


class LevelEncoder(dict[object, int]):
    """A cache from raw value to code. A value is parsed on its first lookup.

    Args:
        level_codes: The code of each known level.
        missing_code: The code of a missing value.
        unknown_code: The code of any other level.
        parser: Supplies the missing tokens.
    """

    def __init__(
        self, level_codes: dict[str, int], missing_code: int, unknown_code: int, parser: ValueParser
    ) -> None:
        aliases = get_boolean_aliases(level_codes)
        self._level_codes = {alias: level_codes[level] for alias, level in aliases.items()}
        self._level_codes |= level_codes
        self._missing_code = missing_code
        self._unknown_code = unknown_code
        self._parser = parser
        # True and 1 are the same dict key, so they can be cached only if they share a code.
        self._can_cache_booleans = all(
            self._compute_code(boolean) == self._compute_code(int(boolean))
            for boolean in (True, False)
        )

    def __missing__(self, value: object) -> int:
        if isinstance(value, float) and value != value:  # NaN cannot be cached.
            return self._missing_code
        code = self._compute_code(value)
        if isinstance(value, str | bytes):
            is_cacheable = len(value) < _MAX_CACHED_VALUE_LENGTH
        else:
            is_cacheable = value == value and (self._can_cache_booleans or value not in (0, 1))
        if is_cacheable and len(self) < len(self._level_codes) + _MAX_CACHED_UNKNOWN_VALUES:
            self[value] = code
        return code

    def encode(self, column: Column) -> BinCodes:
        """Return the code of each row of `column`; `INVALID_CODE` if it is not a scalar."""
        if not isinstance(column, list | tuple):
            dictionary = dictionary_encode(column)
            codes: BinCodes = self.encode(list(dictionary.values)).take(dictionary.codes)
            return codes
        try:
            # Twice as fast as `map`. The two extra keys make the result a tuple at any length.
            return np.frombuffer(bytes(itemgetter(*column, None, None)(self)), np.uint8)[:-2]
        except TypeError:  # Some value is unhashable, such as a list.
            return np.frombuffer(bytes(map(self._compute_code, column)), np.uint8)

    def _compute_code(self, value: object) -> int:
        try:
            level = self._parser.parse_level(value)
        except InvalidValueError:
            return INVALID_CODE
        if level is None:
            return self._missing_code
        return self._level_codes.get(level, self._unknown_code)


def create_level_encoder(feature: Feature, parser: ValueParser) -> LevelEncoder:
    """Return the encoder of a categorical `feature`, whose missing tokens are in `parser`."""
    other_code = 2 * len(feature.levels)
    level_codes = dict.fromkeys(feature.rare_levels, other_code)
    for bin_index, group in enumerate(feature.levels):
        level_codes |= dict.fromkeys(group, 2 * bin_index)
    return LevelEncoder(
        level_codes,
        missing_code=other_code + 2,
        unknown_code=other_code if feature.more_levels else other_code + 1,
        parser=parser,
    )
