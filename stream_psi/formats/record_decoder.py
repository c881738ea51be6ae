"""Decodes messages for one monitor, and discovers their fields."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from stream_psi.config import MonitorConfig
from stream_psi.data.batch import ColumnType, IntArray
from stream_psi.formats.base import Headers
from stream_psi.formats.decoder_group import DecoderGroup, ParsedBatch, split_by_load
from stream_psi.formats.field_path import format_path
from stream_psi.formats.projection import ProjectionNode
from stream_psi.formats.query import MonitorQuery
from stream_psi.formats.records import DecodedRecords

_DISCOVERY_BATCH_MESSAGES = 500


class RecordDecoder:
    """Converts messages from any source to rows with event times. Not thread-safe.

    Args:
        monitor: Supplies the format, paths, conditions and time field.
        schema: The columns to read.
        segment_column: A column of `schema` whose presence does not make a row a prediction.
        extra_fields: Names from `discover_fields` to read into `DecodedRecords.extra_columns`.

    Attributes:
        needs_headers: Whether `decode` must be given `headers`.
        needs_timestamps: Whether `decode` must be given `timestamps_ms`.

    Raises:
        InputError: A path or the schema file is not valid, or an extra is not installed.
    """

    def __init__(
        self,
        monitor: MonitorConfig,
        schema: Mapping[str, ColumnType],
        *,
        segment_column: str | None = None,
        extra_fields: Sequence[str] = (),
    ) -> None:
        self._query = MonitorQuery(monitor, schema, segment_column, extra_fields)
        self._group = DecoderGroup([self._query])
        self.needs_headers = self._group.needs_headers
        self.needs_timestamps = self._query.time_lookup is None

    def split(self, payloads: Sequence[bytes | None]) -> list[slice]:
        """Return consecutive parts of `payloads` that each decode in bounded memory."""
        return split_by_load(self._group.estimate_loads(payloads))

    def decode(
        self,
        payloads: Sequence[bytes | None],
        headers: Sequence[Headers] | None = None,
        timestamps_ms: IntArray | None = None,
    ) -> DecodedRecords:
        """Decode one batch. A bad message is rejected alone.

        Args:
            payloads: The message values; None for a tombstone.
            headers: The headers of each message.
            timestamps_ms: The time of each message, for a monitor without a time field.

        Raises:
            DecoderUnavailableError: The batch must be retried.
        """
        batch = self._group.parse(payloads, headers, [self._query])
        return batch.build_records(self._query, timestamps_ms)


def discover_fields(
    monitor: MonitorConfig,
    payloads: Sequence[bytes | None],
    headers: Sequence[Headers] | None = None,
    *,
    schema: Mapping[str, ColumnType] = frozendict(),
    include_metadata: bool = False,
) -> list[str]:
    """Return the names of the fields in the rows that `monitor` selects from sample messages.

    A nested field is named by its path. A list is one field.

    Args:
        monitor: Supplies the format, `rows_at` and `where`.
        payloads: The message values.
        headers: The headers of each message.
        schema: If given, rows without any of these features are ignored.
        include_metadata: Whether to add envelope fields ("$.source.db") and headers ("header:id").

    Raises:
        DecoderUnavailableError: The Schema Registry is unavailable.
    """
    query = MonitorQuery(monitor, schema)
    group = DecoderGroup([query], is_wildcard=True)
    headers = headers or [None] * len(payloads)
    loads = np.maximum(group.estimate_loads(payloads), 1 / _DISCOVERY_BATCH_MESSAGES)
    names: dict[str, None] = {}
    for part in split_by_load(loads):
        batch = group.parse(payloads[part], headers[part], [query])
        row_ids, _, _ = batch.select_rows(query)
        names |= dict.fromkeys(_iter_field_names(batch, row_ids, include_metadata))
        if include_metadata:
            for index in np.unique(batch.rows.message_indices[row_ids]).tolist():
                names |= {f"header:{name}": None for name, _ in headers[part.start + index] or ()}
    return list(names)


def _iter_field_names(
    batch: ParsedBatch, row_ids: IntArray, include_envelope: bool
) -> Iterator[str]:
    builder = batch.builder
    rows = builder.tables["row"]
    ranks = {(node.scope, node.path): rank for rank, node in enumerate(builder.discovered_nodes)}

    def get_message_order(node: ProjectionNode) -> list[int]:
        depths = range(1, len(node.path) + 1)
        return [ranks.get((node.scope, node.path[:depth]), 0) for depth in depths]

    for node in sorted(builder.discovered_nodes, key=get_message_order):
        if node in builder.object_nodes or node.element:
            continue
        if node.scope == "row":
            if rows.get_key_mask(node.path)[row_ids].any():
                yield node.path[0] if len(node.path) == 1 else format_path(node.path)
        elif include_envelope:
            has_key = builder.tables["message"].get_key_mask(node.path)
            if has_key[rows.parent_ids[row_ids]].any():
                yield f"$.{format_path(node.path)}"
