"""Deleting what `store.retention` no longer covers."""

from collections.abc import Collection
from logging import INFO
from typing import Any

from sqlalchemy import Connection, Row, delete, exists, select, tuple_

from stream_psi import limits
from stream_psi.logs import log_event
from stream_psi.store.schema import (
    METADATA,
    accumulators,
    documents,
    explanations,
    request_keys,
    results,
    streams,
    window_stores,
)
from stream_psi.store.sql_window_store import get_window_store_id
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.state import StreamState

_SELECT_STREAMS = select(
    streams.c.id,
    streams.c.monitor,
    streams.c.baseline_id,
    streams.c.tended_ms,
    streams.c.retention_ms,
).order_by(streams.c.claimed_ms)


def prune_monitor(
    connection: Connection, spec: MonitorSpec, state: StreamState, now_ms: int
) -> None:
    """Delete a running monitor's expired results, also those of its earlier streams and windows.

    Args:
        connection: The checkpoint's transaction, which holds the stream's lock.
        spec: The monitor.
        state: Its state. `pruned_ms` is set to `now_ms`.
        now_ms: The current time.
    """
    state.pruned_ms = now_ms
    windows = {
        get_window_store_id(spec, name): state.windows[spec.get_window_id(name)]
        for name in spec.windows
    }
    for store_id, window in windows.items():
        excess_count = window.closed_batch_count - limits.MAX_BATCH_REPORTS
        if excess_count > 0:
            is_excess = (results.c.book_id == store_id) & (results.c.position <= excess_count)
            connection.execute(delete(results).where(is_excess))
    if state.watermark_ms is None or state.max_event_time_ms is None:
        return
    all_store_ids = set(
        connection.scalars(
            select(window_stores.c.id)
            .join(streams, streams.c.id == window_stores.c.stream_id)
            .where(streams.c.monitor == spec.name)
        )
    )
    # An idle topic's watermark follows the clock, and a clock that jumps must not delete results.
    cutoff_ms = min(state.watermark_ms, state.max_event_time_ms) - spec.retention_ms
    # The latest result stays, as does the one behind the alert level, which a new policy rescores.
    current_keys = [
        (store_id, key)
        for store_id, window in windows.items()
        for key in {window.latest_key, window.evaluated_key}
        if key
    ]
    connection.execute(
        delete(results).where(
            results.c.book_id.in_(all_store_ids),
            results.c.end_ms < cutoff_ms,
            tuple_(results.c.book_id, results.c.key).not_in(current_keys),
        )
    )
    has_result = exists().where(
        results.c.book_id == explanations.c.book_id, results.c.key == explanations.c.key
    )
    connection.execute(
        delete(explanations).where(explanations.c.book_id.in_(all_store_ids), ~has_result)
    )
    if retired_store_ids := all_store_ids - windows.keys():
        connection.execute(
            delete(accumulators).where(
                accumulators.c.book_id.in_(retired_store_ids),
                accumulators.c.arrived_ms.between(1, now_ms - spec.retention_ms),
            )
        )


def prune_store(
    store: StateStore, configured: Collection[str], retention_ms: int, now_ms: int
) -> None:
    """Delete retired monitors, replaced streams that hold no result, and their baselines.

    Only a stream that nothing has counted into for its whole retention is deleted, so other
    services and `Monitor`s may share the store.

    Args:
        store: A store whose schema is current.
        configured: This service's monitors, including those that cannot be loaded.
        retention_ms: The retention of a stream that has not recorded its own.
        now_ms: The current time.

    Raises:
        StoreUnavailableError: The store cannot be reached.
    """
    with store.database.begin_read() as connection:
        expired = _find_expired_streams(connection, configured, retention_ms, now_ms)
    for stream in expired:
        # One transaction each keeps checkpoints waiting briefly. The exclusive lock keeps a
        # starting monitor from registering the baseline while it is being deleted.
        with store.database.begin_exclusive() as connection:
            locked = _SELECT_STREAMS.where(streams.c.id == stream.id).with_for_update()
            if connection.execute(locked).first() != stream:
                continue
            _delete_stream(connection, stream)
        log_event(INFO, "stream_deleted", monitor=stream.monitor, baseline=stream.baseline_id)


def _find_expired_streams(
    connection: Connection, configured: Collection[str], retention_ms: int, now_ms: int
) -> list[Row[Any]]:
    rows = connection.execute(_SELECT_STREAMS).all()
    inactive = [row for row in rows if row.tended_ms < now_ms - (row.retention_ms or retention_ms)]
    inactive_ids = {row.id for row in inactive}
    live_monitors = {*configured, *(row.monitor for row in rows if row.id not in inactive_ids)}
    latest_ids = {row.monitor: row.id for row in rows}
    return [
        row
        for row in inactive
        if row.monitor not in live_monitors
        or not (row.id == latest_ids[row.monitor] or _has_results(connection, row.id))
    ]


def _has_results(connection: Connection, stream_id: str) -> bool:
    store_ids = select(window_stores.c.id).where(window_stores.c.stream_id == stream_id)
    return bool(connection.scalar(select(exists().where(results.c.book_id.in_(store_ids)))))


def _delete_stream(connection: Connection, stream: Row[Any]) -> None:
    is_own_store = window_stores.c.stream_id == stream.id
    store_ids = select(window_stores.c.id).where(is_own_store)
    for table in METADATA.tables.values():
        if "book_id" in table.c:
            connection.execute(delete(table).where(table.c.book_id.in_(store_ids)))
    connection.execute(delete(window_stores).where(is_own_store))
    connection.execute(delete(streams).where(streams.c.id == stream.id))
    is_used = exists().where(streams.c.baseline_id == stream.baseline_id)
    connection.execute(delete(documents).where(documents.c.id == stream.baseline_id, ~is_used))
    has_streams = exists().where(streams.c.monitor == stream.monitor)
    connection.execute(
        delete(request_keys).where(request_keys.c.monitor == stream.monitor, ~has_streams)
    )
