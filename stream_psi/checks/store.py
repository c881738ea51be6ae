"""Whether the service could use the store, and which baselines the store has in force."""

import os
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection, NullPool, create_engine, func, select
from sqlalchemy.exc import DBAPIError

from stream_psi.checks.baseline_change import ActiveBaseline, read_active_baselines
from stream_psi.checks.result import CheckResult
from stream_psi.errors import InputError
from stream_psi.store import migrations
from stream_psi.store.database import Database, StoreUnavailableError
from stream_psi.store.schema import streams


@dataclass(frozen=True, slots=True)
class StoreCheck:
    """The result of `check_store`, with the baseline that each monitor last ran with."""

    result: CheckResult
    active_baselines: dict[str, ActiveBaseline] = field(default_factory=dict)


def check_store(url: str, monitors: Collection[str]) -> StoreCheck:
    """Check the store without creating a file or a table.

    Args:
        url: The value of `store.url`.
        monitors: The names whose active baselines to read.
    """
    try:
        with closing(Database(url)) as database, _connect(database) as connection:
            version = None
            if connection:
                version = migrations.read_stored_version(connection, database.name)
            if connection and not database.file:
                _validate_privileges(connection, database.name, version)
            if not (connection and version):
                text = f"store {database.name}: not created yet; the first run creates it"
                return StoreCheck(CheckResult.ok(text))
            text = f"store {database.name}: schema version {version}"
            if version < migrations.get_latest_version():
                text += "; the next run upgrades it"
            return StoreCheck(CheckResult.ok(text), read_active_baselines(connection, monitors))
    except StoreUnavailableError as error:
        text = f"store.url: {error}; check the host, the database and the credentials"
        return StoreCheck(CheckResult.error(text))
    except InputError as error:
        return StoreCheck(CheckResult.error(error))


@contextmanager
def _connect(database: Database) -> Iterator[Connection | None]:
    """Yield a read-only connection, or None for a SQLite file that does not exist yet."""
    file = database.file
    if file is None:
        with database.begin_read() as connection:
            yield connection
        return
    _validate_file_access(file)
    if not file.exists():
        yield None
        return
    # Even a reader creates the WAL files. If there are none, no service has the store open.
    mode = "mode=ro" if Path(f"{file.resolve()}-wal").exists() else "immutable=1"
    uri = f"{file.resolve().as_uri()}?{mode}"
    engine = create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True), poolclass=NullPool
    )
    try:
        with engine.connect() as connection:
            yield connection
    except DBAPIError as error:
        raise InputError(f"store.url: {file}: {error.orig}; name another file") from None


def _validate_file_access(file: Path) -> None:
    if not (file.parent.is_dir() and os.access(file.parent, os.W_OK | os.X_OK)):
        raise InputError(
            f"store.url: the directory of {file} does not exist or is not writable; "
            "create it, or choose another"
        )
    if file.exists() and not (file.is_file() and os.access(file, os.R_OK | os.W_OK)):
        raise InputError(
            f"store.url: {file} is not a file that this user can write; "
            "change its owner, or choose another"
        )


def _validate_privileges(connection: Connection, name: str, version: int | None) -> None:
    if connection.scalar(select(func.pg_is_in_recovery())):
        raise InputError(f"store.url: {name}: it is a read-only standby; name the primary")
    if version is None:
        privilege = func.has_schema_privilege(func.current_schema(), "CREATE")
        cause = "this user cannot create the tables; grant CREATE on the schema"
    else:
        privilege = func.has_table_privilege(streams.name, "UPDATE")
        cause = "this user cannot write the tables; grant SELECT, INSERT, UPDATE and DELETE on them"
    if not connection.scalar(select(privilege)):
        raise InputError(f"store.url: {name}: {cause}")
