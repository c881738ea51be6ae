"""A scored window as it is stored: counts and statuses. `report` derives everything else."""

from enum import IntFlag

from msgspec import Struct

from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import FloatArray, IntArray
from stream_psi.drift.scorer import Statuses
from stream_psi.drift.sudden_evidence import SuddenEvidence
from stream_psi.storage_format import RESULT_RECORD


class Flag(IntFlag):
    """Facts about a window's rows. Stored by value, and reported by lower-case name."""

    SHORT_BATCH = 1
    LOST_RECORDS = 2
    LOW_VOLUME = 4
    BEFORE_START = 8
    MISSING_PERIODS = 16
    LIVE = 32  # At least one row arrived after the monitor first ran.
    BACKLOG = 64


NO_FLAGS = Flag(0)
PARTIAL_FLAGS = (
    Flag.SHORT_BATCH,
    Flag.LOST_RECORDS,
    Flag.LOW_VOLUME,
    Flag.BEFORE_START,
    Flag.MISSING_PERIODS,
    Flag.BACKLOG,
)
NO_TIMESTAMP = -(2**63)  # Stands for None in an array of timestamps.


def get_partial_reasons(flags: int) -> list[str]:
    """Return the names of the flags that make a window's rows a subset."""
    return [str(flag.name).lower() for flag in PARTIAL_FLAGS if flags & flag]


class WindowResult(Struct, kw_only=True, rename=RESULT_RECORD.keys):
    """A stored record. A new field needs a stored key in `RESULT_RECORD`.

    The first axis of each array is the segment. The second is the layout's for `counts` and
    `reference`, and the feature for the others. A table scored by `compare` has no alert fields.

    Attributes:
        window_index: The order of this result among those of its window.
        estimated_missing_rows: The rows that the gaps in the window would usually hold.
        reference: What `counts` was scored against, if not the baseline's counts.
        alert_level: The alert level after this window.
        max_raised_level: The highest level to which any revision of this window raised the alert.
        drift_since_ms: The start of the current run of drifting windows, or NO_TIMESTAMP.
        min_psi: The lowest PSI that the complete window could have had; None if it is complete.
        slice_counts: One-dimensional: a calendar window's rows by segment, then by time slice.
        evidence: A sudden window's reasons for paging.
    """

    period: str | None = None
    window_index: int = 0
    start_ms: int | None = None
    end_ms: int | None = None
    revision: int = 1
    flags: int = 0
    row_count: int
    estimated_missing_rows: int = 0
    counts: IntArray
    reference: IntArray | None = None
    reference_name: str = "baseline"
    policy_version: str
    status: Statuses
    alert_level: Statuses | None = None
    max_raised_level: Statuses | None = None
    drift_since_ms: IntArray | None = None
    min_psi: FloatArray | None = None
    slice_counts: IntArray | None = None
    evidence: tuple[SuddenEvidence, ...] | None = None

    def get_reference_counts(self, baseline: FrozenBaseline) -> IntArray:
        """Return what the counts were scored against, in the shape (segments, bins).

        Args:
            baseline: The baseline on whose bins the result was counted.
        """
        if self.reference is None:
            return baseline.counts
        return self.reference[:, : baseline.layout.bin_count]
