"""The last days of a sudden window, as a few blocks that expire one at a time."""

from collections.abc import Sequence
from copy import replace
from zoneinfo import ZoneInfo

import numpy as np

from stream_psi.baselines.history import PANE_MS, deserialize_history, load_feature_histories
from stream_psi.baselines.history_indicators import Indicators
from stream_psi.baselines.history_spans import SPAN_LENGTHS, HistoryBlock
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data import timezones
from stream_psi.data.batch import BoolArray

_BLOCK_COUNT = 4

type History = Sequence[HistoryBlock]  # Oldest first.


def add_day(
    history: History, day: HistoryBlock, indicators: Indicators, history_days: int
) -> History:
    """Return `history` with one more day, and without a block that is no longer needed.

    Args:
        history: Not modified.
        day: The block of one day.
        indicators: The indicators of the blocks.
        history_days: At least this many days are kept, and at most a quarter more.
    """
    blocks = list(history)
    if blocks and blocks[-1].day_count < history_days / _BLOCK_COUNT:
        blocks[-1] = blocks[-1].merge(day)
    else:
        blocks.append(day)
    while sum(block.day_count for block in blocks[1:]) >= history_days:
        expired = blocks.pop(0)
        # A feature learns nothing while it pages, so it keeps the history from before the page.
        is_kept = ~np.any([block.observed_days for block in blocks[-2:]], axis=(0, 1))
        if is_kept.any():
            blocks[0] = blocks[0].merge(select_features(expired, indicators, is_kept))
    return blocks


def select_features(
    block: HistoryBlock, indicators: Indicators, is_selected: BoolArray
) -> HistoryBlock:
    """Return a block of 0 days with the part of `block` that is selected by segment and feature."""
    by_indicator = is_selected[:, indicators.feature_indices]
    empty = HistoryBlock.create_empty(indicators)
    return replace(
        empty,
        low=np.where(by_indicator, block.low, empty.low),
        high=np.where(by_indicator, block.high, empty.high),
        observed_days=block.observed_days * is_selected,
        variation=block.variation * is_selected,
    )


def get_baseline_row_counts(baseline: FrozenBaseline) -> dict[int, int]:
    """Return the baseline's hourly row counts, or none if it was fitted without times."""
    # A derived feature may have been counted on part of the rows. Plain features come first.
    content = next((feature.history for feature in baseline.features if feature.history), None)
    spans = deserialize_history(content).spans if content else None
    return spans.hourly_row_counts if spans else {}


def create_initial_history(
    baseline: FrozenBaseline, indicators: Indicators, pane_ms: int, timezone: ZoneInfo
) -> History:
    """Return the history that the baseline carries, if any, in the window's panes and zone.

    Args:
        baseline: The monitor's baseline.
        indicators: The indicators of `baseline`.
        pane_ms: The window's `every`. Each span takes the range of the longest stored span that
            is not longer, or else of the shortest.
        timezone: The monitor's time zone.
    """
    block = HistoryBlock.create_empty(indicators)
    lengths = (SPAN_LENGTHS * PANE_MS).searchsorted(SPAN_LENGTHS * pane_ms, "right") - 1
    lengths = np.maximum(lengths, 0)
    day_count = 0
    for index, history in load_feature_histories(baseline).items():
        if not (spans := history.spans):
            continue
        utc_offset_ms = timezones.to_local_ms(spans.end_ms, timezone) - spans.end_ms
        shift = round((utc_offset_ms - spans.utc_offset_ms) / timezones.HOUR_MS)
        segments = slice(min(history.segment_count, indicators.segment_count))
        shares = indicators.feature_slices[index]
        ranges = history.get_span_ranges(shares.stop - shares.start)
        for target, angles in zip((block.low, block.high), ranges, strict=True):
            target[:, :, segments, shares] = np.roll(angles, shift, axis=0)[:, lengths, segments]
        observed_days = np.roll(spans.observed_days, shift, axis=0)
        block.observed_days[:, segments, index] = observed_days[:, segments]
        block.variation[:, segments, index] = np.array(spans.variation)[:, segments]
        day_count = max(day_count, spans.day_count)
    return [replace(block, day_count=day_count)] if day_count else []
