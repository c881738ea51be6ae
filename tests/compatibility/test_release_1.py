"""Stores and baseline files that commit abd5764 wrote, from the definitions in `traffic.py`.

`release_1/` stands for what users have stored, and is never regenerated. `reports.json.gz` holds
the reports that the same commit read from the store, and its counts after it had resumed.
"""

import gzip
import json
import shutil
from contextlib import closing
from pathlib import Path

import msgspec
import psycopg
import pytest

from stream_psi import Baseline, Monitor
from stream_psi.config import MonitorConfig, monitor_spec
from stream_psi.store.results import read_results
from stream_psi.store.snapshot import read_snapshot
from stream_psi.store.state_store import StateStore
from tests.compatibility import traffic
from tests.store import sample

RELEASE_DIRECTORY = Path(__file__).with_name("release_1")
IDS = json.loads((RELEASE_DIRECTORY / "ids.json").read_text())
EXPECTED = json.loads(gzip.decompress((RELEASE_DIRECTORY / "reports.json.gz").read_bytes()))


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{shutil.copy(RELEASE_DIRECTORY / 'store.sqlite3', tmp_path)}"
    url = request.getfixturevalue("postgres").create_database()
    with psycopg.connect(url) as connection:
        connection.execute(gzip.decompress((RELEASE_DIRECTORY / "postgresql.sql.gz").read_bytes()))
    return url


@pytest.fixture
def spec():
    baseline = Baseline.load(RELEASE_DIRECTORY / "seasonal_baseline.json")
    config = MonitorConfig.model_validate(traffic.MONITOR_SETTINGS | {"baseline": "unread"})
    return monitor_spec.build_monitor_spec(
        "model", config, baseline.frozen, 400 * 24 * traffic.HOUR_MS
    )


@pytest.fixture
def store(store_url, spec):
    with closing(StateStore(store_url)) as opened:
        opened.register(spec, traffic.START_MS)
        yield opened


def read_reports(store, window):
    results = read_results(store, "model", window, oldest_first=True)
    return json.loads(msgspec.json.encode([*result.build_reports(None) for result in results]))


def select_keys(actual, expected):
    """Return `actual` without the keys that `expected` lacks, which later releases may add."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return {key: select_keys(actual[key], value) for key, value in expected.items()}
    if isinstance(expected, list) and isinstance(actual, list):
        return [select_keys(*pair) for pair in zip(actual, expected, strict=True)]
    return pytest.approx(actual, rel=1e-12) if isinstance(actual, float) else actual


@pytest.mark.parametrize("name", IDS["baselines"])
def test_baseline_keeps_id_and_content(name, tmp_path):
    baseline = Baseline.load(RELEASE_DIRECTORY / name)
    baseline.save(tmp_path / name)
    assert baseline.id == IDS["baselines"][name]
    saved = json.loads((tmp_path / name).read_text())
    assert saved == json.loads((RELEASE_DIRECTORY / name).read_text())


def test_stream_and_policy_keep_ids(spec):
    assert spec.stream_id == IDS["streams"]["model"]
    assert spec.policy.version == IDS["policy"]


def test_stored_reports_are_unchanged(store):
    for window, expected in EXPECTED["stored"].items():
        assert select_keys(read_reports(store, window), expected) == expected


def test_offset_and_page_are_restored(store, spec):
    snapshot = read_snapshot(store, spec)
    assert snapshot.state.partitions[0].offset == traffic.STORED_ROW_COUNT
    for window in ("hourly", "rolling", "lot", "per_450"):
        assert snapshot.windows[window].alerts.current.level.tolist() == [[2, 0]] * 3


def test_counting_resumes_in_open_windows(store, spec):
    for begin in range(traffic.STORED_ROW_COUNT, traffic.RESUMED_ROW_COUNT, 100):
        sample.commit_records(store, spec, begin, begin + 100, traffic.make_event)
    for window, expected in EXPECTED["resumed_counts"].items():
        actual = [
            {
                "period": report["period"],
                "segment": report["segment"],
                "counts": [entry["current_count"] for entry in report["features"]["x"]["bins"]],
            }
            for report in read_reports(store, window)
        ]
        assert actual == expected


def test_monitor_resumes_open_batch(store_url):
    """The store holds 600 rows: one closed batch of 450, and 150 rows of the next."""
    baseline = RELEASE_DIRECTORY / "plain_baseline.json"
    windows = {"per_450": {"rows": 450}}
    with Monitor(
        baseline, name="embedded", windows=windows, store=store_url, registry=None
    ) as monitor:
        monitor.observe([traffic.make_event(offset) for offset in range(600, 900)])
        assert monitor.flush()
        reports = monitor.reports("per_450")
    assert [(report["period"], report["rows"]) for report in reports] == [("2", 450), ("1", 450)]
