"""Collects the values that a format decodes from one batch, and assembles them into columns.

A format walks its messages and the projection together, many records at a time. It refers to
records by id: a payload's id is its index, and `open_records` assigns those of envelopes and rows.
Values may arrive in fragments, such as one for each schema version or union branch.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_psi import limits
from stream_psi.data.batch import BoolArray, Column, DictionaryColumn, IntArray
from stream_psi.data.value_parser import INVALID
from stream_psi.formats.base import MessageRejectedError, create_row_limit_error
from stream_psi.formats.columns import Fragment, get_absent_mask, merge_fragments
from stream_psi.formats.field_path import FieldPath, format_path
from stream_psi.formats.projection import MAX_BATCH_VALUES, NodeScope, Projection, ProjectionNode

_NO_IDS = np.zeros(0, np.int64)
_BASE64_HINT = ", or if a CloudEvent has data_base64, give its SDK the rows as JSON, not as bytes"


class RecordTable:
    """The records of one scope, and their values by path."""

    def __init__(self) -> None:
        self.parent_ids = _NO_IDS
        self.message_ids = _NO_IDS
        self.fragments: defaultdict[FieldPath, list[Fragment]] = defaultdict(list)
        self.null_ids: defaultdict[FieldPath, list[IntArray]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self.message_ids)

    def build_column(self, path: FieldPath) -> Column:
        """Return the value at `path` of each record."""
        return merge_fragments(self.fragments.get(path, ()), len(self.message_ids))

    def get_key_mask(self, path: FieldPath) -> BoolArray:
        """Return which records have the key at `path`. A null at or above `path` counts."""
        has_key = np.zeros(len(self), np.bool_)
        for ids, column in self.fragments.get(path, ()):
            has_key[ids] = ~get_absent_mask(column)
        for depth in range(1, len(path) + 1):
            for ids in self.null_ids.get(path[:depth], ()):
                has_key[ids] = True
        return has_key


class ColumnBuilder:
    """The output of `FormatDecoder.decode`.

    In every method, `ids` are ascending ids of records in the scope of `node`.

    Args:
        projection: The paths to read.
        message_count: The number of payloads.

    Attributes:
        errors: The rejected messages by id. Their rows are dropped.
        rowless_envelopes: By id, the envelopes that have an error, or no feature (None), instead
            of rows. `where` applies to them first, since they may be another model's.
    """

    def __init__(self, projection: Projection, message_count: int) -> None:
        self.projection = projection
        self.tables: dict[NodeScope, RecordTable] = {
            scope: RecordTable() for scope in ("payload", "message", "row")
        }
        self.payload_ids = np.arange(message_count)
        self.tables["payload"].message_ids = self.payload_ids
        self.errors: dict[int, MessageRejectedError] = {}
        self.rowless_envelopes: dict[int, MessageRejectedError | None] = {}
        self.discovered_nodes: dict[ProjectionNode, None] = {}
        self.object_nodes: set[ProjectionNode] = set()
        self._resolved_envelope_ids: list[IntArray] = []

    def open_records(
        self, node: ProjectionNode, ids: IntArray, counts: IntArray | None = None
    ) -> tuple[ProjectionNode, IntArray]:
        """Add the records that the values at `node` are, or list.

        Args:
            node: If it has no `element`, the values stay in their scope, and nothing is added.
            ids: The records that hold the values.
            counts: The length of each list, from `limit_counts`; None for one record each.

        Returns:
            The node at which to read the records' fields, and the records' ids.
        """
        if node.element is None:
            return node, ids
        if node.scope == "message":
            self._resolved_envelope_ids.append(ids)
        parent_ids = ids if counts is None else np.repeat(ids, counts)
        message_ids = self.tables[node.scope].message_ids[parent_ids]
        table = self.tables[node.element.scope]
        first_id = len(table)
        table.parent_ids = np.concatenate([table.parent_ids, parent_ids])
        table.message_ids = np.concatenate([table.message_ids, message_ids])
        return node.element, np.arange(first_id, len(table))

    def limit_counts(self, node: ProjectionNode, ids: IntArray, counts: IntArray) -> IntArray:
        """Reject each message whose lists at `node` hold too many rows, and zero its `counts`."""
        max_rows = self.projection.max_rows
        if counts.sum() <= max_rows:
            return counts
        message_ids = self.tables[node.scope].message_ids[ids]
        is_oversized = (np.bincount(message_ids, counts) > max_rows)[message_ids]
        self.reject(node, ids[is_oversized], create_row_limit_error(max_rows))
        return np.where(is_oversized, 0, counts)

    def select_children(
        self, node: ProjectionNode, keys: Iterable[str]
    ) -> Mapping[str, ProjectionNode]:
        """Return the children to read in objects that have `keys`."""
        if not node.is_wildcard:
            return node.children
        self.object_nodes.add(node)
        record_count = max(len(self.tables[node.scope]), 1)
        max_nodes = min(2 * limits.MAX_FEATURES, 2 * MAX_BATCH_VALUES // record_count)
        for key in keys if len(node.path) < limits.MAX_MESSAGE_NESTING else ():
            if len(self.discovered_nodes) >= max_nodes:
                break
            child = node.add_path((key,))
            child.column_type = child.column_type or "level"
            self.discovered_nodes[child] = None
        return node.children

    def add_values(self, node: ProjectionNode, ids: IntArray, column: Column) -> None:
        """Add one value for each record."""
        if node.column_type and len(ids):
            self.tables[node.scope].fragments[node.path].append((ids, column))

    def add_nulls(self, node: ProjectionNode, ids: IntArray) -> None:
        """Record that the value is null, which unlike an absent key is a missing value."""
        self.tables[node.scope].null_ids[node.path].append(ids)
        # A null on the way to the rows is a deleted row, and not a mistake in `rows_at`.
        if node.scope == "message" and self.projection.rows_path[: len(node.path)] == node.path:
            self._resolved_envelope_ids.append(ids)

    def add_containers(self, node: ProjectionNode, ids: IntArray) -> None:
        """Record that the value is an object or a list, which is invalid as a feature."""
        if node.column_type:
            self.add_values(node, ids, DictionaryColumn([INVALID], np.zeros(len(ids), np.intp)))

    def add_vectors(
        self, node: ProjectionNode, ids: IntArray, items: NDArray[Any], counts: IntArray
    ) -> None:
        """Add lists of numbers, given as their concatenated `items` and their lengths."""
        if node.column_type == "vector" and len(items) and (counts == counts[0]).all():
            self.add_values(node, ids, items.reshape(len(ids), -1))
            return
        bounds = [0, *np.cumsum(counts).tolist()]
        self.add_values(node, ids, [items[start:end].tolist() for start, end in pairwise(bounds)])

    def reject(
        self, node: ProjectionNode, ids: IntArray | Sequence[int], error: MessageRejectedError
    ) -> None:
        """Reject the messages that hold the records `ids`."""
        for message_id in self.tables[node.scope].message_ids[list(ids)].tolist():
            self.errors.setdefault(message_id, error.clear_traceback())

    def reject_rows(
        self,
        node: ProjectionNode,
        ids: IntArray | Sequence[int],
        error: MessageRejectedError | None = None,
    ) -> None:
        """Record that the values at `node`, which has an `element`, are not records."""
        if node.scope == "payload":
            cause = "is not an object or an array of them; publish each row as an object"
            self.reject(node, ids, error or MessageRejectedError(cause))
            return
        if error is None:
            cause = f"has no object or array of objects at {format_path(node.path)}; check rows_at"
            error = MessageRejectedError(cause + (_BASE64_HINT if node.path[-1] == "data" else ""))
        self.rowless_envelopes |= dict.fromkeys(map(int, ids), error.clear_traceback())

    def finish(self) -> None:
        """Reject the envelopes in which `rows_at` led to no value."""
        is_unresolved = np.ones(len(self.tables["message"]), np.bool_)
        if not len(is_unresolved):
            return
        for ids in self._resolved_envelope_ids:
            is_unresolved[ids] = False
        is_unresolved[list(self.rowless_envelopes)] = False
        if is_unresolved.any():
            self.reject_rows(self.projection.rows_parent, np.flatnonzero(is_unresolved))
