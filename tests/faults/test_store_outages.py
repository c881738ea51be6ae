"""A store that is unavailable or full, drops a reply, or is deleted."""

import re

import pytest

from tests.faults import faults


def assert_store_is_reported_down(replica):
    replica.wait_until(lambda: replica.get_status_code("/-/ready") == 503)
    assert replica.get_status_code("/-/healthy") == 200

    def scrape_during_outage():
        return "\nstream_psi_store_up 0" in (scrape := replica.scrape()) and scrape

    scrape = replica.wait_until(scrape_during_outage)
    assert '\nstream_psi_stale{monitor="model"} 1' in scrape
    assert "\nstream_psi_value{" not in scrape
    assert "\nstream_psi_provisional_value{" not in scrape


def list_groups(replica):
    return re.findall(r" group=(\S+)", replica.read_log())


def test_outage_keeps_page_and_memory(deployment, traffic):
    replica = deployment.start_replica()
    replica.wait_until_ready()
    traffic.send(3)
    traffic.send(2, drifted=True)
    replica.wait_for_metric("alert_level", 2, window="hourly", feature="x")

    with faults.disconnect_store(deployment):
        assert_store_is_reported_down(replica)
        initial_memory_mb = replica.get_memory_mb()
        traffic.send(150)
        assert_store_is_reported_down(replica)
        assert replica.get_metric("alert_level", window="hourly", feature="x") == 2
        assert replica.get_memory_mb() < initial_memory_mb + 30
    deployment.assert_exact_counts(page_count=1)
    assert "store_unavailable" in replica.read_log()


def test_failed_commits_count_rows_once(create_deployment, store, traffic):
    deployment = create_deployment(store, traffic, monitors=("model", "late"))
    replica = deployment.start_replica()
    with traffic.send_continuously():
        for _ in range(2):
            replica.wait_for_progress()
            faults.drop_commit_reply(deployment, replica)
        replica.wait_until_ready()
        with faults.fill_disk(deployment):
            assert_store_is_reported_down(replica)
    deployment.assert_exact_counts()


@pytest.mark.parametrize("store", ["postgresql"])
def test_unresponsive_server_times_out(deployment, traffic):
    replica = deployment.start_replica(timeouts={"snapshot_read_s": 2})
    with traffic.send_continuously():
        replica.wait_for_progress()
        deployment.proxy.is_blackholing = True
        assert_store_is_reported_down(replica)
        deployment.proxy.is_blackholing = False
    deployment.assert_exact_counts()


def test_deleted_store_is_rebuilt_silently(deployment, traffic):
    first = deployment.start_replica()
    second = deployment.start_replica()
    first.wait_until_ready()
    traffic.send(2)
    traffic.send(drifted=True)
    traffic.send(4)
    deployment.assert_exact_counts(page_count=1)

    if deployment.postgres:
        name = deployment.store_url.rpartition("/")[2]
        deployment.postgres.execute(f"DROP DATABASE {name} WITH (FORCE)")
        deployment.postgres.execute(f"CREATE DATABASE {name}")
    else:  # The -wal and -shm files stay, as when a user deletes the file that the config names.
        deployment.sqlite_path.unlink()
    for replica in (first, second):
        replica.wait_for_metric("threshold_crossings_total", 0)
    traffic.send(2)
    deployment.assert_exact_counts(page_count=0)
    first.wait_until(
        lambda: list_groups(first)[-1] == list_groups(second)[-1] != list_groups(first)[0]
    )
