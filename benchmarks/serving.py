"""What a large scrape costs, and what it does to counting."""

import time
from functools import partial
from pathlib import Path
from threading import Event, Thread

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from benchmarks.figures import (
    compute_ratios,
    format_spread,
    format_target,
    measure_cpu_s,
    print_table,
    require,
    run_interleaved,
)
from benchmarks.service import BenchmarkService
from benchmarks.workload import TopicLoad, Workload, fill_topic
from tests.formats.messages import EncodedTopic, encode_messages
from tests.servers.kafka import Kafka

REPEAT_COUNT = 300
MIN_SERIES = 10_000
WINDOWS = {"daily": {"every": "1d"}, "minute": {"every": "1m"}, "per_50k": {"rows": 50_000}}


def run(directory: Path) -> None:
    workload = Workload(directory, segmented=True)
    encoded_topic = EncodedTopic(
        {"windows": WINDOWS}, encode_messages("json", workload.rows).messages
    )
    with Kafka() as kafka:
        load = fill_topic(kafka, workload, encoded_topic, REPEAT_COUNT)
        rates = run_interleaved(
            {is_scraped: partial(_measure_rate, load, is_scraped) for is_scraped in (False, True)},
            rounds=3,
        )
        with BenchmarkService(load) as service:
            service.measure_rate()
            require(
                (series_count := len(service.scrape())) >= MIN_SERIES,
                f"the scrape has only {series_count} series",
            )
            render = partial(generate_latest, _create_gauges(series_count))
            sides = {
                "ours": partial(service.measure_cpu_s, service.scrape, 5),
                "plain": partial(measure_cpu_s, render, 5),
            }
            ours, plain = run_interleaved(sides, rounds=5).values()
            service.check_counts()
            idle = [service.measure_cpu_s(partial(time.sleep, 10)) / 10]
    cost_ratios = compute_ratios(ours, plain)
    rate_ratios = compute_ratios(rates[True], rates[False])
    rows = [
        (f"A scrape of {series_count:,} series, ms of CPU", format_spread(ours, 1e3), ""),
        ("prometheus-client on as many gauges, ms of CPU", format_spread(plain, 1e3), ""),
        ("Their ratio", format_spread(cost_ratios), format_target(cost_ratios, maximum=2)),
        (
            "Events a second while scraped each second, % of unscraped",
            format_spread(rate_ratios, 100),
            "",
        ),
        ("Idle, % of a core", format_spread(idle, 100), format_target([100 * idle[0]], maximum=2)),
    ]
    print_table(("Measure", "Figure", "Target"), rows)


def _measure_rate(load: TopicLoad, is_scraped: bool) -> float:
    def scrape() -> None:
        while is_scraped and not is_done.wait(-time.monotonic() % 1):
            service.scrape()

    with BenchmarkService(load) as service:
        is_done = Event()
        scraper = Thread(target=scrape, daemon=True)
        scraper.start()
        rate = service.measure_rate()
        is_done.set()
        scraper.join()
        service.check_counts()
    return rate


def _create_gauges(series_count: int) -> CollectorRegistry:
    registry = CollectorRegistry()
    gauge = Gauge(
        "stream_psi_value", "", ("monitor", "window", "segment", "feature"), registry=registry
    )
    for index in range(series_count):
        gauge.labels("m", "daily", f"site=site_{index // 20}", f"num_{index % 20:02}").set(
            index / 7
        )
    return registry
