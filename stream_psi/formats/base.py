"""The interface of a message format, its inputs and its errors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self, cast

import numpy as np

from stream_psi.data.batch import IntArray
from stream_psi.formats.projection import Projection
lazy from stream_psi.formats.column_builder import ColumnBuilder

type Headers = Sequence[tuple[str, bytes | str | None]] | None
type RejectionReason = Literal["malformed", "too_large"]

TOMBSTONE_SIZE = -1
# A batch has a fixed cost of about 0.4 ms, and the values of a larger one leave the CPU cache.
BATCH_SIZE = 3000


class Payloads(list[bytes | None]):
    """The message values of one batch. Do not modify it: its sizes are cached."""

    @cached_property
    def sizes(self) -> IntArray:
        """The size of each payload in bytes, or TOMBSTONE_SIZE for None."""
        try:
            return np.fromiter(map(len, cast(list[bytes], self)), np.int64, len(self))
        except TypeError:
            sizes = [TOMBSTONE_SIZE if payload is None else len(payload) for payload in self]
            return np.array(sizes, np.int64)


def get_sizes(payloads: Sequence[bytes | None]) -> IntArray:
    """Return `Payloads.sizes`, from the cache if `payloads` has one."""
    return (payloads if isinstance(payloads, Payloads) else Payloads(payloads)).sizes


def get_header_values(headers: Sequence[Headers], name: str) -> list[bytes | str | None]:
    """Return the last value of the header `name` in each message, or None if it has none."""
    if not any(headers):
        return [None] * len(headers)
    return [dict(pairs).get(name) if pairs else None for pairs in headers]


class MessageRejectedError(Exception):
    """One message cannot be decoded.

    Args:
        cause: Completes the sentence "The message ...". It is logged, so it must not quote the
            message.
        reason: The label under which the message is counted.
    """

    def __init__(self, cause: str, reason: RejectionReason = "malformed") -> None:
        self.cause = cause
        self.reason = reason

    def clear_traceback(self) -> Self:
        """Drop the traceback and context, whose frames keep the whole batch in memory."""
        self.__traceback__ = None
        self.__context__ = None
        return self


class DecoderUnavailableError(Exception):
    """A dependency, such as the Schema Registry, is unavailable. Retry the same messages."""


class FormatDecoder(ABC):
    """Decodes the messages of one format.

    Args:
        projection: The paths to read.
    """

    needs_headers = False

    def __init__(self, projection: Projection) -> None:
        self.projection = projection

    @property
    def batch_size(self) -> int:
        """The number of messages that it decodes fastest."""
        return BATCH_SIZE

    @abstractmethod
    def decode(
        self, payloads: Sequence[bytes], headers: Sequence[Headers], builder: ColumnBuilder
    ) -> None:
        """Write the rows of all messages to `builder`, and reject each bad message there.

        Args:
            payloads: The message values, without tombstones and oversized messages.
            headers: The headers of each message; all None unless `needs_headers` is true.
            builder: Receives the result. A message's id is its index in `payloads`.

        Raises:
            DecoderUnavailableError: The batch must be retried.
        """

    def estimate_max_rows(self, payloads: Sequence[bytes]) -> IntArray | None:
        """Return a cheap upper bound on each message's rows, or None to count one per message."""
        return None

    def diagnose_featureless(self, payloads: Sequence[bytes]) -> dict[int, MessageRejectedError]:
        """Return, by index, the `payloads` that have no feature because of a config mistake."""
        return {}

    def check_row_count(self, row_count: int) -> None:
        """Raise MessageRejectedError if one message may not hold `row_count` rows."""
        if row_count > self.projection.max_rows:
            raise create_row_limit_error(self.projection.max_rows)


def create_row_limit_error(max_rows: int) -> MessageRejectedError:
    """Return the error for a message with more than `max_rows` rows."""
    return MessageRejectedError(
        f"holds more than {max_rows} rows; publish smaller batches", "too_large"
    )


def create_nesting_error(max_depth: int) -> MessageRejectedError:
    """Return the error for a message that is nested deeper than `max_depth`."""
    return MessageRejectedError(
        f"is nested more than {max_depth} levels deep; publish a flatter message", "too_large"
    )
