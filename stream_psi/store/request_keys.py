"""The idempotency keys of stored HTTP requests. Replicas share them, so a retry counts once."""

from collections.abc import Collection
from itertools import batched

from sqlalchemy import Connection, bindparam, delete, insert, select
from sqlalchemy.exc import IntegrityError

from stream_psi import limits
from stream_psi.store.schema import request_keys
from stream_psi.streaming.offsets import OffsetConflictError

_KEYS_PER_QUERY = 500
_SELECT_KEYS = select(request_keys.c.key).where(
    request_keys.c.monitor == bindparam("monitor"),
    request_keys.c.key.in_(bindparam("keys", expanding=True)),
)
_INSERT_KEYS = insert(request_keys)


def find_stored_keys(connection: Connection, monitor: str, keys: Collection[str]) -> set[str]:
    """Return those of `keys` that are stored for `monitor`."""
    return {
        *connection.scalars(_SELECT_KEYS, {"monitor": monitor, "keys": chunk})
        for chunk in batched(keys, _KEYS_PER_QUERY, strict=False)
    }


def insert_keys(connection: Connection, monitor: str, keys: Collection[str], now_ms: int) -> None:
    """Store `keys` in the transaction that stores their requests' counts.

    Args:
        connection: A write transaction.
        monitor: The monitor's name.
        keys: The idempotency keys.
        now_ms: The processing time.

    Raises:
        OffsetConflictError: Another replica has stored one of them. The transaction must roll back.
    """
    if not keys:
        return
    # Sorted, so that two transactions with common keys cannot deadlock.
    rows = [{"monitor": monitor, "key": key, "stored_ms": now_ms} for key in sorted(keys)]
    try:
        connection.execute(_INSERT_KEYS, rows)
    except IntegrityError:
        raise OffsetConflictError("another replica stored a request with the same key") from None


def delete_expired_keys(connection: Connection, monitor: str, now_ms: int) -> None:
    """Delete the keys of `monitor` that are older than the idempotency window."""
    is_expired = request_keys.c.stored_ms < now_ms - limits.IDEMPOTENCY_WINDOW_MS
    connection.execute(delete(request_keys).where(request_keys.c.monitor == monitor, is_expired))
