"""Seeded mixes of faults: no page without drift, and no drift that goes unreported.

The environment variable SIMULATION_SEEDS sets the number of seeds.
"""

import os
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pytest

from tests.streaming.simulation import (
    DAILY,
    DAY,
    HOUR,
    START,
    Event,
    Simulation,
    make_baseline,
)

WINDOWS = DAILY | {
    "sudden": {"every": "5m", "history": "28d"},
    "rolling": {"span": "24h", "every": "4h"},
    "per_1500": {"rows": 1500},
}
PARTITION_COUNT = 4
STEP_MS = 2 * HOUR
ROWS_PER_STEP = 125
FAULTS = ("stopped clock", "refit", "rollout", "outage", "backlog", "downtime", "heartbeats")
FIRST_FAULT_MS = START + 2 * DAY
DRIFT_MS = START + 6 * DAY


@dataclass(frozen=True)
class Fault:
    kind: str
    start_ms: int
    end_ms: int


def make_faults(rng):
    """Return faults that begin before or during the drift, and may overlap."""
    faults = []
    for kind in rng.choice(FAULTS, 6).tolist():
        start_ms = FIRST_FAULT_MS + STEP_MS * int(rng.integers(66))
        max_step_count = 9 if kind in ("outage", "downtime") else 36
        faults.append(
            Fault(kind, start_ms, start_ms + STEP_MS * int(rng.integers(1, max_step_count)))
        )
    return faults


def get_deadline_ms(faults):
    """Return two days and three checkpoints after the drift, not counting time without traffic."""
    silent_ms = sum(
        max(fault.end_ms - max(fault.start_ms, DRIFT_MS), 0)
        for fault in faults
        if fault.kind in ("outage", "downtime")
    )
    return DRIFT_MS + 2 * DAY + 3 * STEP_MS + silent_ms


def is_page(result):
    return result.max_raised_level is not None and result.max_raised_level.max() == 2


def publish_step(simulation, rng, start_ms, mean, active_faults):
    """`x` has a strong daily cycle, and `y` determines the partition."""
    stopped_ms = min(
        (each.start_ms for each in active_faults if each.kind == "stopped clock"), default=None
    )
    for time_ms in np.sort(rng.integers(start_ms, start_ms + STEP_MS, ROWS_PER_STEP)).tolist():
        cycle = NormalDist().inv_cdf((time_ms % DAY + 0.5) / DAY)
        x = mean + 0.8 * cycle + 0.6 * rng.normal()
        y = rng.normal()
        partition = int(NormalDist().cdf(y) * PARTITION_COUNT)
        site = "ab"[time_ms % 2]
        if stopped_ms and partition == 0:
            time_ms = stopped_ms
        simulation.publish([Event(time_ms, x, site=site, y=y)], partition)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SIMULATION_SEEDS", "4"))))
def test_pages_are_true_and_never_missed(tmp_path, seed):
    rng = np.random.default_rng(seed)
    faults = make_faults(rng)
    simulation = Simulation(tmp_path, WINDOWS, PARTITION_COUNT, baseline=make_baseline(x=0, y=0))
    model_mean = 0
    for start_ms in range(START, get_deadline_ms(faults), STEP_MS):
        active_faults = [fault for fault in faults if fault.start_ms <= start_ms < fault.end_ms]
        kinds = {fault.kind for fault in active_faults}
        for fault in active_faults:
            if fault.start_ms == start_ms and fault.kind in ("refit", "rollout"):
                model_mean += 2 * (fault.kind == "rollout")
                baseline = make_baseline(x=model_mean + rng.normal(0, 0.02), y=0)
                simulation.deploy(WINDOWS, baseline=baseline)
        if "outage" not in kinds:
            shift = 1.5 * (start_ms >= DRIFT_MS)
            publish_step(simulation, rng, start_ms, model_mean + shift, active_faults)
        if "heartbeats" in kinds:
            simulation.publish([Event(0, is_heartbeat=True)] * 24)
        if "downtime" in kinds:
            simulation.now_ms += STEP_MS
            simulation.restart()
            continue
        record_counts = {0: 5, 1: 20, 2: 1000, 3: 1000} if "backlog" in kinds else None
        simulation.run_checkpoint(record_counts, after_ms=STEP_MS)
        if start_ms < DRIFT_MS:
            false_pages = [
                (name, result.period) for name, result in simulation.results if is_page(result)
            ]
            assert not false_pages, faults
        elif simulation.get_level("daily") == 2 or simulation.get_blocked_cause("daily"):
            return
    pytest.fail(f"the drift was neither paged nor reported as blocked: {faults}")
