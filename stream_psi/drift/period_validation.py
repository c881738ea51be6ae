"""Checking that a table holds each expected period key once, and no other."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from stream_psi.data.batch import Column, DictionaryColumn, parse_levels
from stream_psi.data.value_parser import ValueParser
from stream_psi.drift.result import NO_FLAGS, Flag
from stream_psi.drift.scorer import Status
from stream_psi.errors import InputError

_PARSER = ValueParser()


class PeriodValidator:
    """Keys are parsed as levels, so 7 and "7.0" are one key, as are two spellings of one time.

    Args:
        column: The name of the column of keys.
        expected_keys: Each must occur exactly once.
    """

    def __init__(self, column: str, expected_keys: Iterable[object]) -> None:
        self.column = column
        levels = _parse_keys(list(expected_keys)).values
        self._spellings = {_normalize_key(level): level for level in levels if level is not None}
        if not self._spellings:
            raise InputError("no period is expected; list one key on each line")
        self._row_counts = dict.fromkeys(self._spellings, 0)
        self._first_unexpected_key: str | None = None

    @property
    def withheld_status(self) -> Status | None:
        """The reason to withhold the scores, if there is one."""
        if max(self._row_counts.values()) > 1:
            return Status.DUPLICATE_PERIOD
        return None if self._first_unexpected_key is None else Status.UNEXPECTED_PERIOD

    @property
    def flags(self) -> Flag:
        return NO_FLAGS if all(self._row_counts.values()) else Flag.MISSING_PERIODS

    def add(self, column: Column) -> None:
        """Count the keys in `column`, which is one batch's part of the key column."""
        levels = _parse_keys(column)
        row_counts = np.bincount(levels.codes, minlength=len(levels.values)).tolist()
        for level, row_count in zip(levels.values, row_counts, strict=True):
            if not row_count:
                continue
            if (key := _normalize_key(level)) in self._row_counts:
                self._row_counts[key] += row_count
            elif self._first_unexpected_key is None:
                self._first_unexpected_key = "" if level is None else str(level)

    def describe(self) -> list[str]:
        """Return a note for each kind of fault."""
        repeated = [key for key, row_count in self._row_counts.items() if row_count > 1]
        absent = [key for key, row_count in self._row_counts.items() if not row_count]
        notes = [
            f"{self.column}: {len(keys):,} of {len(self._row_counts):,} expected keys are "
            f"{condition}, such as {self._spellings[keys[0]]!r}"
            for keys, condition in ((repeated, "repeated"), (absent, "absent"))
            if keys
        ]
        if self._first_unexpected_key is not None:
            notes.append(f"{self.column}: {self._first_unexpected_key!r} is not an expected key")
        return notes


def _parse_keys(column: Column) -> DictionaryColumn:
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        times = column.astype("datetime64[us]").tolist()
        column = [time and time.replace(tzinfo=UTC) for time in times]
    return parse_levels(column, _PARSER)[0]


def _normalize_key(level: object) -> object:
    if isinstance(level, str) and not level.isdigit():
        with suppress(ValueError):
            return datetime.fromisoformat(level)
    return level
