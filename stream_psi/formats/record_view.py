"""Columns over the records of one decoded batch, computed once for all monitors."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from stream_psi.data.batch import (
    BoolArray,
    Column,
    DictionaryColumn,
    IntArray,
    dictionary_encode,
)
from stream_psi.data.timestamps import parse_timestamps
from stream_psi.formats.column_builder import RecordTable
from stream_psi.formats.columns import get_null_mask, merge_fragments, take_rows
from stream_psi.formats.field_path import FieldPath, FieldReference, Lookup
from stream_psi.formats.query import Condition, to_condition_level


class RecordView:
    """Records with the values of their envelopes and headers.

    Args:
        table: The records. Its `parent_ids` refer to `envelopes`.
        envelopes: The source of the values in the scope "message".
        message_indices: The index of each record's message in the batch.
        header_columns: For each header that is read, its value in every message of the batch.
    """

    def __init__(
        self,
        table: RecordTable,
        envelopes: RecordTable,
        message_indices: IntArray,
        header_columns: Mapping[str, Column],
    ) -> None:
        self.message_indices = message_indices
        self._table = table
        self._envelopes = envelopes
        self._header_columns = header_columns
        self._columns: dict[Lookup, Column] = {}
        self._cache: dict[Hashable, Any] = {}

    def get_column(self, lookup: Lookup) -> Column:
        """Return the first value of `lookup` that is not null, for each record."""
        column = self._columns.get(lookup)
        if column is None:
            is_single = len(lookup) == 1
            column = self._build_column(lookup[0]) if is_single else self._coalesce(lookup)
            self._columns[lookup] = column
        return column

    def get_encoded_column(self, lookup: Lookup) -> DictionaryColumn:
        """Return `get_column(lookup)`, dictionary-encoded."""
        return self._get_cached(
            ("encoded", lookup), lambda: dictionary_encode(self.get_column(lookup))
        )

    def get_times_ms(self, lookup: Lookup, timezone: ZoneInfo) -> IntArray:
        """Return `get_column(lookup)`, parsed as event times."""
        return self._get_cached(
            (timezone, lookup), lambda: parse_timestamps(self.get_column(lookup), timezone)
        )

    def match_conditions(self, conditions: Iterable[Condition]) -> BoolArray:
        """Return which records satisfy all `conditions`."""
        matches = np.ones(len(self.message_indices), np.bool_)
        for condition in conditions:
            column = self.get_encoded_column(condition.lookup)
            codes_by_level = self._index_levels(condition.lookup)
            is_allowed = np.zeros(len(column.values), np.bool_)
            for level in condition.levels:
                is_allowed[codes_by_level.get(level, [])] = True
            matches &= is_allowed.take(column.codes)
        return matches

    def get_featureless_mask(self, feature_paths: Iterable[Iterable[FieldPath]]) -> BoolArray:
        """Return which records have none of the keys in `feature_paths`."""
        is_featureless = np.ones(len(self.message_indices), np.bool_)
        for paths in feature_paths:
            for path in paths:
                is_featureless &= ~self.get_key_mask(path)
            if not is_featureless.any():  # Usually the first feature settles it.
                break
        return is_featureless

    def get_key_mask(self, path: FieldPath) -> BoolArray:
        """Return which records have the key at `path`."""
        return self._get_cached(("key", path), lambda: self._table.get_key_mask(path))

    def _get_cached[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        value: Value | None = self._cache.get(key)
        if value is None:
            value = self._cache[key] = compute()
        return value

    def _index_levels(self, lookup: Lookup) -> dict[object, list[int]]:
        def compute() -> dict[object, list[int]]:
            codes_by_level: dict[object, list[int]] = {}
            for code, value in enumerate(self.get_encoded_column(lookup).values):
                codes_by_level.setdefault(to_condition_level(value), []).append(code)
            return codes_by_level

        return self._get_cached(("levels", lookup), compute)

    def _coalesce(self, lookup: Lookup) -> Column:
        # A dotted name is a key or a path, and usually only one of them exists.
        lookup = tuple(filter(self._has_values, lookup)) or lookup[:1]
        column = self._build_column(lookup[0])
        for reference in lookup[1:]:
            null_ids = np.flatnonzero(get_null_mask(column))
            if len(null_ids):
                fallback = take_rows(self._build_column(reference), null_ids)
                fragments = [(np.arange(len(column)), column), (null_ids, fallback)]
                column = merge_fragments(fragments, len(column))
        return column

    def _has_values(self, reference: FieldReference) -> bool:
        if reference.scope == "row":
            return bool(self.get_key_mask(reference.path).any())
        return bool(self._envelopes.get_key_mask(reference.path).any())

    def _build_column(self, reference: FieldReference) -> Column:
        scope, path = reference
        if scope == "row":
            return self._table.build_column(path)
        if scope == "header":
            return _broadcast_column(self._header_columns[path[0]], self.message_indices)
        return _broadcast_column(self._envelopes.build_column(path), self._table.parent_ids)


def _broadcast_column(column: Column, parent_ids: IntArray) -> Column:
    """Give each record its parent's value, so that a long string is still parsed only once."""
    has_siblings = (parent_ids[1:] == parent_ids[:-1]).any()
    if has_siblings and not isinstance(column, np.ndarray):
        column = dictionary_encode(column)
    return take_rows(column, parent_ids)
