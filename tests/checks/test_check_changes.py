"""`stream-psi check` on many owners' monitors, HTTP monitors and new baselines. No broker."""

import numpy as np
import pytest

from stream_psi import Baseline, Monitor

WINDOWS = {"w": {"rows": 500}}
CONFIG = "monitors: {m: {source: http, baseline: baseline.json, windows: {w: {rows: 500}}}}\n"


def make_table(seed=0, **shifts):
    random = np.random.default_rng(seed)
    return {name: random.normal(shifts.get(name, 0), 1, 3000) for name in ("age", "income", "debt")}


@pytest.fixture
def check(run_command, tmp_path):
    Baseline.fit(make_table()).save(tmp_path / "baseline.json")

    def run_check(text, *arguments, expected_status=0):
        (tmp_path / "config.yaml").write_text(text)
        arguments = ("check", "--config", tmp_path / "config.yaml", *arguments)
        return run_command(*arguments, expected_status=expected_status)

    return run_check


def test_http_monitor_needs_no_broker(check):
    output = check(CONFIG)
    assert "0 errors and 0 warnings" in output
    assert "ingest will listen on 127.0.0.1:9775" in output
    assert "broker" not in output.replace("no_broker", "")
    assert "set ingest.token" in check(CONFIG + "ingest: {host: 0.0.0.0}", expected_status=2)


def test_one_invalid_monitor_fails_check(check, tmp_path):
    (tmp_path / "other.yaml").write_text("monitors: {typo: {source: http, baselin: b.json}}")
    config = CONFIG + "include: other.yaml"
    output = check(config, expected_status=2)
    assert "other.yaml: monitors.typo.baselin: unknown key" in output
    assert "Monitor m" in output
    assert "0 errors" in check(config, "--monitor", "m")
    assert "baselin: unknown key" in check(config, "--monitor", "typo", expected_status=2)


def test_new_baseline_names_its_effects(check, tmp_path):
    path = tmp_path / "baseline.json"
    store = f"sqlite:///{tmp_path}/stream-psi.db"
    with Monitor(path, name="m", windows=WINDOWS, store=store, registry=None) as monitor:
        monitor.observe(make_table(seed=1, age=2, income=2))
    assert "replaces" not in check(CONFIG)
    previous_id = Baseline.load(path).id
    Baseline.fit(make_table(income=2)).save(path)
    output = check(CONFIG)
    assert f"replaces baseline {previous_id}" in output
    assert "Changed reference: income" in output
    assert "Unchanged: age, debt" in output
    assert "the reload resolves the page on income\n" in output
    assert "the page on age keeps firing" in output
