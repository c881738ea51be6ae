"""The split of a table into rows that fit transforms and rows that count their baseline.

A transform fits its own training rows better than new ones. If the baseline counted those rows,
every later window would have larger residuals, which would look like drift.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

import numpy as np

from stream_psi.data.batch import Column, FloatArray, RowBatch, to_list
from stream_psi.data.value_parser import ValueParser
from stream_psi.features.vector_parser import parse_vector

MIN_TRAINING_ROWS = 20
MAX_TRAINING_ROWS = 4_000
_TRAINING_SHARE = 0.25
_SEED = 1


class TrainingSample:
    """A seeded random quarter of the rows, up to `MAX_TRAINING_ROWS`.

    Each row draws a random key, and the sample is the rows with the smallest keys, so it does not
    depend on the batch sizes.

    Args:
        batches: All rows of the table. A column that a batch lacks is missing in its rows.
        vector_names: Columns to hold as float32 arrays, which take an eighth of a list's memory.

    Attributes:
        batch: The sampled rows, in table order.
    """

    def __init__(self, batches: Iterable[RowBatch], vector_names: Collection[str] = ()) -> None:
        self._max_key = _TRAINING_SHARE
        self._pieces: list[tuple[FloatArray, RowBatch]] = []
        for batch, keys in _assign_keys(batches):
            if (selected := keys < self._max_key).any():
                piece = _compact_batch(batch.filter(selected), vector_names)
                self._pieces.append((keys[selected], piece))
            if sum(piece.row_count for _, piece in self._pieces) > 2 * MAX_TRAINING_ROWS:
                self._evict_rows()
        self._evict_rows()
        self.batch = _concatenate_batches([piece for _, piece in self._pieces], vector_names)
        self._pieces.clear()

    def exclude_from(self, batches: Iterable[RowBatch]) -> Iterator[RowBatch]:
        """Yield the held-out rows of `batches`, which must be the rows that were sampled from."""
        for batch, keys in _assign_keys(batches):
            if (held_out := keys >= self._max_key).any():
                yield batch if held_out.all() else batch.filter(held_out)

    def _evict_rows(self) -> None:
        all_keys = np.concatenate([np.empty(0), *(keys for keys, _ in self._pieces)])
        if len(all_keys) <= MAX_TRAINING_ROWS:
            return
        self._max_key = float(np.partition(all_keys, MAX_TRAINING_ROWS)[MAX_TRAINING_ROWS])
        self._pieces = [
            (keys[selected], piece.filter(selected))
            for keys, piece in self._pieces
            if (selected := keys < self._max_key).any()
        ]


def _assign_keys(batches: Iterable[RowBatch]) -> Iterator[tuple[RowBatch, FloatArray]]:
    generator = np.random.default_rng(_SEED)
    return ((batch, generator.random(batch.row_count)) for batch in batches)


def _compact_batch(batch: RowBatch, vector_names: Collection[str]) -> RowBatch:
    """Release the dictionaries of the unsampled rows, and convert lists of numbers to arrays."""
    parser = ValueParser()
    columns: dict[str, Column] = {}
    for name, column in batch.columns.items():
        if name in vector_names:
            # Other values stay as they are: the baseline's own missing tokens are applied later.
            values = list(column) if isinstance(column, np.ndarray) else to_list(column)
            columns[name] = [
                parse_vector(value, parser) if isinstance(value, list) else value
                for value in values
            ]
        else:
            is_numeric = isinstance(column, np.ndarray) and column.dtype.kind == "f"
            columns[name] = column if is_numeric else to_list(column)
    return RowBatch(batch.row_count, columns)


def _concatenate_batches(batches: list[RowBatch], required_names: Collection[str]) -> RowBatch:
    columns: dict[str, Column] = {}
    for name in dict.fromkeys(chain(required_names, *(batch.columns for batch in batches))):
        pieces = [batch.columns.get(name, [None] * batch.row_count) for batch in batches]
        arrays = [piece for piece in pieces if isinstance(piece, np.ndarray)]
        if arrays and len(arrays) == len(pieces):
            columns[name] = np.concatenate(arrays)
        else:
            columns[name] = [*to_list(piece) for piece in pieces]
    return RowBatch(sum(batch.row_count for batch in batches), columns)
