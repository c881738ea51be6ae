"""The timeouts and intervals of a running service. Tests inject shorter ones."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Timeouts:
    """Durations in seconds.

    Args:
        checkpoint_interval_s: The shortest interval between two scheduled checkpoints of a monitor.
        max_checkpoint_interval_s: The longest interval for a monitor with uncommitted records.
        max_idle_checkpoint_interval_s: The longest interval for a monitor without any. It must be
            well under `policy_lease_s`, because a checkpoint renews that lease.
        retry_s: The delay before a worker reopens its source after an outage.
        heartbeat_s: A worker with no heartbeat for this long is not ready, and a worker process
            that sends no health report for this long is replaced.
        liveness_s: A worker with no heartbeat for this long fails the liveness probe. It is far
            longer than any wait for the broker or the store.
        shutdown_s: How long a stopping service waits for the last checkpoints.
        broker_request_s: The timeout of a metadata or offset request.
        group_join_s: A consumer that has had no error for this long is taken to have joined its
            group. Under KIP-848 a member that gets no partition receives no callback.
        snapshot_read_s: How long a scrape waits for the store: half of Prometheus's default
            scrape timeout.
        store_lock_s: How long a transaction waits for a lock.
        store_idle_transaction_s: PostgreSQL ends a transaction that is idle for this long.
        store_response_s: How long a client waits for PostgreSQL. It must exceed `store_lock_s`.
        policy_lease_s: A policy that no worker has used for this long is replaced by that of a
            running worker.
    """

    checkpoint_interval_s: float = 1.0
    max_checkpoint_interval_s: float = 10.0
    max_idle_checkpoint_interval_s: float = 25.0
    retry_s: float = 1.0
    heartbeat_s: float = 30.0
    liveness_s: float = 120.0
    shutdown_s: float = 10.0
    broker_request_s: float = 5.0
    group_join_s: float = 10.0
    snapshot_read_s: float = 5.0
    store_lock_s: float = 20.0
    store_idle_transaction_s: float = 10.0
    store_response_s: float = 30.0
    policy_lease_s: float = 60.0


DEFAULT_TIMEOUTS = Timeouts()
