"""The format of `Feature.history`: how one feature varied in time, in the baseline's own rows.

A record is MessagePack compressed with zlib. Arrays are little-endian bytes in C order.
"""

import zlib
from functools import lru_cache

import msgspec
import numpy as np

from stream_psi import limits
from stream_psi.baselines.history_indicators import Indicators
from stream_psi.baselines.history_spans import HOURS_PER_DAY, SPAN_LENGTHS, VARIATION_SUM_COUNT
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import IntArray
from stream_psi.data.timezones import MINUTE_MS

PANE_MS = 5 * MINUTE_MS


class WindowSample(msgspec.Struct, frozen=True):
    """The feature's counts in some of the baseline's hours, or in some of its days."""

    duration_ms: int
    starts_ms: list[int]
    counts: bytes  # int64, by window, segment and bin.


class SpanHistory(msgspec.Struct, frozen=True):
    """The feature's part of a HistoryBlock on panes of PANE_MS, and the hourly row counts."""

    day_count: int
    end_ms: int
    utc_offset_ms: int  # At `end_ms`, of the zone in which hours of day were counted.
    low: bytes  # uint8, by hour of day, span length, segment and indicator.
    high: bytes
    observed_days: list[list[int]]  # By hour of day and segment.
    variation: list[list[float]]
    hourly_row_counts: dict[int, int]  # By the hour's start in milliseconds.


class FeatureHistory(msgspec.Struct, frozen=True):
    segment_count: int  # All of the baseline's, or 1 past MAX_HISTORY_COUNTS.
    window_samples: list[WindowSample]  # In ascending duration.
    spans: SpanHistory | None  # None if the baseline's times are coarser than PANE_MS.

    def get_sample_counts(self, sample: WindowSample) -> IntArray:
        """Return the counts of one of `window_samples`, by window, segment and bin."""
        counts = np.frombuffer(sample.counts, "<i8")
        return counts.reshape(len(sample.starts_ms), self.segment_count, -1)

    def get_span_ranges(self, indicator_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `spans.low` and `spans.high` as arrays. Raises ValueError for another size."""
        assert self.spans
        shape = (HOURS_PER_DAY, len(SPAN_LENGTHS), self.segment_count, indicator_count)
        low = np.frombuffer(self.spans.low, np.uint8).reshape(shape)
        return low, np.frombuffer(self.spans.high, np.uint8).reshape(shape)


def serialize_history(history: FeatureHistory) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(history), level=3)


@lru_cache(maxsize=64)
def deserialize_history(content: bytes) -> FeatureHistory:
    """Decode a record. Raises ValueError if it is damaged or over `limits.MAX_BASELINE_BYTES`."""
    try:
        encoded = zlib.decompressobj().decompress(content, limits.MAX_BASELINE_BYTES)
        return msgspec.msgpack.decode(encoded, type=FeatureHistory)
    except (zlib.error, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from None


def load_feature_histories(baseline: FrozenBaseline) -> dict[int, FeatureHistory]:
    """Return the baseline's histories by feature index."""
    return {
        index: deserialize_history(feature.history)
        for index, feature in enumerate(baseline.features)
        if feature.history
    }


def validate_history(baseline: FrozenBaseline) -> None:
    """Raise ValueError unless each feature's history decodes and matches its bins and segments."""
    if not any(feature.history for feature in baseline.features):
        return
    indicator_slices = Indicators(baseline).feature_slices
    for feature, indicator_slice in zip(baseline.features, indicator_slices, strict=True):
        if feature.history is None:
            continue
        try:
            history = deserialize_history(feature.history)
            if history.segment_count not in (1, len(baseline.segments)):
                raise ValueError(f"it has {history.segment_count} segments")
            _validate_shapes(
                history, feature.bin_count, indicator_slice.stop - indicator_slice.start
            )
        except ValueError as error:
            raise ValueError(
                f"feature {feature.name!r}: its history is damaged or has other bins ({error}); "
                "delete the key `history` after editing bins"
            ) from None


def _validate_shapes(history: FeatureHistory, bin_count: int, indicator_count: int) -> None:
    for sample in history.window_samples:
        counts = history.get_sample_counts(sample)
        if counts.shape[-1] != bin_count or counts.min() < 0:
            raise ValueError(f"expected non-negative counts for {bin_count} bins")
    if spans := history.spans:
        history.get_span_ranges(indicator_count)
        day_shape = (HOURS_PER_DAY, history.segment_count)
        sum_shape = (VARIATION_SUM_COUNT, history.segment_count)
        if np.shape(spans.observed_days) != day_shape or np.shape(spans.variation) != sum_shape:
            raise ValueError(f"expected ranges for {indicator_count} shares in each hour")
