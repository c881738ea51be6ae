"""What the sudden window adds to a daily one: CPU from Kafka to stored counts, and state."""

import sqlite3
from contextlib import closing
from copy import replace
from pathlib import Path

import numpy as np

from benchmarks.figures import (
    compute_ratios,
    format_spread,
    format_target,
    print_table,
    run_interleaved,
)
from benchmarks.service import measure_counting
from benchmarks.simulation import Simulation
from benchmarks.workload import DAY_MS, Workload, fill_topic
from tests.formats.messages import encode_messages
from tests.servers.kafka import Kafka

_DAILY_WINDOW = {"daily": {"every": "1d"}}
_REPEAT_COUNT = 100
_ROUND_COUNT = 3
_STEPS_PER_DAY = 4
_DAY_COUNT = 35  # The history is largest just before a block expires.


def run(directory: Path) -> None:
    workload = Workload(directory)
    sizes_mb = [
        measure_store_mb(directory / f"{index}.db", workload, settings)
        for index, settings in enumerate(({}, {"windows": _DAILY_WINDOW}))
    ]
    state_mb = [sizes_mb[0] - sizes_mb[1]]
    with Kafka() as kafka:
        load = fill_topic(kafka, workload, encode_messages("json", workload.rows), _REPEAT_COUNT)
        daily_load = replace(load, monitor=load.monitor | {"windows": _DAILY_WINDOW})
        sides = {
            "both": lambda: measure_counting(load).cpu_s,
            "daily": lambda: measure_counting(daily_load).cpu_s,
        }
        cpu_s = run_interleaved(sides, _ROUND_COUNT)
    ratios = compute_ratios(cpu_s["both"], cpu_s["daily"])
    print_table(
        ("20 features", "Measured", "Target"),
        [
            ("CPU, over `daily` alone", format_spread(ratios), format_target(ratios, maximum=1.05)),
            ("State, MB", format_spread(state_mb), format_target(state_mb, maximum=2)),
        ],
    )


def measure_store_mb(path: Path, workload: Workload, settings: dict) -> float:
    """Return the size of a SQLite store after _DAY_COUNT days of 40,000 rows."""
    simulation = Simulation(f"sqlite:///{path}", workload, **settings)
    random = np.random.default_rng(0)
    columns = {name: workload.reference[name] for name in workload.baseline.features}
    for _ in range(_DAY_COUNT * _STEPS_PER_DAY):
        # Repeated rows would compress better than real ones.
        rows = random.integers(len(workload.reference), size=len(workload.rows))
        sample = {name: column.gather(rows).to_list() for name, column in columns.items()}
        simulation.run_step(DAY_MS // _STEPS_PER_DAY, **sample)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("VACUUM INTO ?", [f"{path}.copy"])
    return Path(f"{path}.copy").stat().st_size / 1e6
