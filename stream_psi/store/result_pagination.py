"""Keyset pagination over one window store's results, in short transactions and bounded memory."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, inspect, select, tuple_

from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data import timezones
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.result import WindowResult
from stream_psi.drift.scorer import Status
from stream_psi.store import serde
from stream_psi.store.explanations import read_explanations
from stream_psi.store.official_results import find_superseded_keys
from stream_psi.store.schema import explanations, results, streams, window_stores
from stream_psi.store.state_store import StateStore

MAX_PAGE_SIZE = 100
_MAX_PAGE_COUNTS = 2**20  # Bounds a page's memory when results have many segments and bins.


def list_window_stores(
    store: StateStore, monitor: str | None = None, window: str | None = None
) -> list[Any]:
    """Return the window stores of `monitor` and `window`, newest stream first. None means all."""
    query = (
        select(window_stores.c.id, window_stores.c.name, streams.c.monitor, streams.c.timezone)
        .add_columns(streams.c.baseline_id, streams.c.policy_version)
        .join(streams, streams.c.id == window_stores.c.stream_id)
        .order_by(streams.c.claimed_ms.desc(), window_stores.c.name)
    )
    with store.database.begin_read() as connection:
        rows = connection.execute(query).all()
    return [row for row in rows if monitor in (None, row.monitor) and window in (None, row.name)]


def read_baseline(store: StateStore, window_store: Any) -> FrozenBaseline:
    """Return the baseline of `window_store`, a row of `list_window_stores` on `store`."""
    with store.database.begin_read() as connection:
        scorer = store.get_scorer(connection, window_store.baseline_id, window_store.policy_version)
    return scorer.baseline


def read_window_store(
    store: StateStore,
    window_store: Any,
    order_column: Any,
    after: int | None,
    through: int | None,
    oldest_first: bool,
) -> Iterator[MonitorResult]:
    """Yield the results with `after < order_column <= through`, one page at a time.

    Args:
        store: The store to read.
        window_store: A row of `list_window_stores`.
        order_column: The column of the results table to sort by.
        after: Exclusive lower bound, or None.
        through: Inclusive upper bound, or None.
        oldest_first: Whether the order is ascending.
    """
    layout = read_baseline(store, window_store).layout
    count_limit = _MAX_PAGE_COUNTS // (layout.segment_count * layout.width) + 1
    page_size = 1  # It grows, because most searches and merges need only the first few results.
    order = (order_column, results.c.position)
    query = (
        select(order_column.label("sort_key"), results.c.position, results.c.key, results.c.content)
        .where(results.c.book_id == window_store.id)
        .order_by(*(column.asc() if oldest_first else column.desc() for column in order))
    )
    if after is not None:
        query = query.where(order_column > after)
    if through is not None:
        query = query.where(order_column <= through)
    page_query = query
    while True:
        with store.database.begin_read() as connection:
            rows = connection.execute(page_query.limit(page_size)).all()
            page = _decode_page(store, connection, window_store, rows)
        yield from page
        if len(rows) < page_size:
            return
        page_size = min(4 * page_size, count_limit, MAX_PAGE_SIZE)
        last = tuple_(rows[-1].sort_key, rows[-1].position)
        page_query = query.where(tuple_(*order) > last if oldest_first else tuple_(*order) < last)


def _decode_page(
    store: StateStore, connection: Connection, window_store: Any, rows: Any
) -> list[MonitorResult]:
    results_by_key = {row.key: serde.deserialize_result(row.content) for row in rows}
    superseded_keys = find_superseded_keys(connection, window_store.id, results_by_key)
    timezone = timezones.get_timezone(window_store.timezone)
    paged_keys = {key for key, result in results_by_key.items() if _has_raised_page(result)}
    # A store of schema version 1 that is opened read-only has no explanations.
    if paged_keys and not inspect(connection).has_table(explanations.name):
        paged_keys.clear()
    page = []
    for key, result in results_by_key.items():
        scorer = store.get_scorer(connection, window_store.baseline_id, result.policy_version)
        answers = read_explanations(connection, window_store.id, key) if key in paged_keys else {}
        page.append(
            MonitorResult(
                window_store.monitor,
                window_store.name,
                timezone,
                scorer,
                result,
                in_force=key not in superseded_keys,
                explanations=answers,
            )
        )
    return page


def _has_raised_page(result: WindowResult) -> bool:
    return result.max_raised_level is not None and result.max_raised_level.max() == Status.PAGE
