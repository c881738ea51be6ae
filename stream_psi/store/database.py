"""Connections and transactions, the same for SQLite and PostgreSQL."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal, Protocol, cast

from sqlalchemy import Connection, Engine, Insert, Table
from sqlalchemy.exc import SQLAlchemyError
lazy from sqlalchemy.dialects.postgresql import insert as postgresql_insert
lazy from sqlalchemy.dialects.sqlite import insert as sqlite_insert

from stream_psi.config import SQLITE_URL_PREFIX
from stream_psi.errors import InputError
from stream_psi.store.sqlite import SqliteBackend
from stream_psi.timeouts import DEFAULT_TIMEOUTS, Timeouts
lazy from stream_psi.store.postgresql import PostgresqlBackend

type TransactionMode = Literal["read", "write", "exclusive"]

# SQLite's messages for a wrong path, a wrong file and missing permissions.
_PERMANENT_ERROR_TEXTS = ("unable to open", "not a database", "readonly")


class StoreUnavailableError(Exception):
    """The store could not be read or written. If this was a commit, its outcome is unknown."""

    @property
    def is_retryable(self) -> bool:
        """False if the SQLite path or file is wrong, so that no retry can succeed."""
        return not any(text in str(self) for text in _PERMANENT_ERROR_TEXTS)


class Backend(Protocol):
    """What differs between the two databases."""

    name: str
    engine: Engine

    def begin(self, mode: TransactionMode) -> AbstractContextManager[Connection]:
        """Open a transaction that commits when the block exits."""


class Database:
    """A connection pool. It is thread-safe, and connects on first use.

    Args:
        url: The value of `store.url`.
        read_only: Makes SQLite refuse writes.
        timeouts: The source of the `store_*` timeouts.

    Attributes:
        file: The SQLite file, or None for PostgreSQL.
        name: The file or the URL without its password, for messages.

    Raises:
        InputError: The URL is invalid, or the PostgreSQL driver is not installed.
    """

    def __init__(
        self, url: str, *, read_only: bool = False, timeouts: Timeouts = DEFAULT_TIMEOUTS
    ) -> None:
        self.file: Path | None = None
        self._backend: Backend
        if url.startswith(SQLITE_URL_PREFIX):
            # Not parsed as a URL, in which a directory's ? or % would have another meaning.
            self.file = Path(url.removeprefix(SQLITE_URL_PREFIX))
            self._backend = SqliteBackend(self.file, read_only, timeouts)
        else:
            try:
                self._backend = PostgresqlBackend(url, timeouts)
            except ImportError:
                raise InputError(
                    "store.url names PostgreSQL, which is an extra; run pip install '.[postgres]'"
                ) from None
        self.name = self._backend.name
        self._engine = self._backend.engine

    def begin_read(self) -> AbstractContextManager[Connection]:
        """Open a transaction that reads one snapshot and blocks no writer."""
        return self._begin("read")

    def begin_write(self) -> AbstractContextManager[Connection]:
        """Open a transaction that holds SQLite's write lock. In PostgreSQL, callers lock rows."""
        return self._begin("write")

    def begin_exclusive(self) -> AbstractContextManager[Connection]:
        """Open a write transaction for changes that have no row to lock, such as migrations."""
        return self._begin("exclusive")

    def enable_durable_commits(self) -> None:
        """Make later commits survive a power failure, as PostgreSQL's do by default."""
        if isinstance(self._backend, SqliteBackend):
            self._backend.enable_durable_commits()

    def close(self) -> None:
        """Close the idle connections. A later transaction opens new ones."""
        self._engine.dispose()

    @contextmanager
    def _begin(self, mode: TransactionMode) -> Iterator[Connection]:
        try:
            with self._backend.begin(mode) as connection:
                yield connection
        except (SQLAlchemyError, OSError) as error:
            cause = getattr(error, "orig", None) or error
            first_line = str(cause).strip().partition("\n")[0]
            raise StoreUnavailableError(f"{self.name}: {first_line}") from None


def upsert(
    connection: Connection, table: Table, rows: Sequence[dict[str, Any]], *, replace: bool = True
) -> None:
    """Insert rows whose primary keys may already exist.

    Args:
        connection: A write transaction.
        table: The table to insert into.
        rows: The values of each row by column key.
        replace: Whether an existing row is replaced or kept.
    """
    if rows:
        connection.execute(_build_upsert(connection.dialect.name, table, replace), rows)


@cache
def _build_upsert(dialect: str, table: Table, replace: bool) -> Insert:
    statement: Any = sqlite_insert(table) if dialect == "sqlite" else postgresql_insert(table)
    if not replace:
        return cast(Insert, statement.on_conflict_do_nothing())
    updates = {
        column: statement.excluded[column.key] for column in table.c if not column.primary_key
    }
    return cast(
        Insert, statement.on_conflict_do_update(index_elements=table.primary_key, set_=updates)
    )
