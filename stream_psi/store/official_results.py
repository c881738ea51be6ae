"""Which result of a period is the official one, where several streams of a monitor have one.

A stream with a new baseline reads the topic again, and scores periods that its predecessor has
already reported. The official result is that of the stream in force when the period ended. This is
decided on reading, so it needs no coordination between writers and holds for older stores too.
"""

from collections.abc import Mapping
from functools import cache

from sqlalchemy import Connection, select

from stream_psi.drift.result import WindowResult
from stream_psi.store import serde
from stream_psi.store.schema import results as results_table
from stream_psi.store.schema import streams, window_stores
from stream_psi.streaming.replacement import list_activation_times
from stream_psi.streaming.watermark import END_OF_TIME


def find_superseded_keys(
    connection: Connection, window_store_id: str, results: Mapping[str, WindowResult]
) -> set[str]:
    """Return the keys of `results` for whose period another stream has the official result.

    Args:
        connection: An open transaction.
        window_store_id: The window store that holds `results`.
        results: At most a few hundred results, by their `key` column.
    """

    @cache
    def read_activation_times(stream_id: str) -> list[int]:
        query = select(streams.c.state).where(streams.c.id == stream_id)
        state = serde.deserialize_state(connection.execute(query).scalar_one())
        return list_activation_times(state)

    def rank_result(stream_id: str, result: WindowResult) -> tuple[bool, int, int, str]:
        times_ms = read_activation_times(stream_id)
        end_ms = result.end_ms or 0
        last_ms = max((time_ms for time_ms in times_ms if time_ms <= end_ms), default=-END_OF_TIME)
        # An empty result yields to one with rows. Before any stream ran, the oldest stream wins.
        return result.row_count > 0, last_ms, -times_ms[0], stream_id

    windows = window_stores.join(streams, streams.c.id == window_stores.c.stream_id)
    own = connection.execute(
        select(streams.c.id, streams.c.monitor, window_stores.c.name)
        .select_from(windows)
        .where(window_stores.c.id == window_store_id)
    ).first()
    if own is None or not results:
        return set()
    other_results = connection.execute(
        select(streams.c.id, results_table.c.key, results_table.c.content)
        .select_from(windows.join(results_table, results_table.c.book_id == window_stores.c.id))
        .where(
            streams.c.monitor == own.monitor,
            streams.c.id != own.id,
            window_stores.c.name == own.name,
            results_table.c.key.in_(results),
        )
    ).all()
    superseded_keys = set()
    for stream_id, key, content in other_results:
        if key in superseded_keys:
            continue
        result = results[key]
        other = serde.deserialize_result(content)
        is_outranked = rank_result(stream_id, other) > rank_result(own.id, result)
        if is_outranked and _overlaps(result, other):
            superseded_keys.add(key)
    return superseded_keys


def _overlaps(result: WindowResult, other: WindowResult) -> bool:
    """Equal keys are not enough: each stream numbers its batches of rows from 1."""
    start_ms = max(result.start_ms or 0, other.start_ms or 0)
    return start_ms <= min(result.end_ms or 0, other.end_ms or 0)
