"""The invalid values and the new levels of a compared table, which its counts do not name."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from stream_psi.baselines.binner import BinnedRows
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.baselines.personal_values import detect_personal_values
from stream_psi.data.batch import (
    Column,
    DictionaryColumn,
    RowBatch,
    dictionary_encode,
    parse_levels,
    parse_numbers,
)

_MAX_LOCATED_EXAMPLES = 3  # Finding a row's line may read the file again.
_MAX_TRACKED_LEVELS = 1_000
_MAX_LISTED_LEVELS = 3
_MAX_VALUE_LENGTH = 40


class UnexpectedValues:
    """Collects examples in bounded memory.

    Args:
        baseline: The baseline whose binner produces the batches' codes.
    """

    def __init__(self, baseline: FrozenBaseline) -> None:
        self._baseline = baseline
        self._invalid_counts = np.zeros(len(baseline.features), np.int64)
        self._first_invalid: dict[int, tuple[str, int]] = {}
        self._new_levels: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._plain_indices = [
            index
            for index, name in enumerate(baseline.feature_names)
            if name not in baseline.source_columns
        ]

    def add(self, rows: RowBatch, binned: BinnedRows, first_row: int) -> None:
        """Collect the invalid values and the new levels of one batch.

        Args:
            rows: The batch.
            binned: The same rows after binning.
            first_row: The index in the table of the batch's first row.
        """
        self._invalid_counts += binned.invalid_counts
        for index in self._plain_indices:
            feature = self._baseline.features[index]
            if feature.kind == "categorical":
                self._count_new_levels(index, rows.columns[feature.name], binned)
            elif binned.invalid_counts[index] and index not in self._first_invalid:
                column = dictionary_encode(rows.columns[feature.name])
                _, invalid_mask = parse_numbers(column, self._baseline.get_value_parser(index))
                row = 0 if invalid_mask is None else int(invalid_mask.argmax())
                value = str(column.values[column.codes[row]])[:_MAX_VALUE_LENGTH]
                self._first_invalid[index] = (value, first_row + row)

    def describe(self, format_location: Callable[[int], str]) -> list[str]:
        """Return one note for each feature with invalid values, and for each with new levels."""
        names = self._baseline.feature_names
        notes: list[str] = []
        for index in np.flatnonzero(self._invalid_counts).tolist():
            note = (
                f"{names[index]}: invalid values count as missing: {self._invalid_counts[index]:,}"
            )
            if index in self._first_invalid:
                value, row = self._first_invalid[index]
                note += f", such as {value!r}"
                if len(notes) < _MAX_LOCATED_EXAMPLES:
                    note += f" at {format_location(row)}"
            notes.append(note)
        for index, levels in sorted(self._new_levels.items()):
            listed = detect_personal_values(names[index], levels) or ", ".join(
                f"{level[:_MAX_VALUE_LENGTH]!r} ({count:,})"
                for level, count in levels.most_common(_MAX_LISTED_LEVELS)
            )
            suffix = " and others" if len(levels) > _MAX_LISTED_LEVELS else ""
            notes.append(f"{names[index]}: new levels, counted in (other): {listed}{suffix}")
        return notes

    def _count_new_levels(self, index: int, column: Column, binned: BinnedRows) -> None:
        is_new = binned.get_outside_mask(index)
        if not is_new.any():
            return
        dictionary = dictionary_encode(column)
        codes, row_counts = np.unique(dictionary.codes[is_new], return_counts=True)
        frequent = np.argsort(-row_counts, kind="stable")[:_MAX_TRACKED_LEVELS]
        values = [dictionary.values[code] for code in codes[frequent].tolist()]
        levels, _ = parse_levels(
            DictionaryColumn(values, np.arange(len(values))), self._baseline.get_value_parser(index)
        )
        counter = self._new_levels[index]
        for level, row_count in zip(levels.values, row_counts[frequent].tolist(), strict=True):
            counter[str(level)] += row_count
        self._new_levels[index] = Counter(dict(counter.most_common(_MAX_TRACKED_LEVELS)))
