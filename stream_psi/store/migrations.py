"""The schema version, and the migration from each released version to the next."""

import secrets
from collections.abc import Callable

from sqlalchemy import Connection, delete, insert, inspect, select, update
from sqlalchemy.schema import CreateColumn

from stream_psi.errors import InputError
from stream_psi.store import schema
from stream_psi.store.schema import accumulators, store_metadata, streams

_VERSION_1_SUM_POSITION = -(2**62)


def _migrate_to_version_2(connection: Connection) -> None:
    for table in (schema.window_values, schema.explanations, schema.request_keys):
        table.create(connection)
    for column in (streams.c.retention_ms, accumulators.c.slice_counts):
        definition = CreateColumn(column).compile(connection)
        connection.exec_driver_sql(f"ALTER TABLE {column.table.name} ADD COLUMN {definition}")
    # Version 1 kept sliding sums among the accumulators. They are rebuilt from the panes.
    connection.execute(
        delete(accumulators).where(accumulators.c.position == _VERSION_1_SUM_POSITION)
    )


# STEPS[0] migrates version 1 to 2, and so on. A new store is created at the latest version.
STEPS: list[Callable[[Connection], None]] = [_migrate_to_version_2]


def get_latest_version() -> int:
    """Return the schema version that this release writes."""
    return len(STEPS) + 1


def read_stored_version(connection: Connection, database_name: str) -> int | None:
    """Return the store's schema version, or None if the database holds no store.

    Args:
        connection: An open transaction.
        database_name: For the error message.

    Raises:
        InputError: The store was written by a later release.
    """
    if not inspect(connection).has_table(store_metadata.name):
        return None
    version: int = connection.execute(select(store_metadata.c.schema_version)).scalar_one()
    if version > get_latest_version():
        raise InputError(format_version_mismatch(database_name, version))
    return version


def format_version_mismatch(database_name: str, version: int) -> str:
    """Return the error message for a store whose schema `version` is not the latest."""
    latest_version = get_latest_version()
    fix = "upgrade stream-psi" if version > latest_version else "`stream-psi run` migrates it"
    return (
        f"{database_name} has schema version {version}, "
        f"and this release has {latest_version}; {fix}"
    )


def migrate_schema(connection: Connection, database_name: str) -> str:
    """Create the schema or bring it up to date, and return the store's id.

    Args:
        connection: An exclusive transaction. A failed migration is rolled back with it.
        database_name: For error messages.
    """
    version = read_stored_version(connection, database_name)
    latest_version = get_latest_version()
    if version is None:
        schema.METADATA.create_all(connection)
        row = {"store_id": secrets.token_hex(4), "schema_version": latest_version}
        connection.execute(insert(store_metadata), row)
    elif version < latest_version:
        # Workers of the older release wait for these locks, and then see the new version.
        connection.execute(select(streams.c.id).with_for_update()).all()
        for step in STEPS[version - 1 :]:
            step(connection)
        connection.execute(update(store_metadata).values(schema_version=latest_version))
    return str(connection.execute(select(store_metadata.c.store_id)).scalar_one())
