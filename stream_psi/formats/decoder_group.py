"""One parse of a batch for one or more monitors, and the selection of each monitor's rows."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import cast

import numpy as np

from stream_psi import limits
from stream_psi.data.batch import BoolArray, Column, FloatArray, IntArray, RowBatch
from stream_psi.data.timestamps import INVALID_TIMESTAMP
from stream_psi.formats.base import (
    TOMBSTONE_SIZE,
    FormatDecoder,
    Headers,
    MessageRejectedError,
    Payloads,
    get_header_values,
    get_sizes,
)
from stream_psi.formats.column_builder import ColumnBuilder, RecordTable
from stream_psi.formats.columns import take_rows
from stream_psi.formats.factory import create_format_decoder
from stream_psi.formats.projection import MAX_BATCH_VALUES, Projection
from stream_psi.formats.query import MonitorQuery
from stream_psi.formats.record_view import RecordView
from stream_psi.formats.records import DecodedRecords, Rejection

MAX_PART_BYTES = 8 * 2**20

_OVERSIZED_ERROR = MessageRejectedError(
    f"is over {limits.MAX_MESSAGE_BYTES} bytes; publish smaller messages", "too_large"
)


class DecoderGroup:
    """A decoder for monitors that have the same format settings.

    Args:
        queries: The monitors.
        is_wildcard: Whether to read every field, to discover the field names.

    Raises:
        InputError: The format settings or the schema are not valid, or an extra is not installed.
    """

    def __init__(self, queries: Sequence[MonitorQuery], is_wildcard: bool = False) -> None:
        self.projection = Projection(queries, is_wildcard)
        self._decoder = create_format_decoder(queries[0], self.projection)
        self.needs_headers = self._decoder.needs_headers or bool(self.projection.header_names)

    @property
    def batch_size(self) -> int:
        """The number of messages that it decodes fastest."""
        return self._decoder.batch_size

    def estimate_loads(self, payloads: Sequence[bytes | None]) -> FloatArray:
        """Return the fraction of one batch's memory budget that each message may take."""
        sizes = get_sizes(payloads)
        if sizes.min(initial=0) == TOMBSTONE_SIZE:
            return self.estimate_loads(Payloads(payload or b"" for payload in payloads))
        row_counts = self._decoder.estimate_max_rows(cast(Sequence[bytes], payloads))
        value_counts = (1 if row_counts is None else row_counts) * self.projection.width
        return np.maximum(sizes / MAX_PART_BYTES, value_counts / MAX_BATCH_VALUES)

    def parse(
        self,
        payloads: Sequence[bytes | None],
        headers: Sequence[Headers] | None,
        queries: Sequence[MonitorQuery],
        candidates: BoolArray | None = None,
    ) -> ParsedBatch:
        """Parse the messages that any of `queries` may count.

        Args:
            payloads: The message values; None for a tombstone.
            headers: The headers of each message, if `needs_headers` is true.
            queries: Some or all of this group's monitors.
            candidates: If given, the other messages are skipped.

        Raises:
            DecoderUnavailableError: The batch must be retried.
        """
        headers = headers or [None] * len(payloads)
        header_columns = {
            name: get_header_values(headers, name) for name in self.projection.header_names
        }
        # Headers are tested first, because other models' messages may be in another format.
        messages = RecordView(
            RecordTable(), RecordTable(), np.arange(len(payloads)), header_columns
        )
        header_masks = {
            query: messages.match_conditions(c for c in query.conditions if c.is_on_header)
            for query in queries
        }
        sizes = get_sizes(payloads)
        is_selected = np.logical_or.reduce(list(header_masks.values())) & (sizes != TOMBSTONE_SIZE)
        if candidates is not None:
            is_selected &= candidates
        is_oversized = is_selected & (sizes > limits.MAX_MESSAGE_BYTES)
        parsed_indices = (is_selected & ~is_oversized).nonzero()[0]
        parsed_payloads = payloads
        if len(parsed_indices) < len(payloads):
            parsed_payloads = Payloads(map(payloads.__getitem__, parsed_indices.tolist()))
            headers = list(map(headers.__getitem__, parsed_indices.tolist()))

        builder = ColumnBuilder(self.projection, len(parsed_indices))
        if len(parsed_indices):
            self._decoder.decode(cast(Sequence[bytes], parsed_payloads), headers, builder)
            builder.finish()
        batch = ParsedBatch(
            self._decoder, payloads, builder, parsed_indices, header_columns, header_masks
        )
        batch.errors |= dict.fromkeys(is_oversized.nonzero()[0].tolist(), _OVERSIZED_ERROR)
        return batch


def split_by_load(loads: FloatArray) -> list[slice]:
    """Return consecutive slices that each hold one message, or a total load of at most 1."""
    if loads.sum() <= 1:
        return [slice(0, len(loads))]
    total_loads = np.cumsum(loads)
    parts: list[slice] = []
    start = 0
    while start < len(loads):
        max_total = 1 + (total_loads[start - 1] if start else 0)
        end = min(max(int(total_loads.searchsorted(max_total, "right")), start + 1), len(loads))
        parts.append(slice(start, end))
        start = end
    return parts


