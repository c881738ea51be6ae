"""Retention of retired monitors and unused baselines."""

from contextlib import closing

import pytest
from sqlalchemy import func, select

from stream_psi import Baseline, Monitor, clock
from stream_psi.store.retention import prune_store
from stream_psi.store.schema import METADATA, documents, streams
from stream_psi.store.state_store import StateStore
from tests.api.helpers import DAY_MS, make_columns, make_day

RETENTION_MS = 30 * DAY_MS
FIRST, SECOND = (Baseline.fit(make_columns(1000, seed)) for seed in (1, 2))


@pytest.fixture
def store(store_url):
    with closing(StateStore(store_url)) as store:
        yield store


@pytest.fixture
def run_monitor(store_url, monkeypatch):
    """Count days into the store, `later_days` from now. Returns the periods of its reports."""
    now_ms = clock.now_ms

    def run(name, baseline, day_indices=(0, 1), later_days=0, retention="30d"):
        monkeypatch.setattr(clock, "now_ms", lambda: now_ms() + later_days * DAY_MS)
        settings = {"url": store_url, "retention": retention}
        time = {"field": "at"}
        with Monitor(baseline, name=name, time=time, store=settings, registry=None) as monitor:
            for index in day_indices:
                monitor.observe(make_day(index, 100, shift=index))
                assert monitor.flush(60)
            return [report["period"] for report in monitor.reports("daily") if report["rows"]]

    return run


def prune(store, configured=(), later_days=0):
    """Return the monitors and the baseline ids that remain."""
    prune_store(store, configured, RETENTION_MS, clock.now_ms() + later_days * DAY_MS)
    with store.database.begin_read() as connection:
        document_ids = set(connection.scalars(select(documents.c.id)))
        monitors = sorted(connection.scalars(select(streams.c.monitor)))
    return monitors, document_ids & {FIRST.id, SECOND.id}


def test_retired_monitor_leaves_no_rows(store, run_monitor):
    run_monitor("retired", FIRST, day_indices=range(4))
    assert prune(store, later_days=29) == (["retired"], {FIRST.id})
    assert prune(store, later_days=31) == ([], set())
    with store.database.begin_read() as connection:
        non_empty = {
            table.name
            for table in METADATA.tables.values()
            if connection.scalar(select(func.count()).select_from(table))
        }
    assert non_empty == {"stream_psi_about", "stream_psi_documents"}  # The policy.


def test_other_monitors_are_kept(store, run_monitor):
    run_monitor("retired", FIRST)
    run_monitor("broken", SECOND)
    run_monitor("long_retention", SECOND, retention="400d")
    run_monitor("elsewhere", FIRST, later_days=31)
    monitors, baseline_ids = prune(store, ["broken"])
    assert monitors == ["broken", "elsewhere", "long_retention"]
    assert baseline_ids == {FIRST.id, SECOND.id}


def test_replaced_baseline_outlives_reports(store, run_monitor):
    run_monitor("model", FIRST)
    assert "2023-11-15" in run_monitor("model", SECOND, (), later_days=31)
    assert prune(store, ["model"]) == (["model", "model"], {FIRST.id, SECOND.id})
    assert "2023-11-15" not in run_monitor("model", SECOND, (40, 41), later_days=31)
    assert prune(store, ["model"]) == (["model"], {SECOND.id})
