"""A bounded, seeded sample of raw events, and the interface of the readers that take one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from stream_psi.baselines.binner import Binner
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import Column, IntArray, RowBatch, to_list
from stream_psi.data.value_parser import normalize_scalar

MAX_FIELDS = 500
MAX_VALUE_CHARACTERS = 64
NO_PARTITION = -1

_MAX_CELLS = 1_500_000  # Rows times fields. A cell is a Python object of about 50 bytes.
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15

type ObjectArray = NDArray[np.object_]


@dataclass(frozen=True, slots=True)
class EventSample:
    """Sampled rows. The last axis of every array runs over them.

    Attributes:
        times_ms: The event times.
        partitions: The Kafka partitions, or `NO_PARTITION` in a table.
        offsets: The Kafka offsets, or the row numbers in a table.
        segment_indices: The index of each row's segment, or 0 if it has none.
        bins: By feature name: each row's bin index.
        fields: By field name: the raw values.
        is_complete: Whether these are all the rows of the time range.
    """

    times_ms: IntArray
    partitions: IntArray
    offsets: IntArray
    segment_indices: IntArray
    bins: Mapping[str, IntArray]
    fields: Mapping[str, ObjectArray]
    is_complete: bool = True

    def __len__(self) -> int:
        return len(self.times_ms)

    def take(self, indices: NDArray[Any]) -> EventSample:
        """Return the rows that `indices`, an index array or a mask, selects."""
        return EventSample(
            self.times_ms[indices],
            self.partitions[indices],
            self.offsets[indices],
            self.segment_indices[indices],
            {name: values[indices] for name, values in self.bins.items()},
            {name: values[indices] for name, values in self.fields.items()},
            self.is_complete,
        )


def concatenate_samples(samples: Sequence[EventSample]) -> EventSample:
    """Join samples. A field that one of them lacks is null there."""
    field_names = dict.fromkeys(name for sample in samples for name in sample.fields)
    return EventSample(
        np.concatenate([sample.times_ms for sample in samples]),
        np.concatenate([sample.partitions for sample in samples]),
        np.concatenate([sample.offsets for sample in samples]),
        np.concatenate([sample.segment_indices for sample in samples]),
        {name: np.concatenate([s.bins[name] for s in samples]) for name in samples[0].bins},
        {
            name: np.concatenate(
                [s.fields[name] if name in s.fields else np.full(len(s), None) for s in samples]
            )
            for name in field_names
        },
        all(sample.is_complete for sample in samples),
    )


class SampleBuilder:
    """Keeps the rows with the lowest hashes, so the sample does not depend on the reading order.

    Args:
        baseline: Gives the bins.
        feature_names: The features to explain.
        times_ms: The event times to keep.
        max_rows: The sample's size. It is less for messages with very many fields.
    """

    def __init__(
        self, baseline: FrozenBaseline, feature_names: Sequence[str], times_ms: range, max_rows: int
    ) -> None:
        self.times_ms = times_ms
        self.max_rows = max_rows
        self._binner = Binner(baseline)
        self._feature_indices = {name: baseline.feature_names.index(name) for name in feature_names}
        empty = np.zeros(0, np.int64)
        self._parts = [
            EventSample(empty, empty, empty, empty, dict.fromkeys(feature_names, empty), {})
        ]
        self._hashes = [np.zeros(0, np.uint64)]
        self._max_hash = np.uint64(2**64 - 1)
        self._has_dropped_rows = False

    def add_rows(
        self,
        rows: RowBatch,
        fields: Mapping[str, Column],
        times_ms: IntArray,
        partitions: IntArray,
        offsets: IntArray,
    ) -> None:
        """Offer rows to the sample. All arguments are aligned with `rows`."""
        hashes = _hash_rows(partitions, offsets)
        is_kept = (times_ms >= self.times_ms.start) & (times_ms < self.times_ms.stop)
        is_kept &= hashes <= self._max_hash
        if not is_kept.any():
            return
        binned = self._binner.bin_rows(rows.filter(is_kept))
        segments = binned.segment_indices
        kept_fields = RowBatch(rows.row_count, fields).filter(is_kept).columns
        self._hashes.append(hashes[is_kept])
        self._parts.append(
            EventSample(
                times_ms[is_kept],
                partitions[is_kept],
                offsets[is_kept],
                np.zeros(is_kept.sum(), np.int64)
                if segments is None
                else segments.astype(np.int64),
                {
                    name: binned.get_bin_indices(index).astype(np.int64)
                    for name, index in self._feature_indices.items()
                },
                {name: _to_bounded_values(column) for name, column in kept_fields.items()},
            )
        )
        self.max_rows = min(self.max_rows, _MAX_CELLS // max(len(fields), 1))
        if sum(map(len, self._parts)) > 1.25 * self.max_rows:
            self._compact()

    def build(self, *, has_read_all: bool) -> EventSample:
        """Return the sample. `has_read_all` says whether every row in the range was offered."""
        self._compact()
        return replace(self._parts[0], is_complete=has_read_all and not self._has_dropped_rows)

    def _compact(self) -> None:
        hashes = np.concatenate(self._hashes)
        kept = np.argsort(hashes)[: self.max_rows]
        if len(kept) < len(hashes):
            self._max_hash = hashes[kept[-1]]
            self._has_dropped_rows = True
        self._parts = [concatenate_samples(self._parts).take(kept)]
        self._hashes = [hashes[kept]]


class EventSampler(Protocol):
    """Reads raw events from a topic or a table."""

    def fill_sample(self, builder: SampleBuilder) -> EventSample:
        """Offer rows of `builder.times_ms` to `builder`, each equally likely, and build it."""


def _hash_rows(partitions: IntArray, offsets: IntArray) -> NDArray[np.uint64]:
    """Return a hash of each row's partition, offset and position within its message."""
    row_indices = np.arange(len(offsets))
    is_first = (np.diff(offsets, prepend=-1) != 0) | (np.diff(partitions, prepend=-2) != 0)
    positions = row_indices - np.maximum.accumulate(row_indices * is_first)
    hashes = np.zeros(len(offsets), np.uint64)
    for key in (partitions, offsets, positions):
        hashes = (hashes + key.astype(np.uint64)) * np.uint64(_HASH_MULTIPLIER)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _to_bounded_values(column: Column) -> ObjectArray:
    """Return the values, with long text cut short and nested values reduced to their type."""
    values = np.empty(len(column), object)
    values[:] = [
        value
        if value is None or isinstance(value, int | float)
        else f"({type(value).__name__})"
        if isinstance(value, list | tuple | dict | np.ndarray)
        else _truncate(str(normalize_scalar(value)))
        for value in to_list(column)
    ]
    return values


def _truncate(text: str) -> str:
    """Keep distinct texts distinct. The result is still too long to be disclosed."""
    if len(text) <= MAX_VALUE_CHARACTERS:
        return text
    return f"{text[:MAX_VALUE_CHARACTERS]}{crc32(text.encode(errors='replace')):08x}"
