"""A store that is locked or unreachable, and commits whose outcome is unknown."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from stream_psi.sources.push import buffer
from stream_psi.store import checkpoint as checkpoints
from stream_psi.store.database import Database, StoreUnavailableError
from tests.api.helpers import (
    Registry,
    count_with_numpy,
    fail_first_commit,
    get_counts,
    make_columns,
    make_day,
    select_rows,
    to_dicts,
)

DAILY = {"time": {"field": "at"}, "windows": {"daily": {"every": "1d"}}}


@pytest.fixture
def disconnected(monkeypatch):
    """A set of databases whose write transactions fail."""
    databases = set()

    def fail_if_disconnected(method):
        def begin(database):
            if database in databases:
                raise StoreUnavailableError("disconnected")
            return method(database)

        return begin

    for name in ("begin_write", "begin_exclusive"):
        monkeypatch.setattr(Database, name, fail_if_disconnected(getattr(Database, name)))
    yield databases
    databases.clear()


def get_database(monitor):
    return monitor._writers.get_writer().store.database


def test_locked_store_never_blocks_observe(create_monitor, tmp_path):
    table = make_columns(5000)
    monitor = create_monitor(windows={"w": {"rows": 5000}})
    other = sqlite3.connect(tmp_path / "store.db", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    assert not monitor.flush(0.2)
    for row in to_dicts(table):
        monitor.observe(row)
    assert not monitor.flush(0)
    other.close()
    assert monitor.flush(60)
    assert get_counts(monitor.reports()[0]) == count_with_numpy(table)


def test_rows_survive_postgresql_outages(create_monitor, registry, postgres, wait_until):
    url = postgres.create_database()
    tables = [make_columns(300, seed) for seed in (1, 2)]
    postgres.stop()
    monitor = create_monitor(store=url, windows={"w": {"rows": 300}})
    for table in tables:
        monitor.observe(table)
        wait_until(lambda: registry.get_value("store_up", None) == 0)
        postgres.start()
        assert monitor.flush(60)
        assert (registry.get_value("store_up", None), registry.get_value("stale")) == (1, 0)
        assert get_counts(monitor.reports()[0]) == count_with_numpy(table)
        if table is tables[0]:
            postgres.kill()
    assert registry.get_value("rows_total") + registry.get_value("lost_records_total") == 600


@pytest.mark.parametrize("is_committed", [True, False])
def test_unknown_commit_counts_once(create_monitor, registry, monkeypatch, is_committed):
    failed = fail_first_commit(monkeypatch, is_committed)
    table = make_columns(300)
    monitor = create_monitor(windows={"w": {"rows": 300}})
    monitor.observe(table)
    assert monitor.flush(60) and failed.is_set()
    assert [get_counts(report) for report in monitor.reports()] == [count_with_numpy(table)]
    assert (registry.get_value("rows_total"), registry.get_value("lost_records_total")) == (300, 0)


def test_undone_commits_count_as_lost(create_monitor, registry, tmp_path):
    monitor = create_monitor(**DAILY)
    with (
        closing(sqlite3.connect(tmp_path / "store.db")) as store,
        closing(sqlite3.connect(":memory:")) as standby,
    ):
        monitor.observe(make_day(0, 500))
        assert monitor.flush(60)
        store.backup(standby)
        for row_count in (30, 20):
            monitor.observe(make_day(0, row_count))
            assert monitor.flush(60)
        standby.backup(store)
    monitor.observe(make_day(1, 500))
    assert monitor.flush(60)
    assert (registry.get_value("rows_total"), registry.get_value("lost_records_total")) == (
        1000,
        50,
    )
    assert [(report["rows"], report["partial"]) for report in monitor.reports()] == [
        (500, ["lost_records"])
    ]


def test_full_buffer_counts_dropped_rows(
    create_monitor, registry, disconnected, monkeypatch, wait_until
):
    monkeypatch.setattr(buffer, "MAX_BUFFERED_BYTES", 50_000)
    monitor = create_monitor(windows={"lot": {"batch": "lot"}})
    disconnected.add(get_database(monitor))
    wait_until(lambda: registry.get_value("stale"))
    for start in range(0, 10_000, 100):
        monitor.observe(make_columns(100) | {"lot": np.arange(start, start + 100) // 10})
    disconnected.clear()
    assert monitor.flush(60)
    assert 0 < registry.get_value("rows_total") < 1000
    assert registry.get_value("rows_total") + registry.get_value("lost_records_total") == 10_000


def test_dropped_rows_mark_their_window(
    create_monitor, registry, disconnected, monkeypatch, wait_until
):
    monkeypatch.setattr(buffer, "MAX_BUFFERED_BYTES", 0)
    monitor = create_monitor(**DAILY)
    disconnected.add(get_database(monitor))
    wait_until(lambda: registry.get_value("stale"))
    monitor.observe(make_day(0, 500))
    monitor.observe(make_day(0, 300))
    disconnected.clear()
    assert monitor.flush(60)
    monitor.observe(make_day(1, 500))
    assert monitor.flush(60)
    assert [(report["rows"], report["partial"]) for report in monitor.reports()] == [
        (500, ["lost_records"])
    ]


def test_expired_writer_does_not_resend(
    create_monitor, registry, disconnected, advance_clock, monkeypatch, wait_until
):
    healthy = create_monitor()
    expiring = create_monitor(registry=None)
    commit = checkpoints.commit_checkpoint

    def lose_response(store, spec, aggregate, *rest):
        checkpoint = commit(store, spec, aggregate, *rest)
        if aggregate.row_count == 300:
            disconnected.add(store.database)
            raise StoreUnavailableError("the connection was lost")
        return checkpoint

    monkeypatch.setattr(checkpoints, "commit_checkpoint", lose_response)
    expiring.observe(make_columns(300))
    wait_until(lambda: disconnected)
    expiring.observe(make_columns(70))
    assert healthy.flush()
    advance_clock(100)
    assert healthy.flush() and healthy.flush()
    disconnected.clear()
    assert expiring.flush(60)
    assert (registry.get_value("rows_total"), registry.get_value("lost_records_total")) == (
        370,
        300,
    )


def split_by_sign(table):
    return [select_rows(table, mask) for mask in (table["x"] < 0, table["x"] >= 0)]


def test_stalled_writer_holds_watermark(
    create_monitor, registry, disconnected, advance_clock, wait_until
):
    # Each process gets one side of the distribution, so either's rows alone would page.
    settings = DAILY | {"time": {"field": "at", "lateness": "0s", "idle_after": "1s"}}
    healthy = create_monitor(**settings)
    stalled = create_monitor(registry=Registry(), **settings)
    assert healthy.flush() and stalled.flush()
    disconnected.add(get_database(stalled))
    days = [make_day(index, 1000, seed=index) for index in range(3)]
    for table in days:
        for monitor, half in zip((healthy, stalled), split_by_sign(table), strict=True):
            monitor.observe(half)
    for seconds in (0, 10, 20):
        advance_clock(seconds)
        assert healthy.flush()
        assert healthy.reports() == []
    disconnected.clear()
    wait_until(healthy.reports)
    assert [(report["revision"], get_counts(report)) for report in healthy.reports()][::-1] == [
        (1, count_with_numpy(table)) for table in days[:2]
    ]
    assert (
        registry.get_value(
            "threshold_crossings_total",
            window="daily",
            segment="all",
            feature="x",
            threshold="page",
        )
        == 0
    )


def test_outage_extends_all_leases(
    create_monitor, registry, disconnected, advance_clock, wait_until
):
    first, second = (create_monitor(registry=target, **DAILY) for target in (registry, None))
    assert first.flush() and second.flush()
    disconnected.update(map(get_database, (first, second)))
    wait_until(lambda: registry.get_value("stale"))
    days = [make_day(index, 1000, seed=index) for index in range(2)]
    for table in days:
        for monitor, half in zip((first, second), split_by_sign(table), strict=True):
            monitor.observe(half)
    advance_clock(3600)
    disconnected.remove(get_database(first))
    assert first.flush(60) and first.flush()
    assert first.reports() == []
    disconnected.clear()
    wait_until(first.reports)
    assert [get_counts(report) for report in first.reports()] == [count_with_numpy(days[0])]


def test_expired_writer_frees_watermark(create_monitor, disconnected, advance_clock):
    healthy, dead = (create_monitor(registry=None, **DAILY) for _ in range(2))
    assert healthy.flush() and dead.flush()
    disconnected.add(get_database(dead))
    healthy.observe(make_day(0, 500))
    healthy.observe(make_day(1, 500))
    assert healthy.flush() and healthy.reports() == []
    advance_clock(100)
    assert healthy.flush()
    assert [report["rows"] for report in healthy.reports()] == [500]
    disconnected.clear()


def test_dead_writer_marks_its_window(create_monitor, disconnected, advance_clock):
    settings = DAILY | {"time": {"field": "at", "idle_after": "1s"}, "registry": None}
    healthy = create_monitor(**settings)
    dead = create_monitor(**settings)
    dead.observe(make_day(0, 500))
    assert dead.flush()
    assert healthy.flush()
    disconnected.add(get_database(dead))
    advance_clock(100)
    assert healthy.flush()
    healthy.observe(make_day(1, 500))
    assert healthy.flush()
    advance_clock(10)
    assert healthy.flush()
    assert [report["partial"] for report in healthy.reports()] == [["lost_records"]]
    disconnected.clear()


def test_closed_writer_frees_watermark(create_monitor, registry, advance_clock):
    staying, leaving = (
        create_monitor(registry=target, **DAILY | {"time": {"field": "at", "idle_after": "1s"}})
        for target in (registry, None)
    )
    leaving.observe(make_day(0, 500))
    assert leaving.flush()
    last_row = registry.get_value("last_row_timestamp_seconds")
    assert leaving.close()
    assert registry.get_value("last_row_timestamp_seconds") == last_row
    advance_clock(10)
    staying.observe(make_day(1, 500))
    assert staying.flush()
    advance_clock(10)
    assert staying.flush()
    assert [report["rows"] for report in staying.reports()] == [500]
