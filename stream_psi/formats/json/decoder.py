"""`format: json`: an object or an array of objects, optionally inside an envelope."""

from collections.abc import Container, Sequence
from itertools import repeat
from operator import contains

from stream_psi.data.batch import IntArray
from stream_psi.formats.base import (
    BATCH_SIZE,
    FormatDecoder,
    Headers,
    MessageRejectedError,
    create_row_limit_error,
    get_sizes,
)
from stream_psi.formats.column_builder import ColumnBuilder
from stream_psi.formats.column_extractor import (
    extract_documents,
    resolve_path,
)
from stream_psi.formats.json.envelope_detection import detect_envelopes
from stream_psi.formats.json.nesting import count_brackets
from stream_psi.formats.json.parser import (
    check_limits,
    parse_lenient,
    parse_payloads,
    parse_strict,
)
from stream_psi.formats.json.row_packer import RowPacker, create_row_packer
from stream_psi.formats.json.struct_types import create_parser
from stream_psi.formats.projection import MAX_BATCH_VALUES, Projection

_SAMPLE_SIZE = 3
# In messages. A producer's new key order or new levels are followed after this many.
_SAMPLE_INTERVAL = 2000
_BACKLOG_SAMPLE_INTERVAL = 100_000
_MIN_BACKLOG_BATCH_SIZE = 100
_MIN_ROW_BYTES = len("{},")


class JsonDecoder(FormatDecoder):
    """Decodes only the projected keys, with a msgspec type that follows the messages' key order."""

    def __init__(self, projection: Projection) -> None:
        super().__init__(projection)
        self._parse = parse_strict
        self._messages_until_sample = 0
        self._packer: RowPacker | None = None
        self._is_packer_due = False

    @property
    def batch_size(self) -> int:
        return BATCH_SIZE * (2 if self._packer else 1)  # A packer keeps few objects.

    def decode(
        self, payloads: Sequence[bytes], headers: Sequence[Headers], builder: ColumnBuilder
    ) -> None:
        errors = check_limits(payloads)
        self._check_row_counts(payloads, errors)
        if self._messages_until_sample <= 0 and not self.projection.row.is_wildcard:
            self._update_parser(payloads, errors)
        self._messages_until_sample -= len(payloads)
        ids = builder.payload_ids
        if self._packer and not errors:
            ids = self._packer.extract_rows(builder, payloads)
            payloads = list(map(payloads.__getitem__, ids.tolist()))
        if payloads:
            documents = parse_payloads(payloads, errors, self._parse)
            if self._is_packer_due and len(documents) >= _MIN_BACKLOG_BATCH_SIZE:
                self._is_packer_due = False
                self._packer = create_row_packer(self.projection.root, documents)
            extract_documents(builder, self.projection.root, ids, documents)

    def estimate_max_rows(self, payloads: Sequence[bytes]) -> IntArray | None:
        total_bytes = get_sizes(payloads).sum()
        if total_bytes // _MIN_ROW_BYTES * self.projection.width <= MAX_BATCH_VALUES:
            return None
        return count_brackets(payloads) if _has_array(payloads) else None

    def diagnose_featureless(self, payloads: Sequence[bytes]) -> dict[int, MessageRejectedError]:
        return detect_envelopes(payloads, self.projection.rows_path)

    def _update_parser(self, payloads: Sequence[bytes], skipped_indices: Container[int]) -> None:
        """Follow the key order of `payloads`, and drop a packer that no longer fits."""
        indices = range(0, len(payloads), len(payloads) // _SAMPLE_SIZE + 1)
        samples = [parse_lenient(payloads[i]) for i in indices if i not in skipped_indices]
        parse = create_parser(self.projection, samples)
        if parse != self._parse or (self._packer and self._packer.has_failed):
            self._parse = parse
            self._packer = None
        self._is_packer_due = self._packer is None
        is_backlog = len(payloads) >= _MIN_BACKLOG_BATCH_SIZE
        self._messages_until_sample = _BACKLOG_SAMPLE_INTERVAL if is_backlog else _SAMPLE_INTERVAL

    def _check_row_counts(
        self, payloads: Sequence[bytes], errors: dict[int, MessageRejectedError]
    ) -> None:
        """Add to `errors` before the typed parse, in which `{}` is as wide as the projection."""
        max_rows = self.projection.max_rows
        if get_sizes(payloads).max() <= max_rows * _MIN_ROW_BYTES or not _has_array(payloads):
            return
        for index in (count_brackets(payloads) > max_rows).nonzero()[0].tolist():
            if index in errors:
                continue
            document = parse_lenient(payloads[index])
            envelopes = document if isinstance(document, list) else [document]
            values = (resolve_path(envelope, self.projection.rows_path) for envelope in envelopes)
            row_count = sum(len(value) if isinstance(value, list) else 1 for value in values)
            if max(row_count, len(envelopes)) > max_rows:
                errors[index] = create_row_limit_error(max_rows)


def _has_array(payloads: Sequence[bytes]) -> bool:
    """Return whether any of `payloads` may hold an array. Without one, it has at most one row."""
    return any(map(contains, payloads, repeat(ord("[")), strict=False))
