"""Commits, start-up and scrapes on a store of 400 days, against one of 40."""

import time
from functools import partial
from pathlib import Path

from benchmarks.figures import (
    compute_ratios,
    format_spread,
    measure_cpu_s,
    print_table,
    require,
    run_interleaved,
)
from benchmarks.service import BenchmarkService
from benchmarks.simulation import Simulation
from benchmarks.workload import DAY_MS, TopicLoad, Workload, fill_topic
from tests.formats.messages import EncodedTopic
from tests.servers.kafka import Kafka

DAY_COUNTS = (40, 400)
ROWS_PER_STEP = 1000
COMMIT_ROUNDS = 15
WINDOWS = {
    "daily": {"every": "1d"},
    "hourly": {"every": "1h"},
    "last_24h": {"span": "24h", "every": "3h"},
}


def run(directory: Path) -> None:
    workload = Workload(directory, row_count=ROWS_PER_STEP)
    urls = {day_count: f"sqlite:///{directory}/{day_count}.db" for day_count in DAY_COUNTS}
    with Kafka() as kafka:
        load = fill_topic(kafka, workload, EncodedTopic({"windows": WINDOWS}, []), 0)
        commit_actions = {}
        service_actions = {}
        for day_count, url in urls.items():
            start_ms = int(time.time() * 1000) - day_count * DAY_MS
            simulation = Simulation(url, workload, start_ms, **load.monitor)
            for _ in range(day_count):
                simulation.run_step(DAY_MS)
            row_count = (day_count + COMMIT_ROUNDS) * ROWS_PER_STEP
            commit_actions[day_count] = partial(_measure_commit, simulation)
            service_actions[day_count] = partial(_measure_service, load, url, row_count)
        commits = run_interleaved(commit_actions, rounds=COMMIT_ROUNDS).values()
        services = run_interleaved(service_actions, rounds=3).values()
    cpu_s_by_name = {
        "A commit": commits,
        "Start-up": [[start_s for start_s, _ in rounds] for rounds in services],
        "A scrape": [[scrape_s for _, scrape_s in rounds] for rounds in services],
    }
    rows = [
        (
            name,
            format_spread(short_s, 1e3),
            format_spread(long_s, 1e3),
            format_spread(compute_ratios(long_s, short_s)),
        )
        for name, (short_s, long_s) in cpu_s_by_name.items()
    ]
    print_table(("CPU, ms", *(f"{day_count} days" for day_count in DAY_COUNTS), "Ratio"), rows)


def _measure_commit(simulation: Simulation) -> float:
    simulation.count_rows(61_000)
    return measure_cpu_s(simulation.commit)


def _measure_service(load: TopicLoad, store_url: str, row_count: int) -> tuple[float, float]:
    """Return the CPU seconds of the start-up and of one scrape."""
    with BenchmarkService(load, store=store_url) as service:
        stored_count = service.load_state().row_count
        require(stored_count == row_count, f"expected {row_count} stored rows, got {stored_count}")
        return service.start_cpu_s, service.measure_cpu_s(service.scrape, 30)
