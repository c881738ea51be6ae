"""Partial counts. They are integers, so they merge in any order and on any worker."""

from collections import Counter
from dataclasses import dataclass, field

from stream_psi.data.batch import IntArray

RECENT_EVENT_COUNT = 9  # A partition's progress is the median of this many event times.


@dataclass(slots=True, kw_only=True)
class AccumulatorMetadata:
    """The fields of an accumulator that can be listed without reading its counts.

    Args:
        key: Unique within the window: the pane index, the batch id or the batch number.
        index: The pane index or the batch number. 0 for a batch id.
        row_count: The number of rows.
        first_ms: The least event time.
        last_ms: The greatest event time.
        flags: `Flag` bits.
        arrived_ms: The processing time at which rows were last added.
        is_late: Whether rows arrived after the watermark had passed their window.
    """

    key: str
    index: int = 0
    row_count: int
    first_ms: int
    last_ms: int
    flags: int = 0
    arrived_ms: int = 0
    is_late: bool = False


@dataclass(slots=True, kw_only=True)
class Accumulator(AccumulatorMetadata):
    """The counts of one pane or batch.

    Args:
        counts: The histograms, in the baseline's `HistogramLayout`.
        slice_counts: The rows in each time slice of a calendar or rolling window: those of
            `all`, followed by each other segment's if they are known. For a batch of rows, the
            rows in each hour of the day. None for the other window kinds.
    """

    counts: IntArray
    slice_counts: IntArray | None = None

    def merge(self, other: Accumulator) -> None:
        """Add the rows of `other`. No array is modified, because windows may share arrays."""
        self.counts = self.counts + other.counts
        if self.slice_counts is not None and other.slice_counts is not None:
            self.slice_counts = add_slice_counts(self.slice_counts, other.slice_counts)
        self.row_count += other.row_count
        self.first_ms = min(self.first_ms, other.first_ms)
        self.last_ms = max(self.last_ms, other.last_ms)
        self.flags |= other.flags
        self.arrived_ms = max(self.arrived_ms, other.arrived_ms)
        self.is_late |= other.is_late


def add_slice_counts(first: IntArray, second: IntArray) -> IntArray:
    """Return the sum of `first` and `second`, either of which may lack the segments' slices."""
    shorter, longer = sorted((first, second), key=len)
    total = longer.copy()
    total[: len(shorter)] += shorter
    return total


def to_batch_key(batch_id: str) -> str:
    """Return the accumulator key of a batch id. PostgreSQL text cannot hold NUL."""
    return batch_id.replace("\0", "\ufffd")


def merge_accumulator(accumulators: dict[str, Accumulator], accumulator: Accumulator) -> None:
    """Merge `accumulator` into the entry of `accumulators` that has its key, or insert it."""
    if accumulator.key in accumulators:
        accumulators[accumulator.key].merge(accumulator)
    else:
        accumulators[accumulator.key] = accumulator


@dataclass(slots=True)
class LocalAggregate:
    """What one worker has counted for one monitor since its last checkpoint.

    Args:
        invalid_counts: Invalid values by feature index.
        accumulators: By window name, then by key.
        row_count: Accepted rows.
        skipped_count: Messages that were neither counted nor rejected.
        featureless_count: Those skipped messages that held no feature's key.
        rejected_counts: Rejected messages and rows, by reason.
        unbatched_row_counts: Rows without a usable batch id, by window name.
        min_event_times_ms: The least event times, ascending.
        max_event_time_ms: The greatest event time that is not an outlier. Set only if rows
            arrived out of order.
        first_event_times_ms: The event time of each partition's first row.
        recent_event_times_ms: The event times of each partition's last rows.
        stall_intervals_ms: The event times that a partition skipped while its clock had stopped.
    """

    invalid_counts: IntArray
    accumulators: dict[str, dict[str, Accumulator]]
    row_count: int = 0
    skipped_count: int = 0
    featureless_count: int = 0
    rejected_counts: Counter[str] = field(default_factory=Counter)
    unbatched_row_counts: Counter[str] = field(default_factory=Counter)
    min_event_times_ms: list[int] = field(default_factory=list)
    max_event_time_ms: int | None = None
    first_event_times_ms: dict[int, int] = field(default_factory=dict)
    recent_event_times_ms: dict[int, list[int]] = field(default_factory=dict)
    stall_intervals_ms: list[tuple[int, int]] = field(default_factory=list)
