"""Freezing the values of the segment column."""

from stream_psi import limits
from stream_psi.baselines.fitting.type_inference import ColumnProfile
from stream_psi.baselines.fitting.value_counts import LevelCounter
from stream_psi.baselines.model import Segmentation
from stream_psi.baselines.personal_values import remove_personal_levels
from stream_psi.data.batch import RowBatch
from stream_psi.data.value_parser import BOOLEAN_ALIASES
from stream_psi.errors import InputError


class SegmentSelector:
    """Collects the segment values from all rows, since a sample can miss a rare one.

    Args:
        profile: The sample of the segment column.

    Raises:
        InputError: The sample has no value, or too many.
    """

    def __init__(self, profile: ColumnProfile) -> None:
        value_count = len(profile.level_counts)
        if not 0 < value_count <= limits.MAX_SEGMENTS:
            raise InputError(
                f"--segment: {profile.name!r} has {value_count:,} values; "
                f"choose a column with 1 to {limits.MAX_SEGMENTS}"
            )
        self._column_name = profile.name
        self._counter = LevelCounter(profile.parser)

    def add(self, rows: RowBatch) -> None:
        self._counter.add(rows.columns[self._column_name])

    def create_segmentation(self) -> Segmentation:
        """Return the most frequent values, up to the limit and without any personal values."""
        counts = remove_personal_levels(self._column_name, self._counter.counts, only_if_rare=True)
        ranked = sorted(counts, key=lambda level: (-counts[level], level))
        values = set(ranked[: limits.MAX_SEGMENTS])
        if values <= BOOLEAN_ALIASES.keys():
            values -= {BOOLEAN_ALIASES[value] for value in values & {"true", "false"}}
        return Segmentation(self._column_name, tuple(sorted(values)))
