"""What a sampled column holds: numbers, categories, or something that is not a feature."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_psi.baselines.fitting.isolating_bins import MAX_CODE_COUNT
from stream_psi.baselines.fitting.reservoir import SampleColumn
from stream_psi.baselines.fitting.value_counts import LevelCounter
from stream_psi.baselines.model import FeatureKind
from stream_psi.baselines.personal_values import detect_personal_values, remove_personal_levels
from stream_psi.data.batch import (
    BoolArray,
    Column,
    DictionaryColumn,
    FloatArray,
    dictionary_encode,
    parse_numbers,
)
from stream_psi.data.time_detection import is_time_column
from stream_psi.data.value_parser import ValueParser
from stream_psi.errors import InputError

ROW_NUMBERS = "row numbers"

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|index|unnamed: \d+|row[\W_]?(num|number))|.*[a-z]I[dD]"
)
_QUANTITY = re.compile(
    r"[^\w\s]?\s?-?\d[\d,]*([.,]\d+\s?|\s)\D{1,8}|[$€£¥]\s?-?\d[\d.,]*|-?\d[\d.,]*\s?%"
)
_ZERO_PADDED = re.compile(r"0\d+")
_MAX_NON_NUMERIC_SHARE = 0.05
_MAX_CATEGORICAL_NUMBERS = 20
_MIN_SAMPLE_ROWS = 20  # Fewer rows may all differ by chance.
_PROBE_ROWS = 100
_MIN_PERSONAL_NUMBER = 1e6  # Phone, card and account numbers have at least seven digits.
_MAX_EXACT_FLOAT = 2**53


@dataclass(frozen=True)
class ColumnProfile:
    """One column of the sample.

    Attributes:
        table_row_count: The number of rows in the whole table.
        format_location: Says where the sample's row with this index is, for a message.
    """

    name: str
    column: SampleColumn
    table_row_count: int
    parser: ValueParser
    format_location: Callable[[int], str]

    @cached_property
    def level_counts(self) -> dict[str, float]:
        counter = LevelCounter(self.parser)
        counter.add(self.compact_column)
        return counter.counts

    @cached_property
    def compact_column(self) -> Column:
        """The column in the form that is fastest to parse."""
        return self.column if isinstance(self.column, np.ndarray) else self._dictionary

    @cached_property
    def is_mostly_numeric(self) -> bool:
        # Every distinct text is slow to reject, so a column of ids is recognized by a few rows.
        probe = self.column[:: max(len(self.column) // _PROBE_ROWS, 1)]
        invalid_mask = parse_numbers(probe, self.parser)[1]
        if invalid_mask is not None and invalid_mask.all():
            return False
        return self._non_numeric_count <= len(self._sorted_numbers)

    @property
    def is_mostly_unique(self) -> bool:
        """Whether over half of the rows hold a level that occurs once."""
        row_count = sum(self.level_counts.values())
        singleton_count = sum(count == 1 for count in self.level_counts.values())
        return row_count >= _MIN_SAMPLE_ROWS and singleton_count > row_count / 2

    def format_first_non_number(self) -> str | None:
        """Return the first value that is not a number, with its location."""
        if (invalid_mask := self._parsed[1]) is None:
            return None
        row = int(invalid_mask.argmax())
        value = self._dictionary.values[self._dictionary.codes[row]]
        return f"{str(value)[:40]!r} at {self.format_location(row)}"

    def find_skip_reason(self) -> str | None:
        """Return why the column is not a feature by default, or None if it is one.

        Raises:
            InputError: It holds numbers with a unit.
        """
        has_long_codes = self.is_mostly_numeric and self._has_long_codes
        is_numeric = self.is_mostly_numeric and not has_long_codes
        if _ID_NAME.fullmatch(self.name) and (not is_numeric or self._is_integral):
            return "named like an id"
        if not has_long_codes and is_time_column(self.name, self.column):
            return "times"
        if personal_kind := self._detect_personal_values():
            return f"personal values ({personal_kind})"
        if is_numeric:
            return ROW_NUMBERS if self._has_row_numbers() else None
        if not self.level_counts:
            return "lists or objects"
        first_levels = list(self.level_counts)[:200]
        quantity_count = sum(bool(_QUANTITY.fullmatch(level)) for level in first_levels)
        are_quantities = quantity_count > 0.8 * len(first_levels)
        if are_quantities and len(first_levels) > _MAX_CATEGORICAL_NUMBERS:
            raise InputError(
                f"column {self.name!r} holds numbers with a unit, such as "
                f"{self.format_first_non_number()}; remove the unit, or name the column in "
                "--categorical or --exclude"
            )
        return "ids or free text: most values occur once" if self.is_mostly_unique else None

    def infer_kind(self) -> FeatureKind:
        """Return the kind. A few non-numeric cells leave a column of numbers numeric.

        Raises:
            InputError: The column could be of either kind.
        """
        number_count = len(self._sorted_numbers)
        present_count = number_count + self._non_numeric_count
        max_non_numeric = max(1, _MAX_NON_NUMERIC_SHARE * present_count)
        if not self._non_numeric_count or (
            self._non_numeric_count < number_count and self._non_numeric_count <= max_non_numeric
        ):
            return "categorical" if self._has_long_codes or self._has_text_codes() else "numeric"
        distinct_count = len(np.unique(self._sorted_numbers))
        if distinct_count > max(_MAX_CATEGORICAL_NUMBERS, len(self.level_counts) / 2):
            raise InputError(
                f"column {self.name!r} is {number_count / present_count:.0%} numbers, and has "
                f"other values such as {self.format_first_non_number()}; list them in "
                "--missing-values, or name the column in --numeric, --categorical or --exclude"
            )
        return "categorical"

    @cached_property
    def _dictionary(self) -> DictionaryColumn:
        return dictionary_encode(self.column)

    @cached_property
    def _parsed(self) -> tuple[FloatArray, BoolArray | None]:
        return parse_numbers(self.compact_column, self.parser)

    @cached_property
    def _sorted_numbers(self) -> FloatArray:
        numbers = np.sort(self._parsed[0])
        return numbers[: np.searchsorted(numbers, np.nan)]

    @cached_property
    def _non_numeric_count(self) -> int:
        return 0 if self._parsed[1] is None else int(np.count_nonzero(self._parsed[1]))

    @cached_property
    def _is_integral(self) -> bool:
        numbers = self._sorted_numbers
        return bool(len(numbers) and (numbers == np.floor(numbers)).all())

    @cached_property
    def _has_long_codes(self) -> bool:
        """Whether it holds repeated integers that are too long for a float to tell apart."""
        magnitudes = np.abs(self._sorted_numbers)
        if magnitudes.max(initial=0) <= _MAX_EXACT_FLOAT:
            return False
        long_count = np.count_nonzero((magnitudes > _MAX_EXACT_FLOAT) & (magnitudes < 1e40))
        if not self._is_integral or long_count <= len(magnitudes) / 20:
            return False
        # Times in nanoseconds are as long, but are round where they repeat.
        if all(level.endswith("000") for level in self.level_counts):
            return False
        return len(self.level_counts) <= max(MAX_CODE_COUNT, len(magnitudes) / 2)

    def _has_text_codes(self) -> bool:
        """Whether it holds true and false, or integers of which several have leading zeros."""
        if isinstance(self.column, np.ndarray):
            return self.column.dtype.kind == "b"
        value_types = set(map(type, self._dictionary.values))
        if not self._is_integral or not value_types & {str, bool, np.bool_, np.str_}:
            return False
        levels = self.level_counts
        padded_count = sum(
            count for level, count in levels.items() if _ZERO_PADDED.fullmatch(level)
        )
        boolean_count = levels.get("true", 0) + levels.get("false", 0)
        number_count = len(self._sorted_numbers)
        return boolean_count > number_count / 2 or padded_count > max(1, number_count / 100)

    def _has_row_numbers(self) -> bool:
        numbers = self._sorted_numbers
        if len(numbers) < max(_MIN_SAMPLE_ROWS, len(self.column)) or not self._is_integral:
            return False
        is_dense = float(numbers[-1]) - float(numbers[0]) < 2 * self.table_row_count
        return is_dense and bool(np.diff(numbers).all())

    def _detect_personal_values(self) -> str | None:
        if self.is_mostly_numeric and not (
            self._is_integral and np.median(self._sorted_numbers) >= _MIN_PERSONAL_NUMBER
        ):
            return None
        if not detect_personal_values(self.name, self.level_counts):
            return None
        # Rare personal values are left out of the bins, so they are no reason to skip the column.
        levels = remove_personal_levels(self.name, self.level_counts, only_if_rare=True)
        return detect_personal_values(self.name, levels)
