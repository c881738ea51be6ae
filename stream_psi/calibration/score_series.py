"""One window's scores and alert levels from a replay, without its counts."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import batched

import numpy as np

from stream_psi.data.batch import BoolArray, FloatArray, IntArray
from stream_psi.data.timezones import HOUR_MS
from stream_psi.drift.daily_cycle import HourSpan
from stream_psi.drift.result import WindowResult
from stream_psi.drift.scorer import FIRST_WITHHELD, Scorer, Statuses, get_ceiling_duration_ms
from stream_psi.drift.sudden_evidence import SuddenEvidence
from stream_psi.streaming.windows.spec import WindowSpec

_BLOCK_COUNTS = 2**16  # Scored at once, so that they stay in the processor's cache.


@dataclass(frozen=True, slots=True)
class ScoreSeries:
    """Arrays are by result, oldest first. From `psi` on, they are then by segment and feature."""

    name: str
    spec: WindowSpec
    periods: list[str]
    evidence: list[tuple[SuddenEvidence, ...]]
    start_ms: IntArray
    end_ms: IntArray  # Non-decreasing, although `rows` windows follow the order of the file.
    flags: IntArray
    row_counts: IntArray  # By result and segment.
    psi: FloatArray  # NaN where withheld.
    min_psi: FloatArray  # The lower bound for a partial window, or else `psi`.
    ceiling: FloatArray
    sampling_ceiling: FloatArray
    has_learned_ceiling: BoolArray
    status: Statuses
    level: Statuses


def collect_series(
    scorer: Scorer,
    name: str,
    spec: WindowSpec,
    results: Iterable[WindowResult],
    segment: int | None = None,
) -> ScoreSeries:
    """Score one window's results in blocks.

    Args:
        scorer: The scorer that produced the results.
        name: The window's name.
        spec: The window's settings.
        results: Oldest first. A sudden window may have none.
        segment: The index of the only segment to keep, or None for all.
    """
    layout = scorer.layout
    periods: list[str] = []
    evidence = []
    blocks = [_score_block(scorer, ())]
    block_size = max(1, _BLOCK_COUNTS // (layout.segment_count * layout.width))
    for block in batched(results, block_size, strict=False):
        periods += [str(result.period) for result in block]
        evidence += [result.evidence or () for result in block]
        blocks.append(_score_block(scorer, block))
    start_ms, end_ms, flags, *by_segment = map(np.concatenate, zip(*blocks, strict=True))
    if segment is not None:
        by_segment = [array[:, segment : segment + 1] for array in by_segment]
        evidence = [
            tuple(entry for entry in entries if entry.segment_index == segment)
            for entries in evidence
        ]
    end_ms = np.maximum.accumulate(end_ms)
    return ScoreSeries(name, spec, periods, evidence, start_ms, end_ms, flags, *by_segment)


def _score_block(scorer: Scorer, block: tuple[WindowResult, ...]) -> list[np.ndarray]:
    """Return the array fields of ScoreSeries, in order."""
    layout = scorer.layout

    def stack(arrays: list[object], dtype: type, width: int = layout.feature_count) -> np.ndarray:
        return np.array(arrays, dtype).reshape(len(block), layout.segment_count, width)

    counts = stack([result.counts for result in block], np.int64, layout.width)
    references = [result.get_reference_counts(scorer.baseline) for result in block]
    reference = stack([*references], np.int64, layout.bin_count)
    scores = scorer.score(counts, reference)
    spans = [_get_hour_span(result) for result in block]
    ceiling = scores.ceiling.copy()
    for hours in filter(None, set(spans)):
        is_selected = np.array([span == hours for span in spans])
        duration_ms = hours.hour_count * HOUR_MS
        learned = scorer.score(
            counts[is_selected], reference[is_selected], duration_ms=duration_ms, hours=hours
        )
        ceiling[is_selected] = learned.ceiling
        scores.has_learned_ceiling[is_selected] = learned.has_learned_ceiling
    status = stack([result.status for result in block], np.int8)
    psi = np.where(status < FIRST_WITHHELD, scores.psi, np.nan)
    min_psi = [
        psi[index] if result.min_psi is None else result.min_psi
        for index, result in enumerate(block)
    ]
    scalars = [(result.start_ms, result.end_ms, result.flags) for result in block]
    return [
        *np.array(scalars, np.int64).reshape(len(block), 3).T,
        layout.count_rows(counts),
        psi,
        stack([*min_psi], np.float64),
        ceiling,
        scores.sampling_ceiling,
        scores.has_learned_ceiling,
        status,
        stack([result.alert_level for result in block], np.int8),
    ]


def _get_hour_span(result: WindowResult) -> HourSpan | None:
    """Return None if only the sampling ceiling applies to `result`."""
    if get_ceiling_duration_ms(result) is None:
        return None
    return HourSpan.from_times(result.start_ms or 0, result.end_ms or 0)
