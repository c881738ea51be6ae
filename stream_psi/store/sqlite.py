"""The SQLite backend: one file in WAL mode, shared by the processes of one machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event

from stream_psi.timeouts import Timeouts


class SqliteBackend:
    """Implements `database.Backend`.

    Args:
        file: The database file. The first connection creates it.
        read_only: Makes every connection refuse writes.
        timeouts: The source of `store_lock_s`.
    """

    def __init__(self, file: Path, read_only: bool, timeouts: Timeouts) -> None:
        self.name = str(file)
        self.engine = create_engine(
            URL.create("sqlite", database=str(file)),
            # The driver's implicit BEGIN is off, so that `begin` decides when the lock is taken.
            connect_args={"timeout": timeouts.store_lock_s, "isolation_level": None},
            # With a bounded pool, writers that wait for the lock would leave none for a scrape.
            max_overflow=-1,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", self._configure_connection)
        self._file = file
        self._wal_index = Path(f"{file}-shm")
        self._read_only = read_only
        # A power failure can undo the last commits. Counts and offsets are undone together, so
        # Kafka's records are simply read again.
        self._synchronous = "NORMAL"
        self._file_inode: int | None = None
        self._wal_index_inode: int | None = None
        self._inode_lock = Lock()

    @contextmanager
    def begin(self, mode: str) -> Iterator[Connection]:
        """Open a transaction. Any `mode` but "read" takes the database's one write lock."""
        self._detect_replaced_file()
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
            if self._file_inode is None or self._wal_index_inode is None:
                self._detect_replaced_file()  # Connecting may have created the files.
            yield connection

    def enable_durable_commits(self) -> None:
        """Sync the log to disk at each later commit."""
        self._synchronous = "FULL"
        self.engine.dispose()

    def _configure_connection(self, connection: Any, _record: object) -> None:
        connection.execute("PRAGMA query_only=ON" if self._read_only else "PRAGMA journal_mode=WAL")
        connection.execute(f"PRAGMA synchronous={self._synchronous}")

    def _detect_replaced_file(self) -> None:
        """Reconnect if the file was deleted: open connections would go on writing to it."""
        with self._inode_lock:
            if self._file_inode not in (None, _get_inode(self._file)):
                # While another process has the old WAL index open, SQLite would reuse it.
                if self._wal_index_inode == _get_inode(self._wal_index):
                    self._wal_index.unlink(missing_ok=True)
                self.engine.dispose()
            self._file_inode = _get_inode(self._file)
            self._wal_index_inode = _get_inode(self._wal_index)


def _get_inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None
