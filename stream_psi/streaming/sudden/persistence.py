"""A sudden window's values in its window store. Keys and field names are stored: keep them."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct, field, structs

from stream_psi.baselines.history_spans import HistoryBlock
from stream_psi.drift.sudden_evidence import SuddenEvidence, VolumeStatus
from stream_psi.streaming.sudden.history import History
from stream_psi.streaming.sudden.state import NO_INDEX, OPEN_END, DetectorState
from stream_psi.streaming.window_store import InMemoryWindowStore

_MAX_STALL_INTERVALS = 50


class SuddenState(Struct):
    """What each step reads and writes. The history and the panes are separate values."""

    detector: DetectorState = field(default_factory=DetectorState.create_initial)
    chunk_ids: list[int] = []  # Of the PaneBuffer.
    result_indices: list[int] = []  # Of the stored results that a replay can still restate.
    last_scored_index: int = NO_INDEX  # The last step that had `min_rows` in some span.
    history_days: int = 0
    stall_intervals_ms: list[tuple[int, int]] = []  # Disjoint and ascending.
    volume: VolumeStatus | None = None

    @property
    def evidence(self) -> tuple[SuddenEvidence, ...]:
        """The evidence of all that is paging."""
        incidents = self.detector.current.incidents
        return tuple(each.evidence for each in incidents if each.release_index == OPEN_END)

    def record_stalls(self, intervals_ms: Iterable[tuple[int, int]]) -> None:
        """Add intervals of a frozen timestamp, and join those that overlap."""
        joined_ms: list[tuple[int, int]] = []
        for start_ms, end_ms in sorted([*intervals_ms, *self.stall_intervals_ms]):
            if joined_ms and start_ms <= joined_ms[-1][1]:
                joined_ms[-1] = (joined_ms[-1][0], max(joined_ms[-1][1], end_ms))
            else:
                joined_ms.append((start_ms, end_ms))
        self.stall_intervals_ms = joined_ms[-_MAX_STALL_INTERVALS:]


def load_state(store: InMemoryWindowStore) -> SuddenState:
    return msgspec.convert(store.get_value("state") or {}, SuddenState)


def save_state(store: InMemoryWindowStore, state: SuddenState) -> None:
    store.put_value("state", msgspec.to_builtins(state))


def load_history(store: InMemoryWindowStore) -> tuple[History, HistoryBlock | None] | None:
    """Return a detector's `previous_history` and `latest_block`, or None if none was saved."""
    if (value := store.get_value("history")) is None:
        return None
    blocks = [HistoryBlock(**fields) for fields in value["previous"]]
    return blocks, HistoryBlock(**value["latest"]) if value["latest"] else None


def save_history(
    store: InMemoryWindowStore, previous: History, latest: HistoryBlock | None
) -> None:
    value: dict[str, Any] = {"previous": list(map(structs.asdict, previous))}
    store.put_value("history", value | {"latest": latest and structs.asdict(latest)})


def load_row_counts(store: InMemoryWindowStore, is_inherited: bool = False) -> dict[int, int]:
    """Return the hourly row counts of this stream, or those inherited from the ones before it."""
    return dict(store.get_value("inherited hours" if is_inherited else "hours") or ())


def save_row_counts(
    store: InMemoryWindowStore, row_counts: dict[int, int], is_inherited: bool = False
) -> None:
    store.put_value("inherited hours" if is_inherited else "hours", list(row_counts.items()))
