"""The PostgreSQL backend. Every wait is bounded, whether the server, network or a worker stalls.

No state outlives a transaction, so that PgBouncer may run in transaction mode: settings are
`SET LOCAL`, the advisory lock is transaction-scoped, and statements are not prepared.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, override

import psycopg
from psycopg.abc import RV, PQGen
from sqlalchemy import URL, Connection, create_engine, event, make_url
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from stream_psi.errors import InputError
from stream_psi.timeouts import DEFAULT_TIMEOUTS, Timeouts

_TAKE_SCHEMA_LOCK = "SELECT pg_advisory_xact_lock(1347635505)"
_WRITER_APPLICATION_NAME = "stream-psi writer"
_NETWORK_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 20_000,
}


class PostgresqlBackend:
    """Implements `database.Backend`.

    Args:
        url: A postgresql:// URL. Its query parameters override the network timeouts.
        timeouts: The source of the `store_*` timeouts.

    Raises:
        InputError: The URL cannot be parsed.
    """

    def __init__(self, url: str, timeouts: Timeouts) -> None:
        server = _parse_url(url)
        self.name = server.set(query={}).render_as_string(hide_password=True)
        network = {
            key: value for key, value in _NETWORK_DEFAULTS.items() if key not in server.query
        }
        self.engine = create_engine(
            server.set(drivername="postgresql+psycopg"),
            connect_args=network | {"prepare_threshold": None},
            pool_pre_ping=True,
            hide_parameters=True,
        )
        event.listen(self.engine, "do_connect", self._connect)
        event.listen(self.engine, "handle_error", _disconnect_from_standby)
        self._timeouts = timeouts

    @contextmanager
    def begin(self, mode: str) -> Iterator[Connection]:
        """Open a transaction. `mode` is "read", "write", or "exclusive" for the schema lock."""
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(self._format_settings(mode))
                if mode == "exclusive":
                    connection.exec_driver_sql(_TAKE_SCHEMA_LOCK)
                yield connection
        except DBAPIError as error:
            if isinstance(error.orig, psycopg.errors.LockNotAvailable):
                self._terminate_abandoned_writers()
            raise

    def _connect(self, _dialect: object, _record: object, args: Any, options: Any) -> Any:
        connection = _TimeoutConnection.connect(*args, **options)
        connection.response_timeout_s = self._timeouts.store_response_s
        return connection

    def _format_settings(self, mode: str) -> str:
        idle_s = self._timeouts.store_idle_transaction_s
        idle_timeout = f"SET LOCAL idle_in_transaction_session_timeout='{idle_s}s'"
        if mode == "read":
            return f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {idle_timeout}"
        # A worker that has waited for a row lock must see what the lock's holder wrote.
        return (
            f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {idle_timeout}; "
            f"SET LOCAL lock_timeout='{self._timeouts.store_lock_s}s'; "
            f"SET LOCAL application_name='{_WRITER_APPLICATION_NAME}'"
        )

    def _terminate_abandoned_writers(self) -> None:
        """End the transactions of workers that stopped during or just after a pipeline.

        psycopg writes several rows in pipeline mode. The server's idle timeout does not run then,
        so such a transaction would hold its locks for as long as its socket is open.
        """
        with suppress(SQLAlchemyError), self.engine.begin() as connection:
            connection.exec_driver_sql(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname = current_database() AND usename = session_user "
                f"AND application_name = '{_WRITER_APPLICATION_NAME}' "
                "AND wait_event_type = 'Client' "
                f"AND state_change < now() - interval '{self._timeouts.store_idle_transaction_s}s'"
            )


class _TimeoutConnection(psycopg.Connection[Any]):
    """Bounds each response: TCP timeouts do not detect a frozen server or a stalled proxy."""

    response_timeout_s = DEFAULT_TIMEOUTS.store_response_s

    @override
    def wait(self, gen: PQGen[RV], *args: Any, **options: Any) -> RV:
        return super().wait(self._apply_deadline(gen), *args, **options)

    def _apply_deadline(self, steps: PQGen[RV]) -> PQGen[RV]:
        deadline = time.monotonic() + self.response_timeout_s
        try:
            wait_request = next(steps)
            # psycopg resumes this generator ten times a second, even if no data arrives.
            while time.monotonic() < deadline:
                wait_request = steps.send((yield wait_request))
        except StopIteration as stop:
            result: RV = stop.value
            return result
        self.pgconn.finish()
        raise psycopg.OperationalError(
            f"the server gave no answer for {self.response_timeout_s:g} s"
        )


def _disconnect_from_standby(context: ExceptionContext) -> None:
    """A connection made during a failover may stay on a standby; a new one finds the primary."""
    if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
        context.is_disconnect = True


def _parse_url(text: str) -> URL:
    # The rest of a password with a bare @ would be parsed as the host, and shown in messages.
    if text.partition("//")[2].partition(":")[2].count("@") > 1:
        raise InputError("store.url has a second @; write an @ in the password as %40")
    try:
        return make_url(text)
    except ArgumentError, ValueError:
        raise InputError(
            "store.url cannot be read; it must be postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "or for several hosts "
            "postgresql://USER:PASSWORD@/DATABASE?host=HOST:PORT&host=HOST:PORT"
        ) from None
