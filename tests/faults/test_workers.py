"""Workers that die, freeze, join and leave."""

import psutil
import pytest

from tests.faults import faults
from tests.faults.deployment import MONITORS
from tests.faults.launcher import STEPS
from tests.runtime.harness import FAST_REBALANCE_OPTIONS
from tests.servers.process import wait_until

PROTOCOLS = {
    "cooperative": FAST_REBALANCE_OPTIONS,
    "eager": FAST_REBALANCE_OPTIONS | {"partition.assignment.strategy": "range"},
    "kip-848": {"group.protocol": "consumer"},
}


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_kill_at_each_step_counts_once(create_deployment, store, traffic):
    # A static member gets its partitions back without waiting for the dead member's session.
    options = FAST_REBALANCE_OPTIONS | {"group.instance.id": "only"}
    deployment = create_deployment(store, traffic, options=options, monitors=("model", "coarse"))
    replica = deployment.start_replica()
    replica.wait_until_ready()
    traffic.send(2)
    traffic.send(drifted=True)
    with traffic.send_continuously():
        for step in STEPS:
            faults.kill_at_step(replica, step)
    deployment.assert_exact_counts(page_count=1)


def test_frozen_worker_is_fenced(deployment, traffic):
    first = deployment.start_replica()
    second = deployment.start_replica()
    with traffic.send_continuously():
        faults.freeze_past_session(deployment, first, second)
        first.wait_for_log("resuming_from_store")
        faults.freeze_in_transaction(deployment, second, first)
        second.wait_for_progress()
    deployment.assert_exact_counts()


@pytest.mark.parametrize(
    ("store", "protocol"),
    [
        ("sqlite", "eager"),
        ("sqlite", "cooperative"),
        ("sqlite", "kip-848"),
        ("postgresql", "cooperative"),
        ("postgresql", "kip-848"),
    ],
)
def test_rebalances_keep_counts_exact(create_deployment, store, traffic, protocol):
    deployment = create_deployment(store, traffic, options=PROTOCOLS[protocol], monitors=MONITORS)
    first = deployment.start_replica()
    with traffic.send_continuously():
        first.wait_for_progress()
        second = deployment.start_replica()
        second.wait_for_log("assigned")
        traffic.add_partition()
        assert first.stop() == 0
        first.start()
        first.wait_until(lambda: "assigned" in first.read_log().rpartition("serving")[2])
        second.kill()
        first.wait_for_progress()
    deployment.assert_exact_counts()


def test_failed_worker_process_is_replaced(deployment, traffic):
    replica = deployment.start_replica("--workers", 2, timeouts={"heartbeat_s": 6})
    with traffic.send_continuously():
        replica.wait_for_log("assigned", count=2)
        killed_pid = replica.inject_fault("written", "kill")
        replica.wait_until(lambda: replica.get_metric("worker_restarts_total") >= 1)
        frozen_pid = replica.inject_fault("half_written", "freeze")
        replica.wait_until(lambda: not psutil.pid_exists(frozen_pid))
        replica.wait_for_progress()
    deployment.assert_exact_counts()
    workers = replica.list_workers()
    assert len({worker.pid for worker in workers} - {killed_pid, frozen_pid}) == 2
    assert replica.get_metric("worker_restarts_total") >= 2

    if deployment.postgres:
        assert replica.stop() == 0
    else:  # Workers also exit when their parent cannot signal them.
        replica.kill()
    wait_until(lambda: all(map(has_exited, workers)))
