"""SIGHUP."""

import psutil
import pytest

from tests.faults.deployment import WINDOWS
from tests.faults.traffic import save_baseline


def assert_reload_fails(replica, expected_text):
    assert expected_text in replica.reload_config("reload_failed")
    assert replica.get_metric("config_reload_success") == 0


@pytest.mark.parametrize("worker_count", [1, 2])
def test_reload_applies_only_valid_configs(deployment, traffic, worker_count):
    replica = deployment.start_replica("--workers", worker_count)
    process = psutil.Process(replica.process.pid)
    replica.wait_until_ready()
    traffic.send(4)
    initial_reports = deployment.assert_exact_counts()
    initial_thread_count = process.num_threads()

    with traffic.send_continuously():
        deployment.write_config(policy={"page": 0.5}, windows={**WINDOWS, "daily": {"every": "1d"}})
        replica.reload_config()
        assert replica.get_metric("config_reload_success") == 1
        assert replica.get_metric("threshold", feature="x", threshold="page") == 0.5
        assert replica.get_metric("window_info", window="daily") == 1

        deployment.write_config(policy={"pgae": 0.7})
        assert_reload_fails(replica, "did you mean 'page'")
        deployment.write_config(baseline="absent.json")
        assert_reload_fails(replica, "absent.json")
        store_url = deployment.store_url
        deployment.store_url = "sqlite:///other.db"
        deployment.write_config()
        assert_reload_fails(replica, "only with a restart")
        assert replica.get_metric("threshold", feature="x", threshold="page") == 0.5
        replica.wait_for_progress()
    first_hour_ms = min(initial_reports)
    assert deployment.assert_exact_counts()[first_hour_ms] == initial_reports[first_hour_ms]

    deployment.store_url = store_url
    save_baseline(deployment.directory / "baseline.json", [500], features=["x"])
    deployment.write_config()
    log = replica.reload_config()
    assert replica.get_metric("config_reload_success") == 1
    (changes,) = [line for line in log.splitlines() if "baseline_changed monitor=model" in line]
    assert "Removed: shift" in changes
    assert ": x (" in changes
    deployment.assert_exact_counts(edges=[500])
    assert 'feature="shift"' not in replica.scrape()
    assert 'window="daily"' not in replica.scrape()
    assert replica.get_metric("worker_restarts_total") == 0
    replica.wait_until(lambda: process.num_threads() <= initial_thread_count)  # No client leaks.
