"""Stores of other releases."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import inspect

from stream_psi.baselines.serde import deserialize_baseline
from stream_psi.errors import InputError
from stream_psi.store import migrations
from stream_psi.store.database import StoreUnavailableError
from stream_psi.store.results import read_results
from stream_psi.store.snapshot import read_snapshot
from stream_psi.store.state_store import StateStore
from tests.store import sample
from tests.store.sample import (
    ROWS_PER_HOUR,
    commit_records,
    count_with_numpy,
    make_monitor_spec,
    start_stream,
)

SPANS = {  # Of offsets, for each report that a window has after 1,900 rows.
    "hourly": [(hour * ROWS_PER_HOUR, (hour + 1) * ROWS_PER_HOUR) for hour in range(6)],
    "lot": [(hour * ROWS_PER_HOUR, (hour + 1) * ROWS_PER_HOUR) for hour in range(6)],
    "per_450": [(batch * 450, (batch + 1) * 450) for batch in range(4)],
}


def read_bin_counts(store, window):
    reports = [
        report
        for monitor_result in read_results(store, "model", window, oldest_first=True)
        for report in monitor_result.build_reports("all")
    ]
    return [[bin["current_count"] for bin in report["features"]["x"]["bins"]] for report in reports]


@pytest.mark.parametrize("version", sample.list_dumped_versions())
def test_released_store_resumes_counting(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((sample.DUMP_DIRECTORY / f"version_{version}.sql").read_text())
        query = "SELECT content FROM stream_psi_documents WHERE content LIKE '%format_version%'"
        spec = make_monitor_spec(
            deserialize_baseline(connection.execute(query).fetchone()[0], "the dump")
        )
    with closing(StateStore(f"sqlite:///{tmp_path / 'old.db'}")) as store:
        store.register(spec, sample.START_MS)
        snapshot = read_snapshot(store, spec)
        assert (
            snapshot.state.row_count
            == snapshot.state.partitions[0].offset
            == sample.DUMPED_ROW_COUNT
        )
        assert all(window.latest and window.provisional for window in snapshot.windows.values())
        assert snapshot.windows["hourly"].alerts.crossings[1].tolist() == [[1, 0]]
        assert snapshot.windows["rolling"].alerts.current.level.tolist() == [[2, 0]]

        commit_records(store, spec, sample.DUMPED_ROW_COUNT, 1900)
        for window, spans in SPANS.items():
            assert read_bin_counts(store, window) == [count_with_numpy(*span) for span in spans]
        assert read_bin_counts(store, "rolling")[-1] == count_with_numpy(
            4 * ROWS_PER_HOUR, 6 * ROWS_PER_HOUR
        )


def add_note(connection):
    connection.exec_driver_sql("ALTER TABLE stream_psi_books ADD COLUMN note TEXT")


def fail_migration(connection):
    connection.exec_driver_sql("SELECT * FROM no_such_table")


def has_note(store):
    with store.database.begin_read() as connection:
        return "note" in [
            column["name"] for column in inspect(connection).get_columns("stream_psi_books")
        ]


def test_migration_runs_once_among_replicas(store, url, monkeypatch):
    def register_replica(_):
        with closing(StateStore(url)) as replica:
            return replica.register(spec, 0)

    start_stream(store, spec := make_monitor_spec())
    commit_records(store, spec, 0, 400)
    version = migrations.get_latest_version()
    store_id = register_replica(None)
    with monkeypatch.context() as newer, ThreadPoolExecutor(4) as replicas:
        newer.setattr(migrations, "STEPS", [*migrations.STEPS, add_note])
        assert set(replicas.map(register_replica, range(4))) == {store_id}
        assert has_note(store)
        commit_records(store, spec, 400, 700)
        assert read_bin_counts(store, "hourly") == [
            count_with_numpy(0, 300),
            count_with_numpy(300, 600),
        ]

    message = (
        f"has schema version {version + 1}, and this release has {version}; upgrade stream-psi"
    )
    with pytest.raises(InputError, match=message):
        store.register(spec, 0)
    with pytest.raises(StoreUnavailableError, match=message), store.lock_state(spec):
        pass


def test_failed_migration_changes_nothing(store, monkeypatch):
    start_stream(store, spec := make_monitor_spec())
    with monkeypatch.context() as newer:
        newer.setattr(migrations, "STEPS", [*migrations.STEPS, add_note, fail_migration])
        with pytest.raises(StoreUnavailableError, match="no_such_table"):
            store.register(spec, 0)
    assert not has_note(store)
    assert commit_records(store, spec, 0, 10).state.row_count == 10


def describe_schema(store):
    with store.database.begin_read() as connection:
        inspector = inspect(connection)
        return {
            table: (
                {(column["name"], str(column["type"])) for column in inspector.get_columns(table)},
                {index["name"] for index in inspector.get_indexes(table)},
            )
            for table in inspector.get_table_names()
        }


@pytest.mark.parametrize("version", sample.list_dumped_versions())
def test_migrated_schema_equals_new_schema(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((sample.DUMP_DIRECTORY / f"version_{version}.sql").read_text())
    schemas = []
    for name in ("old.db", "new.db"):
        with closing(StateStore(f"sqlite:///{tmp_path / name}")) as store:
            store.register(make_monitor_spec(), sample.START_MS)
            schemas.append(describe_schema(store))
    assert schemas[0] == schemas[1]
