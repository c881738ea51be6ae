"""The one write of a running monitor. Its steps share a transaction, so a crash undoes them all:

1. Lock the stream, and advance its offsets if they are still where this worker started.
2. Merge the new counts.
3. Advance the watermark, score the complete windows, and update the alert levels.
4. Write, and commit.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from stream_psi.data import timezones
from stream_psi.drift.result import WindowResult
from stream_psi.drift.scorer import Scorer
from stream_psi.store.retention import prune_monitor
from stream_psi.store.schema import explanations, streams, window_stores
from stream_psi.store.sql_window_store import open_window_stores
from stream_psi.store.state_store import StateStore
from stream_psi.streaming import offsets, watermark
from stream_psi.streaming.accumulator import LocalAggregate
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.state import StreamState
from stream_psi.streaming.window_operator import WindowOperator

_PRUNE_INTERVAL_MS = timezones.MINUTE_MS


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A committed checkpoint.

    Args:
        state: The stream's state as it was stored.
        scorer: The scorer with the policy in force.
        results: The new results, each with its window's name.
    """

    state: StreamState
    scorer: Scorer
    results: list[tuple[str, WindowResult]]


def commit_checkpoint(
    store: StateStore,
    spec: MonitorSpec,
    aggregate: LocalAggregate,
    offset_ranges: Mapping[int, offsets.OffsetRange],
    end_offsets: watermark.EndOffsets,
    now_ms: int,
    previous_state: StreamState | None = None,
    leader_epochs: Mapping[int, int] | None = None,
    on_lock: Callable[[Connection], None] | None = None,
) -> Checkpoint:
    """Store counts together with the offsets that they cover.

    Args:
        store: The store.
        spec: The monitor.
        aggregate: The counts. It is consumed, also if the transaction fails.
        offset_ranges: By partition, the offsets that `aggregate` covers.
        end_offsets: The source's id and the end of every partition, for the watermark.
        now_ms: The current time.
        previous_state: The state that the caller last read. If the store or the topic has been
            recreated since, that is a conflict.
        leader_epochs: By partition, the Kafka leader epoch at the end of its range.
        on_lock: Runs first in the transaction, under the stream's lock.

    Raises:
        OffsetConflictError: A stored offset is not the start of its range. Nothing was stored.
        StoreUnavailableError: It is unknown whether the transaction was committed.
    """
    with store.lock_state(spec) as (connection, state, scorer):
        if on_lock:
            on_lock(connection)
        offsets.validate_source_identity(state, previous_state or state)
        offsets.advance_offsets(state, end_offsets.topic_id, offset_ranges, now_ms)
        state.leader_epochs.update(leader_epochs or {})
        stores = open_window_stores(connection, spec)
        operator = WindowOperator(spec, scorer, state, stores.__getitem__)
        operator.merge_aggregate(aggregate, now_ms)
        context = watermark.advance_watermark(state, end_offsets, spec.time.idle_after, now_ms)
        results = list(operator.fire_windows(context))
        for window_store in stores.values():
            window_store.flush()
        if results or abs(now_ms - state.pruned_ms) >= _PRUNE_INTERVAL_MS:
            prune_monitor(connection, spec, state, now_ms)
    return Checkpoint(state, scorer, results)


def read_checkpoint_versions(store: StateStore, specs: Sequence[MonitorSpec]) -> dict[str, int]:
    """Return, by stream id, a hash that changes whenever a snapshot of that stream would.

    Args:
        store: The store. One transaction reads all the streams.
        specs: The monitors. One that is not registered is left out.
    """
    stream_query = select(streams.c.id, streams.c.policy_version, streams.c.state).where(
        streams.c.id.in_([spec.stream_id for spec in specs])
    )
    # Every checkpoint changes the state. An explanation is stored between checkpoints.
    request_query = (
        select(window_stores.c.stream_id, func.count())
        .join(explanations, explanations.c.book_id == window_stores.c.id)
        .where(explanations.c.lease_until_ms.is_not(None))
        .group_by(window_stores.c.stream_id)
    )
    with store.database.begin_read() as connection:
        request_counts = {row[0]: row[1] for row in connection.execute(request_query)}
        rows = connection.execute(stream_query).all()
    return {row.id: hash((*row, request_counts.get(row.id))) for row in rows}
