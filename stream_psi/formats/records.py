"""The result of decoding one batch for one monitor."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stream_psi.data.batch import BoolArray, Column, IntArray, RowBatch
from stream_psi.formats.base import RejectionReason


class Rejection(NamedTuple):
    """A message that could not be decoded. `cause` never quotes its content."""

    message_index: int
    reason: RejectionReason
    cause: str


@dataclass(frozen=True, slots=True)
class DecodedRecords:
    """The rows of a batch, in message order. Each message gave rows, was skipped or was rejected.

    Attributes:
        rows: Every column of the monitor's schema.
        times_ms: The event time of each row, or INVALID_TIMESTAMP.
        message_indices: The index of each row's message.
        rejections: The rejected messages, in order.
        featureless_indices: The skipped messages that passed `where` and hold no feature's key.
        extra_columns: The columns of `extra_fields`, aligned with `rows`.
        message_mask: Which of the decoded payloads this result covers.
    """

    rows: RowBatch
    times_ms: IntArray
    message_indices: IntArray
    rejections: list[Rejection]
    featureless_indices: IntArray
    extra_columns: Mapping[str, Column]
    message_mask: BoolArray

    @property
    def skipped_count(self) -> int:
        """The number of messages without rows or a rejection, including the featureless ones."""
        indices = self.message_indices
        counted_count = len(indices[:1]) + np.count_nonzero(indices[1:] != indices[:-1])
        return int(np.count_nonzero(self.message_mask) - counted_count - len(self.rejections))

    @property
    def featureless_count(self) -> int:
        """The number of messages that were skipped because they hold no feature's key."""
        return len(self.featureless_indices)

    def filter_messages(self, keep: BoolArray) -> DecodedRecords:
        """Return the result for some of the messages. Message indices keep their meaning.

        Args:
            keep: One flag for each decoded payload.
        """
        records = replace(
            self,
            rejections=[
                rejection for rejection in self.rejections if keep[rejection.message_index]
            ],
            featureless_indices=self.featureless_indices[keep[self.featureless_indices]],
            message_mask=self.message_mask & keep,
        )
        row_mask = keep[self.message_indices]
        if row_mask.all():
            return records
        return replace(
            records,
            rows=self.rows.filter(row_mask),
            times_ms=self.times_ms[row_mask],
            message_indices=self.message_indices[row_mask],
            extra_columns=RowBatch(len(row_mask), self.extra_columns).filter(row_mask).columns,
        )
