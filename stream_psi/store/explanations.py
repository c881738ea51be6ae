"""Requests to explain a page, and their answers.

A request is written in the transaction that stores the page, so no crash loses it. A replica
leases the requests of one window at a time, so each is answered once.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec
import numpy as np
from sqlalchemy import ColumnElement, Connection, and_, case, func, select, update

from stream_psi.baselines.model import ALL_SEGMENT, FrozenBaseline
from stream_psi.drift.explanation import Explanation
from stream_psi.drift.result import WindowResult
from stream_psi.drift.scorer import Status
from stream_psi.store.database import upsert
from stream_psi.store.schema import explanations

type Subject = tuple[str, str]  # A segment and a feature.


class ResultKey(NamedTuple):
    """Identifies one stored result."""

    window_store_id: str
    key: str


def request_explanations(
    connection: Connection,
    window_store_id: str,
    baseline: FrozenBaseline,
    key: str,
    result: WindowResult,
) -> None:
    """Add a request for each feature that `result` raised to `page`, unless it has one.

    Args:
        connection: The transaction that stores `result`.
        window_store_id: The window store that holds it.
        baseline: Supplies the names of segments and features.
        key: The result's key.
        result: The result.
    """
    if result.max_raised_level is None:
        return
    rows = [
        {
            "book_id": window_store_id,
            "key": key,
            "segment": baseline.segments[segment_index],
            "feature": baseline.feature_names[feature_index],
            "end_ms": result.end_ms or 0,
            "lease_until_ms": 0,
            "content": None,
        }
        for segment_index, feature_index in np.argwhere(result.max_raised_level == Status.PAGE)
    ]
    upsert(connection, explanations, rows, replace=False)


def list_open_requests(
    connection: Connection, window_store_ids: Collection[str], now_ms: int
) -> list[ResultKey]:
    """Return the results of these windows that have unleased requests.

    Those with a page on all rows come first, as a notification leads with them; then the newest.

    Args:
        connection: An open transaction.
        window_store_ids: The window stores to search.
        now_ms: A lease that ended before this time has expired.
    """
    is_all_rows = case((explanations.c.segment == ALL_SEGMENT, 1), else_=0)
    query = (
        select(explanations.c.book_id, explanations.c.key)
        .where(explanations.c.lease_until_ms < now_ms, explanations.c.book_id.in_(window_store_ids))
        .group_by(explanations.c.book_id, explanations.c.key)
        .order_by(func.max(is_all_rows).desc(), func.max(explanations.c.end_ms).desc())
    )
    return [ResultKey(*row) for row in connection.execute(query)]


def lease_requests(
    connection: Connection, result_key: ResultKey, now_ms: int, until_ms: int
) -> list[Subject]:
    """Lease a result's open requests. The list is empty if another replica was first.

    Args:
        connection: A write transaction.
        result_key: The result.
        now_ms: A lease that ended before this time has expired.
        until_ms: The end of the new lease.
    """
    statement = (
        update(explanations)
        .where(_match_result(result_key), explanations.c.lease_until_ms < now_ms)
        .values(lease_until_ms=until_ms)
        .returning(explanations.c.segment, explanations.c.feature)
    )
    return sorted((row.segment, row.feature) for row in connection.execute(statement))


def store_explanations(
    connection: Connection, result_key: ResultKey, answers: Mapping[Subject, Explanation]
) -> None:
    """Store `answers` to the leased requests of `result_key`, in the transaction `connection`."""
    for (segment, feature), explanation in answers.items():
        connection.execute(
            update(explanations)
            .where(_match_result(result_key), explanations.c.content.is_(None))
            .where(explanations.c.segment == segment, explanations.c.feature == feature)
            .values(lease_until_ms=None, content=msgspec.json.encode(explanation).decode())
        )


def read_explanations(
    connection: Connection, window_store_id: str, key: str
) -> dict[Subject, Explanation]:
    """Return the explanations that are stored with the result `key` of `window_store_id`."""
    return _read(connection, _match_result(ResultKey(window_store_id, key)))


def read_latest_explanations(
    connection: Connection, window_store_id: str
) -> dict[Subject, Explanation]:
    """Return the explanation of each feature's newest page, unless that is still unanswered."""
    other = explanations.alias()
    latest_end_ms = select(func.max(other.c.end_ms)).where(
        other.c.book_id == explanations.c.book_id,
        other.c.segment == explanations.c.segment,
        other.c.feature == explanations.c.feature,
    )
    is_latest = explanations.c.end_ms == latest_end_ms.scalar_subquery()
    return _read(connection, and_(explanations.c.book_id == window_store_id, is_latest))


def _match_result(result_key: ResultKey) -> ColumnElement[bool]:
    return and_(
        explanations.c.book_id == result_key.window_store_id, explanations.c.key == result_key.key
    )


def _read(connection: Connection, condition: ColumnElement[bool]) -> dict[Subject, Explanation]:
    query = select(explanations).where(condition, explanations.c.content.is_not(None))
    return {
        (row.segment, row.feature): msgspec.json.decode(row.content, type=Explanation)
        for row in connection.execute(query)
    }
