"""The evaluated panes of the last two days, stored in chunks so that a step rewrites only one."""

from collections.abc import Sequence

import numpy as np

from stream_psi.baselines.histogram_layout import HistogramLayout
from stream_psi.baselines.history_spans import Panes
from stream_psi.streaming.accumulator import Accumulator
from stream_psi.streaming.window_store import InMemoryWindowStore

_CHUNK_LENGTH = 48


class PaneBuffer:
    """Reads chunks from a window store on demand, and writes the changed ones in `save`.

    Args:
        store: Holds the chunks as values.
        layout: The layout of the panes' counts.
        chunk_ids: The value of `chunk_ids` at the last `save`.
    """

    def __init__(
        self, store: InMemoryWindowStore, layout: HistogramLayout, chunk_ids: list[int]
    ) -> None:
        self.chunk_ids = set(chunk_ids)
        self._store = store
        self._empty = Panes(np.zeros(0, np.int64), layout.create_counts()[None][:0])
        self._chunks: dict[int, Panes] = {}
        self._changed_ids: set[int] = set()

    def add_accumulators(self, accumulators: Sequence[Accumulator]) -> None:
        """Add the counts of accumulators with distinct indices to their panes."""
        chunks: dict[int, list[Accumulator]] = {}
        for accumulator in accumulators:
            chunks.setdefault(accumulator.index // _CHUNK_LENGTH, []).append(accumulator)
        for chunk_id, members in chunks.items():
            stored = self._get_chunk(chunk_id)
            new_indices = [member.index for member in members]
            indices = np.union1d(stored.indices, new_indices)
            counts = np.zeros((len(indices), *stored.counts.shape[1:]), np.int64)
            counts[indices.searchsorted(new_indices)] = [member.counts for member in members]
            counts[indices.searchsorted(stored.indices)] += stored.counts
            self._chunks[chunk_id] = Panes(indices, counts)
            self.chunk_ids.add(chunk_id)
            self._changed_ids.add(chunk_id)

    def read_panes(self, after: int, through: int) -> Panes:
        """Return the panes whose index is in (after, through]."""
        chunks = [self._empty] + [
            self._get_chunk(chunk_id)
            for chunk_id in sorted(self.chunk_ids)
            if (after + 1) // _CHUNK_LENGTH <= chunk_id <= through // _CHUNK_LENGTH
        ]
        return Panes.concatenate(chunks).select(after, through)

    def find_next_index(self, after: int) -> int | None:
        """Return the least index of a pane that is greater than `after`."""
        for chunk_id in sorted(self.chunk_ids):
            if chunk_id >= (after + 1) // _CHUNK_LENGTH:
                indices = self._get_chunk(chunk_id).indices
                if indices[-1] > after:
                    return int(indices[indices.searchsorted(after, "right")])
        return None

    def evict(self, through: int) -> None:
        """Delete the chunks that hold no index greater than `through`."""
        for chunk_id in [key for key in self.chunk_ids if key < (through + 1) // _CHUNK_LENGTH]:
            self.chunk_ids.remove(chunk_id)
            self._changed_ids.discard(chunk_id)
            self._chunks.pop(chunk_id, None)
            self._store.delete_value(_format_key(chunk_id))

    def save(self) -> None:
        """Write the chunks that have changed, in the smallest integer type that holds them."""
        for chunk_id in self._changed_ids:
            chunk = self._chunks[chunk_id]
            counts = chunk.counts.astype(np.min_scalar_type(chunk.counts.max()))
            self._store.put_value(_format_key(chunk_id), [chunk.indices, counts])
        self._changed_ids.clear()

    def _get_chunk(self, chunk_id: int) -> Panes:
        if chunk_id not in self.chunk_ids:
            return self._empty
        if chunk_id not in self._chunks:
            indices, counts = self._store.get_value(_format_key(chunk_id))
            self._chunks[chunk_id] = Panes(indices, counts.astype(np.int64))
        return self._chunks[chunk_id]


def _format_key(chunk_id: int) -> str:
    return f"panes {chunk_id}"