class ParsedBatch:
    """The result of `DecoderGroup.parse`, from which each monitor selects its rows."""

    def __init__(
        self,
        decoder: FormatDecoder,
        payloads: Sequence[bytes | None],
        builder: ColumnBuilder,
        parsed_indices: IntArray,
        header_columns: Mapping[str, Column],
        header_masks: Mapping[MonitorQuery, BoolArray],
    ) -> None:
        self.builder = builder
        self.errors = {int(parsed_indices[key]): error for key, error in builder.errors.items()}
        self._decoder = decoder
        self._payloads = payloads
        self._header_masks = header_masks

        envelopes = builder.tables["message"]
        rows = builder.tables["row"]
        self.rows = RecordView(rows, envelopes, parsed_indices[rows.message_ids], header_columns)
        self._is_in_order = bool((rows.message_ids[1:] >= rows.message_ids[:-1]).all())
        rowless = RecordTable()
        rowless.parent_ids = np.fromiter(builder.rowless_envelopes, np.int64)
        rowless.message_ids = envelopes.message_ids[rowless.parent_ids]
        self._rowless = RecordView(
            rowless, envelopes, parsed_indices[rowless.message_ids], header_columns
        )

    def select_rows(
        self, query: MonitorQuery
    ) -> tuple[IntArray, dict[int, MessageRejectedError], IntArray]:
        """Return the monitor's row ids, its errors by message and its featureless messages."""
        header_mask = self._header_masks[query]
        errors = {index: error for index, error in self.errors.items() if header_mask[index]}
        is_featureless = np.zeros(len(self._payloads), np.bool_)
        if self.builder.rowless_envelopes:
            matches = self._rowless.match_conditions(query.conditions)
            message_indices = self._rowless.message_indices[matches]
            is_featureless[message_indices] = True
            rowless_errors = list(compress(self.builder.rowless_envelopes.values(), matches))
            if any(rowless_errors):
                pairs = zip(message_indices.tolist(), rowless_errors, strict=True)
                errors = {index: error for index, error in pairs if error} | errors

        row_ids = self.rows.match_conditions(query.conditions).nonzero()[0]
        if query.feature_paths:
            has_no_feature = self.rows.get_featureless_mask(query.feature_paths)[row_ids]
            if has_no_feature.any():
                is_featureless[self.rows.message_indices[row_ids[has_no_feature]]] = True
                row_ids = row_ids[~has_no_feature]
        if is_featureless.any():
            is_featureless[self.rows.message_indices[row_ids]] = False
            errors = self._diagnose_featureless(np.flatnonzero(is_featureless)) | errors
        if errors:
            is_featureless[list(errors)] = False
            row_ids = row_ids[~np.isin(self.rows.message_indices[row_ids], list(errors))]
        if not self._is_in_order:
            row_ids = row_ids[np.argsort(self.rows.message_indices[row_ids], kind="stable")]
        return row_ids, errors, is_featureless.nonzero()[0]

    def build_records(self, query: MonitorQuery, timestamps_ms: IntArray | None) -> DecodedRecords:
        """Return the result for one of the monitors that the batch was parsed for.

        Args:
            query: The monitor.
            timestamps_ms: The time of each message. Used if the monitor has no time field.
        """
        row_ids, errors, featureless_indices = self.select_rows(query)
        is_all_rows = self._is_in_order and len(row_ids) == len(self.rows.message_indices)
        is_shared = len(self._header_masks) > 1

        def select(column: Column) -> Column:
            return column if is_all_rows else take_rows(column, row_ids)

        columns = {}
        for name, lookup in query.lookups.items():
            is_encoded = is_shared and query.schema[name] == "level"
            get_column = self.rows.get_encoded_column if is_encoded else self.rows.get_column
            columns[name] = select(get_column(lookup))
        message_indices = self.rows.message_indices[row_ids]
        if query.time_lookup:
            times_ms = self.rows.get_times_ms(query.time_lookup, query.monitor.time.zone)[row_ids]
        elif timestamps_ms is None:
            times_ms = np.full(len(row_ids), INVALID_TIMESTAMP)
        else:
            times_ms = timestamps_ms[message_indices]
        return DecodedRecords(
            rows=RowBatch(len(row_ids), columns),
            times_ms=times_ms,
            message_indices=message_indices,
            rejections=[
                Rejection(index, errors[index].reason, errors[index].cause)
                for index in sorted(errors)
            ],
            featureless_indices=featureless_indices,
            extra_columns={
                name: select(self.rows.get_column(lookup))
                for name, lookup in query.extra_lookups.items()
            },
            message_mask=np.ones(len(self._payloads), np.bool_),
        )

    def _diagnose_featureless(self, message_indices: IntArray) -> dict[int, MessageRejectedError]:
        payloads = cast(list[bytes], take_rows(self._payloads, message_indices))
        errors = self._decoder.diagnose_featureless(payloads)
        return {int(message_indices[index]): error for index, error in errors.items()}
