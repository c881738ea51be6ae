"""What a sudden window reports: why a feature pages, and whether the row volume is usual."""

from collections.abc import Sequence
from typing import TypedDict
from zoneinfo import ZoneInfo

from msgspec import Struct

from stream_psi.data.timezones import format_timestamp


class SuddenEvidence(Struct, frozen=True, array_like=True):
    """The span and the bin on which one feature began to page. Stored by field position."""

    segment_index: int
    feature_index: int
    start_ms: int
    end_ms: int
    row_count: int
    psi: float
    bin_label: str  # A bin, a range of adjacent numeric bins, `(outside)` or `(excess missing)`.
    bin_index: int  # Within the feature: the single bin that moved most under `bin_label`.
    share: float
    usual_low: float
    usual_high: float
    history_days: int  # With 0, the usual range is the baseline's share.

    def describe(self) -> str:
        """Return one sentence for a notification or a terminal."""
        if self.history_days:
            ends = dict.fromkeys(f"{share:.0%}" for share in (self.usual_low, self.usual_high))
            usual = f"usually {' to '.join(ends)} at this hour"
        else:
            usual = f"{self.usual_high:.0%} in the baseline"
        return f"{self.bin_label} holds {self.share:.0%} of {self.row_count:,} rows; {usual}"


class VolumeStatus(Struct, frozen=True, array_like=True):
    """The row count of the last complete hour, and its usual range. Stored by field position."""

    start_ms: int
    end_ms: int
    row_count: int
    usual_low: int
    usual_high: int
    direction: int  # -1 if far below the usual range, 1 if far above it, otherwise 0.


class SuddenStatus(Struct, frozen=True):
    """The current state of a sudden window, which stores no result while no level changes."""

    evaluated_ms: int  # The end of the last evaluated pane.
    history_days: int
    evidence: tuple[SuddenEvidence, ...]  # One for each segment and feature that is paging.
    volume: VolumeStatus | None  # None until that hour has a usual range.


class EvidenceReport(TypedDict):
    """The `sudden` field of a feature's report."""

    start: str
    end: str
    rows: int
    bin: str
    share: float
    usual_low: float
    usual_high: float
    history_days: int


def build_evidence_report(
    evidence: Sequence[SuddenEvidence] | None,
    segment_index: int,
    feature_index: int,
    timezone: ZoneInfo,
) -> EvidenceReport | None:
    """Return the report of one feature's evidence, or None if it has none.

    Args:
        evidence: `WindowResult.evidence`.
        segment_index: The segment's index in the baseline.
        feature_index: The feature's index in the baseline.
        timezone: The zone in which times are formatted.
    """
    for entry in evidence or ():
        if (entry.segment_index, entry.feature_index) == (segment_index, feature_index):
            return {
                "start": format_timestamp(entry.start_ms, timezone),
                "end": format_timestamp(entry.end_ms, timezone),
                "rows": entry.row_count,
                "bin": entry.bin_label,
                "share": entry.share,
                "usual_low": entry.usual_low,
                "usual_high": entry.usual_high,
                "history_days": entry.history_days,
            }
    return None
