"""What a sudden window keeps through a refit: its open pages and, if needed, its history."""

from collections.abc import Iterator
from copy import deepcopy, replace
from functools import reduce

import numpy as np

from stream_psi.baselines.diff import diff_baselines
from stream_psi.baselines.history_indicators import Indicators
from stream_psi.baselines.history_spans import HistoryBlock
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.streaming.sudden import persistence
from stream_psi.streaming.sudden.history import History
from stream_psi.streaming.sudden.state import OPEN_END, Incident
from stream_psi.streaming.window_store import InMemoryWindowStore

type Cell = tuple[int, int]  # A segment's index and a feature's index.


def inherit_values(
    previous_store: InMemoryWindowStore,
    previous_baseline: FrozenBaseline,
    store: InMemoryWindowStore,
    baseline: FrozenBaseline,
    initial_history: History,
) -> None:
    """Copy the state of each segment and feature whose reference is equivalent in both baselines.

    Args:
        previous_store: The window's store in the replaced stream.
        previous_baseline: That stream's baseline.
        store: The window's store in the replacing stream. After a rollback it is not empty.
        baseline: That stream's baseline.
        initial_history: The history that `baseline` carries.
    """
    previous_indicators = Indicators(previous_baseline)
    indicators = Indicators(baseline)
    cells = dict(_match_cells(previous_baseline, baseline))
    cells = {old: new for old, new in cells.items() if new[0] < indicators.segment_count}

    previous_state = persistence.load_state(previous_store)
    incidents = [
        _convert_incident(incident, cells[incident.cell], previous_indicators, indicators)
        for incident in previous_state.detector.current.incidents
        if incident.release_index == OPEN_END and incident.cell in cells
    ]
    state = persistence.load_state(store)
    state.record_stalls(previous_state.stall_intervals_ms)
    detector = state.detector
    for progress in (detector.current, detector.day_start, detector.previous_day_start):
        progress.incidents = deepcopy(incidents)
    persistence.save_state(store, state)

    row_counts = persistence.load_row_counts(previous_store, is_inherited=True)
    row_counts |= persistence.load_row_counts(previous_store)
    persistence.save_row_counts(store, row_counts, is_inherited=True)

    stored_history = persistence.load_history(previous_store)
    if stored_history and not persistence.load_history(store):
        blocks = [*stored_history[0], *filter(None, stored_history[1:])]
        empty = HistoryBlock.create_empty(previous_indicators)
        previous_block = reduce(HistoryBlock.merge, blocks, empty)
        # A baseline's own history is newer, and is on exactly its bins.
        cells = {old: new for old, new in cells.items() if not baseline.features[new[1]].history}
        if cells and blocks:
            block = _convert_block(previous_block, cells, previous_indicators, indicators)
            persistence.save_history(store, [block, *initial_history], None)


def _match_cells(previous: FrozenBaseline, baseline: FrozenBaseline) -> Iterator[tuple[Cell, Cell]]:
    old_indices = diff_baselines(previous, baseline).old_indices
    for segment, feature in np.argwhere(old_indices >= 0).tolist():
        old_cell = divmod(int(old_indices[segment, feature]), previous.layout.feature_count)
        yield old_cell, (segment, feature)


def _list_labels(indicators: Indicators, feature: int) -> list[str]:
    indices = indicators.feature_slices[feature]
    return [indicators.format_label(index) for index in range(indices.start, indices.stop)]


def _match_indicators(
    previous: Indicators, old_feature: int, indicators: Indicators, feature: int
) -> dict[int, int]:
    """Map old indicators to new ones: by label, or by position where numeric edges have moved."""
    old_labels = _list_labels(previous, old_feature)
    labels = _list_labels(indicators, feature)
    old_start = previous.feature_slices[old_feature].start
    start = indicators.feature_slices[feature].start
    return {
        old_start + index: start + (labels.index(label) if label in labels else index)
        for index, label in enumerate(old_labels)
        if label in labels or len(labels) == len(old_labels)
    }


def _convert_incident(
    incident: Incident, cell: Cell, previous: Indicators, indicators: Indicators
) -> Incident:
    segment, feature = cell
    bin_index = min(incident.evidence.bin_index, int(indicators.layout.bin_counts[feature]) - 1)
    matches = _match_indicators(previous, incident.cell[1], indicators, feature)
    evidence = replace(
        incident.evidence, segment_index=segment, feature_index=feature, bin_index=bin_index
    )
    indicator = matches.get(
        incident.indicator, indicators.feature_slices[feature].start + bin_index
    )
    return replace(incident, evidence=evidence, indicator=indicator)


def _convert_block(
    source: HistoryBlock, cells: dict[Cell, Cell], previous: Indicators, indicators: Indicators
) -> HistoryBlock:
    block = HistoryBlock.create_empty(indicators)
    for old_cell, cell in cells.items():
        matches = _match_indicators(previous, old_cell[1], indicators, cell[1])
        size = len(_list_labels(indicators, cell[1]))
        if old_cell[0] >= previous.segment_count or len(set(matches.values())) < size:
            continue
        for target, values in ((block.low, source.low), (block.high, source.high)):
            target[:, :, cell[0], list(matches.values())] = values[:, :, old_cell[0], list(matches)]
        block.observed_days[:, *cell] = source.observed_days[:, *old_cell]
        block.variation[:, *cell] = source.variation[:, *old_cell]
    return replace(block, day_count=source.day_count)
