"""The commit under contention, on both databases."""

import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from stream_psi.errors import InputError
from stream_psi.store import checkpoint
from stream_psi.store.database import StoreUnavailableError
from stream_psi.store.results import read_results
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.local_aggregator import LocalAggregator
from stream_psi.streaming.offsets import OffsetConflictError, OffsetRange
from stream_psi.streaming.watermark import EndOffsets
from stream_psi.timeouts import Timeouts
from tests.store.sample import (
    START_MS,
    commit_records,
    count_with_numpy,
    make_monitor_spec,
    start_stream,
)


def commit_nothing(store, spec, offset_ranges, previous_state=None):
    return checkpoint.commit_checkpoint(
        store,
        spec,
        LocalAggregator(spec).aggregate,
        offset_ranges,
        EndOffsets("one", {0: 0}, 0, 0),
        0,
        previous_state,
    )


def test_racing_workers_store_each_record_once(url):
    def run_worker(size):
        with closing(StateStore(url)) as store:
            start_stream(store, spec)
            while (begin := store.read_state(spec).partitions[0].offset) < 1000:
                with suppress(OffsetConflictError):
                    commit_records(store, spec, begin, min(begin + size, 1000))

    spec = make_monitor_spec()
    with ThreadPoolExecutor(4) as workers:
        list(workers.map(run_worker, [31, 47, 53, 90]))
    with closing(StateStore(url)) as store:
        assert store.read_state(spec).row_count == 1000
        results = [
            monitor_result.result
            for monitor_result in read_results(store, "model", "hourly", oldest_first=True)
        ]
    assert [result.counts[0, :5].tolist() for result in results] == [
        count_with_numpy(begin, begin + 300) for begin in (0, 300, 600)
    ]


def test_restored_offset_conflicts_when_idle(store):
    start_stream(store, spec := make_monitor_spec())
    commit_records(store, spec, 0, 100)
    with pytest.raises(OffsetConflictError, match="expected stored offset 200, got 100"):
        commit_nothing(store, spec, {0: OffsetRange(200, 200)})


def test_empty_commit_detects_recreated_store(store, tmp_path):
    with closing(StateStore(f"sqlite:///{tmp_path / 'deleted.db'}")) as deleted:
        start_stream(deleted, spec := make_monitor_spec())
        previous_state = deleted.read_state(spec)
    store.register(spec, START_MS + 1)
    with pytest.raises(OffsetConflictError, match="the store was deleted"):
        commit_nothing(store, spec, {}, previous_state)
    assert not store.read_state(spec).windows


def test_extra_replica_replaces_nothing(store):
    old = make_monitor_spec()
    canary = make_monitor_spec(edges=[50])
    store.register(old, 1000)
    store.register(canary, 2000)
    store.register(old, 3000)
    assert (store.read_state(old).replaced_ms, store.read_state(canary).replaced_ms) == (None, 2000)


@pytest.mark.parametrize("oldest_first", [True, False])
def test_results_are_read_across_pages(store, oldest_first):
    start_stream(store, spec := make_monitor_spec(windows={"minutely": {"every": "1m"}}))
    commit_records(store, spec, 0, 3010)
    results = read_results(store, "model", "minutely", oldest_first=oldest_first)
    expected_ms = [START_MS + minute * 60_000 for minute in range(1, 602)]
    assert [each.result.end_ms for each in results] == sorted(expected_ms, reverse=not oldest_first)


def test_hung_worker_is_disconnected(postgres):
    timeouts = Timeouts(store_lock_s=2, store_idle_transaction_s=1)
    url = postgres.create_database()
    postgres.execute(
        "CREATE ROLE plain LOGIN PASSWORD 'plain'; GRANT USAGE, CREATE ON SCHEMA public TO plain",
        url,
    )
    url = url.replace(f"{postgres.user}:{postgres.password}", "plain:plain")
    with closing(StateStore(url, timeouts=timeouts)) as store:
        start_stream(store, spec := make_monitor_spec())
        with pytest.raises(StoreUnavailableError), store.lock_state(spec) as (connection, _, _):
            # Half of a pipeline, in which the server does not see an idle transaction.
            driver_connection = connection.connection.driver_connection.pgconn
            driver_connection.enter_pipeline_mode()
            driver_connection.send_query_params(b"SELECT 1", None)
            driver_connection.send_flush_request()
            driver_connection.flush()
            with pytest.raises(StoreUnavailableError, match="lock timeout"):
                commit_records(store, spec, 0, 10)
            row_count = commit_records(store, spec, 0, 10).state.row_count
        assert row_count == 10


def test_serializable_default_fails_no_commit(postgres):
    url = postgres.create_database()
    postgres.execute(
        f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = serializable"
    )
    with closing(StateStore(url)) as store, ThreadPoolExecutor(4) as workers:
        start_stream(store, spec := make_monitor_spec())
        assert len(list(workers.map(lambda _: commit_nothing(store, spec, {}), range(40)))) == 40


def test_read_only_connections_are_dropped(postgres):
    url = postgres.create_database()
    alter = f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only ="
    with closing(StateStore(url)) as store:
        postgres.execute(f"{alter} on")
        with pytest.raises(StoreUnavailableError, match="read-only"):
            start_stream(store, spec := make_monitor_spec())
        # For new connections only, as when an address moves to the new primary.
        postgres.execute(f"{alter} off")
        start_stream(store, spec)
        assert commit_records(store, spec, 0, 10).state.row_count == 10


def test_blocked_writers_do_not_block_reader(tmp_path, wait_until):
    with (
        closing(StateStore(f"sqlite:///{tmp_path / 'db'}")) as store,
        ThreadPoolExecutor(30) as monitors,
    ):
        start_stream(store, spec := make_monitor_spec())
        with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            commits = [monitors.submit(commit_nothing, store, spec, {}) for _ in range(30)]
            wait_until(lambda: store.database._engine.pool.checkedout() == 30)
            assert store.read_state(spec).row_count == 0
        assert all(commit.result() for commit in commits)


def test_deleted_open_file_is_recreated(tmp_path):
    path = tmp_path / "what? 100%25.db"
    reader_script = (
        "import sqlite3, sys; connection = sqlite3.connect(sys.argv[1]); "
        "connection.execute('SELECT * FROM stream_psi_about'); input('.')"
    )
    with closing(StateStore(f"sqlite:///{path}")) as store:
        start_stream(store, spec := make_monitor_spec())
        commit_records(store, spec, 0, 1000)
        with subprocess.Popen(
            [sys.executable, "-c", reader_script, path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as other:
            assert other.stdout.read(1) == b"."
            path.unlink()
            start_stream(store, spec)
            commit_records(store, spec, 0, 10)
            other.communicate(b"\n")
        commit_records(store, spec, 10, 20)
        with closing(StateStore(f"sqlite:///{path}")) as reopened:
            assert reopened.read_state(spec).row_count == 20


@pytest.mark.parametrize("password", ["hun@ter2", "hun@t/er2", "hun@t?er2", "hun@t:er2"])
def test_bare_at_in_password_is_refused(password):
    with pytest.raises(InputError, match="%40") as raised:
        StateStore(f"postgresql://monitor:{password}@127.0.0.1/drift")
    assert "er2" not in str(raised.value)


def test_wrong_password_is_not_shown(postgres):
    url = postgres.url().replace(postgres.password, "hunter2") + "?sslpassword=hunter2"
    with closing(StateStore(url)) as store, pytest.raises(StoreUnavailableError) as raised:
        store.register(make_monitor_spec(), 0)
    assert "password authentication failed" in str(raised.value)
    assert "hunter2" not in str(raised.value)
