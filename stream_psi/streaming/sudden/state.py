"""The state of a sudden window's detector. Field names are stored keys: do not rename them."""

from msgspec import Struct

from stream_psi.baselines.history_spans import MAX_SPAN_LENGTH
from stream_psi.data.batch import BoolArray, IntArray
from stream_psi.drift.sudden_evidence import SuddenEvidence

NO_INDEX = -(2**60)
OPEN_END = 2**60


class Incident(Struct):
    """One segment and feature, from the step at which it paged."""

    evidence: SuddenEvidence
    indicator: int
    excess: float  # The signed angle from the usual range's middle that means "still broken".
    page_index: int
    release_index: int = OPEN_END
    recovery_score: float = 0.0  # The cumulative sum of the evidence for a recovery.
    is_recurring: bool = False  # Whether its spans enter the history: see recurrence.py.

    @property
    def cell(self) -> tuple[int, int]:
        """The segment's index and the feature's index."""
        return self.evidence.segment_index, self.evidence.feature_index

    def overlaps(self, indices: IntArray) -> BoolArray:
        """Return whether a span that ends at each of `indices` may hold rows of the break."""
        first_index = self.page_index - MAX_SPAN_LENGTH
        return (indices > first_index) & (indices < self.release_index + MAX_SPAN_LENGTH)


class Progress(Struct):
    """All that changes from step to step. Indices are those of panes."""

    day: int | None = None  # The index of the last evaluated pane, divided by the panes in a day.
    last_index: int = NO_INDEX
    learned_index: int = NO_INDEX  # Spans that end up to here are in the history.
    incidents: list[Incident] = []  # Open, or too recent to be learned around.
    short_pages: list[tuple[int, int, int]] = []  # Segment, feature and pane: see recurrence.py.


class DetectorState(Struct):
    """The current progress, and that at the start of the last two days, to replay late rows."""

    current: Progress
    day_start: Progress
    previous_day_start: Progress

    @classmethod
    def create_initial(cls) -> DetectorState:
        return cls(Progress(), Progress(), Progress())
