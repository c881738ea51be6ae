"""Replicas of two configs on one store."""

from tests.faults.traffic import save_baseline

NEW_EDGES = [250, 500, 750]


def test_rolling_deploy_mixes_no_counts(create_deployment, store, traffic):
    # Both configs have the monitor `coarse`, so two consumer groups compete for its offsets.
    deployment = create_deployment(store, traffic, monitors=("model", "coarse"))
    save_baseline(deployment.directory / "new.json", NEW_EDGES)
    new_config = deployment.write_config("new.yaml", baseline="new.json")
    old_replicas = [deployment.start_replica(), deployment.start_replica()]
    with traffic.send_continuously():
        old_replicas[0].wait_for_progress()
        new_replicas = [deployment.start_replica(config=new_config)]
        new_replicas[0].wait_for_progress()
        assert old_replicas[0].stop() == 0
        new_replicas.append(deployment.start_replica(config=new_config))
    old_reports = deployment.assert_exact_counts(replicas=old_replicas[1:])
    assert old_replicas[1].stop() == 0
    traffic.send(2)
    deployment.assert_exact_counts(replicas=new_replicas, edges=NEW_EDGES)
    served_reports = new_replicas[0].get_reports(monitor="model", window="hourly", limit=10_000)
    for start_ms in sorted(old_reports)[:-1]:
        assert old_reports[start_ms] in served_reports


def test_policy_expires_with_its_replica(deployment):
    def wait_for_page_threshold(replica, expected):
        replica.wait_for_metric("threshold", expected, feature="x", threshold="page")

    stable = deployment.start_replica(timeouts={"policy_lease_s": 4})
    wait_for_page_threshold(stable, 0.25)
    canary_config = deployment.write_config("canary.yaml", policy={"page": 5})
    canary = deployment.start_replica(config=canary_config)
    wait_for_page_threshold(stable, 5)
    wait_for_page_threshold(canary, 5)
    canary.kill()
    wait_for_page_threshold(stable, 0.25)
