"""The memory of a worker as months pass, and when a request id is mistaken for a batch id."""

from collections.abc import Callable
from itertools import count, islice
from pathlib import Path

import psutil

from benchmarks.figures import format_spread, print_table
from benchmarks.simulation import Simulation
from benchmarks.workload import DAY_MS, Workload

WINDOWS = {
    "daily": {"every": "1d"},
    "hourly": {"every": "1h"},
    "last_24h": {"span": "24h", "every": "1h"},
}
STEP_COUNT = 400


def run(directory: Path) -> None:
    workload = Workload(directory, row_count=1000)
    row_count = len(workload.rows)
    by_time = Simulation(f"sqlite:///{directory}/days.db", workload, windows=WINDOWS)
    by_id = Simulation(f"sqlite:///{directory}/ids.db", workload, windows={"lot": {"batch": "lot"}})
    request_ids = (f"request-{index}" for index in count())
    rows = [
        (
            f"{STEP_COUNT} days, with daily, hourly and rolling windows",
            *_measure_memory(lambda: by_time.run_step(DAY_MS)),
        ),
        (
            f"A new batch id in each of {STEP_COUNT * row_count:,} messages",
            *_measure_memory(
                lambda: by_id.run_step(5000, lot=list(islice(request_ids, row_count)))
            ),
        ),
    ]
    print_table(("Resident memory, MB", "After a tenth", "After half", "At the end"), rows)


def _measure_memory(run_step: Callable[[], None]) -> list[str]:
    sizes_bytes = []
    for _ in range(STEP_COUNT):
        run_step()
        sizes_bytes.append(psutil.Process().memory_info().rss)
    step_counts = (STEP_COUNT // 10, STEP_COUNT // 2, STEP_COUNT)
    return [format_spread([sizes_bytes[step_count - 1]], 1e-6) for step_count in step_counts]
