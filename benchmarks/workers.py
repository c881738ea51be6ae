"""Two workers against one by the wall clock, on PostgreSQL, and where that store is the limit."""

import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.figures import (
    compute_ratios,
    format_spread,
    format_target,
    print_table,
    run_interleaved,
)
from benchmarks.service import BenchmarkService, get_process_cpu_s
from benchmarks.simulation import Simulation
from benchmarks.workload import TopicLoad, Workload, fill_topic
from tests.formats.messages import encode_messages
from tests.servers.kafka import Kafka
from tests.servers.postgres import Postgres

REPEAT_COUNT = 500
CHECKPOINT_COUNT = 300


class Measurement(NamedTuple):
    rate: float
    service_cpu_s: float
    broker_cpu_s: float


def run(directory: Path) -> None:
    workload = Workload(directory)
    # The broker waits for more members, as it does by default, so both workers start together.
    with Kafka(settings={"group.initial.rebalance.delay.ms": 700}) as kafka, Postgres() as postgres:
        load = fill_topic(kafka, workload, encode_messages("json", workload.rows), REPEAT_COUNT)
        sides = {count: partial(_measure_workers, load, count, kafka, postgres) for count in (1, 2)}
        measurements = run_interleaved(sides, rounds=3)
        _print_workers(load, measurements[1], measurements[2])
        _print_store_limit(load, measurements[1], Workload(directory, row_count=1000), postgres)


def _measure_workers(
    load: TopicLoad, worker_count: int, kafka: Kafka, postgres: Postgres
) -> Measurement:
    broker = psutil.Process(kafka.process.pid)
    with BenchmarkService(load, worker_count, postgres.create_database()) as service:
        start_broker_cpu_s = get_process_cpu_s(broker)
        measurement = Measurement(
            service.measure_rate(),
            service.get_cpu_s() - service.start_cpu_s,
            get_process_cpu_s(broker) - start_broker_cpu_s,
        )
        service.check_counts()
    return measurement


def _print_workers(load: TopicLoad, single: list[Measurement], double: list[Measurement]) -> None:
    rows = []
    for field, title, scale in (
        ("rate", "Thousand events a second", 1e-3),
        ("service_cpu_s", "CPU-seconds of the service", 1),
        ("broker_cpu_s", "CPU-seconds of the broker", 1),
    ):
        single_values = [getattr(measurement, field) for measurement in single]
        double_values = [getattr(measurement, field) for measurement in double]
        ratios = compute_ratios(double_values, single_values)
        rows.append(
            (
                title,
                format_spread(single_values, scale),
                format_spread(double_values, scale),
                format_spread(ratios),
                format_target(ratios, minimum=1.6) if field == "rate" else "",
            )
        )
    header = (f"{load.row_count:,} events", "One worker", "Two workers", "Ratio", "Target")
    print_table(header, rows)


def _print_store_limit(
    load: TopicLoad, single: list[Measurement], workload: Workload, postgres: Postgres
) -> None:
    """A checkpoint's cost depends on the bins, and not on the rows."""
    simulation = Simulation(postgres.create_database(), workload)
    server = psutil.Process(postgres.process.pid)
    start_cpu_s = get_process_cpu_s(server)
    durations_s = []
    for _ in range(CHECKPOINT_COUNT):
        simulation.count_rows(1000)
        start_s = time.perf_counter()
        simulation.commit()
        durations_s.append(time.perf_counter() - start_s)
    store_cpu_s = (get_process_cpu_s(server) - start_cpu_s) / CHECKPOINT_COUNT
    worker_rate = median(measurement.rate for measurement in single)
    worker_cpu_s = median(measurement.service_cpu_s for measurement in single)
    worker_core_count = worker_cpu_s * worker_rate / load.row_count
    # Each worker checkpoints once a second, and one monitor's checkpoints lock the same row.
    max_worker_count = 1 / median(durations_s)
    figures = {
        "A checkpoint by the wall clock, ms": format_spread(durations_s, 1e3),
        "PostgreSQL's CPU for it, ms": format_spread([store_cpu_s], 1e3),
        "PostgreSQL's CPU against a busy worker's, %": format_spread(
            [store_cpu_s / worker_core_count], 100
        ),
        "Workers of one monitor that would keep its row locked": format_spread([max_worker_count]),
        "Million events a second that they would count": format_spread(
            [worker_rate * max_worker_count], 1e-6
        ),
    }
    print_table(("The store", "Figure"), figures.items())
