"""The counts that a window or a table is scored against."""

from typing import NamedTuple

from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import IntArray


class Reference(NamedTuple):
    """What a window is scored against. `counts` is None for the baseline's own counts."""

    counts: IntArray | None
    name: str


def get_baseline_reference(
    baseline: FrozenBaseline, start_ms: int | None, end_ms: int | None
) -> Reference:
    """Return the counts of the seasons that a span covers, or else those of the whole baseline.

    Args:
        baseline: The baseline.
        start_ms: The span's start, or None if the rows have no times.
        end_ms: Its exclusive end, or None.
    """
    if baseline.seasons and start_ms is not None and end_ms is not None:
        seasonal = baseline.seasons.get_expected_counts(baseline.season_counts, start_ms, end_ms)
        if seasonal:
            counts, season_names = seasonal
            return Reference(counts, f"baseline {season_names}".strip())
    return Reference(None, "baseline")
