"""`python -m tests.faults.soak`: random faults under load, then the assertions of the fault tests.

Several monitors read one topic. One replica is never killed, so that its memory can be followed
from the first fault to the last.
"""

import argparse
import json
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from tests.faults import faults
from tests.faults.deployment import MONITORS, STORES, Deployment
from tests.faults.launcher import STEPS
from tests.faults.traffic import Traffic
from tests.servers.kafka import Kafka
from tests.servers.postgres import Postgres

ROWS_PER_HOUR = 10_000
SECONDS_PER_FAULT = 5  # An estimate, which sets the rate of the traffic.
MAX_MEMORY_GROWTH_MB = 30
# The methods of FaultInjector. Slow faults are rarer.
FAULT_WEIGHTS = {
    "kill_replica": 6,
    "kill_in_checkpoint": 6,
    "freeze_past_session": 2,
    "freeze_in_transaction": 2,
    "restart_replica": 3,
    "reload_config": 2,
    "drop_commit_reply": 3,
    "disconnect_store": 2,
    "fill_disk": 2,
    "crash_broker": 1,
    "abort_transaction": 1,
    "add_partition": 1,
    "add_monitor": 0,
}


class FaultInjector:
    def __init__(self, deployment, seed):
        self.deployment = deployment
        self.random = random.Random(seed)
        self.long_lived = deployment.start_replica()
        self.short_lived = deployment.start_replica()

    def choose_faults(self, count):
        """Return `count` names in random order. Every kind is included before any is repeated."""
        repeats = self.random.choices(list(FAULT_WEIGHTS), list(FAULT_WEIGHTS.values()), k=count)
        return self.random.sample([*reversed(FAULT_WEIGHTS), *repeats][:count], count)

    def kill_replica(self):
        time.sleep(self.random.random())  # At any time between two checkpoints.
        self.short_lived.kill()
        self.short_lived.start()

    def kill_in_checkpoint(self):
        faults.kill_at_step(self.short_lived, self.random.choice(STEPS))

    def freeze_past_session(self):
        faults.freeze_past_session(self.deployment, *self._shuffle_replicas())

    def freeze_in_transaction(self):
        step = self.random.choice(STEPS[1:-1])
        faults.freeze_in_transaction(self.deployment, *self._shuffle_replicas(), step)

    def restart_replica(self):
        assert self.short_lived.stop() == 0
        self.short_lived.start()

    def reload_config(self):
        self.long_lived.reload_config()

    def drop_commit_reply(self):
        faults.drop_commit_reply(self.deployment, self.long_lived)

    def disconnect_store(self):
        with faults.disconnect_store(self.deployment):
            self.long_lived.wait_for_metric("store_up", 0)

    def fill_disk(self):
        with faults.fill_disk(self.deployment):
            self.long_lived.wait_for_metric("store_up", 0)

    def crash_broker(self):
        with self.deployment.traffic.crash_broker():
            pass

    def abort_transaction(self):
        self.deployment.traffic.send_aborted_records()

    def add_partition(self):
        self.deployment.traffic.add_partition()

    def add_monitor(self):
        """Add the last monitor, which backfills through the next faults."""
        self.deployment.monitors = list(MONITORS)
        self.deployment.write_config()
        for replica in self._shuffle_replicas():
            replica.reload_config()

    def _shuffle_replicas(self):
        return self.random.sample([self.long_lived, self.short_lived], 2)


def run_soak(deployment, fault_count, record_count, seed):
    start_time = time.monotonic()
    traffic = deployment.traffic
    injector = FaultInjector(deployment, seed)
    replica = injector.long_lived
    fault_names = injector.choose_faults(fault_count)
    memory_samples_mb = []
    replica.wait_until_ready()
    with traffic.send_continuously(record_count / ROWS_PER_HOUR / fault_count / SECONDS_PER_FAULT):
        for index, name in enumerate(fault_names, 1):
            replica.wait_for_progress()
            getattr(injector, name)()
            min_count = record_count * index / fault_count
            replica.wait_until(lambda count=min_count: traffic.row_count >= count, timeout=600)
            memory_samples_mb.append(replica.get_memory_mb())
            print(
                f"{index:4} {time.monotonic() - start_time:5.0f} s {traffic.row_count:12,} sent "
                f"{memory_samples_mb[-1]:4.0f} MB  {name}",
                flush=True,
            )
    reports = deployment.assert_exact_counts()
    step = max(fault_count // 10, 1)
    medians_mb = [
        round(median(memory_samples_mb[start : start + step]))
        for start in range(0, fault_count, step)
    ]
    summary = {
        "rows": traffic.row_count,
        "monitors": len(deployment.monitors),
        "windows": len(reports),
        "seconds": round(time.monotonic() - start_time),
        "faults": dict(Counter(fault_names).most_common()),
        "memory_mb": {
            "first": round(memory_samples_mb[0]),
            "last": round(memory_samples_mb[-1]),
            "by_tenth": medians_mb,
        },
    }
    print(json.dumps(summary))
    # The first faults fill the client's queues and the allocator's pools, so skip the first fifth.
    assert medians_mb[-1] <= medians_mb[len(medians_mb) // 5] + MAX_MEMORY_GROWTH_MB, "memory grew"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.soak", description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--records", type=int, default=20_000_000, help="the minimum to send")
    parser.add_argument("--store", choices=STORES, default="postgresql")
    parser.add_argument(
        "--seed", type=int, default=0, help="decides the faults and the records, not the timing"
    )
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers stop too.
    directory = Path(tempfile.mkdtemp(prefix="stream-psi-soak-"))
    print(f"Logs are in {directory}, which stays if the soak fails.")
    with ExitStack() as stack:
        kafka = stack.enter_context(Kafka())
        traffic = Traffic(kafka, seed=args.seed, rows_per_hour=ROWS_PER_HOUR)
        postgres = stack.enter_context(Postgres()) if args.store == "postgresql" else None
        deployment = Deployment(directory, traffic, postgres, monitors=list(MONITORS)[:-1])
        run_soak(stack.enter_context(closing(deployment)), args.faults, args.records, args.seed)
    shutil.rmtree(directory)
    print("No row was lost or repeated, and nothing paged.")


if __name__ == "__main__":
    main()
